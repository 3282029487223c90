"""The interpreted driver of `iterate_admm`, for blocks that are ordinary functions of arrays.

It schedules the convergence checks and the changes of rho.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skadmm.solver.acceleration import create_accelerator
from skadmm.solver.history import Residuals, Trace
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.rho_rule import ADAPTATION_SPACING, clip_rho, propose_rho
from skadmm.solver.settings import Settings

#: ``block(target, rho)`` minimises its function plus ``rho/2 ‖side − target‖²`` and returns the
#: minimiser and its side. The left block may overwrite its target, and the right block its own
#: previous result.
type Block = Callable[[np.ndarray, float], tuple[Any, np.ndarray]]


class Iterate(NamedTuple):
    """The loop's variables at a check. Later iterations overwrite the arrays."""

    iteration: int  # within this run
    x: Any
    a: np.ndarray
    z: Any
    b: np.ndarray
    state: np.ndarray  # with `rho`, the warm start for another run
    rho: float
    residuals: Residuals
    is_last: bool  # `iteration` has reached max_iter
    scratch: np.ndarray  # like `state`; the check may overwrite it

    @property
    def multiplier(self) -> np.ndarray:
        """The unscaled dual variable, ``rho · u``."""
        return self.rho * (self.state - self.b)


class CheckResult(NamedTuple):
    """The result of a model's convergence check."""

    objective: float
    should_stop: bool
    rho_factor: float | None = None  # overrides residual balancing
    gap: float = np.nan


type ConvergenceCheck = Callable[[Iterate], CheckResult]


class _BlockSplitting:
    """The `Splitting` of two blocks: flat real views of arrays of any shape, real or complex."""

    def __init__(self, left: Block, right: Block, state: np.ndarray):
        self._left, self._right, self._shaped_state = left, right, state
        self.state = state.reshape(-1, copy=False).view(state.real.dtype)
        self.shaped_target = np.empty_like(state)
        self._second_target: np.ndarray | None = None
        self.target = self._flatten(self.shaped_target)

    def _flatten(self, array: np.ndarray) -> np.ndarray:
        return array.astype(self._shaped_state.dtype, copy=False).ravel().view(self.state.dtype)

    def minimize_left(self, rho: float) -> None:
        self.left_result = self.a = None  # frees them first: they may be very large
        self.left_result = self._left(self.shaped_target, rho)
        self.a = self._flatten(self.left_result[1])
        if np.may_share_memory(self.a, self.target):  # the loop needs both, so swap buffers
            buffer, self._second_target = self._second_target, self.shaped_target
            self.shaped_target = np.empty_like(self.shaped_target) if buffer is None else buffer
            self.target = self._flatten(self.shaped_target)

    def minimize_right(self, rho: float) -> None:
        self.right_result = self.b = None
        self.right_result = self._right(self._shaped_state, rho)
        self.b = self._flatten(self.right_result[1])


def run_admm(
    left: Block,
    right: Block,
    state: np.ndarray,
    rho: float,
    check: ConvergenceCheck,
    settings: Settings,
    trace: Trace,
) -> Iterate:
    """Iterate until `check` stops the run, or for `settings.max_iter` iterations.

    `state` is the initial ``b + u``: C-contiguous, real or complex, of any shape. It is
    overwritten. `check` is also called at the last iteration, and its last `Iterate` is returned.
    """
    splitting: Any = _BlockSplitting(left, right, state)
    flat_state, accelerator = splitting.state, None
    if settings.anderson:
        accelerator = create_accelerator(settings.anderson, flat_state.size, flat_state.dtype)
    splitting.minimize_right(rho)
    iteration, next_adaptation = 0, 0.0

    while True:
        remaining = settings.max_iter - iteration
        count = min(max(iteration // 4, settings.min_interval), settings.max_interval, remaining)
        count = iterate_admm(splitting, accelerator, rho, settings.relaxation, count, remaining)
        iteration += count
        trace.iteration_count += count
        norms = measure_residuals(flat_state, splitting.a, splitting.b, splitting.target)
        iterate = Iterate._make((
            iteration, *splitting.left_result, *splitting.right_result, state, rho,
            Residuals(*norms), count == remaining, splitting.shaped_target,
        ))  # fmt: skip
        result = check(iterate)
        trace.record_check(iterate.residuals, rho, result.objective, result.gap)
        if result.should_stop or iterate.is_last:
            return iterate
        del iterate

        if settings.adaptive_rho and iteration >= next_adaptation:
            next_adaptation, previous_rho = ADAPTATION_SPACING * iteration, rho
            if result.rho_factor is None:
                rho = float(propose_rho(rho, norms, iteration, settings.relaxation))
            else:
                rho = float(clip_rho(rho * result.rho_factor))
            if rho != previous_rho:  # keep b and the unscaled multiplier
                flat_state -= splitting.b
                flat_state *= previous_rho / rho
                flat_state += splitting.b
                if accelerator is not None:
                    accelerator.status["count"] = 0
