"""Default weights for images of about unit scale and of shape ``(n_channels, *grid)``.

For Gaussian noise, each is proportional to ``σ √(σ / c)``, for the RMS noise σ and the standard
deviation c of the noiseless image. The Poisson term is near the Gaussian one over the intensity.
The factors and exponents were fitted to the weights that minimised the squared error on
photographs and phantoms.
"""

import numpy as np

from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.noise import (
    estimate_image_noise,
    estimate_inlier_noise,
    estimate_kspace_noise,
    filter_median,
)

_MIN_WEIGHT = 1e-4  # without noise, the penalty must still determine the null space of K
_LAG = 4  # pixels, beyond which the median filters leave the noise uncorrelated


def choose_denoising_weight(
    loss: DataTerm,
    isotropic: bool,
    spacing: tuple[float, ...] | None = None,
    detail_gain: float | None = None,
) -> float:
    """Return the default weight for ``K = I``, which is 0 for an image without noise.

    The least `spacing` is 1, and a coarser axis counts as a fraction of an axis.
    `detail_gain` is that of the blur at the highest frequency, if there is one.
    """
    data = loss.data
    axes = zip(data.shape[1:], spacing or (1,) * (data.ndim - 1), strict=True)
    axis_count = sum(1 / step for n, step in axes if n > 1) or 1
    if loss.noise == "impulse":
        return _choose_impulse_weight(data, isotropic, axis_count, is_sharp=detail_gain is None)
    noise, level = estimate_image_noise(data, 1.0 if detail_gain is None else detail_gain), 1.0
    if loss.noise == "poisson":
        # Sparse counts are mostly constant, but their variance is the mean times one count.
        steps = np.diff(np.unique(loss.counts[0]))
        noise = max(noise, np.sqrt(steps.min() * loss.counts.mean()) if len(steps) else 0)
    if noise == 0:
        return 0.0
    variance = np.nanvar(data) if np.isnan(data.sum()) else data.var()
    contrast = np.sqrt(max(variance - noise**2, (noise / 10) ** 2))
    if loss.noise == "poisson":
        level = 1.2 * np.hypot(loss.counts.mean(), contrast)
    geometry_factor = (2 / axis_count) ** 1.5 * len(data) ** 0.5 * (1.0 if isotropic else 0.8)
    return float(1.2 * geometry_factor * noise * np.sqrt(noise / contrast) / level)


def _choose_impulse_weight(
    data: np.ndarray, isotropic: bool, axis_count: float, is_sharp: bool
) -> float:
    """Return a weight that removes the clusters of outliers that their density makes likely.

    The L1 term removes a feature, whatever its amplitude, if its area over its perimeter is less
    than the weight. Without blur, the weight is also raised where the noise of the other pixels is
    large against the image's variation.
    """
    smooth = filter_median(filter_median(data))
    residual, contrast = data - smooth, smooth.std()
    # Only outliers of one sign form clusters.
    density = 2 * max(np.mean(residual > contrast), np.mean(residual < -contrast))
    geometry_factor = (2 / axis_count) ** 0.5 * len(data) ** 0.3 * (1.0 if isotropic else 0.85)
    weight = np.exp(1.5 * max(2 / axis_count, 1) * np.sqrt(density)) / 3
    views = [smooth.swapaxes(0, axis) for axis in range(1, data.ndim) if data.shape[axis] > _LAG]
    if is_sharp and (variation := sum(np.abs(u[_LAG:] - u[:-_LAG]).mean() for u in views)):
        noise_ratio = np.median(np.abs(residual)) * len(views) / variation
        weight = max(weight, min(1.1 * noise_ratio**0.75, 1.25) * 2 / axis_count)
    return float(geometry_factor * weight)


def choose_inpainting_weight(loss: DataTerm, isotropic: bool) -> float:
    """Return the denoising weight times the square root of the fraction that is not NaN."""
    observed_fraction = 1 - np.isnan(loss.data).mean()
    return max(choose_denoising_weight(loss, isotropic) * np.sqrt(observed_fraction), _MIN_WEIGHT)


def choose_deblurring_weight(loss: DataTerm, isotropic: bool, psf: np.ndarray) -> float:
    """Return the denoising weight times a power of ``‖psf‖₂``, for a `psf` that sums to 1."""
    nyquist_gain = np.sum(psf * (-1) ** np.indices(psf.shape).sum(axis=0))
    weight = choose_denoising_weight(loss, isotropic, None, min(abs(nyquist_gain), 1.0))
    if loss.noise == "impulse":
        noise = estimate_inlier_noise(loss.data)
        factor = 1.7 * np.linalg.norm(psf) * (noise + 3e-3) ** 0.25 * weight**0.7
        return weight * float(min(factor, 1))
    return max(0.9 * weight * np.sum(psf**2) ** 0.25, _MIN_WEIGHT)


def choose_mri_weight(spectrum: np.ndarray, is_sampled: np.ndarray, uses_wavelets: bool) -> float:
    """Return a fraction of the noise estimate, which includes some fine detail."""
    fraction = 0.5 if uses_wavelets else 0.2
    return max(fraction * estimate_kspace_noise(spectrum, is_sampled), _MIN_WEIGHT)
