"""
Separate moving objects from the background
===========================================

Each frame of a video is a row. The background changes only with the light, so it has low rank;
moving objects cover few pixels, so they are sparse. Robust PCA separates the two, fills in dropped
pixels, and does the same for frames that it has not seen.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

from skadmm import ADMMRobustPCA

FRAME_COUNT, NEW_FRAME = 50, 31

rng = np.random.default_rng(0)
scene = load_sample_image("china.jpg")[::8, ::8].mean(axis=2) / 255
rows, columns = np.indices(scene.shape)
frames = []
for time in np.linspace(0, 1, FRAME_COUNT):
    frame = scene * (0.8 + 0.2 * np.sin(9 * time) * columns / columns.max())  # a passing cloud
    frame[np.hypot(rows - 12, columns - 80 * time) < 4] = 0.1
    frame[np.hypot(rows - 44, columns - 80 * (1 - time)) < 5] = 1.0
    frame[rng.random(scene.shape) < 0.02] = np.nan
    frames.append(frame.ravel())
new_frame, frames = frames.pop(NEW_FRAME), np.array(frames)

model = ADMMRobustPCA(tol=1e-4).fit(frames)
new_background = model.inverse_transform(model.transform([new_frame]))[0]
print(f"singular values {model.singular_values_[:4].round(2)}, in {model.n_iter_} iterations")

images = {
    "Fitted": (frames[10], model.low_rank_[10], model.sparse_[10]),
    "New": (new_frame, new_background, np.nan_to_num(new_frame - new_background)),
}
figure, axes = plt.subplots(2, 3, figsize=(11, 5.4), layout="constrained")
for row, (name, (frame, background, foreground)) in zip(axes, images.items(), strict=True):
    for axis, image in zip(row, [frame, background, np.abs(foreground)], strict=True):
        axis.imshow(image.reshape(scene.shape), cmap="gray", vmin=0, vmax=1)
        axis.set_axis_off()
    row[0].set_title(f"{name} frame, with dropped pixels")
    row[1].set_title("Background")
    row[2].set_title("Foreground")
plt.show()
