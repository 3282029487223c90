"""Groups from transformers, checked against groups written out by column."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.utils.estimator_checks import parametrize_with_checks

import skadmm
from skadmm import ADMMGroupLasso, GroupedPipeline, get_feature_groups, get_iteration_count
from skadmm.penalties import GroupPenalty, L1Penalty

RNG = np.random.default_rng(0)
# Level "b_c" of "a" and level "c" of "a_b" are both encoded as "a_b_c".
FRAME = pd.DataFrame(
    {
        "a": ["rare", *RNG.choice(["b_c", "d"], 89)],
        "a_b": RNG.choice(["c", "e"], 90),
        "u": RNG.normal(size=90),
        "v": RNG.normal(size=90),
    }
)
TARGET = (2 * (FRAME["a"] == "d") + 2 * np.sin(2 * FRAME["u"]) + RNG.normal(0, 0.5, 90)).to_numpy()
GROUPS = ["a"] * 3 + ["a_b"] * 2 + ["u"] * 7 + ["v"] * 7
NUMBERS = FRAME[["u", "v"]].assign(**{"u:v": np.where(np.arange(90) % 2, np.nan, 1)})


def create_encoder(sparse_threshold=0):
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["a", "a_b"]),
        (SplineTransformer(), ["u", "v"]),
        sparse_threshold=sparse_threshold,
    )


@pytest.mark.parametrize(
    ("transformer", "X", "expected"),
    [
        (create_encoder(), FRAME, GROUPS),
        (OneHotEncoder(drop="first"), FRAME[["a", "a_b"]].to_numpy(), ["x0", "x0", "x1"]),
        (
            OneHotEncoder(max_categories=2, feature_name_combiner=lambda _, level: level),
            FRAME[["a", "a_b"]],
            ["a", "a", "a_b", "a_b"],
        ),
        (KBinsDiscretizer(2), FRAME[["u", "v"]], list("uuvv")),
        (
            make_column_transformer(
                (CountVectorizer(), "a"), ("drop", [1]), (PCA(), []), remainder="passthrough"
            ),
            FRAME,
            list("aauv"),
        ),
        (
            make_pipeline(
                "passthrough", SimpleImputer(add_indicator=True), VarianceThreshold()
            ).set_output(transform="pandas"),
            NUMBERS,
            ["u", "v", "u:v"],
        ),
        (
            make_pipeline(SimpleImputer(), PolynomialFeatures(interaction_only=True)),
            NUMBERS,
            ["1", "u", "v", "u:v", "u:v'", "u:u:v", "v:u:v"],
        ),
        (
            make_union(FunctionTransformer(np.exp), PCA(1), PCA(1)),
            FRAME[["u", "v"]],
            ["u", "v", "pca0", "pca0'"],
        ),
    ],
)
def test_columns_are_traced_to_their_sources(transformer, X, expected):
    assert transformer.fit_transform(X).shape[1] == len(expected)
    assert get_feature_groups(transformer).tolist() == expected


def test_invalid_steps_are_refused():
    with pytest.raises(NotFittedError):
        get_feature_groups(OneHotEncoder())
    with pytest.raises(ValueError, match="one-to-one"):
        get_feature_groups(FunctionTransformer(np.fliplr).fit(np.eye(2)))
    with pytest.raises(ValueError, match="ColumnTransformer"):
        get_feature_groups(CountVectorizer().fit(FRAME["a"]))
    for estimator in skadmm.ADMMRegressor(), ADMMGroupLasso(groups=1):
        with pytest.raises(ValueError, match="groups parameter that is None"):
            GroupedPipeline(create_encoder(), estimator).fit(FRAME, TARGET)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_each_fold_has_its_own_groups(sparse_threshold):
    pipeline = GroupedPipeline(create_encoder(sparse_threshold), ADMMGroupLasso())
    scoring = {"r2": "r2", "iterations": get_iteration_count}
    search = GridSearchCV(pipeline, {"estimator__alpha": [0.03]}, scoring=scoring, refit="r2", cv=3)
    results = search.fit(FRAME, TARGET).cv_results_
    for fold, (train, test) in enumerate(KFold(3).split(FRAME)):
        model = ADMMGroupLasso(0.03, groups=GROUPS if fold else GROUPS[1:])
        reference = make_pipeline(create_encoder(sparse_threshold), model)
        score = reference.fit(FRAME.iloc[train], TARGET[train]).score(
            FRAME.iloc[test], TARGET[test]
        )
        assert_allclose(results[f"split{fold}_test_r2"], score)
        assert results[f"split{fold}_test_iterations"] == model.n_iter_
        assert get_iteration_count(reference) == model.n_iter_ > 0
    assert search.best_estimator_.active_groups_.tolist() == ["a", "u"]
    with pytest.raises(ValueError, match="fitted model of skadmm"):
        get_iteration_count(pipeline)


@pytest.mark.parametrize(
    ("model_type", "y", "method"),
    [
        (skadmm.ADMMRegressor, TARGET, "predict"),
        (skadmm.ADMMClassifier, TARGET > 1, "predict_proba"),
        (skadmm.ADMMCoxRegression, np.column_stack([FRAME.v < 1, TARGET + 9]), "predict_survival"),
    ],
)
def test_group_penalties_inside_a_search(model_type, y, method):
    def create_search(groups):
        penalty = [GroupPenalty(groups, columns=slice(3, None)), L1Penalty(columns=[0, 1, 2])]
        return skadmm.ADMMPathCV(model_type(penalty=penalty), alphas=[0.02], cv=2)

    encoded, search = create_encoder().fit_transform(FRAME), create_search(None)
    expected = create_search(GROUPS[3:]).fit(encoded, y)
    actual = GroupedPipeline(create_encoder(), search).fit(FRAME, y)
    actual = pickle.loads(pickle.dumps(actual))
    assert_allclose(getattr(actual, method)(FRAME), getattr(expected, method)(encoded))
    assert actual.active_groups_.tolist() == expected.active_groups_.tolist()
    assert search.estimator.penalty[0].groups is None


@pytest.mark.parametrize("is_routed", [False, True])
def test_weights_and_row_groups_reach_the_estimator(is_routed):
    X, search = FRAME[["a", "a_b"]], skadmm.ADMMGroupLassoCV(alphas=[0.05], cv=GroupKFold(2))
    metadata = {"sample_weight": 1 + np.arange(90) % 3, "groups": np.arange(90) % 4}
    expected = clone(search).set_params(groups=GROUPS[:5])
    expected.fit(OneHotEncoder().fit_transform(X), TARGET, **metadata)
    with config_context(enable_metadata_routing=is_routed):
        actual = GroupedPipeline(OneHotEncoder(), search).fit(X, TARGET, **metadata)
    assert_allclose(actual.estimator_.mse_path_, expected.mse_path_)


@parametrize_with_checks(
    [
        GroupedPipeline(StandardScaler(with_mean=False), ADMMGroupLasso(0.01)),
        GroupedPipeline(StandardScaler(), skadmm.ADMMClassifier(penalty=GroupPenalty())),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_routed_weights_reach_the_steps_of_a_column_transformer():
    X, weights = FRAME[["u", "v"]].to_numpy(), np.arange(90) % 3
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        model = GroupedPipeline(make_column_transformer((scaler, [0, 1])), ADMMGroupLasso(0.1))
        actual = model.fit(X, TARGET, sample_weight=weights).predict(X)
        expected = model.fit(X.repeat(weights, axis=0), TARGET.repeat(weights)).predict(X)
    assert_allclose(actual, expected)


@pytest.mark.parametrize("output", ["sparse", "dense", "pandas"])
def test_offset_column_names_an_input_column(output):
    transformer = make_column_transformer(
        (OneHotEncoder(sparse_output=output == "sparse"), ["a_b"]),
        remainder="passthrough",
        sparse_threshold=1,
    ).set_output(transform="pandas" if output == "pandas" else "default")
    model = skadmm.ADMMRegressor(0.01, penalty=GroupPenalty(), offset_column="v")
    X = FRAME[["a_b", "u", "v"]]
    y = X["u"] + 3 * X["v"]
    actual = GroupedPipeline(transformer, model).fit(X, y)
    expected = GroupedPipeline(transformer, clone(model).set_params(offset_column=None))
    expected.fit(X.assign(v=0.0), y - X["v"])
    assert_allclose(actual.predict(X), expected.predict(X) + X["v"], atol=1e-5)
