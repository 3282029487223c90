"""The multi-task lasso, checked by CVXPY, scikit-learn and its closed form."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import MultiTaskLasso
from sklearn.utils.estimator_checks import parametrize_with_checks

from skadmm import ADMMLasso, ADMMMultiTaskLasso


def make_data(n_samples=40, n_features=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, n_features))
    return X, X[:, :3] @ rng.normal(size=(3, 3)) + 5 + 0.1 * rng.normal(size=(n_samples, 3))


def assert_optimal(model, X, Y):
    """Compare with CVXPY, which is given centred columns of unit norm."""
    weights = np.ones(X.shape[1]) if model.penalty_weights is None else model.penalty_weights
    centred = X - X.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    norms[norms == 0] = 1
    W = cp.Variable((X.shape[1], Y.shape[1]))
    loss = cp.sum_squares(Y - Y.mean(axis=0) - centred / norms @ W) / (2 * len(X))
    penalty = model.alpha * (weights / norms) @ cp.norm(W, axis=1)
    cp.Problem(cp.Minimize(loss + penalty)).solve("CLARABEL")
    actual = np.sum((Y - model.predict(X)) ** 2) / (2 * len(X))
    actual += model.alpha * (weights @ np.linalg.norm(model.coef_, axis=0))
    assert model.converged_
    assert actual <= (loss + penalty).value * (1 + 1e-6)


@parametrize_with_checks([ADMMMultiTaskLasso()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_orthogonal_design_shrinks_each_column():
    C = np.array([[3, 4], [0.3, 0.4], [6, 0], [0.3, 0.4], [9, 9]])
    model = ADMMMultiTaskLasso(fit_intercept=False, penalty_weights=[1, 1, 1, 0, np.inf])
    model.fit(5**0.5 * np.eye(5), 5**0.5 * C)
    assert_allclose(model.coef_.T, [[2.4, 3.2], [0, 0], [5, 0], [0.3, 0.4], [0, 0]])


@pytest.mark.parametrize("shape", [(40, 6), (30, 300)])
def test_matches_scikit_learn(shape):
    X, Y = make_data(*shape)
    model = ADMMMultiTaskLasso(0.1).fit(X, Y)
    reference = MultiTaskLasso(0.1, tol=1e-13, max_iter=10**5).fit(X, Y)
    assert_allclose(model.coef_, reference.coef_, atol=1e-7)
    assert_allclose(model.intercept_, reference.intercept_)
    assert_array_equal(model.coef_ == 0, reference.coef_ == 0)


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("rho", ["auto", 1e-6, 1e6])
@pytest.mark.parametrize("alpha", [0.0, 1e-4, 0.1])
def test_matches_cvxpy_on_unscaled_singular_data(polish, rho, alpha):
    X, Y = make_data()
    X = (X + 30 * X[:, :1] + 100) * np.geomspace(1e-4, 1e4, 6)
    X, Y = np.column_stack([X, X[:, 3], np.full(40, 2.0)]), np.column_stack([Y, np.ones(40)])
    model = ADMMMultiTaskLasso(alpha, rho=rho, polish=polish).fit(X, Y)
    assert_optimal(model, X, Y)
    assert not model.coef_[:, -1].any()
    assert not model.coef_[-1].any()


def test_wide_sparse_data():
    X, Y = make_data(20, 250)
    X[np.abs(X) < 1] = 0
    model = ADMMMultiTaskLasso(0.01, penalty_weights=np.r_[0, np.ones(249)])
    assert_optimal(model.fit(sparse.csr_array(X), Y), X, Y)


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_matrix, sparse.csc_array])
def test_weights_and_standardize_in_any_container(container):
    X, Y = make_data()
    X[X < 0], counts = 0, np.arange(40)
    model = ADMMMultiTaskLasso(0.1, standardize=True).fit(container(X), Y, counts)
    X, Y = X.repeat(counts, axis=0), Y.repeat(counts, axis=0)
    expected = ADMMMultiTaskLasso(0.1).fit(X / X.std(axis=0), Y)
    assert_allclose(model.coef_ * X.std(axis=0), expected.coef_, atol=1e-7)
    assert_allclose(model.intercept_, expected.intercept_)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    X, Y = make_data()
    model, scaled = (ADMMMultiTaskLasso(0.1 * u).fit(X, u * Y) for u in (1, unit))
    assert_allclose(scaled.coef_ / unit, model.coef_)
    assert scaled.n_iter_ == model.n_iter_


def test_one_task_is_the_lasso():
    X, Y = make_data()
    expected = ADMMLasso(0.1).fit(X, Y[:, 0]).coef_
    assert_allclose(ADMMMultiTaskLasso(0.1).fit(X, Y[:, 0]).coef_, expected, strict=True)
    assert_allclose(ADMMMultiTaskLasso(0.1).fit(X, Y[:, :1]).coef_, expected[None], strict=True)


@pytest.mark.parametrize("shape", [(40, 6), (30, 300)])
def test_path_and_warm_starts_match_cold_fits(shape):
    X, Y = make_data(*shape)
    path = ADMMMultiTaskLasso().path(X, Y, alphas=12, eps=0.02)
    top = np.linalg.norm(X.T @ (Y - Y.mean(axis=0)), axis=1).max() / len(X)
    assert_allclose(path.alphas[0], top)
    assert not path.coefs[..., 0].any()
    warm = ADMMMultiTaskLasso(warm_start=True).fit(X, Y[:, :2])
    for index in (1, 6, 11):
        cold = ADMMMultiTaskLasso(path.alphas[index]).fit(X, Y)
        assert_allclose(path.coefs[..., index], cold.coef_, atol=1e-7)
        assert_allclose(path.intercepts[:, index], cold.intercept_)
        assert_allclose(warm.set_params(alpha=cold.alpha).fit(X, Y).coef_, cold.coef_, atol=1e-7)
