"""What the fused, generalized, constrained and overlapping-group models have in common."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import get_limits
from scipy import sparse
from scipy.optimize import LinearConstraint
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from structured_cases import MODELS, compute_objectives, make_dataset

from skadmm import ADMMConstrainedLasso, ADMMFusedLasso, ADMMGeneralizedLasso, ADMMPathCV

FAMILIES = ["chain", "trend", "polytope", "sum", "latent"]


def build_model(name, X, **parameters):
    return MODELS[name](X.shape[1]).set_params(**{"alpha": 0.05, **parameters})


def assert_feasible(model):
    A, lower, upper = get_limits(model, model.n_features_in_)
    tolerance = np.where(np.arange(len(A)) < model.n_features_in_, 0, 1e-8)  # bounds come first
    assert (A @ model.coef_ >= lower - tolerance).all()
    assert (A @ model.coef_ <= upper + tolerance).all()


def assert_optimal(model, X, y, sample_weight=None):
    value, least = compute_objectives(model, X, y, sample_weight)
    assert value <= least * (1 + 1e-6)
    assert value - model.dual_gap_ <= least * (1 + 1e-8)
    assert_feasible(model)


@parametrize_with_checks(
    [
        ADMMFusedLasso(),
        ADMMGeneralizedLasso(),
        ADMMConstrainedLasso(),
        ADMMConstrainedLasso(bounds=(-50, 50)),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["unscaled", "collinear", "singular", "wide"])
@pytest.mark.parametrize("name", MODELS)
def test_objective_is_cvxpys_with_and_without_polish(name, kind):
    X, y = make_dataset(kind)
    model = build_model(name, X).fit(X, y)
    assert_optimal(model, X, y)
    plain = clone(model).set_params(polish=False).fit(X, y)
    assert plain.history_.objective[-1] == pytest.approx(model.history_.objective[-1], rel=1e-6)
    assert_feasible(plain)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("fit_intercept", "layout"), [(True, "csr"), (False, "csc")])
def test_weighted_standardized_sparse_fit(name, fit_intercept, layout):
    X, y = make_dataset("unscaled")
    X[np.random.default_rng(0).random(X.shape) < 0.5] = 0
    weights = np.arange(len(y)) % 4.0
    model = build_model(name, X, standardize=True, fit_intercept=fit_intercept)
    assert_optimal(model.fit(sparse.coo_array(X).asformat(layout), y, weights), X, y, weights)
    rows = np.repeat(np.arange(len(y)), weights.astype(int))
    assert_allclose(clone(model).fit(X[rows], y[rows]).coef_, model.coef_, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("name", FAMILIES)
def test_optimum_does_not_depend_on_rho(name):
    X, y = make_dataset("plain")
    X *= np.logspace(-4, 4, X.shape[1])
    ends = [
        build_model(name, X, rho=rho).fit(X, y).history_.objective[-1]
        for rho in ("auto", 1e-6, 1e6)
    ]
    assert_allclose(ends, ends[0], rtol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_textbook_admm_converges(name):
    X, y = make_dataset("plain")
    model = build_model(name, X, rho=1.0, adaptive_rho=False, polish=False).fit(X, y)
    assert_optimal(model, X, y)
    assert_allclose(model.history_.rho, 1.0)


@pytest.mark.parametrize("name", ["chain", "trend", "sum to zero", "ordered", "sum"])
@pytest.mark.parametrize("factor", [2.0**-20, 2.0**20])
def test_units_of_y_change_nothing(name, factor):
    X, y = make_dataset("plain")
    model, scaled = (
        build_model(name, X).fit(X, y),
        build_model(name, X, alpha=0.05 * factor).fit(X, y * factor),
    )
    assert_allclose(scaled.coef_ / factor, model.coef_, rtol=1e-8)
    assert scaled.n_iter_ == model.n_iter_


@pytest.mark.parametrize("name", ["fusion alone", "low rank", "ordered", "simplex", "sum"])
@pytest.mark.parametrize("alpha", [0.0, 1e3])
def test_extreme_alphas(name, alpha):
    X, y = make_dataset("singular")
    assert_optimal(build_model(name, X, alpha=alpha).fit(X, y), X, y)


@pytest.mark.parametrize("name", ["fusion alone", "polytope", "sum"])
def test_gap_of_an_unfinished_fit_is_a_true_bound(name):
    X, y = make_dataset("wide")
    X *= np.logspace(-2, 2, X.shape[1])
    least = build_model(name, X).fit(X, y).history_.objective[-1]
    for max_iter in (1, 7, 20, 35, 50):
        for polish in (True, False):
            model = build_model(name, X, tol=0, max_iter=max_iter, polish=polish).fit(X, y)
            assert model.n_iter_ == max_iter
            # Both are infinite while no feasible point has been found.
            assert model.history_.objective[-1] <= least * (1 + 1e-10) + model.dual_gap_


@pytest.mark.parametrize("name", ["chain", "ordered"])
def test_unfinished_fit_warns(name):
    X, y = make_dataset("wide")
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not build_model(name, X, max_iter=2).fit(X, y).converged_


@pytest.mark.parametrize("name", ["chain", "fusion alone", "trend", "ordered", "sum", "latent"])
def test_path_starts_at_the_top_and_equals_fits(name):
    X, y = make_dataset("plain")
    model = build_model(name, X)
    path = model.path(X, y, alphas=8)
    for index in (0, 3, 7):
        model.set_params(alpha=path.alphas[index]).fit(X, y)
        assert_allclose(path.coefs[:, index], model.coef_, atol=1e-7)
        assert path.intercepts[index] == pytest.approx(model.intercept_)
    beyond = model.set_params(alpha=10 * path.alphas[0]).fit(X, y).coef_
    assert_allclose(path.coefs[:, 0], beyond, atol=1e-9)
    assert np.abs(path.coefs[:, 2] - beyond).max() > 1e-3


@pytest.mark.parametrize("name", ["chain", "trend", "sum"])
def test_path_keeps_moving_down_to_tiny_alphas(name):
    X, _ = make_dataset("plain")
    ground_truth = np.repeat([2.0, 0, -3], 6)
    path = build_model(name, X).path(X, X @ ground_truth, alphas=9, eps=1e-8)
    assert_allclose(path.coefs[:, -1], ground_truth, atol=1e-5)


@pytest.mark.parametrize("name", ["chain", "sum to zero", "sum", "latent"])
def test_cross_validation(name):
    X, y = make_dataset("plain")
    search = ADMMPathCV(build_model(name, X), alphas=6, cv=2).fit(X, y)
    assert search.score(X, y) > 0.8
    assert_allclose(
        search.coef_, build_model(name, X, alpha=search.alpha_).fit(X, y).coef_, atol=1e-7
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_targets_are_independent(name):
    X, y = make_dataset("plain")
    Y = np.column_stack([y, -y[::-1], np.full(len(y), 3.0)])
    model = build_model(name, X).fit(X, Y)
    for coef, target in zip(model.coef_, Y.T, strict=True):
        assert_allclose(coef, build_model(name, X).fit(X, target).coef_, atol=1e-7)
    assert model.path(X, Y, alphas=[0.1, 0.05]).coefs[..., 1] == pytest.approx(
        model.coef_, abs=1e-7
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_warm_start_is_never_stale(name):
    X, y = make_dataset("plain")
    model = build_model(name, X, warm_start=True).fit(X, y)
    X[:, 3] *= -5
    assert_allclose(model.fit(X, y).coef_, build_model(name, X).fit(X, y).coef_, atol=1e-7)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("name", FAMILIES)
def test_read_only_single_precision_with_a_large_mean(name):
    X, y = make_dataset("plain")
    single = (X + 1000).astype(np.float32)
    single.flags.writeable = y.flags.writeable = False
    model = build_model(name, X, tol=1e-12).fit(single, y)
    assert model.coef_.dtype == (np.float64 if name == "polytope" else np.float32)
    assert_allclose(model.coef_, build_model(name, X).fit(X, y).coef_, atol=1e-3)
    assert_feasible(model)


@pytest.mark.parametrize("name", ["chain", "fusion alone", "trend", "sum to zero", "sum"])
@pytest.mark.parametrize("route", ["banded", "matrix-free"])
def test_sparse_routes_agree_with_the_dense_one(name, route):
    rng = np.random.default_rng(0)
    if route == "banded":
        X = sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(120, 120))
    else:
        X = sparse.random_array((300, 120), density=0.3, rng=rng)
    y = X @ np.repeat([0, 1, -2], 40) + 2 + 0.1 * rng.normal(size=X.shape[0])
    expected = build_model(name, X, alpha=0.005).fit(X.toarray(), y)
    with config_context(working_memory=0.03):
        model = build_model(name, X, alpha=0.005).fit(X, y)
    assert model.history_.objective[-1] == pytest.approx(expected.history_.objective[-1], rel=1e-6)


@pytest.mark.parametrize("layout", ["identity", "scattered", "wide", "tall"])
def test_no_hidden_square_array(layout):
    rng, size = np.random.default_rng(0), 20_000
    X = {
        "identity": lambda: sparse.eye_array(size, format="csr"),
        "scattered": lambda: sparse.random_array((size, size), density=3 / size, rng=rng),
        "wide": lambda: rng.normal(size=(10, size)),
        "tall": lambda: rng.normal(size=(size, 3)),
    }[layout]()
    y = X @ np.linspace(-1, 1, X.shape[1]).round()
    sum_to_zero = LinearConstraint(np.ones(X.shape[1]), 0, 0)
    for model in (ADMMFusedLasso(), ADMMConstrainedLasso(constraints=sum_to_zero)):
        model.set_params(alpha=0.5 * np.abs(X.T @ y).max() / len(y), max_iter=12, tol=0)
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 400 * 8 * size


def test_the_grid_stays_ordinary_when_free_directions_explain_everything():
    X = np.random.default_rng(0).normal(size=(20, 30))
    path = ADMMFusedLasso(l1_ratio=0).path(X, X.sum(axis=1), alphas=3)
    assert path.alphas[-1] > 1e-6
    assert_allclose(path.coefs, 1, rtol=1e-10)
