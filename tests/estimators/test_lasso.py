"""The lasso and the elastic net against CVXPY, LARS and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import Objective
from reference import (
    LASSO_A,
    assert_optimal,
    make_correlated,
    make_prox_problem,
    make_small_regression,
)
from scipy import optimize, sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoLars, Ridge
from sklearn.preprocessing import StandardScaler

from skadmm import ADMMElasticNet, ADMMGroupLasso, ADMMLasso


def test_known_solution_with_exact_zeros():
    model = ADMMLasso(0.1).fit(*make_small_regression())
    assert_allclose(model.coef_, LASSO_A, atol=1e-4)
    assert_allclose(model.intercept_, 4.9344, atol=1e-4)
    assert_array_equal(model.get_support(indices=True), [0, 1, 4])


@pytest.mark.parametrize("shape", [(200, 20), (300, 250), (60, 1500)])
@pytest.mark.parametrize("correlation", [0.3, 0.99])
@pytest.mark.parametrize("alpha", [0.3, 0.003])
def test_coefficients_equal_those_of_lars(shape, correlation, alpha):
    X, y = make_correlated(*shape, correlation)
    expected = LassoLars(alpha, max_iter=5000).fit(X, y).coef_
    coef = ADMMLasso(alpha).fit(X, y).coef_
    assert_allclose(coef, expected, atol=1e-8)
    assert_array_equal(coef != 0, np.abs(expected) > 1e-12)


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("rho", [1e-6, "auto", 1e6])
@pytest.mark.parametrize(
    "model", [ADMMLasso(), ADMMElasticNet(), ADMMGroupLasso(groups=[0, 1, 0, 1, 2, 2])], ids=str
)
def test_any_rho_on_columns_of_any_scale(model, rho, polish):
    X, y = make_small_regression()
    X *= np.geomspace(1e-4, 1e4, 6)
    assert_optimal(model.set_params(alpha=1e-3, rho=rho, polish=polish), X, y)


@pytest.mark.parametrize("unit", [1e-60, 1e-6, 1e6, 1e60])
@pytest.mark.parametrize("shape", [(40, 6), (300, 400)])
def test_units_do_not_matter(unit, shape):
    X, y = make_correlated(*shape)
    base, scaled = ADMMLasso(0.01).fit(X, y), ADMMLasso(0.01 * unit).fit(X, unit * y)
    assert_allclose(scaled.coef_ / unit, base.coef_, atol=1e-10)
    assert scaled.n_iter_ == base.n_iter_


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("n_noise", [0, 150])
def test_singular_designs(container, alpha, n_noise):
    X, y = make_small_regression()
    one_hot, noise = np.eye(4)[np.arange(40) % 4], make_correlated(40, 150)[0][:, :n_noise]
    X = np.column_stack([np.full(40, 1e9 / 3), np.zeros(40), X, X[:, 0], one_hot, noise])
    model = assert_optimal(ADMMLasso(alpha), container(X), y)
    assert_array_equal(model.coef_[:2], 0)


@pytest.mark.parametrize("polish", [True, False])
def test_no_penalty(polish):
    X, y = make_small_regression()
    model = ADMMLasso(0, fit_intercept=False, polish=polish)
    assert_allclose(model.fit(X, y).coef_, np.linalg.lstsq(X, y)[0], atol=1e-9)
    model.set_params(positive=True)
    assert_allclose(model.fit(X, y).coef_, optimize.nnls(X, y)[0], atol=1e-9)


@pytest.mark.parametrize("shape", [(50, 8), (30, 1200)])
def test_ridge_end_of_the_elastic_net(shape):
    X, y = make_correlated(*shape)
    model = ADMMElasticNet(0.2, l1_ratio=0).fit(X, y)
    assert_allclose(model.coef_, Ridge(0.2 * len(y)).fit(X, y).coef_, atol=1e-9)


def test_positive_ridge():
    model = ADMMElasticNet(1, l1_ratio=0, positive=True, fit_intercept=False)
    assert_allclose(model.fit(*make_prox_problem([3, -1, 4, 0])).coef_, [1.5, 0, 2, 0])


@pytest.mark.parametrize("weights", [[1, 0, np.inf, 1], {1: 0, 2: np.inf}])
def test_free_and_excluded_features(weights):
    model = ADMMLasso(1, penalty_weights=weights, fit_intercept=False)
    assert_allclose(model.fit(*make_prox_problem([3, 0.3, 4, 0.4])).coef_, [2, 0.3, 0, 0])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csc_matrix])
def test_weights_equal_repeated_rows(container):
    X, y = make_small_regression()
    counts = np.arange(40)
    model = ADMMLasso(0.1).fit(container(X), y, sample_weight=counts)
    repeated = ADMMLasso(0.1).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(model.coef_, [1.8897, -2.8916, 0, 0, 0.8971, 0], atol=1e-4)
    assert_allclose(model.predict(X), repeated.predict(X), atol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_standardize_equals_a_scaler(container):
    X, y = make_correlated(80, 200)
    X = np.where(X > 0.5, X, 0) * np.geomspace(1e-3, 1e3, 200)
    weights = np.arange(80) % 3
    scaled = StandardScaler().fit(X, sample_weight=weights).transform(X)
    model = ADMMElasticNet(0.05, standardize=True).fit(container(X), y, weights)
    assert_allclose(model.predict(X), ADMMElasticNet(0.05).fit(scaled, y, weights).predict(scaled))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [6, 300])
def test_a_huge_mean_loses_no_digits(container, n_features):
    X, y = make_correlated(100, n_features)
    X = (X + 1e9) - 1e9
    expected = ADMMLasso(0.05).fit(X, y).coef_
    assert_allclose(ADMMLasso(0.05).fit(container(X + 1e9), y).coef_, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(200, 30), (400, 150), (50, 400)])
def test_targets_are_independent(shape):
    X, y = make_correlated(*shape)
    Y = np.column_stack([y, 1e-3 * X[:, 3], np.full(len(y), 0.1), -5 * y])
    model = ADMMLasso(0.05).fit(X, Y)
    assert model.n_iter_.shape == model.dual_gap_.shape == model.intercept_.shape == (4,)
    for target, predicted in zip(Y.T, model.predict(X).T, strict=True):
        assert_allclose(predicted, ADMMLasso(0.05).fit(X, target).predict(X), atol=1e-9)


@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [ADMMLasso(0.002), ADMMGroupLasso(0.002, groups=4)], ids=str)
def test_matrix_free_route_agrees_with_the_factored_one(model, container, polish):
    X, y = make_correlated(600, 400, informative=200)
    X = container(np.where(X > 1, X, 0))
    expected = model.set_params(polish=True).fit(X, y).predict(X)
    with config_context(working_memory=0):
        model.set_params(polish=polish).fit(X, y)
    assert_allclose(model.predict(X), expected, atol=1e-5 if polish else 2e-2)


@pytest.mark.parametrize("change", ["nothing", "X", "weights", "width", "sign"])
def test_a_warm_start_is_only_a_hint(change):
    X, y = make_correlated(60, 200)
    warm = ADMMLasso(0.02, warm_start=True).fit(X, y)
    cold_iterations, weights = warm.n_iter_, np.arange(60.0) if change == "weights" else None
    X[:, :100] *= -3 if change == "X" else 1
    X = X[:, :150] if change == "width" else X
    warm.set_params(positive=change == "sign").fit(X, y, weights)
    cold = ADMMLasso(0.02, positive=change == "sign").fit(X, y, weights)
    assert_allclose(warm.coef_, cold.coef_, atol=1e-9)
    assert change != "nothing" or warm.n_iter_ < cold_iterations


@pytest.mark.parametrize("shape", [(40, 6), (60, 300)])
@pytest.mark.parametrize("max_iter", [1, 137])
def test_zero_tol_is_a_fixed_budget(shape, max_iter):
    model = ADMMLasso(0.1, tol=0, max_iter=max_iter).fit(*make_correlated(*shape))
    assert model.n_iter_ == model.history_.iteration[-1] == max_iter


def test_one_warning_and_an_honest_gap_when_stopped_early():
    X, y = make_correlated(60, 300)
    with pytest.warns(ConvergenceWarning, match="duality gap is .* Raise max_iter") as record:
        model = ADMMLasso(0.01, max_iter=3, polish=False).fit(X, y)
    objective = Objective(model, X, y)
    assert len(record) == 1
    assert record[0].filename == __file__
    assert not model.converged_
    assert 0 < objective(model.coef_, model.intercept_) - objective.optimum() <= model.dual_gap_


def test_history_and_fixed_rho(capsys):
    X, y = make_correlated(100, 30)
    model = ADMMLasso(0.05, rho=20, adaptive_rho=False, polish=False, verbose=1).fit(X, y)
    history = model.history_
    assert set(history) == {
        *("iteration", "primal_residual", "dual_residual", "rho", "objective"),
        *("dual_gap", "polished"),
    }
    assert history.dual_gap[-1] == model.dual_gap_
    assert not history.polished.any()
    assert ADMMLasso(0.05).fit(X, y).history_.polished[-1]
    assert_array_equal(history.rho, 20)
    assert_allclose(history.objective[-1], Objective(model, X, y)(model.coef_, model.intercept_))
    *checks, summary = capsys.readouterr().out.splitlines()
    assert len(checks) == len(history.iteration)
    assert summary.endswith(f"gap {model.dual_gap_:.2e}  converged")
    assert ADMMLasso(0.05, rho=1e4, polish=False).fit(X, y).rho_ < 100


@pytest.mark.parametrize("alpha", [0.1, 0.01, 0.001])
def test_history_ends_at_the_final_objective(alpha):
    X, y = make_correlated(60, 1000, 0.9)
    model = ADMMLasso(alpha).fit(X, y)
    final = Objective(model, X, y)(model.coef_, model.intercept_)
    assert model.history_.objective[-1] == pytest.approx(final, rel=1e-8)


def test_a_dual_candidate_with_a_huge_objective_proves_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 60)) * rng.choice([1e-10, 1, 1e10], 60)
    y = X @ rng.normal(size=60) / 1e10 + rng.normal(size=60)
    alpha = ADMMLasso().path(X, y, alphas=1).alphas[0] / 100
    unpolished, exact = (ADMMLasso(alpha, polish=polish).fit(X, y) for polish in (False, True))
    assert_allclose(unpolished.predict(X), exact.predict(X), atol=5e-3)
