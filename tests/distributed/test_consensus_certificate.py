"""ADMMConsensus on badly scaled data: the gap is a true bound, or the fit reports a failure."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from skadmm import ADMMElasticNet, ADMMGroupLasso, ADMMLasso, ADMMLogisticRegression
from skadmm.distributed import ADMMConsensus

pytestmark = pytest.mark.parametrize("share_gram", [True, False], ids=["gram", "vectors"])


def make_regression(row_count, column_count, rng):
    X = rng.normal(size=(row_count, column_count))
    return X, X[:, ::3].sum(axis=1) + rng.normal(size=row_count)


def compute_objective(estimator, X, y, coef, intercept):
    """Evaluate in extended precision, as the terms of the predictor cancel."""
    coef = np.ravel(coef).astype(np.longdouble)
    scores = X @ coef + intercept
    losses = (
        np.logaddexp(0, np.where(y, -scores, scores))
        if is_classifier(estimator)
        else (y - scores) ** 2 / 2
    )
    penalty = np.abs(coef).sum()
    if isinstance(estimator, ADMMGroupLasso):
        penalty = np.sqrt(2) * np.hypot(coef[::2], coef[1::2]).sum()
    elif type(estimator) is ADMMElasticNet:
        penalty = penalty / 2 + coef @ coef / 4
    return float(losses.mean() + estimator.alpha * penalty)


def fit_and_check_gap(estimator, X, y, share_gram):
    model = ADMMConsensus(estimator, share_gram=share_gram).fit(X, y)
    reference = clone(estimator).fit(X, y)
    value, reachable = (
        compute_objective(estimator, X, y, fit.coef_, fit.intercept_) for fit in (model, reference)
    )
    null_intercept = np.log(y.mean() / (1 - y.mean())) if is_classifier(estimator) else y.mean()
    assert value <= compute_objective(estimator, X, y, 0 * model.coef_, null_intercept)
    assert value - reachable <= model.dual_gap_ + 1e-8 * value
    assert not model.converged_ or model.dual_gap_ <= 1e-6 * value
    return model


@pytest.mark.parametrize("shape", [(200, 5), (2000, 20)])
def test_sentinel_row_in_a_classifier(shape, share_gram):
    X, y = make_regression(*shape, np.random.default_rng(0))
    X[0], y[0] = 999_999_999, 1
    assert fit_and_check_gap(ADMMLogisticRegression(0.01), X, y > 0, share_gram).converged_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("sentinel", [999_999_999_999, 1e20])
@pytest.mark.parametrize("estimator", [ADMMLasso(0.01), ADMMGroupLasso(0.01, groups=2)], ids=repr)
def test_sentinel_rows_in_least_squares(estimator, sentinel, share_gram):
    X, y = make_regression(200, 10, np.random.default_rng(0))
    X[:3] = sentinel
    assert fit_and_check_gap(estimator, X, y, share_gram).n_rounds_ < 500


def test_unpenalised_columns_that_interpolate(share_gram):
    X, y = make_regression(3, 25, np.random.default_rng(0))
    estimator = ADMMElasticNet(1e-6, l1_ratio=0, penalty_weights={0: 0, 1: 0})
    model = ADMMConsensus(estimator, share_gram=share_gram).fit(X, y)
    assert model.converged_
    assert model.predict(X) == pytest.approx(y, abs=1e-9)


def test_one_huge_row(share_gram):
    X, y = make_regression(300, 60, np.random.default_rng(1))
    X[0] *= 9_999_999
    assert fit_and_check_gap(ADMMElasticNet(0.01), X, y, share_gram).converged_


@pytest.mark.parametrize("seed", range(6))
def test_start_and_end_times(seed, share_gram):
    rng = np.random.default_rng(seed)
    starts, durations = 1.7e9 + rng.uniform(0, 3.15e7, 1000), rng.exponential(10, 1000)
    X = np.c_[starts, starts + durations, rng.normal(size=(1000, 3))]
    y = durations + rng.normal(size=1000)
    assert fit_and_check_gap(ADMMLasso(0.01), X, y, share_gram).converged_


def test_target_that_follows_one_large_column(share_gram):
    X, y = make_regression(200, 1200, rng := np.random.default_rng(0))
    X[:, -1] = 1.7e9 + rng.uniform(0, 3e7, 200)
    model = fit_and_check_gap(ADMMLasso(0.05), X, y + X[:, -1], share_gram)
    assert model.converged_
    assert model.n_rounds_ < (10 if share_gram else 500)
