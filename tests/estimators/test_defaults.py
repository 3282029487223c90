"""Default alphas, scores and dtypes suit the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import LinearConstraint
from sklearn import clone
from sklearn.metrics import brier_score_loss, log_loss, mean_pinball_loss
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.utils.class_weight import compute_sample_weight

import skadmm
from skadmm import ADMMLasso, ADMMLogisticRegression, ADMMPathCV, ADMMQuantileRegressor
from skadmm.distributed import ADMMConsensus
from skadmm.functions import Box

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 20))
y = X[:, ::3].sum(axis=1) + rng.normal(size=200)
LINEAR_MODELS = [
    ADMMLasso(),
    skadmm.ADMMElasticNet(),
    skadmm.ADMMGroupLasso(groups=2),
    skadmm.ADMMMultiTaskLasso(),
    skadmm.ADMMFusedLasso(),
    skadmm.ADMMGeneralizedLasso(),
    skadmm.ADMMConstrainedLasso(),
    ADMMQuantileRegressor(),
]


@pytest.mark.parametrize("model", [*LINEAR_MODELS, ADMMLogisticRegression()], ids=str)
def test_auto_alpha_is_one_percent_of_alpha_max(model):
    model, weights = clone(model), 1 + np.arange(200) % 3
    targets = y > 0 if isinstance(model, ADMMLogisticRegression) else y
    alpha_max = model.compute_alpha_max(X, targets, weights)
    assert not hasattr(model, "n_features_in_")
    assert not model.set_params(alpha=1.001 * alpha_max).fit(X, targets, weights).coef_.any()
    assert model.set_params(alpha=0.45 * alpha_max).fit(X, targets, weights).coef_.any()
    expected = model.set_params(alpha=alpha_max / 100).fit(X, targets, weights).coef_
    model.set_params(alpha="auto").fit(X, targets, weights)
    assert model.alpha_ == pytest.approx(alpha_max / 100)
    assert_allclose(model.coef_, expected, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [None, 0])
def test_auto_alpha_of_a_classifier(l1_ratio):
    labels = y > 0
    model = ADMMLogisticRegression(l1_ratio=l1_ratio).fit(X / 50, labels)
    gradient = X.T @ (labels - labels.mean()) / 50 / 200
    assert model.alpha_ == pytest.approx(np.abs(gradient).max() / 100)
    assert model.score(X / 50, labels) > 0.85


@pytest.mark.parametrize("share_gram", [True, False])
@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (ADMMLogisticRegression(), y > 3),
        (ADMMLogisticRegression(l1_ratio=0, standardize=True), y > 0),
        (ADMMLogisticRegression(groups=2, penalty_weights={0: 0}), np.digitize(y, [-1, 1])),
        (ADMMLasso("auto", penalty_weights={0: 0}), np.column_stack([y, 2 * y])),
    ],
    ids=["L1", "ridge", "multinomial", "targets"],
)
def test_auto_alpha_of_a_consensus_fit(model, targets, share_gram):
    actual = ADMMConsensus(model, share_gram=share_gram).fit(X + 1, targets)
    expected = clone(model).fit(X + 1, targets)
    assert actual.alpha_ == pytest.approx(expected.alpha_, rel=1e-5)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-3)


def test_auto_alpha_ignores_constraints_that_exclude_zero():
    model = skadmm.ADMMConstrainedLasso("auto", constraints=LinearConstraint(np.ones(20), 1, 1))
    assert model.compute_alpha_max(X, y) == np.inf
    assert model.fit(X, y).alpha_ == pytest.approx(ADMMLasso("auto").fit(X, y).alpha_)


@pytest.mark.parametrize(
    ("model", "targets", "compute_loss"),
    [
        (ADMMLasso(), y, lambda fit, X, y, _: np.mean((y - fit.predict(X)) ** 2)),
        (
            ADMMQuantileRegressor(quantile=0.9),
            y,
            lambda fit, X, y, _: mean_pinball_loss(y, fit.predict(X), alpha=0.9),
        ),
        (ADMMLogisticRegression(), y > 3, lambda fit, X, y, _: log_loss(y, fit.predict_proba(X))),
        (
            ADMMLogisticRegression(class_weight="balanced"),
            y > 3,
            lambda fit, X, y, weights: log_loss(y, fit.predict_proba(X), sample_weight=weights),
        ),
    ],
    ids=["squares", "pinball", "log loss", "balanced"],
)
def test_search_defaults_to_the_loss(model, targets, compute_loss):
    search = ADMMPathCV(model, alphas=[0.03], cv=KFold(2)).fit(X, targets)
    fit = clone(model).set_params(alpha=0.03).fit(X[100:], targets[100:])
    weights = compute_sample_weight("balanced", y > 3)
    expected = compute_loss(fit, X[:100], targets[:100], weights[:100])
    assert -search.cv_results_["split0_test_score"] == pytest.approx([expected], rel=1e-4)
    assert search.score(X, targets) == search.best_estimator_.score(X, targets)


def test_default_search_accepts_leave_one_out():
    search = ADMMPathCV(ADMMLasso(), alphas=3, cv=LeaveOneOut()).fit(X[:12], y[:12])
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_test_fold_may_lack_a_class():
    labels = np.repeat([0, 1, 2], [40, 40, 3])
    search = ADMMPathCV(ADMMLogisticRegression(), alphas=[0.05], scoring="neg_brier_score")
    assert np.isfinite(search.fit(X[:83], labels).cv_results_["split0_test_score"]).all()
    train, test = np.arange(1, 83, 2), np.arange(0, 80, 2)
    search.set_params(cv=[(train, test)]).fit(X[:83], labels)
    probabilities = ADMMLogisticRegression(0.05).fit(X[train], labels[train]).predict_proba(X[test])
    expected = brier_score_loss(labels[test], probabilities, labels=[0, 1, 2])
    assert -search.cv_results_["mean_test_score"] == pytest.approx([expected], rel=1e-4)


def test_training_fold_with_one_class_is_named():
    labels = np.isin(np.arange(200), [50, 51, 52])
    with pytest.raises(ValueError, match=r"fold 1 of cv have only one class.*StratifiedKFold"):
        ADMMPathCV(ADMMLogisticRegression(), cv=KFold(5)).fit(X, labels)


def test_integer_regression_target_warns():
    with pytest.warns(UserWarning, match="could represent a regression problem"):
        ADMMLogisticRegression(1.0).fit(X[:30], np.arange(30))


def test_thousands_of_classes_are_rejected():
    with pytest.raises(MemoryError, match="3,000 classes on 6,000 samples"):
        ADMMLogisticRegression().fit(np.ones((6000, 2)), np.arange(6000) // 2)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("model", [*LINEAR_MODELS[:5:2], ADMMQuantileRegressor()], ids=str)
def test_float32_is_kept_only_if_it_holds_the_solution(model, container):
    model, features = clone(model).set_params(alpha=0.01), container(X.astype(np.float32))
    expected = model.fit(features, y).predict(features)
    assert expected.dtype == model.path(features, y, alphas=[0.01]).coefs.dtype == np.float32
    offset = 1.7e9 + 10
    assert_allclose(model.fit(features, y + offset).predict(features) - offset, expected, atol=1e-3)
    assert model.path(features, y + offset, alphas=[0.01]).intercepts.dtype == np.float64


def test_cancelling_float32_columns_give_float64():
    start = 1e7 + 1e3 * X[:, 0]
    features = np.column_stack([start, start + 10 * X[:, 1]]).astype(np.float32)
    targets = 0.7 * np.diff(features.astype(float))[:, 0] + 0.01 * X[:, 2]
    assert_allclose(ADMMLasso(1e-3).fit(features, targets).predict(features), targets, atol=0.05)


def test_large_penalty_on_differences_gives_float64():
    matrix = np.diff(np.eye(20), n=3, axis=0)
    model = skadmm.ADMMGeneralizedLasso(1e4, penalty_matrix=matrix).fit(X.astype(np.float32), y)
    assert np.abs(matrix @ model.coef_).max() < 1e-12
    assert clone(model).path(X.astype(np.float32), y, alphas=[1e4]).coefs.dtype == np.float64


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_coefficients_outside_the_range_of_float32(scale):
    model = ADMMLasso(0.01 * scale).fit(X.astype(np.float32), y * scale)
    assert_allclose(model.coef_ / scale, ADMMLasso(0.01).fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 4]])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("value", [np.float64(0.3), np.float32(0.3), np.float32(1e9)], ids=repr)
@pytest.mark.parametrize(
    "model", [ADMMLasso(0.01), ADMMLasso(0), ADMMLogisticRegression(0.01)], ids=str
)
def test_rounding_error_is_not_standardised(model, value, container, weights):
    column = np.array([[value], [np.nextafter(value, np.inf)]] * 2)
    model.set_params(standardize=True).fit(container(column), [0, 1, 0, 1], weights)
    assert not model.coef_.any()


def test_small_spread_is_standardised():
    column = 1e9 + 1e-3 * np.array([[0], [1], [0], [1]])
    assert ADMMLasso(0, standardize=True).fit(column, [0, 1, 0, 1]).coef_ == pytest.approx(
        1e3, 1e-3
    )


def test_box_accepts_none():
    assert Box(0, None).prox(np.array([-1.0, 5.0]), 1).tolist() == [0, 5]
    assert Box([None, 0], [1, None]).prox(np.array([-1.0, -1.0]), 1).tolist() == [-1, 0]
