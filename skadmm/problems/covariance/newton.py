"""The polish: inexact Newton steps on the support of the precision, within its orthant.

With ``W = Θ⁻¹``, the Hessian maps D to ``W D W``. Conjugate gradients solve its restriction to
the active entries, preconditioned by the unrestricted inverse, ``R ↦ Θ R Θ``. Those products are
in float32; the gradient, the line search and the duality gap are in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel, uint64
from skadmm._jit.blas import NO_TRANSPOSE, sgemm
from skadmm.problems.covariance.block import DIAGONAL_SCALE, Block
from skadmm.solver.vectors import combine, dot

_FORCING = 0.2  # the relative error allowed in the minimum of the quadratic model
_MAX_CG_COUNT, _MAX_PROJECTION_COUNT = 10, 20
_STEP_LENGTHS = 1.0, 0.5, 0.25, 0.1, 0.03
_ARMIJO_FRACTION = 1e-3
_TYPICAL_PRODUCT_COUNT = 280  # of a whole polish
_SUPPORT_FRACTION = 0.4  # of the entries listed at the start, typically non-zero at the end
_FLOAT32_FLOOR = 1e-12  # smaller entries of W would give subnormal products
_ENTERING = 2.0  # the magnitude in `signs` of an entry that is zero in Θ
_TILE = 8
# Costs, in nanoseconds.
_SPARSE_COST, _DENSE_COST = 0.35, 0.05  # of a product: for each entry and row, and for size³
_MAX_KERNEL_COST = 2e8  # a longer solve is interpreted between its products, for Ctrl-C


class _Model(NamedTuple):
    """The quadratic model. The vectors list the entries that may be non-zero, scaled as packed."""

    matrices: np.ndarray  # (4, size, size) in float32: W, Θ and two buffers
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray  # the minimiser so far
    signs: np.ndarray  # 0 for an entry fixed at zero, and NaN for an unpenalised one
    residual: np.ndarray  # the negative gradient at `values`
    direction: np.ndarray
    product: np.ndarray


def estimate_iteration_cost(size: int) -> float:
    """Return the cost of an ADMM iteration, in the units of the budget of `polish_block`."""
    return 0.14 * size**3 + 60 * size**2 + 5e4


def _estimate_product_cost(count: float, size: int) -> float:
    return min(_SPARSE_COST * count * size, _DENSE_COST * size**3) + 1.5 * size**2


def polish_block(block: Block, max_gap: float, budget: float) -> None:
    """Improve `block` until its gap is about `max_gap`, a step fails or `budget` is spent."""
    size, length, step_count = block.size, len(block.precision), 0
    matrices = np.empty((4, size, size), np.float32)
    buffers = *np.empty((2, length), np.uint32), *np.empty((5, length))
    while True:
        inverse = block.compute_inverse()
        count = _build_model(
            block.correlation, block.penalty, block.precision, inverse, matrices, *buffers[:5]
        )
        model: Any = matrices, *(buffer[:count] for buffer in buffers)
        product_cost = _estimate_product_cost(count, size)
        max_count = int(budget / product_cost)
        total_cost = _TYPICAL_PRODUCT_COUNT * _estimate_product_cost(
            _SUPPORT_FRACTION * count, size
        )
        if (max_count < _MAX_CG_COUNT) if step_count else (total_cost > budget):
            break
        is_short = product_cost * min(max_count, 500) < _MAX_KERNEL_COST
        minimize: Any = _minimize_model
        decrease, product_count = (minimize if is_short else minimize.__wrapped__)(
            *model, max_gap, max_count
        )
        budget -= product_count * product_cost + 0.3 * estimate_iteration_cost(size)
        if not decrease > 0:
            break
        start, end = block.precision, np.zeros(length)
        end[block.diagonal[model[1]] + (model[2] - model[1])] = model[3]
        # Near the optimum, a decrease is smaller than the rounding error of the objective.
        if not any(
            block.update_primal(
                end if step == 1 else start + step * (end - start),
                _ARMIJO_FRACTION * step * decrease - block.rounding_error,
            )
            for step in _STEP_LENGTHS
        ):
            break
        step_count += 1
    del matrices, buffers, model
    block.update_dual(block.estimate_multiplier())


@kernel
def _build_model(
    correlation: np.ndarray,
    penalty: np.ndarray,
    precision: np.ndarray,
    inverse: np.ndarray,
    matrices: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    residual: np.ndarray,
) -> int:
    """List the entries that are non-zero or violate optimality, and return their count."""
    count = index = 0
    for i in range(len(inverse)):
        for j in range(i, len(inverse)):
            scale, value = DIAGONAL_SCALE if i == j else 1.0, precision[index]
            entry = inverse[i, j] if abs(inverse[i, j]) > _FLOAT32_FLOOR else 0.0
            matrices[0, i, j] = matrices[0, j, i] = entry
            matrices[1, i, j] = matrices[1, j, i] = value / scale
            negative_gradient = scale * inverse[i, j] - correlation[index]
            if value != 0 or abs(negative_gradient) > penalty[index]:
                sign = 1.0 if (value if value != 0 else negative_gradient) > 0 else -1.0
                rows[count], columns[count], values[count] = i, j, value
                magnitude = 1.0 if value != 0 else _ENTERING
                signs[count] = sign * magnitude if penalty[index] > 0 else np.nan
                residual[count] = negative_gradient - sign * penalty[index]
                count += 1
            index += 1
    return count


@kernel
def _minimize_model(
    matrices: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    residual: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
    max_gap: float,
    max_count: int,
) -> tuple[float, int]:
    """Alternate conjugate gradients with fixing the entries that changed sign at zero.

    Return the model's decrease, which is 0 within `max_gap`, and the number of products.
    """
    model = _Model(matrices, rows, columns, values, signs, residual, direction, product)
    decrease, count, forcing = 0.0, 0, 0.0
    for _ in range(_MAX_PROJECTION_COUNT):
        _multiply_congruence(model, 1, residual, direction)
        norm = initial_norm = dot(residual, direction)
        if count == 0 and norm <= max_gap:  # ½ tr(RΘRΘ) is the duality gap, to second order
            break
        if count == 0:  # converge superlinearly, but no further than `max_gap` requires
            forcing = min(
                max(10 * np.sqrt(norm / len(matrices[0])), 0.1 * max_gap / norm), _FORCING
            )
        count += 2
        for _ in range(_MAX_CG_COUNT):
            _multiply_congruence(model, 0, direction, product)
            curvature = dot(direction, product)
            if not (curvature > 0 and norm > 0):
                break
            step, previous_norm = norm / curvature, norm
            combine(1.0, values, step, direction, values)
            combine(1.0, residual, -step, product, residual)
            _multiply_congruence(model, 1, residual, product)
            decrease, norm, count = decrease + step * norm, dot(residual, product), count + 2
            if norm < forcing * initial_norm or count >= max_count:
                break
            combine(1.0, product, norm / previous_norm, direction, direction)
        if decrease + norm < 0:  # too many entries are fixed for any step to descend
            break
        increase, is_feasible = _project_onto_orthant(model)
        decrease -= increase
        if count >= max_count or (is_feasible and max(increase, norm) < forcing * decrease):
            break
    return decrease, count


@kernel
def _project_onto_orthant(model: _Model) -> tuple[float, bool]:
    """Fix entries of the wrong sign at zero; return the model's increase, and whether none is left.

    Entering entries of the wrong sign push others across zero, so if they are many they go first.
    """
    values, signs, residual, direction, product = model[3:]
    entering_count = support_count = count = 0
    for k in range(len(values)):
        entering_count += values[k] * signs[k] < 0 and abs(signs[k]) == _ENTERING
        support_count += values[k] * signs[k] < 0 and abs(signs[k]) != _ENTERING
    is_complete, increase = not 0 < support_count < 2 * entering_count, 0.0
    for k in range(len(values)):
        is_fixed = values[k] * signs[k] < 0 and (is_complete or abs(signs[k]) == _ENTERING)
        direction[k] = -values[k] if is_fixed else 0.0
        count += is_fixed
    if count:
        _multiply_congruence(model, 0, direction, product)
        for k in range(len(values)):
            increase += direction[k] * (product[k] - 2 * residual[k])
            residual[k] -= product[k]
            if direction[k] != 0:
                values[k] = signs[k] = residual[k] = 0.0
    return increase, is_complete


@kernel
def _multiply_congruence(model: _Model, index: int, vector: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the active entries of ``M V M``, for ``M = model.matrices[index]``."""
    matrices, rows, columns, signs = model.matrices, model.rows, model.columns, model.signs
    M, first, second, size = matrices[index], matrices[2], matrices[3], matrices.shape[1]
    is_dense = size < 64 or _SPARSE_COST * len(vector) > _DENSE_COST * size**2
    for i in range(size):
        for j in range(size):
            first[i, j] = 0.0
    for k in range(len(vector)):
        i, j = rows[k], columns[k]
        value = np.float32(vector[k] * (DIAGONAL_SCALE if i == j else 1.0))
        if is_dense:
            first[i, j] += value
            first[j, i] += value
        elif value != 0:
            _add_row(value, M[j], first[i])
            _add_row(value, M[i], first[j])
    if is_dense:
        one, zero, flag = np.float32(1), np.float32(0), NO_TRANSPOSE
        sgemm(flag, flag, size, size, size, one, M, size, first, size, zero, second, size)
        sgemm(flag, flag, size, size, size, one, second, size, M, size, zero, first, size)
    else:
        for start in range(0, size, _TILE):
            offset = min(start, size - _TILE)  # a constant trip count is unrolled
            for i in range(size):
                for j in range(_TILE):
                    second[i, uint64(offset + j)] = first[uint64(offset + j), i]
    for k in range(len(vector)):
        i, j, total = rows[k], columns[k], np.float32(0)
        if signs[k] != 0 and is_dense:
            total = first[i, j]
        elif signs[k] != 0:
            for column in range(size):
                total += second[i, column] * M[j, column]
        out[k] = total * (DIAGONAL_SCALE if i == j else 1.0)


@inner_kernel
def _add_row(weight: np.float32, row: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] += weight * row[j]
