"""Matrix factorisation, checked against CVXPY, nuclear-norm completion and known factors."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skadmm import ADMMMatrixCompletion, ADMMMatrixFactorization


def make_data(shape, rank, observed, noise=0.1):
    rng = np.random.default_rng(0)
    ground_truth = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    ground_truth += 3 + rng.normal(size=(shape[0], 1)) + rng.normal(size=shape[1])
    noisy = ground_truth + noise * rng.normal(size=shape)
    return np.where(rng.random(shape) < observed, noisy, np.nan), ground_truth


def make_sparse(X):
    rows, cols = np.nonzero(~np.isnan(X))
    return sparse.coo_array((X[rows, cols], (rows, cols)), X.shape)


def predict_all(model, X=None):
    n_rows = len(model.user_biases_ if X is None else X)
    return model.predict_entries(np.arange(n_rows)[:, None], np.arange(model.n_features_in_), X)


def fit_model(X, n_components=2, **options):
    return ADMMMatrixFactorization(n_components, **{"alpha": 1.0, "random_state": 0} | options).fit(
        X
    )


SMALL = make_data((20, 12), 2, 0.7)[0].round()  # some are zero


@parametrize_with_checks([ADMMMatrixFactorization()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 1.0},
        {"l1_ratio": 0.5, "positive": True},
        {"positive": True, "bias_alpha": 0},
    ],
)
def test_neither_side_can_be_improved(options):
    model = fit_model(SMALL, 3, tol=1e-10, **options)
    observed, l1 = ~np.isnan(SMALL), model.l1_ratio
    users = model.user_factors_, model.user_biases_[:, None]
    items = model.components_, model.item_biases_[None]

    def minimize_objective(P, b, Q, c):
        residual = cp.multiply(observed, np.nan_to_num(SMALL) - np.nanmean(SMALL) - P @ Q - b - c)
        objective = cp.sum_squares(residual) / 2
        for factors, biases in ((P, b), (Q, c)):
            objective += l1 * cp.sum(cp.abs(factors)) + (1 - l1) / 2 * cp.sum_squares(factors)
            objective += model.bias_alpha / 2 * cp.sum_squares(biases)
        return cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL, canon_backend="SCIPY")

    def make_variables(factors, biases):
        return cp.Variable(factors.shape, nonneg=model.positive), cp.Variable(biases.shape)

    assert model.objective_ == pytest.approx(
        minimize_objective(*make_variables(*users), *items), rel=1e-6
    )
    assert model.objective_ == pytest.approx(
        minimize_objective(*users, *make_variables(*items)), rel=1e-6
    )
    assert (np.diff(model.history_.objective) <= 1e-9 * model.objective_).all()
    if l1 or model.positive:
        assert (model.user_factors_ == 0).any()
    if model.positive:
        assert min(model.user_factors_.min(), model.components_.min()) >= 0


def test_with_enough_ridge_factors_it_is_nuclear_norm_completion():
    convex = ADMMMatrixCompletion(3.0, center=False).fit(SMALL)
    model = fit_model(SMALL, 14, alpha=3.0, fit_biases=False, tol=1e-8)
    assert model.objective_ == pytest.approx(convex.objective_, rel=1e-5)
    assert model.mean_ == 0
    assert not model.item_biases_.any()


def test_recovers_true_entries_of_old_and_new_users():
    X, ground_truth = make_data((300, 400), 3, 0.2, noise=0.0)
    model = fit_model(make_sparse(X[:250]), 3, alpha=1e-3, bias_alpha=1e-3)
    assert_allclose(predict_all(model), ground_truth[:250], atol=0.01)
    assert_allclose(predict_all(model, X[250:]), ground_truth[250:], atol=0.01)
    assert -model.score(X[250:]) < 0.01


def test_transform_reproduces_each_fitted_user():
    model = fit_model(SMALL, l1_ratio=0.5)
    assert_array_equal(model.transform(SMALL), model.user_factors_)
    assert_allclose(model.transform(SMALL[5:6]), model.user_factors_[5:6], atol=1e-10)


def reverse_indices(X):
    X = X.tocsr()
    order = np.lexsort((-X.indices, np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))))
    return sparse.csr_array((X.data[order], X.indices[order], X.indptr), X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        sparse.csc_matrix,
        reverse_indices,
        lambda X: X.astype(np.int8),
        lambda X: X.tocsr().astype(np.float32),
        lambda X: sparse.csr_array(SMALL),  # stores the NaN, but drops the zeros
    ],
)
def test_stored_entries_are_the_observations(convert):
    X = convert(make_sparse(SMALL))
    before = pickle.dumps(X.data)
    dense = np.where(SMALL == 0, np.nan, SMALL) if np.isnan(X.data).any() else SMALL
    assert (SMALL == 0).any()
    assert_allclose(predict_all(fit_model(X)), predict_all(fit_model(dense)), atol=1e-10)
    assert pickle.dumps(X.data) == before


@pytest.mark.parametrize("options", [{}, {"bias_alpha": 0}, {"l1_ratio": 1.0}])
def test_unseen_users_and_items_fall_back_on_the_biases(options):
    X = SMALL.copy()
    X[0] = X[:, 0] = X[1, 2:] = np.nan
    model = fit_model(X, **options)
    assert_allclose(predict_all(model)[0], model.mean_ + model.item_biases_)
    assert_allclose(predict_all(model)[:, 0], model.mean_ + model.user_biases_)


def test_constant_ratings():
    assert_allclose(predict_all(ADMMMatrixFactorization().fit(np.full((5, 4), 3.0))), 3)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_default_alpha_follows_the_units(scale):
    X = make_data((80, 60), 2, 0.7)[0]
    unscaled, scaled = fit_model(X, alpha="auto"), fit_model(scale * X, alpha="auto")
    assert scaled.n_iter_ == unscaled.n_iter_
    assert_allclose(predict_all(scaled) / scale, predict_all(unscaled), atol=1e-6)


@pytest.mark.parametrize("rho", [1e-6, 1e6])
def test_rho_does_not_change_the_optimum(rho):
    assert fit_model(SMALL, rho=rho).objective_ == pytest.approx(
        fit_model(SMALL).objective_, rel=1e-4
    )


def test_warm_starts_resume_and_reset_vanished_components():
    cold = fit_model(SMALL)
    model = fit_model(SMALL, alpha=1e3, warm_start=True)
    assert model.set_params(alpha=1.0).fit(SMALL).objective_ == pytest.approx(cold.objective_, 1e-3)
    assert model.fit(SMALL).n_iter_ < cold.n_iter_
    assert model.fit(SMALL[:, :5]).components_.shape == (2, 5)


def test_memory_follows_the_observations():
    X = sparse.random_array((50_000, 50_000), density=4e-5, rng=0)
    fit_model(SMALL)  # compile first
    tracemalloc.start()
    fit_model(X, tol=0, max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_components": 0}, SMALL, "'n_components' parameter"),
        ({"alpha": 0}, SMALL, "'alpha' parameter"),
        ({"random_state": "a"}, SMALL, "'random_state' parameter"),
        ({}, sparse.csr_array((3, 3)), "no observed entry"),
        ({}, sparse.csr_array([[np.inf, 1]]), "infinity"),
        ({}, sparse.coo_array(([1.0], ([0], [0])), (2, 10**10)), "MiB.*consecutively"),
        ({}, sparse.coo_array(([1.0], ([0], [0])), (10**10, 2)), "MiB.*consecutively"),
    ],
)
def test_invalid_input(options, X, message):
    model = ADMMMatrixFactorization(**options)
    with pytest.raises((ValueError, MemoryError), match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.predict_entries([0], [0])


@pytest.mark.parametrize(
    ("rows", "cols", "message"),
    [
        ([-1], [0], "rows.*0 to 19"),
        (0, 12, "cols.*12"),
        ([0.5], [0], "integer"),
        ([0, 1], [0] * 3, "shapes"),
    ],
)
def test_invalid_indices(rows, cols, message):
    with pytest.raises(ValueError, match=message):
        fit_model(SMALL).predict_entries(rows, cols)


def test_warning_and_progress(capsys):
    with pytest.warns(ConvergenceWarning, match="relative decrease"):
        assert not fit_model(SMALL, max_iter=4, verbose=1).converged_
    assert "sweep" in capsys.readouterr().err
    assert fit_model(SMALL, max_iter=30, tol=0).n_iter_ == 30


def test_pipeline_search_names_and_pickle():
    X, ground_truth = make_data((60, 30), 2, 0.7)
    model = ADMMMatrixFactorization(2, random_state=0)
    search = GridSearchCV(model, {"alpha": [1.0, 1000.0]}, cv=2).fit(make_sparse(X).tocsr())
    assert search.best_params_ == {"alpha": 1.0}
    assert b"skadmm." not in pickle.dumps(search.best_estimator_)

    pipeline = make_pipeline(search.best_estimator_, Ridge()).set_output(transform="pandas")
    frame, y = pd.DataFrame(X).add_prefix("item"), ground_truth[:, 0] - ground_truth[:, 1]
    assert pipeline.fit(frame, y).score(frame, y) > 0.9
    assert list(pipeline[0].transform(frame)) == [f"admmmatrixfactorization{i}" for i in (0, 1)]


@pytest.mark.parametrize(("noise", "l1_ratio"), [(0.1, 0), (1, 0), (1, 1)])
def test_auto_alpha_is_near_the_best(noise, l1_ratio):
    X, ground_truth = make_data((100, 50), 3, 0.3, noise)

    def compute_error(alpha):
        model = fit_model(X, 10, alpha=alpha, l1_ratio=l1_ratio)
        return np.sqrt(np.mean((predict_all(model) - ground_truth)[np.isnan(X)] ** 2))

    assert compute_error("auto") < 1.25 * min(map(compute_error, [0.1, 0.3, 1, 3, 10]))


def test_warm_start_with_auto_alpha():
    model = fit_model(make_data((60, 30), 2, 0.5)[0], 6, alpha="auto", warm_start=True, tol=1e-6)
    cold_sweeps, alpha = model.n_iter_, model.alpha_
    assert model.fit(make_data((60, 30), 2, 0.5)[0]).n_iter_ < cold_sweeps
    assert model.alpha_ == alpha


@pytest.mark.parametrize(
    "X",
    [
        sparse.coo_array(([4, 4, 4], ([0, 1, 1], [0, 1, 1]))),
        sparse.csr_array(([4, 4, 4], [0, 1, 1], [0, 1, 3])),
        sparse.csc_matrix(([4, 4, 4], [0, 1, 1], [0, 1, 3])),
    ],
)
def test_duplicate_entries_are_refused(X):
    model = fit_model(np.eye(2) / 2)
    for method in model.transform, model.score, model.fit:
        with pytest.raises(ValueError, match=r"2 values at \(1, 1\)"):
            method(X)
    assert X.nnz == 3


def test_block_padding_is_not_observed():
    X = make_sparse(SMALL + 20)
    assert_allclose(predict_all(fit_model(X.tobsr((2, 2)))), predict_all(fit_model(X)))


def test_a_long_table_is_refused():
    X = make_sparse(SMALL)
    table = pd.DataFrame({"rating": X.data + 0.5, "user": X.row, "item": X.col})
    ids, ratings = table[["user", "item"]], table.rating
    for arguments in (ids,), (table,), (table, ratings):
        with pytest.raises(ValueError, match=r"long table.*pairs, ratings"):
            ADMMMatrixFactorization().fit(*arguments)
    stars = np.random.default_rng(0).integers(1, 6, (100, 3))
    assert ADMMMatrixFactorization().fit(stars, stars[:, 0]).mean_ == pytest.approx(stars.mean())
