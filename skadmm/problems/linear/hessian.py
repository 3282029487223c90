"""The Hessian of a `Subproblem`'s loss, with the intercepts minimised out and a unit diagonal."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import scipy.linalg

from skadmm._jit import kernel
from skadmm.linalg.design.dense import DenseColumns
from skadmm.linalg.design.matrix import check_underflow
from skadmm.linalg.design.products import multiply_gram
from skadmm.linalg.memory import fits_in_working_memory
from skadmm.linalg.threads import sum_over_parts
from skadmm.losses.base import Expansion
from skadmm.losses.cox import CoxExpansion
from skadmm.problems.linear.subproblem import Subproblem
from skadmm.solver.vectors import ROUNDING

# Centring leaves this fraction of a column's mean square as rounding, so it is the least variance.
_MIN_VARIANCE = 1e-14
_NEWTON_RIDGE = 1e-12  # of the same: as curvature concentrates on a few samples, centring cancels
_MAX_PRODUCT_SIZE = 2**22  # values in a batch of Hessian products


class KnownGram(NamedTuple):
    """The entries of an earlier `Hessian` that the first columns of a new one share."""

    hessian: Hessian
    indices: np.ndarray  # of those columns in the earlier one


class Hessian:
    """``H ⊗ I``, for a loss whose outputs are not coupled.

    Call `form_gram` or `measure_columns` first. `damping` adds that much curvature for each sample,
    to the diagonal alone.

    Attributes
    ----------
    size, output_count : int
        The orders of ``H`` and of ``I``.
    norms : ndarray of shape (size,)
        The roots of the diagonal before scaling. They are zero for constant columns.
    gram : ndarray or None
    is_approximate : bool
        Whether the products or entries have only the digits of float32.
    has_root : bool
        Whether `compute_root` is available.
    """

    def __init__(self, subproblem: Subproblem, expansion: Expansion, damping: float):
        self.subproblem, self.expansion, self._damping = subproblem, expansion, damping
        self.size, self.output_count = subproblem.columns.shape[1], subproblem.output_count
        self.gram: np.ndarray | None = None
        self._copy: np.ndarray | None = None
        self.is_approximate, self.has_root = False, expansion.couplings is None

    def _set_moments(
        self, sums: np.ndarray, squares: np.ndarray, total: float | np.ndarray
    ) -> None:
        """Set the scaling, from the weighted sums of the columns and of their squares."""
        if not np.isfinite(squares).all():
            raise OverflowError
        if self.subproblem.loss.is_quadratic:
            check_underflow(squares, sums)
        ridge = squares * (0.0 if self.subproblem.loss.is_quadratic else _NEWTON_RIDGE)
        if self._damping:
            ridge += self._damping * self.subproblem.norms[:: self.output_count] ** 2
        # With these, the centred Gram matrix is the raw one minus an outer product.
        self.offsets = sums * (self.subproblem.has_intercept / np.sqrt(total))
        self.norms = np.sqrt(np.maximum(squares - self.offsets**2, _MIN_VARIANCE * squares) + ridge)
        self.factors = 1 / (self.norms + (self.norms == 0))
        self._ridge = (ridge * self.factors**2).repeat(self.output_count)

    def measure_columns(self, *, may_approximate: bool = False) -> None:
        """Prepare for `multiply`. A float32 copy of the columns halves what a product reads."""
        columns, weights = self.subproblem.columns, self.expansion.hessian_diagonal
        sums, squares = columns.compute_moments(weights)
        self._set_moments(sums, squares, weights.sum())
        if may_approximate and isinstance(columns, DenseColumns) and columns.may_copy:
            self._copy, self.is_approximate = self.compute_root(np.float32), True
            self._ones = np.ones(len(weights), np.float32)

    def form_gram(self, known: KnownGram | None = None, *, may_approximate: bool = False) -> None:
        """Set `gram`."""
        weights, first = self.expansion.hessian_diagonal, len(known.indices) if known else 0
        columns = self.subproblem.columns
        self.is_approximate = may_approximate or bool(known and known.hessian.is_approximate)
        rows, (sums,) = columns.compute_gram(
            weights, weights[None], first, is_approximate=may_approximate
        )
        squares = rows.diagonal(first)
        self.gram = rows
        if known:
            old, indices = known
            assert old.gram is not None
            squares = np.append(old.norms[indices] ** 2 + old.offsets[indices] ** 2, squares)
            self.gram = np.empty((self.size, self.size))
            _take_submatrix(old.gram, indices, self.gram)
        self._set_moments(sums, squares, weights.sum())
        if known:
            self.norms[:first], self.factors[:first] = old.norms[indices], old.factors[indices]
        finish_gram(rows, self.factors, self.offsets * self.factors, self.gram)

    def raise_scales(self, scales: np.ndarray) -> None:
        """Divide the columns by at least `scales`, which leaves a diagonal of less than one."""
        ratios = 1 / np.maximum(scales * self.factors, 1)
        self.factors = self.factors * ratios
        self._ridge = self._ridge * (ratios**2).repeat(self.output_count)
        if self.gram is not None:
            self.gram *= ratios * ratios[:, None]

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        """Return the product with `vector`."""
        if self.gram is not None:
            return (self.gram @ vector.reshape(self.size, -1)).ravel()
        product = self._multiply_by_columns(vector)
        return product if self.subproblem.loss.is_quadratic else product + self._ridge * vector

    def multiply_rows(self, vectors: np.ndarray) -> np.ndarray:
        """Return the product of ``H`` with each row of `vectors`, in their precision.

        With `gram` or a float32 copy of the columns, that must be float32.
        """
        if self.gram is not None:
            return np.dot(vectors, self._rounded_gram)
        if (matrix := self._copy) is not None:
            flops = matrix.size * (3 + 2 * len(vectors))
            return sum_over_parts(
                lambda rows: multiply_gram(matrix[rows], self._ones[rows], vectors),
                len(matrix),
                flops,
            )
        factors = self.factors.astype(vectors.dtype, copy=False)
        offsets = self.offsets.astype(vectors.dtype, copy=False)
        vectors = vectors * factors
        products = self.subproblem.columns.multiply_gram(self.expansion.hessian_diagonal, vectors)
        products -= (vectors @ offsets)[:, None] * offsets
        return np.multiply(products, factors, dtype=vectors.dtype)

    @cached_property
    def _rounded_gram(self) -> np.ndarray:
        return np.asarray(self.gram, np.float32)

    def _multiply_by_columns(self, vector: np.ndarray) -> np.ndarray:
        vectors = vector.reshape(self.size, -1).T
        if self._copy is None:
            return self.multiply_rows(vectors).T.ravel()
        unit = np.abs(vector).max() or 1.0  # keeps it within the range of float32
        products = self.multiply_rows((vectors / unit).astype(np.float32))
        return np.multiply(products.T, unit, dtype=np.float64).ravel()

    def compute_root(self, dtype: type = np.float64) -> np.ndarray:
        """Return ``F`` of shape (n_samples, size), with ``H = FᵀF``."""
        weights = self.expansion.hessian_diagonal
        means = self.offsets / np.sqrt(weights.sum())
        return self.subproblem.columns.densify(np.sqrt(weights), means, self.factors, dtype)

    def compute_triangular_root(self) -> np.ndarray:
        """Return ``R`` with ``H ⊗ I = RᵀR``, by a QR factorisation of one chunk at a time."""
        factor = None
        for chunk in self._iterate_root_chunks():
            stacked = chunk if factor is None else np.vstack([factor, chunk])
            factor = scipy.linalg.qr(stacked, mode="r", check_finite=False)[0][: chunk.shape[1]]
        assert factor is not None
        first = factor.shape[1] - self.size
        return np.kron(factor[first:, first:], np.eye(self.output_count))

    def _iterate_root_chunks(self) -> Iterator[np.ndarray]:
        """Yield the rows of a root. Any columns beyond `size` come first, and are intercepts."""
        roots = np.sqrt(self.expansion.hessian_diagonal)
        means = self.offsets / np.linalg.norm(roots)
        for rows, chunk in self.subproblem.columns.iterate_chunks():
            yield (chunk - means) * self.factors * roots[rows, None]

    def multiply_predictor(self, step: np.ndarray) -> np.ndarray:
        """Return the change in the dual point that a `step` in the unscaled variables causes."""
        subproblem, expansion = self.subproblem, self.expansion
        change = expansion.multiply_hessian(subproblem.predict(step[None])[0])
        if subproblem.has_intercept:
            change -= expansion.multiply_hessian(expansion.solve_intercepts(change))
        return change


class CoupledHessian(Hessian):
    """``H`` for coupled outputs, such as multinomial classes. It has a row for each variable."""

    def __init__(self, subproblem: Subproblem, expansion: Expansion, damping: float):
        super().__init__(subproblem, expansion, damping)
        self.size, self.output_count = len(subproblem.terms.upper), 1

    def measure_columns(self, *, may_approximate: bool = False) -> None:
        subproblem, diagonal = self.subproblem, self.expansion.hessian_diagonal
        sums, squares = np.stack(list(map(subproblem.columns.compute_moments, diagonal)), axis=1)
        totals = diagonal.sum(axis=1, keepdims=True) + 0 * sums
        self._set_moments(*(subproblem.gather(array)[0] for array in (sums, squares, totals)))

    def form_gram(self, known: KnownGram | None = None, *, may_approximate: bool = False) -> None:
        subproblem, (_, _, _, diagonal, couplings) = self.subproblem, self.expansion
        assert couplings is not None
        size, count = self.size, subproblem.output_count
        columns, outputs = self._locate_variables()
        outputs = np.append(outputs, np.arange(count))  # the intercepts come last
        members = [np.flatnonzero(outputs == output) for output in range(count)]
        gram = np.zeros((size + count, size + count))
        for rows, chunk in subproblem.columns.iterate_chunks():
            values = np.ones((size + count, len(chunk)))
            values[:size] = chunk.T[columns]
            coupled = values * couplings[outputs, rows]
            product = -(coupled @ coupled.T)
            for output, indices in enumerate(members):
                block = values[indices] * np.sqrt(diagonal[output, rows])
                product[indices[:, None], indices] = block @ block.T
            gram += product
        squares, self.gram = gram.diagonal()[:size].copy(), gram[:size, :size].copy()
        if subproblem.has_intercept:
            self.gram -= gram[:size, size:] @ self.expansion.solve_intercept_system(
                gram[size:, :size]
            )
        self._set_moments(np.sqrt(np.maximum(squares - self.gram.diagonal(), 0)), squares, 1.0)
        finish_gram(self.gram, self.factors, np.zeros(size), self.gram)

    def _iterate_root_chunks(self) -> Iterator[np.ndarray]:
        """A sample's Hessian is ``Σ_k weight p_k (e_k − p)(e_k − p)ᵀ``."""
        subproblem, (*_, diagonal, couplings) = self.subproblem, self.expansion
        assert couplings is not None
        columns, outputs = self._locate_variables()
        free_outputs = np.argsort(diagonal.sum(axis=1))[:-1]  # a common shift changes nothing
        outputs = np.append(free_outputs[: len(diagonal) * subproblem.has_intercept], outputs)
        probabilities = couplings / (couplings.sum(axis=0) + 1e-300)
        for rows, chunk in subproblem.columns.iterate_chunks():
            values = np.ones((len(chunk), len(outputs)))
            values[:, -self.size :] = chunk[:, columns] * self.factors
            for output, root in enumerate(np.sqrt(couplings * couplings.sum(axis=0))[:, rows]):
                coefficients = -root * probabilities[:, rows]
                coefficients[output] = diagonal[output, rows] / (root + 1e-300)
                yield values * coefficients[outputs].T
        if self._damping:
            damping = np.diag(self._damping**0.5 * subproblem.norms * self.factors)
            yield np.pad(damping, [(0, 0), (len(outputs) - self.size, 0)])

    def _locate_variables(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the column and the output of each variable."""
        positions = self.subproblem.positions
        indices = np.arange(self.size) if positions is None else positions
        return np.divmod(indices, self.subproblem.output_count)

    def _multiply_by_columns(self, vector: np.ndarray) -> np.ndarray:
        return (
            self.subproblem.correlate(self.multiply_predictor(vector * self.factors))[0]
            * self.factors
        )


class CoxHessian(Hessian):
    """``H`` for coupled samples. Without `gram`, `norms` are upper bounds."""

    expansion: CoxExpansion

    def __init__(self, subproblem: Subproblem, expansion: Expansion, damping: float):
        super().__init__(subproblem, expansion, damping)
        self.has_root = isinstance(columns := subproblem.columns, DenseColumns) and columns.may_copy

    def measure_columns(self, *, may_approximate: bool = False) -> None:
        super().measure_columns()

    def form_gram(self, known: KnownGram | None = None, *, may_approximate: bool = False) -> None:
        columns, diagonal = self.subproblem.columns, self.expansion.hessian_diagonal
        if self.has_root:
            self.factors = np.ones(self.size)
            root = self.compute_root()
            self.gram = root.T @ root
        else:  # by products with a few columns at a time, which bounds the memory
            count = min(-(-self.size * len(diagonal) // _MAX_PRODUCT_SIZE), self.size)
            batches = np.array_split(np.eye(self.size), count)
            self.gram = np.vstack(list(map(self._multiply_unscaled, batches)))
        sums, total = columns.correlate(diagonal[None])[0], diagonal.sum()
        squares = self.gram.diagonal().clip(0) + sums**2 / total
        np.fill_diagonal(self.gram, squares)
        self._set_moments(sums, squares, total)
        finish_gram(self.gram, self.factors, np.zeros(self.size), self.gram)

    def _multiply_by_columns(self, vector: np.ndarray) -> np.ndarray:
        return self._multiply_unscaled((vector * self.factors)[None])[0] * self.factors

    def _multiply_unscaled(self, vectors: np.ndarray) -> np.ndarray:
        columns = self.subproblem.columns
        return columns.correlate(self.expansion.multiply_hessian(columns.multiply(vectors)))

    def compute_root(self, dtype: type = np.float64) -> np.ndarray:
        has_weight = np.sign(self.expansion.hessian_diagonal)  # `apply_root` skips the other rows
        scaled = self.subproblem.columns.densify(has_weight, 0 * self.factors, self.factors, dtype)
        return self.expansion.apply_root(scaled)

    def _iterate_root_chunks(self) -> Iterator[np.ndarray]:
        if fits_in_working_memory(3 * self.size * self.subproblem.columns.shape[0]):
            yield self.compute_root()
        else:
            (other := copy(self)).form_gram()  # which has factors of its own
            values, vectors = np.linalg.eigh(cast(np.ndarray, other.gram))
            root = (vectors * np.sqrt(values * (values > ROUNDING * values[-1]))).T
            yield root * (self.factors / other.factors)


def create_hessian(subproblem: Subproblem, expansion: Expansion, damping: float) -> Hessian:
    """Return the Hessian at `expansion`, before any pass over the columns."""
    coupled = CoxHessian if isinstance(expansion, CoxExpansion) else CoupledHessian
    return (Hessian if expansion.couplings is None else coupled)(subproblem, expansion, damping)


@kernel
def finish_gram(
    rows: np.ndarray, factors: np.ndarray, offsets: np.ndarray, gram: np.ndarray
) -> None:
    """Scale and centre the lower triangle of the last `rows` of `gram`, and mirror it."""
    first = len(gram) - len(rows)
    for tile in range(0, len(gram), 32):  # the mirrored writes of a tile stay in cache
        for row in range(len(rows)):
            i = first + row
            for j in range(tile, tile + 32 if tile + 32 <= i else i + 1):
                gram[i, j] = gram[j, i] = (
                    rows[row, j] * factors[i] * factors[j] - offsets[i] * offsets[j]
                )
    for i in range(first, len(gram)):
        gram[i, i] = 1.0 if rows[i - first, i] else 0.0


@kernel
def _take_submatrix(matrix: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(indices)):
        row = np.uint64(indices[i])
        for j in range(len(indices)):
            out[i, j] = matrix[row, np.uint64(indices[j])]
