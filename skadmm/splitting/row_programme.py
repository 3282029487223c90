"""Lower a quadratic programme to the `RowQuadratic` of the linear models, and solve that."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skadmm.functions import Quadratic
from skadmm.functions.terms import Terms
from skadmm.linalg.csr import Csr, multiply_csr, stack_csr
from skadmm.linalg.linear_map import GramMap
from skadmm.linalg.memory import fits_in_working_memory
from skadmm.linalg.rows import RowMatrix
from skadmm.linalg.systems.base import System
from skadmm.linalg.systems.dense import create_dense_system
from skadmm.linalg.systems.low_rank import LowRankSystem
from skadmm.problems.linear import row_quadratic as fields
from skadmm.problems.linear.general import CONSTRAINT_RHO, FIRST_RHO, MAX_WEIGHTS, run_general
from skadmm.problems.linear.polish.equations import create_candidate
from skadmm.problems.linear.progress import create_progress
from skadmm.problems.linear.regularizer import create_rows
from skadmm.solver import Settings
from skadmm.splitting.problem import Problem
from skadmm.splitting.result import ScaledTrace
from skadmm.splitting.scaling import compute_geometric_mean

_INFINITE_BOUND = 1e15  # other solvers write 1e20 or 1e30 for infinity
# If the polish fails, ADMM stops at this error, relative to the objective or the squared gradient.
_RELATIVE_ERROR, _RESOLUTION = 1e-12, 1e-20
_ALWAYS_DENSE_SIZE = 150  # variables
_MAX_FLOPS = 1e10  # of one factorisation
_COPY_COUNT = 8  # of the entries of A, at the peak
_DENSE_SPEEDUP = 4  # of a flop in a dense factorisation, over one in a sparse factorisation


class Solution(NamedTuple):
    """A primal-dual pair in the caller's units, with the scales for its residuals."""

    x: np.ndarray
    multiplier: np.ndarray
    column_scales: np.ndarray  # the Hessian in ``column_scales · x`` has a unit diagonal
    row_scales: np.ndarray  # the factors that then give the rows of A a unit norm
    rho: float


def solve_by_rows(
    problem: Problem, table: np.ndarray, x0: np.ndarray, settings: Settings, trace: ScaledTrace
) -> Solution | None:
    """Minimise ``f(x) + g(Ax − c)``; return None if repeated factorisations cost too much.

    `table` has a column for each term of ``g``: its lower and upper kinks, the magnitudes of its
    slopes beyond them, and its ridge. Between the kinks, the slope is zero.
    """
    f, size = problem.f.function, len(x0)
    M = f.get_coefficients()[0]
    hessian = M if type(f) is Quadratic else GramMap(M)
    value_count = hessian.entry_count + _COPY_COUNT * problem.f.map.entry_count
    if hessian.assembly_cost > 10 * _MAX_FLOPS or not fits_in_working_memory(value_count):
        return None
    P = hessian.value if hessian.is_dense else _convert_to_csr(hessian.value, size)
    A, gradient = _convert_to_csr(problem.f.map.value, size), f.compute_gradient(x0)

    # `Terms` have one kink, so an interval becomes two rows.
    is_single = table[0] == table[1]
    has_lower = (table[0] > -_INFINITE_BOUND) | is_single
    has_upper = (table[1] < _INFINITE_BOUND) & ~is_single
    sources = np.concatenate([has_lower.nonzero()[0], has_upper.nonzero()[0]])
    if not (count := len(sources)):
        return None
    is_upper = np.arange(count) >= np.count_nonzero(has_lower)
    lower, upper, left, right, ridge = table.take(sources, axis=1)
    left[is_upper] = right[~(is_upper | is_single[sources])] = 0
    stacked = stack_csr([A.select_rows(has_lower), A.select_rows(has_upper)])
    matrix, order, terms = create_rows(stacked, np.arange(count), Terms(right, left, ridge))
    sources = sources[order]
    shifts = problem.c[sources] if problem.c.ndim else problem.c
    offsets = np.where(is_upper, upper, lower)[order] + shifts

    scales = np.sqrt(_get_diagonal(P) if isinstance(P, Csr) else P.diagonal())
    if is_linear := not scales.any():
        scales[:] = 1
    elif not scales.all():
        scales[scales == 0] = compute_geometric_mean(scales[scales > 0])
    multiply_csr(A._replace(data=A.data**2), scales**-2, squares := np.empty(A.height))
    row_scales = (squares + (squares == 0)) ** -0.5
    if is_linear:  # choose the unit in which the multipliers and the offsets have one size
        slopes = np.append(gradient, np.array(terms[:2]) / row_scales[sources])
        distances = offsets * row_scales[sources]
        unit = (_compute_median_magnitude(slopes) / _compute_median_magnitude(distances)) ** 0.5
        scales, row_scales = unit * scales, unit * row_scales
    factors, trace.rho_unit = row_scales[sources], compute_geometric_mean(row_scales) ** 2
    rows, terms = matrix.scale(factors, 1 / scales), terms.rescale(1 / factors)
    if (system := _create_system(P, 1 / scales, rows)) is None:
        return None

    primal, by_row = np.zeros((fields.PRIMAL_COUNT, size)), np.zeros((fields.BY_ROW_COUNT, count))
    primal[fields.ORIGIN], primal[fields.CORRELATIONS] = x0 * scales, -gradient / scales
    image = by_row[fields.IMAGE] = (matrix.multiply(x0) - offsets) * factors
    by_row[fields.Z] = image * (np.where(image > 0, terms.upper, terms.lower) < np.inf)
    by_row[fields.WEIGHT] = np.where(np.minimum(*terms[:2]) < np.inf, FIRST_RHO, CONSTRAINT_RHO)
    by_row[fields.NORM], by_row[fields.MAX_WEIGHT] = 1, MAX_WEIGHTS[0]
    by_row[fields.MAX_WEIGHT, matrix.sparse.height :] = MAX_WEIGHTS[1]
    if problem.warm_start:
        multiplier = problem.warm_start.multiplier[sources] / factors
        by_row[fields.MULTIPLIER] = multiplier.clip(-terms.lower, terms.upper)
    vectors = np.empty((7, count))
    quadratic = fields.RowQuadratic(
        system, rows, terms, Terms(*vectors[:3]), primal, by_row, *vectors[3:]
    )
    step, multiplier, rho = _run_to_optimum(quadratic, f(x0), settings, trace)
    multiplier = np.bincount(sources, multiplier * factors, A.height)
    return Solution(x0 + step / scales, multiplier, scales, row_scales, trace.rho_unit * rho)


def _compute_median_magnitude(values: np.ndarray) -> float:
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 1.0


def _run_to_optimum(
    quadratic: fields.RowQuadratic, initial_value: float, settings: Settings, trace: ScaledTrace
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the step from the initial point, the multipliers and rho."""
    size = quadratic.primal.shape[1]
    scale = float(np.linalg.norm(quadratic.primal[fields.CORRELATIONS]))
    progress = create_progress(settings._replace(tol=_RELATIVE_ERROR), 0.0, _RESOLUTION * scale**2)
    progress["origin_loss"], candidate = initial_value, create_candidate(size, len(quadratic.state))
    progress = run_general(quadratic, candidate, scale, progress, trace)
    step = quadratic.primal[fields.STEP] + candidate.state[:size]
    return step, candidate.multiplier, progress["rho"]


def _convert_to_csr(matrix: Any, width: int) -> Csr:
    """Convert an array, a sparse matrix, or a number that stands for a multiple of the identity."""
    if isinstance(matrix, np.ndarray):
        rows, columns = matrix.nonzero()
        lengths = np.bincount(rows, minlength=len(matrix))
        return Csr.from_lengths(matrix[rows, columns], columns, lengths, width)
    if sparse.issparse(matrix):
        (matrix := matrix.tocsr()).sum_duplicates()
        return Csr.from_lengths(matrix.data, matrix.indices, np.diff(matrix.indptr), width)
    return Csr.create_selection(np.arange(width), width)._replace(data=np.full(width, matrix))


def _get_diagonal(matrix: Csr) -> np.ndarray:
    rows = np.arange(matrix.height).repeat(matrix.lengths)
    return np.bincount(rows, matrix.data * (rows == matrix.indices), matrix.height)


def _create_system(P: np.ndarray | Csr, factors: np.ndarray, rows: RowMatrix) -> System | None:
    """Return the cheaper system for `P` times `factors` on both sides, if either is affordable."""
    size, rank = len(factors), len(rows.dense)
    dense_flops = size**2 * (size / 3 + rank)
    if isinstance(P, Csr):
        P = P._replace(data=P.data * factors[P.indices] * factors.repeat(P.lengths))
        if size > _ALWAYS_DENSE_SIZE and 3 * rank < size and rank**2 * size <= _MAX_FLOPS:
            system = _SparseSystem(P, rows)
            if system.base.is_exact and _DENSE_SPEEDUP * system.base.flops < dense_flops:
                return system
    if dense_flops > _MAX_FLOPS or not fits_in_working_memory(3 * size**2):
        return None
    if isinstance(P, Csr):
        return create_dense_system(P.densify(), rows)
    hessian = np.multiply(P, factors, order="C")
    hessian *= factors[:, None]
    return create_dense_system(hessian, rows)


class _SparseSystem(LowRankSystem):
    """A sparse ``H``, factored as rows ``eᵢ + eⱼ`` and ``eᵢ`` with weights of either sign."""

    def __init__(self, hessian: Csr, rows: RowMatrix):
        self._hessian, size = hessian, hessian.width
        row_indices = np.arange(size).repeat(hessian.lengths)
        is_upper = hessian.indices > row_indices
        pairs = np.column_stack([row_indices[is_upper], hessian.indices[is_upper]]).ravel()
        values = hessian.data[is_upper]
        diagonal = _get_diagonal(hessian) - np.bincount(pairs, values.repeat(2), size)
        self._hessian_weights = np.append(values, diagonal)
        edges = Csr.from_lengths(np.ones(len(pairs)), pairs, np.full(len(values), 2), size)
        identity = Csr.create_selection(np.arange(size), size)
        super().__init__(RowMatrix(stack_csr([edges, identity, rows.sparse]), rows.dense))

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        multiply_csr(self._hessian, vector, out)

    def factor_system(self, weights: np.ndarray) -> None:
        super().factor_system(np.concatenate([self._hessian_weights, weights]))
