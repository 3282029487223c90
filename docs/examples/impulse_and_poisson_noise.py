"""
Impulse and Poisson noise
=========================

The Gaussian data term smears outliers, and smooths dark and bright regions alike although counts
are noisier where they are higher. ``noise`` selects the matching term. Every weight is the default.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from sklearn.datasets import load_sample_image

from skadmm.restoration import deblur_tv, denoise_tv

rng = np.random.default_rng(0)
photo = load_sample_image("flower.jpg")[60:380:2, 160:480:2, 0] / 255
psf = np.ones((5, 5)) / 25


def add_salt_and_pepper(image):
    return np.where(rng.random(image.shape) < 0.25, rng.integers(0, 2, image.shape), image)


blurred = add_salt_and_pepper(ndimage.convolve(photo, psf))
cases = {
    "25% outliers": (add_salt_and_pepper(photo), denoise_tv, "impulse"),
    "blur, then outliers": (blurred, partial(deblur_tv, psf=psf), "impulse"),
    "up to 30 photons": (rng.poisson(30 * photo) / 30, denoise_tv, "poisson"),
}

_, axes = plt.subplots(3, 3, figsize=(8, 8.4), layout="constrained")
for row, (degradation, (noisy, restore, noise)) in zip(axes, cases.items(), strict=True):
    images = {degradation: noisy, "gaussian": restore(noisy), noise: restore(noisy, noise=noise)}
    for ax, (name, image) in zip(row, images.items(), strict=True):
        psnr = -10 * np.log10(np.mean((image - photo) ** 2))
        ax.imshow(image, cmap="gray", vmin=0, vmax=1)
        ax.set(title=f"{name}: {psnr:.1f} dB", xticks=[], yticks=[])
plt.show()
