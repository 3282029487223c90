"""The least alpha at which all the norms of a model are zero."""

from collections.abc import Callable

import numpy as np

from skadmm.functions.terms import Terms, compute_entry_alphas, compute_value
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.linear.structure import Structure
from skadmm.problems.linear.working_set import WorkingSetSolver
from skadmm.solver import Settings

_MARGIN = 1 + 1e-9  # keeps rounding from letting a column enter at the largest alpha
_MAX_HALVINGS = 12  # of an upper bound on it, or doublings of an estimate


def compute_alpha_max(
    structure: Structure, create_solver: Callable[[Structure, Settings], WorkingSetSolver]
) -> float:
    """Fit the unpenalised directions, and return the dual norm of the remaining gradient.

    With general rows that is an upper bound. It is infinite if the constraints exclude zero, or
    if there is only a ridge.
    """
    terms, rows, columns, *_ = structure
    parts = [terms, rows.terms] if rows else [terms]
    slopes = np.concatenate([side + part.group_thresholds for part in parts for side in part[:2]])
    largest_slope = slopes.max(where=slopes < np.inf, initial=0.0)
    has_ridge = any(part.ridge.any() for part in parts)
    if has_ridge and not largest_slope:
        return np.inf
    if rows and rows.violated_mask.any():
        return np.inf

    limit_rows = rows and rows._replace(terms=take_limit(rows.terms))
    limit = Structure(take_limit(terms), limit_rows, columns)
    solver = create_solver(limit, Settings(tol=MIN_TOL * 1e3, max_iter=2000))
    if rows or not limit.terms.thresholds.all():
        initial = np.abs(solver.correlations).max()
        if next(solver.solve(np.ones(1))).objective <= solver.get_perfect_loss():
            return float(initial / (largest_slope or 1.0))  # any alpha will do
    if not rows:
        return _MARGIN * compute_dual_norm(terms, solver.refine_correlations(_bound_sides(terms)))
    remainder = solver.correlations - rows.matrix.correlate(solver.multipliers)
    bound = max(map(compute_dual_norm, parts, (remainder, solver.multipliers), strict=True))

    # Where the multipliers are not unique, these need not be the smallest.
    norms = [part._replace(ridge=0 * part.ridge) for part in parts]
    solver = create_solver(structure, Settings(max_iter=300))

    def has_zero_norms(alpha: float) -> bool:
        fit = next(solver.solve(np.array([alpha])))
        values = map(compute_value, norms, (fit.variables, fit.image), strict=True)
        return fit.is_converged and not any(values)

    if has_ridge:  # it took a share of the gradient that the norms may have to take
        bound = max(bound, initial / largest_slope)
        bound *= next(
            (2.0**k for k in range(_MAX_HALVINGS) if has_zero_norms(2**k * bound)), np.inf
        )
    for _ in range(_MAX_HALVINGS if 0 < bound < np.inf else 0):
        if not has_zero_norms(bound / 2):
            break
        bound /= 2
    return _MARGIN * bound


def take_limit(terms: Terms) -> Terms:
    """Return the constraints that an infinite alpha imposes."""
    is_fixed = terms.ridge + terms.group_thresholds > 0
    upper, lower = (np.where(is_fixed | (slopes > 0), np.inf, 0.0) for slopes in terms[:2])
    return Terms(upper, lower, np.zeros(len(upper)))


def compute_dual_norm(terms: Terms, dual: np.ndarray) -> float:
    """Return the dual norm of `dual`, ignoring the sides on which no norm acts."""
    return compute_entry_alphas(_bound_sides(terms), dual, np.empty(len(dual)))


def _bound_sides(terms: Terms) -> Terms:
    upper, lower = (np.where(side + terms.group_thresholds > 0, side, np.inf) for side in terms[:2])
    return terms._replace(upper=upper, lower=lower)
