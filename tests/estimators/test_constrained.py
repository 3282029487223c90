"""The constrained lasso."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, isotonic_regression, lsq_linear
from sklearn.exceptions import ConvergenceWarning
from structured_cases import make_dataset, make_differences

from skadmm import ADMMConstrainedLasso, ADMMLasso


def test_bounded_least_squares():
    X, y = make_dataset("plain")
    expected = lsq_linear(X, y, (-0.3, 0.1), method="bvls").x
    for bounds in ((-0.3, 0.1), Bounds(-0.3, 0.1), [[-0.3] * 18, np.full(18, 0.1)]):
        coef = ADMMConstrainedLasso(0, bounds=bounds, fit_intercept=False).fit(X, y).coef_
        assert_allclose(coef, expected, atol=1e-10)
        assert (coef.min(), coef.max()) == (-0.3, 0.1)


@pytest.mark.parametrize("polish", [True, False])
def test_isotonic_regression(polish):
    y = np.random.default_rng(0).normal(size=300) + np.linspace(0, 3, 300)
    rising = LinearConstraint(sparse.csr_array(make_differences(300)), lb=0)
    model = ADMMConstrainedLasso(0, constraints=rising, fit_intercept=False, polish=polish)
    coef, expected = model.fit(sparse.eye_array(300), y).coef_, isotonic_regression(y).x
    assert_allclose(coef, expected, atol=1e-10 if polish else 1e-3)
    assert_array_equal(np.sign(np.diff(coef)), np.sign(np.diff(expected)))


@pytest.mark.parametrize("bounds", [None, (0, None), (0, 1e20), (-1e30, [None] * 17 + [1e30])])
def test_idle_bounds_give_the_lasso(bounds):
    X, y = make_dataset("plain")
    expected = ADMMLasso(0.05, positive=bounds is not None and bounds[0] == 0).fit(X, y).coef_
    assert_allclose(ADMMConstrainedLasso(0.05, bounds=bounds).fit(X, y).coef_, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("bounds", "constraint"),
    [
        ((None, 0.1), LinearConstraint(np.arange(18) < 10, 1, 1)),
        ((0.1, 0.1), LinearConstraint(np.ones(18), 1.8, 1.8)),
        (None, LinearConstraint(np.eye(10, 18), 0.1, 0.1)),
    ],
)
def test_constraints_with_one_feasible_point(bounds, constraint):
    model = ADMMConstrainedLasso(0.05, bounds=bounds, constraints=constraint)
    assert_allclose(model.fit(*make_dataset("plain")).coef_[:10], 0.1, rtol=1e-9)


@pytest.mark.parametrize("kind", ["plain", "wide"])
def test_equalities_that_differ_by_rounding_are_feasible(kind):
    X, y = make_dataset(kind)
    sums = [1, 1 + 1e-12]
    model = ADMMConstrainedLasso(
        0.05, constraints=LinearConstraint(np.ones((2, X.shape[1])), sums, sums)
    )
    assert model.fit(X, y).coef_.sum() == pytest.approx(1, abs=1e-9)


def test_collinear_least_squares_needs_no_polish():
    X, y = make_dataset("collinear", seed=5020)
    sum_to_zero = LinearConstraint(np.ones(18), 0, 0)
    model = ADMMConstrainedLasso(0, constraints=sum_to_zero, polish=False, max_iter=500).fit(X, y)
    contrasts = (X - X.mean(axis=0)) @ make_differences(18).T
    least = np.linalg.lstsq(contrasts, y - y.mean())[1]
    assert_allclose(np.sum((y - model.predict(X)) ** 2), least, rtol=1e-6)


def test_constraints_in_any_units():
    X, y = make_dataset("unscaled")
    A = np.random.default_rng(0).normal(size=(4, 18))
    units = np.logspace(-6, 6, 4)
    fits = [
        ADMMConstrainedLasso(0.05, constraints=LinearConstraint(A * u[:, None], u, 2 * u)).fit(X, y)
        for u in (units, np.ones(4))
    ]
    assert_allclose(fits[0].coef_, fits[1].coef_, rtol=1e-7)


CONTRADICTIONS = {
    "sum below the bounds": lambda p: ((0, None), LinearConstraint(np.ones(p), -1, -1)),
    "two sums": lambda p: (None, LinearConstraint(np.ones((2, p)), [1, 2], [1, 2])),
    "two close sums": lambda p: (None, LinearConstraint(np.ones((2, p)), [1, 0], [2, 1 - 1e-6])),
    "a cycle": lambda p: (None, LinearConstraint(np.roll(np.eye(p), 1, 1) - np.eye(p), lb=0.01)),
    "a bound": lambda p: ((0, 1), LinearConstraint(np.eye(1, p), lb=2)),
    "an empty row": lambda p: (None, LinearConstraint(np.zeros(p), 1, 2)),
    "too many": lambda p: (
        None,
        LinearConstraint(np.random.default_rng(0).normal(size=(4 * p, p)), lb=1),
    ),
}


@pytest.mark.parametrize("kind", ["plain", "unscaled", "wide"])
@pytest.mark.parametrize("name", CONTRADICTIONS)
def test_infeasibility_is_reported_promptly(name, kind):
    X, y = make_dataset(kind)
    bounds, constraints = CONTRADICTIONS[name](X.shape[1])
    model = ADMMConstrainedLasso(0.05, bounds=bounds, constraints=constraints, max_iter=200)
    with pytest.raises(ValueError, match="infeasible"):
        model.fit(X, y)
    assert not hasattr(model, "coef_")


def test_grid_needs_zero_to_be_feasible():
    X, y = make_dataset("plain")
    model = ADMMConstrainedLasso(constraints=LinearConstraint(np.ones(18), 1, 1))
    with pytest.raises(ValueError, match="explicit alphas"):
        model.path(X, y)
    assert_allclose(model.path(X, y, alphas=[10, 0.1, 0]).coefs.sum(axis=0), 1, rtol=1e-12)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bounds": (1, 0)}, "bounds are infeasible"),
        ({"bounds": (np.inf, None)}, "bounds are infeasible"),
        ({"bounds": (np.nan, 1)}, "bounds has NaN"),
        ({"bounds": ([0, 0], 1)}, "one number or 18 numbers"),
        ({"bounds": [(0, 1)] * 18}, "one pair"),
        ({"bounds": 0}, "one pair"),
        ({"constraints": {"type": "eq"}}, "must be a scipy.optimize.LinearConstraint"),
        ({"constraints": LinearConstraint(np.ones(3), 0, 0)}, "constraints has shape"),
        ({"constraints": LinearConstraint(np.ones(18), 1, 0)}, "constraints are infeasible"),
    ],
)
def test_bad_limits_are_explained(parameters, message):
    with pytest.raises(ValueError, match=message):
        ADMMConstrainedLasso(**parameters).fit(*make_dataset("plain"))


def test_a_list_of_pairs_is_refused_even_for_two_features():
    X, y = np.eye(3, 2), np.arange(3.0)
    with pytest.raises(ValueError, match="pair for each feature"):
        ADMMConstrainedLasso(bounds=[(0, 1), (2, 3)]).fit(X, y)
    model = ADMMConstrainedLasso(bounds=((0, 2), (1, 3))).fit(X, y)
    assert model.coef_ == pytest.approx([0, 2])


@pytest.mark.parametrize("distance", [1e-6, 1e-8])
def test_a_binding_bound_does_not_hide_near_twins(distance):
    rng = np.random.default_rng(0)
    base = rng.normal(size=(60, 4))
    y = base @ [1, 2, -3, 1] + 0.1 * rng.normal(size=60)
    X = np.column_stack([base[:, :3], base[:, 0] + distance * base[:, 3]])
    model = ADMMConstrainedLasso(0, bounds=([None, None, 0, None], None), fit_intercept=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(X, y)
    least = np.linalg.lstsq(base[:, [0, 1, 3]], y)[1][0]
    assert model.coef_[2] == 0
    assert np.sum((y - model.predict(X)) ** 2) == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("kind", ["plain", "wide"])
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("alpha", [0, 1e-16])
@pytest.mark.parametrize("limit", ["bounds", "constraints"])
def test_constant_target_with_limits_that_exclude_zero(limit, alpha, polish, kind):
    X, y = make_dataset(kind)
    first = np.eye(X.shape[1])[0] + np.eye(X.shape[1])[1] * (limit == "constraints")
    limits = {
        "bounds": (np.where(first, 1, -np.inf), None),
        "constraints": LinearConstraint(first, lb=1),
    }
    model = ADMMConstrainedLasso(alpha, polish=polish, max_iter=2000, **{limit: limits[limit]})
    assert model.fit(X, np.ones(len(y))).converged_
    # Write the first coefficient through the limit, which binds or else costs nothing.
    X = X - X.mean(axis=0)
    others = X[:, 1:] - np.outer(X[:, 0], first[1:])
    least = np.sum((X[:, 0] - others @ np.linalg.lstsq(others, X[:, 0])[0]) ** 2)
    assert np.sum((X @ model.coef_) ** 2) == pytest.approx(least, rel=1e-6, abs=1e-11)
