"""Data as users hold it, bad input, and what a fit leaves behind."""

import _thread
import os
import pickle
import pickletools
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import LASSO_A, make_correlated, make_small_regression
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from skadmm import ADMMElasticNet, ADMMGroupLasso, ADMMLasso, ADMMSparseCoder


def make_counts(n_features):
    X, y = make_correlated(50, n_features)
    return np.round(2 * X).clip(0), y


def make_read_only(X):
    X.flags.writeable = False
    return X


def make_non_canonical(X, container):
    """Store each entry as two halves, in reverse order, with 64-bit indices."""
    canonical = container(X)
    order = np.concatenate(
        [
            np.tile(np.arange(a, b)[::-1], 2)
            for a, b in zip(canonical.indptr[:-1], canonical.indptr[1:], strict=True)
        ]
    )
    matrix = container(
        (
            canonical.data[order].astype(np.float32) / 2,
            canonical.indices[order],
            2 * canonical.indptr,
        ),
        X.shape,
    )
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


INPUT_FORMATS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[::-1, ::2][::-1],
    "read-only": make_read_only,
    "list": np.ndarray.tolist,
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "float32 fortran": lambda X: np.asfortranarray(X, np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x").astype({"x0": "Int64", "x1": "int8"}),
    "polars": pl.DataFrame,
    "integer csr": lambda X: sparse.csr_matrix(X.astype(np.int8)),
    "non-canonical csr": lambda X: make_non_canonical(X, sparse.csr_array),
    "non-canonical csc": lambda X: make_non_canonical(X, sparse.csc_array),
} | {name: getattr(sparse, f"{name}_array") for name in ("coo", "lil", "dok", "bsr", "dia")}


def get_contents(X):
    return pickle.dumps(
        (X.data, X.indices)
        if hasattr(X, "indptr")
        else X.toarray()
        if sparse.issparse(X)
        else np.array(X)
    )


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize("input_format", INPUT_FORMATS)
@pytest.mark.parametrize("n_features", [8, 150])
def test_every_format_gives_the_same_result_and_is_not_modified(input_format, n_features):
    clean, y = make_counts(n_features)
    X, weights = INPUT_FORMATS[input_format](clean.copy()), make_read_only(np.arange(50.0))
    before = get_contents(X)
    for model in ADMMLasso(0.1, standardize=True), ADMMLasso(0.1):
        expected = model.fit(clean, y, weights).predict(clean)
        assert_allclose(model.fit(X, make_read_only(y), weights).predict(X), expected, atol=1e-5)
    coder = ADMMSparseCoder(make_correlated(20, n_features)[0], alpha=1)
    assert_allclose(coder.fit(X).transform(X), coder.fit(clean).transform(clean), atol=1e-5)
    assert get_contents(X) == before


def test_single_precision():
    X, y = make_small_regression()
    model = ADMMLasso(0.1, tol=1e-16).fit((X + 1000).astype(np.float32), y)
    assert model.coef_.dtype == model.intercept_.dtype == np.float32
    assert_allclose(model.coef_, LASSO_A, atol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [8, 150])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_found_even_where_it_has_no_effect(container, n_features, value, word):
    X, y = make_counts(n_features)
    X[0, 5] = value
    model = ADMMLasso(penalty_weights={5: np.inf})
    for target, weights in (y, None), (y, np.arange(50)), (0 * y, None):
        with pytest.raises(ValueError, match=f"X contains {word}"):
            model.fit(container(X), target, weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones(40)}, "Reshape your data"),
        ({"X": 1e200 * make_small_regression()[0]}, "too large"),
        ({"X": np.ma.masked_less(make_small_regression()[0], -2)}, "X has masked"),
        ({"X": 1e-170 * make_small_regression()[0]}, "X is too small"),
        ({"y": 1e-170 * make_small_regression()[1]}, "y is too small"),
        ({"y": np.arange(40).astype("datetime64[D]")}, "y holds dates"),
        ({"y": np.ones(39)}, "X and y .* 40 and 39"),
        ({"y": np.full(40, np.nan)}, "y contains NaN"),
        ({"y": ["a"] * 40}, "y must hold"),
        ({"sample_weight": np.ones(3)}, "sample_weight has shape"),
        ({"sample_weight": -np.ones(40)}, "sample_weight has negative"),
        ({"sample_weight": np.zeros(40)}, "sample_weight is all zero"),
    ],
)
def test_bad_data(change, message):
    with pytest.raises(ValueError, match=message):
        ADMMLasso().fit(**dict(zip("Xy", make_small_regression(), strict=True)) | change)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("alpha", value) for value in (-1, np.nan, np.inf, "1", [1])],
        *[("penalty_weights", value) for value in ([1], [-1] * 6, [np.nan] * 6, {"a": 1}, "a")],
        *{
            "l1_ratio": 2,
            "rho": 0,
            "relaxation": 2,
            "tol": -1,
            "max_iter": 0.5,
            "polish": "no",
        }.items(),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        ADMMElasticNet(**{name: value}).fit(*make_small_regression())


def test_a_failed_fit_changes_nothing():
    X, y = make_small_regression()
    model = ADMMLasso(0.1)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :2] * np.nan, y)
    assert_array_equal(model.predict(X), before)


def test_ctrl_c_ends_a_long_fit_cleanly():
    X, y = make_correlated(300, 300)
    ADMMLasso(0.01).fit(X, y)  # so that the interrupt does not land in the compiler
    model, before = ADMMLasso(0.01, tol=0, max_iter=10**9), threadpool_info()
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert not hasattr(model, "n_features_in_")
    assert threadpool_info() == before


def test_fits_in_several_threads_agree_and_restore_blas():
    X, y = make_correlated(2000, 400)
    with ThreadPoolExecutor(4) as pool:
        before, expected = threadpool_info(), ADMMLasso(0.01).fit(X, y).coef_
        for model in pool.map(lambda _: ADMMLasso(0.01).fit(X, y), range(8)):
            assert_allclose(model.coef_, expected, atol=1e-13)
        assert threadpool_info() == before
        with threadpool_limits(1):  # no thread of the pool has kept control of the limit
            assert {library["num_threads"] for library in threadpool_info()} == {1}


def test_another_package_s_blas_does_not_limit_the_threads(tmp_path):
    libraries = ThreadpoolController().select(prefix="libscipy_openblas").lib_controllers
    if not libraries or sys.platform != "linux":
        pytest.skip("This needs the BLAS of a Linux wheel.")
    other = shutil.copy(libraries[0].filepath, tmp_path / "libopenblas.so")
    script = f"""
import ctypes, threadpoolctl
from skadmm.linalg.threads import get_max_thread_count
ctypes.CDLL({str(other)!r})
threadpoolctl.threadpool_limits({{"libscipy_openblas": 2, "libopenblas": 1}})
counts = {{info["prefix"]: info["num_threads"] for info in threadpoolctl.threadpool_info()}}
assert counts["libopenblas"] == 1 and get_max_thread_count() == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_feature_selection_keeps_names(frame):
    X, y = make_small_regression()
    X = frame(dict(zip("abcdef", X.T, strict=True)))
    model = ADMMLasso(0.1, penalty_weights={"a": np.inf}).set_output(transform=frame.__module__[:6])
    selected = model.fit_transform(X, y)
    assert "a" not in selected.columns
    assert list(selected.columns) == list(model.get_feature_names_out())
    assert_array_equal(model.inverse_transform(selected), X.to_numpy() * model.get_support())
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[list("fedcba")])


def test_grid_search_on_memory_maps_in_two_processes():
    X, y = make_correlated(3000, 60)  # large enough that joblib maps it read-only
    grid = {"admmlasso__alpha": [0.01, 1.0], "admmlasso__rho": [0.01, 100]}
    pipeline = make_pipeline(StandardScaler(), ADMMLasso())
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    scores = search.cv_results_["mean_test_score"].reshape(2, 2)
    assert_allclose(scores[:, 0], scores[:, 1], rtol=1e-10)
    assert search.best_params_["admmlasso__alpha"] == 0.01


@pytest.mark.parametrize("model", [ADMMLasso(0.1), ADMMGroupLasso(0.1, groups=10)], ids=str)
def test_a_pickle_is_small_and_names_only_public_classes(model):
    X, y = make_correlated(100, 2000)
    data = pickle.dumps(model.fit(X, y))
    words = [word for _, word, _ in pickletools.genops(data) if isinstance(word, str)]
    assert not [word for word in words if word.startswith(("skadmm.", "sklearn."))]
    assert len(data) < 1.4 * model.coef_.nbytes
    assert_array_equal(pickle.loads(data).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("shape", "dtype", "share"),
    [
        ((100_000, 3), float, 3),
        ((20, 100_000), float, 1),
        ((1500, 5000), np.float32, 0.5),
        ((50_000, 100), float, 0.3),
    ],
)
def test_no_copy_and_no_hidden_square_array(shape, dtype, share):
    X = np.random.default_rng(0).standard_normal(shape, dtype)
    assert measure_peak_memory(ADMMLasso(0.1), X, X[:, :3].sum(axis=1)) < share * X.nbytes


def test_sparse_input_is_never_densified():
    rng = np.random.default_rng(0)
    X = sparse.coo_array((rng.random(200_000), rng.integers(50_000, size=(2, 200_000)))).tocsr()
    y, model = X @ (np.arange(X.shape[1]) < 50), ADMMLasso(1e-3, standardize=True)
    assert measure_peak_memory(model, X, y) < 20 * X.data.nbytes
    assert model.coef_.any()


def measure_peak_memory(model, X, y):
    model.fit(X, y)  # compile first
    tracemalloc.start()
    try:
        model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_works_with_nowhere_to_cache_compiled_code():
    # This locator serves only IPython cells, so Numba finds no directory, as on a read-only system.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    code = "import skadmm.functions as f; assert f.L1().prox([3.0], 1.0) == 2"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "column", [["01", "02"], np.arange(2).astype("datetime64[ms]")], ids=["text", "dates"]
)
def test_text_and_dates_are_refused_by_name(frame, column):
    X = frame({"size": [1.0, 2.0], "when": column})
    if frame is pd.DataFrame and X["when"].dtype == object:
        X = X.convert_dtypes()
    with pytest.raises(ValueError, match=r"'when'.*Encode it"):
        ADMMLasso().fit(X, [1, 2])
