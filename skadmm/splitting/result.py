"""The result of the public solver, which a callback also receives."""

from dataclasses import dataclass, field

import numpy as np

from skadmm._pickling import set_public_module
from skadmm.solver import History, Trace


@dataclass(frozen=True, eq=False)
class Result:
    """A point reached by `solve` or `douglas_rachford`. Pass it as `warm_start` to resume.

    Attributes
    ----------
    x, z : ndarray
        The arguments of ``f`` and ``g``. Each has the exact structure that its own prox gives,
        such as zeros or bounds. The constraint between them holds to within the tolerance.
    multiplier : ndarray
        The dual variable ``y`` of the Lagrangian ``f(x) + g(z) + Re yᴴ(Ax + Bz − c)``.
    objective : float
        ``f(x) + g(z)``, or NaN if a function has only a prox.
    converged : bool
        Whether the stopping test was met.
    n_iter : int
        Iterations made in this call.
    primal_residual, dual_residual : float
        The norms that the stopping test bounds.
    rho : float
        The last penalty.
    history : History
        Relative residuals, rho and objective at each check. Empty in a callback.
    """

    x: np.ndarray = field(repr=False)
    z: np.ndarray = field(repr=False)
    multiplier: np.ndarray = field(repr=False)
    objective: float
    converged: bool
    n_iter: int
    primal_residual: float
    dual_residual: float
    rho: float
    history: History = field(repr=False, default_factory=History)


set_public_module(Result, "skadmm")


class ScaledTrace(Trace):
    """Records rho in the caller's units, given the value of the solver's ``rho = 1``."""

    rho_unit = 1.0

    def extend(self, rows: np.ndarray, iteration_count: int) -> None:
        rows[:, 3] *= self.rho_unit
        super().extend(rows, iteration_count)
