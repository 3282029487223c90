"""Designs whose condition number a Gram matrix cannot square."""

import numpy as np
import pytest
from reference import assert_optimal, make_small_regression
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from skadmm import (
    ADMMConstrainedLasso,
    ADMMFusedLasso,
    ADMMGeneralizedLasso,
    ADMMGroupLasso,
    ADMMLasso,
    ADMMLogisticRegression,
    ADMMMultiTaskLasso,
)
from skadmm.distributed import ADMMConsensus


def make_polynomial(degree=13):
    t = np.linspace(0, 1, 200)
    return np.vander(t, degree + 1)[:, :-1], np.sin(20 * t)


def make_near_duplicates(distance=1e-8):
    X, y = make_small_regression()
    return np.column_stack([X[:, 1:], X[:, 1] + distance * X[:, 0]]), y


def make_sentinel_row(code=999_999_999):
    X, y = make_small_regression()
    X[0] = code
    return X, y


def compute_least_loss(X, y):
    """Project by Householder QR, which does not square the condition number."""
    basis, _ = np.linalg.qr(np.column_stack([np.ones(len(y)), X - X.mean(axis=0)]))
    return np.mean((y - basis @ (basis.T @ y)) ** 2)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("data", [make_polynomial, make_near_duplicates, make_sentinel_row])
@pytest.mark.parametrize(
    "model", [ADMMLasso(0), ADMMLasso(0, polish=False, max_iter=2000), ADMMGroupLasso(0)], ids=str
)
def test_least_squares_reaches_the_optimum(model, data, container):
    X, y = data()
    model.fit(container(X), y)
    assert np.mean((y - model.predict(X)) ** 2) == pytest.approx(compute_least_loss(X, y), rel=1e-5)


def test_a_negligible_fused_penalty_on_nearly_equal_columns():
    X, y = make_near_duplicates()
    residuals = y - ADMMFusedLasso(1e-15).fit(X, y).predict(X)
    assert np.mean(residuals**2) == pytest.approx(compute_least_loss(X, y), rel=1e-6)


@pytest.mark.parametrize("model", [ADMMLasso(0.01), ADMMConstrainedLasso(0.01, bounds=(-1e3, 1e3))])
def test_a_sentinel_row_under_an_ordinary_penalty(model):
    X, y = make_sentinel_row()
    model.fit(X, y)
    # So large a row amounts to the constraint that the coefficients sum to zero.
    X[0] = 1e4
    assert model.coef_ == pytest.approx(assert_optimal(ADMMLasso(0.01), X, y).coef_, abs=1e-3)


def test_a_warm_start_towards_a_constant_target():
    X, y = make_small_regression()
    assert not ADMMLasso(0.1, warm_start=True).fit(X, y).fit(X, 0 * y).coef_.any()


def split_in_half(X):
    return [list(range(X.shape[1] // 2 + 1)), list(range(X.shape[1] // 2, X.shape[1]))]


@pytest.mark.parametrize("data", [make_polynomial, make_near_duplicates, make_sentinel_row])
@pytest.mark.parametrize(
    "build",
    [
        lambda X: ADMMFusedLasso(0),
        lambda X: ADMMGeneralizedLasso(0, penalty_matrix=np.diff(np.eye(X.shape[1]), 2, axis=0)),
        lambda X: ADMMGroupLasso(0, groups=split_in_half(X), overlap="sum"),
        lambda X: ADMMGroupLasso(0, groups=split_in_half(X), overlap="latent"),
        lambda X: ADMMConsensus(ADMMLasso(0)),
    ],
    ids=["fused", "generalized", "sum", "latent", "consensus"],
)
def test_other_models_match_least_squares(build, data):
    X, y = data()
    model = build(X).fit(X, y)
    assert model.converged_
    assert np.mean((y - model.predict(X)) ** 2) == pytest.approx(compute_least_loss(X, y), rel=1e-5)


@pytest.mark.parametrize("data", [make_polynomial, make_near_duplicates, make_sentinel_row])
def test_several_tasks_match_least_squares(data):
    X, y = data()
    Y = np.column_stack([y, y[::-1]])
    model = ADMMMultiTaskLasso(0).fit(X, Y)
    assert model.n_iter_ < 1000
    losses = np.mean((Y - model.predict(X)) ** 2, axis=0)
    assert losses == pytest.approx([compute_least_loss(X, column) for column in Y.T], rel=1e-5)


def test_bounds_that_do_not_bind_leave_least_squares():
    X, y = make_polynomial()
    model = ADMMConstrainedLasso(0, bounds=(-1e12, None)).fit(X, y)
    assert np.mean((y - model.predict(X)) ** 2) == pytest.approx(compute_least_loss(X, y), rel=1e-5)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ADMMFusedLasso(0.01), lambda: make_sentinel_row(1e18)),
        (ADMMConstrainedLasso(0.01, bounds=(-1e3, 1e3)), lambda: make_sentinel_row(1e18)),
        (ADMMConsensus(ADMMLasso(0), share_gram=False), make_near_duplicates),
    ],
    ids=["fused", "constrained", "vectors"],
)
def test_what_cannot_be_proved_warns_promptly(model, data):
    with pytest.warns(ConvergenceWarning, match="nearly singular"):
        model.fit(*data())
    assert model.n_iter_ < 1000
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize("shape", [(60, 4), (10, 30)])
@pytest.mark.parametrize(
    "model",
    [
        ADMMMultiTaskLasso(0),
        ADMMFusedLasso(0),
        ADMMConstrainedLasso(0, bounds=(-0.5, 0.5)),
        ADMMConsensus(ADMMLasso(0)),
        ADMMConsensus(ADMMLasso(0), share_gram=False),
    ],
    ids=str,
)
def test_exact_dependence_is_no_cause_for_warning(model, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    X = np.column_stack([X, X[:, 0], np.eye(3)[np.arange(len(X)) % 3], np.ones(len(X))])
    assert model.fit(X, X[:, :2] + rng.normal(size=(len(X), 2))).converged_


@pytest.mark.parametrize("seed", range(4))
def test_unpenalised_logistic_on_sparse_one_hot_columns(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.eye(3)[rng.integers(3, size=4000)], rng.random((4000, 3))])
    y = X[:, 0] + X[:, 3] + rng.normal(size=4000) > 1
    dense = ADMMLogisticRegression(0).fit(X, y)
    model = ADMMLogisticRegression(0).fit(sparse.csr_array(X), y)
    assert model.predict_proba(X) == pytest.approx(dense.predict_proba(X), abs=1e-6)


def test_consensus_ends_on_separable_spectra():
    X = np.random.default_rng(0).normal(size=(40, 100)).cumsum(axis=1)
    y = X[:, 50] > np.median(X[:, 50])
    model = ADMMConsensus(ADMMLogisticRegression(0), share_gram=False).fit(X, y)
    assert model.n_iter_ < 200
    assert model.score(X, y) == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_logistic_leaks_no_warning_at_a_sentinel_value():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 8))
    y = 2 * X[:, 0] - 3 * X[:, 1] + 2 * rng.normal(size=200) > 0
    X[0, 0] = 999_999_999
    assert ADMMLogisticRegression(1e-3).fit(X, y).converged_


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_multinomial_consensus_on_partly_separable_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    y = np.digitize(X @ [2, -3, 0, 0, 1, 0] + rng.normal(size=(3, 40))[2], [-1.5, 1.5])
    model = ADMMConsensus(ADMMLogisticRegression(0)).fit(X, y)
    in_memory = ADMMLogisticRegression(0).fit(X, y)
    assert model.predict_proba(X) == pytest.approx(in_memory.predict_proba(X), abs=1e-4)
