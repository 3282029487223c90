"""The base class of the estimators that use alternating minimisation."""

import warnings
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skadmm.estimators.base import ADMMEstimator
from skadmm.estimators.constructor import SolverParameters, define_parameters
from skadmm.estimators.parameters import RULES, Rule
from skadmm.problems.matrix.alternating import STOPPING_WINDOW, AlternatingResult
from skadmm.solver import Settings, Trace

ALTERNATING_RULES: dict[str, Rule] = {
    **RULES,
    "random_state": Rule(
        lambda v: (
            isinstance(v, np.random.RandomState)
            or (isinstance(v, Integral) and 0 <= int(v) < 2**32)
        ),
        "an integer in [0, 2**32), a numpy.random.RandomState",
    ).allow_choices(None),
}


@define_parameters
class AlternatingEstimator(SolverParameters, ADMMEstimator):
    """An estimator whose `tol` and `max_iter` count sweeps over two factors."""

    _: KW_ONLY
    random_state: Any = None
    tol: float = 1e-4
    max_iter: int = 1000

    def _store_diagnostics(self, result: AlternatingResult) -> None:
        self.n_iter_, self.converged_ = result.sweep_count, result.converged
        self.objective_, self.history_ = result.sweep.objective, result.history
        self.rho_ = float(result.history.rho[-1])
        trace = Trace(self.verbose)
        trace.iteration_count = result.sweep_count
        trace.finish(self.objective_, np.nan, result.converged)

    def _warn_unconverged(self, result: AlternatingResult, settings: Settings) -> None:
        if result.converged or settings.tol == 0:
            return
        if not result.sweep.converged:
            reason = 'its last subproblem is unsolved. Set rho="auto" and adaptive_rho=True'
        elif result.sweep_count <= STOPPING_WINDOW:
            reason = f"the stopping test needs at least {STOPPING_WINDOW + 1}. Raise max_iter"
        else:
            reason = (
                f"the relative decrease per sweep is {result.relative_decrease:.1e}, "
                f"against tol={settings.tol:g}. Raise max_iter or tol"
            )
        warnings.warn(
            f"{type(self).__name__} did not converge in {result.sweep_count} sweeps: {reason}.",
            ConvergenceWarning,
            stacklevel=3,
        )
