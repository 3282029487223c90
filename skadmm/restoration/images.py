"""Total-variation denoising, deblurring and inpainting."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np

from skadmm.estimators.validation import get_result_dtype
from skadmm.functions.pixel_norm import PixelNorm
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.denoising import Denoising
from skadmm.problems.signal.fourier import build_periodic_deblurring
from skadmm.problems.signal.image import ImageProblem, solve_image
from skadmm.problems.signal.result import Restoration, make_exact_result
from skadmm.problems.signal.split import ConvolutionProblem, IdentityProblem
from skadmm.problems.signal.weights import (
    choose_deblurring_weight,
    choose_denoising_weight,
    choose_inpainting_weight,
)
from skadmm.restoration.inputs import (
    INVERSE_RULES,
    RESTORATION_RULES,
    Request,
    SolverOptions,
    build_settings,
    check_arguments,
    check_counts,
    check_finite,
    check_mask,
    check_memory,
    convert_to_array,
    is_one_dimensional,
    move_channels_first,
)
from skadmm.restoration.labels import LabeledArray
from skadmm.restoration.results import (
    Normalization,
    finalize_result,
    restore_channel_axis,
    round_to_float32,
)
from skadmm.restoration.trends import filter_signal
from skadmm.solver import Settings

_ROUNDING_FRACTION = 0.1  # of tol, reserved for rounding the result to float32


def denoise_tv(
    image: Any,
    weight: float | None = None,
    *,
    noise: str = "gaussian",
    spacing: tuple[float, ...] | None = None,
    isotropic: bool = True,
    channel_axis: int | None = None,
    full_output: bool = False,
    **options: Unpack[SolverOptions],
) -> Any:
    """Remove noise from a signal, an image or a volume, and keep its edges.

    Minimises::

        ½ Σ (u − image)² + weight · TV(u)

    where ``TV`` sums, over the pixels, the Euclidean norm of the forward differences along
    every axis and in every channel. Differences stop at the border.

    Parameters
    ----------
    image : array-like
        With 1, 2 or 3 axes besides `channel_axis`. Integers are not rescaled. The rows of a pandas
        object are taken in the order of its time or numeric index.
    weight : float, optional
        Larger values smooth more. It has the image's units for Gaussian noise, and no units
        otherwise. By default, from the estimated noise.
    noise : {"gaussian", "impulse", "poisson"}, default="gaussian"
        "impulse", for salt and pepper or other outliers, replaces the first term by
        ``Σ |u − image|``. "poisson", for counts, replaces it by ``Σ (u − image · log u)``, less
        the minimum of that sum.
    spacing : tuple of float, optional
        The pixel size along each axis besides `channel_axis`, which divides its differences.
    isotropic : bool, default=True
        If False, each axis has a separate norm, which favours axis-aligned edges.
    channel_axis : int, optional
        The axis of the channels, which share one norm and thus their edges.
    full_output : bool, default=False
        Whether to return a `Restoration`, which adds the weight and the convergence record.
    **options
        ``tol`` (1e-4, or 1e-6 for a signal), ``max_iter``, ``rho``, ``adaptive_rho``,
        ``relaxation`` and ``verbose``, as in the estimators.

    Returns
    -------
    ndarray, Series, DataFrame or Restoration
        With the shape and the pandas labels of `image`. The dtype is float64, or float32 for
        float32 input if rounding keeps the result within ``tol``.

    Examples
    --------
    >>> from skadmm.restoration import denoise_tv
    >>> denoise_tv([0, 0, 0, 0, 1, 1, 1, 1], 0.4)
    array([0.1, 0.1, 0.1, 0.1, 0.9, 0.9, 0.9, 0.9])
    """
    check_arguments("denoise_tv", locals(), RESTORATION_RULES)
    labeled = LabeledArray(image, "image", channel_axis=channel_axis)
    planes = move_channels_first(labeled.values, channel_axis)
    check_memory(labeled.values.shape, 6 if noise == "gaussian" else 15)
    check_finite(planes, "image", "Use inpaint_tv for missing pixels.")
    check_counts(planes, "image", noise)
    settings = build_settings(planes.shape[1:], options)
    request = Request(weight, isotropic, settings, planes.dtype)
    result = restore_channel_axis(denoise_planes(planes, request, noise, spacing), channel_axis)
    return finalize_result("denoise_tv", result, settings, full_output, labeled.restore_labels)


def deblur_tv(
    image: Any,
    psf: Any,
    weight: float | None = None,
    *,
    noise: str = "gaussian",
    boundary: str = "open",
    isotropic: bool = True,
    channel_axis: int | None = None,
    full_output: bool = False,
    **options: Unpack[SolverOptions],
) -> Any:
    """Deconvolve an image with a known point-spread function.

    Minimises, with ``TV`` as in `denoise_tv`::

        ½ Σ (scipy.ndimage.convolve(u, psf) − image)² + weight · TV(u)

    Parameters
    ----------
    image : array-like
        With 1, 2 or 3 axes besides `channel_axis`.
    psf : array-like
        The point-spread function, with one axis for each of those, and its centre at
        ``shape // 2``. It is used as given, so it should normally sum to 1.
    weight : float, optional
        Positive, in the units that `denoise_tv` describes. By default, from the estimated noise.
    noise : {"gaussian", "impulse", "poisson"}, default="gaussian"
        Selects the data term, as in `denoise_tv`. "poisson" requires ``psf >= 0``.
    boundary : {"open", "periodic"}, default="open"
        "open" assumes nothing about the scene beyond the border: ``u`` is padded by the support
        of `psf`, and the result is cropped. "periodic" wraps the blur and the differences
        around. It is faster, but rings unless the image really is periodic.
    isotropic, channel_axis, full_output, **options
        As in `denoise_tv`.

    Returns
    -------
    ndarray, Series, DataFrame or Restoration
        As in `denoise_tv`.
    """
    check_arguments("deblur_tv", locals(), INVERSE_RULES)
    labeled = LabeledArray(image, "image", channel_axis=channel_axis)
    planes = move_channels_first(labeled.values, channel_axis)
    check_memory(labeled.values.shape)
    check_finite(planes, "image", "Fill them first, with inpaint_tv.")
    check_counts(planes, "image", noise)
    grid = planes.shape[1:]
    psf, gain = _check_psf(psf, grid)
    check_counts(gain * psf, "psf", noise)
    normalization, settings = Normalization(planes, noise), build_settings(grid, options)
    if weight is None:
        weight = choose_deblurring_weight(normalization.build_loss(), isotropic, psf)
        weight *= abs(gain) * normalization.weight_unit
    build: Callable = partial(ConvolutionProblem, psf=psf, periodic=boundary == "periodic")
    if boundary == "periodic" and noise == "gaussian":  # this takes half as many FFTs
        build = partial(build_periodic_deblurring, psf=psf)
    request = Request(weight, isotropic, settings, planes.dtype)
    result = solve_normalized(build, normalization, request, gain, np.abs(psf).sum())
    result = restore_channel_axis(result, channel_axis)
    return finalize_result("deblur_tv", result, settings, full_output, labeled.restore_labels)


def _check_psf(psf: Any, grid: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """Return the kernel divided by its sum, and that sum."""
    psf = convert_to_array(psf, "psf").astype(float)
    check_finite(psf, "psf", "Set them to zero.")
    if psf.ndim != len(grid):
        raise ValueError(
            f"psf has shape {psf.shape}, but it needs one axis for each of the image's {grid}. "
            "For a colour image, set channel_axis."
        )
    if np.greater(psf.shape, grid).any():
        raise ValueError(f"psf has shape {psf.shape}, which exceeds the image's {grid}. Crop it.")
    gain = float(psf.sum())
    if abs(gain) <= 1e-8 * np.abs(psf).sum():
        raise ValueError(f"psf.sum() must be non-zero, and is normally 1; got {gain:g}.")
    return psf / gain, gain


def inpaint_tv(
    image: Any,
    mask: Any,
    weight: float | None = None,
    *,
    isotropic: bool = True,
    channel_axis: int | None = None,
    full_output: bool = False,
    **options: Unpack[SolverOptions],
) -> Any:
    """Fill in missing pixels, and denoise the others.

    Minimises, with ``TV`` as in `denoise_tv`::

        ½ Σ (u − image)[~mask]² + weight · TV(u)

    Parameters
    ----------
    image : array-like
        With 1, 2 or 3 axes besides `channel_axis`. Values where `mask` is true are ignored.
    mask : array-like of bool
        True where a pixel is missing. It has the image's shape, with or without the channels.
    weight : float, optional
        Positive, in the image's units. A small weight barely changes the observed pixels.
        By default, from the estimated noise.
    isotropic, channel_axis, full_output, **options
        As in `denoise_tv`.

    Returns
    -------
    ndarray, Series, DataFrame or Restoration
        As in `denoise_tv`.
    """
    check_arguments("inpaint_tv", locals(), INVERSE_RULES)
    labeled = LabeledArray(image, "image", channel_axis=channel_axis)
    planes = move_channels_first(labeled.values, channel_axis)
    grid = planes.shape[1:]
    check_memory(labeled.values.shape)
    mask = check_mask(labeled.align_rows(mask, "mask"), [grid, labeled.values.shape])
    is_missing = move_channels_first(mask, None if mask.shape == grid else channel_axis)
    if any(channel.all() for channel in is_missing):
        raise ValueError(
            f"mask is True (missing) for all {is_missing[0].size} pixels of a channel; at least "
            "one must be False."
        )
    check_finite(np.where(is_missing, 0, planes), "image", "Add those pixels to the mask.")
    planes = np.where(is_missing, np.nan, planes.astype(get_result_dtype(planes)))
    settings = build_settings(grid, options)
    if _is_single_signal(planes):
        result = _filter_planes(planes, weight, settings)
    else:
        normalization = Normalization(planes)
        if weight is None:
            weight = choose_inpainting_weight(normalization.build_loss(), isotropic)
            weight *= normalization.scale
        request = Request(weight, isotropic, settings, planes.dtype)
        result = solve_normalized(IdentityProblem, normalization, request)
    result = restore_channel_axis(result, channel_axis)
    return finalize_result("inpaint_tv", result, settings, full_output, labeled.restore_labels)


def denoise_planes(
    planes: np.ndarray, request: Request, noise: str, spacing: tuple[float, ...] | None
) -> Restoration:
    """Denoise validated data of shape ``(n_channels, *grid)``, without warning."""
    spacing, length_unit = _normalize_spacing(spacing, planes.shape[1:])
    weight = None if request.weight is None else request.weight / length_unit
    if _is_single_signal(planes) and noise == "gaussian":
        result = _filter_planes(planes, weight, request.settings)
    else:
        normalization = Normalization(planes, noise)
        if weight is None:
            weight = normalization.weight_unit * choose_denoising_weight(
                normalization.build_loss(np.float32), request.isotropic, spacing
            )
        if weight == 0:
            return make_exact_result(planes.astype(get_result_dtype(planes)), 0.0, 0.0)
        build = partial(Denoising if noise == "gaussian" else IdentityProblem, spacing=spacing)
        unit_request = request._replace(weight=weight)
        result = solve_normalized(build, normalization, unit_request, max_spacing=max(spacing))
    if noise == "poisson":  # the optimum satisfies this bound, which rounding can violate near 0
        np.maximum(result.values, planes / planes.size, out=result.values)
    return result._replace(weight=float(request.weight or result.weight * length_unit))


def _normalize_spacing(spacing: Any, grid: tuple[int, ...]) -> tuple[tuple[float, ...], float]:
    """Return `spacing` over the least spacing of an axis longer than 1, and that divisor."""
    if spacing is None:
        return (1.0,) * len(grid), 1.0
    if len(spacing) != len(grid):
        raise ValueError(
            f"spacing must have one value for each axis of the shape {grid}, which excludes "
            f"channel_axis; got {spacing!r}."
        )
    axes = list(zip(map(float, spacing), grid, strict=True))
    unit = min((step for step, n in axes if n > 1), default=1.0)
    return tuple(step / unit if n > 1 else 1.0 for step, n in axes), unit


def _is_single_signal(planes: np.ndarray) -> bool:
    return len(planes) == 1 and is_one_dimensional(planes.shape[1:])


def _filter_planes(planes: np.ndarray, weight: float | None, settings: Settings) -> Restoration:
    """Solve one-dimensional total variation as trend filtering of order 0, which has exact ties."""
    result = filter_signal(planes.reshape(-1), weight, settings)
    return result._replace(values=result.values.reshape(planes.shape))


def solve_normalized(
    build_problem: Callable[[DataTerm, PixelNorm], ImageProblem],
    normalization: Normalization,
    request: Request,
    gain: float = 1.0,
    operator_norm: float = 1.0,
    max_spacing: float = 1.0,
    offset: np.ndarray | None = None,
) -> Restoration:
    """Solve ``build_problem(loss, norm)`` on the normalised data, and denormalise the result.

    That problem's unknown is ``gain · (u − offset)``, and `operator_norm` bounds the norm of its
    ``K``. `offset` is required if ``u`` and the data differ in shape.
    """
    weight, isotropic, settings, input_dtype = request
    assert weight is not None
    norm = PixelNorm(weight / abs(gain) / normalization.weight_unit, isotropic=isotropic)
    is_float32, tol, planes = input_dtype == np.float32, settings.tol, normalization.planes
    shape = planes.shape if offset is None else offset.shape
    # This weight is sufficient for a constant solution, which ADMM reaches only in the limit.
    if norm.weight >= 2 * operator_norm * max_spacing * max(planes.size, math.prod(shape)):
        loss = normalization.build_loss()
        result = make_exact_result(np.zeros(shape), norm.weight, loss(-loss.data))
    else:
        result = solve_image(
            lambda dtype: build_problem(normalization.build_loss(dtype), norm),
            norm.weight,
            settings._replace(tol=(1 - _ROUNDING_FRACTION) * tol) if is_float32 else settings,
        )
    result = normalization.denormalize_result(result, weight)
    np.divide(result.values, gain, out=result.values)
    if offset is not None:
        np.add(result.values, offset, out=result.values)

    def bound_increase(error: np.ndarray) -> float:
        variation = sum(np.abs(np.diff(error, axis=axis)).sum() for axis in range(1, error.ndim))
        if normalization.noise == "gaussian":
            return (gain * operator_norm) ** 2 * np.vdot(error, error) / 2 + weight * variation
        # At the optimum, the data term's gradient is bounded by that of the penalty.
        slope = 1.0 if normalization.noise == "impulse" else min(2 * error.ndim * norm.weight, 1)
        return slope * abs(gain) * operator_norm * np.abs(error).sum() + weight * variation

    return round_to_float32(result, tol, bound_increase) if is_float32 else result
