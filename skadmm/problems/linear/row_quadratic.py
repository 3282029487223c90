"""A quadratic plus general terms, and the ADMM splitting with a rho for each row.

Scaling the rows by the roots of their rhos leaves the loop a single rho of one.
"""

from typing import Any, NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.terms import Groups, Terms, apply_prox
from skadmm.linalg.rows import RowMatrix, correlate_rows, multiply_rows
from skadmm.linalg.systems.base import System
from skadmm.solver.vectors import combine, copy

# The rows of `RowQuadratic.primal`: the variables' origin, their step from it, the negative
# gradient there, and scratch space.
ORIGIN, STEP, CORRELATIONS, IMBALANCE, MOVE = range(5)
# The rows of `RowQuadratic.by_row`. `IMAGE` is ``Dx − offsets``, and `Z` is ADMM's copy of it.
# `NORM` is about that of the row of D, and scales its rounding.
IMAGE, Z, MULTIPLIER, WEIGHT, MAX_WEIGHT, NORM, ROOT, SHIFT, PREVIOUS_Z, SCRATCH = range(10)
PRIMAL_COUNT, BY_ROW_COUNT = 5, 10


class RowQuadratic(NamedTuple):
    """``q(x) + terms(Dx − offsets)``, with a unit diagonal in the Hessian and rows of unit size.

    It is also the `Splitting`. Each x-step solves for a move from a point whose multiplier has been
    subtracted from its gradient. Only small terms pass through the factor, so each run of the loop
    is also a step of iterative refinement.
    """

    system: System
    rows: RowMatrix
    terms: Terms
    scaled_terms: Terms  # of ``√rho ∘ z``
    primal: np.ndarray
    by_row: np.ndarray
    state: np.ndarray
    target: np.ndarray
    a: np.ndarray
    b: np.ndarray

    def minimize_left(self, rho: float) -> None:
        move, by_row = self.primal[MOVE], self.by_row
        _scale_difference(by_row[ROOT], self.target, -1.0, by_row[SHIFT], self.a)
        correlate_rows(self.rows, self.a, move)
        combine(1.0, move, 1.0, self.primal[IMBALANCE], move)
        self.system.solve_system(move)
        multiply_rows(self.rows, move, by_row[SCRATCH])
        _scale_difference(by_row[ROOT], by_row[IMAGE], 1.0, by_row[SCRATCH], self.a)

    def minimize_right(self, rho: float) -> None:
        apply_prox(self.scaled_terms, 1.0, self.state, self.b)


@kernel
def _scale_difference(
    factors: np.ndarray, x: np.ndarray, sign: float, y: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        out[i] = factors[i] * (x[i] + sign * y[i])


@inner_kernel
def enter_loop(problem: RowQuadratic) -> None:
    """Set the state of the loop from ``z``, the multiplier and the weights."""
    _scale_rows(problem.terms, problem.by_row, problem.scaled_terms, problem.state, problem.b)
    imbalance = problem.primal[IMBALANCE]
    correlate_rows(problem.rows, problem.by_row[MULTIPLIER], imbalance)
    combine(1.0, problem.primal[CORRELATIONS], -1.0, imbalance, imbalance)


@inner_kernel
def leave_loop(problem: RowQuadratic) -> float:
    """Move the point to the loop's last iterate; return the decrease in the quadratic."""
    primal, by_row = problem.primal, problem.by_row
    combine(1.0, by_row[IMAGE], 1.0, by_row[SCRATCH], by_row[IMAGE])
    copy(by_row[Z], by_row[PREVIOUS_Z])
    _unscale_rows(problem.state, problem.b, by_row)
    problem.system.multiply_hessian(primal[MOVE], primal[IMBALANCE])
    return apply_move(primal, primal[MOVE], primal[IMBALANCE])


@kernel
def apply_move(primal: np.ndarray, move: np.ndarray, product: np.ndarray) -> float:
    """Add `move`, given its `product` with the Hessian; return the decrease in the quadratic."""
    decrease = 0.0
    for j in range(len(move)):
        decrease += move[j] * (primal[CORRELATIONS, j] - product[j] / 2)
        primal[STEP, j] += move[j]
        primal[CORRELATIONS, j] -= product[j]
    return decrease


@kernel
def _scale_rows(
    terms: Terms, by_row: np.ndarray, scaled: Terms, state: np.ndarray, b: np.ndarray
) -> None:
    for i in range(len(state)):
        root = by_row[ROOT, i] = np.sqrt(by_row[WEIGHT, i])
        scaled.upper[i], scaled.lower[i] = terms.upper[i] / root, terms.lower[i] / root
        scaled.ridge[i] = terms.ridge[i] / by_row[WEIGHT, i]
        b[i] = root * by_row[Z, i]
        state[i] = b[i] + by_row[MULTIPLIER, i] / root
        by_row[SHIFT, i] = root * by_row[IMAGE, i] - by_row[MULTIPLIER, i] / root
    _scale_metric(terms.groups, by_row[ROOT], scaled.groups)


@inner_kernel
def _scale_metric(groups: Groups | None, roots: np.ndarray, scaled: Any) -> None:
    if groups is None:
        return
    for i in range(len(roots)):
        scaled.metric[i] = groups.metric[i] / roots[i]


@kernel
def _unscale_rows(state: np.ndarray, b: np.ndarray, by_row: np.ndarray) -> None:
    for i in range(len(state)):
        by_row[Z, i] = b[i] / by_row[ROOT, i]
        by_row[MULTIPLIER, i] = (state[i] - b[i]) * by_row[ROOT, i]
