"""Scaled, over-relaxed ADMM for ``min f(x) + g(z)`` subject to ``Ax + Bz = c``.

Write ``a = Ax`` and ``b = c − Bz`` for the two sides of the constraint, and ``u`` for the
scaled multiplier. ADMM is then a map on the one array ``s = b + u``::

    a = left(2b − s, rho);   s += relaxation · (a − b);   b = right(s, rho)

which is also Douglas-Rachford splitting. Warm starts, changes of rho and acceleration all
act on ``s`` alone. `iterate_admm` is compiled when a kernel calls it with a named tuple of
arrays, and interpreted when Python calls it with any other object.
"""

from typing import Protocol

import numpy as np

from skadmm._jit import compiled_protocol, inner_kernel, kernel
from skadmm.solver.acceleration import Accelerator, advance_state
from skadmm.solver.vectors import combine

_TINY = np.finfo(np.float64).tiny


@compiled_protocol
class Splitting(Protocol):
    """The two minimisations, and the flat arrays of the iteration."""

    @property
    def state(self) -> np.ndarray:
        """``b + u``."""

    @property
    def target(self) -> np.ndarray:
        """The argument of the left block, which may overwrite it."""

    @property
    def a(self) -> np.ndarray:
        """The last result of the left block."""

    @property
    def b(self) -> np.ndarray:
        """The last result of the right block."""

    def minimize_left(self, rho: float) -> None:
        """Minimise ``f + rho/2 ‖a − target‖²``."""

    def minimize_right(self, rho: float) -> None:
        """Minimise ``g + rho/2 ‖b − state‖²``."""


@inner_kernel
def iterate_admm(
    splitting: Splitting,
    accelerator: Accelerator | None,
    rho: float,
    relaxation: float,
    count: int,
    max_count: int,
) -> int:
    """Make `count` iterations, from a `b` that is current; return how many were made.

    Residuals are meaningful only after a plain step. So the last step is never extrapolated, and
    if it only undoes an extrapolation, one more follows within `max_count`. On return, `target`
    holds the previous `b`.
    """
    iteration = 0
    while iteration < count:
        iteration += 1
        combine(2.0, splitting.b, -1.0, splitting.state, splitting.target)
        splitting.minimize_left(rho)
        combine(relaxation, splitting.a, -relaxation, splitting.b, splitting.target)
        if accelerator is None:
            combine(1.0, splitting.state, 1.0, splitting.target, splitting.state)
        elif not advance_state(accelerator, splitting.state, splitting.target, iteration < count):
            count += iteration == count < max_count
        if iteration == count:
            combine(1.0, splitting.b, 0.0, splitting.b, splitting.target)
        splitting.minimize_right(rho)
    return iteration


@kernel
def measure_residuals(
    state: np.ndarray, a: np.ndarray, b: np.ndarray, previous_b: np.ndarray
) -> tuple[float, float, float, float, float, float]:
    """Return the fields of `Residuals`."""
    primal = left = right = dual = multiplier = 0.0
    for j in range(len(state)):
        a_j, b_j = np.float64(a[j]), np.float64(b[j])
        primal += (a_j - b_j) * (a_j - b_j)
        left += a_j * a_j
        right += b_j * b_j
        dual += (b_j - previous_b[j]) * (b_j - previous_b[j])
        multiplier += (state[j] - b_j) * (state[j] - b_j)
    primal, scale = np.sqrt(primal), np.sqrt(left if left > right else right)
    dual, multiplier = np.sqrt(dual), np.sqrt(multiplier)
    relative_dual = dual / (multiplier + 1e-8 * dual + _TINY)
    return primal, scale, dual, multiplier, primal / (scale + _TINY), relative_dual
