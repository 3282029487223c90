"""The parameter protocol of penalties and constraints, and the estimators that take them."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import LinearConstraint
from sklearn.base import clone, is_classifier
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV, cross_val_score

import skadmm
from skadmm import ADMMClassifier, ADMMPathCV, ADMMRegressor
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import (
    ElasticNetPenalty,
    FusedPenalty,
    GeneralizedPenalty,
    GroupPenalty,
    L1Penalty,
    L2Penalty,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 6))
y = X @ [2, 2, 0, 0, -1, 0.3] + 0.3 * rng.normal(size=80)
FRAME = pd.DataFrame(X, columns=["a1", "a2", "b1", "b2", "c", "d"])
D = np.diff(np.eye(6), 2, axis=0)
TERMS = [
    L1Penalty({"c": 0}),
    L2Penalty(np.arange(6.0)),
    ElasticNetPenalty(0.2, pd.Series({"d": 2.0})),
    GroupPenalty([np.arange(2), np.arange(2, 6)]),
    FusedPenalty(columns=["a1", "a2"]),
    GeneralizedPenalty(sparse.csr_array(D)),
    GeneralizedPenalty(pd.DataFrame(D, columns=FRAME.columns)),
    MonotoneConstraint(["c", "d"]),
    SumConstraint(0, None),
]


def fit_coefficients(features=FRAME, **params):
    return ADMMRegressor(0.1, tol=1e-10, **params).fit(features, y).coef_


@pytest.mark.parametrize("term", TERMS, ids=lambda term: type(term).__name__)
def test_parameter_protocol(term):
    stream = pickle.dumps(term)
    assert clone(term) == term == pickle.loads(stream)
    assert hash(clone(term)) == hash(term)
    assert clone(term).set_params(columns=[0]) != term
    assert TERMS.count(term) == 1
    assert repr(term).startswith(type(term).__name__ + "(")
    modules = {word for _, word, _ in pickletools.genops(stream) if str(word).startswith("skadmm")}
    assert modules == {"skadmm.penalties" if hasattr(term, "strength") else "skadmm.constraints"}


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda term: term, "penalty__strength"),
        (lambda term: [L1Penalty(), term], "penalty__1__strength"),
        (lambda term: {"sparse": L1Penalty(), "smooth": term}, "penalty__smooth__strength"),
    ],
    ids=["term", "list", "dict"],
)
def test_nested_parameters_leave_shared_terms_unchanged(wrap, name):
    shared = wrap(FusedPenalty())
    model = ADMMRegressor(0.1, penalty=shared).set_params(**{name: 3})
    assert shared == wrap(FusedPenalty())
    assert clone(model).penalty == wrap(FusedPenalty(strength=3))
    assert model.get_params()[name] == 3
    assert model.set_params(**model.get_params()).penalty == wrap(FusedPenalty(strength=3))
    search = GridSearchCV(model, {name: [0.1, 10]}, cv=2).fit(X, y)
    expected = cross_val_score(
        ADMMRegressor(0.1, penalty=wrap(FusedPenalty(strength=10))), X, y, cv=2
    )
    assert search.cv_results_["mean_test_score"][1] == pytest.approx(expected.mean())
    assert "FusedPenalty" in model.fit(X, y)._repr_html_()


def test_set_params_replaces_terms_and_rejects_unknown_names():
    model = ADMMRegressor(constraints=[SumConstraint(0, 1)])
    assert model.get_params()["penalty"] is None
    assert model.set_params(penalty__strength=2).penalty == L1Penalty(strength=2)
    model.set_params(
        penalty__a__l1_ratio=0.1, penalty__a=ElasticNetPenalty(), penalty={"a": L2Penalty()}
    )
    assert model.penalty == {"a": ElasticNetPenalty(0.1)}
    assert model.set_params(constraints__0__upper=2).constraints == [SumConstraint(0, 2)]
    with pytest.raises(ValueError, match=r"'penalty__b__strength'.*penalty__a__strength"):
        model.set_params(alpha=5, penalty__b__strength=1)
    assert model.alpha == 1


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (L1Penalty({"c": 3}, columns=["d", "c"]), L1Penalty([0, 0, 0, 0, 3, 1])),
        (L1Penalty([2, 3], columns=[5, 0]), L1Penalty([3, 0, 0, 0, 0, 2])),
        (L2Penalty(columns=lambda name: "1" in name), L2Penalty([1, 0, 1, 0, 0, 0])),
        (L1Penalty(columns=slice(4, None)), L1Penalty([0, 0, 0, 0, 1, 1])),
        (GroupPenalty(2, columns=["d", "a1", "b1", "c"]), GroupPenalty([[0, 5], [2, 4]])),
        (GroupPenalty(lambda name: name[0], columns=range(4)), GroupPenalty([[0, 1], [2, 3]])),
        (GroupPenalty({"x": [4, "d"]}, {"x": 2}, columns=[5, 4]), GroupPenalty([[4, 5]], [2])),
        (GroupPenalty([[0], [1]], {1: 3}), L1Penalty([1, 3, 0, 0, 0, 0])),
        (
            GroupPenalty(2, [np.inf, 0], columns=range(2, 6)),
            L1Penalty([0, 0, np.inf, np.inf, 0, 0]),
        ),
        (FusedPenalty(columns=["d", "a1", "c"]), FusedPenalty([(5, 0), (0, 4)])),
        (FusedPenalty([("d", 4)], columns=["c", "d"]), FusedPenalty([(4, 5)])),
        (
            FusedPenalty(sparse.eye_array(3, k=-1), [1, 5], columns=[5, 0, 2]),
            FusedPenalty([(5, 0), (0, 2)], [1, 5]),
        ),
        (GeneralizedPenalty([[2, -2]], columns=["d", "a1"]), FusedPenalty([(0, 5)], strength=2)),
        (GeneralizedPenalty(pd.DataFrame({"c": [1]}), columns=["d", "c"]), L1Penalty(columns="c")),
        ([], L1Penalty(strength=0)),
    ],
)
def test_equivalent_spellings(actual, expected):
    assert_allclose(fit_coefficients(penalty=actual), fit_coefficients(penalty=expected), atol=1e-5)


def test_constrained_lasso_takes_the_constraint_terms():
    terms = [MonotoneConstraint(["a1", "c"]), SumConstraint(1, 1, lambda name: name[0] == "b")]
    model = skadmm.ADMMConstrainedLasso(0.1, constraints=terms).fit(FRAME, y)
    matrix = [[-1, 0, 0, 0, 1, 0], [0, 0, 1, 1, 0, 0]]
    expected = fit_coefficients(constraints=LinearConstraint(matrix, [0, 1], [np.inf, 1]))
    assert_allclose(model.coef_, expected, atol=1e-6)
    assert model.coef_[0] == model.coef_[4]


def test_monotone_constraint_on_one_column_is_inactive():
    assert_allclose(fit_coefficients(constraints=MonotoneConstraint(["c"])), fit_coefficients())


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "hinge"}, "'loss' parameter"),
        ({"quantile": 1}, "'quantile' parameter"),
        ({"penalty": "l1"}, r"such as L1Penalty\(\).*got penalty='l1'"),
        ({"penalty": [L1Penalty]}, "penalty__0="),
        ({"penalty": SumConstraint(0, 0)}, "belong in constraints"),
        ({"penalty": {"a__b": L1Penalty()}}, "keys of penalty"),
        ({"penalty": {"a": L1Penalty(strength=-1)}}, "'strength'.*penalty__a.*got -1"),
        ({"penalty": ElasticNetPenalty(2)}, "'l1_ratio'"),
        ({"penalty": L1Penalty([1, 2])}, "penalty__weights has shape"),
        ({"penalty": L1Penalty(columns=[])}, "selects no column"),
        ({"penalty": L1Penalty(columns=["e"])}, "penalty__columns, 'e'"),
        ({"penalty": L1Penalty({0: 2}, columns=["c"])}, "column 'a1' of X, which is not in"),
        ({"penalty": FusedPenalty(columns={"c", "d"})}, "must be ordered"),
        ({"penalty": FusedPenalty(weights=[1, 1, np.inf, 1, 1])}, "must be finite"),
        ({"penalty": GroupPenalty([[0, 1], [1, 2]])}, "groups overlap"),
        ({"penalty": GroupPenalty([[4]], columns=[4, 5])}, r"leaves out the columns \['d'\]"),
        ({"penalty": GroupPenalty(2, overlap="union")}, "'overlap'"),
        ({"penalty": GeneralizedPenalty(D, columns=[0, 1])}, "2 columns of the term"),
        ({"constraints": L1Penalty()}, "got a L1Penalty"),
        ({"constraints": SumConstraint(1, 0)}, "infeasible"),
        ({"constraints": SumConstraint("1", 2)}, "one number"),
        ({"constraints": MonotoneConstraint([0, 1], "yes")}, "'increasing'"),
    ],
)
def test_invalid_parameters(params, message):
    model = ADMMRegressor(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(FRAME, y)
    assert vars(model).keys() == vars(ADMMRegressor()).keys()


def test_group_attributes():
    first = GroupPenalty({"a": ["a1", "a2"], "b": ["b1", "b2"]})
    model = ADMMRegressor(0.3, penalty=first).fit(FRAME, y)
    assert (model.groups_.tolist(), model.active_groups_.tolist()) == (["a", "b"], ["a"])
    latent = GroupPenalty([[3, 4], [2, 3]], overlap="latent")
    model.set_params(penalty={"first": GroupPenalty([[0, 1]]), "latent": latent}).fit(FRAME, y)
    assert model.groups_.tolist() == [("first", 0), ("latent", 0), ("latent", 1)]
    assert model.active_groups_.tolist() == [("first", 0), ("latent", 0)]
    assert not hasattr(model.set_params(penalty=None).fit(FRAME, y), "groups_")


@pytest.mark.parametrize(
    "model",
    [
        ADMMRegressor(0.01),
        ADMMClassifier(),
        ADMMRegressor(0.01, penalty=GroupPenalty(2)),
        ADMMPathCV(ADMMRegressor(penalty=[L1Penalty(), FusedPenalty()]), alphas=[0.01]),
    ],
    ids=["regressor", "classifier", "groups", "search"],
)
def test_select_from_model_keeps_all_non_zeros(model):
    selector = SelectFromModel(model).fit(X, y > 0 if is_classifier(model) else y)
    assert_array_equal(selector.get_support(), selector.estimator_.get_support())
    assert selector.get_support().sum() > 3


def test_select_from_model_uses_the_mean_with_a_ridge_term():
    selector = SelectFromModel(ADMMRegressor(0.01, penalty=[L1Penalty(), L2Penalty()])).fit(X, y)
    assert selector.threshold_ == np.abs(selector.estimator_.coef_).mean()


@pytest.mark.parametrize(
    "model",
    [
        ADMMRegressor("auto", penalty=L2Penalty(), tol=1e-10),
        ADMMRegressor("auto", loss="quantile", penalty=L2Penalty(), tol=1e-10),
        skadmm.ADMMElasticNet("auto", l1_ratio=0, tol=1e-10),
    ],
    ids=["squared_error", "quantile", "preset"],
)
def test_auto_ridge_is_equivariant_in_the_units_of_y(model):
    expected = model.fit(X, y).coef_
    assert_allclose(model.fit(X, 1e5 * y).coef_ / 1e5, expected, atol=1e-4)
    assert model.score(X, 1e5 * y) > 0.95


def test_auto_ridge_of_the_classifier_matches_its_preset():
    expected = skadmm.ADMMLogisticRegression(l1_ratio=0).fit(X, y > 0)
    assert_allclose(ADMMClassifier(penalty=L2Penalty()).fit(X, y > 0).coef_, expected.coef_)


def test_path_cv_scores_by_the_loss():
    model = ADMMRegressor(
        0.1, loss="quantile", quantile=0.77, penalty=[L2Penalty(), FusedPenalty()], tol=1e-10
    )
    scorer = make_scorer(mean_pinball_loss, alpha=0.77)
    actual = ADMMPathCV(model, alphas=[0.1], cv=3).fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(actual, -cross_val_score(model, X, y, cv=3, scoring=scorer).mean(), rtol=1e-4)


def test_path_cv_on_tall_data_matches_separate_fits():
    features = np.random.default_rng(1).normal(size=(12000, 6))
    targets = features @ [2, 2, 0, 0, -1, 0.3] + np.sin(np.arange(12000))
    model = ADMMRegressor(0.1, penalty=FusedPenalty(), bounds=(0, 1), standardize=True)
    search = ADMMPathCV(model, alphas=[0.1], cv=3).fit(features, targets)
    expected = cross_val_score(model, features, targets, cv=3, scoring="neg_mean_squared_error")
    assert_allclose(search.cv_results_["mean_test_score"], expected.mean(), rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"penalty": [L1Penalty(), FusedPenalty()]}, np.float32),
        ({"penalty": FusedPenalty(), "standardize": True}, np.float64),
        ({"penalty": GeneralizedPenalty(D, strength=1e6)}, np.float64),
        ({"constraints": SumConstraint(1, 1)}, np.float64),
    ],
)
def test_float32_is_kept_where_it_holds_the_solution(params, expected):
    assert fit_coefficients(X.astype(np.float32), **params).dtype == expected
