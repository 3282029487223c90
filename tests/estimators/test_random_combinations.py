"""Seeded random combinations of losses, penalties and constraints, against CVXPY."""

import pytest
from random_problems import (
    choose_option,
    create_generator,
    data,
    draw_log_uniform,
    get_seeds,
    terms,
    warnings_as_errors,
)
from sklearn.base import clone
from term_objective import LossObjective, TermObjective

pytestmark = warnings_as_errors

OTHER_LOSSES = ["poisson", "gamma", "tweedie", "huber", "hinge", "squared_hinge"]


@pytest.mark.parametrize("seed", get_seeds(15))
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "log_loss"])
def test_random_combination(loss, seed):
    rng = create_generator(f"combination {loss}", seed)
    n, p = choose_option(rng, 5, 15, 40, 120), choose_option(rng, 1, 4, 12, 25, 60)
    X = data.draw_features(rng, n, p)
    if loss == "log_loss":
        y = data.draw_labels(rng, X, choose_option(rng, 2, 2, 3))
    elif loss in OTHER_LOSSES:
        y = data.draw_loss_targets(rng, X, loss)
    else:
        y = data.draw_targets(rng, X)
    model = terms.draw_model(rng, p, loss).set_params(
        fit_intercept=rng.random() < 0.8, standardize=rng.random() < 0.3, **data.draw_settings(rng)
    )
    X, weights = data.randomize_format(rng, data.randomize_units(rng, X)), data.draw_weights(rng, n)
    lasso = clone(model).set_params(penalty=None, bounds=None, constraints=None)
    alpha = (lasso.compute_alpha_max(X, y, weights) or 1.0) * draw_log_uniform(rng, 1e-3, 1)

    objective_class = LossObjective if loss in OTHER_LOSSES else TermObjective
    objective = objective_class(model.set_params(alpha=alpha), X, y, weights)
    optimum = objective.optimum()
    assert model.fit(X, y, weights).converged_
    objective.assert_near(optimum, model.coef_, model.intercept_, model.dual_gap_)
    path = model.path(X, y, alphas=[10 * alpha, 3 * alpha, alpha], sample_weight=weights)
    objective.assert_near(optimum, path.coefs[..., 2], path.intercepts[..., 2], path.dual_gaps[2])


@pytest.mark.parametrize("seed", get_seeds(5))
@pytest.mark.parametrize("loss", OTHER_LOSSES)
def test_random_combination_of_other_loss(loss, seed):
    test_random_combination(loss, seed)


@pytest.mark.parametrize(
    ("loss", "seed"),
    [
        ("squared_error", 45),
        ("hinge", 20),
        ("huber", 84),
        *(("quantile", seed) for seed in (21, 106, 193)),
        *(("log_loss", seed) for seed in (47, 136, 141, 158)),
    ],
)
def test_combination_that_is_hard_to_certify(loss, seed):
    test_random_combination(loss, seed)
