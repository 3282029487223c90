"""Seeded random problems for the estimators, against CVXPY."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from objectives import Objective, solve_cvxpy
from random_problems import (
    choose_option,
    create_generator,
    data,
    draw_log_uniform,
    get_seeds,
    models,
    warnings_as_errors,
)
from sklearn.base import clone

from skadmm import ADMMLasso, ADMMMatrixCompletion, ADMMSparseCoder
from skadmm.distributed import ADMMConsensus

pytestmark = warnings_as_errors


class Case(NamedTuple):
    model: Any
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None


def has_unpenalised_column(model):
    return any(0 in w for w in (model.penalty_weights, model.group_weights) if w is not None)


def draw_case(rng, draw_model):
    # Working sets start above 100 columns, or above 200 for quantile regression.
    n, p = (
        choose_option(rng, 3, 15, 40, 120),
        choose_option(rng, 1, 4, 25, 25, 130 if rng.random() < 0.7 else 230),
    )
    X = data.draw_features(rng, n, p)
    if draw_model is models.draw_logistic:
        y = data.draw_labels(rng, X, choose_option(rng, 2, 2, 3, 4 if p < 100 else 2))
    else:
        y = data.draw_targets(
            rng, X, choose_option(rng, 2, 4) if draw_model is models.draw_multi_task else None
        )
    model = draw_model(rng, p).set_params(
        fit_intercept=rng.random() < 0.8, standardize=rng.random() < 0.3, **data.draw_settings(rng)
    )
    if draw_model is models.draw_logistic and has_unpenalised_column(model):
        model.set_params(polish=True)  # without polish, ADMM diverges if no optimum exists
    return Case(model, data.randomize_units(rng, X), y, data.draw_weights(rng, n))


def draw_path(rng, model, X, y, weights):
    """Return a path on the model's own grid or, if it has none, on that of the lasso."""
    grid = {"alphas": 4, "eps": draw_log_uniform(rng, 1e-5 if model.polish else 1e-3, 0.8)}
    try:
        return model.path(X, y, sample_weight=weights, **grid)
    except ValueError as error:
        if "no automatic grid" not in str(error):
            raise
    lasso = ADMMLasso(fit_intercept=model.fit_intercept, standardize=model.standardize)
    alphas = lasso.path(X, y, sample_weight=weights, **grid).alphas
    return model.path(X, y, sample_weight=weights, alphas=alphas)


def assert_fit(objective, optimum, model):
    assert model.converged_
    objective.assert_near(optimum, model.coef_, model.intercept_, model.dual_gap_)


@pytest.mark.parametrize("seed", get_seeds(10))
@pytest.mark.parametrize("name", models.MODELS)
def test_linear_model(name, seed):
    rng = create_generator(name, seed)
    model, X, y, weights = draw_case(rng, models.MODELS[name])
    X = data.randomize_format(rng, X)
    path, index = draw_path(rng, model, X, y, weights), choose_option(rng, 0, 1, 2, 3, 3, 3, 3, 3)
    objective = Objective(model.set_params(alpha=path.alphas[index]), X, y, weights)
    optimum = objective.optimum()
    on_path = path.coefs[..., index], path.intercepts[..., index], path.dual_gaps[index]
    objective.assert_near(optimum, *on_path)
    assert_fit(objective, optimum, model.fit(X, y, weights))

    # A warm start must not change the optimum. It may come from another alpha or target.
    warm = clone(model).set_params(alpha=rng.choice(path.alphas), warm_start=True)
    warm.fit(X, choose_option(rng, y, y[::-1]) if weights is None else y, weights)
    assert_fit(objective, optimum, warm.set_params(alpha=model.alpha).fit(X, y, weights))


@pytest.mark.parametrize("seed", get_seeds(4))
@pytest.mark.parametrize("name", models.DISTRIBUTED)
def test_consensus(name, seed):
    rng = create_generator(f"consensus {name}", seed)
    model, X, y, weights = draw_case(rng, models.MODELS[name])
    model.set_params(alpha=draw_path(rng, model, X, y, weights).alphas[choose_option(rng, 1, 2, 3)])
    objective = Objective(model, X, y, weights)

    order = choose_option(rng, np.arange(len(y)), np.argsort(y))  # sorted, the sites differ most
    sites = np.split(order, np.sort(rng.integers(len(y), size=choose_option(rng, 1, 3))))
    convert = choose_option(rng, *data.FORMATS)
    consensus = ADMMConsensus(model, share_gram=choose_option(rng, "auto", False), min_rows=1).fit(
        [convert(X[rows]) for rows in sites],
        [y[rows] for rows in sites],
        None if weights is None else [weights[rows] for rows in sites],
    )
    assert_fit(objective, objective.optimum(), consensus)


@pytest.mark.parametrize("seed", get_seeds(10))
def test_sparse_coder(seed):
    rng = create_generator("coder", seed)
    n_features, n_atoms = choose_option(rng, 1, 8, 40), choose_option(rng, 1, 6, 30, 150)
    atoms = data.draw_features(rng, n_features, n_atoms)
    signals = data.randomize_dtype(rng, data.draw_targets(rng, atoms, 20).T)
    signals[rng.integers(20)] = 0
    atoms, settings = data.randomize_units(rng, atoms).T, data.draw_settings(rng)
    alpha_max = float(abs(signals @ atoms.T).max()) or 1.0
    alpha = alpha_max * draw_log_uniform(rng, 1e-5 if settings["polish"] else 1e-3, 1)
    coder = ADMMSparseCoder(atoms, alpha=alpha, positive=rng.random() < 0.3, **settings)
    init = choose_option(rng, None, clone(coder).set_params(alpha=3 * alpha).transform(signals))
    result = coder.encode(data.randomize_format(rng, signals), init=init)
    assert result.converged.all()

    lasso = ADMMLasso(alpha / n_features, positive=coder.positive, fit_intercept=False)
    for row in rng.choice(len(signals), 3, replace=False):
        objective, gap = Objective(lasso, atoms.T, signals[row]), result.dual_gaps[row] / n_features
        objective.assert_near(objective.optimum(), result.codes[row], 0.0, gap)


@pytest.mark.parametrize("seed", get_seeds(10))
def test_matrix_completion(seed):
    rng = create_generator("completion", seed)
    n, p, rank = (
        choose_option(rng, 2, 6, 14),
        choose_option(rng, 1, 4, 10),
        choose_option(rng, 1, 3),
    )
    X = rng.normal(size=(n, rank)) @ data.draw_features(rng, rank, p)
    X = data.randomize_units(rng, X + choose_option(rng, 0, 0.01, 1) * rng.normal(size=X.shape))
    is_observed = rng.random(X.shape) < choose_option(rng, 0.2, 0.6, 0.95)
    is_observed[np.arange(n), rng.integers(p, size=n)] = True  # no row or column is empty
    is_observed[rng.integers(n, size=p), np.arange(p)] = True
    X[~is_observed] = np.nan
    center = rng.random() < 0.7
    offsets = center * np.nanmean(X, axis=0, dtype=float)
    scale = np.linalg.norm(np.nan_to_num(X - offsets), 2) or 1.0
    observed = np.nan_to_num(X - offsets) / scale

    alpha = choose_option(rng, "auto", *(scale * draw_log_uniform(rng, 1e-4, 1.2, 3)))
    model = ADMMMatrixCompletion(alpha, center=center, rho=data.draw_settings(rng)["rho"])
    if rng.random() < 0.3:
        model.set_params(warm_start=True).fit(X[:, ::-1])
    filled = np.asarray(
        model.fit_transform(choose_option(rng, np.asfortranarray, np.array, pd.DataFrame)(X))
    )
    assert model.converged_
    assert (filled == X)[is_observed].all()

    def objective(Z):
        loss = cp.sum_squares(cp.multiply(is_observed, Z - observed)) / 2
        return loss + model.alpha_ / scale * cp.normNuc(Z)

    # At the optimum, shrinking the singular values of the filled matrix gives Z.
    left, values, right = np.linalg.svd((filled - offsets) / scale, full_matrices=False)
    value = objective(cp.Constant(left * (values - model.alpha_ / scale).clip(0) @ right)).value
    rounding = np.sum((4 * np.finfo(X.dtype).eps * filled.astype(float) / scale) ** 2)
    optimum = solve_cvxpy(objective(cp.Variable(X.shape)))
    assert value <= optimum * (1 + 1e-6) + rounding, f"{value / optimum - 1:.1e} too high"


def test_intercepts_collinear_with_an_unpenalised_column():
    test_linear_model("logistic", 1155)


def test_log_loss_that_vanishes_before_the_penalty_does():
    test_linear_model("logistic", 1189)


def test_consensus_whose_first_iterate_is_worse_than_the_null_model():
    test_consensus("logistic", 2212)


def test_completion_that_has_a_direction_of_zero_curvature():
    test_matrix_completion(1014)


def test_acceleration_does_not_cycle():
    test_consensus("lasso", 1184)


@pytest.mark.parametrize("seed", [4113, 4267, 4678])
def test_divergent_candidate_does_not_certify_the_best_iterate(seed):
    test_linear_model("generalized", seed)


def test_cancellation_does_not_certify_a_suboptimal_point():
    test_linear_model("generalized", 4207)


@pytest.mark.parametrize("seed", [4199, 4455])
def test_sparse_unpenalised_directions_collinear_with_the_intercept(seed):
    test_linear_model("fused", seed)


def test_negligible_penalty_that_decreases_along_dependent_columns():
    test_linear_model("lasso", 8332)
