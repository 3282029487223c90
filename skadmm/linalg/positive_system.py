"""Repeated solves with ``P + rho Q``, by the method of least estimated cost.

Costs are in flops of a dense matrix-matrix product.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import get_lapack_funcs
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from skadmm.linalg.conjugate_gradient import Operator, solve_by_cg
from skadmm.linalg.linear_map import DENSE_ENTRY_COST, SPARSE_ENTRY_COST, GramMap, LinearMap
from skadmm.linalg.memory import fits_in_working_memory

_DAMPING = 1e-11  # relative to the diagonal
_CG_REDUCTION = 1e-4  # of the residual in one solve; the next solve continues from there
_MAX_CG_STEPS = 1000
_ROUNDING = 1e-14

_CG_STEP_OVERHEAD, _CG_COST_PER_UNKNOWN = 1e6, 200.0  # interpreter calls and vector updates
_DENSE_SETUP_COST = 150.0  # for each entry: sums, copies and finiteness checks
_SPARSE_FLOP_COST = 10.0
_MAX_SPARSE_FLOPS = 1e10  # SuperLU cannot be interrupted
_INITIAL_CG_STEPS = _MIN_SOLVE_COUNT = 20  # the estimates before any solve


class PositiveSystem:
    """``(P + rho Q) x = rhs`` for positive semi-definite maps: dense or sparse Cholesky, or CG.

    The CG step count and the number of solves are unknown in advance. Each solve therefore
    assumes that CG needs as many steps as last time and that as many solves remain as have been
    made, and factorises as soon as that is cheaper.

    Each solve corrects the previous solution, so the solutions become exact as `rhs` converges.
    CG can thus stop early, and a singular matrix can be factorised with a proximal term.
    """

    def __init__(self, P: LinearMap | GramMap, Q: LinearMap | GramMap):
        self._terms = P, Q
        self._size = (P.shape or Q.shape or (0,))[0]
        self._solution: Any = 0.0
        self._solve_count, self._cg_step_count = 0, _INITIAL_CG_STEPS
        self._factored_rho: float | None = None
        # The mean and mean square of the row lengths of a sparse factor, until it is analysed.
        width = (P.entry_count + Q.entry_count) / (2 * self._size or 1)
        self._width_moments, self._is_analysed = (width, width**2), P.is_dense or Q.is_dense
        #: The residual norm of the last solution, relative to the norm of its `rhs`.
        self.relative_residual = 0.0

    def solve(self, rhs: np.ndarray, rho: float) -> np.ndarray:
        """Return the solution for a vector, or for each column of a matrix."""
        rhs_norm = float(np.linalg.norm(rhs))
        if rhs_norm == 0:
            self._solution, self.relative_residual = np.zeros_like(rhs), 0.0
            return self._solution
        self._solve_count += 1
        if rho != self._factored_rho:
            vector_count = max(self._solve_count, _MIN_SOLVE_COUNT) * rhs.size / (self._size or 1)
            step_cost = sum(term.product_cost for term in self._terms)
            step_cost += _CG_COST_PER_UNKNOWN * self._size + _CG_STEP_OVERHEAD
            self.factorize(rho, vector_count, vector_count * self._cg_step_count * step_cost)
        previous = self._solution + np.zeros_like(rhs)
        if rho == self._factored_rho:
            self._solution = self._substitute(rhs + (self._damping * previous.T).T)
            residual = self._damping * (self._solution - previous).T
        else:
            self._solution, residual = self._run_cg(rhs, rho, previous, _ROUNDING * rhs_norm)
        self.relative_residual = float(np.linalg.norm(residual)) / rhs_norm
        return self._solution

    def factorize(self, rho: float, vector_count: float = 0, max_cost: float = math.inf) -> None:
        """Factorise, unless that and `vector_count` substitutions would exceed `max_cost`.

        Raises
        ------
        LinAlgError
            If the factorisation shows that the matrix is not positive semi-definite.
        """
        if not self._estimate_direct_cost(vector_count)[0] < max_cost:
            return
        P, Q = (M.value if M.shape else M.value * sparse.eye_array(self._size) for M in self._terms)
        matrix, damping = _add_damping(P + rho * Q)
        if not self._is_analysed:
            widths = _compute_envelope_widths(matrix.tocsr())
            self._width_moments, self._is_analysed = (widths.mean(), np.mean(widths**2)), True
        cost, compute_factor = self._estimate_direct_cost(vector_count)
        if cost < max_cost:
            self._factored_rho = self._apply_inverse = None  # free the previous factor first
            self._apply_inverse, self._is_real = compute_factor(matrix), not np.iscomplexobj(matrix)
            self._factored_rho, self._damping = rho, damping

    def _estimate_direct_cost(self, vector_count: float) -> tuple[float, Callable[[Any], Any]]:
        """Return the cost of the cheaper factorisation and its substitutions, and its function."""
        n, (mean_width, mean_square_width) = self._size, self._width_moments
        dense_cost = sparse_cost = math.inf
        if not n or any(term.is_operator for term in self._terms):
            return math.inf, _factorize_dense
        has_dense_entries = any(isinstance(M, LinearMap) and M.is_dense for M in self._terms)
        if has_dense_entries or fits_in_working_memory(3 * n**2):
            dense_cost = n**2 * (n / 3 + _DENSE_SETUP_COST + vector_count * DENSE_ENTRY_COST)
        if (
            not any(term.is_dense for term in self._terms)
            and n * mean_square_width <= _MAX_SPARSE_FLOPS
            and fits_in_working_memory(6 * n * mean_width)  # L, U and the matrix, with indices
        ):
            substitution_cost = 2 * SPARSE_ENTRY_COST * mean_width
            sparse_cost = n * (
                _SPARSE_FLOP_COST * mean_square_width + vector_count * substitution_cost
            )
        cost = min(dense_cost, sparse_cost) + sum(term.assembly_cost for term in self._terms)
        return cost, _factorize_dense if dense_cost < sparse_cost else _factorize_sparse

    def _substitute(self, rhs: np.ndarray) -> np.ndarray:
        apply_inverse: Any = self._apply_inverse
        if self._is_real and np.iscomplexobj(rhs):
            return apply_inverse(rhs.real) + 1j * apply_inverse(rhs.imag)
        return apply_inverse(rhs)

    def _run_cg(
        self, rhs: np.ndarray, rho: float, start: np.ndarray, min_tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return an improvement of `start` and its residual, and count the products."""
        (P, Q), self._cg_step_count = self._terms, 0

        def multiply(x: np.ndarray) -> np.ndarray:
            self._cg_step_count += 1
            return P @ x + rho * (Q @ x)

        residual = rhs - multiply(start)
        tolerance = max(_CG_REDUCTION * float(np.linalg.norm(residual)), min_tolerance)
        correction, residual = solve_by_cg(multiply, residual, tolerance, _MAX_CG_STEPS)
        return start + correction, residual


def is_indefinite(P: LinearMap) -> bool:
    """Return whether a factorisation shows that the Hermitian `P` has a negative eigenvalue."""
    if sparse.issparse(matrix := P.value):
        rows = np.arange(P.shape[0]).repeat(np.diff(matrix.indptr))
        if (np.bincount(rows, abs(matrix.data), P.shape[0]) <= 2 * matrix.diagonal().real).all():
            return False  # by Gershgorin's theorem
    try:
        if P.is_dense:
            _factorize_dense(_add_damping(matrix.copy())[0])
        else:
            PositiveSystem(P, LinearMap(1.0)).factorize(0.0)
    except np.linalg.LinAlgError:
        return True
    return False


def _add_damping(matrix: Any) -> tuple[Any, np.ndarray]:
    """Return `matrix` with a larger diagonal, in place if it is dense, and the increase."""
    diagonal = np.abs(matrix.diagonal())
    damping = _DAMPING * np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    if sparse.issparse(matrix):
        return matrix + sparse.diags_array(damping), damping
    matrix.flat[:: len(matrix) + 1] += damping
    return matrix, damping


def _factorize_dense(matrix: Any) -> Operator:
    """Return a function that applies the inverse of `matrix` through its Cholesky factor."""
    matrix = matrix.toarray(order="F") if sparse.issparse(matrix) else matrix
    factorize, substitute = get_lapack_funcs(["potrf", "potrs"], [matrix])
    matrix = matrix if matrix.flags.f_contiguous else matrix.T.conj()  # equal, in LAPACK's order
    lower, status = factorize(matrix, lower=True, clean=False, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError("The matrix is not positive semi-definite.")
    return lambda rhs: substitute(lower, rhs, lower=True)[0]


def _factorize_sparse(matrix: Any) -> Operator:
    """Return a function that applies the inverse of `matrix` through SuperLU's factors."""
    # Diagonal pivots make this a Cholesky factorisation, whose pivots must be positive.
    factor = splu(
        matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    if not (factor.U.diagonal().real > 0).all():
        raise np.linalg.LinAlgError("The matrix is not positive semi-definite.")
    return factor.solve


def _compute_envelope_widths(matrix: sparse.csr_array) -> np.ndarray:
    """Return the row lengths of the reverse Cuthill-McKee envelope, which overestimate fill-in."""
    index = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    return 1.0 + index - np.minimum.reduceat(index[matrix.indices], matrix.indptr[:-1])
