"""One of the two minimisations of an ADMM iteration."""

from functools import cached_property
from typing import Any

import numpy as np

from skadmm.functions.quadratic import LeastSquares, LinearSystemFunction, Minimizer, Quadratic
from skadmm.linalg.linear_map import LinearMap
from skadmm.splitting.scaling import compute_rowwise_prox, pool_row_norms


class Subproblem:
    """Minimises ``function(v) + rho/2 ‖Mv − target‖²``, for ``M = matrix``, or else `default`.

    `names` are those of the function, the matrix and the variable in error messages.
    """

    def __init__(self, function: Any, matrix: Any, default: float, names: tuple[str, str, str]):
        self._name, self._matrix_name, self._variable_name = names
        if isinstance(function, type) or not callable(getattr(function, "prox", None)):
            raise TypeError(
                f"{self._name} must be an object with a method prox(v, step), such as "
                f"skadmm.functions.L1(0.1); got {function!r}."
            )
        self.function = function
        self.map = (
            LinearMap(default) if matrix is None else LinearMap.from_argument(matrix, names[1])
        )
        #: M, if it is a scalar or, after `scale_rows`, the diagonal of one; otherwise None.
        self.diagonal: Any = None if self.map.shape else self.map.value

    @cached_property
    def _minimizer(self) -> Minimizer | None:
        if isinstance(self.function, LinearSystemFunction):
            return self.function.create_minimizer(self.map)
        return None

    @property
    def balanced_rho(self) -> float:
        """The rho at which the penalty has the curvature of the function; zero if unknown."""
        if isinstance(self.function, LinearSystemFunction) and self.map.mean_gram_eigenvalue > 0:
            return self.function.curvature / self.map.mean_gram_eigenvalue
        return 0.0

    @property
    def relative_residual(self) -> float:
        """The relative residual of the last linear solve, or zero if there is none."""
        return self._minimizer.system.relative_residual if self._minimizer else 0.0

    def get_constraint_shapes(self) -> dict[str, tuple[int, ...]]:
        """Map the function's name to the shape that it implies for the constraint, if any."""
        shape = getattr(self.function, "shape", None)
        return {self._name: self.get_image_shape(tuple(shape), self._name)} if shape else {}

    def get_image_shape(self, shape: tuple[int, ...], source: str) -> tuple[int, ...]:
        """Return the shape of ``Mv``, where the argument `source` implies ``v.shape == shape``."""
        if not self.map.shape:
            return shape
        if shape[:1] != self.map.shape[1:] or len(shape) > 2:
            raise ValueError(
                f"{source} implies {self._variable_name}.shape == {shape}, but {self._matrix_name} "
                f"needs a vector of length {self.map.shape[1]}, or a matrix with that many rows."
            )
        return self.map.shape[:1] + shape[1:]

    def pool_row_norms(self, norms: np.ndarray) -> np.ndarray:
        """Return `norms`, made equal across the rows that must share one scale."""
        if isinstance(self.function, Quadratic | LeastSquares):
            return norms
        return pool_row_norms(None if self.diagonal is None else self.function, norms)

    def scale_rows(self, scales: np.ndarray) -> None:
        """Multiply ``M`` by `scales`, which broadcast against the constraint."""
        self.map = self.map.scale_rows(scales.ravel())
        self.diagonal = None if self.diagonal is None else self.diagonal * scales

    def evaluate_function(self, v: np.ndarray) -> float:
        """Return the function's value, or NaN if it has only a prox."""
        return float(np.real(self.function(v))) if callable(self.function) else np.nan

    def minimize(self, target: np.ndarray, rho: float) -> np.ndarray:
        """Return the minimiser, without modifying `target`."""
        if self._minimizer:
            return self._minimizer.apply(target, rho)
        return self.minimize_by_prox(target, rho)

    def minimize_by_prox(self, target: np.ndarray, rho: float) -> np.ndarray:
        """Return the minimiser for an ``M`` that is diagonal or a multiple of an isometry."""
        if np.ndim(self.diagonal):
            v = target / self.diagonal
            minimizer = compute_rowwise_prox(self.function, v, 1 / (rho * abs(self.diagonal) ** 2))
        elif self.map.is_isometry:
            eigenvalue = self.map.mean_gram_eigenvalue
            v = self.map.adjoint @ target / eigenvalue
            # Copy, since a prox may return a buffer that it overwrites later.
            minimizer = np.array(self.function.prox(v, 1 / (rho * eigenvalue)))
        else:
            raise ValueError(self._format_matrix_error())
        if minimizer.shape != v.shape:
            raise ValueError(
                f"{self._name}.prox must return an array of its argument's shape, {v.shape}; "
                f"got shape {minimizer.shape}."
            )
        return minimizer

    def _format_matrix_error(self) -> str:
        f, M, v = self._name, self._matrix_name, self._variable_name
        return (
            f"ADMM must minimise {f}({v}) + rho/2 ‖{M}{v} − t‖². The prox of {f} "
            f"({type(self.function).__name__}) does that only if {M} has orthogonal columns of "
            f"equal norm, and this {M} does not. Pair the matrix with a Quadratic or "
            "LeastSquares: solve(LeastSquares(...), g, A=M) minimises f(x) + g(Mx) for any g. "
            "If neither function is quadratic, stack them: solve(Quadratic(), "
            "Stacked([(f, n), (g, m)]), A=vstack([identity, M])), for M of shape (m, n)."
        )
