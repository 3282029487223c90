"""Terms for the ``penalty`` of `ADMMRegressor` and `ADMMClassifier`. Several terms add up."""

from skadmm.estimators.penalty_terms import (
    ElasticNetPenalty,
    FusedPenalty,
    GeneralizedPenalty,
    GroupPenalty,
    L1Penalty,
    L2Penalty,
    MCPPenalty,
    SCADPenalty,
    SlopePenalty,
)

__all__ = [
    "ElasticNetPenalty",
    "FusedPenalty",
    "GeneralizedPenalty",
    "GroupPenalty",
    "L1Penalty",
    "L2Penalty",
    "MCPPenalty",
    "SCADPenalty",
    "SlopePenalty",
]
