"""Dictionary learning: ``½‖X − CD‖² + alpha ‖C‖₁``, with each atom of D in the unit ball.

The codes come from the sparse coder. The atoms depend on them only through ``CᵀC`` and ``CᵀX``,
so the same step serves a whole data set and a running sum over mini-batches. Missing entries
of X are replaced by those of CD for that step, which majorises the loss on the observed ones.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from skadmm.linalg.cholesky import Cholesky
from skadmm.linalg.csr import to_dense
from skadmm.linalg.threads import choose_thread_count, split_range, thread_map
from skadmm.problems.coding import Coder, Encoding
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.matrix.alternating import Factors, ProgressCallback, Sweep
from skadmm.solver import CheckResult, Iterate, Settings, Trace, clip_rho, run_admm

_FORGETTING_EXPONENT = 5  # a batch's weight is (n_rows then / n_rows now) to this power
_MIN_USAGE = 0.1  # an atom with a lower weighted count of non-zero codes is replaced
_MIN_RESIDUAL_NORM = 1.01  # times alpha; an atom along a smaller residual would get a zero code
_MIN_IMPORTANCE = 0.25  # relative to the median over the atoms
_ROWS_SAMPLED_FOR_RESTART = 4096
_ROWS_PER_INITIAL_ATOM = 8
_ROWS_SAMPLED_FOR_ALPHA = 500
_SOLVES_PER_INVERSE = 8  # an inverse is cheaper above n_atoms / this many features
_MAX_GAP_PER_DECREASE = 0.05  # the inner tolerance of the atom update


class Statistics(NamedTuple):
    """The sufficient statistics of the atom update, for codes C of signals X."""

    gram: np.ndarray  # CᵀC
    cross: np.ndarray  # CᵀX
    usage: np.ndarray  # the number of rows that use each atom
    n_rows: int  # processed so far, unweighted

    def add_previous(self, previous: Statistics, forgetting_exponent: float = 0) -> Statistics:
        """Add the statistics of earlier rows."""
        n_rows = previous.n_rows + self.n_rows
        weight = (previous.n_rows / n_rows) ** forgetting_exponent
        gram, cross, usage = (
            new + weight * old for new, old in zip(self[:3], previous[:3], strict=True)
        )
        return Statistics(gram, cross, usage, n_rows)


class SweepState(NamedTuple):
    """The state passed between sweeps. Mini-batch sweeps keep no codes."""

    codes: np.ndarray | None
    statistics: Statistics | None


def choose_dictionary_alpha(X: Any) -> float:
    """Return ``spread / √max(n_features, 100)``, where ``√2 spread`` is the median row distance.

    That is the correlation of a centred row with a random unit atom, capped at a tenth of its norm.
    """
    indices = np.random.default_rng(0).permutation(X.shape[0])[:_ROWS_SAMPLED_FOR_ALPHA]
    rows = X[indices].astype(np.float64)
    for norms in _estimate_norms(rows[1:] - rows[:-1]) / np.sqrt(2), _estimate_norms(rows):
        if norms.any():  # the distances are all zero if the rows are equal
            return float(np.median(norms[norms > 0]) / np.sqrt(max(X.shape[1], 100)))
    return 1.0


def _estimate_norms(rows: Any) -> np.ndarray:
    """Return the norm of each row's observed part, as if as many were observed as on average."""
    if sparse.issparse(rows) or not (is_missing := np.isnan(rows)).any():
        return row_norms(rows)
    fractions = 1 - is_missing.mean(axis=1)
    # The difference of two rows is observed at about the square of the rate of one.
    scales = np.sqrt(fractions.mean() ** 0.5 / fractions.clip(1e-300))
    return row_norms(np.nan_to_num(rows)) * scales


@dataclass(frozen=True)
class DictionaryLearner:
    """The steps of dictionary learning, on a finite CSR matrix, or an array with NaN if missing."""

    alpha: float
    positive_code: bool
    positive_dict: bool
    settings: Settings
    n_threads: int
    rng: np.random.RandomState
    progress: ProgressCallback  # called with the number of rows coded

    def initialize_atoms(self, X: Any, n_atoms: int) -> np.ndarray:
        """Return random combinations of rows of X, and Gaussian atoms in place of duplicates.

        A single row would be a fixed point: it codes as itself, and so stays in the dictionary.
        """
        atoms = self.rng.standard_normal((n_atoms, X.shape[1]))
        atoms = _normalize_rows(np.abs(atoms) if self.positive_dict else atoms)
        combinations = np.zeros(atoms.shape)
        for weights in self.rng.standard_normal((_ROWS_PER_INITIAL_ATOM, n_atoms, 1)):
            rows = to_dense(X[self.rng.randint(X.shape[0], size=n_atoms)]).astype(np.float64)
            rows = _normalize_rows(np.nan_to_num(rows))
            is_positive = self.positive_code or self.positive_dict
            combinations += (np.abs(weights) if is_positive else weights) * rows
        directions = self._get_unique_directions(combinations, 0.0)
        atoms[: len(directions)] = directions
        return atoms

    def run_sweep(self, X: Any, state: SweepState, atoms: np.ndarray) -> Sweep:
        """Code all of X, and then fit the atoms to those codes."""
        return self._update_factors(X, self._project_atoms(atoms, np.ones(1)), state.codes, None)

    def run_online_sweep(
        self, X: Any, batch_size: int, state: SweepState, atoms: np.ndarray
    ) -> Sweep:
        """Pass over X in random batches, and fit the atoms to all the codes so far after each."""
        order, objective, converged = self.rng.permutation(X.shape[0]), 0.0, True
        for rows in split_range(len(order), -(-len(order) // batch_size)):
            step = self._update_factors(X[order[rows]], atoms, None, state.statistics)
            state, atoms = SweepState(None, step.first.statistics), step.second
            objective, converged = objective + step.objective, converged and step.converged
        return Sweep(state, atoms, objective, converged, step.residuals, step.rho)

    def propose_restart(self, X: Any, sweep: Sweep) -> Factors | None:
        """Propose to replace the atom that is most nearly redundant with another.

        The usual local minimum has two atoms on one pattern, and none on another.
        """
        (codes, statistics), atoms = sweep.first, sweep.second
        cosines = atoms @ atoms.T
        np.fill_diagonal(cosines, 0)
        importance = statistics.gram.diagonal() * (1 - (cosines**2).max(axis=1))
        if importance.min() >= _MIN_IMPORTANCE * np.median(importance):
            return None
        sample = X[self.rng.permutation(X.shape[0])[:_ROWS_SAMPLED_FOR_RESTART]]
        new_atoms, statistics = atoms.copy(), deepcopy(statistics)
        encoding = self._encode_rows(sample, atoms, None)
        indices = importance.argmin(keepdims=True)
        self._replace_atoms(indices, new_atoms, statistics, sample, atoms, encoding)
        return SweepState(codes, statistics), new_atoms

    def _encode_rows(self, X: Any, atoms: np.ndarray, start: Any) -> Encoding:
        coder = Coder(atoms, self.alpha, self.positive_code, self.settings)
        return coder.encode(X, start, n_threads=self.n_threads)

    def _update_factors(
        self, X: Any, atoms: np.ndarray, start: Any, previous: Statistics | None
    ) -> Sweep:
        encoding = self._encode_rows(X, atoms, start)
        if not sparse.issparse(X) and np.isnan(X.sum()):
            X = np.where(np.isnan(X), encoding.codes @ atoms, X)
        statistics = self._compute_statistics(X, encoding.codes)
        objective = encoding.objectives.sum()
        if previous is not None:
            statistics = statistics.add_previous(previous, _FORGETTING_EXPONENT)
        fitted, decrease, converged, last_iterate = self._fit_atoms(atoms, statistics, objective)
        if (is_unused := statistics.usage < _MIN_USAGE).any():
            self._replace_atoms(np.flatnonzero(is_unused), fitted, statistics, X, atoms, encoding)
        self.progress(X.shape[0])
        return Sweep(
            SweepState(encoding.codes, statistics),
            fitted,
            max(float(objective - decrease if previous is None else objective), 0.0),
            converged and bool(encoding.converged.all()),
            last_iterate.residuals,
            last_iterate.rho,
        )

    def _compute_statistics(self, X: Any, codes: np.ndarray) -> Statistics:
        def compute_part(rows: slice) -> Statistics:
            part = codes[rows]
            return Statistics(part.T @ part, part.T @ X[rows], (part != 0).sum(0) * 1.0, len(part))

        n_threads = min(self.n_threads, choose_thread_count(codes.size * codes.shape[1] / 8))
        total, *others = thread_map(compute_part, split_range(len(codes), n_threads), n_threads)
        for other in others:
            total = other.add_previous(total)
        return total

    def _fit_atoms(
        self, atoms: np.ndarray, statistics: Statistics, objective: float
    ) -> tuple[np.ndarray, float, bool, Iterate]:
        """Minimise ``½‖X − CD‖²`` over D; return it, the decrease, convergence and the iterate.

        Each feature is a least-squares problem with the same Hessian. The variable is D with its
        rows scaled to give that a unit diagonal, so the atoms' balls have the scales as radii.
        """
        gram, cross, settings = statistics.gram, statistics.cross, self.settings
        radii = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), gram.max() or 1.0))
        hessian = gram / radii / radii[:, None]
        expansion_point = np.ascontiguousarray(atoms * radii[:, None])
        negative_gradient = (cross - gram @ atoms) / radii[:, None]
        absolute_tol = max(settings.tol * objective, MIN_TOL * gram.trace())
        decrease, converged = 0.0, False

        @lru_cache(maxsize=1)
        def factor_system(rho: float) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
            factor, offset = Cholesky(hessian, rho), negative_gradient / rho - expansion_point
            if _SOLVES_PER_INVERSE * atoms.shape[1] < len(atoms):
                return lambda rhs: rho * factor.solve(rhs.T).T, offset
            return (rho * factor.compute_inverse()).dot, offset

        def update_x(target: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
            apply_resolvent, offset = factor_system(rho)
            return None, expansion_point + apply_resolvent(target + offset)

        def update_z(target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
            z = self._project_atoms(target, radii)
            return z, z

        def check_termination(iterate: Iterate) -> CheckResult:
            nonlocal decrease, converged
            increment = iterate.z - expansion_point
            residual = negative_gradient - hessian @ increment
            decrease = float(np.vdot(increment, negative_gradient + residual)) / 2
            # The Frank-Wolfe gap: the largest decrease of the linearisation within the balls.
            direction = residual.clip(0) if self.positive_dict else residual
            gap = np.linalg.norm(direction, axis=1) @ radii - np.vdot(residual, iterate.z)
            converged = bool(gap <= max(_MAX_GAP_PER_DECREASE * decrease, absolute_tol))
            return CheckResult(objective - decrease, converged)

        rho = clip_rho(settings.rho or 1.0)
        multipliers = np.vecdot(negative_gradient, expansion_point).clip(0) / radii**2
        state = expansion_point * (1 + multipliers / rho)[:, None]
        last = run_admm(update_x, update_z, state, rho, check_termination, settings, Trace())
        return last.z / radii[:, None], decrease, converged, last

    def _replace_atoms(
        self,
        indices: np.ndarray,
        fitted: np.ndarray,
        statistics: Statistics,
        X: Any,
        atoms: np.ndarray,
        encoding: Encoding,
    ) -> None:
        """Set ``fitted[indices]`` to the largest residuals under `atoms`, and reset statistics."""
        errors = encoding.objectives - self.alpha * np.abs(encoding.codes).sum(axis=1)
        largest = np.argsort(-errors)[: len(indices)]
        residuals = np.nan_to_num(to_dense(X[largest]) - encoding.codes[largest] @ atoms)
        directions = self._get_unique_directions(residuals, _MIN_RESIDUAL_NORM * self.alpha)
        indices = indices[: len(directions)]
        fitted[indices], statistics.usage[indices] = directions, 1
        statistics.gram[indices] = statistics.gram[:, indices] = statistics.cross[indices] = 0

    def _get_unique_directions(self, signals: np.ndarray, min_norm: float) -> np.ndarray:
        """Return feasible unit atoms along the signals whose norm exceeds `min_norm`.

        Duplicates are dropped: equal atoms get equal codes, and so would stay equal.
        """
        signals = signals.clip(0) if self.positive_dict else signals
        norms = np.linalg.norm(signals, axis=1)
        directions = signals[norms > min_norm] / norms[norms > min_norm, None]
        cosines = np.tril(directions @ directions.T, -1)
        is_duplicate = (cosines if self.positive_code else np.abs(cosines)) > 1 - 1e-9
        return directions[~is_duplicate.any(axis=1)]

    def _project_atoms(self, atoms: np.ndarray, radii: np.ndarray) -> np.ndarray:
        atoms = atoms.clip(0) if self.positive_dict else atoms
        return atoms * (radii / np.maximum(np.linalg.norm(atoms, axis=1), radii))[:, None]


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1.0)
