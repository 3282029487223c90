"""``max_features``, ``relaxed_lasso`` and ``early_stopping``."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.metrics import make_scorer, mean_absolute_error

import skadmm
from skadmm import ADMMLasso, ADMMLassoCV, ADMMPathCV
from skadmm.penalties import FusedPenalty, L2Penalty, MCPPenalty
from skadmm.problems.linear.problem import LinearProblem
from skadmm.selection.submodels import Submodels

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")


@pytest.fixture
def solved_alphas(monkeypatch):
    """Record every alpha that is solved."""
    alphas, solve = [], LinearProblem.solve

    def record_solve(problem, grid, *arguments):
        alphas.extend(grid)
        return solve(problem, grid, *arguments)

    monkeypatch.setattr(LinearProblem, "solve", record_solve)
    return alphas


def refit_solution(model, X, y):
    sample = model._check_data(X, y, None)
    settings = model._validate_settings()
    fits = model._build_problem(*sample).solve(np.array([model.alpha]), None, settings)
    return fits.coefs[0], Submodels(model, *sample).refit_path(fits, settings).coefs[0]


def test_all_options_on_every_model(model_and_data):
    model, X, y = model_and_data
    options = {"max_features": 6, "relaxed_lasso": True, "early_stopping": True}
    search = ADMMPathCV(model, alphas=12, eps=0.05, cv=3, **options).fit(X, y)
    assert search.get_support()[:2].all()
    assert search.get_support().sum() <= 6 + (model.offset_column is not None)
    assert search.n_nonzero_.shape == search.alphas_.shape
    assert search.n_nonzero_.max() <= 6
    # A convex penalty only biases two strong columns. MCP does not.
    assert search.relaxed_gamma_ < 1 or isinstance(model.penalty, MCPPenalty)
    assert_array_equal(search.coef_, search.best_estimator_.coef_)


def test_max_features_ends_the_grid_where_the_full_path_exceeds_it(wide_data, solved_alphas):
    search = ADMMLassoCV(max_features=7).fit(*wide_data)
    smallest_alpha, path = min(solved_alphas), ADMMLasso().path(*wide_data)
    counts = np.count_nonzero(path.coefs, axis=0)
    length = np.argmax(counts > 7)
    assert_array_equal(search.n_nonzero_, counts[:length])
    assert search.mse_path_.shape == (length, 5)
    assert smallest_alpha >= path.alphas[length + 8]
    assert_allclose(search.coef_, ADMMLasso(search.alpha_).fit(*wide_data).coef_, atol=1e-8)


def test_two_features_that_enter_together_never_exceed_a_limit_of_one():
    X = np.tile([[1, 1], [1, -1], [-1, 1], [-1, -1]], (5, 1))
    assert not ADMMLassoCV(max_features=1).fit(X, X.sum(axis=1)).coef_.any()


def test_early_stopping_saves_alphas_and_keeps_the_choice(wide_data, solved_alphas):
    stopped = skadmm.ADMMElasticNetCV(l1_ratio=[0.5, 1], early_stopping=True).fit(*wide_data)
    stopped_count = len(solved_alphas)
    full = skadmm.ADMMElasticNetCV(l1_ratio=[0.5, 1]).fit(*wide_data)
    assert stopped_count < 0.9 * (len(solved_alphas) - stopped_count)
    assert (stopped.alpha_, stopped.l1_ratio_) == (full.alpha_, full.l1_ratio_)
    length = len(stopped.cv_results_["param_alpha"])
    assert_allclose(stopped.mse_path_[1, :length], full.mse_path_[1, :length], rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_relaxed_lasso_matches_glmnet(container):
    """The values are those of glmnet 5.0's cv.glmnet(relax = TRUE, standardize = FALSE)."""
    i, j = np.ogrid[1:61, 1:13]
    X = np.sin(i * i * j * 0.37 + j * j)
    y = X[:, :3] @ [2, -1.5, 0.5] + 1.5 * np.cos(i[:, 0] ** 2 * 1.3)
    folds = [(np.flatnonzero((i - 1) // 12 != k), np.arange(12) + 12 * k) for k in range(5)]
    alphas, X = 0.8 * 0.7 ** np.arange(8), container(X)

    search = ADMMLassoCV(alphas=alphas, cv=folds, relaxed_lasso=True).fit(X, y)
    assert (search.alpha_, search.relaxed_gamma_) == (alphas[7], 0.5)
    assert_allclose(search.coef_[:4], [1.9944124, -1.5739469, 0.3833844, 0], atol=1e-6)
    assert_allclose(search.intercept_, 0.2946359, atol=1e-6)
    assert_allclose(search.mse_path_.mean(axis=1)[[1, 4, 7]], [1.2875426, 1.0685119, 0.970983])

    model = skadmm.ADMMLogisticRegression()
    search = ADMMPathCV(model, alphas=alphas / 4, cv=folds, relaxed_lasso=True).fit(X, y > 0)
    assert (search.alpha_, search.relaxed_gamma_) == (alphas[2] / 4, 0.25)
    assert_allclose(search.coef_[0, :3], [2.9181753, -2.1820891, 0], atol=1e-5)
    deviances = -2 * search.cv_results_["mean_test_score"]
    assert_allclose(deviances[1:4], [0.9831802, 0.7766102, 0.8195067], atol=1e-5)


def test_relaxed_lasso_on_wide_data_recovers_least_squares_on_the_support(wide_data):
    X, y = wide_data
    search = ADMMLassoCV(relaxed_lasso=True, alphas=30).fit(X, y)
    assert (search.relaxed_gamma_, search.get_support(True).tolist()) == (0, [0, 1, 2, 3])
    assert_allclose(search.coef_[:4], LinearRegression().fit(X[:, :4], y).coef_)


def test_refit_keeps_ties_and_bounds():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(100, 9))
    y = X @ np.repeat([1.0, 3.0, -1.0], 3) + 0.1 * rng.normal(size=100)
    coef, refit = refit_solution(skadmm.ADMMRegressor(1.0, penalty=FusedPenalty()), X, y)
    clusters = np.equal.outer(coef[0].round(8), np.unique(coef.round(8)))
    assert clusters.shape[1] < 9
    assert_allclose(refit[0], clusters @ LinearRegression().fit(X @ clusters, y).coef_)
    model = skadmm.ADMMRegressor(1.0, penalty=FusedPenalty(), bounds=(None, 2.9))
    assert refit_solution(model, X, y)[1].max() == pytest.approx(2.9)


def test_separable_classes_have_no_refit():
    X = np.random.default_rng(3).normal(size=(60, 4))
    X[:, 0] += np.sign(X[:, 0])
    search = ADMMPathCV(skadmm.ADMMLogisticRegression(), alphas=8, relaxed_lasso=True)
    assert search.fit(X, X[:, 0] > 0).relaxed_gamma_ == 1


@pytest.mark.parametrize(
    ("penalty", "options", "message"),
    [
        (L2Penalty(), {"relaxed_lasso": True}, "relaxed_lasso=True requires"),
        (L2Penalty(), {"max_features": 3}, "more than max_features=3"),
        (FusedPenalty(), {"max_features": 3}, "more than max_features=3"),
        (None, {"max_features": 0}, "'max_features' parameter"),
        (None, {"early_stopping": 3}, "'early_stopping' parameter"),
    ],
)
def test_options_without_a_meaning_are_refused(wide_data, penalty, options, message):
    search = ADMMPathCV(skadmm.ADMMRegressor(penalty=penalty), alphas=[9, 1], **options)
    with pytest.raises(ValueError, match=message):
        search.fit(wide_data[0][:, :10], wide_data[1])
    assert not hasattr(search, "alpha_")


@pytest.mark.parametrize(
    ("loss", "scoring", "expected"),
    [
        ("squared_error", None, "neg_mean_squared_error"),
        ("huber", None, "neg_mean_huber_loss"),
        ("huber", "r2", "r2"),
        (
            "squared_error",
            make_scorer(mean_absolute_error, greater_is_better=False),
            "neg_mean_absolute_error",
        ),
    ],
)
def test_scoring_name(wide_data, loss, scoring, expected):
    search = ADMMPathCV(skadmm.ADMMRegressor(loss=loss), alphas=[1], cv=2, scoring=scoring)
    assert search.fit(*wide_data).scoring_name_ == expected


def test_a_pickle_without_the_options_takes_their_defaults():
    search = ADMMLassoCV()
    del search.max_features, search.relaxed_lasso, search.early_stopping
    assert pickle.loads(pickle.dumps(search)).get_params() == ADMMLassoCV().get_params()
