"""Paths and cross-validation against LARS and a tightly converged LassoCV."""

import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_correlated, make_prox_problem, make_small_regression
from scipy import sparse
from sklearn import clone, config_context
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV, Lasso, LassoCV, lars_path
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skadmm import (
    ADMMElasticNet,
    ADMMElasticNetCV,
    ADMMFusedLasso,
    ADMMGroupLasso,
    ADMMGroupLassoCV,
    ADMMLasso,
    ADMMLassoCV,
    ADMMLogisticRegression,
    ADMMPathCV,
)

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")
TIGHT = {"tol": 1e-13, "max_iter": 10**6}


def test_diabetes_path_passes_through_the_lars_knots():
    X, y = load_diabetes(return_X_y=True)
    knots, _, expected = lars_path(X, y - y.mean(), method="lasso")
    assert_allclose(ADMMLasso().path(X, y, alphas=knots).coefs, expected, atol=1e-6)
    # Efron et al. (2004): the order of entry, after which the seventh leaves and returns.
    active = ADMMLasso().path(X, y, alphas=(knots[1:] + knots[:-1]) / 2).coefs != 0
    assert_array_equal(active.argmax(axis=1).argsort() + 1, [3, 9, 4, 7, 2, 10, 5, 8, 6, 1])
    assert_array_equal(active[6, -3:], [True, False, True])


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("shape", [(300, 150), (50, 400)])
@pytest.mark.parametrize(
    "model",
    [
        ADMMLasso(penalty_weights={0: 0, 1: np.inf}),
        ADMMElasticNet(positive=True, standardize=True),
        ADMMGroupLasso(groups=5, l1_ratio=0.3, fit_intercept=False),
    ],
    ids=str,
)
def test_every_point_equals_a_fit(model, shape, container):
    X, y = make_correlated(*shape)
    X, weights = container(X * (np.abs(X) > 0.5)), np.arange(len(y)) % 4
    path = model.path(X, y, alphas=30, sample_weight=weights)
    assert not hasattr(model, "n_features_in_")
    assert not path.coefs[1:, 0].any()
    assert clone(model).set_params(alpha=0.999 * path.alphas[0]).fit(X, y, weights).coef_[1:].any()
    for index in range(0, 30, 7):
        fit = clone(model).set_params(alpha=path.alphas[index]).fit(X, y, weights)
        assert_allclose(path.coefs[:, index], fit.coef_, atol=1e-7)
        assert_allclose(path.intercepts[index], fit.intercept_, atol=1e-7)


def test_several_targets_and_positivity():
    X, c = make_prox_problem([3, 0.3, 4, 0.4])
    Y, model = np.column_stack([c, -c]), ADMMLasso(1, positive=True, fit_intercept=False)
    expected = [[2, 0, 3, 0], [0, 0, 0, 0]]
    path = model.path(X, Y, alphas=[1, 2])
    assert path.intercepts.shape == path.dual_gaps.shape == path.n_iters.shape == (2, 2)
    assert_allclose(path.coefs[..., 1], expected)
    assert_allclose(model.fit(X, Y).coef_, expected)
    assert model.path(*make_prox_problem([1, -5000, 0, 0])).alphas[0] == pytest.approx(1)


def test_path_keeps_moving_to_the_end():
    path = ADMMLasso().path(*make_small_regression(noise=0, offset=0), eps=1e-8)
    assert_allclose(path.coefs[:, -1], [2, -3, 0, 0, 1, 0], atol=1e-6)


def test_weighted_grid_is_that_of_repeated_rows():
    (X, y), counts = make_small_regression(), np.arange(40)
    repeated = ADMMLasso().path(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(ADMMLasso().path(X, y, sample_weight=counts).alphas, repeated.alphas)


@pytest.mark.parametrize("alphas", [0, [], [-1], [np.nan], 0.5, "auto"])
def test_bad_alphas(alphas):
    with pytest.raises(ValueError, match="alphas must be"):
        ADMMLasso().path(*make_small_regression(), alphas=alphas)


def test_ridge_has_no_automatic_grid():
    with pytest.raises(ValueError, match="explicit alphas"):
        ADMMElasticNet(l1_ratio=0).path(*make_small_regression())


@pytest.mark.parametrize("weights", [None, 1 + np.arange(80) % 3])
@pytest.mark.parametrize(
    ("actual", "reference"),
    [
        (ADMMLassoCV(), LassoCV(**TIGHT)),
        (ADMMElasticNetCV(l1_ratio=[0.3, 0.9]), ElasticNetCV(l1_ratio=[0.3, 0.9], **TIGHT)),
    ],
    ids=["lasso", "elastic net"],
)
def test_same_as_a_tightly_converged_scikit_learn(actual, reference, weights):
    X, y = make_correlated(80, 20, informative=4)
    actual.fit(X, y, weights), reference.fit(X, y, sample_weight=weights)
    for name in "alphas_", "mse_path_", "alpha_", "coef_", "intercept_", "l1_ratio_":
        assert_allclose(getattr(actual, name, 1), getattr(reference, name, 1), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_nothing_leaks_between_folds(scoring):
    X, y = make_correlated(60, 8)
    X[:12] *= 30  # one fold would change the others' scaling
    alphas = [1, 0.1, 0.01]
    search = ADMMPathCV(ADMMLasso(standardize=True), alphas=alphas, scoring=scoring).fit(X, y)
    pipeline = make_pipeline(StandardScaler(), Lasso(**TIGHT))
    grid = {"lasso__alpha": alphas}
    expected = GridSearchCV(pipeline, grid, scoring=scoring or "neg_mean_squared_error").fit(X, y)
    for key in "mean_test_score", "std_test_score", "split0_test_score":
        assert_allclose(search.cv_results_[key], expected.cv_results_[key], rtol=1e-7)
    reference = expected if scoring else expected.best_estimator_
    assert search.score(X, y) == pytest.approx(reference.score(X, y))


def test_classifier_with_named_columns():
    X, y = make_correlated(90, 6)
    X, y = pd.DataFrame(X, columns=list("abcdef")), np.array(["no", "yes"])[(y > 1) * 1]
    model, options = ADMMLogisticRegression(), {"scoring": "neg_log_loss", "cv": 3}
    search = ADMMPathCV(model, alphas=[0.1, 0.01], **options).fit(X, y)
    expected = GridSearchCV(model, {"alpha": [0.1, 0.01]}, **options).fit(X, y)
    assert_allclose(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], rtol=1e-4
    )
    assert_allclose(search.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert_array_equal(search.classes_, ["no", "yes"])


def test_one_standard_error_rule():
    search = ADMMLassoCV(rule="1se").fit(*make_correlated(80, 20, informative=4))
    means, errors = search.mse_path_.mean(axis=1), search.mse_path_.std(axis=1, ddof=1) / 5**0.5
    assert search.alpha_ == search.alphas_[means <= (means + errors)[means.argmin()]].max()
    assert search.best_estimator_.alpha == search.alpha_ > search.alpha_best_


@pytest.mark.parametrize("routing", [False, True])
def test_sample_groups_are_routed_to_the_splitter_and_not_the_penalty(routing):
    (X, y), samples = make_small_regression(), np.arange(40) % 8
    search, weights = ADMMGroupLassoCV(groups=2, alphas=5), 1 + np.arange(40)
    expected = clone(search).set_params(cv=GroupKFold(4).split(X, y, samples)).fit(X, y, weights)
    with config_context(enable_metadata_routing=routing):
        search.set_params(cv=GroupKFold(4)).fit(X, y, sample_weight=weights, groups=samples)
    assert_array_equal(search.mse_path_, expected.mse_path_)
    assert len(search.groups_) == 3


@pytest.mark.parametrize("weigh_scores", [False, True])
def test_routing_requests_are_honoured(weigh_scores):
    (X, y), weights = make_small_regression(), np.arange(1.0, 41) ** 2
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error).set_score_request(sample_weight=weigh_scores)
        model = ADMMLasso().set_fit_request(sample_weight=True)
        search = ADMMPathCV(model, alphas=[0.5], scoring=scorer).fit(X, y, sample_weight=weights)
        expected = GridSearchCV(model, {"alpha": [0.5]}, scoring=scorer).fit(
            X, y, sample_weight=weights
        )
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


def test_degenerate_folds():
    X, y = make_small_regression()
    assert_allclose(ADMMLassoCV().fit(X, np.full(40, 0.1)).predict(X), 0.1)
    search = ADMMLassoCV().fit(X, y, sample_weight=np.arange(40) >= 8)
    assert np.isnan(search.mse_path_[:, 0]).all()
    assert search.alpha_ == pytest.approx(ADMMLassoCV(cv=4).fit(X[8:], y[8:]).alpha_)
    with pytest.raises(ValueError, match="has weight in both"):
        ADMMLassoCV().fit(X, y, sample_weight=np.arange(40) < 8)
    with pytest.raises(ValueError, match="neg_mean_squared_error"):
        ADMMPathCV(ADMMLasso(), cv=LeaveOneOut(), alphas=3, scoring="r2").fit(X, y)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_give_the_same_scores_and_one_warning(backend):
    X, y = make_correlated(40, 30)
    search = ADMMLassoCV(max_iter=1, polish=False, alphas=10, cv=KFold(4))
    with joblib.parallel_config(backend), pytest.warns(ConvergenceWarning, match="of 41") as record:
        parallel = clone(search).set_params(n_jobs=2).fit(X, y)
    assert sum(warning.category is ConvergenceWarning for warning in record) == 1
    with pytest.warns(ConvergenceWarning):
        assert_allclose(parallel.mse_path_, search.fit(X, y).mse_path_)


def test_says_when_the_grid_is_too_short():
    with pytest.warns(UserWarning, match="smallest on the grid"):
        ADMMLassoCV(eps=0.5).fit(*make_small_regression())


def test_progress_bars(capsys):
    ADMMLasso().path(*make_small_regression())
    assert capsys.readouterr() == ("", "")
    ADMMLasso(verbose=1).path(*make_small_regression())
    assert "100%" in capsys.readouterr().err
    ADMMLassoCV(verbose=1).fit(*make_small_regression())
    assert "fold" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems promise any amount of memory")
def test_a_path_too_large_to_hold_is_refused_at_once():
    with pytest.raises(MemoryError, match="7,629,471 MiB"):
        ADMMLasso().path(sparse.eye_array(3, 10**6), [1, 2, 3], alphas=10**6)


def test_a_refit_leaves_nothing_of_the_earlier_estimator():
    X, y = make_small_regression()
    search = ADMMPathCV(ADMMGroupLasso(groups=2), alphas=3).fit(X, y)
    assert len(search.groups_) == 3
    assert not hasattr(search.set_params(estimator=ADMMLasso()).fit(X, y), "groups_")


def test_a_search_names_a_singular_x_as_a_fit_does():
    X, y = make_small_regression()
    X[:3] = 1e18
    with pytest.warns(ConvergenceWarning, match="nearly singular.*best point seen") as record:
        ADMMPathCV(ADMMFusedLasso(), alphas=[0.01], cv=2).fit(X, y)
    assert record.pop(ConvergenceWarning).filename == __file__


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_a_huge_constant_column_leaves_the_grid_alone(convert):
    X, y = make_correlated(300, 200)
    stamped = convert(np.column_stack([X, np.full(300, 1.7e18), np.zeros(300)]))
    assert_allclose(*(ADMMLasso().path(data, y, alphas=2).alphas for data in (X, stamped)))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_a_huge_constant_column_leaves_latent_groups_alone(convert):
    X, y = make_correlated(300, 200)
    groups = [list(range(first, first + 21)) for first in range(0, 200, 20)]
    model = ADMMGroupLasso(groups=groups, overlap="latent")
    zero, huge = (
        model.path(convert(np.column_stack([X, np.full(300, level)])), y, alphas=2, eps=0.5)
        for level in (0, 1.7e18)
    )
    assert_allclose(huge.alphas, zero.alphas)
    assert_allclose(huge.coefs, zero.coefs, atol=1e-6)


def test_the_grid_stays_ordinary_when_free_columns_explain_everything():
    X, _ = make_correlated(30, 5)
    path = ADMMLasso(penalty_weights=[0, 1, 1, 1, 1]).path(X, 2 * X[:, 0], alphas=3)
    assert path.alphas[-1] > 1e-6
    assert_allclose(path.coefs.T, [[2, 0, 0, 0, 0]] * 3, rtol=1e-12)
