"""Every linear model on seeded tables with sentinel codes, timestamps and mixed units."""

import warnings

import numpy as np
import pytest
from objectives import Objective
from random_problems import (
    choose_option,
    create_generator,
    data,
    draw_log_uniform,
    get_seeds,
    models,
    tables,
    terms,
    warnings_as_errors,
)
from reference import make_correlated
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from term_objective import CoxObjective, TangentObjective

from skadmm import ADMMLasso, ADMMRegressor
from skadmm.penalties import FusedPenalty, L1Penalty, SlopePenalty

pytestmark = warnings_as_errors

LOSSES = ["squared_error", "quantile", "log_loss", "poisson", "gamma", "tweedie", "huber"]
LOSSES += ["hinge", "squared_hinge", "cox"]
NAMES = [f"preset {name}" for name in models.MODELS] + LOSSES


def draw_model(rng, name, p):
    """Return a preset, or a loss with the lasso, a sum of convex terms, SLOPE, MCP or SCAD."""
    if name not in LOSSES:
        return models.MODELS[name.removeprefix("preset ")](rng, p)
    model = terms.draw_model(rng, p, name)
    kind = choose_option(rng, "l1", "sum", "slope", "concave")
    if kind == "l1" or (kind != "sum" and rng.random() < 0.7):
        model.set_params(penalty=[L1Penalty()] * (kind == "l1"), bounds=None, constraints=None)
    if kind in ("slope", "concave"):
        model.set_params(penalty=[*model.penalty, terms.draw_outer_penalty(rng, p, kind)])
    return model


def draw_targets(rng, name, X):
    if name in ("preset logistic", "log_loss"):
        return data.draw_labels(rng, X, choose_option(rng, 2, 2, 3))
    if name in LOSSES[3:]:
        return data.draw_loss_targets(rng, X, name)
    return data.draw_targets(rng, X, 2 if name == "preset multi_task" else None)


def compute_lasso_alpha_max(model, X, y, weights):
    parameters = model.get_params()
    if "penalty" in parameters:
        model = clone(model).set_params(penalty=None, bounds=None, constraints=None)
    elif is_classifier(model) or "quantile" in parameters:
        model = type(model)(fit_intercept=model.fit_intercept, standardize=model.standardize)
    else:
        model = ADMMLasso(fit_intercept=model.fit_intercept, standardize=model.standardize)
    return model.compute_alpha_max(X, y, weights) or 1.0


def draw_case(name, seed):
    """Return a model, X, y and the weights."""
    rng = create_generator(f"table {name}", seed)
    n = choose_option(rng, 15, 30) if name == "cox" else choose_option(rng, 15, 40, 40, 120)
    p = choose_option(rng, 2, 4, 4, 8, 8, 20)
    if name not in LOSSES and rng.random() < 0.03:  # wide enough for a working set
        n, p = 15, 110
    clean = data.draw_features(rng, n, p)
    X, y, model = (
        tables.draw_table(rng, clean),
        draw_targets(rng, name, clean),
        draw_model(rng, name, p),
    )
    weights = choose_option(
        rng, None, data.draw_weights(rng, n), tables.draw_skewed_weights(rng, n)
    )
    model.set_params(standardize=rng.random() < 0.3, **data.draw_settings(rng))
    if name != "cox":
        model.set_params(fit_intercept=rng.random() < 0.8)
    # An alpha from the clean columns is negligible for the huge ones, which is the harder case.
    alpha_max = compute_lasso_alpha_max(model, choose_option(rng, clean, X), y, weights)
    model.set_params(alpha=alpha_max * draw_log_uniform(rng, 1e-3, 1))
    return model, data.randomize_format(rng, X), y, weights


def create_objective(name, model, X, y, weights):
    if name not in LOSSES:
        return Objective(model, X, y, weights)
    return (CoxObjective if name == "cox" else TangentObjective)(model, X, y, weights, model.coef_)


@np.errstate(all="ignore")  # an inaccurate reference may overflow
def compute_reference(objective, value):
    """Return the least objective that CVXPY finds, trying other bases until it confirms `value`."""
    reference = np.inf
    bases = [objective.create_whitening_basis(), *objective.create_diagonal_bases()]
    for bound in objective.iterate_upper_bounds(bases):
        if (reference := min(reference, bound)) <= value * (1 + 1e-6) + 1e-12:
            break
    return reference


def assert_optimal(name, model, X, y, weights):
    assert model.fit(X, y, weights).converged_
    objective = create_objective(name, model, X, y, weights)
    solution = model.coef_, getattr(model, "intercept_", 0.0)
    reference = compute_reference(objective, objective(*solution))
    objective.assert_near(reference, *solution, model.dual_gap_)


@pytest.mark.parametrize("seed", get_seeds(1))
@pytest.mark.parametrize("name", NAMES)
def test_random_table(name, seed):
    assert_optimal(name, *draw_case(name, seed))


@pytest.mark.parametrize("seed", [1056, 1080])
def test_squared_hinge_with_a_sentinel_far_beyond_the_margin(seed):
    test_random_table("squared_hinge", seed)


@pytest.mark.parametrize(("name", "seed"), [("gamma", 1012), ("huber", 1033)])
def test_slope_with_one_dominant_column(name, seed):
    test_random_table(name, seed)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param("preset logistic", 1325, id="three classes with rows of sentinel codes"),
        pytest.param("preset fused", 1151, id="differences of columns in unlike units"),
        pytest.param("preset fused", 1774, id="differences of nearly equal timestamps"),
        pytest.param("preset constrained", 5164, id="bounds on nearly equal columns"),
        pytest.param("preset latent_groups", 7330, id="huge coefficients in a free group"),
        pytest.param("quantile", 1068, id="quantile loss on nearly parallel columns"),
        pytest.param("squared_hinge", 1463, id="sentinel code at the margin"),
        pytest.param("hinge", 1448, id="SLOPE with timestamps"),
    ],
)
def test_badly_scaled_table(name, seed):
    test_random_table(name, seed)


@pytest.mark.parametrize("penalty", [L1Penalty(), FusedPenalty(), SlopePenalty()], ids=str)
@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_whole_rows_of_sentinel_codes(loss, penalty):
    X, y = make_correlated(100, 10)
    X[:3] = 999_999_999
    assert_optimal(loss, ADMMRegressor(0.01, loss=loss, penalty=penalty, max_iter=2000), X, y, None)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("preset latent_groups", 1042),
        ("log_loss", 1117),
        ("gamma", 1211),
        ("gamma", 1482),
        ("gamma", 1864),
        ("tweedie", 7860),
        ("poisson", 7947),
        ("log_loss", 1478),
        ("log_loss", 1849),
        ("preset multi_task", 1678),
    ],
)
@np.errstate(over="ignore")  # in rows of weight zero
def test_gap_of_a_failed_fit_is_a_bound(name, seed):
    model, X, y, weights = draw_case(name, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(max_iter=2500).fit(X, y, weights)
    objective = create_objective(name, model, X, y, weights)
    value = objective(model.coef_, getattr(model, "intercept_", 0.0))
    lower_bound = model.history_.objective[-1] - model.dual_gap_
    assert lower_bound <= compute_reference(objective, 0) * (1 + 1e-8) + 1e-15 * model.dual_gap_
    assert model.converged_ == (model.dual_gap_ <= model.tol * value)


@pytest.mark.parametrize(
    ("name", "seed", "max_iter"),
    [
        pytest.param("tweedie", 1263, 500, id="constraints force a predictor of 1e5"),
        pytest.param("cox", 7107, 6000, id="sentinel codes of 1e13 times the other values"),
    ],
)
def test_fit_beyond_float64_is_not_certified(name, seed, max_iter):
    model, X, y, weights = draw_case(name, seed)
    with pytest.warns(ConvergenceWarning):
        assert not model.set_params(max_iter=max_iter).fit(X, y, weights).converged_
