"""Scripts for scikit-learn's lasso family run with only the class name changed."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr

import skadmm
from skadmm import ADMMElasticNet, ADMMLasso, ADMMLogisticRegression, ADMMPathCV

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

NAMES = ["Lasso", "ElasticNet", "MultiTaskLasso", "LassoCV", "ElasticNetCV"]
rng = np.random.default_rng(0)
X = rng.normal(size=(80, 8)) + 1
y = X @ [9, 0, 3, 0, 2, 0, 0.5, 0] + rng.normal(size=80)
WEIGHTS = rng.uniform(0, 3, 80)


def get_case(name):
    targets = np.column_stack([y, X[:, 0] - y]) if "MultiTask" in name else y
    return getattr(skadmm, f"ADMM{name}"), getattr(linear_model, name), targets


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_attributes(name):
    estimator_class, reference_class, targets = get_case(name)
    params = reference_class(selection="random", random_state=0).get_params()
    fit_params = {"check_input": True} if name in ("Lasso", "ElasticNet") else {}
    actual = estimator_class(**params).fit(X, targets, WEIGHTS, **fit_params)
    reference = reference_class(**params | {"tol": 1e-13}).fit(X, targets, WEIGHTS)
    attributes = {attribute for attribute in dir(reference) if not attribute.startswith("_")}
    assert attributes - set(dir(actual)) <= {"param"}  # a loop variable in its class body
    for attribute in attributes & {"coef_", "intercept_", "alpha_", "alphas_", "l1_ratio_"}:
        assert_allclose(getattr(actual, attribute), getattr(reference, attribute), atol=1e-7)


@pytest.mark.parametrize("name", NAMES)
def test_static_path(name):
    estimator_class, reference_class, targets = get_case(name)
    options = {"alphas": 5, "eps": 0.01} | ({"l1_ratio": 1} if "MultiTask" in name else {})
    actual = estimator_class.path(X, targets, **options)
    reference = reference_class.path(X, targets, tol=1e-13, **options)
    for actual_array, reference_array in zip(actual, reference, strict=True):
        assert_allclose(actual_array, reference_array, atol=1e-4)


def test_path_unpacks():
    alphas, coefs, gaps = ADMMLasso().path(X, y, alphas=[2, 1])
    assert_allclose(coefs[:, 1], ADMMLasso(alphas[1]).fit(X, y).coef_)
    assert gaps.shape == (2,)


@pytest.mark.parametrize(
    ("interface", "expected"), [("spmatrix", sparse.csr_matrix), ("sparray", sparse.csr_array)]
)
def test_sparse_coef(interface, expected):
    model = ADMMLasso(precompute=X.T @ X, fit_intercept=False).fit(X, y)
    with config_context(sparse_interface=interface):
        assert type(model.sparse_coef_) is expected
    assert_array_equal(model.sparse_coef_.toarray(), [model.coef_])


@pytest.mark.parametrize("parameter", ["precompute", "copy_X", "selection", "random_state"])
def test_ignored_parameters_are_validated(parameter):
    with pytest.raises(ValueError, match=f"'{parameter}' parameter .* got 'invalid'"):
        ADMMLasso(**{parameter: "invalid"}).fit(X, y)


def test_sample_weight_is_routed():
    def run_script(model):
        pipeline = make_pipeline(StandardScaler(), model).fit(X, y, sample_weight=WEIGHTS)
        search = GridSearchCV(model, {"alpha": [0.1, 1]}).fit(X, y, sample_weight=WEIGHTS)
        scores = cross_val_score(model, X, y, params={"sample_weight": WEIGHTS})
        return [*pipeline[-1].coef_, search.best_score_, *scores]

    with config_context(enable_metadata_routing=True):
        expected = run_script(linear_model.Lasso(tol=1e-13))
        assert_allclose(run_script(ADMMLasso()), expected, atol=1e-7)


@pytest.mark.parametrize(
    "search",
    [
        skadmm.ADMMLassoCV(alphas=5),
        ADMMPathCV(ADMMLasso(), alphas=5),
        ADMMPathCV(
            ADMMLasso(), alphas=5, scoring=make_scorer(mean_squared_error, greater_is_better=False)
        ),
    ],
    ids=["flat", "default scoring", "scorer"],
)
def test_sample_weight_is_routed_through_a_search(search):
    expected = linear_model.LassoCV(alphas=5, tol=1e-13).fit(X, y, WEIGHTS)
    with config_context(enable_metadata_routing=True):
        make_pipeline(search).fit(X, y, sample_weight=WEIGHTS)
        assert np.isfinite(cross_val_score(search, X, y, params={"sample_weight": WEIGHTS})).all()
    assert_allclose(search.coef_, expected.coef_, atol=1e-7)
    assert_allclose(-search.cv_results_["mean_test_score"], expected.mse_path_.mean(axis=1), 1e-5)


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (ADMMLogisticRegression(0.002), y > 14),
        (ADMMElasticNet(0.1, l1_ratio=1), y),
        (skadmm.ADMMElasticNetCV(l1_ratio=[1], alphas=5), y),
        (skadmm.ADMMQuantileRegressor(0.01), y),
        (ADMMPathCV(ADMMLasso(), alphas=5), y),
    ],
    ids=lambda value: type(value).__name__,
)
def test_select_from_model_keeps_all_non_zeros(model, targets):
    selector = SelectFromModel(model).fit(X, targets)
    assert_array_equal(selector.get_support(), np.ravel(selector.estimator_.coef_) != 0)


def test_select_from_elastic_net_matches_scikit_learn():
    actual, reference = (
        SelectFromModel(model).fit(X, y) for model in (ADMMElasticNet(), linear_model.ElasticNet())
    )
    assert_array_equal(actual.get_support(), reference.get_support())


def test_empty_selection_warns():
    with pytest.warns(UserWarning, match="No features were selected"):
        assert ADMMLasso(1e3).fit_transform(X, y).shape == (80, 0)


@pytest.mark.parametrize("output", ["pandas", "polars"])
@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_transform_keeps_column_dtypes(frame_class, output):
    frame = frame_class({"a": (9 * X[:, 0]).astype(int), "unused": np.ones(80), "b": X[:, 2]})
    selected = ADMMLasso(0.1).set_output(transform=output).fit_transform(frame, y)
    assert type(selected).__module__.startswith(output)
    assert list(selected.columns) == ["a", "b"]
    assert selected["a"].to_numpy().dtype == int
    assert_array_equal(selected["a"], frame["a"])


def test_notebook_repr_has_tooltips():
    html = estimator_html_repr(ADMMLasso())
    assert "Documentation for ADMMLasso" in html
    assert "The strength of the penalty" in html


@pytest.mark.parametrize("name", ["ADMMLasso", "ADMMPathCV", "Path"])
def test_source_is_found(name):
    assert f"class {name}" in inspect.getsource(getattr(skadmm, name))
