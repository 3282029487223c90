"""Functions whose prox is a linear system: quadratics, least squares and affine sets."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skadmm._validation import check_finite_array
from skadmm.functions.base import Function
from skadmm.linalg.linear_map import GramMap, LinearMap
from skadmm.linalg.memory import require_allocation
from skadmm.linalg.positive_system import PositiveSystem, is_indefinite

_IDENTITY = LinearMap(1.0)
_MAX_REFINEMENTS = 20
_PROX_TOLERANCE = 1e-14
_FEASIBILITY_TOLERANCE = 1e-8  # relative to the terms of the equations


class Minimizer(NamedTuple):
    """A map from ``(target, rho)`` to a minimiser, and the linear system that it solves."""

    apply: Callable[[np.ndarray, float], np.ndarray]
    system: PositiveSystem


class LinearSystemFunction(Function):
    """A function that is minimised, with a quadratic added, by solving a linear system."""

    @cached_property
    def curvature(self) -> float:
        """A typical eigenvalue of the Hessian, or zero."""
        return 0.0

    @abstractmethod
    def create_minimizer(self, M: LinearMap) -> Minimizer | None:
        """Prepare to minimise ``f(x) + rho/2 ‖Mx − target‖²``; None if `M` is unsupported."""

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        minimizer = self.create_minimizer(_IDENTITY)
        assert minimizer is not None
        for _ in range(_MAX_REFINEMENTS):
            x = minimizer.apply(np.asarray(v), 1 / step)
            if minimizer.system.relative_residual <= _PROX_TOLERANCE:
                break
        return x

    def __getstate__(self) -> dict[str, Any]:
        return {k: v.value if isinstance(v, LinearMap) else v for k, v in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in state.keys() & {"_A", "_P"}:
            matrix = state[name]  # releases up to 0.2.0 stored the LinearMap itself
            setattr(self, name, LinearMap(matrix.value if type(matrix) is LinearMap else matrix))


class Quadratic(LinearSystemFunction):
    """``½ xᴴPx + Re(qᴴx)``. With no arguments, the zero function.

    Parameters
    ----------
    P : array-like, sparse matrix, LinearOperator or float, default=0.0
        Symmetric (Hermitian) and positive semi-definite. A number is that times the identity.
    q : array-like or float, default=0.0
    """

    def __init__(self, P: Any = 0.0, q: ArrayLike = 0.0):
        self._P = LinearMap.from_argument(P, "P")
        self._q = _check_row_count(self._P, q, "P", "q")
        self.shape = self._q.shape or None
        _check_semidefinite(self._P)

    @cached_property
    def curvature(self) -> float:
        return self._P.mean_gram_eigenvalue**0.5

    def __call__(self, x: np.ndarray) -> float:
        return float(np.vdot(x, self._P @ np.asarray(x) / 2 + self._q).real)

    def create_minimizer(self, M: LinearMap) -> Minimizer:
        return _create_primal_minimizer(self._P, -self._q, M)

    def get_coefficients(self) -> tuple[LinearMap, np.ndarray]:
        """Return ``P`` and ``q``."""
        return self._P, self._q

    def compute_gradient(self, x: np.ndarray) -> np.ndarray:
        """Return ``Px + q``."""
        return self._P @ x + self._q


class LeastSquares(LinearSystemFunction):
    """``½‖Ax − b‖²``.

    Parameters
    ----------
    A : array-like, sparse matrix, LinearOperator or float
        A number is that times the identity, so ``LeastSquares(1, b)`` is ``½‖x − b‖²``.
    b : array-like
        A matrix makes ``x`` a matrix, with a column for each of its own.
    """

    def __init__(self, A: Any, b: ArrayLike):
        self._A = LinearMap.from_argument(A, "A")
        self._b = _check_row_count(self._A, b, "A", "b")
        self.shape = self._A.get_domain_shape(self._b.shape) or None

    @cached_property
    def curvature(self) -> float:
        return self._A.mean_gram_eigenvalue

    def __call__(self, x: np.ndarray) -> float:
        return float(np.linalg.norm(self._A @ np.asarray(x) - self._b)) ** 2 / 2

    def create_minimizer(self, M: LinearMap) -> Minimizer:
        A = self._A
        if A.shape and A.shape[0] < A.shape[1] and M.is_isometry:
            return _create_dual_minimizer(A, self._b, M, M.mean_gram_eigenvalue)
        return _create_primal_minimizer(GramMap(A), A.adjoint @ self._b, M)

    def get_coefficients(self) -> tuple[LinearMap, np.ndarray]:
        """Return ``A`` and ``b``."""
        return self._A, self._b

    def compute_gradient(self, x: np.ndarray) -> np.ndarray:
        """Return ``Aᴴ(Ax − b)``."""
        return self._A.adjoint @ (self._A @ x - self._b)


class AffineSet(LinearSystemFunction):
    """The constraint ``Ax = b``: zero where it holds, and infinite elsewhere.

    Parameters
    ----------
    A : array-like, sparse matrix or LinearOperator
        Its rows may be dependent, if the equations are consistent.
    b : array-like
    """

    def __init__(self, A: Any, b: ArrayLike):
        self._A = LinearMap.from_argument(A, "A")
        self._b = _check_row_count(self._A, b, "A", "b")
        self.shape = self._A.get_domain_shape(self._b.shape)
        residual_norm = np.linalg.norm(self._A @ self.prox(np.zeros(self.shape), 1.0) - self._b)
        if not residual_norm <= _FEASIBILITY_TOLERANCE * np.linalg.norm(self._b):
            raise ValueError(
                f"Ax = b has no solution, or A is too ill-conditioned: ‖Ax − b‖ is "
                f"{residual_norm:.1e}. To fit the equations approximately, use LeastSquares(A, b)."
            )

    def __call__(self, x: np.ndarray) -> float:
        scale = np.linalg.norm(self._b) + self._A.mean_gram_eigenvalue**0.5 * np.linalg.norm(x)
        residual_norm = np.linalg.norm(self._A @ np.asarray(x) - self._b)
        return 0.0 if residual_norm <= _FEASIBILITY_TOLERANCE * scale else np.inf

    def create_minimizer(self, M: LinearMap) -> Minimizer | None:
        return _create_dual_minimizer(self._A, self._b, M, 0.0) if M.is_isometry else None


def _create_primal_minimizer(P: LinearMap | GramMap, r: np.ndarray, M: LinearMap) -> Minimizer:
    """Minimise ``½ xᴴPx − Re(rᴴx) + rho/2 ‖Mx − target‖²`` by the normal equations."""
    system = PositiveSystem(P, LinearMap(M.mean_gram_eigenvalue) if M.is_isometry else GramMap(M))
    return Minimizer(lambda target, rho: system.solve(r + rho * (M.adjoint @ target), rho), system)


def _create_dual_minimizer(A: LinearMap, b: np.ndarray, M: LinearMap, weight: float) -> Minimizer:
    """Minimise ``½‖Ax − b‖² + weight · rho/2 ‖x − M⁺ target‖²``, with a system in ``AAᴴ``."""
    system = PositiveSystem(GramMap(A.adjoint), _IDENTITY)

    def compute_minimizer(target: np.ndarray, rho: float) -> np.ndarray:
        v = M.adjoint @ target / M.mean_gram_eigenvalue
        return v + A.adjoint @ system.solve(b - A @ v, weight * rho)

    return Minimizer(compute_minimizer, system)


def _check_row_count(M: LinearMap, values: ArrayLike, matrix_name: str, name: str) -> np.ndarray:
    """Return `values` as a vector or matrix with as many rows as `M`; broadcast a scalar."""
    array = check_finite_array(values, name)
    if not M.shape:
        return array
    if array.ndim > 2 or array.shape[:1] not in ((), M.shape[:1]):
        raise ValueError(
            f"{name} has shape {array.shape}, but it needs an entry, or a row, for each of the "
            f"{M.shape[0]} rows of {matrix_name}."
        )
    return array if array.ndim else np.full(M.shape[0], array)


def _check_semidefinite(P: LinearMap) -> None:
    """Raise if `P` is not Hermitian, or if a probe or a factorisation shows it to be indefinite."""
    if P.shape[:1] != P.shape[1:]:
        raise ValueError(f"P must be square; got shape {P.shape}.")
    size = P.shape[0] if P.shape else 1
    if P.is_dense:
        require_allocation(2 * size**2, f"A factor of P, of shape {P.shape},", "Pass a sparse P")
    u, v = np.sin(np.arange(1.0, 2 * size + 1) ** 2).reshape(2, size)  # pseudo-random probes
    Pu, Pv = P @ u, P @ v
    if abs(np.vdot(u, Pv) - np.vdot(Pu, v)) > 1e-6 * np.vdot(Pu, Pu).real ** 0.5:
        raise ValueError("P must be symmetric (Hermitian). Pass (P + P.conj().T) / 2.")
    if np.vdot(u, Pu).real < 0 or is_indefinite(P):
        raise ValueError(
            "P must be positive semi-definite. If rounding gave it negative eigenvalues, add a "
            "small multiple of the identity."
        )
