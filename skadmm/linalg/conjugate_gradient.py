"""Preconditioned conjugate gradients."""

from collections.abc import Callable

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]


def solve_by_cg(
    operator: Operator,
    rhs: np.ndarray,
    tolerance: float,
    max_steps: int,
    preconditioner: Operator | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve ``operator(x) = rhs`` from zero, until the residual's norm is within `tolerance`.

    Unlike SciPy's, it returns the residual with the solution. ADMM takes two or three steps
    an iteration, so one more product to recompute the residual would add a third to the cost.
    """
    solution, residual = np.zeros(rhs.shape, rhs.dtype), rhs.copy()
    direction, previous_inner_product = solution, np.inf
    for _ in range(max_steps):
        inner_product = np.vdot(residual, residual).real
        if inner_product <= tolerance**2:
            break
        preconditioned = residual
        if preconditioner is not None:
            preconditioned = preconditioner(residual)
            inner_product = np.vdot(residual, preconditioned).real
        direction = inner_product / previous_inner_product * direction
        direction += preconditioned
        image = operator(direction)
        curvature = np.vdot(direction, image).real
        if not curvature > 0:  # the operator is singular along direction
            break
        step_size, previous_inner_product = inner_product / curvature, inner_product
        solution += step_size * direction
        residual -= step_size * image
    return solution, residual
