"""`solve` on input that is not numeric, badly scaled, or large enough that the method matters."""

import datetime

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.exceptions import ConvergenceWarning

from skadmm import solve
from skadmm.functions import L1, Box, GroupNorm, LeastSquares, Pinball, Quadratic, Stacked
from skadmm.linalg import positive_system

rng = np.random.default_rng(0)
X, Y, D = rng.normal(size=(30, 12)), 5 * rng.normal(size=30), rng.normal(size=(10, 12))
DATES = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    "values",
    [
        MASKED,
        [MASKED, MASKED],
        ["1", "2"],
        np.array(DATES, "datetime64[D]"),
        pd.Series(pd.to_timedelta([1, 2], "s")),
        pd.Series(["1", "2"]),
        pl.Series(DATES),
        pl.DataFrame({"day": DATES, "size": [1.0, 2.0]}),
        pa.table({"day": DATES, "size": [1.0, 2.0]}),
        pa.array(["1", "2"], pa.large_string()),
    ],
    ids=lambda values: type(values).__name__,
)
@pytest.mark.parametrize("name", ["A", "b", "c", "x0"])
def test_masks_dates_and_text_are_rejected(name, values):
    arguments = {"A": 1, "b": [1, 2], "c": None, "x0": None} | {name: values}
    with pytest.raises(ValueError, match=f"^{name} .*(masked|dates)"):
        solve(LeastSquares(arguments.pop("A"), arguments.pop("b")), L1(), **arguments)


@pytest.mark.parametrize("function", [L1, Pinball])
def test_masked_parameters_are_rejected(function):
    with pytest.raises(ValueError, match="must"):
        function(MASKED / 4)


@pytest.mark.parametrize("bound", [MASKED, np.array(DATES, "datetime64[D]"), ["1", "2"]])
def test_box_rejects_masks_dates_and_text(bound):
    with pytest.raises(ValueError, match=r"^upper .*(masked|dates)"):
        Box(None, bound)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, np.ma.array])
def test_numeric_containers_match_arrays(frame):
    actual, expected = (solve(LeastSquares(M, pl.Series(Y)), L1()).z for M in (frame(X), X))
    assert_allclose(actual, expected, atol=1e-9)


def test_oversized_problem_is_refused_with_its_size():
    size = 10**15  # beyond any address space
    for matrix in (sparse.coo_array((size, 3)), LinearOperator((3, size), np.sum, dtype=float)):
        with pytest.raises(MemoryError, match=rf"A.shape == .*{size}.* MiB"):
            LeastSquares(matrix, 1.0)
    with pytest.raises(MemoryError, match=rf"anderson={size} .* 12 elements needs .* MiB"):
        solve(LeastSquares(X, Y), L1(), anderson=size)


def solve_with_cvxpy(penalty=lambda v: 0, constraints=lambda v: []):
    x = cp.Variable(12)
    objective = cp.sum_squares(X @ x - Y) / 2 + penalty(D @ x)
    cp.Problem(cp.Minimize(objective), constraints(D @ x)).solve(solver="CLARABEL")
    return x.value


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("exponent", [2, 4, 6])
@pytest.mark.parametrize("polish", [False, True])
def test_row_norms_do_not_change_the_solution(form, exponent, polish):
    s = np.logspace(-exponent, exponent, 10)
    f, A = LeastSquares(X, Y), form(s[:, None] * D)
    inequality = solve_with_cvxpy(constraints=lambda v: [v >= 1])
    cases = [
        (Box(s), 0, inequality),
        (Box(0), s, inequality),
        (L1(5 / s), 0, solve_with_cvxpy(lambda v: 5 * cp.norm1(v))),
        (Pinball(1, 5 / s), 0, solve_with_cvxpy(lambda v: 5 * cp.sum(cp.pos(v)))),
        (L1(1 / s[-1]), 0, solve_with_cvxpy(lambda v: s / s[-1] @ cp.abs(v))),
        (Quadratic(np.diag(s**-2)), 0, solve_with_cvxpy(lambda v: cp.sum_squares(v) / 2)),
    ]
    for g, c, expected in cases:
        result = solve(f, g, A=A, c=c, max_iter=1000, polish=polish)
        assert_allclose(result.x, expected, atol=1e-4)
        assert_allclose(A.T @ result.multiplier, X.T @ (Y - X @ result.x), atol=1e-3)
        assert np.isfinite(result.objective)
        resumed = solve(f, g, A=A, c=c, warm_start=result, tol=0, max_iter=1)
        assert_allclose(resumed.x, expected, atol=1e-4)


def test_stacked_parts_in_different_units_with_matrix_variables():
    s = np.repeat([1e-5, 1e5], 5)
    g = Stacked([(GroupNorm(np.tile([0, 1], (5, 1)), 5e5), 5), (Box(0), 5)])
    result = solve(LeastSquares(X, np.column_stack([Y, Y])), g, A=s[:, None] * D)
    expected = solve_with_cvxpy(lambda v: 5 * cp.norm(v[:5]), lambda v: [v[5:] >= 0])
    assert_allclose(result.x, np.column_stack([expected, expected]), atol=1e-4)


class NonNegative:
    def prox(self, v, step):
        return np.maximum(v, 0)


@pytest.mark.parametrize("swap", [False, True])
def test_violated_rows_of_small_norm_prevent_convergence(swap):
    f, g, A = LeastSquares(X, Y), NonNegative(), np.logspace(-6, 6, 10)[:, None] * D
    arguments = {"f": g, "g": f, "B": -A} if swap else {"f": f, "g": g, "A": A}
    with pytest.warns(ConvergenceWarning, match="similar norms"):
        assert not solve(**arguments, max_iter=200).converged


@pytest.mark.parametrize("adaptive_rho", [False, True])
def test_negligible_rows_do_not_prevent_convergence(adaptive_rho):
    s = np.append([0, 1e-17, 1e-9], np.ones(7))
    result = solve(LeastSquares(X, Y), L1(5.0), A=s[:, None] * D, c=1, adaptive_rho=adaptive_rho)
    expected = solve_with_cvxpy(lambda v: 5 * cp.norm1(cp.multiply(s, v) - 1))
    assert_allclose(result.x, expected, atol=1e-4)


@pytest.fixture
def factorisations(monkeypatch):
    """Record the kind of each factorisation."""
    kinds = []

    def record_calls(name):
        function = getattr(positive_system, name)
        monkeypatch.setattr(
            positive_system, name, lambda *a, **k: kinds.append(name) or function(*a, **k)
        )

    record_calls("_factorize_dense")
    record_calls("splu")
    return kinds


def create_differences(n):
    return sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))


def test_gram_matrix_is_not_formed_when_cg_is_cheaper(factorisations):
    K = sparse.random_array((1860, 4096), density=0.0215, format="csr", rng=0)
    f, options = LeastSquares(K, K @ np.ones(4096)), {"tol": 0, "max_iter": 5}
    actual = solve(f, L1(), A=create_differences(4096), **options)
    assert not factorisations
    assert "gram_matrix" not in vars(f._A)
    f = LeastSquares(aslinearoperator(K), K @ np.ones(4096))
    assert_allclose(actual.x, solve(f, L1(), A=create_differences(4096), **options).x, atol=1e-3)


def test_banded_system_is_factorised_as_sparse(factorisations):
    solve(LeastSquares(1, np.arange(5000) // 50), L1(), A=create_differences(5000), polish=False)
    assert set(factorisations) == {"splu"}


def test_slow_cg_switches_to_a_dense_factorisation(factorisations):
    K = sparse.random_array((6000, 2000), density=0.003, format="csr", rng=0)
    b = K @ np.ones(2000)
    assert_allclose(LeastSquares(K, b).prox(np.zeros(2000), 1e12), 1)
    assert not factorisations
    scales = np.logspace(-3, 3, 2000)
    result = solve(LeastSquares(K * scales, b), Box(), rho=1e-12, tol=0, max_iter=10)
    assert set(factorisations) == {"_factorize_dense"}
    assert_allclose(result.x * scales, 1, rtol=1e-4)
