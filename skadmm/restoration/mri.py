"""Compressed-sensing reconstruction of an MR image from part of its k-space."""

from functools import partial, reduce
from typing import Any, Unpack

import numpy as np
from scipy import fft

from skadmm.linalg.differences import Gradient
from skadmm.linalg.fourier import ComplexFourier, count_transform_threads
from skadmm.linalg.wavelets import Wavelets
from skadmm.problems.signal.fourier import FilterProblem
from skadmm.problems.signal.result import Restoration
from skadmm.problems.signal.weights import choose_mri_weight
from skadmm.restoration.images import solve_normalized
from skadmm.restoration.inputs import (
    INVERSE_RULES,
    Request,
    SolverOptions,
    build_settings,
    check_arguments,
    check_finite,
    check_mask,
    check_memory,
    convert_to_array,
)
from skadmm.restoration.operators import solve_measurements
from skadmm.restoration.results import Normalization, finalize_result


def reconstruct_mri(
    kspace: Any,
    mask: Any,
    weight: float | None = None,
    *,
    sensitivities: Any = None,
    wavelet: str | None = None,
    isotropic: bool = True,
    full_output: bool = False,
    **options: Unpack[SolverOptions],
) -> Any:
    """Reconstruct a complex image from undersampled, Cartesian k-space.

    Minimises::

        ½ Σ |F u − kspace|[mask]² + weight · penalty(u)

    ``F`` is the centred, orthonormal transform ``fftshift(fftn(ifftshift(u), norm="ortho"))``,
    so the zero frequency is at ``shape // 2``. The penalty is the total variation, whose
    differences wrap around as the field of view does, or the sum of the moduli of the wavelet
    coefficients. With `sensitivities`, the first sum is also over the coils, and ``F u`` becomes
    ``F (sensitivity · u)``.

    Parameters
    ----------
    kspace : array-like
        With 1, 2 or 3 axes, after one for the coils if `sensitivities` is given. Values where
        `mask` is false are ignored.
    mask : array-like of bool
        True where k-space was sampled. It has the shape of `kspace`, with or without the coils.
    weight : float, optional
        Positive, in the image's units. By default, from the noise at the highest frequencies.
    sensitivities : array-like, optional
        The complex gain of each coil at each pixel, with the shape of `kspace`.
    wavelet : str, optional
        An orthogonal wavelet, such as "db4", to use instead of the total variation. It requires
        PyWavelets, and the default `isotropic`.
    isotropic, full_output, **options
        As in `denoise_tv`.

    Returns
    -------
    ndarray or Restoration
        Complex, in the precision that `denoise_tv` describes.
    """
    check_arguments("reconstruct_mri", locals(), INVERSE_RULES)
    if wavelet is not None and not isotropic:
        raise ValueError(
            f"isotropic=False applies only to total variation; got wavelet={wavelet!r}. Omit one."
        )
    kspace = convert_to_array(kspace, "kspace", allow_complex=True)
    grid = kspace.shape if sensitivities is None else kspace.shape[1:]
    if not 1 <= len(grid) <= 3:
        raise ValueError(
            f"kspace must have 1, 2 or 3 axes, after one for the coils if sensitivities is given; "
            f"got shape {kspace.shape}."
        )
    check_memory(kspace.shape)
    mask = check_mask(convert_to_array(mask, "mask"), [grid, kspace.shape])
    mask = np.broadcast_to(mask, kspace.shape)
    if not mask.any():
        raise ValueError(
            f"mask is False (not sampled) for all {mask.size} entries; at least one must be True."
        )
    check_finite(kspace[mask], "kspace", "Set mask to False at those entries.")
    D = Gradient(grid, periodic=True) if wavelet is None else Wavelets(grid, wavelet)
    request = Request(weight, isotropic, build_settings(grid, options), kspace.real.dtype)
    if sensitivities is None:
        result = _solve_single_coil(kspace, mask, D, request)
    else:
        gains = _check_sensitivities(sensitivities, kspace.shape)
        result = _solve_coils(kspace, mask, gains, D, request)
    return finalize_result("reconstruct_mri", result, request.settings, full_output)


def _check_sensitivities(sensitivities: Any, shape: tuple[int, ...]) -> np.ndarray:
    gains = convert_to_array(sensitivities, "sensitivities", allow_complex=True)
    if gains.shape != shape:
        raise ValueError(
            f"sensitivities has shape {gains.shape}, but kspace has {shape}. Both need the coils "
            "on their first axis."
        )
    check_finite(gains, "sensitivities", "Set them to zero.")
    if not gains.any():
        raise ValueError(f"sensitivities is 0 in all {gains.size} entries; one must be non-zero.")
    return gains


def _solve_single_coil(
    kspace: np.ndarray, mask: np.ndarray, D: Gradient | Wavelets, request: Request
) -> Restoration:
    """Solve with the exact x-step of a filter."""
    is_sampled, uses_wavelets = fft.ifftshift(mask), isinstance(D, Wavelets)
    spectrum = fft.ifftshift(np.where(mask, kspace, 0).astype(complex))
    zero_filled = fft.fftshift(fft.ifftn(spectrum, norm="ortho"))
    # Total variation is invariant to an offset, but the wavelet penalty is not.
    planes = np.stack([zero_filled.real, zero_filled.imag])
    normalization = Normalization(planes, center=not uses_wavelets)
    if request.weight is None:
        scale = normalization.scale
        weight = scale * choose_mri_weight(spectrum / scale, is_sampled, uses_wavelets)
        request = request._replace(weight=weight)
    build = partial(FilterProblem, fourier=ComplexFourier(D.grid), transfer=is_sampled, operator=D)
    result = solve_normalized(build, normalization, request)
    return result._replace(values=result.values[0] + 1j * result.values[1])


def _solve_coils(
    kspace: np.ndarray,
    mask: np.ndarray,
    gains: np.ndarray,
    D: Gradient | Wavelets,
    request: Request,
) -> Restoration:
    """Solve as a general linear problem. One coil is transformed at a time, to save memory."""
    # F is the plain FFT up to a permutation and a phase, which move to the data.
    phases = reduce(
        np.multiply.outer, (np.exp(-2j * np.pi * fft.fftfreq(n) * (n // 2)) for n in D.grid)
    )
    indices = [np.flatnonzero(fft.ifftshift(coil_mask)) for coil_mask in mask]
    boundaries = np.cumsum([len(i) for i in indices])[:-1]
    coils = list(zip(gains, indices, strict=True))
    options = {"norm": "ortho", "overwrite_x": True, "workers": count_transform_threads(gains[0])}

    def apply_forward(image: np.ndarray) -> np.ndarray:
        return np.concatenate([fft.fftn(gain * image, **options).take(i) for gain, i in coils])

    def apply_adjoint(samples: np.ndarray) -> np.ndarray:
        image = np.zeros(D.grid, complex)
        for (gain, i), values in zip(coils, np.split(samples, boundaries), strict=True):
            spectrum = np.zeros(D.grid, complex)
            spectrum.ravel()[i] = values
            image += gain.conj() * fft.ifftn(spectrum, **options)
        return image

    pairs = zip(kspace, indices, strict=True)
    data = np.concatenate([fft.ifftshift(coil).take(i) * phases.take(i) for coil, i in pairs])
    return solve_measurements(apply_forward, apply_adjoint, data, D, request)
