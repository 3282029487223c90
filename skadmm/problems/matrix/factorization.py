"""Factorisation of a partly observed matrix, by alternating between its rows and its columns.

A *side* is an array with a row for each user, or for each item: the factors, then the bias.
Given the other side, each row is an independent elastic-net regression.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skadmm._jit import kernel
from skadmm.functions.terms import Terms
from skadmm.linalg.row_systems import RowHessians, compute_row_moments, split_row_batches
from skadmm.linalg.threads import choose_thread_count, thread_map
from skadmm.problems.matrix.alternating import ProgressCallback, Sweep
from skadmm.problems.matrix.row_regressions import RowProblems, solve_rows
from skadmm.solver import Residuals, Settings

_POWER_STEPS = 4
_MIN_COMPONENT_SQUARE = 1e-3  # of its initial squared norm; below it, near the saddle at zero


class FittedSide(NamedTuple):
    """The best factors and biases of one side, given the other."""

    side: np.ndarray
    objectives: np.ndarray  # each row's squared error and penalties
    gaps: np.ndarray
    converged: np.ndarray
    residuals: Residuals  # of the first batch, as is rho
    rho: float


class FactorModel(NamedTuple):
    """The parameters of the objective."""

    mean: float
    alpha: float
    l1_ratio: float
    positive: bool
    bias_alpha: float  # infinite for a model without biases

    def compute_penalty(self, side: np.ndarray) -> float:
        """Return the penalties on a whole side."""
        factors, biases = split_side(side)
        norms = self.l1_ratio * np.abs(factors).sum() + (1 - self.l1_ratio) * (factors**2).sum() / 2
        bias_penalty = self.bias_alpha / 2 * biases @ biases if biases.any() else 0
        return float(self.alpha * norms + bias_penalty)

    def fit_side(
        self, observed: Any, other: np.ndarray, start: np.ndarray | None, settings: Settings
    ) -> FittedSide:
        """Regress each row of the CSR matrix `observed` on the `other` side of its columns."""
        n_rows, width = observed.shape[0], other.shape[1]
        start = np.zeros((n_rows, width)) if start is None else start
        features, offsets = other.copy(), self.mean + other[:, -1]
        features[:, -1] = 1

        def fit_batch(rows: slice) -> FittedSide:
            moments = compute_row_moments(observed, rows, features, offsets)
            return self._fit_batch(moments, start[rows, :-1], settings)

        n_threads = choose_thread_count((observed.nnz + 100 * n_rows) * width**2)
        batches = thread_map(fit_batch, split_row_batches(n_rows, width + 1), n_threads)
        *parts, residuals, rhos = zip(*batches, strict=True)
        side, objectives, gaps, converged = map(np.concatenate, parts)
        return FittedSide(side, objectives, gaps, converged, residuals[0], rhos[0])

    def _fit_batch(self, moments: np.ndarray, start: np.ndarray, settings: Settings) -> FittedSide:
        n_rows, size = start.shape
        gram, negative_gradient = np.empty((size, size, n_rows)), np.empty((n_rows, size))
        squares, scale = np.empty((2, n_rows))
        # bias = bias_weight · Σ residuals, with bias_weight = 1 / (count + bias_alpha).
        bias_weights = 1 / np.maximum(moments[:, size, size] + self.bias_alpha, 1.0)
        _eliminate_bias(moments, bias_weights, self.alpha, gram, negative_gradient, squares, scale)

        upper, ridge = (np.full(size, self.alpha * w) for w in (self.l1_ratio, 1 - self.l1_ratio))
        terms = Terms(upper, np.full(size, np.inf) if self.positive else upper, ridge)
        target_norms = np.sqrt(moments[:, -1, -1] / scale)
        problems = RowProblems(squares / 2, negative_gradient, target_norms, 1 / scale, terms)
        start = start.clip(0) if self.positive else start

        # A plain ridge is solved fastest with its own curvature for rho, whatever the Gram matrix.
        is_smooth = self.l1_ratio == 0 and not self.positive
        rhos = (self.alpha / scale) ** (1.0 if is_smooth else 0.5)
        rhos = rhos if settings.rho is None else np.full(n_rows, float(settings.rho))
        solutions, residuals, rho = solve_rows(problems, RowHessians(gram), start, rhos, settings)
        coefs, objectives, gaps, converged = solutions
        sums = moments[:, size]
        biases = bias_weights * (sums[:, -1] - np.vecdot(sums[:, :size], coefs))
        side = np.column_stack([coefs, biases])
        return FittedSide(side, scale * objectives, scale * gaps, converged, residuals, rho)


class Factorization:
    """The model bound to a CSR matrix of observations. Rows are users, and columns items."""

    def __init__(
        self,
        model: FactorModel,
        observed: Any,
        settings: Settings,
        progress: ProgressCallback = lambda _: None,
    ):
        self.model, self._settings, self._progress = model, settings, progress
        self._by_user, self._by_item = observed, observed.T.tocsr()

    def initialize_items(
        self, n_components: int, rng: np.random.RandomState
    ) -> tuple[np.ndarray, float]:
        """Return initial items, and an estimate of the smallest alpha that gives zero factors.

        The factors are the leading singular vectors of the residual of the biases. Small random
        factors would start near the saddle point at zero, which passes the stopping test.
        """
        model, X = self.model, self._by_user
        n_items, user_counts = X.shape[1], np.diff(X.indptr)
        values = X.data - model.mean
        item_weights = 1 / np.maximum(np.diff(self._by_item.indptr) + model.bias_alpha, 1.0)
        item_biases = item_weights * np.bincount(X.indices, values, n_items)
        residual = sparse.csr_array((values - item_biases[X.indices], X.indices, X.indptr), X.shape)
        user_biases = residual.sum(axis=1) / np.maximum(user_counts + model.bias_alpha, 1.0)
        residual.data -= np.repeat(user_biases, user_counts)

        factors = rng.standard_normal((n_items, n_components))
        rank = min(n_components, n_items)
        for _ in range(_POWER_STEPS):
            factors[:, :rank] = np.linalg.qr(residual.T @ (residual @ factors[:, :rank]))[0]
        spectral_norm = np.linalg.norm(residual @ factors[:, :rank], axis=0).max()
        if spectral_norm == 0:
            return np.column_stack([np.zeros(factors.shape), item_biases]), 1.0
        factor_scale = np.mean(residual.data**2) ** 0.25
        factors *= np.sqrt(n_items) * factor_scale / np.linalg.norm(factors, axis=0)
        if model.positive:
            factors = (factors * np.sign((factors**3).sum(axis=0))).clip(0)
        # At factors of that scale, a unit L1 penalty has the gradient of a ridge of 1 / scale.
        max_alpha = spectral_norm / (1 - model.l1_ratio + model.l1_ratio / factor_scale)
        return np.column_stack([factors, item_biases]), float(max_alpha)

    def run_sweep(self, users: np.ndarray | None, items: np.ndarray) -> Sweep:
        """Fit the users to the items, and then the items to the users."""
        model, settings = self.model, self._settings
        by_user = model.fit_side(self._by_user, items, users, settings)
        users, items = self._balance_sides(by_user.side, items)
        by_item = model.fit_side(self._by_item, users, items, settings)
        objective = float(by_item.objectives.sum() + model.compute_penalty(users))
        converged = bool(by_user.converged.all() and by_item.converged.all())
        self._progress(1)
        return Sweep(users, by_item.side, objective, converged, by_item.residuals, by_item.rho)

    def _balance_sides(self, users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rescale each component to minimise the penalty, keeping the product of the sides.

        Sweeps alone do this very slowly when alpha is small.
        """
        l1_ratio = self.model.l1_ratio
        ratios = []
        for order in [1] * (l1_ratio > 0) + [2] * (l1_ratio < 1):
            user_norms = np.linalg.norm(users, order, axis=0)
            item_norms = np.linalg.norm(items, order, axis=0)
            is_nonzero, ones = user_norms * item_norms > 0, np.ones(len(user_norms))
            ratios.append(np.divide(item_norms, user_norms, ones, where=is_nonzero))
        # The best scale for a mixed penalty lies between those for its two parts.
        rescaling = np.sqrt(np.clip(1.0, np.min(ratios, axis=0), np.max(ratios, axis=0)))
        rescaling[-1] = 1  # the bias
        return users * rescaling, items / rescaling


def reset_vanished_components(items: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """Return `items`, with the components that are near zero taken from `initial`."""
    squares, initial_squares = (np.sum(side**2, axis=0) for side in (items, initial))
    has_vanished = squares < _MIN_COMPONENT_SQUARE * initial_squares
    has_vanished[-1] = False  # the bias
    return np.where(has_vanished, initial, items)


def split_side(side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the factors and the biases of a side."""
    return side[:, :-1], side[:, -1]


def predict_pairs(
    mean: float,
    user_factors: np.ndarray,
    user_biases: np.ndarray,
    item_factors: np.ndarray,
    item_biases: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Return ``mean + bᵢ + cⱼ + pᵢ·qⱼ`` for the broadcast indices `rows` and `columns`."""
    if rows.size + columns.size < np.broadcast(rows, columns).size:  # a grid is a matrix product
        users = [mean + user_biases[rows], np.ones(rows.shape), *user_factors.T[:, rows]]
        items = [np.ones(columns.shape), item_biases[columns], *item_factors.T[:, columns]]
        return np.einsum("k...,k...->...", np.stack(users), np.stack(items), optimize=True)
    predictions = mean + user_biases[rows] + item_biases[columns]
    for user_factor, item_factor in zip(user_factors.T, item_factors.T, strict=True):
        predictions += user_factor[rows] * item_factor[columns]  # no (n_pairs, n_components) array
    return predictions


@kernel
def _eliminate_bias(
    moments: np.ndarray,
    bias_weights: np.ndarray,
    alpha: float,
    gram: np.ndarray,
    negative_gradient: np.ndarray,
    squares: np.ndarray,
    scale: np.ndarray,
) -> None:
    """Minimise each row's quadratic over its bias, and scale it to a diagonal of about one."""
    size = len(gram)
    for row in range(len(moments)):
        moment, sums, bias_weight = moments[row], moments[row, size], bias_weights[row]
        trace = 0.0
        for i in range(size):
            trace += moment[i, i] - bias_weight * sums[i] * sums[i]
        scale[row] = trace / size + alpha
        inverse = 1 / scale[row]
        for i in range(size):
            for j in range(size):
                gram[i, j, row] = inverse * (moment[i, j] - bias_weight * sums[i] * sums[j])
            negative_gradient[row, i] = inverse * (
                moment[i, size + 1] - bias_weight * sums[i] * sums[size + 1]
            )
        squares[row] = inverse * abs(moment[size + 1, size + 1] - bias_weight * sums[size + 1] ** 2)
