"""The options and the mutable state of a resumable subproblem solver, as NumPy records.

A kernel cannot be interrupted, so it returns after `FLOP_BUDGET` operations and is called again.
"""

import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from skadmm._jit import inner_kernel
from skadmm.linalg.threads import raise_if_cancelled
from skadmm.solver import Settings, Trace
from skadmm.solver.history import create_history_buffer

FLOP_BUDGET = 3e8  # 10 to 100 ms
MIN_TOL = 1e-13  # a smaller relative gap is rounding

type Progress = Any  # an np.record of the dtype below, whose fields are attributes

_OPTIONS = [
    ("initial_rho", np.float64),  # zero lets the solver choose
    ("adaptive_rho", np.bool_),
    ("relaxation", np.float64),
    ("polish", np.bool_),
    ("tol", np.float64),  # of the subproblem's gap, relative to its objective
    ("accuracy", np.float64),  # of the optimality residual, relative to the subgradient
    ("resolution", np.float64),  # a correlation that counts as zero, if larger than its rounding
    ("min_iter", np.int64),
    ("max_iter", np.int64),
]
_STATE = [
    ("rho", np.float64),
    ("factored_rho", np.float64),  # zero if the factor is not that of ADMM
    ("has_polish_factor", np.bool_),
    ("factored_alpha", np.float64),  # that of the polish's factor
    ("iteration", np.int64),  # on this problem
    ("unreported_count", np.int64),  # of iterations since the kernel was called
    ("first_iteration", np.int64),  # on this working set
    ("next_adaptation", np.float64),
    ("next_polish", np.float64),
    ("is_polish_due", np.bool_),
    ("polish_failure_count", np.int64),  # while the gap was within tol
    ("loose_accuracy", np.float64),  # suffices while the working set is incomplete
    ("is_running", np.bool_),
    ("is_solved", np.bool_),
    ("origin_loss", np.float64),
    ("objective", np.float64),
    ("gap", np.float64),
    ("rounding", np.float64),  # of a correlation
    ("primal_residual", np.float64),
    ("dual_residual", np.float64),
    ("check_count", np.int64),
    ("problem_index", np.int64),
    ("is_started", np.bool_),
    ("column_count", np.int64),
    ("flops", np.float64),
    ("history_length", np.int64),
]
_DTYPE = np.dtype((np.record, np.dtype(_OPTIONS + _STATE, align=True)))
# Four times as fast as NumPy's conversion of a tuple. The padding is the state.
_FORMAT = "".join(np.dtype(kind).char for _, kind in _OPTIONS)
_pack = struct.Struct(f"{_FORMAT}{_DTYPE.itemsize - struct.calcsize(_FORMAT)}x").pack


def create_progress(
    settings: Settings, accuracy: float, resolution: float = 0.0, max_iter: int = 2**62
) -> Progress:
    """Return the record of a solver that has not started."""
    rho, adaptive_rho, relaxation, polish, tol, limit = settings[:6]
    options = rho or 0.0, adaptive_rho, relaxation, polish, tol, accuracy, resolution
    return np.frombuffer(
        bytearray(_pack(*options, settings.min_iter, min(limit, max_iter))), _DTYPE
    )[0]


class _Fields(SimpleNamespace):
    __getitem__ = object.__getattribute__


def convert_to_object(progress: Progress) -> Progress:
    """Return a copy for interpreted code, in which a record's attributes are very slow."""
    return _Fields(**{name: progress[name] for name, _ in _OPTIONS + _STATE})


def run_resumable(
    resume: Callable[..., bool], progress: Progress, trace: Trace | None, *arguments: Any
) -> None:
    """Call ``resume(*arguments, progress, history)`` for as long as it reports remaining work."""
    history = create_history_buffer(trace)
    while True:
        is_paused = resume(*arguments, progress, history)
        if trace:
            trace.extend(history[: progress["history_length"]], int(progress["unreported_count"]))
        if not is_paused:
            return
        progress.flops = progress.history_length = progress.unreported_count = 0
        raise_if_cancelled()


@inner_kernel
def count_iterations(progress: Progress, count: int, flops_per_iteration: float) -> None:
    """Add `count` ADMM iterations."""
    progress.iteration += count
    progress.unreported_count += count
    progress.flops += count * flops_per_iteration


@inner_kernel
def get_rho(progress: Progress) -> float:
    """Return the rho to report, even if a warm start has needed no ADMM iteration."""
    return progress.rho or progress.initial_rho or 1.0


@inner_kernel
def record_check(progress: Progress, is_polish: bool, history: np.ndarray) -> None:
    """Append a row of `History` to the buffer, unless that has no rows."""
    if len(history):
        row = history[progress.history_length]
        row[0] = progress.unreported_count
        row[1], row[2] = progress.primal_residual, progress.dual_residual
        row[3] = get_rho(progress)
        row[4] = progress.objective
        row[5] = progress.gap
        row[6] = is_polish
        progress.history_length += 1


@inner_kernel
def is_budget_spent(progress: Progress, history: np.ndarray) -> bool:
    """Tell whether the kernel must return to Python before its next check."""
    return progress.flops > FLOP_BUDGET or 0 < len(history) <= progress.history_length + 1
