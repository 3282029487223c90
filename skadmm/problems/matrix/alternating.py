"""Alternating minimisation of an objective that is convex in each of two factors.

A *sweep* minimises over the first factor and then over the second, each by ADMM. This module
repeats sweeps, accelerates them by extrapolation, and tests for termination.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skadmm.solver import History, Residuals, Settings, Trace

STOPPING_WINDOW = 3  # sweeps over which the decrease of the objective is averaged
_MOMENTUM, _MOMENTUM_GROWTH, _MAX_MOMENTUM = 0.5, 1.15, 0.95
_RESTART_SWEEPS, _MIN_RESTART_DECREASE = 4, 10  # the decrease is in units of tol
_SUBPROBLEM_MAX_ITER = 10_000

#: Called with the amount of work that has just been finished.
type ProgressCallback = Callable[[float], object]
type Factors = tuple[Any, np.ndarray]


class Sweep(NamedTuple):
    """Both factors after a sweep."""

    first: Any
    second: np.ndarray
    objective: float
    converged: bool  # whether both convex subproblems met their tolerance
    residuals: Residuals  # of the subproblem in the second factor, as is rho
    rho: float


class AlternatingResult(NamedTuple):
    """The last accepted sweep, and the convergence diagnostics."""

    sweep: Sweep
    sweep_count: int
    relative_decrease: float  # of the objective per sweep, averaged over the window
    converged: bool
    history: History


def get_subproblem_settings(settings: Settings) -> Settings:
    """Return the settings of the convex subproblems, given those that count sweeps."""
    tol = min(settings.tol or 1.0, 1e-3) / 10
    return settings._replace(tol=tol, max_iter=_SUBPROBLEM_MAX_ITER, verbose=0)


def minimize_alternating(
    run_sweep: Callable[[Any, np.ndarray], Sweep],
    initial_factors: Factors,
    settings: Settings,
    *,
    extrapolate: bool = True,
    window: int = STOPPING_WINDOW,
    propose_restart: Callable[[Sweep], Factors | None] = lambda _: None,
) -> AlternatingResult:
    """Sweep until the relative decrease of the objective per sweep is at most ``settings.tol``.

    Parameters
    ----------
    run_sweep : callable
        Runs one sweep from the two factors, without modifying them.
    extrapolate : bool
        Add momentum to the second factor, and reject a sweep that increases the objective.
    window : int
        The number of sweeps over which the decrease is averaged.
    propose_restart : callable
        Called at a stationary point. The factors that it returns are accepted if a few sweeps
        from them decrease the objective.
    """
    trace, momentum, tol = Trace(), _MOMENTUM, settings.tol

    def record_sweep(sweep: Sweep) -> None:
        trace.iteration_count += 1
        trace.record_check(sweep.residuals, sweep.rho, sweep.objective)

    current = run_sweep(*initial_factors)
    objectives, previous = [current.objective], current.second
    record_sweep(current)
    while True:
        recent = objectives[-1 - window :]
        decrease = (recent[0] - recent[-1]) / max(len(recent) - 1, 1) / (recent[-1] or 1.0)
        is_stationary = len(recent) > window and decrease <= tol and tol > 0
        remaining = settings.max_iter - trace.iteration_count
        if is_stationary and remaining > _RESTART_SWEEPS and (factors := propose_restart(current)):
            for _ in range(_RESTART_SWEEPS):
                trial = run_sweep(*factors)
                factors = trial.first, trial.second
                record_sweep(current)
            if trial.objective < (1 - _MIN_RESTART_DECREASE * tol) * current.objective:
                current, previous, objectives = trial, trial.second, [trial.objective]
                continue
        if is_stationary or not remaining:
            converged = is_stationary and current.converged
            history = trace.get_history()
            return AlternatingResult(current, trace.iteration_count, decrease, converged, history)

        start = current.second
        if uses_momentum := extrapolate and previous is not start:
            start = start + momentum * (start - previous)
        trial, previous = run_sweep(current.first, start), current.second
        if not uses_momentum or trial.objective <= current.objective:
            current, momentum = trial, min(_MOMENTUM_GROWTH * momentum, _MAX_MOMENTUM)
            objectives.append(current.objective)
        else:
            momentum /= 1.5
        record_sweep(current)
