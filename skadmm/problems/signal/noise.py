"""Estimates of noise that is independent between samples, but need not be uniform or Gaussian."""

from functools import partial
from itertools import product

import numpy as np
from scipy import fft

# Median and mean of |z| for a standard normal z, and the median of |z₁ + i z₂|.
_MEDIAN_MODULUS, _MEAN_MODULUS, _COMPLEX_MEDIAN_MODULUS = 0.6745, 0.7979, 1.1774
_BLOCK_SIZE = 200  # samples over which the noise variance is assumed constant
_LOWEST_DECILE = 0.89  # of the block means of |detail| in pure noise, relative to their mean
_WHITE_RATIO = 0.8  # lower end of the sampling range of the spectral ratio in pure noise


def estimate_sample_noise(y: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the distance of each sample from the range of three linear predictions of it.

    They extrapolate from the left, interpolate, and extrapolate from the right. At a jump, a kink
    or a smooth peak their range contains the sample, so only noise remains. An isolated outlier
    is returned whole, and Gaussian noise with a mean square of 0.78 σ².
    """
    if len(y) < 3:
        return np.zeros_like(y)
    steps = np.diff(np.pad(positions, 2, mode="reflect", reflect_type="odd"))
    slopes = np.diff(np.pad(y, 2, mode="reflect")) / steps
    kinks, left_steps, right_steps = np.diff(slopes), steps[1:-2], steps[2:-1]
    errors = [
        kinks[:-2] * left_steps,
        -kinks[1:-1] * left_steps * right_steps / (left_steps + right_steps),
        kinks[2:] * right_steps,
    ]
    return np.abs(np.clip(0, np.min(errors, axis=0), np.max(errors, axis=0)))


def estimate_image_noise(image: np.ndarray, detail_gain: float = 1.0) -> float:
    """Return the RMS noise of an array of shape ``(n_channels, *grid)`` that may contain NaN.

    The variance in each block is that of the finest details. Edges and texture also produce
    details, but their spectrum decays, so a block is discounted if its details have less power
    than its central differences. The result is at least the noise of the smoothest blocks.

    `detail_gain`, in [0, 1], is the gain of a known blur at the highest frequency. At 0, no
    texture reaches the details, and nothing is discounted.
    """
    details, axes = _compute_details(image)
    is_observed = np.isfinite(details)
    if not axes or not is_observed.any():
        return 0.0
    block_side = (_BLOCK_SIZE / is_observed.mean()) ** (1 / _count_axes(details))
    sum_blocks = partial(_sum_blocks, is_observed=is_observed, block_side=block_side)
    magnitudes = np.abs(details, out=details)
    counts, nonzero_counts = sum_blocks(is_observed), sum_blocks(magnitudes > 0)
    is_noisy = nonzero_counts > counts / 2  # excludes padding, saturation and constant regions
    if not is_noisy.any():
        return 0.0

    def average_blocks(values: np.ndarray) -> np.ndarray:
        return sum_blocks(values)[is_noisy] / counts[is_noisy]

    def shift_interior(offsets: np.ndarray) -> np.ndarray:
        index = [slice(None)] * image.ndim
        for axis, offset in zip(axes, offsets, strict=True):
            index[axis] = slice(1 + offset, image.shape[axis] - 1 + offset)
        return image[*index]

    variances = average_blocks(magnitudes**2)
    # White noise has equal power in every direction; diagonal texture and motion blur do not.
    for signs in product((1, -1), repeat=len(axes) - 1):
        diagonal = np.array([1, *signs])
        curvatures = shift_interior(diagonal) + shift_interior(-diagonal)
        curvatures -= 2 * shift_interior(0 * diagonal)
        variances = np.minimum(variances, average_blocks(curvatures**2) / (6 * _WHITE_RATIO))
    coarse_variances = np.zeros_like(variances)
    for offsets in np.eye(len(axes), dtype=int):
        slopes = shift_interior(offsets) - shift_interior(-offsets)
        slope_variances = average_blocks(slopes**2) - average_blocks(slopes) ** 2
        coarse_variances += slope_variances / (2 * len(axes))
    expected_variances = np.maximum(_WHITE_RATIO * coarse_variances, np.finfo(float).tiny)
    whiteness = variances / np.maximum(variances, expected_variances)

    block_means = sum_blocks(magnitudes)[is_noisy] / nonzero_counts[is_noisy]
    lower_bound = min(
        np.quantile(block_means, 0.1) / (_LOWEST_DECILE * _MEAN_MODULUS),
        np.median(magnitudes[magnitudes > 0], overwrite_input=True) / _MEDIAN_MODULUS,
    )
    variances *= whiteness ** (4 * detail_gain)
    return float(max(lower_bound, np.sqrt(variances.mean())))


def filter_median(image: np.ndarray) -> np.ndarray:
    """Return the median of three neighbours along each grid axis in turn, which removes spikes."""
    image = image.copy()
    for axis in range(1, image.ndim):
        if len(u := image.swapaxes(0, axis)) > 2:
            u[1:-1] = u[1:-1].clip(np.minimum(u[:-2], u[2:]), np.maximum(u[:-2], u[2:]))
            u[[0, -1]] = u[[1, -2]]
    return image


def estimate_inlier_noise(image: np.ndarray) -> float:
    """Return the noise of the pixels that are not outliers, relative to the image's contrast."""
    details, contrast = np.abs(_compute_details(image)[0]), filter_median(image).std()
    details = details[details > 1e-6 * contrast]
    if not (details.size and contrast):
        return 1.0
    # Most details contain an outlier, so only the least are noise. |z| < 0.04 in 3% of cases.
    return float(np.quantile(details, 0.03) / 0.04 / contrast)


def _count_axes(image: np.ndarray) -> int:
    """Return the number of grid axes that are longer than 1, or 1 if there is none."""
    return max(sum(length > 1 for length in image.shape[1:]), 1)


def _compute_details(image: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return second differences along successive axes, at unit noise gain, and those axes.

    Later axes are skipped once too few differences would be free of NaN.
    """
    details, axes = image, list[int]()
    for axis in range(1, image.ndim):
        if image.shape[axis] > 2:
            differences = np.diff(details, 2, axis) / 6**0.5
            if axes and np.isfinite(differences).sum() < min(_BLOCK_SIZE, differences.size):
                break
            details, axes = differences, [*axes, axis]
    return details, axes


def _sum_blocks(values: np.ndarray, is_observed: np.ndarray, block_side: float) -> np.ndarray:
    values = np.where(is_observed, values, False)
    for axis in range(values.ndim - 1, 0, -1):
        length = values.shape[axis]
        block_count = max(round(length / block_side), 1)
        starts = np.linspace(0, length, block_count, endpoint=False, dtype=int)
        values = np.add.reduceat(values, starts, axis, dtype=np.result_type(values, np.float32))
    return values.astype(float)


def estimate_kspace_noise(spectrum: np.ndarray, is_sampled: np.ndarray) -> float:
    """Return the noise in each of the real and imaginary parts, from the highest frequencies.

    `spectrum` and `is_sampled` are in FFT order.
    """
    frequencies = np.meshgrid(*map(fft.fftfreq, spectrum.shape), indexing="ij", sparse=True)
    radii = np.asarray(sum(frequency**2 for frequency in frequencies))[is_sampled]
    outer_samples = spectrum[is_sampled][radii >= np.quantile(radii, 0.9)]
    return float(np.median(np.abs(outer_samples))) / _COMPLEX_MEDIAN_MODULUS
