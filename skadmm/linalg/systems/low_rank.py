"""Systems that are sparse or diagonal apart from a few rows, solved by Woodbury's identity."""

from collections.abc import Callable

import numpy as np

from skadmm.linalg.cholesky import Cholesky
from skadmm.linalg.csr import Csr, stack_csr
from skadmm.linalg.design.products import compute_gram
from skadmm.linalg.envelope import EnvelopeCholesky
from skadmm.linalg.memory import require_working_memory
from skadmm.linalg.rows import RowMatrix

# The identity loses as many digits as the sparse part is nearly singular. The solvers compute
# corrections, so this ridge slows the flattest directions but biases nothing.
_WOODBURY_RIDGE = 1e-9
_SPARSE_RIDGE = 1e-12


class WideSystem:
    """``FᵀF ⊗ I + W``, for a `root` ``F`` with a row for each sample. It may be in float32."""

    def __init__(self, root: np.ndarray, output_count: int):
        self._root, self._output_count = root, output_count
        self._kernel: np.ndarray | None = None

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._apply(vector.reshape(-1, self._output_count), lambda image: image).ravel()

    def _apply(self, matrix: np.ndarray, function: Callable) -> np.ndarray:
        """Return ``Fᵀ function(F matrix)``, for a linear `function`."""
        root, unit = self._root, np.abs(matrix).max() or 1.0  # keeps it in the range of float32
        image = function(np.dot(root, (matrix / unit).astype(root.dtype)))
        return np.multiply(np.dot(root.T, image.astype(root.dtype)), unit, dtype=np.float64)

    def factor_system(self, weights: np.ndarray) -> None:
        self._inverses = inverses = 1 / (weights[:: self._output_count, None] + _WOODBURY_RIDGE)
        if inverses.min() == (largest := inverses.max() or 1.0):  # ADMM changes only this factor
            if self._kernel is None:
                self._kernel = compute_gram(self._root.T)
            kernel = self._kernel
        else:
            (active,) = inverses[:, 0].nonzero()
            half = self._root.T[active]
            half *= np.sqrt(inverses[active] / largest)
            kernel = compute_gram(half)
        self._capacitance = Cholesky(kernel, 1 / largest)
        self._shares = inverses / largest

    def solve_system(self, vector: np.ndarray) -> None:
        matrix = vector.reshape(-1, self._output_count)
        solve = self._capacitance.solve
        matrix -= self._apply(self._shares * matrix, lambda image: solve(image.T.astype(float)).T)
        matrix *= self._inverses

    precondition_system = solve_system


class LowRankSystem:
    """``H + DᵀWD``, for ``H = SᵀS + F Fᵀ − m mᵀ`` with a sparse ``S``.

    Parameters
    ----------
    rows : RowMatrix
    sparse_root : Csr, optional
    dense_root : ndarray of shape (n_variables, rank), optional
    means : ndarray of shape (n_variables,), optional
        ``m``, which centres a sparse design.

    Attributes
    ----------
    base : EnvelopeCholesky
        The factor of the sparse part. Unless it is exact, `solve_system` is only a preconditioner.
    """

    def __init__(
        self,
        rows: RowMatrix,
        sparse_root: Csr | None = None,
        dense_root: np.ndarray | None = None,
        means: np.ndarray | None = None,
    ):
        self._rows, self._sparse_root, self._means = rows, sparse_root, means
        self._dense_root = np.empty((rows.sparse.width, 0)) if dense_root is None else dense_root
        rank = len(rows.dense) + self._dense_root.shape[1]
        require_working_memory(rank**2, f"A factor of {rank:,} dense rows", "Use sparser terms")
        self._columns = np.hstack([self._dense_root, rows.dense.T])
        self.base = EnvelopeCholesky(
            stack_csr([sparse_root, rows.sparse]) if sparse_root else rows.sparse
        )

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        np.dot(self._dense_root, vector @ self._dense_root, out=out)
        if root := self._sparse_root:
            out += root.multiply_gram(np.ones(root.height), vector[None])[0]
        if self._means is not None:
            out -= (self._means @ vector) * self._means

    def factor_system(self, weights: np.ndarray) -> None:
        count, rank = self._rows.sparse.height, self._columns.shape[1]
        ones = np.ones(self._sparse_root.height if self._sparse_root else 0)
        ridge = _WOODBURY_RIDGE if rank else _SPARSE_RIDGE
        self.base.factor(np.append(ones, weights[:count]), ridge)
        if rank:
            self._half = self.base.substitute_forward(self._columns)
            self._half[:, self._dense_root.shape[1] :] *= np.sqrt(weights[count:])
            self._capacitance = Cholesky(compute_gram(self._half), 1.0)
        self._gain = None
        if self._means is not None:  # the Sherman-Morrison formula
            self.solve_system(image := self._means.copy())
            self.multiply_hessian(image, product := np.empty(len(image)))
            # The denominator cancels if unpenalised directions can replace the intercept. The
            # curvature along `image` bounds it from below.
            curvature = image @ product + weights @ self._rows.multiply(image) ** 2
            self._gain = image / max(1 - self._means @ image, curvature, _SPARSE_RIDGE)

    def solve_system(self, vector: np.ndarray) -> None:
        image = self.base.substitute_forward(vector)
        if self._columns.size:
            image -= self._half @ self._capacitance.solve(image @ self._half)
        self.base.substitute_backward(image, vector)
        if self._gain is not None:
            vector += self._gain * (self._means @ vector)

    precondition_system = solve_system
