"""
Denoising, deblurring and inpainting
====================================

A colour photograph is degraded in three ways, and restored by total variation with weights chosen
from the estimated noise. The blur is an asymmetric motion blur that includes pixels outside the
crop, as in a real photograph.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from sklearn.datasets import load_sample_image

from skadmm.restoration import deblur_tv, denoise_tv, inpaint_tv

rng = np.random.default_rng(0)
scene, crop = load_sample_image("flower.jpg")[::2, ::2] / 255, np.s_[30:190, 80:240]
photo = scene[crop]

noisy = photo + 0.12 * rng.standard_normal(photo.shape)

psf = np.diag(np.arange(3, 12)) / 63
blurred = ndimage.convolve(scene, psf[..., None])[crop]
blurred += 0.005 * rng.standard_normal(photo.shape)

mask = rng.random(photo.shape[:2]) < 0.5
mask[40:44] = mask[:, 100:104] = True
incomplete = np.where(mask[..., None], np.nan, photo)

pairs = {
    "noisy": (noisy, denoise_tv(noisy, channel_axis=-1)),
    "blurred": (blurred, deblur_tv(blurred, psf, channel_axis=-1)),
    "half missing": (np.nan_to_num(incomplete), inpaint_tv(incomplete, mask, channel_axis=-1)),
}

_, axes = plt.subplots(2, 3, figsize=(9, 6.4), layout="constrained")
for column, (degradation, images) in zip(axes.T, pairs.items(), strict=True):
    for ax, name, image in zip(column, (degradation, "restored"), images, strict=True):
        psnr = -10 * np.log10(np.mean((image - photo) ** 2))
        ax.imshow(image.clip(0, 1))
        ax.set(title=f"{name}: {psnr:.1f} dB", xticks=[], yticks=[])
plt.show()
