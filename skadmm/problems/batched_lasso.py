"""Many lassos that share a Gram matrix: float32 ADMM on all of them at once, then a polish of each.

An iteration is two matrix products for a whole tile of rows, which is far cheaper than a solve for
each. It only has to find most of the support, since the polish is exact and in float64.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from skadmm._jit import kernel
from skadmm._jit.blas import NO_TRANSPOSE, TRANSPOSE, sgemm
from skadmm.functions.terms import Terms, compute_residual, compute_term_gap, compute_value
from skadmm.linalg.systems.gram import GramSystem, wrap_gram
from skadmm.linalg.threads import raise_if_cancelled, split_range
from skadmm.problems.linear.direct import GAP, OBJECTIVE, ROUNDING, Batch
from skadmm.problems.linear.polish.active_set import ActiveSetPolish
from skadmm.problems.linear.progress import FLOP_BUDGET, Progress, create_progress, run_resumable
from skadmm.problems.linear.proximal_newton import POLISH_ACCURACY
from skadmm.problems.linear.quadratic import (
    VECTOR_COUNT,
    compute_loss,
    create_quadratic,
    estimate_rounding,
    measure_error,
)
from skadmm.solver import Residuals, Settings
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.vectors import clip, combine, copy, fill

_TILE_VALUES, _MIN_TILE_ROWS = 2**14, 64  # five such arrays stay in cache


class _Tile(NamedTuple):
    """The `Splitting` of a few lassos, each divided by the norm of its signal."""

    factor: np.ndarray  # F, with rho (H + rho I)⁻¹ = I − FᵀF
    upper: np.ndarray  # the slopes of the terms, over rho and a common unit
    lower: np.ndarray
    scales: np.ndarray  # that unit over the norm of each signal
    images: np.ndarray  # (n_rows, len(F))
    offsets: np.ndarray  # the correlations over rho; flat, like the four below
    state: np.ndarray
    target: np.ndarray
    a: np.ndarray
    b: np.ndarray

    def minimize_left(self, rho: float) -> None:
        factor, images, a, one = self.factor, self.images, self.a, np.float32(1)
        (rank, width), height = factor.shape, len(images)
        for j in range(len(a)):
            a[j] = self.target[j] + self.offsets[j]
        sgemm(
            TRANSPOSE, NO_TRANSPOSE, rank, height, width, one, factor, width, a, width,
            np.float32(0), images, rank,
        )  # fmt: skip
        sgemm(
            NO_TRANSPOSE, NO_TRANSPOSE, width, height, rank, -one, factor, width, images, rank,
            one, a, width,
        )  # fmt: skip

    def minimize_right(self, rho: float) -> None:
        width = len(self.upper)
        for row, scale in enumerate(self.scales):
            state, b = self.state[row * width :], self.b[row * width :]
            for j in range(width):
                b[j] = state[j] - clip(state[j], -scale * self.lower[j], scale * self.upper[j])


def factor_inverse(root: np.ndarray, rho: float) -> np.ndarray:
    """Return ``F`` in float32, with ``rho (root rootᵀ + rho I)⁻¹ = I − FᵀF``."""
    lower = np.linalg.cholesky(root.T @ root + rho * np.eye(root.shape[1]))
    factor = solve_triangular(lower, root.T, lower=True, check_finite=False)
    return np.ascontiguousarray(factor, np.float32)


def iterate_batch(
    batch: Batch,
    terms: Terms,
    start_correlations: np.ndarray,
    factor: np.ndarray,
    settings: Settings,
) -> Residuals:
    """Advance ``batch.coefs`` by `max_iter` iterations at a fixed rho; return the residuals."""
    (row_count, width), rho = batch.coefs.shape, settings.rho or 1.0
    norms = np.sqrt(2 * batch.losses)
    unit = terms.upper.max() or 1.0  # keeps both factors of a threshold in the range of float32
    upper, lower = ((slopes / (rho * unit)).astype(np.float32) for slopes in terms[:2])
    tile_size = min(max(_TILE_VALUES // width, _MIN_TILE_ROWS), row_count)
    storage = np.empty((5, tile_size * width), np.float32)
    call_count = int(tile_size * factor.size * settings.max_iter / FLOP_BUDGET) + 1
    for rows in split_range(row_count, -(-row_count // tile_size)):
        scales, coefs = (unit / norms[rows]).astype(np.float32), batch.coefs[rows]
        images = np.empty((len(coefs), len(factor)), np.float32)
        tile = _Tile(factor, upper, lower, scales, images, *storage[:, : coefs.size])
        _load_tile(
            tile, rho, norms[rows], coefs, batch.correlations[rows], start_correlations[rows]
        )
        for iterations in split_range(settings.max_iter, call_count):
            raise_if_cancelled()
            _iterate_tile(tile, settings.relaxation, iterations.stop - iterations.start)
        np.multiply(tile.b.reshape(coefs.shape), norms[rows, None], out=coefs)
    return Residuals(*measure_residuals(tile.state, tile.a, tile.b, tile.target))


@kernel
def _load_tile(
    tile: _Tile,
    rho: float,
    norms: np.ndarray,
    coefs: np.ndarray,
    correlations: np.ndarray,
    start_correlations: np.ndarray,
) -> None:
    """Start with ``b`` at `coefs`, and the feasible multiplier nearest to their correlations."""
    width = coefs.shape[1]
    for row, scale in enumerate(tile.scales):
        first, inverse_norm, step = row * width, 1 / norms[row], 1 / (rho * norms[row])
        offsets, state, b = tile.offsets[first:], tile.state[first:], tile.b[first:]
        for j in range(width):
            offsets[j], b[j] = step * correlations[row, j], inverse_norm * coefs[row, j]
        for j in range(width):
            multiplier: Any = np.float32(step * start_correlations[row, j])
            state[j] = b[j] + clip(multiplier, -scale * tile.lower[j], scale * tile.upper[j])


@kernel
def _iterate_tile(tile: _Tile, relaxation: float, count: int) -> None:
    iterate_admm(tile, None, 1.0, relaxation, count, count)


def polish_batch(batch: Batch, terms: Terms, settings: Settings) -> np.ndarray:
    """Polish ``batch.coefs`` in place, after `max_iter` iterations; return `direct` statistics.

    The gap is infinite where the polish ran out of steps.
    """
    statistics = np.zeros((len(batch.coefs), 5))
    progress = create_progress(settings, POLISH_ACCURACY)
    progress.iteration, vectors = settings.max_iter, np.zeros((VECTOR_COUNT, len(batch.matrix)))
    arguments = batch, terms, wrap_gram(batch.matrix, 1), ActiveSetPolish(), vectors, statistics
    run_resumable(_resume_polish, progress, None, *arguments)
    return statistics


@kernel
def _resume_polish(
    batch: Batch,
    terms: Terms,
    system: GramSystem,
    polish: ActiveSetPolish,
    vectors: np.ndarray,
    statistics: np.ndarray,
    progress: Progress,
    history: np.ndarray,
) -> bool:
    while progress.problem_index < len(statistics) and progress.flops <= FLOP_BUDGET:
        index = progress.problem_index
        loss, row = batch.losses[index], statistics[index]
        quadratic = create_quadratic(system, terms, 1.0, loss, np.sqrt(2 * loss), vectors)
        coef, correlations, residual = quadratic.coef, quadratic.correlations, quadratic.residual
        copy(batch.coefs[index], coef)
        copy(batch.correlations[index], quadratic.origin_correlations)
        system.multiply_hessian(coef, correlations)
        combine(1.0, quadratic.origin_correlations, -1.0, correlations, correlations)
        progress.problem_index = index + 1
        polish.run_polish(quadratic, progress)
        copy(coef, batch.coefs[index])

        rounding = row[ROUNDING] = estimate_rounding(quadratic.target_norm, quadratic.origin, coef)
        compute_residual(terms, 1.0, coef, correlations, residual)
        error, loss = measure_error(correlations, residual, rounding), compute_loss(quadratic)
        row[OBJECTIVE] = loss + compute_value(terms, coef)
        if not error <= progress.accuracy:
            row[GAP] = np.inf
        elif error > 0:  # otherwise only rounding remains, which the caller bounds
            fill(rounding, quadratic.errors)
            value, scale, linear, _ = compute_term_gap(
                terms, 1.0, coef, correlations, residual, quadratic.errors, quadratic.scratch
            )
            row[GAP] = clip((1 - scale) * (1 - scale) * loss + value + scale * linear, 0.0, np.inf)
    return progress.problem_index < len(statistics)


@kernel
def reject_poor_starts(
    terms: Terms, coefs: np.ndarray, correlations: np.ndarray, start_correlations: np.ndarray
) -> None:
    """Set to zero each row of `coefs` whose objective is no lower than that of zero."""
    for row in range(len(coefs)):
        decrease = 0.0
        for j in range(coefs.shape[1]):
            decrease += coefs[row, j] * (correlations[row, j] + start_correlations[row, j]) / 2
        if not compute_value(terms, coefs[row]) < decrease:
            fill(0.0, coefs[row])
            copy(correlations[row], start_correlations[row])
