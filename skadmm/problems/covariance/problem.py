"""The graphical lasso of one covariance matrix, at any alpha.

Features i and j are in the same connected component of the solution exactly if they are in the
graph ``|Sᵢⱼ| > Λᵢⱼ`` (Witten et al., 2011; Mazumder and Hastie, 2012). So each component is a
separate problem, and the duality gaps add up.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skadmm._jit import kernel, uint64
from skadmm.problems.covariance.admm import BlockSolver
from skadmm.problems.covariance.block import DIAGONAL_SCALE, Block, pack_matrix
from skadmm.problems.covariance.factor import FILL_FLOOR, MIN_SPARSE_SIZE
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.solver import History, Settings, Trace

_MAX_MERGED_SIZE = 32  # small components are solved together, to share the interpreter's overhead
_DAMPINGS = 1.0, 0.5, 0.25, 0.1
_MAX_PENALTY = 1e30  # replaces infinity, whose product with zero is NaN


class SingularCovarianceError(ValueError):
    """The objective is unbounded below, since an unpenalised block of S is singular."""


class Solution(NamedTuple):
    """A solution, in the units of the covariance."""

    precision: np.ndarray
    covariance: np.ndarray  # its inverse
    objective: float
    gap: float
    converged: bool
    iteration_count: int  # this, `rho` and `history` are those of the slowest block
    rho: float
    history: History

    def get_status(self) -> tuple[bool, float, int]:
        """Return what a convergence warning needs."""
        return self.converged, self.gap, self.iteration_count


class GraphicalLassoProblem:
    """``min tr(SΘ) − log det Θ + alpha Σ weightsᵢⱼ |Θᵢⱼ|``, over i ≠ j, scaled to a unit diagonal.

    `covariance` is overwritten. A feature of zero variance is given a variance of 1.
    """

    def __init__(self, covariance: np.ndarray, weights: np.ndarray | None, standardize: bool):
        self.is_constant = covariance.diagonal() < 1e-300
        self.scales = np.sqrt(np.where(self.is_constant, 1.0, covariance.diagonal()))
        covariance /= self.scales
        covariance /= self.scales[:, None]
        np.fill_diagonal(covariance, 1.0)
        self.correlation, self.weights, self._standardize = covariance, weights, standardize

    def _compute_penalty(self, alpha: float) -> np.ndarray:
        factors = np.ones(len(self.scales)) if self._standardize else 1 / self.scales
        with np.errstate(over="ignore", invalid="ignore"):
            penalty = np.outer(alpha * factors, factors)
            if self.weights is not None:
                penalty *= self.weights
        np.fill_diagonal(penalty, 0.0)
        return np.fmin(penalty, _MAX_PENALTY, out=penalty)  # also replaces the NaN of 0 · inf

    def compute_alpha_max(self) -> float:
        """Return the largest ``|Sᵢⱼ| / weightsᵢⱼ`` of a penalised pair."""
        ratios = np.abs(self.correlation)
        if not self._standardize:
            ratios *= np.outer(self.scales, self.scales)
        if self.weights is not None:
            ratios /= np.where(self.weights > 0, self.weights, np.inf)
        np.fill_diagonal(ratios, 0.0)
        return float(ratios.max())

    def solve(self, alpha: float, start: np.ndarray | None, settings: Settings) -> Solution:
        """Minimise at `alpha`, from the positive definite precision `start` if there is one."""
        size, penalty = len(self.scales), self._compute_penalty(alpha)
        blocks = [
            Block(self.correlation, penalty, _sort_by_degree(self.correlation, penalty, features))
            for features in _find_blocks(self.correlation, penalty)
        ]
        del penalty
        objective, gap = size + 2 * float(np.log(self.scales).sum()), 0.0
        trace, rho = Trace(settings.verbose), settings.rho or 1.0
        for block in blocks:
            if not block.penalty.any():
                _invert_correlation(block, alpha)
            elif start is None:
                _start_from_forest(block)
            else:
                scales = self.scales[block.features]
                products = block.pack_outer_product(scales)
                block.update_primal(pack_matrix(start, block.features) * products)
            solver = BlockSolver(block, settings)
            solver.solve()
            if block.lower_bound == -math.inf:
                block.update_dual(_shrink_correlation(block))
            objective, gap = objective + block.objective - block.size, gap + block.compute_gap()
            if solver.trace.iteration_count >= trace.iteration_count:
                trace, rho = solver.trace, solver.rho
            del solver

        precision, covariance = np.diag(self.scales**-2), np.diag(self.scales**2)
        for block in blocks:
            _scatter_block(
                block.unpack_matrix(block.precision), block.features, 1 / self.scales, precision
            )
            _scatter_block(block.compute_inverse(), block.features, self.scales, covariance)
        converged = gap <= max(settings.tol, MIN_TOL) * size
        if not len((history := trace.get_history()).iteration):  # a closed form
            trace.extend(np.array([[0, 0, 0, rho, objective, gap, 0]]), 0)
            history = trace.get_history()
        history["objective"] += objective - history.objective[-1]
        history.dual_gap[-1] = gap
        trace.finish(objective, gap, converged)
        return Solution(
            precision, covariance, objective, gap, converged, trace.iteration_count, rho, history
        )


def _find_blocks(correlation: np.ndarray, penalty: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sorted features of unions of components, smallest first, without isolated ones."""
    order, sizes = np.empty((2, len(correlation)), np.intp)
    count = _find_components(correlation, penalty, order, sizes)
    ends = sizes[:count].cumsum()
    merged: list[int] = []
    for index in sizes[:count].argsort()[np.count_nonzero(sizes[:count] == 1) :].tolist():
        if merged and len(merged) + sizes[index] > _MAX_MERGED_SIZE:
            yield np.sort(merged)
            merged = []
        merged += order[ends[index] - sizes[index] : ends[index]].tolist()
    if merged:
        yield np.sort(merged)


def _sort_by_degree(
    correlation: np.ndarray, penalty: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Return `features` in an order that limits the fill-in of a sparse Cholesky factor."""
    if len(features) < MIN_SPARSE_SIZE:
        return features
    degrees = np.count_nonzero(np.abs(correlation[features]) > penalty[features], axis=1)
    return features[degrees.argsort(kind="stable")]


@kernel
def _find_components(
    correlation: np.ndarray, penalty: np.ndarray, order: np.ndarray, sizes: np.ndarray
) -> int:
    """List the features by component, breadth first, and return the number of components."""
    for i in range(len(order)):
        order[i] = i
    count = start = end = 0
    for head in range(len(order)):
        end, i = max(end, head + 1), order[head]
        for k in range(end, len(order)):
            if abs(correlation[i, order[k]]) > penalty[i, order[k]]:
                order[end], order[k] = order[k], order[end]
                end += 1
        if end == head + 1:
            sizes[count], count, start = end - start, count + 1, end
    return count


@kernel
def _scatter_block(
    upper: np.ndarray, features: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    """Write a symmetric block in the original units, with zero for entries due to `FILL_FLOOR`."""
    for i in range(len(features)):
        for j in range(i, len(features)):
            row, column = uint64(features[i]), uint64(features[j])
            if abs(upper[i, j]) > FILL_FLOOR**0.5:
                out[row, column] = out[column, row] = upper[i, j] * scales[row] * scales[column]


def _start_from_forest(block: Block) -> None:
    """Start from the closed form for a forest (Fattahi and Sojoudi, 2019), damped if it fails."""
    for damping in _DAMPINGS:
        precision = np.zeros(len(block.penalty))
        _solve_forest(block.correlation, block.penalty, block.diagonal, damping, precision)
        # The first positive definite candidate is often nearly singular, which slows the polish.
        if not block.update_primal(precision) and block.objective < block.size:
            break


@kernel
def _solve_forest(
    correlation: np.ndarray,
    penalty: np.ndarray,
    diagonal: np.ndarray,
    damping: float,
    precision: np.ndarray,
) -> None:
    """Add to I, for each pair, the inverse of its soft-thresholded correlation matrix less I."""
    for i in range(len(diagonal)):
        precision[diagonal[i]] += DIAGONAL_SCALE
        for j in range(i + 1, len(diagonal)):
            index = diagonal[i] + j - i
            excess = abs(correlation[index]) - penalty[index]
            if excess > 0:
                value = damping * (excess if correlation[index] > 0 else -excess)
                precision[index] = -value / (1 + MIN_TOL - value * value)
                precision[diagonal[i]] -= DIAGONAL_SCALE * value * precision[index]
                precision[diagonal[j]] -= DIAGONAL_SCALE * value * precision[index]


def _invert_correlation(block: Block, alpha: float) -> None:
    """Solve a block that has no penalty."""
    values, vectors = np.linalg.eigh(block.unpack_matrix(block.correlation), "U")
    if values[0] <= 1e-14 * values[-1]:
        raise SingularCovarianceError(
            f"With alpha={alpha:g}, {block.size} features are unpenalised, but their covariance is "
            "singular, so the objective has no minimum. Use a positive alpha and penalty_weights."
        )
    block.update_primal(pack_matrix(vectors / values @ vectors.T))
    block.update_dual(block.penalty)


def _shrink_correlation(block: Block) -> np.ndarray:
    """Return the largest feasible ``U = t (I − S)``, for which S + U is positive definite."""
    multiplier = -block.correlation
    multiplier[block.diagonal] = 0.0
    ratios = block.penalty[multiplier != 0] / np.abs(multiplier[multiplier != 0])
    return ratios.min(initial=1.0) * multiplier
