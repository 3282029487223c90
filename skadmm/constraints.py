"""Terms for the ``constraints`` of `ADMMRegressor`, `ADMMClassifier` and `ADMMConstrainedLasso`."""

from skadmm.estimators.constraint_terms import MonotoneConstraint, SumConstraint

__all__ = ["MonotoneConstraint", "SumConstraint"]
