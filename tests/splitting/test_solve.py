"""The public solver, against CVXPY, closed forms and textbook iterations."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from skadmm import douglas_rachford, solve
from skadmm.functions import (
    L1,
    AffineSet,
    Box,
    LeastSquares,
    NuclearNorm,
    Pinball,
    Quadratic,
    Stacked,
)
from skadmm.solver.acceleration import advance_state, create_accelerator

FORMS = [np.asarray, sparse.csc_matrix, aslinearoperator]


def create_data(m=30, n=12, is_complex=False):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(m, n)) + (1j * rng.normal(size=(m, n)) if is_complex else 0)
    return A, A[:, :3] @ [2, -3, 1] + rng.normal(size=m)


def compute_optimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


def soft_threshold(v, threshold):
    return np.sign(v) * np.maximum(np.abs(v) - threshold, 0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("polish", [False, True])
def test_penalised_least_squares(form, is_complex, shape, is_fused, polish):
    A, b = create_data(*shape, is_complex)
    D = np.diff(np.eye(shape[1]), int(is_fused), axis=0)
    result = solve(
        LeastSquares(form(A), b), L1(2.0), A=form(D) if is_fused else None, polish=polish
    )
    x = cp.Variable(shape[1], complex=is_complex)
    expected = compute_optimum(cp.sum_squares(A @ x - b) / 2 + 2 * cp.norm1(D @ x))
    assert result.converged
    assert result.objective == pytest.approx(expected, rel=1e-6)
    assert_allclose(D @ result.x, result.z, atol=1e-5)
    assert is_complex or (result.z == 0).any()


@pytest.mark.parametrize("form", FORMS)
def test_general_constraint_and_its_multiplier(form):
    rng = np.random.default_rng(1)
    A, B, c = rng.normal(size=(4, 5)), rng.normal(size=(4, 3)), rng.normal(size=4)
    p, q = rng.normal(size=5), rng.normal(size=3)
    result = solve(LeastSquares(1, p), Quadratic(2, q), A=form(A), B=form(B), c=c, tol=1e-10)
    y = np.linalg.solve(A @ A.T + B @ B.T / 2, A @ p - B @ q / 2 - c)
    assert_allclose(result.multiplier, y, atol=1e-8)
    assert_allclose(result.x, p - A.T @ y, atol=1e-8)
    assert_allclose(result.z, -(q + B.T @ y) / 2, atol=1e-8)


@pytest.mark.parametrize("rho", ["auto", 1e-6, 1e6])
def test_quadratic_programme_from_any_rho(rho):
    (A, _), (root, _) = create_data(), create_data(5, 12)
    P, q = root.T @ root, np.arange(12.0)
    result = solve(Quadratic(P, q), Box(-1, 2), A=A, rho=rho)
    x = cp.Variable(12)
    expected = compute_optimum(cp.sum_squares(root @ x) / 2 + q @ x, [A @ x >= -1, A @ x <= 2])
    assert result.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("polish", [False, True])
def test_singular_x_step(form, polish):
    A, b = create_data()
    A = np.column_stack([A, A[:, 0], np.zeros(len(A))])
    result = solve(Quadratic(), Pinball(), A=form(A), c=b, polish=polish)
    expected = compute_optimum(cp.norm1(A @ cp.Variable(14) - b) / 2)
    assert result.objective == pytest.approx(expected, rel=1e-5)


def test_two_functions_that_are_not_quadratic_can_be_stacked():
    A, b = create_data()
    with pytest.raises(ValueError, match=r"prox of f \(L1\).*Stacked"):
        solve(L1(), Pinball(), A=A, c=b)
    g = Stacked([(L1(), 12), (Pinball(), 30)])
    result = solve(Quadratic(), g, A=np.vstack([np.eye(12), A]), c=np.append(np.zeros(12), b))
    x = cp.Variable(12)
    assert result.objective == pytest.approx(
        compute_optimum(cp.norm1(x) + cp.norm1(A @ x - b) / 2), 1e-5
    )


def test_prox_suffices_for_orthogonal_columns():
    b = np.random.default_rng(0).normal(size=16)
    fourier = LinearOperator((16, 16), fft.fft, lambda v: 16 * fft.ifft(v), dtype=complex)
    result = solve(L1(3.0), LeastSquares(1, b), A=fourier, tol=1e-10)
    assert_allclose(result.x, soft_threshold(fft.ifft(b), 3 / 16), atol=1e-9)


def test_basis_pursuit_recovers_a_sparse_signal():
    A, _ = create_data(40, 100)
    signal = np.zeros(100)
    signal[[3, 50, 77]] = 1, -2, 0.5
    assert_allclose(solve(AffineSet(A, A @ signal), L1()).z, signal, atol=1e-5)


def test_matrix_variables():
    M, _ = create_data(6, 4)
    left, values, right = np.linalg.svd(M, full_matrices=False)
    result = solve(LeastSquares(1, M), NuclearNorm(1.5), tol=1e-10)
    assert_allclose(result.z, left * soft_threshold(values, 1.5) @ right, atol=1e-8)


def test_a_function_with_only_a_prox_may_return_complex_values():
    centre = np.arange(24).reshape(2, 3, 4) * 1j

    class SquaredDistance:
        def prox(self, v, step):
            v = v + step * centre
            v /= 1 + step
            return v

    result = solve(SquaredDistance(), L1(), x0=np.zeros((2, 3, 4), np.float32), tol=1e-10)
    assert_allclose(result.z, soft_threshold(centre, 1), atol=1e-8)
    assert np.isnan(result.objective)


def test_a_prox_may_work_in_place():
    class InPlace:
        def prox(self, v, step):
            return np.clip(v, 0, 1, out=v)

    assert_allclose(solve(LeastSquares(1, [-1, 0.5, 3]), InPlace()).z, [0, 0.5, 1], atol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("polish", [False, True])
def test_result_is_invariant_to_units(scale, polish):
    A, b = create_data()
    reference = solve(LeastSquares(A, b), L1(5.0), polish=polish)
    scaled = solve(LeastSquares(scale * A, b), L1(5 * scale), polish=polish)
    assert scaled.n_iter == reference.n_iter
    assert_allclose(scale * scaled.z, reference.z, atol=1e-7)


@pytest.mark.parametrize("x0", [None, np.ones(12)])
@pytest.mark.parametrize("polish", [False, True])
def test_a_solution_or_a_multiplier_of_zero(x0, polish):
    A, b = create_data()
    run = partial(solve, x0=x0, polish=polish)
    assert not run(LeastSquares(A, b), L1(1e4)).z.any()
    assert_allclose(run(LeastSquares(A, b), Box()).z, np.linalg.lstsq(A, b)[0], atol=1e-9)
    assert_allclose(run(LeastSquares(A, 0), Box()).z, 0, atol=1e-12)


def test_matrices_beyond_working_memory_are_not_formed():
    A, b = create_data(60, 40)
    expected = solve(LeastSquares(A, b), L1()).objective
    with config_context(working_memory=0):
        for form in (np.asarray, sparse.csr_array):
            assert solve(LeastSquares(form(A), b), L1()).objective == pytest.approx(expected, 1e-6)


def test_boyd_section_11_1():
    """Boyd et al. report 15 iterations on their own draw of this problem."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(1500, 5000))
    A /= norm(A, axis=0)
    b = A[:, :100] @ rng.normal(size=100) + np.sqrt(1e-3) * rng.normal(size=1500)
    weight = 0.1 * np.abs(b @ A).max()
    textbook = {"rho": 1, "adaptive_rho": False, "relaxation": 1, "check_interval": 1}
    result = solve(LeastSquares(A, b), L1(weight), atol=1e-4, tol=1e-2, **textbook)

    factor, floor = cho_factor(np.eye(1500) + A @ A.T), 1e-4 * np.sqrt(5000)
    z = u = np.zeros(5000)
    n_iter, is_done = 0, False
    while not is_done:
        q = b @ A + z - u
        x = q - cho_solve(factor, A @ q) @ A
        previous, z = z, soft_threshold(x + u, weight)
        u, n_iter = u + x - z, n_iter + 1
        is_done = norm(x - z) <= floor + 1e-2 * max(norm(x), norm(z))
        is_done &= norm(z - previous) <= floor + 1e-2 * norm(u)
    assert result.n_iter == n_iter
    assert abs(n_iter - 15) <= 2
    assert_allclose(result.z, z, atol=1e-8)
    assert result.primal_residual == pytest.approx(norm(x - z), rel=1e-6)
    assert result.dual_residual == pytest.approx(norm(z - previous), rel=1e-6)


def test_tol_zero_reports_an_exact_solution_as_converged():
    short, long = (
        solve(LeastSquares(*create_data()), L1(5.0), tol=0, max_iter=n) for n in (3, 1000)
    )
    assert (short.converged, long.converged, long.n_iter) == (False, True, 1000)


def test_douglas_rachford_follows_its_recurrence():
    f, g, s = LeastSquares(*create_data()), L1(5.0), np.ones(12)
    result = douglas_rachford(f, g, x0=s, step=0.02, relaxation=1.3, tol=0, max_iter=25)
    for _ in range(25):
        z = g.prox(s, 0.02)
        s = s + 1.3 * (f.prox(2 * z - s, 0.02) - z)
    assert_allclose(result.z, g.prox(s, 0.02), atol=1e-9)
    assert douglas_rachford(f, g).objective == pytest.approx(solve(f, g).objective, rel=1e-6)
    with pytest.raises(TypeError, match="Use solve"):
        douglas_rachford(f, g, A=2)


def test_warm_start_resumes_exactly():
    f, g = LeastSquares(*create_data()), L1()
    options = {"A": create_data(20)[0], "c": 1.0, "tol": 0, "adaptive_rho": False, "anderson": 0}
    half = solve(f, g, max_iter=7, rho=3.0, **options)
    resumed = solve(f, g, max_iter=7, warm_start=half, **options)
    assert_allclose(resumed.x, solve(f, g, max_iter=14, rho=3.0, **options).x, atol=1e-9)


def test_callback_and_history(capsys):
    results = []

    def callback(result):
        results.append(result)
        return result.n_iter == 6

    f = LeastSquares(*create_data())
    result = solve(f, L1(), rho=40, callback=callback, check_interval=2, verbose=1)
    assert not result.converged
    assert_array_equal(result.history.iteration, [2, 4, 6])
    assert_array_equal(result.history.objective, [f(r.x) + L1()(r.z) for r in results])
    assert_array_equal(result.history.rho, [r.rho for r in results])
    assert results[0].rho == 40
    *checks, summary = capsys.readouterr().out.splitlines()
    assert len(checks) == 3
    assert summary.endswith("not converged")


@pytest.mark.parametrize("anderson", [0, 10])
@pytest.mark.parametrize(
    ("f", "g", "A"),
    [
        (Box([0, 0], 1), Box(2, 3), np.eye(2)),
        (Quadratic(q=[1, -1]), Box(0), None),
        (Quadratic(q=[1, 1]), Box(0, 1), [[0, 1]]),
    ],
    ids=["infeasible", "unbounded", "unbounded x-step"],
)
def test_a_problem_with_no_solution_never_converges(f, g, A, anderson):
    with pytest.warns(ConvergenceWarning, match="infeasible or unbounded"):
        assert not solve(f, g, A=A, anderson=anderson, max_iter=2000).converged


class ConstantProx:
    def __init__(self, value):
        self.prox = lambda v, step: value


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"f": L1()}, ValueError, "Pass x0"),
        ({"g": L1}, TypeError, "g must be an object with a method prox"),
        ({"g": ConstantProx(0.0)}, ValueError, "g.prox must return an array"),
        ({"g": ConstantProx(np.full(3, np.nan))}, FloatingPointError, "not finite"),
        ({"B": np.triu(np.ones((3, 3)))}, ValueError, "only if B has orthogonal columns"),
        ({"A": np.ones((3, 4))}, ValueError, "A needs a vector of length 4"),
        ({"A": LinearOperator((3, 3), np.cumsum)}, TypeError, "rmatvec"),
        ({"c": np.ones(4)}, ValueError, r"\(3,\) from f, \(4,\) from c"),
        ({"x0": [1, np.inf, 0]}, ValueError, "x0 holds"),
        ({"warm_start": True}, ValueError, "an earlier Result"),
        ({"rho": 0}, ValueError, "'rho' parameter"),
    ],
)
def test_bad_arguments_raise_specific_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        solve(**{"f": LeastSquares(1, np.ones(3)), "g": L1()} | arguments)


def test_anderson_saves_iterations():
    A, b = create_data(200, 5)
    reference, accelerated = (
        solve(Quadratic(), Pinball(), A=A, c=b, anderson=k, polish=False) for k in (0, 10)
    )
    assert accelerated.objective == pytest.approx(reference.objective, rel=1e-6)
    assert accelerated.n_iter < reference.n_iter / 2


def test_anderson_solves_a_linear_map_in_about_as_many_steps_as_unknowns():
    rates, state = np.array([0.5, 0.1, 0.02]), np.zeros(3)
    accelerator = create_accelerator(5, len(state))
    for _ in range(6):
        advance_state(accelerator, state, 1 - rates * state, True)
    assert_allclose(state, 1 / rates, rtol=1e-5)


@pytest.mark.parametrize("bad_step", [100.0, np.nan])
@pytest.mark.parametrize("may_extrapolate", [True, False])
def test_anderson_rejects_a_step_that_increases_the_residual(bad_step, may_extrapolate):
    state = np.zeros(1)
    accelerator = create_accelerator(5, len(state))
    advance_state(accelerator, state, np.array([1.0]), True)
    advance_state(accelerator, state, np.array([0.5]), True)
    assert_allclose(state, 2)
    assert not advance_state(accelerator, state, np.array([bad_step]), may_extrapolate)
    assert_array_equal(state, 1.5)
