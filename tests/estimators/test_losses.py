"""The Huber, Tweedie and hinge losses, offsets, and lists of quantiles."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import warnings_as_errors
from scipy import sparse
from scipy.optimize import LinearConstraint
from scipy.special import huber
from sklearn.base import clone
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import d2_pinball_score, mean_pinball_loss, mean_tweedie_deviance
from sklearn.model_selection import GridSearchCV, KFold
from term_objective import LossObjective

from skadmm import ADMMClassifier, ADMMPathCV, ADMMQuantileRegressor, ADMMRegressor
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import FusedPenalty, GroupPenalty, L1Penalty, L2Penalty

pytestmark = [warnings_as_errors, pytest.mark.filterwarnings("ignore:The best alpha")]

rng = np.random.default_rng(0)
X, OFFSET = rng.normal(size=(80, 5)), rng.normal(1, 0.7, 80)
WITH_OFFSET, WEIGHTS = np.insert(X, 2, OFFSET, axis=1), rng.exponential(size=80)
PREDICTOR = X @ [0.6, 0.5, 0, 0, -0.4] + OFFSET
y, COUNTS = PREDICTOR + rng.standard_t(3, 80), rng.poisson(np.exp(PREDICTOR))
AMOUNTS = np.exp(PREDICTOR) * rng.gamma(3, 1 / 3, 80)
MODELS = {
    "squared_error": (ADMMRegressor(0.03), y),
    "quantile": (ADMMRegressor(0.03, loss="quantile", quantile=0.3), y),
    "huber": (ADMMRegressor(0.03, loss="huber", delta=0.5), y),
    "poisson": (ADMMRegressor(0.03, loss="poisson"), COUNTS),
    "gamma": (ADMMRegressor(0.03, loss="gamma"), AMOUNTS),
    "tweedie": (ADMMRegressor(0.03, loss="tweedie", power=1.3), AMOUNTS * (COUNTS > 0)),
    "log_loss": (ADMMClassifier(0.03), (y > 1) * 1),
    "hinge": (ADMMClassifier(0.03, loss="hinge"), (y > 1) * 1),
    "squared_hinge": (ADMMClassifier(0.03, loss="squared_hinge"), (y > 1) * 1),
}
POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.3}


def create_model(loss, **parameters):
    model, targets = MODELS[loss]
    return clone(model).set_params(**parameters), targets


def compute_negative_loss(model, X, y):
    if model.loss in POWERS:
        return -mean_tweedie_deviance(y, model.predict(X), power=POWERS[model.loss])
    if model.loss.endswith("hinge"):
        scores = model.decision_function(X).reshape(len(y), -1)
        signs = np.where(y[:, None] == model.classes_[-scores.shape[1] :], 1, -1)
        return -np.mean((1 - signs * scores).clip(0) ** (1 if model.loss == "hinge" else 2))
    if model.loss == "log_loss":
        return model.predict_log_proba(X)[np.arange(len(y)), y].mean()
    if model.loss == "quantile":
        pairs = zip(model.predict(X).reshape(len(y), -1).T, np.ravel(model.quantile), strict=True)
        return -np.mean([mean_pinball_loss(y, column, alpha=level) for column, level in pairs])
    residuals = y - model.predict(X)
    return -np.mean(huber(model.delta, residuals) if model.loss == "huber" else residuals**2)


def assert_cv_matches_grid_search(model, X, y, scoring=None):
    search = ADMMPathCV(model, alphas=3, eps=0.05, cv=KFold(3), scoring=scoring).fit(X, y)
    grid, scoring = {"alpha": search.alphas_}, scoring or compute_negative_loss
    expected = GridSearchCV(model, grid, cv=KFold(3), scoring=scoring).fit(X, y).cv_results_
    assert_allclose(search.cv_results_["mean_test_score"], expected["mean_test_score"], 1e-5)


@pytest.mark.parametrize("loss", POWERS)
def test_ridge_matches_scikit_learn(loss):
    model, targets = create_model(loss, penalty=L2Penalty())
    expected = TweedieRegressor(power=POWERS[loss], alpha=0.03, solver="newton-cholesky", tol=1e-12)
    model.fit(X, targets, WEIGHTS), expected.fit(X, targets, WEIGHTS)
    assert_allclose(model.predict(X), expected.predict(X), 1e-7)
    assert_allclose(model.score(X, targets, WEIGHTS), expected.score(X, targets, WEIGHTS))


def test_poisson_does_not_overflow():
    model = ADMMRegressor(0, loss="poisson").fit([[0], [3e5]], [10, 1000])
    assert_allclose(model.coef_, np.log(100) / 3e5, 1e-6)
    assert np.isfinite(model.predict([[1e12], [-1e12]])).all()
    assert np.isfinite(model.score([[1e12], [-1e12]], [1, 2]))


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_log_link_is_invariant_to_the_units_of_y(loss, unit):
    model, targets = create_model(loss, alpha="auto")
    expected = model.fit(X, targets).predict(X)
    assert_allclose(model.fit(X, unit * targets).predict(X), unit * expected, 1e-6)


def test_poisson_converges_on_huge_counts():
    counts = np.random.default_rng(1).poisson(1e12 * np.exp(X[:, 0]))
    assert_allclose(ADMMRegressor(0, loss="poisson").fit(X, counts).coef_, np.eye(5)[0], atol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_zero_targets(loss):
    features, targets = np.arange(5.0)[:, None], np.array([0, 0, 0, 0, 3])
    model = ADMMRegressor(0.1, loss=loss).fit(features, targets)
    objective = LossObjective(model, features, targets)
    objective.assert_near(objective.optimum(), model.coef_, model.intercept_, model.dual_gap_)
    scores = ADMMPathCV(model, alphas=5).fit(features, targets).cv_results_["mean_test_score"]
    assert len(set(scores[np.isfinite(scores)])) == 5
    assert_allclose(model.fit(features, 0 * targets).predict(features), 0, atol=1e-15)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_unpenalized_level_with_no_events(loss):
    features = np.column_stack([X, is_empty := np.arange(80) < 10])
    model, targets = create_model(loss, alpha=0)
    model.fit(features, targets * ~is_empty)
    assert model.predict(features[:10]).max() < 1e-6
    assert_allclose(model.coef_[:5], clone(model).fit(X[10:], targets[10:]).coef_, atol=1e-5)


@pytest.mark.parametrize(("loss", "value"), [("poisson", -2), ("tweedie", -0.5), ("gamma", 0)])
def test_target_outside_the_domain(loss, value):
    with pytest.raises(ValueError, match=f"loss='{loss}' requires y >.* got {value} in row 1"):
        ADMMRegressor(loss=loss).fit(X[:3], [1, value, -7])


@pytest.mark.parametrize(
    ("name", "value"),
    [("power", 0), ("power", 3), ("delta", 0), ("quantile", []), ("quantile", [0.5, 1])],
)
def test_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=f"The '{name}' parameter"):
        ADMMRegressor(loss="tweedie", **{name: value}).fit(X, COUNTS)


def test_huber_on_timestamps():
    steps = np.arange(40)
    model = ADMMRegressor(loss="huber").fit(1.8e12 + 500 * steps[:, None], 2 * steps + 7)
    assert_allclose(model.coef_, 0.004, 1e-4)
    assert_allclose(
        model.set_params(alpha=0).fit(1.8e12 + 500 * steps[:, None], 2 * steps + 7).coef_, 0.004
    )


def test_huber_with_a_tiny_delta_is_median_regression():
    model = ADMMRegressor(0.02, loss="huber").fit(X, 1e6 * y)
    assert_allclose(model.coef_ / 1e6, ADMMQuantileRegressor(0.01).fit(X, y).coef_, atol=1e-4)


def test_huber_path_with_a_tiny_delta_converges():
    generator = np.random.default_rng(5)
    features = generator.normal(size=(1000, 15)) + generator.normal(size=(1000, 1))
    targets = 1e5 * (features[:, :3].sum(axis=1) + generator.standard_t(3, 1000))
    path = ADMMRegressor(loss="huber").path(features, targets, alphas=5)
    assert path.dual_gaps.max() < 1e-6 * 1e5


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_one_against_the_rest(loss):
    model, labels = ADMMClassifier(0.02, loss=loss), np.array(list("abc"))[np.digitize(y, [0, 2])]
    expected = [clone(model).fit(X, labels == label).decision_function(X) for label in "abc"]
    assert_allclose(model.fit(X, labels).decision_function(X).T, expected, atol=1e-6)
    assert not hasattr(model, "predict_proba")
    assert not hasattr(ADMMPathCV(model), "predict_log_proba")
    assert_cv_matches_grid_search(model.set_params(penalty=[L1Penalty(), L2Penalty()]), X, labels)


def test_poisson_exposure():
    frame = pd.DataFrame({"x": [0, 1], "log_exposure": np.log([1, 10])})
    model = ADMMRegressor(0, loss="poisson", offset_column="log_exposure").fit(frame, [2, 20])
    assert_allclose([*model.coef_, model.intercept_], [0, 1, np.log(2)], atol=1e-9)
    assert model.score(frame, [2, 20]) == pytest.approx(1)
    assert model.compute_alpha_max(frame, [2, 20]) < 1e-12


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", MODELS)
def test_offset_is_outside_all_the_terms(loss, fit_intercept):
    model, targets = create_model(
        loss,
        penalty=[L1Penalty(), FusedPenalty()],
        bounds=(-0.2, 0.7),
        constraints=SumConstraint(None, 0.5),
        standardize=True,
        fit_intercept=fit_intercept,
    )
    objective = LossObjective(model, X, targets, WEIGHTS, OFFSET)
    optimum = objective.optimum()
    for convert in np.asarray, sparse.csr_array, sparse.csc_matrix:
        model.set_params(offset_column=2, warm_start=True).fit(
            convert(WITH_OFFSET), targets, WEIGHTS
        )
        assert model.coef_[..., 2] == 1
        coef = np.delete(model.coef_, 2, axis=-1)
        objective.assert_near(optimum, coef, model.intercept_, model.dual_gap_)


@pytest.mark.parametrize("loss", MODELS)
def test_alpha_grid_and_folds_use_the_offset(loss):
    model, targets = create_model(loss, offset_column=2)
    alpha_max = model.compute_alpha_max(WITH_OFFSET, targets)
    coefs = model.path(WITH_OFFSET, targets, alphas=[1.001 * alpha_max, 0.99 * alpha_max]).coefs
    assert_array_equal(coefs[:, 0], np.eye(6)[2])
    assert np.count_nonzero(coefs[:, 1]) > 1
    model.set_params(penalty=[L1Penalty(), L2Penalty()])
    assert_cv_matches_grid_search(model, WITH_OFFSET, targets)


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
def test_named_scores_use_the_inverse_link(scoring):
    assert_cv_matches_grid_search(ADMMRegressor(loss="poisson"), X, COUNTS, scoring)


def test_offset_is_not_an_active_group():
    model = ADMMRegressor(1e3, penalty=GroupPenalty(2), offset_column=2).fit(WITH_OFFSET, y)
    assert not len(model.active_groups_)
    assert_array_equal(model.get_support(indices=True), [2])


def test_offset_does_not_copy_the_features():
    features = np.random.default_rng(1).normal(size=(4000, 500))
    model = ADMMRegressor(0.2, loss="poisson", offset_column=0)
    targets = np.exp(features[:, 0] + features[:, 1] / 2).round()
    model.fit(features, targets)  # compiles the kernels
    tracemalloc.start()
    model.fit(features, targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"offset_column": 6}, "In offset_column, 6 is not one of"),
        ({"offset_column": [1, 2]}, "one column"),
        ({"constraints": MonotoneConstraint([1, 2])}, "constraints refers to offset_column"),
        ({"constraints": LinearConstraint(np.ones(6), 0)}, "constraints refers to offset_column"),
        ({"penalty": FusedPenalty([(1, 2)])}, "penalty refers to offset_column"),
    ],
)
def test_invalid_offset(parameters, message):
    with pytest.raises(ValueError, match=message):
        ADMMRegressor(offset_column=2).set_params(**parameters).fit(WITH_OFFSET, y)


def test_infinite_or_multinomial_offset():
    with pytest.raises(ValueError, match="exposure is zero"):
        ADMMRegressor(offset_column=0).fit([[0, 1], [-np.inf, 2]], [1, 0])
    with pytest.raises(ValueError, match="cancels in a multinomial"):
        ADMMClassifier(offset_column=2).fit(WITH_OFFSET, np.arange(80) % 3)


@pytest.mark.parametrize("levels", [[0.45, 0.5, 0.55], np.array([0.9, 0.1, 0.5]), (0.3,)])
def test_list_of_quantiles(levels):
    model = ADMMQuantileRegressor(0.01, quantile=levels).fit(X, y)
    singles = [ADMMQuantileRegressor(0.01, quantile=level).fit(X, y) for level in levels]
    assert_allclose(model.coef_, [single.coef_ for single in singles], atol=1e-9)
    expected = np.sort([single.predict(10 * X) for single in singles], axis=0).T
    assert_allclose(model.predict(10 * X)[:, np.argsort(levels)], expected, atol=1e-8)
    pairs = zip(model.predict(X).T, levels, strict=True)
    scores = [d2_pinball_score(y, column, alpha=level) for column, level in pairs]
    assert model.score(X, y) == pytest.approx(np.mean(scores))
    general = ADMMRegressor(loss="quantile", quantile=levels, offset_column=2)
    general.set_params(penalty=[L1Penalty(), L2Penalty()])
    assert_cv_matches_grid_search(general, WITH_OFFSET, y)
    with pytest.raises(ValueError, match="requires one target"):
        model.fit(X, X)


def test_pickle_without_the_new_parameters():
    model = ADMMRegressor(0.1).fit(X, y)
    expected = model.predict(X)
    del model.delta, model.power, model.offset_column
    restored = pickle.loads(pickle.dumps(model))
    assert restored.get_params() == ADMMRegressor(0.1).get_params()
    assert_array_equal(restored.predict(X), expected)
