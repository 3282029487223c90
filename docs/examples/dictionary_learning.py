"""
Learn a dictionary and denoise a photograph
===========================================

Atoms are learned from the patches of a noisy photograph, with no clean image to look at. Edges and
textures repeat, so a few atoms describe them; noise does not, so sparse codes leave it out.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from skadmm import ADMMDictionaryLearning

SIDE, NOISE = 8, 0.08

clean = load_sample_image("china.jpg")[100:300, 130:370].mean(axis=2) / 255
noisy = clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape)

patches = extract_patches_2d(noisy, (SIDE, SIDE)).reshape(-1, SIDE**2)
means = patches.mean(axis=1, keepdims=True)
patches = patches - means

# Noise alone seldom correlates with an atom by more than twice its deviation.
model = ADMMDictionaryLearning(100, alpha=2 * NOISE, batch_size=512, tol=1e-2, random_state=0)
model.fit(patches[::3])

restored = model.set_params(alpha=1.5 * NOISE).predict(patches) + means
denoised = reconstruct_from_patches_2d(restored.reshape(-1, SIDE, SIDE), noisy.shape)

tiles = model.components_.reshape(10, 10, SIDE, SIDE)
tiles = tiles / np.abs(tiles).max(axis=(2, 3), keepdims=True)
tiles = np.pad(tiles, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1)

figure, axes = plt.subplots(1, 3, figsize=(12, 4), width_ratios=[5, 6, 6], layout="constrained")
axes[0].imshow(np.hstack(np.hstack(tiles)), cmap="gray", interpolation="nearest")
axes[0].set_title("100 learned atoms")
for axis, name, image in zip(axes[1:], ["Noisy", "Denoised"], [noisy, denoised], strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=1)
    axis.set_title(f"{name}: PSNR {-10 * np.log10(np.mean((image - clean) ** 2)):.1f} dB")
for axis in axes:
    axis.set_axis_off()
plt.show()
