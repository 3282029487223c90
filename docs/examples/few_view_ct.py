"""
A CT scan from 20 views
=======================

Twenty noisy projections give under a third as many measurements as there are pixels. Filtered
back-projection fills the image with streaks. Total variation with ``u >= 0`` recovers the phantom,
at a weight that it chooses by predicting held-out measurements.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import fft, sparse

from skadmm.restoration import reconstruct_tv

size, view_count, detector_count = 96, 20, 140
y, x = np.indices((size, size)) - (size - 1) / 2
phantom = np.zeros((size, size))
for row, column, height, width, density in [
    (0, 0, 44, 34, 1.0),
    (0, 0, 40, 30, -0.7),
    (-4, -12, 16, 6, -0.3),
    (-4, 12, 12, 5, -0.3),
    (-24, 0, 7, 9, 0.3),
    (24, -6, 3, 3, 0.4),
    (24, 6, 2, 2, 0.4),
]:
    phantom += density * (np.hypot((y - row) / height, (x - column) / width) < 1)


def build_projection(angle):
    """Return the matrix that splits each pixel between its two nearest detectors."""
    positions = (x * np.cos(angle) + y * np.sin(angle)).ravel() + (detector_count - 1) / 2
    fractions, detectors = np.modf(positions)
    indices = np.r_[detectors, detectors + 1].astype(int), np.tile(np.arange(size**2), 2)
    return sparse.csr_array((np.r_[1 - fractions, fractions], indices), (detector_count, size**2))


angles = np.linspace(0, np.pi, view_count, endpoint=False) + 0.05
operator = sparse.vstack([build_projection(angle) for angle in angles])
sinogram = (operator @ phantom.ravel()).reshape(view_count, detector_count)
sinogram += 0.2 * np.random.default_rng(0).standard_normal(sinogram.shape)

ramp = fft.rfftfreq(4 * detector_count)
filtered = fft.irfft(ramp * fft.rfft(sinogram, 4 * detector_count))[:, :detector_count]
back_projection = np.pi / view_count * (operator.T @ filtered.ravel()).reshape(size, size)
restored = reconstruct_tv(operator, sinogram, phantom.shape, positive=True)

_, axes = plt.subplots(1, 4, figsize=(11, 3.1), layout="constrained")
axes[0].imshow(sinogram.T, cmap="gray", aspect="auto")
axes[0].set(title="sinogram", xlabel="view", ylabel="detector")
images = {"phantom": phantom, "back-projection": back_projection, "reconstruct_tv": restored}
for ax, (name, image) in zip(axes[1:], images.items(), strict=True):
    error = np.mean((image - phantom) ** 2)
    ax.imshow(image, cmap="gray", vmin=0, vmax=1)
    ax.set(title=f"{name}: {-10 * np.log10(error):.1f} dB" if error else name, xticks=[], yticks=[])
plt.show()
