"""The result of an image or signal problem."""

from typing import NamedTuple

import numpy as np

from skadmm.solver import History, Trace


class Restoration(NamedTuple):
    """A restored image or signal, with its weight and convergence record.

    Attributes
    ----------
    values : ndarray, Series or DataFrame
        What the function returns without ``full_output``.
    weight : float
        The weight that was given or chosen.
    objective : float
    dual_gap : float
        An upper bound on the objective's distance from the optimum.
    converged : bool
        Whether `tol` was met.
    n_iter : int
        The number of ADMM iterations.
    rho : float
        The last ADMM penalty.
    history : History
        Residuals, rho, objective and gap at each convergence check.
    """

    values: np.ndarray
    weight: float
    objective: float
    dual_gap: float
    converged: bool
    n_iter: int
    rho: float
    history: History


def finish_result(
    values: np.ndarray, weight: float, certificate: tuple, rho: float, trace: Trace
) -> Restoration:
    """Finish `trace`, and return the result. `certificate` is (objective, gap, converged)."""
    trace.finish(*certificate)
    record = *certificate, trace.iteration_count, rho, trace.get_history()
    return Restoration._make([values, float(weight), *record])


def make_exact_result(values: np.ndarray, weight: float, objective: float) -> Restoration:
    """Return the result for a closed-form solution."""
    return finish_result(values, weight, (objective, 0.0, True), np.nan, Trace())
