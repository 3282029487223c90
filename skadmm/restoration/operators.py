"""Total-variation reconstruction from any linear measurements."""

import math
from functools import partial
from typing import Any, Unpack

import numpy as np

from skadmm.linalg.conjugate_gradient import Operator
from skadmm.linalg.differences import Gradient
from skadmm.linalg.linear_map import LinearMap
from skadmm.linalg.wavelets import Wavelets
from skadmm.problems.signal.linear import LinearProblem, Measurement, choose_weight_by_validation
from skadmm.problems.signal.result import Restoration
from skadmm.restoration.images import solve_normalized
from skadmm.restoration.inputs import (
    INVERSE_RULES,
    Request,
    SolverOptions,
    build_settings,
    check_arguments,
    check_finite,
    check_memory,
    convert_to_array,
)
from skadmm.restoration.results import Normalization, finalize_result


def reconstruct_tv(
    operator: Any,
    data: Any,
    shape: tuple[int, ...],
    weight: float | None = None,
    *,
    positive: bool = False,
    isotropic: bool = True,
    full_output: bool = False,
    **options: Unpack[SolverOptions],
) -> Any:
    """Reconstruct a signal, an image or a volume from linear measurements, such as a CT scan.

    Minimises, with ``TV`` as in `denoise_tv`::

        ½ Σ |operator @ u.ravel() − data.ravel()|² + weight · TV(u)

    Parameters
    ----------
    operator : array-like, sparse matrix or LinearOperator of shape (data.size, prod(shape))
        A ``LinearOperator`` needs an ``rmatvec`` that is the exact adjoint of its ``matvec``.
    data : array-like
        The measurements, in any shape.
    shape : tuple of int
        The shape of the result, with 1, 2 or 3 axes.
    weight : float, optional
        Positive. By default, the one that best predicts held-out measurements.
    positive : bool, default=False
        Whether to require ``u >= 0``.
    isotropic, full_output, **options
        As in `denoise_tv`.

    Returns
    -------
    ndarray or Restoration
        In the precision that `denoise_tv` describes. It is complex if `operator` or `data` is,
        unless `positive`.

    Examples
    --------
    >>> from skadmm.restoration import reconstruct_tv
    >>> reconstruct_tv([[1, 1, 0, 0], [0, 0, 1, 1]], [0, 4], (4,), 0.4).round(2)
    array([0.1, 0.1, 1.9, 1.9])
    """
    check_arguments("reconstruct_tv", locals(), INVERSE_RULES)
    shape = tuple(map(int, shape))
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"shape must have 1, 2 or 3 axes; got {shape}.")
    check_memory(shape)
    data = convert_to_array(data, "data", allow_complex=True).ravel()
    check_finite(data, "data", "Drop them, and those rows of operator.")
    matrix = LinearMap.from_argument(operator, "operator")
    if matrix.shape != (expected_shape := (data.size, math.prod(shape))):
        raise ValueError(
            f"operator has shape {matrix.shape}, but data.size={data.size} and shape={shape} "
            f"require {expected_shape}."
        )
    request = Request(weight, isotropic, build_settings(shape, options), data.real.dtype)
    data = data.astype(complex if np.iscomplexobj(matrix.value) or np.iscomplexobj(data) else float)
    forward, adjoint = lambda u: matrix @ u.ravel(), matrix.adjoint.__matmul__
    _check_adjoint(forward, adjoint, expected_shape[1])
    result = solve_measurements(forward, adjoint, data, Gradient(shape), request, bool(positive))
    return finalize_result("reconstruct_tv", result, request.settings, full_output)


def _check_adjoint(forward: Operator, adjoint: Operator, size: int) -> None:
    """Raise a ValueError unless ``⟨Ku, Ku⟩ = ⟨u, KᵀKu⟩`` for a random ``u``."""
    u = np.random.default_rng(0).normal(size=size)
    prediction = forward(u)
    expected, actual = np.vdot(prediction, prediction).real, np.vdot(u, adjoint(prediction)).real
    if not abs(actual - expected) <= 1e-4 * expected:
        raise ValueError(
            "operator.rmatvec must be the adjoint of operator.matvec, and both must be finite; got "
            f"‖Ku‖² = {expected:g} and ⟨u, KᵀKu⟩ = {actual:g} for a random u."
        )


def solve_measurements(
    forward: Operator,
    adjoint: Operator,
    data: np.ndarray,
    D: Gradient | Wavelets,
    request: Request,
    positive: bool = False,
) -> Restoration:
    """Minimise ``½‖forward(u) − data‖² + weight ‖Du‖``. The vector `data` is overwritten."""
    dtype = complex if np.iscomplexobj(data) else float
    is_complex = dtype is complex and not positive

    def apply_forward(planes: np.ndarray) -> np.ndarray:
        image = planes[0] + 1j * planes[1] if is_complex else planes[0]
        return np.ascontiguousarray(forward(image), dtype).view(float)

    def apply_adjoint(vector: np.ndarray) -> np.ndarray:
        image = adjoint(vector.view(dtype)).reshape(D.grid)
        return np.array([image.real, image.imag] if is_complex else [image.real], float)

    K = Measurement(apply_forward, apply_adjoint, (1 + is_complex, *D.grid), D)
    residual = data.view(float)
    constant, prediction = K.fit_constant(residual)
    if positive and constant.item() < 0:
        constant[...] = 0
    else:
        residual -= prediction
    del prediction
    normalization = Normalization(residual[None], center=False)
    unit_data = normalization.normalize_data()[0]
    gain = 1 / (K.estimate_amplitude(unit_data) or 1.0)  # the image, too, is of about unit scale
    lower = -constant.item() * gain / normalization.scale if positive else None
    build = partial(LinearProblem, K=K, gain=gain, lower=lower)
    if request.weight is None:
        weight = choose_weight_by_validation(unit_data, request.isotropic, K, gain, lower)
        request = request._replace(weight=weight * gain * normalization.scale)
    del unit_data
    offset = np.broadcast_to(constant, K.shape)
    result = solve_normalized(build, normalization, request, gain, K.norm / gain, offset=offset)
    planes = np.maximum(result.values, 0) if positive else result.values
    return result._replace(values=planes[0] + 1j * planes[1] if is_complex else planes[0])
