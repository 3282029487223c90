"""One diagonal block of the graphical lasso, with its best primal and dual points so far.

The primal problem is ``min tr(SΘ) − log det Θ + Σ Λᵢⱼ |Θᵢⱼ|``, for S with a unit diagonal, and the
dual problem is ``max log det(S + U) + size`` subject to ``|U| ≤ Λ``.

A symmetric matrix is packed as its upper triangle by rows, with the diagonal divided by √2, so
that ``tr(AB) = 2 aᵀb``.
"""

import math
from functools import cached_property

import numpy as np

from skadmm._jit import kernel, uint64
from skadmm.problems.covariance.factor import factor_matrix, invert_factor

DIAGONAL_SCALE = math.sqrt(0.5)
#: Times tr Θ, the error of the objective: Θ is its gradient with respect to S, which is rounded.
TRACE_ROUNDING = 4 * math.ulp(1.0)


class Block:
    """The packed S and Λ of some features. `precision` is always positive definite."""

    def __init__(self, correlation: np.ndarray, penalty: np.ndarray, features: np.ndarray):
        self.features, self.size = features, (size := len(features))
        self.diagonal = (indices := np.arange(size)) * (2 * size + 1 - indices) // 2
        self.correlation, self.penalty = (pack_matrix(m, features) for m in (correlation, penalty))
        self.precision = np.zeros(len(self.penalty))
        self.precision[self.diagonal] = DIAGONAL_SCALE
        self.objective, self.lower_bound = float(size), -math.inf
        self.rounding_error = TRACE_ROUNDING * size
        self._columns = np.empty(size, np.uint32)
        # The factor of `precision` and its number of sparse rows, or its inverse and None.
        self._matrix = np.eye(size)
        self._sparse_row_count: int | None = None

    @cached_property
    def correlation_factor(self) -> np.ndarray:
        """A matrix F with ``F Fᵀ = S``, without any negative eigenvalues of S."""
        values, vectors = np.linalg.eigh(self.unpack_matrix(self.correlation), "U")
        return vectors[:, values > 0] * np.sqrt(values[values > 0])

    def unpack_matrix(self, packed: np.ndarray) -> np.ndarray:
        """Return the upper triangular matrix of `packed`."""
        _unpack_triangle(packed, matrix := np.zeros((self.size, self.size)))
        return matrix

    def pack_outer_product(self, scales: np.ndarray) -> np.ndarray:
        """Return the factors that multiply entry (i, j) of a packed matrix by ``sᵢ sⱼ``."""
        products = pack_matrix(np.outer(scales, scales))
        products[self.diagonal] = scales**2
        return products

    def update_primal(self, precision: np.ndarray, decrease: float = 0.0) -> bool:
        """Keep `precision`, without a copy, if it lowers the objective by more than `decrease`."""
        factor = self.unpack_matrix(precision)
        objective = _compute_linear_terms(self.correlation, self.penalty, precision)
        log_det, sparse_row_count = factor_matrix(factor, self._columns)
        objective -= log_det
        if is_better := objective < self.objective - decrease:
            self.precision, self.objective = precision, objective
            self._matrix, self._sparse_row_count = factor, sparse_row_count
            self.rounding_error = (
                TRACE_ROUNDING / DIAGONAL_SCALE * float(precision[self.diagonal].sum())
            )
        return is_better

    def update_dual(self, multiplier: np.ndarray) -> None:
        """Raise `lower_bound` by the projection of `multiplier` onto ``|U| ≤ Λ``."""
        covariance = self.project_multiplier(multiplier)
        covariance += self.correlation
        log_det, _ = factor_matrix(self.unpack_matrix(covariance), self._columns)
        self.lower_bound = max(self.lower_bound, log_det + self.size)

    def project_multiplier(self, multiplier: np.ndarray) -> np.ndarray:
        """Return the nearest U with ``|U| ≤ Λ``."""
        return np.maximum(np.minimum(multiplier, self.penalty), -self.penalty)

    def compute_inverse(self) -> np.ndarray:
        """Return the inverse of `precision`, in the upper triangle. It is cached."""
        if self._sparse_row_count is not None:
            invert_factor(self._matrix, self._sparse_row_count, self._columns, np.empty(self.size))
            self._sparse_row_count = None
        return self._matrix

    def estimate_multiplier(self) -> np.ndarray:
        """Return ``Λ sign(Θ)`` on the support of Θ, and the projection of ``Θ⁻¹ − S`` off it."""
        multiplier = pack_matrix(self.compute_inverse()) - self.correlation
        np.copysign(self.penalty, self.precision, out=multiplier, where=self.precision != 0)
        return self.project_multiplier(multiplier)

    def compute_gap(self) -> float:
        """Return the duality gap, including its rounding error."""
        return max(self.objective - self.lower_bound, 0.0) + self.rounding_error


def pack_matrix(matrix: np.ndarray, features: np.ndarray | None = None) -> np.ndarray:
    """Pack the upper triangle of `matrix`, or of its block of `features`, in float64."""
    features = np.arange(len(matrix)) if features is None else features
    _pack_triangle(matrix, features, packed := np.empty(math.comb(len(features) + 1, 2)))
    return packed


@kernel
def _pack_triangle(matrix: np.ndarray, features: np.ndarray, packed: np.ndarray) -> None:
    index = 0
    for i in range(len(features)):
        row, columns, out = matrix[features[i]], features[i:], packed[index:]
        for j in range(len(columns)):
            out[j] = row[uint64(columns[j])]
        out[0] *= DIAGONAL_SCALE
        index += len(columns)


@kernel
def _unpack_triangle(packed: np.ndarray, matrix: np.ndarray) -> None:
    index = 0
    for i in range(len(matrix)):
        out, values = matrix[i][i:], packed[index:]
        for j in range(len(out)):
            out[j] = values[j]
        out[0] /= DIAGONAL_SCALE
        index += len(out)


@kernel
def _compute_linear_terms(
    correlation: np.ndarray, penalty: np.ndarray, precision: np.ndarray
) -> float:
    total = 0.0
    for k in range(len(precision)):
        total += correlation[k] * precision[k] + penalty[k] * abs(precision[k])
    return 2 * total
