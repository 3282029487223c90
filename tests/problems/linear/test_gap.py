"""The certificate on data that is numerically hard, but ordinary."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from objectives import Objective
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from skadmm import (
    ADMMElasticNet,
    ADMMFusedLasso,
    ADMMGeneralizedLasso,
    ADMMGroupLasso,
    ADMMLasso,
    ADMMLogisticRegression,
    ADMMQuantileRegressor,
)

REGRESSORS = [ADMMLasso(0.01), ADMMGroupLasso(0.01, groups=2), ADMMFusedLasso(0.01)]


def create_data(n_samples, n_features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    return X, X[:, ::3].sum(axis=1) + rng.normal(size=n_samples), rng


def compute_objective(model, X, y):
    return Objective(model, X, y)(model.coef_, model.intercept_)


def compute_sentinel_optimum(model, X, y):
    """Rows of a moderate code already force the coefficients to sum to zero."""
    return Objective(model, np.minimum(X, 1e4), y).optimum()


@pytest.mark.parametrize("shape", [(200, 5), (2000, 20)])
def test_classifier_with_a_sentinel_row(shape):
    X, y, _ = create_data(*shape)
    labels = (y > 0).astype(int)
    X[0], labels[0] = 999_999_999, 1
    model = ADMMLogisticRegression(0.01).fit(X, labels)
    # The coefficients have a positive sum, so the sentinel row costs nothing.
    reference = LogisticRegression(alpha=0.01 * len(X), l1_ratio=1, solver="saga", random_state=0)
    reference.fit(X[1:], labels[1:])
    expected = Objective(model, X, labels)(reference.coef_, reference.intercept_)
    assert compute_objective(model, X, labels) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model", REGRESSORS, ids=str)
def test_regressor_with_sentinel_rows(model):
    X, y, _ = create_data(200, 10)
    X[:3] = 999_999_999_999
    expected = compute_sentinel_optimum(model.fit(X, y), X, y)
    assert compute_objective(model, X, y) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("code", [1e12, 1e15, 1e18, 1e30])
@pytest.mark.parametrize("rows", [slice(3), slice(-2, None)])
@pytest.mark.parametrize("model", [*REGRESSORS, ADMMQuantileRegressor(0.01)], ids=str)
def test_gap_remains_a_bound_where_rounding_hides_the_data(model, rows, code):
    X, y, _ = create_data(200, 10)
    X[rows] = code
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = clone(model).set_params(max_iter=2000).fit(X, y)
    bound = model.history_.objective[-1] - model.dual_gap_
    assert bound <= compute_sentinel_optimum(model, X, y) * (1 + 1e-4)


def test_one_column_of_sentinel_codes_is_certified():
    X, y, _ = create_data(200, 10)
    X[:3, 1] = 1e18
    assert ADMMLasso(0.01).fit(X, y).converged_


def test_one_huge_row():
    X, y, _ = create_data(300, 60, seed=1)
    X[0] *= 9_999_999
    model = ADMMElasticNet(0.01).fit(X, y)
    objective = compute_objective(model, X, y)
    X[0] /= 1000
    assert objective == pytest.approx(Objective(model, X, y).optimum(), rel=1e-4)


def test_start_and_end_times():
    rng = np.random.default_rng(0)
    starts, durations = 1.7e9 + rng.uniform(0, 3.15e7, 1000), rng.exponential(10, 1000)
    X = np.column_stack([starts, starts + durations, rng.normal(size=(1000, 3))])
    model = ADMMLasso(0.01).fit(X, durations + rng.normal(size=1000))
    assert_allclose(model.coef_[:2], [-1, 1], atol=0.01)


def test_target_that_follows_one_large_column():
    X, y, rng = create_data(200, 1200)
    X[:, -1] = 1.7e9 + rng.uniform(0, 3e7, 200)
    model = ADMMLasso(0.05).fit(X, y + X[:, -1])
    free = ADMMLasso(0.05, penalty_weights=np.arange(1200) < 1199).fit(X, y)
    assert_allclose(model.coef_[:-1], free.coef_[:-1], atol=1e-5)
    assert model.n_iter_ < 100


def test_wide_data_in_mixed_units():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(30, 48))
    y = X[:, ::2].sum(axis=1) + rng.normal(size=30)
    X *= 10.0 ** rng.integers(-4, 8, 48)
    assert compute_objective(ADMMFusedLasso(1.0).fit(X, y), X, y) == pytest.approx(
        0.17596, abs=1e-5
    )


@pytest.mark.parametrize("size", [200, 500])
def test_large_penalty_on_fourth_differences_gives_the_cubic(size):
    positions = np.linspace(-1, 1, size)
    y = positions**3 + 0.1 * np.random.default_rng(0).normal(size=size)
    matrix = np.diff(np.eye(size), 4, axis=0)
    model = ADMMGeneralizedLasso(1e4, penalty_matrix=matrix).fit(np.eye(size), y)
    expected = np.polynomial.Polynomial.fit(positions, y, 3)(positions)
    assert_allclose(model.predict(np.eye(size)), expected, atol=1e-6)
