"""One interface to the linear maps that users pass to the public solver.

Costs are in flops of a dense matrix-matrix product.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from skadmm._validation import check_finite_array
from skadmm.linalg.memory import require_allocation

#: The cost of one stored entry in a matrix-vector product.
DENSE_ENTRY_COST, SPARSE_ENTRY_COST = 10.0, 30.0
_SPARSE_GRAM_TERM_COST = 600.0  # of one multiplication in a sparse-sparse product
VECTOR_COUNT = 10  # arrays of a variable's size that an iteration holds, without acceleration


class LinearMap:
    """A dense or sparse matrix, a ``LinearOperator``, or a scalar multiple of the identity.

    It acts on the first axis of its argument. A scalar has ``shape == ()`` and accepts any shape.
    Pickles of 0.1.0 and 0.2.0 refer to this class by its module and name.
    """

    assembly_cost = 0.0

    def __init__(self, value: Any):
        self.value = value
        self.shape: tuple[int, ...] = np.shape(value)
        self.is_operator = isinstance(value, LinearOperator)
        self.is_dense = isinstance(value, np.ndarray)
        self.entry_count = 0 if self.is_operator or not self.shape else value.size
        self.product_cost = self.entry_count * (
            DENSE_ENTRY_COST if self.is_dense else SPARSE_ENTRY_COST
        )

    @classmethod
    def from_argument(cls, value: Any, name: str) -> LinearMap:
        """Validate and wrap the user's argument `name`."""
        if shape := getattr(value, "shape", None):
            task = f"solve with {name}.shape == {shape}"
            require_allocation(VECTOR_COUNT * max(shape), task, "Reduce the problem")
        if hasattr(value, "matvec"):
            return cls(aslinearoperator(value))
        if sparse.issparse(value):
            value = sparse.csr_array(value, copy=value.format == "csr")
            value.data = check_finite_array(value.data, name)
        else:
            value = check_finite_array(value, name)
        if value.ndim not in (0, 2) or 0 in value.shape:
            raise ValueError(
                f"{name} must be a non-empty matrix, a LinearOperator or a number; got shape "
                f"{value.shape}. For a diagonal, use scipy.sparse.diags_array."
            )
        return cls(value if value.ndim else value.item())

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        return self.value @ x if self.shape else self.value * x

    @cached_property
    def adjoint(self) -> LinearMap:
        """The conjugate transpose."""
        if self.is_operator:
            try:
                self.value.rmatvec(np.zeros(self.shape[0]))
            except NotImplementedError as error:
                raise TypeError(f"{self.value!r} has no adjoint. Define its rmatvec.") from error
            return LinearMap(self.value.H)
        conjugate = self.value.conjugate() if np.iscomplexobj(self.value) else self.value
        return LinearMap(conjugate.T if self.shape else conjugate)

    @cached_property
    def gram_matrix(self) -> Any:
        """The entries of ``MᴴM``."""
        return self.adjoint.value @ self.value

    @cached_property
    def mean_gram_eigenvalue(self) -> float:
        """An estimate of the mean eigenvalue of ``MᴴM``; exact if `is_isometry`."""
        return float(np.linalg.norm(self @ self._probe)) ** 2

    @cached_property
    def is_isometry(self) -> bool:
        """Whether ``MᴴM`` is a positive multiple of the identity."""
        image, eigenvalue = self.adjoint @ (self @ self._probe), self.mean_gram_eigenvalue
        return bool(np.linalg.norm(image - eigenvalue * self._probe) < 1e-12 * eigenvalue)

    @property
    def _probe(self) -> np.ndarray:
        """A random unit vector, which is an eigenvector only if every vector is."""
        probe = np.random.default_rng(0).normal(size=self.shape[1:])
        return probe / np.linalg.norm(probe)

    def get_domain_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of ``x`` for which ``Mx`` has `image_shape`."""
        return self.shape[1:] + image_shape[1:] if self.shape else image_shape

    def scale_rows(self, scales: np.ndarray) -> LinearMap:
        """Return ``diag(scales) M``."""
        diagonal = sparse.diags_array(scales, format="csr")
        if self.is_operator:
            return LinearMap(aslinearoperator(diagonal) @ self.value)
        return LinearMap(diagonal @ self.value if self.shape else diagonal * self.value)


class GramMap:
    """``MᴴM``, applied as two products. Its entries are computed only if `value` is read."""

    def __init__(self, M: LinearMap):
        self._M, self.shape = M, 2 * M.shape[1:]
        self.is_operator, self.is_dense = M.is_operator, M.is_dense
        self.product_cost = 2 * M.product_cost
        self.entry_count = self._assembly_cost = 0.0  # upper bounds
        if M.is_dense:
            self.entry_count = M.shape[1] ** 2
            self._assembly_cost = M.shape[0] * self.entry_count
        elif sparse.issparse(M.value):
            term_count = np.sum(M.value.count_nonzero(axis=1) ** 2.0)
            self.entry_count = min(M.shape[1] ** 2, term_count)
            self._assembly_cost = _SPARSE_GRAM_TERM_COST * term_count

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        return self._M.adjoint @ (self._M @ x)

    @property
    def value(self) -> Any:
        """The entries, or a scalar if ``M`` is one."""
        return self._M.gram_matrix if self.shape else abs(self._M.value) ** 2

    @property
    def assembly_cost(self) -> float:
        """The cost of reading `value`."""
        return 0.0 if "gram_matrix" in vars(self._M) else self._assembly_cost
