"""SLOPE against CVXPY, and MCP and SCAD against closed forms and stationarity conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_problems import (
    choose_option,
    create_generator,
    data,
    draw_log_uniform,
    get_seeds,
    terms,
    warnings_as_errors,
)
from scipy import sparse
from sklearn.base import clone
from sklearn.isotonic import isotonic_regression
from term_objective import TangentObjective, compute_derivatives, get_slope_weights

import skadmm
from skadmm import ADMMRegressor
from skadmm.distributed import ADMMConsensus
from skadmm.penalties import L1Penalty, L2Penalty, MCPPenalty, SCADPenalty, SlopePenalty

pytestmark = warnings_as_errors

PENALTIES = [SlopePenalty(), MCPPenalty(), SCADPenalty()]
LOSSES = ["squared_error", "quantile", "log_loss", "poisson", "huber", "hinge", "squared_hinge"]


def make_regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) / 2
    return X, X[:, :6] @ [2, -2, 1, -1, 0.5, 0.3] + rng.normal(size=n) + 3


def apply_sorted_prox(vector, weights):
    order, result = np.argsort(-abs(vector)), np.empty(len(vector))
    result[order] = isotonic_regression(abs(vector)[order] - weights, increasing=False).clip(0)
    return np.sign(vector) * result


def assert_stationary(term, alpha, coef, negative_gradient, tolerance=1e-7):
    if isinstance(term, SlopePenalty):
        weights = alpha * get_slope_weights(term, len(coef))
        expected = apply_sorted_prox(coef + negative_gradient, weights)
    else:
        moved, slopes = coef + negative_gradient, compute_derivatives(term, abs(coef), alpha)
        expected = moved - moved.clip(-slopes, slopes)
    assert_allclose(coef, expected, atol=tolerance, rtol=0)


def test_slope_prox_averages_the_weights_of_a_cluster():
    X, y = 2**0.5 * np.eye(2), 2**0.5 * np.array([2.5, -2.5])
    model = ADMMRegressor(penalty=SlopePenalty([3, 1]), fit_intercept=False).fit(X, y)
    assert_allclose(model.coef_, [0.5, -0.5])
    assert model.coef_[0] == -model.coef_[1]
    assert model.compute_alpha_max(X, y) == pytest.approx(5 / 4)


def test_mcp_escapes_the_shrinkage_of_a_small_column():
    model = ADMMRegressor(0.1, penalty=MCPPenalty()).fit([[0.1], [-0.1]], [2, -2])
    assert_allclose(model.coef_, [20])


@pytest.mark.parametrize("polish", [True, False])
def test_orthogonal_design_gives_the_thresholding_rules(polish):
    z = np.array([0.5, -1.2, 1.9, -2.5, 3.3, 5, 0, -0.99, 2.9])
    soft = np.sign(z) * (abs(z) - 1).clip(0)
    middle = (2.7 * z - np.sign(z) * 3.7) / 1.7
    for penalty, expected in [
        (MCPPenalty(), np.where(abs(z) > 3, z, 1.5 * soft)),
        (SCADPenalty(), np.select([abs(z) <= 2, abs(z) <= 3.7], [soft, middle], z)),
    ]:
        model = ADMMRegressor(2, penalty=penalty, fit_intercept=False, polish=polish)
        model.set_params(penalty__strength=0.5).fit(3 * np.eye(9), 3 * z)
        assert_allclose(model.coef_, expected, atol=1e-8 if polish else 1e-3)


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("shape", [(300, 40), (60, 400)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_path_is_stationary_and_starts_at_alpha_max(penalty, shape, convert):
    X, y = make_regression(*shape)
    model = ADMMRegressor(penalty=penalty)
    path = model.path(convert(X), y, alphas=8, eps=0.03)
    for alpha, coef, intercept in zip(path.alphas, path.coefs.T, path.intercepts, strict=True):
        assert_stationary(penalty, alpha, coef, (y - X @ coef - intercept) @ X / len(y))
    assert not path.coefs[:, 0].any()
    assert model.set_params(alpha=0.999 * path.alphas[0]).fit(X, y).coef_.any()


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_cox_is_stationary(penalty):
    X, y = make_regression(120, 12)
    X, events = X[np.argsort(y)], np.arange(120) % 4 > 0
    model = skadmm.ADMMCoxRegression(0.03, penalty=penalty)
    coef = model.fit(X, np.column_stack([events, np.arange(120, 0, -1)])).coef_
    risks = np.exp(X @ coef)[:, None]
    means = (risks * X).cumsum(axis=0) / risks.cumsum(axis=0)
    assert 0 < np.count_nonzero(coef) < 12
    assert_stationary(penalty, 0.03, coef, events @ (X - means) / 120)


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_offset_targets_and_search(penalty):
    X, y = make_regression(80, 10)
    model, offset = ADMMRegressor(0.1, penalty=penalty), np.sin(np.arange(80))
    expected = [clone(model).fit(X, target - offset).coef_ for target in (y, y**2)]
    model.set_params(offset_column=10).fit(np.c_[X, offset], np.c_[y, y**2])
    assert_allclose(model.coef_, np.c_[expected, [1, 1]], atol=1e-7)

    model = ADMMRegressor("auto", penalty=penalty)
    assert model.fit(X, y).alpha_ == pytest.approx(model.compute_alpha_max(X, y) / 100)
    assert skadmm.ADMMPathCV(model, alphas=6, cv=3).fit(X, y).score(X, y) > 0.85
    unpenalized = np.linalg.lstsq(np.c_[X, np.ones(80)], y)[0][:10]
    assert_allclose(model.set_params(alpha=0).fit(X, y).coef_, unpenalized, atol=1e-7)


def test_alpha_max_of_slope_with_other_separable_terms():
    X, y = make_regression(50, 12)
    penalty = [
        SlopePenalty(columns=range(1, 12)),
        L1Penalty(columns=[1, 2, 3]),
        L2Penalty(columns=[2]),
    ]
    model = ADMMRegressor(penalty=penalty, bounds=(0, None), standardize=True)
    alpha_max = model.compute_alpha_max(X, y)
    assert not model.set_params(alpha=alpha_max).fit(X, y).coef_[1:].any()
    assert model.set_params(alpha=0.999 * alpha_max).fit(X, y).coef_[1:].any()


@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (SlopePenalty([3, 2, 4, 1, 1, 1]), "non-increasing.*got 4 at index 2"),
        (SlopePenalty([np.inf, 2, 1, 1, 1, 1]), "finite.*got inf at index 0"),
        (SlopePenalty([2, 1]), "needs 6 weights"),
        (SlopePenalty(fdr=1), "fdr"),
        (MCPPenalty(0), "gamma"),
        (SCADPenalty(1), "gamma"),
    ],
)
def test_invalid_parameters(penalty, message):
    with pytest.raises(ValueError, match=message):
        ADMMRegressor(penalty=penalty).fit(*make_regression(10, 6))


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_consensus_refuses_by_name(penalty):
    with pytest.raises(ValueError, match=rf"got penalty={type(penalty).__name__}"):
        ADMMConsensus(ADMMRegressor(penalty=penalty)).fit(*make_regression(40, 6))


@pytest.mark.parametrize("seed", get_seeds(3))
@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
def test_random_least_squares_on_working_sets(penalty, seed):
    rng = create_generator("working sets", seed)
    n, p = choose_option(rng, 20, 100, 400), choose_option(rng, 3, 60, 300, 900)
    X = data.draw_features(rng, n, p)
    y, weights = data.draw_targets(rng, X), rng.integers(1, 4, n)
    model = ADMMRegressor(penalty=penalty, fit_intercept=rng.random() < 0.8, polish=seed % 3 > 0)
    alpha_max = model.compute_alpha_max(X, y, weights) or 1.0
    alpha = alpha_max * draw_log_uniform(rng, 0.01, 1)
    convert = choose_option(rng, np.asarray, sparse.csc_array)
    assert model.set_params(alpha=alpha).fit(convert(X), y, weights).converged_
    gradient = (y - model.predict(X)) * weights @ X / weights.sum()
    tolerance = alpha_max * (1e-6 if model.polish else 1e-3)
    assert_stationary(penalty, alpha, model.coef_, gradient, tolerance)


@pytest.mark.parametrize("seed", get_seeds(2))
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", ["slope", "concave"])
def test_random_problem(kind, loss, seed):
    rng = create_generator(f"{kind} {loss}", seed)
    n, p = choose_option(rng, 15, 40, 120), choose_option(rng, 1, 4, 12, 25)
    X = data.draw_features(rng, n, p)
    if loss == "log_loss":
        y = data.draw_labels(rng, X, choose_option(rng, 2, 2, 3))
    elif loss in ("squared_error", "quantile"):
        y = data.draw_targets(rng, X)
    else:
        y = data.draw_loss_targets(rng, X, loss)
    model = terms.draw_model(rng, p, loss)
    if rng.random() < 0.4:
        model.set_params(penalty=[], bounds=None, constraints=None)
    kinds = [kind, "slope"] if rng.random() < 0.15 else [kind]
    model.set_params(
        penalty=[*model.penalty, *(terms.draw_outer_penalty(rng, p, name) for name in kinds)],
        fit_intercept=rng.random() < 0.8,
        standardize=rng.random() < 0.3,
        polish=rng.random() < 0.8,
    )
    X, weights = data.randomize_format(rng, data.randomize_units(rng, X)), data.draw_weights(rng, n)
    lasso = clone(model).set_params(penalty=None, bounds=None, constraints=None)
    alpha = (lasso.compute_alpha_max(X, y, weights) or 1.0) * draw_log_uniform(rng, 1e-3, 1)

    assert model.set_params(alpha=alpha).fit(X, y, weights).converged_
    objective = TangentObjective(model, X, y, weights, model.coef_)
    gap = model.dual_gap_ if kind == "slope" else np.inf
    objective.assert_near(objective.optimum(), model.coef_, model.intercept_, gap)
