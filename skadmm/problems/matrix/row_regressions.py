"""A small elastic net for each row of a batch, each with its own Hessian, rho and stopping test."""

from typing import NamedTuple

import numpy as np

from skadmm._jit import kernel
from skadmm.functions.terms import (
    Terms,
    apply_prox,
    compute_residual,
    compute_term_gap,
    compute_value,
)
from skadmm.linalg.row_systems import RowHessians
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.linear.quadratic import estimate_rounding
from skadmm.solver import Residuals, Settings
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.rho_rule import ADAPTATION_SPACING, RHO_MAX, RHO_MIN, propose_rho
from skadmm.solver.vectors import ROUNDING, combine, copy, dot, fill

_MIN_INTERVAL, _MAX_INTERVAL = 4, 100  # iterations between checks


class RowProblems(NamedTuple):
    """``losses − correlationsᵀw + ½ wᵀHw + alphas · terms(w)``, with one row for each problem."""

    losses: np.ndarray
    correlations: np.ndarray
    target_norms: np.ndarray  # the size of the data behind the correlations
    alphas: np.ndarray
    terms: Terms


class RowSolutions(NamedTuple):
    """The result of each row at the first check that it passed."""

    coefs: np.ndarray
    objectives: np.ndarray
    gaps: np.ndarray
    converged: np.ndarray


class _RowSplitting:
    """The `Splitting` ``x = z`` of all the rows. It ignores the scalar rho in favour of `rhos`."""

    def __init__(self, problems: RowProblems, hessians: RowHessians, rhos: np.ndarray):
        self._problems, self._hessians, self.rhos = problems, hessians, rhos
        self.arrays = np.empty((4, *problems.correlations.shape))
        self.state, self.target, self.a, self.b = self.arrays.reshape(4, -1)

    def minimize_left(self, rho: float) -> None:
        _, target, a, _ = self.arrays
        target *= self.rhos[:, None]
        target += self._problems.correlations
        a[:] = self._hessians.solve(target)

    def minimize_right(self, rho: float) -> None:
        state, _, _, b = self.arrays
        _apply_row_proxes(self._problems.terms, self._problems.alphas / self.rhos, state, b)


def solve_rows(
    problems: RowProblems,
    hessians: RowHessians,
    start: np.ndarray,
    rhos: np.ndarray,
    settings: Settings,
) -> tuple[RowSolutions, Residuals, float]:
    """Iterate until every row converges; also return the last residuals and the mean rho."""
    splitting = _RowSplitting(problems, hessians, rhos := rhos.clip(RHO_MIN, RHO_MAX))
    state, _, a, b = splitting.arrays
    b[:], row_count = start, len(start)
    _initialize_rows(problems, hessians.multiply(start), rhos, b, state)
    objectives, gaps = np.empty((2, row_count))
    solutions = RowSolutions(start.copy(), objectives, gaps, np.zeros(row_count, bool))
    hessians.factor(rhos)
    iteration, next_adaptation, scratch = 0, 0.0, np.empty((4, start.shape[1]))
    while True:
        interval = min(max(iteration // 4, _MIN_INTERVAL), _MAX_INTERVAL)
        count = min(interval, settings.max_iter - iteration)
        iteration += iterate_admm(splitting, None, 1.0, settings.relaxation, count, count)
        products = hessians.multiply(a), hessians.multiply(b)
        _check_rows(problems, a, b, *products, max(settings.tol, MIN_TOL), scratch, solutions)
        if solutions.converged.all() or iteration >= settings.max_iter:
            norms = measure_residuals(splitting.state, splitting.a, splitting.b, splitting.target)
            return solutions, Residuals(*norms), float(rhos.mean())
        if settings.adaptive_rho and iteration >= next_adaptation:
            next_adaptation = ADAPTATION_SPACING * iteration
            converged = solutions.converged
            if _adapt_rhos(splitting.arrays, converged, iteration, settings.relaxation, rhos):
                hessians.factor(rhos)


@kernel
def _apply_row_proxes(
    terms: Terms, steps: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        apply_prox(terms, steps[row], vectors[row], out[row])


@kernel
def _initialize_rows(
    problems: RowProblems, products: np.ndarray, rhos: np.ndarray, b: np.ndarray, state: np.ndarray
) -> None:
    """Keep each start in `b` that is better than zero, with the multiplier that holds it there."""
    for row in range(len(b)):
        coef, alpha, correlations = b[row], problems.alphas[row], products[row]
        decrease = dot(coef, problems.correlations[row]) - dot(coef, products[row]) / 2
        if not alpha * compute_value(problems.terms, coef) < decrease:
            fill(0.0, coef)
            fill(0.0, products[row])
        combine(1.0, problems.correlations[row], -1.0, products[row], correlations)
        compute_residual(problems.terms, alpha, coef, correlations, state[row])
        for j in range(len(coef)):
            state[row, j] = coef[j] + (correlations[j] - state[row, j]) / rhos[row]


@kernel
def _check_rows(
    problems: RowProblems,
    x: np.ndarray,
    z: np.ndarray,
    x_products: np.ndarray,
    z_products: np.ndarray,
    tol: float,
    scratch: np.ndarray,
    solutions: RowSolutions,
) -> None:
    """Certify `z` by its own dual point or by that of `x`, which is better at a small rho."""
    terms, dual, residual, errors = problems.terms, scratch[0], scratch[1], scratch[2]
    for row in range(len(z)):
        if solutions.converged[row]:
            continue
        coef, alpha, correlations = z[row], problems.alphas[row], problems.correlations[row]
        loss = problems.losses[row] - dot(coef, correlations) + dot(coef, z_products[row]) / 2
        loss, gap = max(loss, 0.0), np.inf
        fill(estimate_rounding(problems.target_norms[row], coef, coef), errors)
        for point, product in ((x[row], x_products[row]), (coef, z_products[row])):
            combine(1.0, correlations, -1.0, product, dual)
            compute_residual(terms, alpha, coef, dual, residual)
            value, scale, linear, square = compute_term_gap(
                terms, alpha, coef, dual, residual, errors, scratch[3]
            )
            # The loss's part of the gap is half the squared distance between z's residual and
            # `scale` times that of `point`.
            slope = curvature = 0.0
            for j in range(len(coef)):
                slope += (point[j] - coef[j]) * (correlations[j] - z_products[row, j])
                curvature += (point[j] - coef[j]) * (product[j] - z_products[row, j])
            distance = (1 - scale) * ((1 - scale) * loss + scale * slope)
            distance += scale * scale * curvature / 2
            gap = min(gap, distance + value + scale * (linear + scale * square))
            if gap <= tol * (loss + value):
                break
        copy(coef, solutions.coefs[row])
        solutions.objectives[row], solutions.gaps[row] = loss + value, max(gap, 0.0)
        solutions.converged[row] = gap <= tol * (loss + value + ROUNDING * problems.losses[row])


@kernel
def _adapt_rhos(
    arrays: np.ndarray, converged: np.ndarray, iteration: int, relaxation: float, rhos: np.ndarray
) -> bool:
    """Balance the residuals of each unconverged row; return whether any rho changed."""
    has_changed = False
    for row in range(len(rhos)):
        if not converged[row]:
            state, b, rho = arrays[0, row], arrays[3, row], rhos[row]
            residuals = measure_residuals(state, arrays[2, row], b, arrays[1, row])
            rhos[row] = propose_rho(rho, residuals, iteration, relaxation)
            combine(rho / rhos[row], state, 1 - rho / rhos[row], b, state)
            has_changed |= rhos[row] != rho
    return has_changed
