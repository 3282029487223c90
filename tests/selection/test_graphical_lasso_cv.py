"""The search over the graphical lasso's alpha."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_correlated
from sklearn import config_context
from sklearn.covariance import GraphicalLassoCV
from sklearn.model_selection import GroupKFold, LeaveOneOut, cross_val_score

from skadmm import ADMMGraphicalLasso, ADMMGraphicalLassoCV

X = make_correlated(100, 10)[0]


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(
    ("options", "cv"),
    [
        ({"standardize": True, "assume_centered": True}, 3),
        ({}, list(LeaveOneOut().split(X))[:3]),
    ],
)
def test_scores_match_cross_val_score(options, cv):
    search = ADMMGraphicalLassoCV(alphas=[0.03, 1, 0.1], cv=cv, **options).fit(X)
    results = search.cv_results_
    assert results["alphas"].tolist() == [1, 0.1, 0.03, 0]
    models = [ADMMGraphicalLasso(alpha, **options) for alpha in results["alphas"]]
    expected = np.array([cross_val_score(model, X, cv=cv) for model in models])
    assert_allclose(results["split2_test_score"], expected[:, 2], atol=1e-5)
    assert_allclose(results["std_test_score"], expected.std(axis=1), atol=1e-5)
    best = models[expected.mean(axis=1)[:-1].argmax()].fit(X)
    assert search.alpha_ == best.alpha
    assert_allclose(search.precision_, best.precision_, atol=1e-6)


@pytest.mark.filterwarnings("ignore::Warning:sklearn")
def test_grid_matches_scikit_learn():
    options = {"n_refinements": 2, "cv": 2}
    actual = ADMMGraphicalLassoCV(**options).fit(X)
    expected = GraphicalLassoCV(tol=1e-9, enet_tol=1e-11, max_iter=1000, **options).fit(X)
    assert actual.cv_results_.keys() == expected.cv_results_.keys()
    assert_allclose(actual.cv_results_["alphas"], expected.cv_results_["alphas"])
    scores = (search.cv_results_["mean_test_score"][:-1] for search in (actual, expected))
    assert_allclose(*scores, atol=1e-5)
    assert actual.alpha_ == pytest.approx(expected.alpha_)


def test_wide_data_with_a_column_that_is_constant_in_a_fold():
    data = np.column_stack([X[:8], np.eye(8)[0]])
    search = ADMMGraphicalLassoCV(n_refinements=2, cv=2).fit(data)
    assert np.isfinite(search.cv_results_["mean_test_score"][:-1]).all()
    assert search.cv_results_["mean_test_score"][-1] == -np.inf
    assert search.converged_


def test_units_of_a_column_that_is_constant_in_a_fold_do_not_change_alpha():
    search = ADMMGraphicalLassoCV(n_refinements=2, cv=2, standardize=True)
    expected = search.fit(np.column_stack([X, np.eye(100)[0]])).alpha_
    actual = search.fit(np.column_stack([X, 1e12 * np.eye(100)[0]])).alpha_
    assert actual == pytest.approx(expected)


def test_warns_if_the_smallest_alpha_is_best():
    with pytest.warns(UserWarning, match="smallest"):
        ADMMGraphicalLassoCV(alphas=[0.9, 0.7, 0.5], cv=2, standardize=True).fit(X)


def test_sample_weight_is_rejected():
    with pytest.raises(TypeError, match="does not support sample_weight"):
        ADMMGraphicalLassoCV().fit(X, sample_weight=np.ones(100))


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_the_splitter(is_routed):
    groups = np.arange(100) % 3
    expected = ADMMGraphicalLassoCV(alphas=[0.1], cv=GroupKFold(3).split(X, None, groups)).fit(X)
    with config_context(enable_metadata_routing=is_routed):
        actual = ADMMGraphicalLassoCV(alphas=[0.1], cv=GroupKFold(3)).fit(X, groups=groups)
    assert_allclose(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    with pytest.raises(ValueError, match="must give splits"):
        expected.fit(X)  # its generator is exhausted
