"""A search's shortcuts, against a fit and a scorer for each alpha and fold."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from skadmm import (
    ADMMElasticNet,
    ADMMGroupLasso,
    ADMMLasso,
    ADMMLassoCV,
    ADMMLogisticRegression,
    ADMMMultiTaskLasso,
    ADMMPathCV,
    ADMMQuantileRegressor,
)
from skadmm.linalg.block_moments import BlockMoments
from skadmm.selection.folds import Split

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


def make_tall_data(n_samples=9000, n_targets=1):
    """Return data whose columns and folds differ in mean and scale."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, 12)) * np.geomspace(0.1, 10, 12) + rng.normal(size=12)
    X[: n_samples // 4] += 1
    X[:, 3], X[:, 4] = 7.1, np.arange(n_samples) < 20  # constant, in all the folds or in most
    y = X @ rng.normal(size=(12, n_targets)) + rng.normal(size=(n_samples, n_targets))
    return X, y.squeeze()


def assert_scores_of_separate_fits(
    model, X, y, scoring="r2", *, weights=None, alphas=(1, 0.01), cv=None, rtol=1e-7
):
    splits = list((cv or KFold(3)).split(X))
    search = ADMMPathCV(model, alphas=alphas, cv=splits, scoring=scoring).fit(X, y, weights)
    weights, scorer = np.ones(len(y)) if weights is None else weights, get_scorer(scoring)
    for fold, (train, test) in enumerate(splits):
        fits = [clone(model).set_params(alpha=alpha) for alpha in alphas]
        fits = [fit.fit(X[train], y[train], weights[train]) for fit in fits]
        expected = [scorer(fit, X[test], y[test], sample_weight=weights[test]) for fit in fits]
        assert_allclose(search.cv_results_[f"split{fold}_test_score"], expected, rtol=rtol)


def test_synthetic_rows_have_the_moments_of_their_blocks():
    (X, y), weights = make_tall_data(n_targets=2), np.arange(9000.0) % 5
    blocks = zip(*(np.split(array, 3) for array in (X, y, weights)), strict=True)
    rows = BlockMoments(blocks).synthesize_rows(np.array([True, False, True]))
    table, weights[3000:6000] = np.hstack([X, y]), 0
    assert rows.shape == (15, 14)
    assert (rows[:, 3] == 7.1).all()
    assert_allclose(rows.mean(axis=0), np.average(table, axis=0, weights=weights))
    assert_allclose(np.cov(rows.T, ddof=0), np.cov(table.T, ddof=0, aweights=weights), atol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csc_array])
@pytest.mark.parametrize(
    ("model", "n_targets"),
    [
        (ADMMLasso(standardize=True), 1),
        (ADMMElasticNet(fit_intercept=False, positive=True, standardize=True), 2),
        (ADMMGroupLasso(groups=3), 1),
        (ADMMMultiTaskLasso(), 3),
        (ADMMQuantileRegressor(), 1),
    ],
    ids=str,
)
def test_tall_data(model, n_targets, container):
    X, y = make_tall_data(6000, n_targets)
    assert_scores_of_separate_fits(model, container(X), y, weights=np.arange(6000) % 4)


@pytest.mark.parametrize(
    "cv",
    [KFold(4, shuffle=True, random_state=0), ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter(cv):
    assert_scores_of_separate_fits(ADMMLasso(), *make_tall_data(), cv=cv)


def test_leave_one_out_does_not_hold_every_training_set():
    tracemalloc.start()
    splits = [Split(*sides, 2000) for sides in LeaveOneOut().split(np.empty(2000))]
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 2000**2
    assert splits[1].train.tolist() == [0, *range(2, 2000)]


@pytest.mark.parametrize("flaw", ["near twins", "no noise", "huge mean", "outlier"])
def test_no_digits_are_lost_to_moments(flaw):
    X, y = make_tall_data()
    if flaw == "near twins":
        X[:, 1] = X[:, 0] + 1e-6 * y
        y = y + np.sin(np.arange(len(y)))
    elif flaw == "no noise":
        y = X[:, 0] + 1e-7 * y
    elif flaw == "huge mean":
        X[:, 5] += 1e9
    else:
        X[0, 0] = 1e9
    scoring = "neg_mean_squared_error"
    assert_scores_of_separate_fits(ADMMLasso(), X, y, scoring, alphas=(1e-9, 0), rtol=1e-5)


def test_a_fold_of_tall_data_may_have_no_weight():
    X, y = make_tall_data()
    search = ADMMLassoCV(alphas=[1, 0.1], cv=3).fit(X, y, np.arange(9000) >= 3000)
    expected = ADMMLassoCV(alphas=[1, 0.1], cv=2).fit(X[3000:], y[3000:])
    assert_allclose(search.mse_path_[:, 1:], expected.mse_path_)


def test_tall_data_with_nan_is_refused():
    X, y = make_tall_data()
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        ADMMLassoCV(alphas=[1, 0.1]).fit(X, y)


@pytest.mark.parametrize("n_samples", [90, 9000])
@pytest.mark.parametrize(
    "scoring",
    ["neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error"],
)
def test_regression_scores(scoring, n_samples):
    (X, y), weights = make_tall_data(n_samples, 2), 1 + np.arange(n_samples) % 3
    assert_scores_of_separate_fits(ADMMLasso(), X, y, scoring, weights=weights, alphas=(1e4, 0.1))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "f1_macro"])
def test_classification_scores(scoring, n_classes):
    X, y = make_tall_data(300)
    labels = np.array(["c", "a", "b"])[y.argsort().argsort() * n_classes // 300]
    options = {"weights": 1 + np.arange(300) % 3, "cv": KFold(3, shuffle=True, random_state=0)}
    model = ADMMLogisticRegression(tol=1e-10)
    assert_scores_of_separate_fits(model, X, labels, scoring, rtol=1e-5, **options)
