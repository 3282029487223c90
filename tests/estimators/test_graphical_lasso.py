"""The graphical lasso against CVXPY, closed forms and a duality gap computed in NumPy."""

import tracemalloc
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import (
    choose_option,
    create_generator,
    draw_log_uniform,
    get_seeds,
    warnings_as_errors,
)
from reference import make_correlated
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn import config_context
from sklearn.covariance import GraphicalLasso
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from skadmm import ADMMGraphicalLasso
from skadmm.plot import plot_convergence
from skadmm.problems.covariance import factor, newton

pytestmark = warnings_as_errors
X = make_correlated(60, 8)[0]
S = np.cov(X.T, bias=True)


def get_penalty(model, covariance):
    size, scales = len(covariance), np.sqrt(covariance.diagonal())
    weights = np.ones((size, size)) if model.penalty_weights is None else model.penalty_weights
    penalty = np.where(np.eye(size), 0.0, model.alpha * np.minimum(weights, 1e100))
    return penalty * np.outer(scales, scales) if model.standardize else penalty


def compute_objective(covariance, penalty, precision):
    log_det = 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
    return np.vdot(covariance, precision) + np.vdot(penalty, np.abs(precision)) - log_det


def compute_lower_bound(covariance, penalty, precision):
    """Return the dual objective at the inverse of `precision`, after one Newton correction."""
    inverse, is_active, size = np.linalg.inv(precision), precision != 0, len(precision)
    hessian, preconditioner = (
        LinearOperator(
            (size**2, size**2), lambda v, M=M: (M @ v.reshape(M.shape) @ M * is_active).ravel()
        )
        for M in (inverse, precision)
    )
    bounds = np.sign(precision) * penalty
    residual = (inverse - covariance - bounds) * is_active
    step = cg(hessian, residual.ravel(), M=preconditioner, maxiter=100)[0].reshape(size, size)
    multiplier = inverse - inverse @ step @ inverse - covariance
    multiplier = np.where(
        is_active, bounds, np.clip((multiplier + multiplier.T) / 2, -penalty, penalty)
    )
    return 2 * np.log(np.linalg.cholesky(covariance + multiplier).diagonal()).sum() + size


def assert_certified(model, covariance):
    """Check the fit against a tighter one, which a dual point that is built here certifies."""
    size, penalty, precision = len(covariance), get_penalty(model, covariance), model.precision_
    assert model.converged_
    assert 0 <= model.dual_gap_ <= model.tol * size
    assert_array_equal(precision, precision.T)
    objective = compute_objective(covariance, penalty, precision)
    assert model.objective_ == pytest.approx(objective, abs=1e-7 * size)
    scales = np.sqrt(covariance.diagonal())
    identity = scales[:, None] * precision @ model.covariance_ / scales
    assert_allclose(identity, np.eye(size), atol=1e-6)

    options = {"tol": 1e-12, "polish": True, "covariance": "precomputed", "max_iter": 1000}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        tight = ADMMGraphicalLasso(**model.get_params() | options).fit(covariance)
    products = np.outer(scales, scales)
    scaled = covariance / products, penalty / products, tight.precision_ * products
    lower_bound = compute_lower_bound(*scaled) + 2 * np.log(scales).sum()
    optimum = compute_objective(covariance, penalty, tight.precision_)
    assert optimum - lower_bound <= 0.1 * model.tol * size
    assert objective - optimum <= model.dual_gap_ + 1e-10 * size


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("sample_count", [5, 60])
def test_matches_cvxpy(sample_count, polish):
    covariance, weights = np.cov(X[:sample_count].T, bias=True), np.add.outer(*[np.arange(8)] * 2)
    weights[2, 3] = weights[3, 2] = 0
    model = ADMMGraphicalLasso(0.01, penalty_weights=weights, polish=polish).fit(X[:sample_count])
    variable, penalty = cp.Variable((8, 8), symmetric=True), get_penalty(model, covariance)
    loss = cp.trace(covariance @ variable) - cp.log_det(variable)
    problem = cp.Problem(cp.Minimize(loss + cp.sum(cp.multiply(penalty, cp.abs(variable)))))
    optimum = problem.solve(cp.CLARABEL)
    objective = compute_objective(covariance, penalty, model.precision_)
    assert -1e-6 <= objective - optimum <= model.dual_gap_ + 1e-6
    assert_array_equal(model.precision_ != 0, np.abs(variable.value) > 1e-4)
    assert polish or model.n_iter_ > 0


def test_attributes_and_methods_match_scikit_learn():
    for options in ({}, {"assume_centered": True}):
        actual = ADMMGraphicalLasso(0.1, **options).fit(X + 1)
        expected = GraphicalLasso(0.1, tol=1e-11, enet_tol=1e-13, **options).fit(X + 1)
        for name in ("precision_", "covariance_", "location_"):
            assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-6)
        for name, data in (("score", X), ("mahalanobis", X), ("error_norm", S)):
            assert_allclose(getattr(actual, name)(data), getattr(expected, name)(data), rtol=1e-5)
        assert_allclose(actual.costs_[-1], expected.costs_[-1], atol=1e-8)
        assert actual.get_precision() is actual.precision_


@pytest.mark.parametrize("polish", [True, False])
def test_singular_and_unscaled_covariances(polish):
    model = ADMMGraphicalLasso(0.1, covariance="precomputed", polish=polish).fit(np.ones((2, 2)))
    assert_allclose(model.covariance_, [[1, 0.9], [0.9, 1]], atol=1e-9)
    correlation = np.corrcoef(np.random.default_rng(0).normal(size=(5, 20)).T)
    assert_certified(model.set_params(alpha=0.01).fit(correlation), correlation)
    assert (model.precision_ == 0).mean() > 0.3
    data = load_breast_cancer().data  # variances from 1e-5 to 1e5
    covariance = np.cov(np.column_stack([data, data[:, 2]]).T)
    assert_certified(model.fit(covariance), covariance)


@pytest.mark.parametrize("seed", get_seeds(10))
def test_random_problem(seed):
    rng = create_generator("graphical lasso", seed)
    size = int(draw_log_uniform(rng, 2, 130))
    count = max(int(size * draw_log_uniform(rng, 0.2, 10)), 3)
    data = make_correlated(count, size, choose_option(rng, 0, 0.5, 0.9, 0.99), seed=seed)[0]
    factors = rng.normal(size=(count, 6))[:, rng.integers(choose_option(rng, 1, 6), size=size)]
    data += choose_option(rng, 0, 0, 1, 3) * factors
    if rng.random() < 0.2:
        data[:, 0] = -data[:, -1]
    spread = choose_option(rng, 1, 1, 3, 30)
    data = (data + 100) * draw_log_uniform(rng, 1 / spread, spread, size)
    data *= draw_log_uniform(rng, 1e-6, 1e6)
    covariance, weights = np.cov(data.T, bias=True), None
    if rng.random() < 0.3:
        weights = draw_log_uniform(rng, 0.1, 10, (size, size))
        weights[rng.random((size, size)) < 0.1] = np.inf
        weights[rng.random((size, size)) < (0.1 if count > size + 1 else 0)] = 1e-3
        weights = np.triu(weights) + np.triu(weights, 1).T
    standardize, is_precomputed = rng.random(2) < 0.3
    model = ADMMGraphicalLasso(
        draw_log_uniform(rng, 3e-3, 1) * (1 if standardize else np.median(covariance.diagonal())),
        covariance="precomputed" if is_precomputed else None,
        penalty_weights=weights,
        standardize=standardize,
        polish=rng.random() < 0.7,
        warm_start=True,
    )
    for _ in range(2):
        assert_certified(model.fit(covariance if is_precomputed else data), covariance)
        model.alpha *= draw_log_uniform(rng, 0.5, 2)


def test_wide_data_in_large_units():
    """Here alpha is 1e-8 of the variances, and the precision's condition number about 1e9."""
    data = 1000 * np.random.default_rng(0).normal(size=(10, 40))
    model = ADMMGraphicalLasso().fit(data)
    assert model.converged_
    assert (model.precision_ == 0).mean() > 0.4
    covariance = np.cov(data.T, bias=True)
    penalty = get_penalty(model, covariance)
    objective = compute_objective(covariance, penalty, model.precision_)
    assert model.objective_ == pytest.approx(objective, abs=model.dual_gap_)
    # As alpha vanishes, each of the 31 null directions adds log(alpha) to the objective.
    reference = ADMMGraphicalLasso(1.0).fit(data).objective_
    assert objective - reference == pytest.approx(31 * np.log(0.01), abs=1e-3)
    with pytest.warns(ConvergenceWarning, match="nearly singular"):
        model.set_params(alpha=1e-14).fit(data)


def test_components_are_solved_separately():
    data = make_correlated(400, 150, 0.4)[0][:, np.random.default_rng(0).permutation(150)]
    covariance = np.cov(data.T, bias=True)
    model = ADMMGraphicalLasso(0.35).fit(data)
    labels = sparse.csgraph.connected_components(np.abs(covariance) > 0.35)[1]
    assert labels.max() > 10
    assert_array_equal(sparse.csgraph.connected_components(model.precision_ != 0)[1], labels)
    assert_certified(model, covariance)
    model.set_params(alpha=10).fit(data)
    assert_allclose(model.precision_, np.diag(1 / covariance.diagonal()))


def test_interpreted_polish_matches_the_compiled_one(monkeypatch):
    expected = ADMMGraphicalLasso(0.1).fit(X).precision_
    monkeypatch.setattr(newton, "_MAX_KERNEL_COST", 0)
    assert_allclose(ADMMGraphicalLasso(0.1).fit(X).precision_, expected, atol=1e-6)


@pytest.mark.parametrize("degree", [0, 1, 4, 100])
def test_partly_sparse_factor_matches_numpy(degree):
    rng, size = np.random.default_rng(degree), 200
    edges = np.triu(rng.normal(size=(size, size)) * (rng.random((size, size)) < degree / size), 1)
    precision = edges + edges.T
    precision += (0.1 - np.linalg.eigvalsh(precision)[0]) * np.eye(size)
    matrix, columns = np.triu(precision), np.empty(size, np.uint32)
    log_det, sparse_row_count = factor.factor_matrix(matrix, columns)
    assert (sparse_row_count > 0) == (degree < 100)
    assert log_det == pytest.approx(np.linalg.slogdet(precision)[1], rel=1e-12)
    factor.invert_factor(matrix, sparse_row_count, columns, np.empty(size))
    assert_allclose(np.triu(matrix), np.triu(np.linalg.inv(precision)), atol=1e-11)
    assert factor.factor_matrix(np.triu(precision) - 0.2 * np.eye(size), columns)[0] == -np.inf


def test_zero_alpha():
    assert_allclose(ADMMGraphicalLasso(0).fit(X).precision_, np.linalg.inv(S), atol=1e-10)
    with pytest.raises(ValueError, match=r"alpha=0, 8 features .* singular"):
        ADMMGraphicalLasso(0).fit(X[:6])
    is_edge = np.abs(np.subtract.outer(*[np.arange(8)] * 2)) <= 2
    model = ADMMGraphicalLasso(0, penalty_weights=np.where(is_edge, 1, np.inf)).fit(X[:6])
    assert_array_equal(model.precision_ != 0, is_edge)
    assert_allclose(model.covariance_[is_edge], np.cov(X[:6].T, bias=True)[is_edge], atol=1e-5)


def test_unbounded_objective_warns():
    weights = np.ones((9, 9))
    weights[0, 8] = weights[8, 0] = 0
    with pytest.warns(ConvergenceWarning, match="nearly singular"):
        model = ADMMGraphicalLasso(0.1, penalty_weights=weights).fit(np.column_stack([X, X[:, 0]]))
    assert not model.converged_


def test_convergence_plot_divides_the_gap_by_the_feature_count():
    model = ADMMGraphicalLasso(0.1, polish=False, standardize=True).fit(X * 1e6)
    assert plot_convergence(model).lines[3].get_ydata()[-1] == model.dual_gap_ / 8
    with pytest.raises(TypeError, match="CovariancePath has none"):
        plot_convergence(model.path(X, alphas=1))


def test_constant_column_is_isolated():
    frame = pd.DataFrame(X).add_prefix("x").assign(constant=0.1)
    with pytest.warns(UserWarning, match=r"zero variance, starting with \['constant'\]"):
        model = ADMMGraphicalLasso(0.1).fit(frame)
    assert_allclose(model.precision_[:8, :8], ADMMGraphicalLasso(0.1).fit(X).precision_, atol=1e-6)
    assert_array_equal(model.precision_[8], np.eye(9)[8])


def test_containers_and_units():
    weights = np.add.outer(*[np.arange(1.0, 9)] * 2)
    model = ADMMGraphicalLasso(0.02, penalty_weights=weights, standardize=True)
    expected, scales = model.fit(X).precision_, np.geomspace(1e-60, 1e60, 8)
    assert_allclose(
        model.fit(X * scales).precision_ * np.outer(scales, scales), expected, atol=1e-6
    )
    for data in (sparse.csc_array(X), np.asfortranarray(X, np.float32), X + 1e8):
        assert_allclose(model.fit(data).precision_, expected, atol=1e-5)
    frame = pd.DataFrame(X).add_prefix("x")
    model.penalty_weights = pd.DataFrame(weights, frame.columns, frame.columns).iloc[:, ::-1]
    assert_allclose(model.fit(frame).precision_, expected, atol=1e-6)


def test_path_matches_fits():
    model = ADMMGraphicalLasso()
    path = model.path(X, alphas=6)
    assert not hasattr(model, "n_features_in_")
    assert path.alphas[0] == pytest.approx(np.abs(np.triu(S, 1)).max())
    assert np.count_nonzero(path.precisions[0]) == 8
    for alpha, precision, covariance in zip(
        path.alphas, path.precisions, path.covariances, strict=True
    ):
        assert_allclose(precision, model.set_params(alpha=alpha).fit(X).precision_, atol=1e-6)
        assert_allclose(covariance, model.covariance_, atol=1e-6)


def test_solver_options(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as records:
        model = ADMMGraphicalLasso(polish=False, max_iter=2).fit(X[:5])
    assert len(records) == 1
    assert 0 < model.objective_ - ADMMGraphicalLasso().fit(X[:5]).objective_ <= model.dual_gap_ < 99
    assert ADMMGraphicalLasso(tol=0, max_iter=30).fit(X).n_iter_ == 30
    model = ADMMGraphicalLasso(0.1, rho=0.5, adaptive_rho=False, polish=False, verbose=1).fit(X)
    assert set(model.history_.rho) == {0.5}
    assert capsys.readouterr().out.endswith("  converged\n")
    assert plot_convergence(model).get_title() == f"converged after {model.n_iter_} iterations"


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({"covariance": "precomputed"}, X, r"square; got shape \(60, 8\)"),
        ({"covariance": "precomputed"}, [[1, 2], [2, 1]], "semi-definite.* eigenvalue of -1"),
        ({"covariance": "precomputed"}, [[1, 0], [0, -4]], "semi-definite"),
        ({"covariance": "precomputed"}, [[1, 1e-9], [1e-9, 0]], "semi-definite"),
        ({"covariance": "precomputed"}, [[1, 0.5], [0.2, 1]], r"X\[0, 1\] is 0.5 .* is 0.2"),
        ({"covariance": "empirical"}, X, "'covariance' parameter .* got 'empirical'"),
        ({"alpha": -1}, X, "'alpha' parameter .* got -1"),
        ({"penalty_weights": np.ones(8)}, X, r"penalty_weights .* \(8, 8\).* got shape \(8,\)"),
        ({"penalty_weights": -np.ones((8, 8))}, X, "penalty_weights must be non-negative; got -1"),
        ({"penalty_weights": np.tri(8)}, X, r"penalty_weights\[0, 1\] is 0"),
        ({"penalty_weights": {(0, 1): 0}}, X, "penalty_weights must be a square matrix.*'dict'"),
        ({}, X[:1], "1 sample"),
        ({}, X * 1e-170, "too small to square"),
        ({}, X * 1e200, "too large to square"),
    ],
)
def test_invalid_input_leaves_the_fit(options, data, message):
    model = ADMMGraphicalLasso(10).fit(X[:, :3])
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(data)
    assert model.n_features_in_ == len(model.location_) == 3


def test_memory():
    with pytest.raises(MemoryError, match=r"100000 x 100000 .* 76,294 MiB"):
        ADMMGraphicalLasso().fit(np.zeros((2, 100_000)))
    with config_context(working_memory=0.01), pytest.raises(MemoryError, match="20 alphas"):
        ADMMGraphicalLasso().path(X)
    data = make_correlated(100, 200)[0]
    for model in (ADMMGraphicalLasso(0.3), ADMMGraphicalLasso(0.05, tol=1e-9)):
        model.fit(data[:, :40])  # compiles
        tracemalloc.start()
        model.fit(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 15.5 * 8 * 200**2
