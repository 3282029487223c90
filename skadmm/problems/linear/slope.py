"""SLOPE with any loss and terms, by column generation.

The sorted L1 norm is atomic: it is the least ``Σ c_a V_a`` such that ``w = Σ c_a a`` and ``c ≥ 0``.
An atom ``a`` has entries in {−1, 0, 1}, and ``V_a`` sums as many weights as it has non-zeros. On a
subset of the atoms that is a non-negative lasso, whose dual point proves a gap for all of them once
it is scaled into the dual ball. Sorting finds the most violated atom of each size.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from skadmm.functions.terms import Terms, compute_residual, concatenate_terms
from skadmm.linalg.csr import Csr, stack_csr
from skadmm.linalg.design import Design
from skadmm.losses.base import Loss
from skadmm.problems.linear.gram_start import GramStart
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.linear.regularizer import create_rows
from skadmm.problems.linear.screening import VIOLATION
from skadmm.problems.linear.structure import Rows, Structure
from skadmm.problems.linear.working_set import Fit, WorkingSetSolver
from skadmm.solver import Settings, Trace

_FIRST_SIZE = 32  # non-zeros by which a new atom may exceed twice the support
_TIE = 1e-11  # a smaller relative difference of magnitudes is rounding
_MAX_NORM_RATIO = 1e4  # to the lower quartile of the columns' norms
_MAX_ROUNDS, _MAX_FAILURES = 1000, 3


class SlopeSolver:
    """A `WorkingSetSolver` for a structure with `sorted_norms`.

    An atom has one entry for each column of each norm. It replaces the columns on which no other
    term acts, unless they are dominant. The others remain variables, and rows link them to
    the atoms.
    """

    def __init__(
        self,
        design: Design,
        loss: Loss,
        structure: Structure,
        settings: Settings,
        trace: Trace | None,
        gram_start: GramStart | None,
    ):
        if not gram_start:
            design.correlate(design.weights[None])  # which checks X for NaN
        self._design, self._loss, self._structure = design, loss, structure
        self._settings, self._trace, self._gram_start = settings, trace, gram_start
        norms, (terms, rows, *_), width = structure.sorted_norms, structure, design.shape[1]
        self._columns = np.concatenate([norm.columns for norm in norms])
        self._scales = np.concatenate([norm.scales for norm in norms])
        self._costs = np.concatenate([norm.weights.cumsum() for norm in norms])
        self._largest_weight = max(norm.weights[0] for norm in norms)
        self._segments = np.split(
            np.arange(len(self._columns)), np.cumsum([len(norm.columns) for norm in norms[:-1]])
        )
        self._sources = np.arange(width) if structure.columns is None else structure.columns
        self._variables = np.zeros((len(self._sources), len(loss.offsets)))

        is_coupled = terms.group_thresholds + np.zeros(len(terms.upper)) > 0
        if rows:
            is_coupled |= rows.matrix.map_entries(np.abs).correlate(np.ones(rows.matrix.height)) > 0
        self._has_terms = self._sum_copies(~terms.unpenalized_mask).any(axis=0)
        self._is_coupled = self._sum_copies(is_coupled).any(axis=0)
        self._is_coupled |= np.bincount(self._columns, minlength=width) != 1
        self._is_coupled |= np.bincount(self._sources) != 1
        first = (np.arange(len(self._columns)) == 0).astype(np.int8)
        self._fixed_atoms = [first, -first]  # so that a restricted problem is never empty

    @cached_property
    def _is_dominant(self) -> np.ndarray:
        """Whether a column is so large that all the atoms that contain it are nearly parallel."""
        squares = self._design.take(self._columns).compute_moments(self._design.weights)[1]
        norms = np.sqrt(squares) / self._scales
        return norms > _MAX_NORM_RATIO * np.quantile(norms[norms > 0] if norms.any() else 0, 0.25)

    def _sum_copies(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` over each column's variables, with a row for each output."""
        outputs = values.reshape(len(self._sources), -1).T
        return np.array([np.bincount(self._sources, row) for row in outputs])

    def start_from(self, variables: np.ndarray, alpha: float) -> None:
        """Start the next solve from `variables`."""
        self._variables = variables.reshape(self._variables.shape).copy()

    def solve(
        self, alphas: np.ndarray, counts: np.ndarray, uses_budget: bool = False
    ) -> Iterator[Fit]:
        """Yield the fit at each of `alphas`, on which `counts` iterations have been spent."""
        for alpha, count in zip(alphas.tolist(), counts.tolist(), strict=True):
            fit = None
            if self._gram_start:
                fit = self._gram_start.solve_sorted(self._variables.ravel(), alpha, count)
                self.start_from(fit.variables, alpha)
            is_done = fit and (fit.is_converged or fit.iteration_count >= self._settings.max_iter)
            yield (
                fit
                if fit and is_done
                else self._minimize(alpha, fit.iteration_count if fit else count)
            )

    def _minimize(self, alpha: float, count: int) -> Fit:
        settings, objective, lower_bound = self._settings, np.inf, 0.0
        candidates: list[np.ndarray] = []
        failure_count = 0
        self._is_coupled[self._columns[self._is_dominant]] = True
        for _ in range(_MAX_ROUNDS):
            atoms, start = self._decompose([*self._fixed_atoms, *candidates])
            fit, duals = self._solve_restricted(atoms, start, alpha, count)
            count, known = fit.iteration_count, set(map(np.ndarray.tobytes, atoms))
            violated, worst = self._find_violated_atoms(duals / alpha, known)
            # The dual objective is concave and non-negative at zero, so it scales with the point.
            lower_bound = max(lower_bound, (fit.objective - fit.gap) / worst)
            gap = max(fit.objective - lower_bound, 0.0)
            is_converged = gap <= max(settings.tol * fit.objective, 2 * fit.gap * fit.is_converged)
            has_descended = fit.objective < objective * (1 - 1e-13)
            is_polished = not (settings.polish and has_descended)
            if (is_converged and (is_polished or not violated)) or count >= settings.max_iter:
                break
            if not violated:  # the restricted problem has failed; fewer atoms are less degenerate
                if failure_count == _MAX_FAILURES or not candidates:
                    break
                candidates, failure_count = [], failure_count + 1
                continue
            # Dropping atoms without a descent could cycle.
            scores = (atoms @ duals.T).max(axis=1) / (alpha * self._compute_costs(atoms))
            candidates = [*atoms[scores > (1 - 1e-6 if has_descended else -np.inf)], *violated]
            objective = min(objective, fit.objective)
        return fit._replace(gap=gap, is_converged=is_converged and gap < np.inf)

    def _compute_costs(self, atoms: np.ndarray) -> np.ndarray:
        costs = np.zeros(len(atoms))
        for segment in self._segments:
            costs += np.append(0, self._costs[segment])[np.count_nonzero(atoms[:, segment], axis=1)]
        return costs

    def _create_atoms(self, order: np.ndarray, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the signs of `values` on the prefixes of `order` that have these `sizes`."""
        atoms, order = np.zeros((len(sizes), len(values)), np.int8), order[: sizes.max(initial=0)]
        atoms[:, order] = np.where(values[order] < 0, -1, 1) * (
            np.arange(len(order)) < sizes[:, None]
        )
        return atoms

    def _iterate_segments(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each output and standardised coefficients with each norm's entries."""
        for output, coef in enumerate(self._sum_copies(self._variables)):
            for segment in self._segments:
                yield output, coef[self._columns] * self._scales, segment

    def _decompose(self, candidates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return `candidates` with the atoms of the current point, and its weights on them all."""
        shape = self._variables.shape[1]
        weights = {atom.tobytes(): np.zeros(shape) for atom in candidates}
        for output, coef, segment in self._iterate_segments():
            order = segment[np.argsort(-np.abs(coef[segment]))]
            steps = -np.diff(magnitudes := np.abs(coef[order]), append=0)
            (ends,) = (steps > _TIE * magnitudes).nonzero()
            for atom, step in zip(
                self._create_atoms(order, coef, ends + 1), steps[ends], strict=True
            ):
                weights.setdefault(atom.tobytes(), np.zeros(shape))[output] = step
        atoms = np.frombuffer(b"".join(weights), np.int8).reshape(len(weights), -1)
        return atoms, np.array(list(weights.values()))

    def _find_violated_atoms(
        self, duals: np.ndarray, known: set[bytes]
    ) -> tuple[list[np.ndarray], float]:
        """Return new atoms whose correlation exceeds their cost, and the largest such ratio."""
        violated, worst = [], 1.0
        for output, coef, segment in self._iterate_segments():
            dual, limit = duals[output], 2 * np.count_nonzero(coef[segment]) + _FIRST_SIZE
            # The second order splits the current clusters, which converges in fewer rounds.
            for values in dual, coef + 1e-6 * np.abs(coef).max() / self._costs[segment[0]] * dual:
                order = segment[np.argsort(-np.abs(values[segment]))]
                scores = (np.sign(values) * dual)[order].cumsum() / self._costs[segment]
                (ends,) = (scores > VIOLATION).nonzero()
                worst = scores[ends[limit:]].max(initial=worst)
                ends = ends[:limit]
                for atom, end in zip(
                    self._create_atoms(order, values, ends + 1), ends, strict=True
                ):
                    if atom.tobytes() not in known:
                        violated.append(atom)
                        worst = max(worst, scores[end])
        return violated, worst

    def _solve_restricted(
        self, atoms: np.ndarray, start: np.ndarray, alpha: float, count: int
    ) -> tuple[Fit, np.ndarray]:
        """Move to the optimum on `atoms`; return it and the norms' part of its dual point."""
        design, columns, scales = self._design, self._columns, self._scales
        terms, output_count, is_used = self._structure.terms, start.shape[1], atoms.any(axis=0)
        is_kept = self._is_coupled.copy()
        is_kept[columns[is_used]] |= self._has_terms[columns[is_used]]
        is_linked, is_variable = is_kept[columns], is_kept[self._sources]
        is_replaced, kept = is_used & ~is_linked, np.flatnonzero(is_variable.repeat(output_count))

        X, origin = np.zeros((design.shape[0], len(atoms))), np.zeros(len(columns))
        if is_replaced.any():
            block = design.take(columns[is_replaced])
            X = block.multiply(atoms[:, is_replaced] / scales[is_replaced]).T
            origin[is_replaced] = block.origin
        if len(kept):
            blocks = [design.X[:, self._sources[is_variable]], X]
            X = sparse.hstack(blocks, "csc") if design.is_sparse else np.hstack(blocks)
        costs = self._compute_costs(atoms).repeat(output_count)
        parts = [terms.select(kept)] if len(kept) else []
        parts.append(Terms(costs, np.full(len(costs), np.inf), np.zeros(len(costs))))
        rows, link_indices = self._create_rows(atoms, is_linked, kept)
        solver = WorkingSetSolver(
            Design(X, design.weights, design.has_intercept),
            self._loss,
            Structure(concatenate_terms(parts), rows),
            self._settings._replace(tol=max(self._settings.tol / 2, MIN_TOL)),
            self._trace,
        )
        solver.start_from(np.append(self._variables[is_variable], start), alpha)
        fit = next(solver.solve(np.array([alpha]), np.array([count])))

        # Unlike BLAS, a sparse product sums every row in one order, so ties are exact.
        weights = fit.variables[len(kept) :].reshape(start.shape)
        is_active, coefs = weights.any(axis=1), np.ones((design.shape[1], output_count))
        sums = sparse.csr_array(atoms[is_active].T) @ weights[is_active]
        sums[is_linked] += fit.image[link_indices].reshape(-1, output_count)
        coefs[columns] = sums / scales[:, None]
        self._variables = variables = coefs[self._sources]
        values = fit.variables[: len(kept)].reshape(-1, output_count)
        variables[is_variable] = np.where(variables[is_variable] == 0, 0.0, values)
        intercepts = fit.intercepts - origin @ coefs[columns]
        intercepts -= intercepts.mean() * self._loss.is_shift_invariant

        # A column outside the problem is zero, and its own terms take what they can of its dual.
        correlations = design.take(self._sources).correlate(solver.dual).T.ravel()
        compute_residual(terms, alpha, np.zeros(variables.size), correlations, correlations)
        duals = self._sum_copies(correlations)[:, columns] / scales
        duals[:, is_linked] = solver.multipliers[link_indices].reshape(-1, output_count).T
        return fit._replace(variables=variables.ravel(), intercepts=intercepts), duals

    def _create_rows(
        self, atoms: np.ndarray, is_linked: np.ndarray, kept: np.ndarray
    ) -> tuple[Rows | None, np.ndarray]:
        """Return the rows with the links ``scales ∘ w = atomsᵀc``, and the indices of the links."""
        rows, output_count = self._structure.rows, self._variables.shape[1]
        size = np.count_nonzero(is_linked) * output_count
        if not (rows or size):
            return None, np.arange(0)
        identity = sparse.eye_array(output_count)
        selection = sparse.eye_array(self._design.shape[1], format="csr")[self._columns[is_linked]]
        selection = sparse.diags_array(self._scales[is_linked]) @ selection[:, self._sources]
        links = sparse.kron(selection, identity, "csr")[:, kept]
        blocks = [[links, sparse.kron(-1.0 * atoms[:, is_linked].T, identity, "csr")]]
        # A link's multiplier is at most the first weight, so a larger slope is an exact penalty.
        offsets, slopes = np.zeros(size), np.full(size, 2 * self._largest_weight)
        parts = [Terms(slopes, slopes, np.zeros(size))]
        if rows:
            matrix = sparse.vstack([rows.matrix.sparse.to_scipy(), rows.matrix.dense], "csr")
            blocks.append([matrix[:, kept], None])
            offsets, parts = np.append(offsets, rows.offsets), [*parts, rows.terms]
        matrix = stack_csr([Csr.from_scipy(sparse.block_array(blocks, format="csr"))])
        # `create_rows` permutes the rows, which indices in place of the offsets reveal.
        result = create_rows(matrix, np.arange(len(offsets)), concatenate_terms(parts))
        return result._replace(offsets=offsets[result.offsets]), result.offsets.argsort()[:size]
