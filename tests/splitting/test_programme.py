"""`solve` on quadratic programmes, against CVXPY and the optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

from skadmm import solve
from skadmm.functions import L1, Box, LeastSquares, Pinball, Quadratic, Stacked


def create_programme(size):
    """Return a banded P, and sparse rows of every kind with one dense equation."""
    rng = np.random.default_rng(size)
    root = sparse.diags_array(
        list(rng.normal(size=(2, size))), offsets=[0, 2], shape=(size, size + 2)
    )
    chain = sparse.eye_array(size - 1, size) + sparse.eye_array(size - 1, size, k=1)
    A = sparse.vstack([np.ones((1, size)), chain, sparse.eye_array(size)], format="csr")
    image = A @ rng.normal(size=size)
    lower, upper = image - rng.random(2 * size), image + rng.random(2 * size)
    lower[1:size:3], upper[2:size:5] = -np.inf, np.inf
    lower[::7] = upper[::7] = image[::7]
    return root @ root.T, 3 * rng.normal(size=size), A, lower, upper


def assert_optimal(result, P, q, A, lower, upper):
    assert result.converged
    assert result.history.polished[-1]
    assert result.history.iteration[-1] == result.n_iter
    assert result.history.rho[-1] == pytest.approx(result.rho)
    assert_allclose(A @ result.x, result.z, atol=1e-9)
    assert_allclose(P @ result.x + q, -result.multiplier @ A, atol=1e-8)
    assert_array_equal(result.z, result.z.clip(lower, upper))
    for is_active, bound in ((result.multiplier > 1e-9, upper), (result.multiplier < -1e-9, lower)):
        assert_array_equal(result.z[is_active], bound[is_active])


@pytest.mark.parametrize("size", [1, 12, 200])
@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("curvature", [0, 1])
def test_solution_satisfies_the_optimality_conditions(size, is_dense, curvature):
    P, q, A, lower, upper = create_programme(size)
    P, A = (M.toarray() if is_dense else M for M in (curvature * P, A))
    assert_optimal(solve(Quadratic(P, q), Box(lower, upper), A=A), P, q, A, lower, upper)


@pytest.mark.parametrize("curvature", [0, 1])
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_units_and_huge_bounds_do_not_change_the_solution(curvature, unit):
    P, q, A, lower, upper = create_programme(12)
    expected = solve(Quadratic(curvature * P, q), Box(lower, upper), A=A).x
    f, g = (
        Quadratic(curvature * unit**2 * P, unit * q),
        Box(lower.clip(-1e20), upper.clip(max=1e30)),
    )
    result = solve(f, g, A=unit * A)
    assert result.history.polished[-1]
    assert_allclose(unit * result.x, expected, atol=1e-9)


def test_warm_start_from_a_nearby_programme():
    P, q, A, lower, upper = create_programme(200)
    cold = solve(Quadratic(P, q), Box(lower, upper), A=A)
    warm = solve(Quadratic(P, q + 0.01), Box(lower, upper), A=A, warm_start=cold)
    assert_optimal(warm, P, q + 0.01, A, lower, upper)
    assert warm.n_iter < cold.n_iter


def test_solution_at_the_origin_takes_few_iterations():
    result = solve(Quadratic(1.0, [1.0]), Box(0, 1))
    assert (result.converged, result.z[0], result.multiplier[0]) == (True, 0, pytest.approx(-1))
    assert result.n_iter < 100


def test_stacked_terms_with_an_offset():
    rng = np.random.default_rng(0)
    X, y, A, c = (rng.normal(size=shape) for shape in ((8, 12), 8, (12, 12), 12))
    parts = L1(0.3, ridge=0.5), L1(0.1, positive=True), Pinball(0.2, 2.0), Box(-0.1, 0.2)
    result = solve(LeastSquares(X, y), Stacked([(part, 3) for part in parts]), A=A, c=c)
    x = cp.Variable(12)
    first, second, third, fourth = ((A @ x - c)[i : i + 3] for i in range(0, 12, 3))
    objective = cp.sum_squares(X @ x - y) / 2 + 0.3 * cp.norm1(first) + cp.sum_squares(first) / 4
    objective += 0.1 * cp.sum(second) + cp.sum(cp.maximum(0.4 * third, -1.6 * third))
    reference = cp.Problem(cp.Minimize(objective), [second >= 0, fourth >= -0.1, fourth <= 0.2])
    assert result.history.polished[-1]
    assert result.objective == pytest.approx(reference.solve(solver="CLARABEL"), rel=1e-7)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_bounded_least_squares(shape, form):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), 3 * rng.normal(size=shape[0])
    result = solve(LeastSquares(form(X), y), Box(0, 0.3))
    expected = optimize.lsq_linear(X, y, (0, 0.3), "bvls")
    assert_allclose(result.z, expected.x, atol=1e-9)
    assert result.history.objective[-1] == pytest.approx(expected.cost)


@pytest.mark.parametrize("max_iter", [1, 2, 75])
def test_both_solvers_share_max_iter(max_iter):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter} ") as warnings:
        result = solve(Quadratic(1.0), Box([0, 2], [1, 3]), A=[[1.0], [1.0]], max_iter=max_iter)
    assert (len(warnings), result.converged, result.n_iter) == (1, False, max_iter)
    assert result.history.iteration[-1] == max_iter
