"""The record of a fit, kept across all the runs of the loop that it takes."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from skadmm._pickling import set_public_module

_BUFFER_LENGTH, _FIELD_COUNT = 64, 7
_NO_BUFFER = np.empty((0, _FIELD_COUNT))
_LINE = "iteration {:6.0f}  primal {:.2e}  dual {:.2e}  rho {:.2e}  objective {:.10g}"


class Residuals(NamedTuple):
    """Norms after one iteration, in the space of the constraint.

    The dual norms are those of the scaled form: multiply by rho for the textbook's.
    """

    primal: float  # ‖a − b‖
    primal_scale: float  # max(‖a‖, ‖b‖)
    dual: float  # ‖b − previous b‖
    dual_scale: float  # ‖u‖
    relative_primal: float  # free of units
    relative_dual: float  # likewise, and finite where the multiplier vanishes


class History(Bunch):
    """Arrays with one entry for each convergence check, as keys and as attributes.

    Attributes
    ----------
    iteration : ndarray of int
        ADMM iterations made so far.
    primal_residual, dual_residual : ndarray
        Residual norms, relative to the size of the iterate and of the multiplier.
    rho : ndarray
        The ADMM penalty.
    objective : ndarray
        The objective at the iterate.
    dual_gap : ndarray
        The duality gap; NaN if the check computed none. While a linear model is on a working set
        or a Newton step, both are those of that subproblem. Its last entry is that of the fit.
    polished : ndarray of bool
        Whether the entry follows a polish, and so repeats the last residuals.
    """


set_public_module(History, "skadmm")


class Trace:
    """Count iterations and collect a `History`; print each check if `verbose`."""

    def __init__(self, verbose: int = 0) -> None:
        self.iteration_count = 0
        self._verbose = verbose
        self._blocks: list[np.ndarray] = []

    def record_check(
        self, residuals: Residuals, rho: float, objective: float, gap: float = np.nan
    ) -> None:
        """Append a check made at the current iteration count."""
        primal, dual = residuals.relative_primal, residuals.relative_dual
        self.extend(np.array([[0, primal, dual, rho, objective, gap, 0]]), 0)

    def extend(self, rows: np.ndarray, iteration_count: int) -> None:
        """Append checks whose iterations count from the current one; then advance that."""
        if len(rows):
            self._blocks.append(rows := rows.copy())
            if self.iteration_count:
                rows[:, 0] += self.iteration_count
        self.iteration_count += iteration_count
        for *values, gap, is_polish in rows if self._verbose else ():
            print(_LINE.format(*values) + _format_gap(gap) + ("  polish" if is_polish else ""))

    def append_trace(self, other: Trace) -> None:
        """Append the checks of a problem that another thread solved."""
        self.extend(np.concatenate(other._blocks or [_NO_BUFFER]), other.iteration_count)

    def amend_last_check(self, objective: float, gap: float | None = np.nan) -> None:
        """Replace the estimates of the last check by values computed from the data."""
        if self._blocks:
            row = self._blocks[-1][-1]
            row[4], row[5] = objective, row[5] if gap is None else gap

    def finish(self, objective: float, gap: float, is_converged: bool) -> None:
        """Record the final objective and gap, and print the status if `verbose`."""
        self.amend_last_check(objective, gap)
        if self._verbose:
            status = "converged" if is_converged else "not converged"
            summary = f"{self.iteration_count} iterations  objective {objective:.10g}"
            print(f"{summary}{_format_gap(gap)}  {status}")

    def get_history(self) -> History:
        """Return the checks so far."""
        blocks = self._blocks or [_NO_BUFFER]
        table = (blocks[0] if len(blocks) == 1 else np.concatenate(blocks)).T.copy()
        return History(
            iteration=table[0].astype(int),
            primal_residual=table[1],
            dual_residual=table[2],
            rho=table[3],
            objective=table[4],
            dual_gap=table[5],
            polished=table[6].astype(bool),
        )


def _format_gap(gap: float) -> str:
    return "" if np.isnan(gap) else f"  gap {gap:.2e}"


def create_history_buffer(trace: Trace | None) -> np.ndarray:
    """Return space for the checks of one call to a kernel; none if there is no `trace`."""
    return np.empty((_BUFFER_LENGTH, _FIELD_COUNT)) if trace else _NO_BUFFER
