"""Logistic regression, checked by CVXPY and by closed forms."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import Objective
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from skadmm import ADMMLogisticRegression
from skadmm.losses.log_loss import BinomialLoss, MultinomialLoss

both_kinds = pytest.mark.parametrize("n_classes", [2, 3])


def make_data(n_classes, n_samples=60, n_features=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    scores = X[:, :3] @ rng.normal(size=(3, n_classes)) + rng.gumbel(size=(n_samples, n_classes))
    return X, scores.argmax(axis=1)


def build_objective(model, X, y):
    return Objective(model, X, y)(model.coef_, model.intercept_)


def assert_optimal(model, X, y, sample_weight=None):
    assert model.converged_
    reference = Objective(model, X, y, sample_weight)
    reference.assert_near(reference.optimum(), model.coef_, model.intercept_)


def assert_same(model, other, atol=1e-6):
    assert_allclose(model.coef_, other.coef_, atol=atol)
    assert_allclose(model.intercept_, other.intercept_, atol=atol)
    assert_array_equal(model.coef_ == 0, other.coef_ == 0)


@parametrize_with_checks([ADMMLogisticRegression()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@both_kinds
def test_loss_keeps_its_digits_at_extreme_scores(n_classes):
    arguments = np.full((1, 1), n_classes - 1), np.ones(1), True
    loss = BinomialLoss(*arguments) if n_classes == 2 else MultinomialLoss(*arguments, n_classes)
    last_output = np.eye(len(loss.offsets))[:, -1:]
    values = [loss.expand(score * last_output).value for score in (100, -1e6, 1e300)]
    assert_allclose(values[:2], [(n_classes - 1) * np.exp(-100), 1e6 + np.log(n_classes - 1)])
    assert values[2] < 1e-60


@both_kinds
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l1_ratio": 0.5, "standardize": True},
        {"l1_ratio": 0.0, "fit_intercept": False},
        {"groups": 2},
        {"penalty_weights": [0, 2, np.inf, 1, 0.5, 1]},
        {"groups": 3, "l1_ratio": 0.3, "penalty_weights": [0, 2, np.inf, 1, 0.5, 1]},
    ],
)
def test_matches_cvxpy_on_unscaled_collinear_data(n_classes, polish, options):
    X, y = make_data(n_classes)
    X = (X + 3 * X[:, :1] + 2) * np.geomspace(1e-2, 1e2, 6)
    weights = np.arange(60.0) % 4
    model = ADMMLogisticRegression(0.01, polish=polish, **options).fit(X, y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("loader", [load_breast_cancer, load_iris, load_wine])
@pytest.mark.parametrize("alpha", [1e-1, 1e-3])
def test_raw_real_data(loader, alpha):
    X, y = (array[::2] for array in loader(return_X_y=True))
    assert_optimal(ADMMLogisticRegression(alpha).fit(X, y), X, y)


@both_kinds
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_wide_data(n_classes, container):
    X, y = make_data(n_classes, 25, 150)
    X[np.abs(X) < 1] = 0
    weights = 1.0 + np.arange(25) % 3
    model = ADMMLogisticRegression(0.01, l1_ratio=0.8).fit(container(X), y, weights)
    assert_optimal(model, X, y, weights)


@both_kinds
def test_ridge_and_no_penalty_match_scikit_learn(n_classes):
    X, y = make_data(n_classes, 500)
    for alpha in (0.1, 0.0):
        reference = LogisticRegression(alpha=alpha * len(y), solver="newton-cg", tol=1e-12).fit(
            X, y
        )
        model = ADMMLogisticRegression(alpha, l1_ratio=0.0).fit(X, y)
        assert_same(model, reference)
        assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)
        assert_allclose(model.decision_function(X), reference.decision_function(X), atol=1e-5)


def test_intercept_is_free():
    model = ADMMLogisticRegression(1e6).fit(make_data(2, 40)[0], np.arange(40) < 36)
    assert not model.coef_.any()
    assert_allclose(model.intercept_, np.log(9))


@pytest.mark.parametrize("alpha", [0.1, 1e-4, 1e-12])
@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_separable_pair_has_a_closed_form(alpha, unit):
    model = ADMMLogisticRegression(alpha * unit).fit([[-unit], [unit]], [0, 1])
    assert_allclose(model.coef_ * unit, np.log(1 / alpha - 1), rtol=1e-6)


@both_kinds
def test_separable_data_without_a_penalty_ends_cleanly(n_classes):
    X, _ = make_data(n_classes)
    y = X[:, :n_classes].argmax(axis=1)
    model = ADMMLogisticRegression(0.0).fit(1e6 * X, y)
    assert build_objective(model, 1e6 * X, y) < 1e-12
    assert np.isfinite(model.predict_log_proba(1e9 * X)).all()
    assert_allclose(model.predict_proba(1e6 * X), np.eye(n_classes)[y], atol=1e-10)
    assert_allclose(model.predict_proba(1e9 * X), np.eye(n_classes)[model.predict(1e9 * X)])


@both_kinds
@pytest.mark.parametrize("rho", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("polish", [True, False])
def test_any_starting_rho(n_classes, rho, polish):
    X, y = make_data(n_classes)
    X *= np.geomspace(1e-4, 1e4, 6)
    best = build_objective(ADMMLogisticRegression(0.01).fit(X, y), X, y)
    model = ADMMLogisticRegression(0.01, rho=rho, polish=polish).fit(X, y)
    assert_allclose(build_objective(model, X, y), best, rtol=1e-6)


def test_admm_alone_converges_at_a_weak_penalty():
    X, y = load_iris(return_X_y=True)
    model = ADMMLogisticRegression(1e-5, standardize=True, polish=False, max_iter=5000)
    assert_optimal(model.fit(X, y), X, y)


@both_kinds
@pytest.mark.parametrize("alpha", [0.0, 0.01])
def test_singular_design(n_classes, alpha):
    X, y = make_data(n_classes)
    X = np.column_stack([X, X[:, 0], np.eye(2)[np.arange(60) % 2], np.full(60, 7.0), np.zeros(60)])
    model = ADMMLogisticRegression(alpha).fit(X, y)
    assert_optimal(model, X, y)
    assert not model.coef_[:, -2:].any()


@both_kinds
@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csc_matrix, sparse.coo_array])
def test_weights_repeat_rows_in_any_container(n_classes, container):
    X, y = make_data(n_classes)
    X[X < 0], counts = 0, np.arange(60) % 5
    model = ADMMLogisticRegression(standardize=True).fit(container(X), y, counts)
    repeated = ADMMLogisticRegression(standardize=True).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_same(model, repeated)


@both_kinds
def test_large_offset_and_single_precision(n_classes):
    X, y = make_data(n_classes)
    expected = ADMMLogisticRegression().fit(X, y).coef_
    assert_allclose(ADMMLogisticRegression().fit(X + 1e8, y).coef_, expected, atol=1e-5)
    single = ADMMLogisticRegression(tol=1e-12).fit((X + 1000).astype(np.float32), y)
    assert single.coef_.dtype == np.float32
    assert_allclose(single.coef_, expected, atol=1e-3)


def test_class_weights_are_sample_weights():
    X, y = make_data(3)
    weights, names = 1.0 + np.arange(60) % 3, np.array(["a", "b", "c"])[y]
    for option, factors in (("balanced", 1 / np.bincount(y, weights)), ({"b": 4}, [1, 4, 1])):
        model = ADMMLogisticRegression(class_weight=option).fit(X, names, weights)
        assert_same(model, ADMMLogisticRegression().fit(X, y, weights * np.take(factors, y)))


def test_class_without_weight_is_never_predicted():
    X, y = make_data(4, 100)
    model = ADMMLogisticRegression().fit(X, y, y > 0)
    without = ADMMLogisticRegression().fit(X[y > 0], y[y > 0])
    assert_allclose(model.predict_proba(X)[:, 1:], without.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "labels",
    [[False, True], [-1.0, 1.0], ["no", "yes"], pd.Categorical(["no", "yes"]), [3, 10**15]],
)
def test_any_label_type(labels):
    X, y = make_data(2)
    model, plain = (ADMMLogisticRegression().fit(X, v) for v in (pd.Series(labels)[y], y))
    assert_same(model, plain)
    assert model.predict(X).tolist() == [labels[k] for k in plain.predict(X)]


def test_named_groups_span_the_classes():
    X, y = make_data(3, 200)
    frame = pd.DataFrame(X, columns=["a_1", "a_2", "b_1", "c_1", "c_2", "d_1"])
    model = ADMMLogisticRegression(0.06, groups=lambda name: name[0], group_weights={"b": np.inf})
    model = model.fit(frame, y).set_output(transform="pandas")
    assert model.active_groups_.tolist() == ["a"]
    assert model.coef_[:, :2].all()
    assert model.transform(frame).columns.tolist() == ["a_1", "a_2"]


@both_kinds
@pytest.mark.parametrize("options", [{}, {"groups": 2, "penalty_weights": [1, 1, 1, 1, 0, 0]}])
def test_path_matches_fits_and_starts_at_the_top(n_classes, options):
    X, y = make_data(n_classes)
    model = ADMMLogisticRegression(**options)
    path = model.path(X, y, alphas=6)
    assert not path.coefs[..., :4, 0].any()
    assert model.set_params(alpha=0.99 * path.alphas[0]).fit(X, y).coef_[:, :4].any()
    for index in (2, 5):
        model.set_params(alpha=path.alphas[index]).fit(X, y)
        assert_allclose(path.coefs[..., index], model.coef_.squeeze(), atol=1e-5)
        assert_allclose(path.intercepts[..., index], model.intercept_.squeeze(), atol=1e-5)


@both_kinds
def test_warm_starts_are_only_hints(n_classes):
    X, y = make_data(n_classes)
    model = ADMMLogisticRegression(1e-3, warm_start=True).fit(X, y)
    cold_iterations = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold_iterations
    for data in ((-1e4 * X, y), (X, y), (X[:, :4], y), make_data(4)):
        assert_same(model.fit(*data), ADMMLogisticRegression(1e-3).fit(*data), atol=1e-5)


@both_kinds
def test_unfinished_fit_warns_and_its_gap_is_a_bound(n_classes):
    X, y = make_data(n_classes)
    with pytest.warns(ConvergenceWarning):
        model = ADMMLogisticRegression(0.01, max_iter=2, polish=False).fit(X, y)
    assert 0 < build_objective(model, X, y) - Objective(model, X, y).optimum() <= model.dual_gap_
    assert ADMMLogisticRegression(tol=0, max_iter=37).fit(X, y).n_iter_ == 37


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, [1, 1, 1, 1], "at least two classes"),
        ({}, [0, 1, 0], "inconsistent numbers"),
        ({}, [0, 1, np.nan, 1], "NaN"),
        ({}, [0.5, 1, 0.2, 1], "continuous"),
        ({}, np.array(["a", None, "b", "a"]), "missing"),
        ({}, np.ma.masked_equal([0, 1, 9, 1], 9), "missing"),
        ({"class_weight": {0: 0}}, [0, 1, 0, 1], "at least two classes"),
        ({"class_weight": {0: -1}}, [0, 1, 0, 1], "class_weight"),
        ({"class_weight": {"0": 2}}, [0, 1, 0, 1], "unknown keys"),
        ({"groups": [[0, 1], [1, 2, 3]]}, [0, 1, 0, 1], "overlap"),
        ({"group_weights": [1, 1, 1, 1]}, [0, 1, 0, 1], "needs groups"),
    ],
)
def test_bad_input_leaves_no_fit(options, y, message):
    model = ADMMLogisticRegression(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(4), y)
    assert not hasattr(model, "classes_")


def test_sparse_input_stays_sparse_and_the_pickle_small():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 20_000), density=2e-4, format="csr", rng=rng)
    y = X[:, :200].sum(axis=1) > 0
    model = ADMMLogisticRegression(1e-4).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.coef_[0, :200].any()
    assert peak < 2e7
    assert b"skadmm.problems" not in pickle.dumps(model)


def test_a_refit_without_groups_forgets_them():
    X, y = make_data(2)
    model = ADMMLogisticRegression(groups=2).fit(X, y).set_params(groups=None).fit(X, y)
    assert not {"groups_", "active_groups_"} & vars(model).keys()
