"""``H + W`` by a Cholesky factor of the Gram matrix, in a form that kernels accept."""

from typing import NamedTuple

import numpy as np

from skadmm._jit import int64, kernel, uint64
from skadmm._jit.blas import LOWER, NO_TRANSPOSE, RIGHT, TRANSPOSE, dgemm, dtrsm
from skadmm.linalg.factor import factor_submatrix, solve_factored
from skadmm.solver.vectors import fill


class GramSystem(NamedTuple):
    """``H = gram ⊗ I``, on vectors that hold `output_count` consecutive elements for each column.

    The length of a vector says how much of `gram` is in use. The outputs of a column share the
    weight of the first.
    """

    gram: np.ndarray
    factor: np.ndarray
    order: np.ndarray  # uint64: the columns that `factor` covers; the last element is their count
    scratch: np.ndarray
    output_count: int

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        combine_rows(self.gram, self.output_count, vector, out)

    def factor_system(self, weights: np.ndarray) -> None:
        factor_finite(self, weights, None)

    def solve_system(self, vector: np.ndarray) -> None:
        _solve_factored(self, vector)

    def precondition_system(self, vector: np.ndarray) -> None:
        _solve_factored(self, vector)


def create_gram_system(capacity: int, output_count: int) -> GramSystem:
    """Allocate for up to `capacity` columns."""
    gram, factor = np.empty((2, capacity, capacity | 1))  # an odd stride avoids cache conflicts
    order, scratch = np.empty(capacity + 1, uint64), np.empty(capacity * output_count)
    return GramSystem(gram, factor, order, scratch, output_count)


def wrap_gram(gram: np.ndarray, output_count: int) -> GramSystem:
    """Return the system of an existing Gram matrix."""
    return create_gram_system(len(gram), output_count)._replace(gram=gram)


@kernel
def combine_rows(
    matrix: np.ndarray, output_count: int, vector: np.ndarray, out: np.ndarray
) -> None:
    """Set `out` to ``(Mᵀ ⊗ I) vector``, for the leading block ``M`` of `matrix` that fits both."""
    if output_count > 1:
        height, width = len(vector) // output_count, len(out) // output_count
        dgemm(
            NO_TRANSPOSE, TRANSPOSE, output_count, width, height, 1.0, vector, output_count,
            matrix, matrix.shape[1], 0.0, out, output_count,
        )  # fmt: skip
        return
    fill(0.0, out)
    # Rows with a zero coefficient are skipped, and the others added four to a pass.
    count = a = b = c = 0
    for d in range(len(vector)):
        if vector[d] != 0:
            count += 1
            if count % 4 == 0:
                p, q, r, s = vector[a], vector[b], vector[c], vector[d]
                for j in range(len(out)):
                    out[j] += (
                        p * matrix[a, j] + q * matrix[b, j] + r * matrix[c, j] + s * matrix[d, j]
                    )
            a, b, c = b, c, d
    for _ in range(count % 4):
        for j in range(len(out)):
            out[j] += vector[c] * matrix[c, j]
        b, c = a, b


@kernel
def factor_finite(
    system: GramSystem, weights: np.ndarray, blocks: tuple[np.ndarray, np.ndarray] | None
) -> None:
    """Factor on the columns of finite weight, with `blocks` as in `factor_submatrix`."""
    gram, factor, order, shifts, output_count = system
    size = 0
    for column in range(len(weights) // output_count):
        order[size], shifts[column] = column, weights[column * output_count]
        size += shifts[column] < np.inf
    order[-1] = size
    factor_submatrix(gram, order, size, shifts, blocks, factor)


@kernel
def _solve_factored(system: GramSystem, vector: np.ndarray) -> None:
    _, factor, order, packed, output_count = system
    size, width, stride = int64(order[-1]), uint64(output_count), factor.shape[1]
    for i in range(uint64(size)):
        for output in range(width):
            packed[i * width + output] = vector[order[i] * width + output]
    if output_count > 1:
        for operation in (TRANSPOSE, NO_TRANSPOSE):
            dtrsm(
                RIGHT, LOWER, operation, NO_TRANSPOSE, width, size, 1.0, factor, stride, packed,
                width,
            )  # fmt: skip
    else:
        solve_factored(factor, size, packed, 0.0)
    fill(0.0, vector)
    for i in range(uint64(size)):
        for output in range(width):
            vector[order[i] * width + output] = packed[i * width + output]
