"""Information criteria, against scikit-learn and against derivatives of the fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LassoLarsIC
from sklearn.metrics import log_loss

import skadmm
from skadmm import ADMMLasso, ADMMPathIC
from skadmm.constraints import SumConstraint
from skadmm.penalties import FusedPenalty, GeneralizedPenalty, L2Penalty, MCPPenalty, SlopePenalty

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_lasso_matches_lasso_lars_ic(criterion):
    X, y = load_diabetes(return_X_y=True)
    reference = LassoLarsIC(criterion).fit(X, y)
    alphas = reference.alphas_[:10] * (1 + 1e-8)  # just before each column enters
    search = ADMMPathIC(ADMMLasso(), criterion=criterion, alphas=alphas).fit(X, y)
    assert_allclose(search.criterion_, reference.criterion_[:10], rtol=1e-7)
    assert_allclose(search.dispersion_, reference.noise_variance_)
    assert_allclose(search.coef_, reference.coef_, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        skadmm.ADMMElasticNet(standardize=True),
        skadmm.ADMMGroupLasso(groups=2, l1_ratio=0.3, standardize=True),
        skadmm.ADMMFusedLasso(),
        skadmm.ADMMRegressor(penalty=L2Penalty()),
        skadmm.ADMMRegressor(penalty=[FusedPenalty(), L2Penalty()], standardize=True),
        skadmm.ADMMRegressor(penalty=GeneralizedPenalty(np.diff(np.eye(8), 2, axis=0))),
        skadmm.ADMMRegressor(bounds=(None, 0.5), constraints=SumConstraint(0, 0)),
        skadmm.ADMMRegressor(penalty=SlopePenalty()),
    ],
    ids=range(8),
)
def test_degrees_of_freedom_are_the_divergence_of_the_predictions(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(15, 8)) * np.linspace(0.5, 2, 8)
    y, model = X[:, :4].sum(axis=1) + rng.normal(size=15), clone(model).set_params(tol=1e-12)
    search = ADMMPathIC(model, alphas=[0.3]).fit(X, y)
    targets = y[:, None] + 1e-4 * np.eye(15)
    changes = model.set_params(alpha=0.3).fit(X, targets).predict(X).diagonal() - search.predict(X)
    assert_allclose(search.degrees_of_freedom_, changes.sum() / 1e-4 - 1, atol=2e-3)


def test_every_model_keeps_the_signal_and_drops_most_noise(model_and_data):
    model, X, y = model_and_data
    search = ADMMPathIC(model, alphas=20, eps=0.01).fit(X, y)
    assert search.get_support()[:2].all()
    assert search.get_support().sum() <= 6
    assert search.alpha_ == search.alphas_[search.criterion_.argmin()]
    refitted = clone(model).set_params(alpha=search.alpha_).fit(X, y)
    assert_allclose(search.coef_, refitted.coef_, atol=1e-4)


@pytest.mark.parametrize("criterion", ["bic", "ebic"])
def test_wide_data_does_not_select_an_interpolating_model(wide_data, criterion):
    search = ADMMPathIC(ADMMLasso(), criterion=criterion).fit(*wide_data)
    assert search.get_support()[:4].all()
    assert search.get_support().sum() <= 10


def test_logistic_criterion_is_the_deviance_and_weights_repeat_rows(wide_data):
    X, y, weights = wide_data[0][:, :6], wide_data[1] > 0, np.arange(80) % 3
    search = ADMMPathIC(skadmm.ADMMLogisticRegression(), alphas=10, eps=0.05)
    search.fit(X, y, weights)
    X, y = X.repeat(weights, axis=0), y.repeat(weights)
    deviance = 2 * log_loss(y, search.predict_proba(X), normalize=False)
    expected = deviance + np.log(len(y)) * np.count_nonzero(search.coef_)
    assert search.criterion_.min() == pytest.approx(expected)
    assert_allclose(clone(search).fit(X, y).criterion_, search.criterion_, rtol=1e-6)


def test_invalid_parameters(wide_data):
    with pytest.raises(ValueError, match="'criterion' parameter"):
        ADMMPathIC(ADMMLasso(), criterion="cp").fit(*wide_data)
    with pytest.raises(TypeError, match="Put ADMMPathIC inside a Pipeline"):
        ADMMPathIC(LassoLarsIC()).fit(*wide_data)


@pytest.mark.parametrize("seed", range(3))
def test_mcp_on_wide_data_estimates_the_noise_variance(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 500))
    y = X[:, :5].sum(axis=1) + rng.normal(size=100)
    model = skadmm.ADMMRegressor(penalty=MCPPenalty())
    search = ADMMPathIC(model, criterion="ebic", alphas=30).fit(X, y)
    assert 0.5 < search.dispersion_ < 2
    assert search.get_support()[:5].all()
    assert search.get_support()[5:].sum() <= 3


def test_cox_on_wide_noise_rejects_the_saturated_model():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 100)), np.c_[np.ones(60), rng.exponential(size=60)]
    assert ADMMPathIC(skadmm.ADMMCoxRegression(), alphas=15).fit(X, y).get_support().sum() <= 2
