"""The interface of the image problems, and their mixed-precision ADMM driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skadmm.functions.pixel_norm import PixelNorm
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.result import Restoration, finish_result
from skadmm.solver import CheckResult, Iterate, Settings, Trace, clip_rho, run_admm
from skadmm.solver.vectors import dot

# Single precision halves the time and the memory, and its gaps are accurate to about 1e-6.
_FLOAT32_MIN_TOL = 2e-5
_FLOAT32_MIN_WEIGHT = 1e-5  # a smaller weight changes the image by about the rounding error
_FLOAT32_MAX_ITER = 2000  # beyond this, rounding error may be what prevents convergence
_ROUNDING = 8 * np.finfo(np.float64).eps


class GapEstimate(NamedTuple):
    """An iterate's objective, its duality gap, and the proposed factor on rho."""

    objective: float
    gap: float
    rho_factor: float | None


class ImageProblem(ABC):
    """The two ADMM updates and the duality gap, for data of about unit scale.

    Images have the shape ``(n_channels, *grid)``. A *field* has one more leading axis, for the
    components of ``Du``. The updates return the buffers `_a` and `_b`, of the state's shape.
    """

    scale = 1.0  # of ``Ku``, if the state holds it

    def __init__(self, loss: DataTerm, norm: PixelNorm, state_shape: tuple[int, ...]):
        self.loss, self.data, self.norm, self._state_shape = loss, loss.data, norm, state_shape
        self._a, self._b = self._allocate_state(), self._allocate_state()

    def _allocate_state(self) -> np.ndarray:
        return np.empty(self._state_shape, self.data.dtype)

    @abstractmethod
    def initialize_state(self) -> tuple[np.ndarray, float]:
        """Return the initial state and rho."""

    @abstractmethod
    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the image ``u`` of the x-step, and its side of the constraint."""

    def update_z(self, state: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
        """Apply the prox of the penalty."""
        return None, self.norm.apply_prox(state, 1 / rho, self._b)

    @abstractmethod
    def estimate_gap(self, iterate: Iterate, tol: float) -> GapEstimate:
        """Bound the suboptimality of ``iterate.x``."""

    def adapt_scale(self, iterate: Iterate) -> None:  # noqa: B027
        """Update `scale`, and the state with it, after `estimate_gap`."""


def solve_image(
    build_problem: Callable[[type[np.floating]], ImageProblem], weight: float, settings: Settings
) -> Restoration:
    """Solve ``build_problem(dtype)``, in float32 if ``settings.tol`` and `weight` allow it."""
    trace = Trace(settings.verbose)
    uses_float32 = settings.tol >= _FLOAT32_MIN_TOL and weight >= _FLOAT32_MIN_WEIGHT
    problem = build_problem(np.float32 if uses_float32 else np.float64)
    state, rho = problem.initialize_state()
    estimate, converged = GapEstimate(np.inf, np.inf, None), False
    tol = max(settings.tol, MIN_TOL)
    rounding_error = _ROUNDING * (min(weight, 1) + _ROUNDING) * problem.data.size

    def check_termination(iterate: Iterate) -> CheckResult:
        nonlocal estimate, converged
        estimate = problem.estimate_gap(iterate, tol)
        converged = bool(estimate.gap <= tol * estimate.objective + rounding_error < np.inf)
        should_stop, gap = converged and settings.tol > 0, max(estimate.gap, 0.0)
        if settings.adaptive_rho:
            problem.adapt_scale(iterate)
        return CheckResult(estimate.objective, should_stop, estimate.rho_factor, gap)

    def run_until(state: np.ndarray, rho: float, max_iter: int) -> Iterate:
        remaining_count = min(max_iter, settings.max_iter) - trace.iteration_count
        run_settings = settings._replace(max_iter=remaining_count)
        updates = problem.update_x, problem.update_z
        return run_admm(*updates, state, rho, check_termination, run_settings, trace)

    if settings.rho is not None:
        rho = clip_rho(settings.rho)
    iterate = run_until(state, rho, _FLOAT32_MAX_ITER if uses_float32 else settings.max_iter)
    if not converged and trace.iteration_count < settings.max_iter:
        scale, problem = problem.scale, build_problem(np.float64)
        problem.scale = scale
        iterate = run_until(iterate.state.astype(np.float64), iterate.rho, settings.max_iter)
    certificate = estimate.objective, max(estimate.gap, 0.0), converged
    return finish_result(iterate.x, weight, certificate, iterate.rho, trace)


def compute_inner_product(a: np.ndarray, b: np.ndarray) -> float:
    """Return the inner product of two real arrays, summed in double precision."""
    return dot(a.reshape(-1), b.reshape(-1))
