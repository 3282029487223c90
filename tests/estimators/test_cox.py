"""ADMMCoxRegression against closed forms, statsmodels and CVXPY."""

import pickle
from itertools import permutations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils import estimator_checks
from statsmodels.duration.hazard_regression import PHReg
from term_objective import TermObjective, iterate_risk_sets

from skadmm import ADMMCoxRegression, ADMMPathCV, ADMMRegressor
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import ElasticNetPenalty, FusedPenalty, GroupPenalty, L1Penalty, L2Penalty

for_each_ties = pytest.mark.parametrize("ties", ["efron", "breslow"])


def create_data(n_samples=60, n_features=6, seed=0):
    """Return X, y with tied times, and weights of which one is zero."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features)) * (rng.random((n_samples, n_features)) < 0.7)
    times = np.ceil(8 * rng.exponential(np.exp(X[:, 1] - X[:, 0])))
    weights = rng.uniform(0.2, 2, n_samples) * (np.arange(n_samples) != 3)
    return X, np.column_stack([rng.random(n_samples) < 0.7, times]), weights


def compute_loss(predictor, y, weights, ties):
    terms = iterate_risk_sets(y, weights, ties)
    total = sum(c * logsumexp(predictor[b > 0] + np.log(b[b > 0])) for c, b in terms)
    return (total - (weights * y[:, 0]) @ predictor) / weights.sum()


def assert_optimal(model, X, y, weights):
    """Check the objective, the feasibility and the gap of a fitted `model` against CVXPY."""
    shared = "penalty", "bounds", "constraints", "standardize"
    regressor = ADMMRegressor(**{name: getattr(model, name) for name in shared})
    reference, w = TermObjective(regressor, X, y[:, 1], weights), cp.Variable((1, X.shape[1]))
    predictor = cp.Variable(len(y))
    terms = iterate_risk_sets(y, weights, model.ties)
    loss = sum(c * cp.log_sum_exp(predictor[b > 0] + np.log(b[b > 0])) for c, b in terms)
    loss = (loss - (weights * y[:, 0]) @ predictor) / weights.sum()
    (penalty, constraints), (A, lower, upper) = reference._build_penalty(w), reference.limits
    constraints += [
        predictor == X @ w[0],
        A @ w[0] >= lower.clip(-99),
        A @ w[0] <= upper.clip(max=99),
    ]
    problem = cp.Problem(cp.Minimize(loss + model.alpha_ * penalty), constraints)
    expected = problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)

    reference.assert_feasible(model.coef_)
    penalty, definition = reference._build_penalty(cp.Constant(model.coef_[None]))
    actual = compute_loss(X @ model.coef_, y, weights, model.ties) + model.alpha_ * penalty.value
    assert not definition
    assert -1e-7 <= actual - expected <= model.dual_gap_ + 1e-8
    assert model.dual_gap_ <= 1e-6 * expected or not model.converged_


@pytest.mark.parametrize(("ties", "expected"), [("breslow", 3), ("efron", np.sqrt(15))])
def test_tied_times_in_every_row_order(ties, expected):
    X, y = np.array([[1], [0], [0], [0]]), np.array([[1, 1], [1, 1], [0, 1], [1, 2]])
    for order in map(list, permutations(range(4))):
        model = ADMMCoxRegression(0, ties=ties).fit(X[order], y[order])
        assert model.coef_ == pytest.approx([np.log(expected)])


@pytest.mark.parametrize("shift", [0, 1000, 1e9])
def test_separable_events_and_shifted_columns(shift):
    X = np.array([[1.0], [0.0]]) + shift
    model = ADMMCoxRegression(1e-6).fit(X, [[1, 1], [1, 2]])
    odds = 0.5 / 1e-6 - 1
    assert model.coef_ == pytest.approx([np.log(odds)])
    hazards = np.outer([odds, 1], np.cumsum([0, 1 / (1 + odds), 1]))
    np.testing.assert_allclose(model.predict_survival(X, [0, 1, 5]), np.exp(-hazards), atol=1e-5)


@for_each_ties
def test_unpenalized_fit_with_an_offset_matches_statsmodels(ties):
    X, y, _ = create_data(200)
    expected = PHReg(y[:, 1], X[:, 1:], y[:, 0], offset=X[:, 0], ties=ties).fit().params
    model = ADMMCoxRegression(0, ties=ties, offset_column=0).fit(X, y)
    np.testing.assert_allclose(model.coef_, [1, *expected], atol=1e-7)
    assert not model.path(X, y, alphas=2).intercepts.any()


def test_survival_curves_match_statsmodels():
    X, y, _ = create_data(200)
    model = ADMMCoxRegression(0, ties="breslow").fit(X, y)
    times, hazards, _ = PHReg(y[:, 1], X, y[:, 0]).fit().baseline_cumulative_hazard[0]
    np.testing.assert_array_equal(model.event_times_, times)
    expected = np.exp(-np.outer(np.exp(model.predict(X)), hazards))  # just before each time
    np.testing.assert_allclose(model.predict_survival(X, times - 0.5), expected, atol=1e-7)
    np.testing.assert_allclose(model.predict_survival(X)[:, :-1], expected[:, 1:], atol=1e-7)


MODELS = {
    "lasso": {},
    "ridge": {"penalty": L2Penalty()},
    "elastic net": {"penalty": ElasticNetPenalty(), "standardize": True, "ties": "breslow"},
    "unpenalised column": {"penalty": L1Penalty(columns=range(5)), "bounds": (-0.3, None)},
    "groups": {"penalty": GroupPenalty(2)},
    "overlapping groups": {"penalty": GroupPenalty([[0, 1, 2], [2, 3, 4, 5]], overlap="sum")},
    "fused": {"penalty": [FusedPenalty(), L1Penalty()], "ties": "breslow"},
    "constraints": {"constraints": [MonotoneConstraint([1, 2, 3]), SumConstraint(0.5, 0.5)]},
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("convert", "polish"), [(np.array, True), (sparse.csr_array, False)])
def test_optimum_matches_cvxpy(name, convert, polish):
    X, y, weights = create_data(30)
    model = ADMMCoxRegression(0.03, polish=polish, **MODELS[name]).fit(convert(X), y, weights)
    assert_optimal(model, X, y, weights)


@for_each_ties
def test_gap_bounds_the_error_of_an_unfinished_fit(ties):
    X, y, weights = create_data(30)
    with pytest.warns(ConvergenceWarning):
        model = ADMMCoxRegression(0.03, ties=ties, max_iter=3, polish=False).fit(X, y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("convert", [np.array, sparse.csc_array])
def test_wide_ridge_is_stationary(convert):
    X, y, _ = create_data(40, 1500)
    model = ADMMCoxRegression(0.5, penalty=L2Penalty(), tol=1e-10).fit(convert(X), y)
    gradient = PHReg(y[:, 1], X, y[:, 0], ties="efron").score(model.coef_) / len(y)
    np.testing.assert_allclose(0.5 * model.coef_, gradient, atol=1e-7)


def test_extreme_rows_do_not_overflow():
    X, y, _ = create_data()
    expected = ADMMCoxRegression(0.01).fit(X, y).coef_
    X = np.vstack([X, 1e6 * np.eye(6)[0], -1e6 * np.eye(6)[0]])  # both are predicted perfectly
    y = np.vstack([y, [1, 0], [0, 999]])
    model = ADMMCoxRegression(0.01 * 60 / 62).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-5)
    np.testing.assert_array_equal(model.predict_survival(X[-2:], 5), [[0], [1]])


@pytest.mark.parametrize("kind", ["no events", "first events", "last events"])
def test_unpenalized_column_with_a_monotone_likelihood(kind):
    X, y, _ = create_data()
    X[:, 5] = {"no events": y[:, 0] == 0, "first events": y[:, 1] < 3, "last events": y[:, 1] > 15}[
        kind
    ]
    model = ADMMCoxRegression(0.01, penalty=L1Penalty(columns=range(5))).fit(X, y)
    assert model.converged_
    assert model.coef_[5] * (1 if kind == "first events" else -1) > 10


def test_fused_columns_that_vary_only_outside_the_risk_sets():
    X = sparse.csr_array(np.random.default_rng(0).random((3, 200)) < 0.1, dtype=float)
    y, weights = np.array([[1, 1], [0, 1], [0, 0]]), np.ones(3)
    model = ADMMCoxRegression(0.002, penalty=[FusedPenalty(), L1Penalty()]).fit(X, y)
    assert_optimal(model, X.toarray(), y, weights)


def test_integer_weights_repeat_rows_under_breslow():
    X, y, _ = create_data()
    counts = np.arange(len(y)) % 4
    actual = ADMMCoxRegression(ties="breslow").fit(X, y, counts)
    expected = ADMMCoxRegression(ties="breslow").fit(X.repeat(counts, 0), y.repeat(counts, 0))
    np.testing.assert_allclose(actual.predict_survival(X), expected.predict_survival(X), atol=1e-7)


def test_concordance_matches_the_count_of_pairs():
    X, y, weights = create_data()
    model = ADMMCoxRegression().fit(X, y)
    risks, (events, times) = model.predict(X := np.sign(X) * [1, 1, 0, 0, 0, 0]), y.T
    is_later = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    pair_weights = np.outer(weights * events, weights) * is_later
    expected = np.average((np.sign(risks[:, None] - risks) + 1) / 2, weights=pair_weights)
    assert model.score(X, y, weights) == pytest.approx(expected)


def test_path_starts_at_alpha_max_and_matches_fits():
    X, y, weights = create_data(40, 100)
    path = ADMMCoxRegression().path(X, y, alphas=8, eps=0.05, sample_weight=weights)
    assert not path.coefs[:, 0].any()
    assert not path.intercepts.any()
    assert ADMMCoxRegression(0.999 * path.alphas[0]).fit(X, y, weights).coef_.any()
    expected = ADMMCoxRegression(path.alphas[-1]).fit(X, y, weights).coef_
    np.testing.assert_allclose(path.coefs[:, -1], expected, atol=1e-5)


@for_each_ties
def test_search_scores_the_held_out_deviance(ties):
    X, y, weights = create_data(90)
    estimator = ADMMCoxRegression(ties=ties)
    search = ADMMPathCV(estimator, alphas=[1, 0.03, 1e-4], cv=3).fit(X, y, weights)
    path = estimator.path(X[30:], y[30:], alphas=search.alphas_, sample_weight=weights[30:])
    saturated = 50 * (y[:30, 0] - 2 * y[:30, 1])
    predictors = [saturated, *(X[:30] @ path.coefs).T]
    losses = np.array([compute_loss(row, y[:30], weights[:30], ties) for row in predictors])
    assert search.cv_results_["split0_test_score"] == pytest.approx(2 * (losses[0] - losses[1:]))
    expected = estimator.set_params(alpha=search.alpha_).fit(X, y, weights)
    np.testing.assert_allclose(search.predict_survival(X, 4), expected.predict_survival(X, 4))


def test_scorer_gets_the_baseline_of_the_training_rows():
    def score_curves(model, X, y):
        return model.predict_survival(X, 4).mean()

    X, y, _ = create_data()
    search = ADMMPathCV(ADMMCoxRegression(), alphas=[0.05], cv=2, scoring=score_curves).fit(X, y)
    expected = score_curves(ADMMCoxRegression(0.05).fit(X[30:], y[30:]), X[:30], y[:30])
    assert search.cv_results_["split0_test_score"] == pytest.approx([expected])


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_folds_without_events_do_not_abort_a_search():
    X, y, _ = create_data()
    y[:20, 0] = 0
    search = ADMMPathCV(ADMMCoxRegression(), alphas=5, cv=3).fit(X, y)
    assert np.isnan(search.cv_results_["split0_test_score"]).all()
    assert search.coef_[0] > 0
    with pytest.warns(UndefinedMetricWarning):
        grid = GridSearchCV(ADMMCoxRegression(), {"alpha": [9, 0.01]}, cv=3).fit(X, y)
    assert grid.best_params_ == {"alpha": 0.01}
    y[20:40, 0] = 0  # the training rows of the last fold now have no event
    assert ADMMPathCV(ADMMCoxRegression(), alphas=5, cv=KFold(3)).fit(X, y).converged_


def test_target_containers_and_pickle():
    X, y, _ = create_data()
    expected = ADMMCoxRegression().fit(X, y).predict_survival(X)
    frame = pd.DataFrame({"event": y[:, 0] > 0, "days": y[:, 1].astype(int)})
    for targets in frame, frame.to_records(index=False), y.tolist():
        stored = pickle.dumps(ADMMCoxRegression().fit(X, targets))
        assert b"RiskSets" not in stored
        np.testing.assert_array_equal(pickle.loads(stored).predict_survival(X), expected)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, 1], [7, 0]], "first column of y .* got 7 in row 1"),
        ([1, 2], r"two columns .* shape \(2,\)"),
        ([[0, 1], [0, 2]], "at least one event"),
        ([[1, 1], [1, np.nan]], "finite"),
    ],
)
def test_invalid_targets_are_rejected(y, message):
    with pytest.raises(ValueError, match=message):
        ADMMCoxRegression().fit([[0], [1]], y)


@pytest.mark.parametrize("model", [ADMMCoxRegression(), ADMMPathCV(ADMMCoxRegression())], ids=str)
def test_events_need_a_non_zero_weight(model):
    X, y, _ = create_data()
    with pytest.raises(ValueError, match="non-zero sample_weight are censored"):
        model.fit(X, y, sample_weight=1 - y[:, 0])


def test_invalid_parameters_are_rejected():
    X, y, _ = create_data()
    with pytest.raises(ValueError, match=r"'ties'.*'exact'"):
        ADMMCoxRegression(ties="exact").fit(X, y)
    with pytest.raises(ValueError, match="times must be"):
        ADMMCoxRegression().fit(X, y).predict_survival(X, [1, np.nan])


class UncensoredCox(ADMMCoxRegression):
    """Reads the 1-D targets of scikit-learn's checks as the times of events."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self.add_events(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self.add_events(y), sample_weight)

    @staticmethod
    def add_events(y):
        return None if y is None else np.insert(np.asarray(y).reshape(-1, 1), 0, 1, axis=1)


@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks([UncensoredCox(ties="breslow")])
def test_generated_checks(estimator, check):
    check(estimator)
