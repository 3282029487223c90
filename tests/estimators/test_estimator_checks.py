"""scikit-learn's own checks of the linear models, the coders, robust PCA and the searches."""

import pytest
from sklearn.utils import estimator_checks

import skadmm
from skadmm.penalties import (
    FusedPenalty,
    GroupPenalty,
    L1Penalty,
    L2Penalty,
    MCPPenalty,
    SCADPenalty,
    SlopePenalty,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(sklearn|skadmm)")

ESTIMATORS = [
    skadmm.ADMMLasso(),
    skadmm.ADMMElasticNet(),
    skadmm.ADMMGroupLasso(),
    skadmm.ADMMSparseCoder(),
    skadmm.ADMMLassoCV(),
    skadmm.ADMMElasticNetCV(),
    skadmm.ADMMGroupLassoCV(),
    skadmm.ADMMPathCV(skadmm.ADMMLasso(), alphas=10),
    skadmm.ADMMPathCV(skadmm.ADMMLogisticRegression(), alphas=3, eps=0.05, cv=2),
    skadmm.ADMMPathIC(skadmm.ADMMLasso(), alphas=10),
    skadmm.ADMMRegressor(),
    skadmm.ADMMClassifier(),
    skadmm.ADMMRegressor(0.01, loss="quantile"),
    skadmm.ADMMRegressor(
        penalty={"sparse": L1Penalty(), "smooth": FusedPenalty()}, bounds=(-99, 99)
    ),
    skadmm.ADMMClassifier(penalty=[GroupPenalty(1), L2Penalty()]),
    *(skadmm.ADMMRegressor(0.01, loss=loss) for loss in ("poisson", "tweedie", "huber")),
    *(skadmm.ADMMClassifier(loss=loss) for loss in ("hinge", "squared_hinge")),
    skadmm.ADMMRobustPCA(),
    skadmm.ADMMConvolutionalCoder([[0.6, 0.8], [1.0, -1.0]]),
    skadmm.ADMMSparseCoder(missing="ignore"),
    skadmm.ADMMRegressor(penalty=SlopePenalty()),
    skadmm.ADMMRegressor(penalty=MCPPenalty()),
    # Without the ridge, the checks' separable classes have no stationary point.
    skadmm.ADMMClassifier(0.1, penalty=[SCADPenalty(), L2Penalty()]),
]
GAMMA = skadmm.ADMMRegressor(0.01, loss="gamma")
COVARIANCES = skadmm.ADMMGraphicalLasso(), skadmm.ADMMGraphicalLassoCV(n_refinements=1, cv=2)


def get_expected_failures(estimator):
    names = "data_not_an_array", "general", "preserve_dtypes", "n_iter"
    reason = "The check ignores the tag positive_only, and passes a target of zero."
    return {f"check_transformer_{name}": reason for name in names if repr(estimator) == repr(GAMMA)}


@estimator_checks.parametrize_with_checks(
    [*ESTIMATORS, GAMMA, *COVARIANCES], expected_failed_checks=get_expected_failures
)
def test_generated_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [*ESTIMATORS[::3], *ESTIMATORS[-6:-4]], ids=str)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_names_and_output_containers(estimator, check):
    check(type(estimator).__name__, estimator)
