"""Labelled parameters give the same fit as the equivalent arrays in column order."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skadmm import (
    ADMMConstrainedLasso,
    ADMMFusedLasso,
    ADMMGeneralizedLasso,
    ADMMGroupLasso,
    ADMMLasso,
    ADMMLassoCV,
)
from skadmm.estimators.columns import ColumnIndex

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
y = X @ [-2, 1, -1] + rng.normal(size=60)
inf = np.inf


def make_cases(a, b, c):
    """Return each estimator class with its labelled and its positional parameters."""
    adjacency = pd.DataFrame([[0, 0], [0, 1]], index=[a, c], columns=[c, a])
    rows = pd.DataFrame({c: [1, 0], a: [0, 1]}, index=["first", "second"])
    return [
        (ADMMLasso, "penalty_weights", {c: inf}, [1, 1, inf]),
        (ADMMLasso, "penalty_weights", pd.Series({c: inf, a: 0}), [0, 1, inf]),
        (ADMMGroupLasso, "group_weights", {c: inf}, [1, 1, inf]),
        (ADMMGroupLasso, "groups", pd.Series({c: "x", a: "x", b: "y"}), ["x", "y", "x"]),
        (ADMMGroupLasso, "groups", [[c, a], [b]], [0, 1, 0]),
        (ADMMGroupLasso, "groups", pd.Series({"x": [c, a], "y": [b]}), [0, 1, 0]),
        (ADMMGroupLasso, "groups", {"x": lambda label: label != b, "y": [b]}, [0, 1, 0]),
        (ADMMGroupLasso, "groups", lambda label: label == b, [0, 1, 0]),
        (ADMMFusedLasso, "edges", [(c, a)], [(0, 2)]),
        (ADMMFusedLasso, "edges", pd.DataFrame({"source": [c], "target": [a]}), [(0, 2)]),
        (ADMMFusedLasso, "edges", pl.DataFrame({"source": [c], "target": [a]}), [(0, 2)]),
        (ADMMFusedLasso, "edges", adjacency, [(0, 2)]),
        (ADMMGeneralizedLasso, "penalty_matrix", pd.DataFrame({c: [1], a: [-3]}), [[-3, 0, 1]]),
        (ADMMConstrainedLasso, "bounds", {c: (0, None)}, ([-inf, -inf, 0], None)),
        (ADMMConstrainedLasso, "bounds", (pd.Series({c: 0, a: -inf}), None), ([-inf, -9, 0], None)),
        (
            ADMMConstrainedLasso,
            "constraints",
            ({c: 2, a: 1}, 1, 1),
            LinearConstraint([1, 0, 2], 1, 1),
        ),
        (
            ADMMConstrainedLasso,
            "constraints",
            [(rows, pd.Series({"second": 1, "first": 2}), None)],
            LinearConstraint([[0, 0, 1], [1, 0, 0]], [2, 1]),
        ),
    ]


@pytest.mark.parametrize("labels", [["a", "b", "c"], [30, 10, 20], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("case_index", range(len(make_cases(*"abc"))))
def test_parameters_follow_labels(case_index, labels):
    estimator_class, parameter, labelled, positional = make_cases(*labels)[case_index]
    actual = estimator_class(0.3, **{parameter: labelled}).fit(pd.DataFrame(X, columns=labels), y)
    expected = estimator_class(0.3, **{parameter: positional}).fit(X, y)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        ADMMLasso(penalty_weights={1: inf}),
        ADMMLassoCV(penalty_weights={1: inf}),
        ADMMGroupLasso(groups=[[1], [2, 3]]),
        ADMMGroupLasso(group_weights={1: inf}),
        ADMMFusedLasso(edges=np.array([[1, 3]])),
        ADMMConstrainedLasso(bounds={1: (0, None)}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_ambiguous_integer_names_both_readings(model):
    with pytest.raises(ValueError, match=r"1 is ambiguous.*at index 0.*labelled 2"):
        model.fit(pd.DataFrame(X, columns=[1, 2, 3]), y)


def test_series_index_is_read_as_labels():
    model = ADMMLasso(0.1, penalty_weights=pd.Series({1: inf}))
    assert model.fit(pd.DataFrame(X, columns=[1, 2, 3]), y).get_support(True).tolist() == [1, 2]


def test_refit_discards_integer_labels():
    model = ADMMLasso(0.1, penalty_weights={0: inf}).fit(pd.DataFrame(X, columns=[7, 1, 8]), y)
    with pytest.raises(ValueError, match="7 is not one of the 3 columns"):
        model.set_params(penalty_weights={7: inf}).fit(X, y)


def test_predict_rejects_permuted_integer_labels():
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match="same order"):
        ADMMLasso().fit(frame, y).predict(frame[[2, 1, 0]])


def test_select_indices():
    columns = ColumnIndex(3, np.array(["ab", "c", "ad"], object))
    for selection, expected in [
        (None, [0, 1, 2]),
        ("c", [1]),
        (["ad", 0], [2, 0]),
        (lambda name: name.startswith("a"), [0, 2]),
    ]:
        assert columns.select_indices(selection, "columns").tolist() == expected
    for selection, message in [
        (str.isdigit, "predicate in columns matches no column"),
        (["c", 1], "lists column 'c' twice"),
        ([True], "True is not one of"),
        ([-1], "-1 is not one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            columns.select_indices(selection, "columns")


def test_names_need_a_labelled_X():
    with pytest.raises(ValueError, match="bounds refers to column names, but X has none"):
        ADMMConstrainedLasso(bounds=(pd.Series({"c": 0, "a": 0, "b": 0}), None)).fit(X, y)


def test_groups_hint_works_after_a_column_transformer():
    with pytest.raises(ValueError, match="lambda name") as error:
        ADMMGroupLasso(groups="invalid").fit(X, y)
    groups = eval(next(line for line in str(error.value).splitlines() if "lambda" in line))
    frame = pd.DataFrame({"age": X[:, 0], "height": X[:, 1], "city": list("xyz") * 20})
    encoder = make_column_transformer(
        (StandardScaler(), ["age", "height"]), (OneHotEncoder(sparse_output=False), ["city"])
    )
    pipeline = make_pipeline(encoder.set_output(transform="pandas"), ADMMGroupLasso(groups=groups))
    assert pipeline.fit(frame, y)[-1].groups_.tolist() == ["age", "city", "height"]
