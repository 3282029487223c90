"""The group lasso on disjoint groups, and every spelling of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_optimal, make_correlated, make_prox_problem

from skadmm import ADMMGroupLasso, ADMMLasso

X, Y = make_prox_problem([3, 0.3, 4, 0.4])
FRAME = pd.DataFrame(X, columns=["b_1", "a_1", "b_2", "a_2"])


@pytest.mark.parametrize(
    ("groups", "labels", "active"),
    [
        (["b", "a", "b", "a"], ["a", "b"], "b"),
        (np.array([7, -1, 7, -1]), [-1, 7], 7),
        ([1, "1", 1, "1"], [1, "1"], 1),
        (pd.Categorical(["b", "a", "b", "a"]), ["a", "b"], "b"),
        (pd.Series({"a_1": 0, "a_2": 0, "b_1": 1, "b_2": 1}), [0, 1], 1),
        ([[2, 0], [1, 3]], [0, 1], 0),
        (np.array([[1, 3], [0, 2]]), [0, 1], 1),
        ([["a_1", "a_2"], ["b_1", 2]], [0, 1], 1),
        ({"z": ["b_1", "b_2"], "y": range(1, 4, 2)}, ["z", "y"], "z"),
        (lambda name: name[0], ["a", "b"], "b"),
    ],
)
def test_spellings(groups, labels, active):
    model = ADMMGroupLasso(1, groups=groups, fit_intercept=False).fit(FRAME, Y)
    assert_allclose(model.coef_, [2.1515, 0, 2.8686, 0], atol=1e-4)
    assert model.groups_.tolist() == labels
    assert model.active_groups_.tolist() == [active]


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([1, 1], [2.4, 0, 3.2, 0]),
        ({"a": 0, "b": np.inf}, [0, 0.3, 0, 0.4]),
        ([0, 1], [2.4, 0.3, 3.2, 0.4]),
    ],
)
def test_group_weights(weights, expected):
    model = ADMMGroupLasso(1, groups=list("baba"), group_weights=weights, fit_intercept=False)
    assert_allclose(model.fit(X, Y).coef_, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (3, "does not divide"),
        ([2, 2], "2 labels, but X has 4"),
        ([[0, 1], [2]], r"leaves out the columns \[3\]"),
        ([[0, 1], [2, 4]], "4 is not one of"),
        ([[0, 0, 1], [2, 3]], "twice"),
        ([[0, 1, 2, 3], []], "non-empty"),
        ([0, 0, np.nan, 1], "missing label"),
        (["a", "a", None, pd.NA], "missing label"),
        ([["a", "b"], ["c", "d"]], "X has none"),
        (str.upper, "X has none"),
        ("aabb", "not understood"),
    ],
)
def test_unclear_groups_show_the_spellings(groups, message):
    with pytest.raises(ValueError, match=f"(?s){message}.*groups may be"):
        ADMMGroupLasso(groups=groups).fit(X, Y)


def test_blocks_and_single_columns():
    X, y = make_correlated(50, 12)
    blocks = ADMMGroupLasso(0.2, groups=3).fit(X, y)
    assert_array_equal(blocks.coef_, ADMMGroupLasso(0.2, groups=np.arange(12) // 3).fit(X, y).coef_)
    assert_allclose(ADMMGroupLasso(0.2).fit(X, y).coef_, ADMMLasso(0.2).fit(X, y).coef_)


@pytest.mark.parametrize("shape", [(100, 40), (30, 400)])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"positive": True}, {"polish": False}])
def test_against_cvxpy(shape, options):
    X, y = make_correlated(*shape, 0.9)
    groups = np.random.default_rng(0).integers(shape[1] // 8, size=shape[1])
    model = assert_optimal(ADMMGroupLasso(0.05, groups=groups, **options), X, y)
    assert_array_equal(model.active_groups_, np.unique(groups[model.coef_ != 0]))


def test_polish_meets_the_optimality_conditions():
    X, y = make_correlated(40, 600, informative=100)
    model = ADMMGroupLasso(0.05, groups=10).fit(X, y)
    negative_gradient = (X.T @ (y - model.predict(X)) / 40).reshape(-1, 10) / (0.05 * np.sqrt(10))
    coef = model.coef_.reshape(-1, 10)[model.active_groups_]
    assert coef.size > len(y)
    directions = coef / np.linalg.norm(coef, axis=1, keepdims=True)
    assert_allclose(negative_gradient[model.active_groups_], directions, atol=1e-8)
    assert np.linalg.norm(negative_gradient, axis=1).max() <= 1 + 1e-8


def test_near_copies_of_many_groups_leave_the_polish_together():
    X, y = make_correlated(200, 300, informative=300)
    X = np.hstack([X, (1 + 1e-4) * X])  # each copy does the same for a little less penalty
    model = ADMMGroupLasso(0.3, groups=3).fit(X, y)
    alone = ADMMGroupLasso(0.3, groups=3).fit(X[:, 300:], y)
    assert_allclose(model.coef_, np.append(np.zeros(300), alone.coef_), atol=1e-7)
    assert model.n_iter_ < 300


@pytest.mark.parametrize("fraction", [0.99, 0.999])
def test_a_single_weakly_penalised_group_is_exact(fraction):
    X, y = make_correlated(500, 12)
    model = ADMMGroupLasso(groups=3)
    model.set_params(alpha=fraction * model.path(X, y, alphas=1).alphas[0]).fit(X, y)
    used = model.get_support()
    correlations = (X - X.mean(axis=0)).T @ (y - model.predict(X)) / len(y)
    direction = model.coef_[used] / np.linalg.norm(model.coef_)
    assert_allclose(correlations[used], model.alpha * np.sqrt(3) * direction, rtol=1e-9)
