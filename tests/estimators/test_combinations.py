"""Every loss with every kind of penalty and constraint, against CVXPY."""

from itertools import product

import numpy as np
import pytest
from random_problems import warnings_as_errors
from reference import make_correlated
from scipy import sparse
from scipy.optimize import LinearConstraint
from sklearn.base import clone
from term_objective import LossObjective, TermObjective

from skadmm import ADMMClassifier, ADMMRegressor
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import (
    ElasticNetPenalty,
    FusedPenalty,
    GeneralizedPenalty,
    GroupPenalty,
    L1Penalty,
    L2Penalty,
)

pytestmark = warnings_as_errors

rng = np.random.default_rng(0)
X = make_correlated(60, 9)[0] * (rng.random((60, 9)) < 0.7)
y = X @ [1, 1, 1, 0, 0, 0, -2, -1, 0.5] + 3 + rng.normal(size=60)
X *= np.geomspace(0.5, 3, 9)
WEIGHTS = rng.exponential(size=60) * (np.arange(60) % 7 > 0)
OVERLAPPING = [[0, 1, 2, 3], [2, 3, 4, 5], [5, 6, 7]]

LOSSES = {
    "squared_error": (ADMMRegressor(0.2), y),
    "quantile": (ADMMRegressor(0.04, loss="quantile", quantile=0.3), y),
    "binomial": (ADMMClassifier(0.03), (y > 3).astype(int)),
    "multinomial": (ADMMClassifier(0.03, class_weight="balanced"), np.digitize(y, [2, 4.5])),
}
OTHER_LOSSES = {
    "huber": (ADMMRegressor(0.05, loss="huber", delta=0.4), y),
    "poisson": (ADMMRegressor(0.1, loss="poisson"), y.clip(0).round()),
    "gamma": (ADMMRegressor(0.04, loss="gamma"), np.exp(y / 3)),
    "tweedie": (ADMMRegressor(0.1, loss="tweedie"), y.clip(0)),
    "hinge": (ADMMClassifier(0.03, loss="hinge"), (y > 3).astype(int)),
    "squared_hinge": (ADMMClassifier(0.05, loss="squared_hinge"), (y > 3).astype(int)),
}
TERMS = {
    "l1": {"penalty": L1Penalty([1, 0, 2, 1, np.inf, 1, 1, 0.5, 1])},
    "l2": {"penalty": L2Penalty(strength=2, columns=[7, 0, 1, 2, 4])},
    "elastic_net": {"penalty": ElasticNetPenalty(0.3, np.linspace(0.5, 2, 9))},
    "groups": {"penalty": GroupPenalty(3)},
    "summed_groups": {"penalty": GroupPenalty(OVERLAPPING, overlap="sum")},
    "latent_groups": {"penalty": GroupPenalty(OVERLAPPING, [1, 3, 2], "latent")},
    "fused": {"penalty": FusedPenalty()},
    "fused_graph": {"penalty": FusedPenalty([(0, 2), (2, 1), (4, 4), (5, 3)], [1, 2, 3, 4])},
    "generalized": {
        "penalty": GeneralizedPenalty(np.diff(np.eye(6), 2, 0), columns=range(8, 2, -1))
    },
    "bounds": {"bounds": ([-0.3, 0, 0.2] * 3, 0.6)},
    "monotone": {"constraints": MonotoneConstraint([6, 4, 0, 3])},
    "sum": {"constraints": SumConstraint(1, 1)},
    "polytope": {"constraints": LinearConstraint(rng.normal(size=(3, 9)), [0.1, -1, 0], [1, 0, 0])},
    "two_groupings": {
        "penalty": [
            GroupPenalty(3, strength=0.5),
            GroupPenalty([0, 1, 0, 1], columns=[8, 1, 4, 5]),
        ],
        "bounds": (None, 0.5),
    },
    "latent_mixture": {
        "penalty": [
            GroupPenalty(OVERLAPPING, overlap="latent"),
            ElasticNetPenalty(),
            FusedPenalty(strength=0.3),
        ],
        "constraints": SumConstraint(None, -0.2, [2, 3, 8]),
    },
    "everything": {
        "penalty": {
            "sparse": ElasticNetPenalty(0.8, columns=range(1, 9)),
            "smooth": FusedPenalty(columns=[2, 0, 1], strength=2),
            "groups": GroupPenalty([[3, 4], [4, 5]], overlap="sum"),
        },
        "bounds": (-0.6, None),
        "constraints": [MonotoneConstraint([8, 7, 6], False), SumConstraint(0.5, 2, range(5))],
    },
}


@pytest.mark.parametrize(
    ("standardize", "weights"),
    [(False, None), (False, WEIGHTS), (True, WEIGHTS)],
    ids=["plain", "weighted", "standardized"],
)
@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_combination(loss, terms, standardize, weights):
    model, targets = (LOSSES | OTHER_LOSSES)[loss]
    model = clone(model).set_params(standardize=standardize, **TERMS[terms])
    objective = (TermObjective if loss in LOSSES else LossObjective)(model, X, targets, weights)
    optimum = objective.optimum()
    for features, polish in product([X, sparse.csr_array(X)], [True, False]):
        assert model.set_params(polish=polish).fit(features, targets, weights).converged_
        objective.assert_near(optimum, model.coef_, model.intercept_, model.dual_gap_)


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("loss", OTHER_LOSSES)
def test_combination_of_other_loss(loss, terms):
    test_combination(loss, terms, True, WEIGHTS)


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_auto_alpha_gives_a_useful_model(loss, terms):
    model, targets = LOSSES[loss]
    model = clone(model).set_params(alpha="auto", **TERMS[terms]).fit(X, targets)
    assert 1e-5 < model.alpha_ < 0.1
    actual = model.score(X, targets)
    assert actual > model.set_params(alpha=1e-5).fit(X, targets).score(X, targets) - 0.1


@pytest.mark.parametrize("unit", [1e12, 1e15, 1e18])
def test_common_value_of_fused_columns_beside_a_huge_one(unit):
    X, y = make_correlated(200, 7)
    penalty = [FusedPenalty(columns=range(6)), L1Penalty(columns=[6])]
    model = ADMMRegressor(1e3 * unit, penalty=penalty).fit(X * ([1] * 6 + [unit]), y)
    assert model.coef_ == pytest.approx([np.polyfit(X[:, :6].sum(axis=1), y, 1)[0]] * 6 + [0])


@pytest.mark.parametrize("seed", range(8))
def test_separable_classes_with_free_columns_converge(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(1, size=(30, 12))
    y = (X @ rng.normal(size=12)).argsort().argsort() // 10
    model = ADMMClassifier(1e-4, penalty=L1Penalty(columns=[0])).fit(X, y)
    assert model.predict_proba(X) == pytest.approx(np.eye(3)[y], abs=1e-9)
