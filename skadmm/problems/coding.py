"""Sparse coding: many lassos over one dictionary.

A row takes up to three solvers, until one certifies it: batched ADMM with a polish, unless its code
will be very sparse; ADMM on a working set of its own; and `LinearProblem`, which returns to the
data. Each choice depends on that row alone.
"""

from collections import defaultdict
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from skadmm._pickling import set_public_module
from skadmm.functions.terms import Terms
from skadmm.linalg.csr import to_dense
from skadmm.linalg.design import Design
from skadmm.linalg.memory import fits_in_working_memory
from skadmm.linalg.threads import raise_if_cancelled, split_range, thread_map
from skadmm.losses.squared_error import SquaredError
from skadmm.problems import batched_lasso
from skadmm.problems.linear.direct import (
    GAP,
    ITERATIONS,
    OBJECTIVE,
    RHO,
    ROUNDING,
    Batch,
    solve_batch,
)
from skadmm.problems.linear.problem import LinearProblem
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.linear.proximal_newton import POLISH_ACCURACY
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.solver import History, Settings, Trace

_BATCH_VALUES = 2**17
_VALUES_PER_THREAD = 2**14
_CONVERGED = ROUNDING  # this column of the statistics is reused once the gap includes it
_MAX_GRAM_ITERATIONS = 5000  # a harder row needs the data
_CANCELLATION = 1e-21  # squared rounding over objective, at which the latter has about six digits

# The *level* of a row is log2(‖x‖ / typical threshold), rounded. It predicts the support size, and
# sets the length and the rho of the batched run.
_ITERATION_COUNTS = np.array([0, 4, 4, 6, 12, 16, 21, 28, 40, 55, 80, 120])
_RHOS = np.nan, 2.9, 1.7, 1.4, 0.55, 0.3, 0.16, 0.1, 0.06, 0.035, 0.02, 0.012
_MAX_RANK_FACTOR = 14  # times 2**level; above that rank, a working set is faster than a batch
_FLOAT32_RHO_RANGE = 1e-3, 1e3

_ONE = np.ones(1)


class Encoding(NamedTuple):
    """Sparse codes, and the convergence diagnostics of each.

    Attributes
    ----------
    codes : ndarray or sparse matrix of shape (n_samples, n_components)
    n_iters, objectives, dual_gaps, converged, rhos : ndarray of shape (n_samples,)
    history : History
        That of the row which took the most iterations.
    """

    codes: Any
    n_iters: np.ndarray
    objectives: np.ndarray
    dual_gaps: np.ndarray
    converged: np.ndarray
    rhos: np.ndarray
    history: History


set_public_module(Encoding, "skadmm")  # pickles from 0.2.0 and earlier name this module instead


class Coder:
    """Minimise ``½‖x − cD‖² + alpha ‖c‖₁`` for each row ``x``, given the atoms in the rows of D."""

    def __init__(
        self,
        dictionary: np.ndarray,
        alpha: float | np.ndarray,
        positive: bool,
        settings: Settings,
        use_gram: bool = True,
    ):
        atoms, atom_count = np.asarray(dictionary, np.float64, order="C"), len(dictionary)
        norms = np.sqrt(np.vecdot(atoms, atoms))
        self._scale = np.where(norms > 0, norms, 1.0)
        self._atoms, self._rank = atoms / self._scale[:, None], min(atoms.shape)
        self._positive, self._settings = positive, settings
        upper = alpha / self._scale
        lower = np.full(atom_count, np.inf) if positive else upper
        self._terms = Terms(upper, lower, np.zeros(atom_count))
        typical_norm = np.exp(np.log(norms[norms > 0]).mean()) if use_gram and norms.any() else 1.0
        self._threshold = np.max(alpha) / typical_norm
        self._max_level = len(_RHOS) - 1
        if self._threshold == 0 or atom_count <= atoms.shape[1]:  # then the support saturates early
            self._max_level = int(np.clip(self._rank.bit_length() - 2, 4, self._max_level))
        gram_size = atom_count * (atom_count + 3 * self._rank)
        self._is_gram = use_gram and fits_in_working_memory(gram_size)
        self._matrix = root = self._atoms
        if self._is_gram:
            self._matrix = root @ root.T
            if atom_count < root.shape[1]:  # the ridge is below the precision of float32
                root = np.linalg.cholesky(self._matrix + 1e-8 * np.eye(atom_count))
        self._factor_inverse = cache(partial(batched_lasso.factor_inverse, root))

    def encode(
        self,
        X: Any,
        init: Any = None,
        *,
        n_threads: int = 1,
        as_sparse: bool = False,
        trace: Trace | None = None,
    ) -> Encoding:
        """Code the rows of the array or CSR matrix `X`, starting from the codes `init`.

        NaN in an array marks a missing entry.
        `trace` receives the checks of the row that takes the most iterations.
        """
        row_count, atom_count = X.shape[0], len(self._scale)
        codes: Any = None if as_sparse else np.zeros((row_count, atom_count))

        def encode_rows(rows: slice, out: Any, trace: Trace | None) -> tuple[Any, np.ndarray]:
            coefs = np.zeros((rows.stop - rows.start, atom_count)) if out is None else out[rows]
            if init is not None:
                np.multiply(to_dense(init[rows]), self._scale, out=coefs)
            with np.errstate(all="ignore"):  # every result is checked before it is used
                statistics = self._solve_rows(X[rows], coefs, init is not None, trace)
            coefs /= self._scale
            return sparse.csr_array(coefs) if as_sparse else None, statistics

        batch_count = -(-row_count // max(_BATCH_VALUES // atom_count, 64))
        n_threads = min(n_threads, max(row_count * atom_count // _VALUES_PER_THREAD, 1))
        batches = split_range(row_count, batch_count + -batch_count % n_threads)
        encode_batch = partial(encode_rows, out=codes, trace=trace if row_count == 1 else None)
        parts, statistics = zip(*thread_map(encode_batch, batches, n_threads), strict=True)
        objectives, gaps, counts, rhos, converged = np.concatenate(statistics).T.copy()
        if trace:
            slowest = int(counts.argmax())
            if row_count > 1:  # cheaper than a record of every row
                encode_rows(slice(slowest, slowest + 1), None, trace)
            trace.finish(objectives[slowest], gaps[slowest], bool(converged.all()))
        codes = sparse.vstack(parts, format="csr") if as_sparse else codes
        history = (trace or Trace()).get_history()
        return Encoding(codes, counts.astype(int), objectives, gaps, converged > 0, rhos, history)

    def _solve_rows(
        self, X: Any, coefs: np.ndarray, is_warm: bool, trace: Trace | None
    ) -> np.ndarray:
        """Overwrite the starts in `coefs`, for atoms of unit norm; return the statistics."""
        X, settings = X.astype(np.float64, copy=sparse.issparse(X)), self._settings
        if sparse.issparse(X):
            X.sum_duplicates()
        losses = row_norms(X, squared=True) / 2
        if np.isnan(losses).any():
            return self._solve_incomplete_rows(X, coefs, is_warm, trace)
        correlations = start_correlations = np.ascontiguousarray(X @ self._atoms.T)
        if is_warm:
            np.maximum(coefs, 0 if self._positive else -np.inf, out=coefs)
            start_correlations = correlations - coefs @ self._atoms @ self._atoms.T
            batched_lasso.reject_poor_starts(self._terms, coefs, correlations, start_correlations)

        levels, statistics = self._choose_levels(losses), np.empty((len(coefs), 5))
        origin = np.zeros(coefs.shape[1])
        batch = Batch(self._matrix, self._is_gram, origin, correlations, losses, _ONE, coefs)
        for level in np.unique(levels).tolist():
            rows: Any = np.flatnonzero(levels == level)
            rows = slice(None) if len(rows) == len(levels) else rows
            part = _select_rows(batch, rows)
            if level:
                statistics[rows] = self._solve_level(part, start_correlations[rows], level, trace)
            else:
                statistics[rows] = self._solve_on_working_sets(part, 0, trace)
            coefs[rows] = part.coefs

        self._certify_rows(X, batch, statistics)
        has_iterations = statistics[:, ITERATIONS] < settings.max_iter
        for row in np.flatnonzero(has_iterations & (statistics[:, _CONVERGED] == 0)):
            self._solve_from_data(to_dense(X[row : row + 1]), coefs[row], statistics[row], trace)
        return statistics

    def _solve_incomplete_rows(
        self, X: np.ndarray, coefs: np.ndarray, is_warm: bool, trace: Trace | None
    ) -> np.ndarray:
        """Solve the rows of each pattern of NaN against the atoms on its observed columns."""
        patterns, statistics = defaultdict(list), np.empty((len(X), 5))
        for row, is_observed in enumerate(~np.isnan(X)):
            patterns[is_observed.tobytes()].append(row)
        for pattern, rows in patterns.items():
            is_observed, coder, scale = np.frombuffer(pattern, bool), self, _ONE
            signals = X[rows].compress(is_observed, axis=1)
            if not is_observed.any():
                signals = np.zeros((len(rows), X.shape[1]))
            elif not is_observed.all():  # too few rows share a pattern to amortise a Gram matrix
                atoms, alphas = self._atoms.compress(is_observed, axis=1), self._terms.upper
                coder = Coder(atoms, alphas, self._positive, self._settings, use_gram=False)
                scale = coder._scale
            part = coefs[rows] * scale
            statistics[rows] = coder._solve_rows(signals, part, is_warm, trace)
            coefs[rows] = part / scale
        return statistics

    def _choose_levels(self, losses: np.ndarray) -> np.ndarray:
        """Return the level of each row, or zero if it should start on a working set."""
        settings, (min_rho, max_rho) = self._settings, _FLOAT32_RHO_RANGE
        ratios = np.sqrt(2 * losses) / self._threshold
        levels = np.fmin(np.fmax(np.log2(ratios).round(), 1), self._max_level).astype(int)
        is_batched = (
            (losses > 0)
            & (self._rank <= _MAX_RANK_FACTOR * 2**levels)
            & (_ITERATION_COUNTS[levels] < settings.max_iter)
            & (self._is_gram and settings.polish and settings.tol > 0)
            & (min_rho <= (settings.rho or 1.0) <= max_rho)
        )
        return np.where(is_batched, levels, 0)

    def _solve_level(
        self, batch: Batch, start_correlations: np.ndarray, level: int, trace: Trace | None
    ) -> np.ndarray:
        count = int(_ITERATION_COUNTS[level])
        rho = self._settings.rho or _RHOS[level]
        settings, terms = self._settings._replace(rho=rho, max_iter=count), self._terms
        factor = self._factor_inverse(rho)
        residuals = batched_lasso.iterate_batch(batch, terms, start_correlations, factor, settings)
        statistics = batched_lasso.polish_batch(batch, terms, settings)
        statistics[:, RHO] = rho
        if trace:
            check = count, *residuals[4:], rho, *statistics[0, [OBJECTIVE, GAP]], True
            trace.extend(np.array([check]), count)
        if len(rows := np.flatnonzero(~(statistics[:, GAP] < np.inf))):
            part = _select_rows(batch, rows)
            statistics[rows] = self._solve_on_working_sets(part, count, trace)
            batch.coefs[rows] = part.coefs
        statistics[:, ITERATIONS] += count
        return statistics

    def _solve_on_working_sets(
        self, batch: Batch, used_count: int, trace: Trace | None
    ) -> np.ndarray:
        settings, count = self._settings, self._settings.max_iter - used_count
        if settings.tol > 0:
            settings = settings._replace(max_iter=min(count, _MAX_GRAM_ITERATIONS))
        else:
            settings = settings._replace(min_iter=count)
        # Half of tol is left for the rounding that `_certify_rows` adds.
        settings = settings._replace(tol=max(settings.tol, MIN_TOL) / 2)
        accuracy = POLISH_ACCURACY if settings.polish else np.inf
        # A row that outgrows a lazy Gram matrix would stop the solve of the whole batch.
        parts = split_range(len(batch.coefs), 1 if self._is_gram else len(batch.coefs))
        statistics = []
        for rows in parts:
            raise_if_cancelled()
            part = _select_rows(batch, rows)
            statistics.append(solve_batch(part, self._terms, settings, accuracy, trace))
        return np.concatenate(statistics)

    def _certify_rows(self, X: Any, batch: Batch, statistics: np.ndarray) -> None:
        """Add to each gap what the correlations' rounding may hide, and set `_CONVERGED`."""
        objectives, gaps = statistics[:, OBJECTIVE], statistics[:, GAP]
        errors, tol = 2 * statistics[:, ROUNDING], max(self._settings.tol, MIN_TOL)
        # The loss that the Gram matrix gives cancels where the fit is nearly exact.
        is_cancelled = errors * errors > _CANCELLATION * objectives
        if len(rows := np.flatnonzero(is_cancelled | (gaps == np.inf))):
            coefs = batch.coefs[rows]
            losses = row_norms(to_dense(X[rows]) - coefs @ self._atoms, squared=True) / 2
            exact_objectives = losses + np.abs(coefs) @ self._terms.upper
            gaps[rows] += (exact_objectives - objectives[rows]).clip(0)
            objectives[rows] = exact_objectives
        max_gaps = tol * np.maximum(objectives, MIN_TOL * batch.losses)
        # An error e in the correlations hides at most e ‖c − c*‖₁, which the penalty bounds, and
        # so does the curvature.
        margins = np.where(errors > 0, 2 * objectives * errors / self._terms.upper.min(), 0.0)
        if len(rows := np.flatnonzero(~(gaps + margins <= max_gaps) & (gaps <= max_gaps))):
            square = len(self._scale) * errors[rows] ** 2 / self._min_curvature
            margins[rows] = np.fmin(margins[rows], square + 2 * np.sqrt(square * gaps[rows]))
        np.fmin(gaps + margins, objectives, out=gaps)
        statistics[:, _CONVERGED] = (gaps <= max_gaps) & (objectives < np.inf)

    @cached_property
    def _min_curvature(self) -> float:
        """The least eigenvalue of the Gram matrix, where the objective is not constant."""
        values = np.linalg.svdvals(self._atoms)
        values = values[values > 1e-14 * values[0]]
        if len(values) < len(self._atoms) and self._terms.upper.any():
            return 0.0  # the penalty varies along the null space
        return float(values.min(initial=1.0) ** 2)

    def _solve_from_data(
        self, x: np.ndarray, coef: np.ndarray, statistics: np.ndarray, trace: Trace | None
    ) -> None:
        """Overwrite `coef` and `statistics`. `LinearProblem` has a mean loss, not a sum."""
        raise_if_cancelled()
        regularizer, length = Regularizer(len(coef)), x.shape[1]
        regularizer.add_l1(self._terms.upper)
        if self._positive:
            regularizer.add_bounds(0.0, np.inf)
        design, used_count = Design(self._atoms.T, None, False), int(statistics[ITERATIONS])
        settings = self._settings._replace(max_iter=self._settings.max_iter - used_count)
        start = coef[None] if statistics[OBJECTIVE] < np.vdot(x, x) / 2 else None
        problem = LinearProblem(design, SquaredError, x, regularizer, False)
        fits = problem.solve(_ONE / length, start, settings, trace)
        coef[:] = fits.coefs[0, 0]
        columns = length * fits.objectives, length * fits.gaps, used_count + fits.n_iters
        statistics[:] = np.ravel([*columns, fits.rhos, fits.converged])


def _select_rows(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return batch._replace(
        correlations=batch.correlations[rows], losses=batch.losses[rows], coefs=batch.coefs[rows]
    )
