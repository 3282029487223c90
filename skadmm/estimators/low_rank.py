"""The base class of the estimators that minimise a nuclear norm."""

from typing import Any, ClassVar

import numpy as np

from skadmm.estimators.base import Transformer, warn_unconverged
from skadmm.estimators.constructor import SolverParameters, define_parameters
from skadmm.estimators.parameters import FLAG, RULES, make_number_rule
from skadmm.solver import Settings, Trace


@define_parameters
class LowRankTransformer(SolverParameters, Transformer):
    """A transformer of a dense matrix in which NaN marks a missing entry."""

    _rules: ClassVar = {
        **RULES,
        "alpha": make_number_rule(0, strict=True).allow_choices("auto"),
        "center": FLAG,
    }

    alpha: float | str = "auto"
    polish: ClassVar[bool] = True  # type: ignore[misc]

    def _store_solution(self, solution: Any, trace: Trace, settings: Settings) -> None:
        """Set the rank and the solver's attributes, and warn if `solution` did not converge."""
        self.singular_values_, self.rank_ = solution.svd.values, len(solution.svd.values)
        self.objective_, self.dual_gap_ = solution.objective, solution.gap
        self.rho_, self.converged_ = solution.rho, solution.converged
        self.n_iter_, self.history_ = trace.iteration_count, trace.get_history()
        converged, gap, objective = np.atleast_1d(self.converged_, solution.gap, self.objective_)
        warn_unconverged(type(self).__name__, converged, gap, objective, settings)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = False, True
        return tags
