"""Every public function is tested against the optimality condition of its prox."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from skadmm import functions
from skadmm.functions import (
    L1,
    AffineSet,
    Box,
    GroupNorm,
    LeastSquares,
    NuclearNorm,
    Pinball,
    Quadratic,
    Stacked,
    TotalVariation1D,
)
from skadmm.functions.terms import Terms, compute_residual, compute_term_gap

N = 6
rng = np.random.default_rng(0)
LABELS = np.array([2, 0, 2, 1, 0, 2])
WEIGHTS, METRIC = np.array([0.5, 0, 2, 1, 0.1, 1]), rng.uniform(0.2, 3, N)
TALL, WIDE = rng.normal(size=(9, N)), rng.normal(size=(3, N))
COMPLEX = WIDE + 1j * rng.normal(size=WIDE.shape)
DEPENDENT = WIDE[[0, 1, 2, 0]]


def compute_group_norm(x, weights=(1, 1, 1), metric=1):
    scaled = cp.multiply(metric, x)
    return sum(weight * cp.norm(scaled[k == LABELS]) for k, weight in enumerate(weights))


def make_case(function, definition, constraints=lambda x: [], *, shape=(N,), is_complex=False):
    """A function with its definition in CVXPY's terms."""
    name = type(function).__name__ + "-complex" * is_complex
    return pytest.param(function, definition, constraints, shape, is_complex, id=name)


def define_least_squares(A, b):
    return lambda x: cp.sum_squares(A @ x - b) / 2


def require_positive(x):
    return [x >= 0]


CASES = [
    make_case(L1(0.7), lambda x: 0.7 * cp.norm1(x)),
    make_case(L1(0.7), lambda x: 0.7 * cp.sum(cp.abs(x)), shape=(2, 3), is_complex=True),
    make_case(L1(WEIGHTS, ridge=METRIC), lambda x: WEIGHTS @ cp.abs(x) + METRIC @ x**2 / 2),
    make_case(L1(1, ridge=2), lambda x: cp.norm1(x) + cp.sum_squares(x), is_complex=True),
    make_case(L1(WEIGHTS, positive=True), lambda x: WEIGHTS @ cp.abs(x), require_positive),
    make_case(GroupNorm(LABELS, [1, 0, 2]), lambda x: compute_group_norm(x, (1, 0, 2))),
    make_case(
        GroupNorm(LABELS, l1=0.3),
        lambda x: compute_group_norm(x) + 0.3 * cp.norm1(x),
        is_complex=True,
    ),
    make_case(GroupNorm(LABELS, metric=METRIC), lambda x: compute_group_norm(x, metric=METRIC)),
    make_case(
        GroupNorm(LABELS, l1=WEIGHTS, metric=METRIC, positive=True),
        lambda x: compute_group_norm(x, metric=METRIC) + WEIGHTS @ cp.abs(x),
        require_positive,
    ),
    make_case(Box(-WEIGHTS, 0.5), lambda x: 0 * cp.sum(x), lambda x: [x >= -WEIGHTS, x <= 0.5]),
    make_case(NuclearNorm(0.8), lambda x: 0.8 * cp.normNuc(x), shape=(3, 4)),
    make_case(Pinball(0.2, WEIGHTS), lambda x: WEIGHTS @ cp.maximum(0.2 * x, -0.8 * x)),
    make_case(TotalVariation1D(0.6), lambda x: 0.6 * cp.tv(x)),
    make_case(Quadratic(), lambda x: 0 * cp.sum(x)),
    make_case(
        Quadratic(WIDE.T @ WIDE, METRIC), lambda x: define_least_squares(WIDE, 0)(x) + METRIC @ x
    ),
    make_case(Quadratic(sparse.diags_array(WEIGHTS)), lambda x: WEIGHTS @ x**2 / 2),
    make_case(
        Quadratic(COMPLEX.conj().T @ COMPLEX), define_least_squares(COMPLEX, 0), is_complex=True
    ),
    make_case(LeastSquares(2, METRIC), define_least_squares(2 * np.eye(N), METRIC)),
    make_case(
        LeastSquares(TALL, TALL[:, :2]), define_least_squares(TALL, TALL[:, :2]), shape=(N, 2)
    ),
    make_case(LeastSquares(aslinearoperator(TALL), 1), define_least_squares(TALL, 1)),
    make_case(
        LeastSquares(sparse.coo_array(WIDE), 1j), define_least_squares(WIDE, 1j), is_complex=True
    ),
    make_case(LeastSquares(COMPLEX, 1), define_least_squares(COMPLEX, 1), is_complex=True),
    make_case(AffineSet(DEPENDENT, 1), lambda x: 0 * cp.sum(x), lambda x: [WIDE @ x == 1]),
    make_case(Stacked([(L1(), 4), (Box(0), 2)]), lambda x: cp.norm1(x[:4]), lambda x: [x[4:] >= 0]),
]


def test_every_public_function_has_a_case():
    tested = {type(param.values[0]).__name__ for param in CASES}
    assert tested == set(functions.__all__) - {"Function"}


@pytest.mark.parametrize(("f", "definition", "constraints", "shape", "is_complex"), CASES)
def test_prox_is_optimal(f, definition, constraints, shape, is_complex):
    rng = np.random.default_rng(1)

    def draw_argument():
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)

    for step in (0.05, 1.0, 20.0):
        v = 2 * draw_argument()
        v.flags.writeable = False
        x = f.prox(v, step)
        assert x.shape == shape
        assert not np.shares_memory(x, v)
        # (v − x) / step is a subgradient at x. A prox serves to draw points of the domain.
        for distance in np.logspace(-5, 1, 20):
            other = f.prox(x + distance * draw_argument(), 1e-7)
            assert f(other) >= f(x) + np.vdot((v - x) / step, other - x).real - 1e-11

    variable = cp.Variable(shape, complex=is_complex)
    objective = step * definition(variable) + cp.sum_squares(variable - v) / 2
    optimum = cp.Problem(cp.Minimize(objective), constraints(variable)).solve(solver="CLARABEL")
    assert step * f(x) + np.linalg.norm(x - v) ** 2 / 2 == pytest.approx(optimum, 1e-6, 1e-7)


def test_l1_shrinks_the_modulus_and_keeps_the_phase():
    assert_allclose(L1().prox(np.array([3 + 4j, 0.6j, 0]), 1.0), [2.4 + 3.2j, 0, 0])


def test_constraints_are_infinite_where_they_fail():
    x = np.array([-1.0, 1.0])
    for f in (Box(0), L1(positive=True), GroupNorm([0, 0], positive=True), AffineSet([[1, 1]], 1)):
        assert f(x) == np.inf


def test_a_sparse_matrix_is_left_as_it_was():
    A = sparse.csr_array(([1, 2, 3, 4], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    assert_allclose(LeastSquares(A, [10, 4]).prox(np.zeros(2), 1e12), [1, 2])
    assert_array_equal(A.indices, [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: L1(-1), "weight"),
        (lambda: GroupNorm(LABELS, [1, 2]), "weight"),
        (lambda: Pinball(1.5), "quantile"),
        (lambda: Pinball(weight=np.nan), "weight"),
        (lambda: Pinball().prox(np.array([1j]), 1.0), "complex"),
        (lambda: Quadratic(WIDE), "square"),
        (lambda: Quadratic([[1, 1], [0, 1]]), "symmetric"),
        (lambda: Quadratic([[1, 2], [2, 1]]), "semi-definite"),
        (lambda: Quadratic(sparse.diags_array([5, -0.01, 5])), "semi-definite"),
        (lambda: Quadratic(-1), "semi-definite"),
        (lambda: Quadratic([1, 2]), "diags_array"),
        (lambda: LeastSquares(WIDE, np.ones(N)), "b has shape"),
        (lambda: LeastSquares([[np.nan]], 1), "A holds NaN"),
        (lambda: LeastSquares([["one"]], 1), "A must be an array of numbers"),
        (lambda: AffineSet(DEPENDENT, [1, 1, 1, 2]), "no solution"),
        (lambda: Stacked([L1(), L1()]), "pairs"),
        (lambda: Stacked([(L1(), 2)]).prox(np.ones(3), 1.0), "add up to 2"),
    ],
)
def test_bad_arguments_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_every_dual_point_of_a_ridge_is_feasible():
    rng, size = np.random.default_rng(0), 100_000
    ridge, z = rng.random(size), rng.normal(size=size)
    terms, (residual, scratch) = Terms(0 * z, 0 * z, ridge), np.empty((2, size))
    dual = 0.3 * ridge * z * (1 + 1e-3 * rng.normal(size=size))
    compute_residual(terms, 0.3, z, dual, residual)
    assert compute_term_gap(terms, 0.3, z, dual, residual, np.full(size, 1e-15), scratch)[1] == 1
