"""
MRI from a fifth of k-space
===========================

A head phantom with a smooth phase is sampled at 20% of its frequencies, most densely near the
centre. Filling the others with zeros leaves blur and aliasing. Total variation suits a phantom,
which is piecewise constant, and removes nearly all of both; wavelets remove some.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import fft

from skadmm.restoration import reconstruct_mri

rng = np.random.default_rng(0)
y, x = np.mgrid[1:-1:192j, -1:1:192j]
phantom = np.zeros(x.shape)
for level, x0, y0, width, height, angle in [
    (1.0, 0, 0, 0.69, 0.92, 0),
    (-0.7, 0, -0.02, 0.65, 0.86, 0),
    (-0.2, 0.22, 0, 0.11, 0.31, -0.3),
    (-0.2, -0.22, 0, 0.16, 0.41, 0.3),
    (0.2, 0, 0.4, 0.2, 0.22, 0),
    (0.3, -0.08, -0.6, 0.05, 0.025, 0),
    (0.3, 0.06, -0.6, 0.025, 0.05, 0),
]:
    rotated = (x - x0 + 1j * (y - y0)) * np.exp(-1j * angle)
    phantom += level * (np.hypot(rotated.real / width, rotated.imag / height) < 1)

kspace = fft.fftshift(fft.fftn(fft.ifftshift(phantom * np.exp(0.5j * (x + y**2))), norm="ortho"))
kspace += 0.01 * (rng.standard_normal(x.shape) + 1j * rng.standard_normal(x.shape))
priority = rng.random(x.shape) * (x**2 + y**2)
mask = priority < np.quantile(priority, 0.2)

images = {
    "zero filling": fft.fftshift(fft.ifftn(fft.ifftshift(mask * kspace), norm="ortho")),
    "wavelets": reconstruct_mri(kspace, mask, wavelet="db4"),
    "total variation": reconstruct_mri(kspace, mask),
}

_, axes = plt.subplots(1, 4, figsize=(12, 3.4), layout="constrained")
axes[0].imshow(mask, cmap="gray")
axes[0].set(title=f"{mask.mean():.0%} of k-space", xticks=[], yticks=[])
for ax, (name, image) in zip(axes[1:], images.items(), strict=True):
    title = f"{name}: {-10 * np.log10(np.mean((abs(image) - phantom) ** 2)):.1f} dB"
    print(title)
    ax.imshow(abs(image), cmap="gray", vmin=0, vmax=0.7)
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
