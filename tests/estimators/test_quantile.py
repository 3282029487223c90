"""Quantile regression, against a linear-programming solver and closed forms."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.datasets import engel

from skadmm import ADMMQuantileRegressor


def compute_objective(X, y, weights, model, coef=None, intercept=None):
    coef, intercept = (model.coef_, model.intercept_) if coef is None else (coef, intercept)
    residuals = y - X @ coef - intercept
    loss = np.average((model.quantile - (residuals < 0)) * residuals, weights=weights)
    return loss + model.alpha * np.abs(coef).sum()


def compute_optimum(X, y, weights, model):
    """Solve the dual programme on scaled columns, and evaluate its multipliers."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    means = X.mean(axis=0) * model.fit_intercept
    scales = np.abs(X).max(axis=0) + ~X.any(axis=0)
    Z = ((X - means) / scales).T
    result = linprog(
        -y,
        A_ub=np.vstack([Z, -Z]),
        b_ub=np.tile(len(y) * model.alpha / scales, 2),
        A_eq=np.full((1, len(y)), float(model.fit_intercept)),
        b_eq=[0],
        bounds=np.outer(weights, [model.quantile - 1, model.quantile]),
    )
    coef = np.diff(result.ineqlin.marginals.reshape(2, -1), axis=0)[0] / scales
    intercept = -(result.eqlin.marginals[0] + means @ coef) * model.fit_intercept
    return compute_objective(X, y, weights, model, coef, intercept)


def make_data(kind="plain"):
    rng = np.random.default_rng(0)
    X = rng.normal(size={"wide": (40, 300), "sparse": (200, 250)}.get(kind, (200, 8)))
    if kind == "tied":
        X = X.round()
    if kind == "sparse":
        X *= rng.random(X.shape) < 0.03
    if kind == "one-hot":
        X = np.eye(20)[rng.integers(20, size=200)]
    y = X[:, :3] @ [2, -3, 1] + 5 + rng.standard_t(2, len(X))
    if kind in ("tied", "one-hot"):
        y = y.round()
    if kind == "mostly zero":
        y = np.maximum(y - 7, 0)
    if kind == "unscaled":
        X = (X + 100) * np.logspace(-4, 4, 8)
    if kind == "collinear":
        X = np.column_stack([X, X[:, 0], X[:, 1] + 1e-5 * X[::-1, 2], X[:, 0] * 0, X[:, 0] * 0 + 3])
    return X, y


KINDS = ["plain", "unscaled", "collinear", "tied", "mostly zero", "wide", "sparse", "one-hot"]


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("alpha", "quantile", "is_weighted", "fit_intercept"),
    [
        (0, 0.5, False, True),
        (0.02, 0.9, True, True),
        (1e-3, 0.25, False, False),
        (1e-6, 0.01, True, True),
    ],
)
def test_reaches_the_optimum(kind, alpha, quantile, is_weighted, fit_intercept, polish):
    X, y = make_data(kind)
    weights = np.arange(len(y)) % 4.0 if is_weighted else None
    model = ADMMQuantileRegressor(
        alpha, quantile=quantile, fit_intercept=fit_intercept, polish=polish
    )
    model.fit(sparse.csr_array(X) if kind in ("sparse", "one-hot") else X, y, weights)
    best = compute_optimum(X, y, weights, model)
    excess = compute_objective(X, y, weights, model) - best
    assert excess <= (1e-9 if polish else 1e-6) * best + 1e-11
    assert excess <= model.dual_gap_ + 1e-10
    assert model.n_iter_ < 1500


@pytest.mark.parametrize("polish", [True, False])
def test_matches_scikit_learn_with_exact_zeros(polish):
    X, y = make_data()
    actual = ADMMQuantileRegressor(0.05, quantile=0.3, polish=polish).fit(X, y)
    reference = QuantileRegressor(alpha=0.05, quantile=0.3).fit(X, y)
    tolerance = 1e-10 if polish else 1e-4
    assert_allclose(actual.coef_, reference.coef_, atol=tolerance)
    assert actual.intercept_ == pytest.approx(reference.intercept_, abs=tolerance)
    assert_array_equal(actual.coef_ == 0, reference.coef_ == 0)
    assert (actual.coef_ == 0).any()


@pytest.mark.parametrize(
    ("quantile", "intercept", "slope"),
    [
        (0.1, 110.14157, 0.40177),
        (0.25, 95.48354, 0.47410),
        (0.5, 81.48225, 0.56018),
        (0.75, 62.39659, 0.64401),
    ],
)
def test_engel_as_published_by_quantreg(quantile, intercept, slope):
    table = engel.load_pandas().data
    model = ADMMQuantileRegressor(0, quantile=quantile).fit(table[["income"]], table["foodexp"])
    assert_allclose([model.intercept_, *model.coef_], [intercept, slope], rtol=0, atol=5e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"rho": 1e-6, "polish": False},
        {"rho": 1e6, "polish": False},
        {"adaptive_rho": False},
        {"relaxation": 1.0},
        {"tol": 1e-16},
        {"tol": 1e-16, "polish": False},
    ],
)
def test_solver_options_leave_the_optimum_alone(options):
    X, y = make_data("unscaled")
    model = ADMMQuantileRegressor(1e-3, **options).fit(X, y)
    assert compute_objective(X, y, None, model) == pytest.approx(
        compute_optimum(X, y, None, model), rel=1e-6
    )


def test_the_polish_exchanges_rows_when_admm_stops_far_away():
    X, y = make_data()
    exact, inexact = (ADMMQuantileRegressor(0.01, tol=tol).fit(X, y) for tol in (1e-6, 0.5))
    assert inexact.n_iter_ < exact.n_iter_
    assert_allclose(inexact.coef_, exact.coef_, atol=1e-12)


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_units_change_nothing(scale):
    X, y = make_data()
    plain = ADMMQuantileRegressor(0.05).fit(X, y)
    scaled = ADMMQuantileRegressor(0.05 / scale).fit(X / scale, y * scale)
    assert scaled.n_iter_ == plain.n_iter_
    assert_allclose(scaled.coef_, plain.coef_ * scale**2)


@pytest.mark.parametrize("kind", ["plain", "wide"])
def test_an_outlier_may_move_any_distance(kind):
    X, y = make_data(kind)
    near, far = (
        ADMMQuantileRegressor(0.15).fit(X, np.append(outlier, y[1:])) for outlier in (1e3, 1e14)
    )
    assert near.coef_.any()
    assert_allclose(far.coef_, near.coef_, atol=1e-9)


def test_nearly_dependent_columns_are_used():
    X, y = make_data()
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    separated = X.copy()
    separated[:, 1] -= X[:, 0]
    model = ADMMQuantileRegressor(0).fit(X, y)
    assert compute_objective(X, y, None, model) == pytest.approx(
        compute_optimum(separated, y, None, model), 1e-6
    )


@pytest.mark.parametrize("polish", [True, False])
def test_perfect_fits(polish):
    X, _ = make_data()
    model = ADMMQuantileRegressor(0, polish=polish)
    assert_allclose(model.fit(X, X @ np.arange(8) + 1e4).coef_, np.arange(8), atol=1e-9)
    assert not model.fit(X, np.full(len(X), 0.1)).coef_.any()
    assert model.intercept_ == 0.1


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_standardize_and_weights(form):
    X, y = make_data("sparse")
    X, counts = X[:, :20] * np.logspace(-2, 2, 20), np.arange(len(y)) % 3
    model = ADMMQuantileRegressor(0.02, standardize=True).fit(form(X), y, counts)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    scales = X.std(axis=0) + ~X.any(axis=0)
    reached = compute_objective(X / scales, y, None, model, model.coef_ * scales, model.intercept_)
    assert reached == pytest.approx(compute_optimum(X / scales, y, None, model), rel=1e-9)


@pytest.mark.parametrize("kind", ["plain", "wide", "tied"])
def test_path(kind):
    X, y = make_data(kind)
    model = ADMMQuantileRegressor(quantile=0.33)
    path = model.path(X, y, alphas=6, eps=0.01)
    assert not path.coefs[:, 0].any()
    if kind != "tied":  # ties make the top alpha a bound
        assert model.set_params(alpha=0.999 * path.alphas[0]).fit(X, y).coef_.any()
    for model.alpha, coef, intercept in zip(
        path.alphas, path.coefs.T, path.intercepts, strict=True
    ):
        reached = compute_objective(X, y, None, model, coef, intercept)
        assert reached == pytest.approx(compute_optimum(X, y, None, model), rel=1e-9)


def test_several_targets_and_a_stale_warm_start():
    X, y = make_data()
    model = ADMMQuantileRegressor(0.02, warm_start=True).fit(X, np.column_stack([-y, 1e9 * y]))
    model.fit(X, np.column_stack([y, -y]))
    cold = ADMMQuantileRegressor(0.02).fit(X, y)
    assert_allclose(model.coef_, [cold.coef_, -cold.coef_], atol=1e-10)


@pytest.mark.parametrize("kind", ["plain", "wide"])
def test_iteration_budgets(kind):
    X, y = make_data(kind)
    model = ADMMQuantileRegressor(0.1, tol=0, max_iter=777).fit(X, y)
    best = compute_optimum(X, y, None, model)
    assert model.n_iter_ == model.history_.iteration[-1] == 777
    assert compute_objective(X, y, None, model) == pytest.approx(best, rel=1e-9)
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model.set_params(tol=1e-6, max_iter=2).fit(X, y)
    assert not model.converged_
    assert compute_objective(X, y, None, model) - best <= model.dual_gap_


@pytest.mark.parametrize("shape", [(30_000, 20), (20, 30_000)])
def test_memory_is_proportional_to_x(shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    ADMMQuantileRegressor(0).fit(X[:50, :5], y[:50])  # compile first
    tracemalloc.start()
    ADMMQuantileRegressor(0).fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * X.nbytes


def test_a_working_set_beyond_working_memory_is_refused():
    with config_context(working_memory=0.1), pytest.raises(MemoryError, match="Raise alpha"):
        ADMMQuantileRegressor(0.01).fit(*make_data("wide"))


@pytest.mark.parametrize("quantile", [0, 1, np.nan, "median"])
def test_quantile_is_checked(quantile):
    with pytest.raises(ValueError, match="'quantile' parameter"):
        ADMMQuantileRegressor(quantile=quantile).fit(*make_data())


@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks([ADMMQuantileRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_extreme_row_with_zero_weight_is_ignored(container):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)) * (rng.random((200, 6)) < 0.15)
    y = X[:, ::3].sum(axis=1) + rng.normal(size=200)
    X[0] = 1e12
    model = ADMMQuantileRegressor(0.002, quantile=0.4)
    expected = model.fit(X[1:], y[1:]).coef_
    model.fit(container(X), y, sample_weight=np.arange(200) > 0)
    assert model.converged_
    assert_allclose(model.coef_, expected, atol=1e-6)


def test_start_and_end_times_converge():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3.15e7, 1000), rng.exponential(10, 1000)
    X = np.c_[start, start + duration, rng.normal(size=(1000, 3))]
    model = ADMMQuantileRegressor(0.01).fit(X, duration + rng.normal(size=1000))
    assert model.converged_
    assert_allclose(model.coef_, [-1, 1, 0, 0, 0], atol=0.05)
