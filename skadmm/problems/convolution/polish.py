"""The polish of a convolutional code: proximal point steps, each by Newton's method on its dual.

The step from ``c₀`` minimises ``½‖x − Dc‖² + ‖thresholds ∘ c‖₁ + ‖c − c₀‖² / (2 step_size)``. Its
solution is ``c = soft(c₀ + step_size Dᵀr)``, where the residual r solves ``r = x − Dc``. That
equation is the gradient of a convex, piecewise quadratic function of r, with the Hessian
``I + step_size D_S D_Sᵀ`` on the support S. It is regular even if the atoms of S are dependent.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbtrf, dpbtrs

from skadmm._jit import kernel
from skadmm.linalg.convolution import ConvolutionalDictionary
from skadmm.linalg.shifted_atoms import Atoms, add_atoms, correlate_atoms
from skadmm.linalg.systems.base import solve_by_conjugate_gradients
from skadmm.linalg.threads import raise_if_cancelled
from skadmm.solver.vectors import clip, copy

_SCREENING_MARGIN = 0.15  # an atom whose correlation is further below its threshold stays at zero
_TARGET_NEWTON_STEPS = 8
_MAX_STEPS_PER_WORKING_SET, _MAX_NEWTON_STEPS, _MAX_STEP_SIZE = 5, 50, 1e20
_MIN_RIDGE = 1e-11  # of the factor; with less, Woodbury's identity cancels
# The cost of CG grows with the step size, so it takes many small steps with momentum.
_CG_GROWTH, _CG_MOMENTUM, _FACTOR_GROWTH = 1.3, 0.3, 3.0
_MAX_CG_STEPS, _CG_TOL = 1000, 0.1
_MAX_CALL_COST = 2e8  # nanoseconds, like the other costs; compiled code cannot be interrupted
_MIN_BAND_CAPACITY, _BAND_VALUES_PER_CODE = 2**23, 4


class ProximalPolish:
    """Make proximal point steps of growing size. `thresholds` has one entry for each filter."""

    def __init__(
        self,
        dictionary: ConvolutionalDictionary,
        signal: np.ndarray,
        thresholds: np.ndarray,
        step_size: float,
    ):
        self._dictionary, self._signal, self._thresholds = dictionary, signal, thresholds
        self._band_capacity = max(_MIN_BAND_CAPACITY, _BAND_VALUES_PER_CODE * len(dictionary))
        self._step_size, self._step_count = step_size, 1
        self._momentum = np.zeros(len(thresholds) * dictionary.pixel_indices.size, np.float32)
        self._cg_step_count, self._uses_cg = 10, False  # of the last solve

    def refine_codes(
        self,
        codes: np.ndarray,
        dual: np.ndarray,
        correlations: np.ndarray,
        violation: float,
        objective: float,
        tol: float,
    ) -> np.ndarray:
        """Make a few steps on a working set, and return the signal of the new codes.

        `codes` and the residual estimate `dual` are overwritten. `correlations` are those of
        `dual`, and `violation` is their largest ratio to the thresholds.
        """
        # Violations after the first two working sets indicate large steps of the dual.
        margin = max(_SCREENING_MARGIN, (violation - 1) * (self._step_count > 2))
        is_candidate = np.abs(correlations) > (1 - margin) * self._thresholds
        indices = np.flatnonzero(is_candidate | (codes != 0))
        atoms, indices, keys, radius = self._dictionary.select_atoms(indices)
        values, products = codes.take(indices), correlations.take(indices)
        thresholds, momentum = self._thresholds.take(atoms.filter_indices), self._momentum[indices]
        self._step_count = min(self._step_count + 1, _MAX_STEPS_PER_WORKING_SET)
        for _ in range(self._step_count):
            step_size = self._step_size = min(self._step_size, _MAX_STEP_SIZE)
            previous, centre, bounds = values, values + momentum, step_size * thresholds
            argument = centre + step_size * products
            values = argument - argument.clip(-bounds, bounds)
            for newton_count in range(_MAX_NEWTON_STEPS + 1):
                raise_if_cancelled()
                fitted, change = atoms.synthesize(values, len(dual)), values - centre
                error = self._signal - fitted - dual
                is_solved = error @ error <= max(change @ change / step_size, tol * objective / 2)
                if newton_count == _MAX_NEWTON_STEPS or (newton_count and is_solved):
                    break
                support_keys = keys[support := values.nonzero()[0]]
                ends = support_keys.searchsorted(support_keys + radius, "right")
                direction = self._solve_newton_system(atoms.select(support), ends, error)
                slopes = step_size * atoms.correlate(direction)
                derivatives = -step_size * (direction @ error), step_size * (direction @ direction)
                dual += _search_line(argument, slopes, bounds, values, *derivatives) * direction
            products = atoms.correlate(dual)
            momentum = _CG_MOMENTUM * self._uses_cg * (values - previous)
            growth = _CG_GROWTH if self._uses_cg else _FACTOR_GROWTH
            self._step_size *= min(growth, max(_TARGET_NEWTON_STEPS / newton_count, 0.3))
            if (np.abs(products) <= (1 + 0.7 * tol) * thresholds).all():
                break
        codes.put(indices, values)
        self._momentum[indices] = momentum
        return fitted

    def _solve_newton_system(self, atoms: Atoms, ends: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        """Solve by a banded factor and Woodbury's identity, or by CG if that is cheaper."""
        count, bandwidth = len(ends), int((ends - np.arange(len(ends))).max(initial=0))
        cg_step_cost = 100 + 3 * len(rhs) + count * (5 + atoms.taps.shape[1] / 3)
        factor_cost = count * bandwidth * (10 + bandwidth / 20)
        self._uses_cg = not (
            0 < factor_cost < min(2 * self._cg_step_count * cg_step_cost, _MAX_CALL_COST)
            and count * bandwidth <= self._band_capacity
        )
        if not self._uses_cg:
            band = atoms.compute_gram_band(ends, len(rhs))
            band[0] += max(1 / self._step_size, _MIN_RIDGE)
            factor, failed = dpbtrf(band, lower=True, overwrite_ab=True)
            if not failed:
                values = dpbtrs(factor, atoms.correlate(rhs), lower=True)[0]
                return rhs - atoms.synthesize(values, len(rhs))

        vectors = np.zeros((4, len(rhs) + 1))
        vectors[0, :-1] = rhs
        fields = atoms, self._step_size, np.empty(count)
        if _MAX_CG_STEPS * cg_step_cost < _MAX_CALL_COST:
            self._cg_step_count = _run_cg(_Hessian(*fields), vectors)
        else:
            self._cg_step_count = _run_cg.__wrapped__(_CancellableHessian(*fields), vectors)  # type: ignore[attr-defined]
        return vectors[1, :-1]


class _Hessian(NamedTuple):
    """The `Operator` ``I + step_size D_S D_Sᵀ``."""

    atoms: Atoms
    step_size: float
    products: np.ndarray

    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        correlate_atoms(self.atoms, vector, self.products)
        copy(vector, out)
        add_atoms(self.atoms, self.step_size, self.products, out)

    def apply_preconditioner(self, vector: np.ndarray, out: np.ndarray) -> None:
        copy(vector, out)


class _CancellableHessian(_Hessian):
    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        raise_if_cancelled()
        super().apply_operator(vector, out)


@kernel
def _run_cg(hessian: _Hessian, vectors: np.ndarray) -> int:
    """Solve for the right side in ``vectors[0]``, into ``vectors[1]``; return the step count."""
    return solve_by_conjugate_gradients(
        hessian, vectors[0], vectors[1], vectors[2], vectors[3], _CG_TOL, _MAX_CG_STEPS
    )


@kernel
def _search_line(
    argument: np.ndarray,
    slopes: np.ndarray,
    bounds: np.ndarray,
    values: np.ndarray,
    derivative: float,
    curvature: float,
) -> float:
    """Move `argument` by t `slopes`, set `values` to its soft threshold at `bounds`, and return t.

    t solves ``derivative + t curvature + slopesᵀ(new values − values) = 0``.
    """
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(40):
        first, second = derivative + length * curvature, curvature
        for j in range(len(values)):
            point = argument[j] + length * slopes[j]
            value = point - clip(point, -bounds[j], bounds[j])
            first += slopes[j] * (value - values[j])
            second += slopes[j] * slopes[j] if value != 0 else 0.0
        if not abs(first) > -1e-3 * derivative:
            break
        low, high = (length, high) if first < 0 else (low, length)
        length -= first / second
        length = length if low < length < high else (low + high) / 2 if high < np.inf else low
    for j in range(len(values)):
        argument[j] += length * slopes[j]
        values[j] = argument[j] - clip(argument[j], -bounds[j], bounds[j])
    return length
