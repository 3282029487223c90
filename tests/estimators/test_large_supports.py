"""Fits with large supports must be accurate, whatever precision their Hessians have."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_correlated
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LassoLars
from sklearn.svm import SVC

from skadmm import ADMMClassifier, ADMMElasticNet, ADMMGroupLasso, ADMMLasso, ADMMMultiTaskLasso
from skadmm.penalties import L2Penalty


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(601, 150), (203, 700)])
def test_lasso_matches_lars(shape, order):
    X, y = make_correlated(*shape, informative=40)
    model = ADMMLasso(0.03).fit(np.asarray(X + 2, order=order), y)
    lars = LassoLars(0.03).fit(X + 2, y)
    assert_allclose(model.coef_, lars.coef_, atol=1e-7)
    assert_array_equal(model.get_support(), lars.coef_ != 0)
    assert model.intercept_ == pytest.approx(lars.intercept_, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        ADMMElasticNet(0.05, standardize=True),
        ADMMLasso(0.03, positive=True, fit_intercept=False),
        ADMMGroupLasso(0.05, groups=5),
        ADMMMultiTaskLasso(0.1),
    ],
    ids=repr,
)
def test_weighted_fits_match_those_in_float64(model):
    X, y = make_correlated(300, 600, informative=40)
    y = np.column_stack([y, X[:, 0] - y]) if isinstance(model, ADMMMultiTaskLasso) else y
    weights = np.arange(300) % 4
    precise = clone(model).set_params(tol=1e-12).fit(X, y, weights)
    assert_allclose(clone(model).fit(X, y, weights).coef_, precise.coef_, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e-12, 1e12, 1e30])
@pytest.mark.parametrize("step", [1, 7])
def test_units_beyond_float32(unit, step):
    X, y = make_correlated(300, 600, informative=40)
    units = np.where(np.arange(600) % step == 0, unit, 1.0)
    model = ADMMLasso(0.03, penalty_weights=units).fit(X * units, y)
    assert_allclose(model.coef_ * units, LassoLars(0.03).fit(X, y).coef_, atol=1e-7)


@pytest.mark.parametrize("step", [1, 7])
def test_units_whose_squares_underflow_in_a_float32_gram_matrix(step):
    X, y = make_correlated(3000, 600, 0.9, informative=40)
    units, model = (
        np.where(np.arange(600) % step == 0, 1e-30, 1.0),
        ADMMLasso(0.03, standardize=True),
    )
    expected = clone(model).fit(X, y).coef_
    assert_allclose(model.fit(X * units, y).coef_ * units, expected, atol=1e-6)


def test_ill_conditioned_columns_end_in_float64():
    X, y = make_correlated(500, 200, 0.999999)
    model = ADMMLasso(1e-5).fit(X, y)
    correlations = (X - X.mean(axis=0)).T @ (y - model.predict(X)) / len(y) / model.alpha
    assert abs(correlations).max() <= 1 + 1e-6
    assert_allclose(
        correlations[model.coef_ != 0], np.sign(model.coef_[model.coef_ != 0]), atol=1e-6
    )


@pytest.mark.parametrize("outliers", [[0], [0, 1000, 1999]])
@pytest.mark.parametrize("weights", [None, np.ones(2000)])
def test_outlying_rows(outliers, weights):
    X, y = make_correlated(2000, 300, 0.9)
    X[outliers] = 1e4 * X[0]
    model = ADMMGroupLasso(0.1, groups=3)
    precise = clone(model).set_params(tol=1e-11).fit(X, y)
    assert_allclose(model.fit(X, y, weights).coef_, precise.coef_, atol=1e-6)


def test_the_elastic_net_treats_equal_columns_equally():
    X, y = make_correlated(601, 150, informative=40)
    X[:, 1::10] = X[:, ::10]
    coef = ADMMElasticNet(0.01).fit(X, y).coef_
    assert_allclose(coef[1::10], coef[::10], atol=1e-9)
    assert_allclose(coef, ADMMElasticNet(0.01, tol=1e-13).fit(X, y).coef_, atol=1e-6)


def test_lasso_near_interpolation_matches_lars():
    X, y = make_correlated(300, 5000, 0.5)
    model = ADMMLasso(1e-3 * ADMMLasso().compute_alpha_max(X, y)).fit(X, y)
    assert model.n_iter_ < 400
    assert_allclose(model.coef_, LassoLars(model.alpha, max_iter=2000).fit(X, y).coef_, atol=1e-6)


def test_repeated_columns_do_not_hold_up_a_large_fit():
    X, y = make_correlated(2000, 1000, 0.0, informative=500)
    X[:, 1::10] = X[:, ::10]
    assert ADMMLasso(0.003).fit(X, y).n_iter_ < 100


@pytest.mark.parametrize("unit", [1.0, 1e-25])
@pytest.mark.parametrize("correlation", [0.3, 0.9999])
@pytest.mark.parametrize(
    "model",
    [
        ADMMGroupLasso(groups=4),
        ADMMGroupLasso(groups=4, l1_ratio=0.3, positive=True),
        ADMMGroupLasso(groups=4, group_weights=np.arange(150) > 1),
        ADMMMultiTaskLasso(),
    ],
    ids=["group", "sparse group", "unpenalized groups", "multi-task"],
)
def test_stacked_alphas_match_single_fits_in_float64(model, correlation, unit):
    X, y = make_correlated(120, 600, correlation, informative=40)
    y = np.column_stack([y, X[:, 0] - y]) if isinstance(model, ADMMMultiTaskLasso) else y
    path = model.path(X, unit * y, alphas=25, eps=0.01)
    for index in (17, 24):
        precise = clone(model).set_params(alpha=path.alphas[index] / unit, tol=1e-12).fit(X, y)
        predictions = X @ path.coefs[..., index].T + path.intercepts[..., index]
        assert_allclose(predictions / unit, precise.predict(X), atol=1e-4)
        assert_allclose(path.coefs[..., index] / unit, precise.coef_, atol=1e-5 / (1 - correlation))


@pytest.mark.parametrize(
    ("model", "unit"),
    [
        (ADMMElasticNet(l1_ratio=1.0), 1.0),
        (ADMMElasticNet(l1_ratio=1.0), 1e-60),
        (ADMMElasticNet(fit_intercept=False), 1.0),
        (ADMMElasticNet(positive=True), 1.0),
    ],
    ids=repr,
)
def test_sparse_path_with_large_supports_is_stationary(model, unit):
    rng = np.random.default_rng(0)
    X = unit * sparse.random_array((4000, 1200), density=0.005, format="csr", rng=rng)
    y, weights = X @ rng.normal(size=1200) / unit + rng.normal(size=4000), rng.random(4000)
    path = model.path(X, y, alphas=40, eps=0.05, sample_weight=weights)
    residuals = y[:, None] - X @ path.coefs - path.intercepts
    correlations = X.T @ (weights[:, None] * residuals) / weights.sum() / path.alphas
    slopes = (correlations - (1 - model.l1_ratio) * path.coefs) / model.l1_ratio
    is_used = path.coefs != 0
    assert is_used[:, -1].sum() > 400
    assert_allclose(slopes[is_used], np.sign(path.coefs[is_used]), atol=1e-5)
    assert (slopes if model.positive else abs(slopes)).max() <= 1 + 1e-5


def test_wide_sparse_support_vector_machine_matches_libsvm():
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 20_000), density=0.003, format="csr", rng=rng)
    scores = X @ rng.standard_normal(20_000)
    y = scores > np.median(scores)
    model = ADMMClassifier(0.1, loss="hinge", penalty=L2Penalty()).fit(X, y)
    reference = SVC(kernel="precomputed", C=1 / 30, tol=1e-9).fit(gram := (X @ X.T).toarray(), y)
    assert_allclose(model.decision_function(X), reference.decision_function(gram), atol=1e-4)
