"""Robust PCA, against planted solutions and CVXPY."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import (
    choose_option,
    create_generator,
    draw_log_uniform,
    get_seeds,
    warnings_as_errors,
)
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from skadmm import ADMMRobustPCA

pytestmark = warnings_as_errors


def make_corrupted(shape=(90, 70), rank=3, seed=0):
    rng = np.random.default_rng(seed)
    low_rank = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    return low_rank, (rng.random(shape) < 0.04) * rng.choice([-9.0, 7.0], shape)


def compute_objective(X, low_rank, alpha):
    return np.linalg.svdvals(low_rank).sum() + alpha * np.nansum(np.abs(X - low_rank))


def compute_reference_objective(X, alpha):
    unit = np.nanmax(np.abs(X)) or 1.0
    low_rank = cp.Variable(X.shape)
    loss = cp.sum(cp.abs(cp.multiply(~np.isnan(X), np.nan_to_num(X) / unit - low_rank)))
    cp.Problem(cp.Minimize(cp.normNuc(low_rank) + alpha * loss)).solve(cp.CLARABEL)
    return compute_objective(X, unit * low_rank.value, alpha)


def test_one_outlier_among_ones():
    X = np.ones((6, 8))
    X[2, 3] = 5
    model = ADMMRobustPCA().fit(X)
    assert model.alpha_ == pytest.approx(8**-0.5)
    assert_allclose(model.low_rank_, 1, atol=1e-5)
    assert_allclose(model.sparse_, X - 1, rtol=1e-5)


@pytest.mark.parametrize("shape", [(90, 70), (70, 90)])
@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_recovers_planted_parts_in_any_units(shape, unit):
    low_rank, outliers = make_corrupted(shape)
    X = unit * (low_rank + outliers)
    X[is_missing := np.random.default_rng(1).random(shape) < 0.1] = np.nan
    model = ADMMRobustPCA().fit(X)
    assert model.rank_ == 3
    assert_allclose(model.low_rank_ / unit, low_rank, atol=1e-3)
    assert_array_equal(model.sparse_ != 0, (outliers != 0) & ~is_missing)
    assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-10)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_transform_in_units_whose_squares_leave_float64(unit):
    low_rank, outliers = make_corrupted()
    model = ADMMRobustPCA().fit(X := unit * (low_rank + outliers))
    assert_allclose(model.inverse_transform(model.transform(X)) / unit, low_rank, atol=1e-3)


@pytest.mark.parametrize("magnitude", [1e4, 1e12, 1e100])
def test_size_of_outliers_does_not_matter(magnitude):
    low_rank, outliers = make_corrupted()
    X = low_rank + magnitude * outliers
    model = ADMMRobustPCA().fit(X)
    assert_allclose(model.low_rank_, low_rank, atol=1e-3)
    assert_allclose(model.inverse_transform(model.transform(X)), low_rank, atol=1e-3)


def test_transform_cleans_new_rows_independently():
    low_rank, outliers = make_corrupted((130, 70))
    X = low_rank + outliers
    X[100:, ::9] = X[-1] = np.nan
    model = ADMMRobustPCA().fit(X[:100])
    scores = model.transform(X[100:])
    assert_allclose(model.inverse_transform(scores)[:-1], low_rank[100:-1], atol=1e-3)
    assert not scores[-1].any()
    assert_allclose(model.transform(X[[105]])[0], scores[5], atol=1e-9)


def test_zero_matrix_has_rank_zero():
    model = ADMMRobustPCA()
    scores = model.fit_transform(np.zeros((4, 3)))
    assert scores.shape == model.transform(np.ones((4, 3))).shape == (4, 0)
    assert_array_equal(model.inverse_transform(scores), np.zeros((4, 3)))


def test_warm_start_iteration_limit_and_containers():
    X = pd.DataFrame(np.add(*make_corrupted()), dtype=np.float32).add_prefix("x")
    model = ADMMRobustPCA(warm_start=True).set_output(transform="pandas").fit(X)
    assert model.low_rank_.dtype == model.sparse_.dtype == np.float32
    cold_count, model = model.n_iter_, pickle.loads(pickle.dumps(model))
    assert model.fit(X).n_iter_ < cold_count / 2
    assert_allclose(
        model.inverse_transform(model.transform(X).iloc[:, ::-1]), model.low_rank_, atol=1e-3
    )
    assert ADMMRobustPCA(tol=0, max_iter=7).fit(X).n_iter_ == 7
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        stopped = ADMMRobustPCA(max_iter=3).fit(X)
    assert stopped.objective_ - stopped.dual_gap_ <= model.objective_ < stopped.objective_


def test_bad_input():
    with pytest.raises(ValueError, match=r"'alpha'.*got 0"):
        ADMMRobustPCA(0).fit(np.eye(3))
    with pytest.raises(TypeError, match="toarray"):
        ADMMRobustPCA().fit(sparse.eye_array(3))
    with pytest.raises(ValueError, match="no observed entry"):
        ADMMRobustPCA().fit(np.full((2, 2), np.nan))
    with pytest.raises(MemoryError, match=r"\(1000000, 100000\) needs 762,939 MiB"):
        ADMMRobustPCA().fit(np.broadcast_to(1.0, (10**6, 10**5)))
    with pytest.raises(ValueError, match="2 columns, but rank_ is 1"):
        ADMMRobustPCA().fit(np.ones((4, 4))).inverse_transform(np.ones((1, 2)))


@pytest.mark.parametrize("seed", get_seeds(8))
def test_random_problem(seed):
    rng = create_generator("robust PCA", seed)
    shape, rank = tuple(rng.integers(1, 14, 2)), rng.integers(1, 4)
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    X += choose_option(rng, 0, 1e-3, 0.3) * rng.normal(size=shape) + choose_option(rng, 0, 0, 50)
    X += (rng.random(shape) < 0.1) * draw_log_uniform(rng, 1, 100) * rng.normal(size=shape)
    X *= choose_option(rng, 1, 1, draw_log_uniform(rng, 0.01, 100, shape[1]))
    X = choose_option(rng, X, X, X.round()) * draw_log_uniform(rng, 1e-9, 1e9)
    X.flat[1:] += np.where(rng.random(X.size - 1) < choose_option(rng, 0, 0.3), np.nan, 0)
    model = ADMMRobustPCA(choose_option(rng, "auto", "auto", draw_log_uniform(rng, 0.03, 2)))
    scores = model.fit_transform(choose_option(rng, X, np.asfortranarray(X)))

    objective = compute_objective(X, model.low_rank_, model.alpha_)
    assert model.objective_ == pytest.approx(objective, rel=1e-9)
    assert model.dual_gap_ <= 1e-6 * objective
    assert objective - model.dual_gap_ <= compute_reference_objective(X, model.alpha_) * (1 + 1e-10)
    assert np.nansum(np.abs(X - model.low_rank_ - model.sparse_)) * model.alpha_ <= 1e-5 * objective

    def compute_row_objective(scores):
        loss = np.nansum(np.abs(X - model.inverse_transform(scores)))
        return np.sum(scores**2 / model.singular_values_) / 2 + model.alpha_ * loss

    assert compute_row_objective(model.transform(X)) <= compute_row_objective(scores) * (1 + 1e-6)
