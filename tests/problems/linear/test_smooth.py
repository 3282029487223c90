"""The compiled path of smooth losses, against the general solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import data
from scipy import sparse

from skadmm import ADMMCoxRegression, ADMMLogisticRegression, ADMMRegressor
from skadmm.losses.log_loss import BinomialLoss, MultinomialLoss
from skadmm.problems.linear import problem, progress, smooth

FAMILIES = ["binomial", "multinomial", "poisson", "gamma", "huber", "cox"]


def create_case(family, is_sparse=False):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 200)) * (rng.random((150, 200)) < (0.05 if is_sparse else 1))
    if family == "cox":
        times = np.ceil(10 * rng.exponential(np.exp(X[:, 0])))
        model, y = ADMMCoxRegression(), np.column_stack([rng.random(150) < 0.7, times])
    elif family in ("poisson", "gamma", "huber"):
        model, y = ADMMRegressor(loss=family), data.draw_loss_targets(rng, X, family)
    else:
        model = ADMMLogisticRegression(l1_ratio=0.9)
        y = data.draw_labels(rng, X, 2 if family == "binomial" else 3)
    alphas = model.compute_alpha_max(X, y) * np.geomspace(1, 0.1, 15)
    return model, sparse.csr_array(X) if is_sparse else X, y, alphas


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_alone_matches_the_general_solver(family, is_sparse, monkeypatch):
    model, X, y, alphas = create_case(family, is_sparse)
    with monkeypatch.context() as patch:
        patch.delattr(problem.LinearProblem, "_create_solver")
        path = model.path(X, y, alphas=alphas)
    monkeypatch.setattr(problem, "solve_smooth_path", lambda *_: None)
    expected = model.set_params(tol=1e-10).path(X, y, alphas=alphas)
    assert_allclose(path.coefs, expected.coefs, atol=1e-4)
    assert_allclose(path.intercepts, expected.intercepts, atol=1e-4)


def test_pauses_do_not_change_the_result(monkeypatch):
    model, X, y, alphas = create_case("binomial")
    expected, call_count = model.path(X, y, alphas=alphas), 0

    def resume_briefly(*arguments, resume=smooth.resume_path):
        nonlocal call_count
        call_count, arguments[-2]["flops"] = call_count + 1, progress.FLOP_BUDGET
        return resume(*arguments)

    monkeypatch.setattr(smooth, "resume_path", resume_briefly)
    assert_array_equal(model.path(X, y, alphas=alphas).coefs, expected.coefs)
    assert call_count > len(alphas)


def test_general_solver_continues_when_the_working_set_is_full(monkeypatch):
    model, X, y, alphas = create_case("poisson")
    expected = model.path(X, y, alphas=alphas)
    monkeypatch.setattr(smooth, "_MAX_WORKING_SET_SIZE", 12)
    assert np.count_nonzero(expected.coefs[:, -1]) > 12
    assert_allclose(model.path(X, y, alphas=alphas).coefs, expected.coefs, atol=1e-4)


@pytest.mark.parametrize("class_count", [2, 4])
def test_balanced_dual_is_feasible_and_bounds_the_gap(class_count):
    rng = np.random.default_rng(0)
    arguments = rng.integers(class_count, size=(1, 300)), rng.dirichlet(np.ones(300)), True
    loss = BinomialLoss(*arguments) if class_count == 2 else MultinomialLoss(*arguments, 4)
    noise = 0.2 * rng.standard_normal((len(loss.offsets), 300))
    expansion = loss.expand(loss.compute_null_intercepts()[:, None] + noise)
    dual = expansion.negative_gradient.copy()
    fraction = loss.compiled.balance_dual(dual)
    assert 0 < fraction < 1
    assert_allclose(dual.sum(axis=1), 0, atol=1e-15)
    assert 0 < loss.compute_gap(expansion, dual) <= fraction * expansion.value
