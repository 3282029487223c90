"""A quadratic plus separable terms, in variables that give the Hessian a unit diagonal."""

from typing import NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.terms import Terms, apply_prox
from skadmm.linalg.systems.base import System
from skadmm.solver.vectors import ROUNDING, combine

VECTOR_COUNT = 11


class Quadratic(NamedTuple):
    """``loss − origin_correlationsᵀd + ½ dᵀHd + alpha · terms(w)``, with ``d = w − origin``.

    *Correlations* are the negative gradient of the quadratic. Those at the expansion point
    `origin` come from the data, so rounding in ``H`` affects only the step ``d``. This is also
    the `Splitting` ``x = z``, whose `target` and `a` are scratch space between runs.
    """

    system: System
    terms: Terms
    alpha: float
    loss: float
    target_norm: float  # the size of the data behind the correlations
    origin: np.ndarray
    origin_correlations: np.ndarray
    coef: np.ndarray  # the current point
    correlations: np.ndarray
    residual: np.ndarray
    errors: np.ndarray
    scratch: np.ndarray
    state: np.ndarray
    target: np.ndarray
    a: np.ndarray
    b: np.ndarray

    def minimize_left(self, rho: float) -> None:
        combine(rho, self.target, -rho, self.origin, self.a)
        combine(1.0, self.a, 1.0, self.origin_correlations, self.a)
        self.system.solve_system(self.a)
        combine(1.0, self.a, 1.0, self.origin, self.a)

    def minimize_right(self, rho: float) -> None:
        apply_prox(self.terms, self.alpha / rho, self.state, self.b)


@inner_kernel
def create_quadratic(
    system: System, terms: Terms, alpha: float, loss: float, target_norm: float, v: np.ndarray
) -> Quadratic:
    """Use the `VECTOR_COUNT` rows of `v` as the vectors."""
    return Quadratic(
        system, terms, alpha, loss, target_norm,
        v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10],
    )  # fmt: skip


@kernel
def estimate_rounding(target_norm: float, origin: np.ndarray, coef: np.ndarray) -> float:
    """Bound the rounding error of a correlation at `coef`."""
    total = target_norm
    for j in range(len(coef)):
        total += abs(coef[j]) + abs(coef[j] - origin[j])
    return ROUNDING / 2 * total


@kernel
def measure_error(correlations: np.ndarray, residual: np.ndarray, rounding: float) -> float:
    """Return the norm of the optimality residual beyond rounding, over that of the subgradient."""
    excess = subgradient = 0.0
    for j in range(len(residual)):
        excess += residual[j] * residual[j] if abs(residual[j]) > rounding else 0.0
        subgradient += (correlations[j] - residual[j]) * (correlations[j] - residual[j])
    return np.sqrt(excess / (subgradient + excess)) if excess else 0.0


@inner_kernel
def compute_loss(quadratic: Quadratic) -> float:
    """Return the quadratic at the current point, by the trapezoid rule."""
    return _integrate(
        quadratic.loss, quadratic.origin, quadratic.origin_correlations, quadratic.coef,
        quadratic.correlations,
    )  # fmt: skip


@kernel
def _integrate(
    loss: float, start: np.ndarray, first: np.ndarray, end: np.ndarray, last: np.ndarray
) -> float:
    for j in range(len(end)):
        loss -= (end[j] - start[j]) * (first[j] + last[j]) / 2
    return loss if loss > 0 else 0.0
