"""The choice of a solver for SLOPE, MCP and SCAD, which iterate over models that have none."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from skadmm.functions.terms import compute_residual
from skadmm.linalg.design import Design
from skadmm.losses.base import Loss
from skadmm.problems.linear.alpha_max import compute_alpha_max, compute_dual_norm, take_limit
from skadmm.problems.linear.concave import ConcaveSolver
from skadmm.problems.linear.gram_start import GramStart, has_gram_route
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.problems.linear.slope import SlopeSolver
from skadmm.problems.linear.structure import Structure
from skadmm.problems.linear.working_set import WorkingSetSolver
from skadmm.solver import Settings, Trace


def attach_outer_terms(
    structure: Structure, regularizer: Regularizer, deviations: np.ndarray | None
) -> Structure:
    """Add the terms that `Regularizer.lower` omits, given the divisors that standardise."""

    def standardize(term: Any) -> Any:
        return term if deviations is None else term._replace(scales=deviations[term.columns])

    return structure._replace(
        sorted_norms=tuple(map(standardize, regularizer.sorted_norms)),
        concave_terms=tuple(map(standardize, regularizer.concave_terms)),
    )


def create_solver(
    design: Design, loss: Loss, structure: Structure, settings: Settings, trace: Trace | None
) -> WorkingSetSolver | SlopeSolver | ConcaveSolver:
    """Return the solver for the outermost kind of term in `structure`."""
    arguments: Any = design, loss, structure, settings, trace
    if not structure.has_outer_terms:
        return WorkingSetSolver(*arguments)
    gram_start = GramStart(*arguments) if has_gram_route(loss, structure) else None
    if structure.concave_terms:
        create_inner = partial(create_solver, design, loss, trace=trace)
        return ConcaveSolver(create_inner, structure, settings, len(loss.offsets), gram_start)
    return SlopeSolver(design, loss, structure, settings, trace, gram_start)


def compute_outer_alpha_max(
    design: Design,
    structure: Structure,
    create: Callable[[Structure, Settings], WorkingSetSolver],
    output_count: int,
) -> float:
    """Extend `compute_alpha_max`. A sorted norm is at least the L1 norm times its mean weight."""
    lasso, norms = structure.replace_by_l1(output_count), structure.sorted_norms
    high = compute_alpha_max(lasso, create)
    if not (norms and 0 < high < np.inf) or structure.rows or structure.columns is not None:
        return high
    counts = np.bincount(
        np.concatenate([norm.columns for norm in norms]), minlength=design.shape[1]
    )
    if structure.terms.groups or counts.max() > 1:
        return high

    solver = create(Structure(take_limit(lasso.terms)), Settings(tol=1e-10, max_iter=2000))
    if not lasso.terms.thresholds.all():
        next(solver.solve(np.ones(1)))
    dual = design.take(np.arange(len(counts))).correlate(solver.dual).T.ravel()
    terms = structure._replace(sorted_norms=()).replace_by_l1(output_count).terms
    low = compute_dual_norm(terms, dual * (counts == 0).repeat(output_count))
    residual = np.empty((len(counts), output_count))
    for _ in range(45):  # bisection, since the other terms take a share that depends on alpha
        alpha = (low + high) / 2
        compute_residual(terms, alpha, np.zeros(len(dual)), dual, residual.reshape(-1))
        ratios = (norm.compute_dual_norm(residual[norm.columns].T) for norm in norms)
        low, high = (low, alpha) if max(ratios) * (1 + 1e-9) <= alpha else (alpha, high)
    return high
