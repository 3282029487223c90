"""What the solvers require of a linear system, and conjugate gradients."""

from typing import Protocol

import numpy as np

from skadmm._jit import compiled_protocol, inner_kernel
from skadmm.solver.vectors import combine, copy, dot, fill


@compiled_protocol
class System(Protocol):
    """``H + DᵀWD``. Where ``D`` is the identity, an infinite weight fixes its variable at zero."""

    def multiply_hessian(self, vector: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to ``H vector``."""

    def factor_system(self, weights: np.ndarray) -> None:
        """Set the diagonal of ``W``."""

    def solve_system(self, vector: np.ndarray) -> None:
        """Solve in place. An iterative system only improves on its previous solution."""

    def precondition_system(self, vector: np.ndarray) -> None:
        """Apply a positive definite approximation of the inverse, in place."""


@compiled_protocol
class Operator(Protocol):
    """A positive semi-definite matrix with a preconditioner."""

    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to the product with `vector`."""

    def apply_preconditioner(self, vector: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to an approximate solution for `vector`."""


@inner_kernel
def solve_by_conjugate_gradients(
    operator: Operator,
    residual: np.ndarray,
    solution: np.ndarray,
    direction: np.ndarray,
    image: np.ndarray,
    reduction: float,
    max_steps: int,
) -> int:
    """Solve from zero until `residual`, initially the right side, has shrunk by `reduction`.

    Return the number of steps. `direction` and `image` are scratch space.
    """
    fill(0.0, solution)
    operator.apply_preconditioner(residual, image)
    copy(image, direction)
    alignment = dot(residual, image)
    goal, step_count = reduction * reduction * alignment, 0
    while step_count < max_steps and alignment > goal:
        operator.apply_operator(direction, image)
        curvature = dot(direction, image)
        if not curvature > 0:  # the operator is singular along the remaining residual
            break
        combine(1.0, solution, alignment / curvature, direction, solution)
        combine(1.0, residual, -alignment / curvature, image, residual)
        operator.apply_preconditioner(residual, image)
        previous, alignment = alignment, dot(residual, image)
        combine(1.0, image, alignment / previous, direction, direction)
        step_count += 1
    return step_count
