"""The one description of a linear model, and its solutions along a sequence of alphas."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from skadmm.linalg.design import Design
from skadmm.linalg.memory import require_allocation
from skadmm.losses.base import Loss
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.linear.direct import CONVERGED, ITERATIONS
from skadmm.problems.linear.least_squares import Moments, compute_moments, solve_from_moments
from skadmm.problems.linear.outer import attach_outer_terms, compute_outer_alpha_max, create_solver
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.problems.linear.row_space import MAX_ERROR, RowSpace, find_row_space
from skadmm.problems.linear.smooth import solve_smooth_path
from skadmm.problems.linear.structure import Structure
from skadmm.problems.linear.working_set import Fit
from skadmm.solver import Settings, Trace

_MIN_ROW_SPACE_WIDTH, _MAX_ROW_SPACE_HEIGHT = 300, 800
#: Binds a loss to targets of shape (n_rows, n_samples), weights, and whether there is an intercept.
type LossFactory = Callable[[np.ndarray, np.ndarray, bool], Loss]
#: Variables, intercepts and `direct` statistics, each of shape (n_problems, n_alphas, ...).
type _Table = tuple[np.ndarray, ...]


class Fits(NamedTuple):
    """Solutions in the units of X. A *problem* is one target, or all the coupled outputs."""

    coefs: np.ndarray  # (n_alphas, n_outputs, n_features)
    intercepts: np.ndarray  # (n_alphas, n_outputs)
    objectives: np.ndarray  # (n_alphas, n_problems), as are the next four
    gaps: np.ndarray
    converged: np.ndarray
    n_iters: np.ndarray
    rhos: np.ndarray
    active_groups: np.ndarray | None = None  # (n_alphas, n_groups), if the groups are latent


class LinearProblem:
    """``loss(Xw + b) + alpha · penalties(w)``, subject to constraints on ``w``.

    With an `output_count` of one, each row of `targets` is a problem of its own. With more, they
    form one problem.
    """

    def __init__(
        self,
        design: Design,
        create_loss: LossFactory,
        targets: np.ndarray,
        regularizer: Regularizer,
        standardize: bool,
        output_count: int = 1,
    ):
        self._design, self._create_loss, self._targets = design, create_loss, targets
        self._output_count = output_count
        self._problem_count = len(targets) if output_count == 1 else 1
        task = f"A fit of {output_count * self._problem_count:,} outputs on shape {design.shape}"
        size = (10 * output_count + self._problem_count) * design.shape[1]
        require_allocation(size, task, "Use fewer targets, classes or columns")
        deviations = is_void = None
        if standardize:
            deviations, is_constant = design.deviations
            is_void = is_constant.copy() if design.has_intercept and is_constant.any() else None
        self._structure = regularizer.lower(output_count, deviations, is_void)
        if regularizer.sorted_norms or regularizer.concave_terms:
            self._structure = attach_outer_terms(self._structure, regularizer, deviations)
        self._moments: Moments | None = None
        self._largest_count = 0

    @np.errstate(all="ignore")  # every result is checked before it is used
    def solve(
        self,
        alphas: np.ndarray,
        start: np.ndarray | None,
        settings: Settings,
        trace: Trace | None = None,
        advance: Callable[[float], object] = bool,
    ) -> Fits:
        """Solve at the descending `alphas`, telling `advance` how many more are finished.

        `start` has shape (n_outputs, n_features), and is only a hint.
        """
        if fits := self._solve_in_row_space(alphas, settings, trace, advance):
            return fits
        structure, output_count = self._structure, self._output_count
        shape, starts = (self._problem_count * output_count, self._design.shape[1]), None
        if start is not None and start.shape == shape:
            starts = structure.split_coefficients(start, output_count)
        count, tables = len(alphas) if alphas[-1] else np.count_nonzero(alphas), []
        if count:
            tables.append(
                self._solve_path(structure, alphas[:count], starts, settings, trace, advance)
            )
            starts = tables[0][0][:, -1]
        if count < len(alphas):  # only the constraints remain, which is another structure
            limit, ones = structure.multiply(0.0), np.ones(len(alphas) - count)
            limit = limit._replace(sorted_norms=(), concave_terms=())
            if output_count == 1:
                limit = limit._replace(terms=limit.terms._replace(groups=None))
            tables.append(self._solve_path(limit, ones, starts, settings, trace, advance))
            tables = [tuple(map(np.hstack, zip(*tables, strict=True)))]

        variables, intercepts, statistics = tables[0]
        objectives, gaps, counts, rhos, converged = statistics.T
        coefs, active_groups = structure.merge_variables(variables.swapaxes(0, 1), output_count)
        intercepts = intercepts.swapaxes(0, 1).reshape(len(alphas), -1)
        if trace:
            objective, gap, _, _, converged_count = map(sum, statistics[:, -1].T.tolist())
            trace.finish(objective, gap, converged_count == self._problem_count)
        counts, converged = counts.astype(int), converged > 0
        return Fits(coefs, intercepts, objectives, gaps, converged, counts, rhos, active_groups)

    @cached_property
    def _row_space(self) -> RowSpace | None:
        return find_row_space(self._design, self._structure.terms.ridge[:: self._output_count])

    def _solve_in_row_space(
        self,
        alphas: np.ndarray,
        settings: Settings,
        trace: Trace | None,
        advance: Callable[[float], object],
    ) -> Fits | None:
        """Solve a wide ridge model with one column for each row, if that is faster."""
        design, structure, count = self._design, self._structure, self._output_count
        height, width = design.shape
        if width < max(2 * height, _MIN_ROW_SPACE_WIDTH) or not structure.is_ridge:
            return None
        is_faster = height <= _MAX_ROW_SPACE_HEIGHT * len(alphas) ** 0.25
        if not (is_faster and alphas[-1] and settings.tol >= 10 * MAX_ERROR):
            return None
        if (space := self._row_space) is None:
            return None
        (regularizer := Regularizer(height)).add_ridge(1.0)
        reduced = Design(space.factor, design.weights, design.has_intercept)
        problem = LinearProblem(
            reduced, self._create_loss, self._targets, regularizer, False, count
        )
        settings = settings._replace(tol=settings.tol - space.error)
        fits = problem.solve(alphas, None, settings, trace, advance)
        coefs, intercepts = space.restore(fits.coefs, fits.intercepts)
        gaps = fits.gaps + space.error * fits.objectives
        return fits._replace(coefs=coefs, intercepts=intercepts, gaps=gaps)

    @np.errstate(all="ignore")
    def compute_alpha_max(self) -> float:
        """Return the least alpha at which all the norms are zero, or an upper bound on it."""
        return max(
            compute_outer_alpha_max(
                self._design,
                self._structure,
                partial(self._create_solver, index),
                self._output_count,
            )
            for index in range(self._problem_count)
        )

    def _create_solver(
        self, index: int, structure: Structure, settings: Settings, trace: Trace | None = None
    ) -> Any:
        return create_solver(self._design, self._bind_loss(index), structure, settings, trace)

    def _bind_loss(self, index: int) -> Loss:
        targets = self._targets if self._output_count > 1 else self._targets[index : index + 1]
        return self._create_loss(targets, self._design.weights, self._design.has_intercept)

    def _solve_path(
        self,
        structure: Structure,
        alphas: np.ndarray,
        starts: np.ndarray | None,
        settings: Settings,
        trace: Trace | None,
        advance: Callable[[float], object],
    ) -> _Table:
        """Solve from the moments if that is cheapest, and the remainder from the data."""
        shape, uses_budget = (self._problem_count, len(alphas)), settings.tol == 0
        if settings.tol < MIN_TOL:
            settings = settings._replace(tol=MIN_TOL)
        table: _Table
        if moments := self._get_moments(structure, len(alphas)):
            arguments = structure.terms, self._output_count, alphas, starts, settings, trace
            table = solve_from_moments(moments, *arguments)
        else:
            widths = len(structure.terms.upper), self._output_count, CONVERGED + 1
            table = tuple(np.zeros((*shape, width)) for width in widths)
            table[0][:, 0] = 0 if starts is None else starts
            if self._create_loss is not SquaredError and not uses_budget:
                for index, rows in enumerate(zip(*table, strict=True)):
                    loss = self._bind_loss(index)
                    solve_smooth_path(self._design, loss, structure, alphas, settings, trace, *rows)
        converged_count = 0 if uses_budget else np.count_nonzero(table[2][..., CONVERGED])
        advance(converged_count / shape[0])
        if converged_count == shape[0] * shape[1]:
            return table

        for problem, (variables, intercepts, statistics) in enumerate(zip(*table, strict=True)):
            (indices,) = ((statistics[:, CONVERGED] == 0) | uses_budget).nonzero()
            if len(indices):
                solver = self._create_solver(problem, structure, settings, trace)
                solver.start_from(variables[indices[0]], alphas[indices[0]])
                counts = statistics[indices, ITERATIONS].astype(int)
                fits: Iterator[Fit] = solver.solve(alphas[indices], counts, uses_budget)
                for index, fit in zip(indices, fits, strict=True):
                    variables[index], intercepts[index], statistics[index] = *fit[:2], fit[2:7]
                    advance(1 / shape[0])
        return table

    def _get_moments(self, structure: Structure, alpha_count: int) -> Moments | None:
        if self._create_loss is not SquaredError or structure.rows or structure.has_outer_terms:
            return None
        count = alpha_count * len(self._targets)  # enough of them repay a whole Gram matrix
        if self._moments is None or (count > self._largest_count and not self._moments.is_gram):
            self._largest_count = count
            self._moments = compute_moments(self._design, self._targets, structure.columns, count)
        return self._moments
