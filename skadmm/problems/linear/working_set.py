"""The one path: solve on the columns that matter, then check all the others in one pass over X."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skadmm.functions.terms import Terms, compute_entry_alphas
from skadmm.linalg.design import Design
from skadmm.linalg.systems.choice import FormChooser
from skadmm.losses.base import Loss, SmoothLoss
from skadmm.problems.linear.gap import estimate_hidden_fraction
from skadmm.problems.linear.hessian import KnownGram
from skadmm.problems.linear.kinked import KinkedSolver
from skadmm.problems.linear.outside_rows import OutsideRows
from skadmm.problems.linear.proximal_newton import ProximalNewton
from skadmm.problems.linear.row_solver import RowSolver
from skadmm.problems.linear.screening import VIOLATION, Screening, compute_scores, may_screen_rows
from skadmm.problems.linear.separable_solver import SeparableSolver
from skadmm.problems.linear.structure import Structure
from skadmm.problems.linear.subproblem import Point, Solution, Subproblem
from skadmm.solver import Settings, Trace

_BATCH_VALUES = 2**21  # bounds the arrays that hold one vector for each alpha
_BATCH_SPANS = {True: 2.0, False: 1.4}  # the ratio of alphas in a batch, by `is_quadratic`


class Fit(NamedTuple):
    """The result for one alpha."""

    variables: np.ndarray
    intercepts: np.ndarray
    objective: float
    gap: float
    iteration_count: int
    rho: float
    is_converged: bool
    image: np.ndarray  # the argument of the rows' terms


class WorkingSetSolver:
    """Minimise ``loss + alpha · structure`` at descending alphas, each from the last solution.

    Attributes
    ----------
    dual, multipliers : ndarray
        The dual point of the last solution, for the loss and for the rows.
    """

    def __init__(
        self,
        design: Design,
        loss: Loss,
        structure: Structure,
        settings: Settings,
        trace: Trace | None,
    ):
        self._design, self._loss, self._structure = design, loss, structure
        self._settings, self._trace, self._output_count = settings, trace, len(loss.offsets)
        self._chooser = FormChooser(
            settings.polish and settings.tol >= 1e-9,
            loss.is_quadratic and settings.adaptive_rho and not settings.rho,
        )
        self._outside_rows, self._screened_terms = None, structure.terms
        if structure.rows and may_screen_rows(design, len(structure.terms.upper)):
            self._outside_rows = OutsideRows(structure.terms, structure.rows)
            self._screened_terms = self._outside_rows.terms
        self._screening = Screening(design, loss, structure._replace(terms=self._screened_terms))
        self._coef = np.zeros(len(structure.terms.upper))
        self._members = np.empty(0, np.intp)  # the working set, in the order of its subproblem
        self._solver: ProximalNewton | KinkedSolver | None = None
        self._is_constant = np.zeros(len(self._coef), bool)
        self._correlations: np.ndarray | None = None
        self._balanced_alpha = np.nan  # for which `multipliers` cover the other rows too
        self._row_indices = np.empty(0, np.intp)  # of the rows that involve the working set
        self.multipliers = np.zeros(len(structure.rows.offsets) if structure.rows else 0)

        intercepts = loss.compute_null_intercepts() * design.has_intercept
        expansion = loss.expand(intercepts[:, None].repeat(design.shape[0], axis=1))
        design.check_finite(np.array(expansion.value))
        self._null_value, dual, empty = expansion.value, expansion.negative_gradient, np.empty(0)
        self._point = Point(empty, intercepts, expansion, dual, empty, empty, 0.0)
        self.dual = dual

    @property
    def correlations(self) -> np.ndarray:
        """Those of the current dual point with the column of every variable."""
        if self._correlations is None:
            self._correlations = self._correlate(self._point.dual[None])[0]
        return self._correlations

    def _correlate(self, duals: np.ndarray) -> np.ndarray:
        products = self._design.correlate(duals.reshape(-1, duals.shape[-1]))
        if self._structure.columns is not None:
            products = products[:, self._structure.columns]
        products = products.reshape(len(duals), self._output_count, -1).transpose(0, 2, 1)
        products = np.ascontiguousarray(products.reshape(len(duals), -1))
        products[:, self._is_constant] = 0  # the rounding of a large mean could pass for a signal
        return products

    def refine_correlations(self, terms: Terms) -> np.ndarray:
        """Return `correlations`, with those that set the dual norm taken from shifted columns."""
        correlations, scores = self.correlations, np.empty(len(self._coef))
        is_refined = np.zeros(len(scores), bool)
        is_refined[self._members] = True
        while largest := compute_entry_alphas(terms, correlations, scores):
            if is_refined[scores == largest].all():
                break
            is_chosen = (scores >= largest * (1 if is_refined.sum() < 10 else 1e-3)) & ~is_refined
            is_chosen = is_chosen.reshape(-1, self._output_count).any(axis=1)
            members = np.flatnonzero(is_chosen.repeat(self._output_count))
            correlations[members] = self._restrict(members)[0].correlate(self._point.dual)[0]
            is_refined[members] = True
        return correlations

    def get_perfect_loss(self) -> float:
        """Return the loss below which a model with moderate coefficients explains everything."""
        return 10 * self._loss.compute_floor(self._null_value, 1e4 * np.sqrt(self._null_value))

    def start_from(self, variables: np.ndarray, alpha: float) -> None:
        """Move to `variables`, unless the model with no coefficients is better at `alpha`."""
        if not np.count_nonzero(variables):
            return
        loss, scores = self._loss, np.empty(len(variables))
        compute_scores(self._structure.terms, 1.0, variables, 0 * variables, scores)
        members = np.flatnonzero(scores)
        subproblem, coef = self._restrict(members)[0], variables[members]
        predictor, shifts = subproblem.predict(coef[None])[0], np.zeros(self._output_count)
        if self._design.has_intercept:
            shifts = loss.estimate_intercepts(predictor)
        expansion = loss.expand(predictor + shifts[:, None])
        penalty, null_penalty = (subproblem.evaluate_terms(point)[1] for point in (coef, 0 * coef))
        if expansion.value + alpha * penalty < self._null_value + alpha * null_penalty:
            intercepts = shifts - subproblem.scatter(coef[None]) @ subproblem.columns.origin
            dual = subproblem.project_dual(expansion)
            self._point = self._point._replace(
                intercepts=intercepts, expansion=expansion, dual=dual
            )
            self._coef, self._correlations = variables.copy(), None

    def solve(
        self, alphas: np.ndarray, counts: np.ndarray | None = None, uses_budget: bool = False
    ) -> Iterator[Fit]:
        """Yield the fit at each of `alphas`, on which `counts` iterations have been spent.

        If `uses_budget`, each fit makes exactly ``max_iter`` iterations.
        """
        settings, index, attempt = self._settings, 0, 0
        counts = np.zeros(len(alphas), int) if counts is None else counts
        while index < len(alphas):
            stop = index + (1 if uses_budget else self._choose_batch_size(alphas[index:]))
            batch = alphas[index:stop]
            reduction = self._update_working_set(batch[-1], attempt) * (len(batch) == 1)
            options = settings._replace(max_iter=max(settings.max_iter - int(counts[index]), 0))
            solutions = self._solve_subproblem(batch, options, reduction)
            counts[index:stop] += [solution.iteration_count for solution in solutions]
            attempt += 1
            assert self._solver is not None
            hidden: float | None = None
            for solution, correlations in zip(
                solutions, self._correlate_all(solutions), strict=True
            ):
                worst = self._move_to(solution, correlations, alphas[index]) / alphas[index]
                remaining = settings.max_iter - int(counts[index])
                if remaining > 0 and (worst > VIOLATION or not solution.is_final):
                    break
                if remaining > 0 and uses_budget:
                    options = settings._replace(min_iter=remaining, max_iter=remaining)
                    counts[index] += self._solve_subproblem(batch, options, 0.0)[0].iteration_count
                if hidden is None:  # that of the last alpha bounds the others
                    scales = self._solver.scales
                    hidden = estimate_hidden_fraction(self._subproblem, scales, batch[-1])
                # The dual objective is concave and at least zero at zero, so it scales down too.
                fraction = max(hidden, 1 - 1 / worst if worst > VIOLATION else 0.0)
                yield self._create_fit(solution, fraction, counts[index])
                index, attempt = index + 1, 0

    def _solve_subproblem(
        self, alphas: np.ndarray, settings: Settings, reduction: float
    ) -> list[Solution]:
        assert self._solver is not None
        try:
            return self._solver.solve(self._point, alphas, settings, reduction)
        except OverflowError:
            self._design.check_finite(np.array(np.inf))
            raise

    def _choose_batch_size(self, alphas: np.ndarray) -> int:
        size = np.count_nonzero(alphas >= alphas[0] / _BATCH_SPANS[self._loss.is_quadratic])
        limit = _BATCH_VALUES // (max(self._design.shape) * self._output_count)
        return max(min(int(size), limit), 1)

    def _correlate_all(self, solutions: list[Solution]) -> np.ndarray:
        """Return the correlations of every variable for each solution."""
        correlations = np.empty((len(solutions), len(self._coef)))
        if len(self._members) < len(self._coef):
            correlations = self._correlate(np.array([solution.dual for solution in solutions]))
            if self._structure.rows:  # the members' multipliers may change, so they are checked too
                return correlations
        for row, solution in zip(correlations, solutions, strict=True):
            row[self._members] = solution.point.correlations  # these are more accurate
        return correlations

    def _move_to(self, solution: Solution, correlations: np.ndarray, alpha: float) -> float:
        """Return the largest alpha at which a variable outside the working set would enter."""
        self._point, self._correlations, self.dual = solution.point, correlations, solution.dual
        self._coef, self.multipliers = np.zeros(len(self._coef)), np.zeros(len(self.multipliers))
        self._coef[self._members], self._balanced_alpha = solution.point.coef, np.nan
        if self._subproblem.rows:
            self.multipliers[self._row_indices] = solution.multipliers
        if len(self._members) == len(self._coef):
            return 0.0
        outside = self._subtract_row_multipliers(correlations, alpha)
        outside[self._members] = 0
        return compute_entry_alphas(self._screened_terms, outside, np.empty(len(outside)))

    def _subtract_row_multipliers(self, correlations: np.ndarray, alpha: float) -> np.ndarray:
        """Complete `multipliers` for `alpha`, and return what the separable terms must balance."""
        if self._outside_rows is None:
            return correlations.copy()
        if alpha != self._balanced_alpha:
            arguments = alpha, correlations, self.multipliers, self._coef, self._members
            self.multipliers, self._remainder = self._outside_rows.balance(*arguments)
            self._balanced_alpha = alpha
        return self._remainder.copy()

    def _create_fit(self, solution: Solution, fraction: float, count: int) -> Fit:
        """Extend the certificate of the working set to the whole problem.

        That costs `fraction` of the lower bound.
        """
        (point, objective, gap, is_converged, *_), loss = solution, self._loss
        if fraction and gap < objective:
            gap += fraction * (objective - gap)
            is_converged &= gap <= max(self._settings.tol * objective, 2 * solution.gap)

        coef, intercepts = self._coef, point.intercepts + loss.offsets
        if loss.is_shift_invariant:  # what may all shift together sums to zero
            terms, rows, *_ = self._structure
            is_free = terms.unpenalized_mask & (self._output_count > 1)
            if rows:
                is_free &= (
                    rows.matrix.map_entries(np.abs).correlate(np.ones(rows.matrix.height)) == 0
                )
            is_free = is_free.reshape(-1, self._output_count).all(axis=1).repeat(self._output_count)
            means = coef.reshape(-1, self._output_count).mean(axis=1).repeat(self._output_count)
            coef, intercepts = coef - is_free * means, intercepts - intercepts.mean()
        image = -self._structure.rows.offsets if self._structure.rows else point.image
        image[self._row_indices] = point.image
        return Fit(coef, intercepts, objective, gap, count, solution.rho, is_converged, image)

    def _update_working_set(self, alpha: float, attempt: int) -> float:
        """Prepare the solver and its start; return the reduction of the residual that suffices."""
        old, size, reduction = self._members, len(self._coef), 0.0
        if self._screening.keeps_all(len(old)):
            if len(old) < size:
                self._set_working_set(np.arange(size), None)
            return reduction
        is_known = np.zeros(size, bool)
        is_known[old] = True
        is_member, reduction = self._screening.select_variables(
            alpha,
            self._coef,
            self._subtract_row_multipliers(self.correlations, alpha),
            is_known,
            attempt,
        )
        entering, known = np.flatnonzero(is_member > is_known), None
        if not len(entering) and 2 * np.count_nonzero(is_member) > len(old):
            return 0.0

        members, count = np.flatnonzero(is_member), self._output_count
        if (
            isinstance(self._solver, ProximalNewton)
            and self._solver.hessian.expansion.couplings is None
        ):
            hessian, (retained,) = self._solver.hessian, is_member[old].nonzero()
            self._is_constant[old] = (hessian.norms == 0).repeat(count)
            is_reusable = self._loss.is_quadratic and hessian.gram is not None
            is_reusable &= not self._structure.rows
            is_reusable &= self._chooser.allows_float32 >= hessian.is_approximate
            if is_reusable and len(retained) and len(entering):
                members = np.append(old[retained], entering)
                known = KnownGram(hessian, retained[::count] // count)
        self._set_working_set(members, known)
        return reduction

    def _set_working_set(self, members: np.ndarray, known: KnownGram | None) -> None:
        recent, full = [], np.zeros(len(self._coef))
        for alpha, coef in getattr(self._solver, "recent_solutions", ()):
            full[self._members] = coef
            recent.append((alpha, full[members]))
        self._members, self._solver = members, None
        subproblem, self._row_indices = self._restrict(members)
        self._subproblem = subproblem
        if isinstance(self._loss, SmoothLoss):
            chooser = self._chooser
            solver = RowSolver(subproblem) if subproblem.rows else SeparableSolver(chooser, known)
            if isinstance(solver, RowSolver):
                solver.set_multipliers(self.multipliers[self._row_indices])
            self._solver = ProximalNewton(subproblem, solver, chooser, self._trace)
            self._solver.recent_solutions = recent
        else:
            self._solver = KinkedSolver(subproblem, self._trace)
        (_, intercepts, expansion, dual, *_), coef = self._point, self._coef[members]
        if self._correlations is None:
            self._design.check_finite(correlations := subproblem.correlate(dual)[0])
        else:
            correlations = self._correlations[members]
        values = subproblem.evaluate_terms(coef)
        self._point = Point(coef, intercepts, expansion, dual, correlations, *values)

    def _restrict(self, members: np.ndarray) -> tuple[Subproblem[Any], np.ndarray]:
        """Return the subproblem on `members`, and the indices of its rows."""
        (terms, rows, sources, *_), design = self._structure, self._design
        count, positions = self._output_count, None
        indices = members[::count] // count
        if count > 1 and not self._loss.is_quadratic:
            indices, inverse = np.unique(members // count, return_inverse=True)
            positions = inverse * count + members % count
        row_indices = np.arange(len(self.multipliers))
        if len(members) < len(self._coef) or (members[1:] < members[:-1]).any():
            terms = terms.select(members)
            rows, row_indices = rows.restrict(members) if rows else (None, row_indices)
        columns = design.take(indices if sources is None else sources[indices])
        arguments = design.has_intercept, terms, rows, self._null_value, positions
        return Subproblem(columns, self._loss, *arguments), row_indices
