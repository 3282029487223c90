"""``H + DᵀWD`` by conjugate gradients, for a Hessian that is known by its products."""

from collections.abc import Callable

import numpy as np

from skadmm.linalg.csr import Csr
from skadmm.linalg.rows import RowMatrix
from skadmm.linalg.systems.base import solve_by_conjugate_gradients
from skadmm.linalg.systems.low_rank import LowRankSystem

_MAX_STEPS = 200


class IterativeSystem:
    """``H + W``, preconditioned by its diagonal.

    Successive x-steps of ADMM have similar right sides. So a solve continues from the last one,
    and only reduces the residual by a constant factor.

    Attributes
    ----------
    product_count : int
    """

    _reduction = 0.7

    def __init__(self, multiply: Callable[[np.ndarray], np.ndarray], size: int):
        self._multiply, self.product_count = multiply, 0
        self._solution, self._image, self._step, direction, image = np.zeros((5, size))
        self._scratch = direction, image

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        self.product_count += 1
        out[:] = self._multiply(vector)

    def factor_system(self, weights: np.ndarray) -> None:
        self._weights, self._inverse_diagonal = weights.copy(), 1 / (1 + weights)
        self.restart()

    def restart(self) -> None:
        """Forget the last solution."""
        self._solution[:] = self._image[:] = 0

    def solve_system(self, vector: np.ndarray) -> None:
        residual = vector - self._image
        solve_by_conjugate_gradients(
            self, residual, self._step, *self._scratch, self._reduction, _MAX_STEPS
        )
        np.subtract(vector, residual, out=self._image)
        vector[:] = np.add(self._solution, self._step, out=self._solution)

    def precondition_system(self, vector: np.ndarray) -> None:
        vector *= self._inverse_diagonal

    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        self.multiply_hessian(vector, out)
        out += self._weights * vector

    def apply_preconditioner(self, vector: np.ndarray, out: np.ndarray) -> None:
        np.multiply(vector, self._inverse_diagonal, out=out)


class IterativeSampleSystem(IterativeSystem):
    """``DᵀWD`` alone, preconditioned by its diagonal. The rows of ``D`` include a ridge's."""

    _reduction = 0.3

    def __init__(self, rows: RowMatrix):
        super().__init__(np.zeros_like, rows.sparse.width)
        self._rows, self._squares = rows, rows.map_entries(np.square)

    def factor_system(self, weights: np.ndarray) -> None:
        self._weights = weights.copy()
        self._inverse_diagonal = 1 / (self._squares.correlate(weights) + 1e-300)
        self.restart()

    def precondition_system(self, vector: np.ndarray) -> None:
        solve_by_conjugate_gradients(self, vector.copy(), vector, *self._scratch, 0.1, _MAX_STEPS)

    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._rows.sparse.multiply_gram(self._weights, vector[None])[0]
        dense = self._rows.dense
        out += (self._weights[len(self._weights) - len(dense) :] * (dense @ vector)) @ dense


class IterativeRowSystem(IterativeSystem):
    """``H + DᵀWD``, preconditioned by ``I + DᵀWD``."""

    _reduction = 0.1

    def __init__(self, multiply: Callable[[np.ndarray], np.ndarray], rows: RowMatrix):
        size = rows.sparse.width
        super().__init__(multiply, size)
        identity = Csr.create_selection(np.arange(size), size)
        self._rows, self._preconditioner = rows, LowRankSystem(rows, identity)

    def factor_system(self, weights: np.ndarray) -> None:
        self._weights = weights.copy()
        self._preconditioner.factor_system(weights)
        self.restart()

    def precondition_system(self, vector: np.ndarray) -> None:
        solve_by_conjugate_gradients(self, vector.copy(), vector, *self._scratch, 1e-5, _MAX_STEPS)

    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        self.multiply_hessian(vector, out)
        out += self._rows.correlate(self._weights * self._rows.multiply(vector)) + 1e-12 * vector

    def apply_preconditioner(self, vector: np.ndarray, out: np.ndarray) -> None:
        out[:] = vector
        self._preconditioner.solve_system(out)
