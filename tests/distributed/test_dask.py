"""ADMMConsensus on a real cluster of worker processes."""

import os
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import sparse as pydata_sparse
from distributed import Client, KilledWorker, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import skadmm
from skadmm import ADMMElasticNet, ADMMGroupLasso, ADMMLasso, ADMMLogisticRegression
from skadmm.distributed import ADMMConsensus
from skadmm.distributed.chunks import align_chunks
from skadmm.distributed.cluster import ClusterSites

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 6))
y = X @ (2, -3, 0, 0, 1, 0) + 5 + rng.normal(size=400)
X, y = X[np.argsort(y)], np.sort(y)
labels = np.where(y + rng.normal(size=400) > 6, "yes", "no")
weights = rng.integers(3, size=400).astype(float)
UNEVEN_CHUNKS = (150, 0, 1, 249)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=2, processes=True, **options) as cluster,
    ):
        yield cluster


def get_stored_keys(client):
    return {key for keys in client.has_what().values() for key in keys}


def wait_until(condition):
    """Poll `condition` until a timeout, because workers process messages asynchronously."""
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_cluster_empty(client):
    n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return not n_tasks and not any(client.run(lambda dask_worker: len(dask_worker.data)).values())


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        assert wait_until(lambda: is_cluster_empty(client))
        yield client


def patch_before_round(monkeypatch, round_index, action):
    run_round = ClusterSites.run_round

    def run_patched_round(sites, requests):
        if sites.n_rounds == round_index:
            action()
        return run_round(sites, requests)

    monkeypatch.setattr(ClusterSites, "run_round", run_patched_round)


def assert_same_model(model, reference):
    assert_allclose(model.coef_, reference.coef_, atol=1e-5, strict=True)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "share_gram", "convert"),
    [
        (ADMMLasso(0.1), False, np.asarray),
        (ADMMElasticNet(0.1), True, sparse.csr_matrix),
        (ADMMGroupLasso(0.1, groups=2), True, np.asarray),
        (ADMMLogisticRegression(), False, sparse.csr_matrix),
        (ADMMLogisticRegression(), True, np.asarray),
    ],
)
def test_sorted_uneven_and_empty_chunks(client, estimator, share_gram, convert):
    target = labels if isinstance(estimator, ADMMLogisticRegression) else y
    # X is also chunked by columns, y is chunked differently, and the weights are in memory.
    data = (
        da.from_array(X, (UNEVEN_CHUNKS, 4)).map_blocks(convert),
        da.from_array(target, 170),
        weights,
    )
    model = ADMMConsensus(estimator, share_gram=share_gram).fit(*data)
    assert wait_until(lambda: is_cluster_empty(client))
    reference = clone(estimator).fit(X, target, weights)
    assert_same_model(model, reference)
    assert model.score(*data) == pytest.approx(reference.score(X, target, weights))


def test_chunks_of_unknown_size(client):
    row_mask = da.from_array(y, 100) > y[120]
    lazy_X, lazy_y = da.from_array(X, (100, -1))[row_mask], da.from_array(y, 100)[row_mask]
    for target in (lazy_y, y[121:]):
        model = ADMMConsensus(ADMMLasso(0.1)).fit(lazy_X, target)
        assert_same_model(model, ADMMLasso(0.1).fit(X[121:], y[121:]))
    assert_allclose(model.predict(lazy_X).compute(), model.predict(X[121:]))
    with pytest.raises(ValueError, match="inconsistent numbers of samples: 279 and 400"):
        model.fit(lazy_X, y)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_data_frames_from_files(client, tmp_path, kind):
    names = list("abcdef")
    frame = pd.DataFrame(X, columns=names).assign(f=np.arange(400) % 3, label=labels, w=weights)
    for part, rows in enumerate([frame[:90], frame[90:300], frame[300:]]):
        getattr(rows, f"to_{kind}")(tmp_path / f"{part}.{kind}", index=False)
    lazy = getattr(dd, f"read_{kind}")(tmp_path / f"*.{kind}")
    estimator = ADMMLogisticRegression(penalty_weights={"e": np.inf})
    model = ADMMConsensus(estimator).fit(lazy[names], lazy["label"], lazy["w"])
    reference = estimator.fit(frame[names], labels, weights)
    assert_same_model(model, reference)
    assert_array_equal(model.predict(lazy[names]).compute(), reference.predict(frame[names]))
    assert_array_equal(model.transform(lazy[names]).columns, reference.get_feature_names_out())
    for method in (model.predict, model.transform):
        with pytest.raises(ValueError, match="feature names should match"):
            method(lazy[names[::-1]])


def test_predictions_are_lazy(client):
    model = ADMMConsensus(ADMMLogisticRegression()).fit(X, labels)
    unreadable = da.from_delayed(dask.delayed(divmod)(1, 0), (10, 6), float)
    assert model.predict_proba(unreadable).shape == (10, 2)
    for method in ("predict", "predict_proba", "decision_function", "transform"):
        lazy = getattr(model, method)(da.from_array(X, (UNEVEN_CHUNKS, -1)))
        expected = getattr(model, method)(X)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        compare = assert_array_equal if method == "predict" else assert_allclose
        compare(lazy.compute(), expected)


@pytest.mark.parametrize("convert", [da.from_array, dd.from_array])
def test_rows_stay_on_their_worker_while_another_is_idle(client, convert):
    busy, idle = client.nthreads()
    data = [client.persist(convert(array, 50), workers=[busy]) for array in (X, y)]
    wait(data)
    before = get_stored_keys(client)

    def get_activity_counts(dask_worker):
        return dask_worker.state.transfer_incoming_count_total, dask_worker.state.executed_count

    initial_counts = client.run(get_activity_counts)[idle]
    model = ADMMConsensus(ADMMLasso(0.1), share_gram=False).fit(*data)
    assert_same_model(model, ADMMLasso(0.1).fit(X, y))
    assert client.run(get_activity_counts)[idle] == initial_counts
    assert wait_until(lambda: get_stored_keys(client) == before)  # the user's own chunks remain
    assert_array_equal(data[0].compute(), X)


def test_failures_name_the_chunk_and_release_all_futures(client, monkeypatch):
    model, X_with_nan = ADMMConsensus(ADMMLasso(0.1), share_gram=False), X.copy()
    X_with_nan[250, 3] = np.nan
    lazy_X, lazy_y = da.from_array(X, (100, -1)), da.from_array(y, 100)
    unreadable = da.from_delayed(dask.delayed(divmod)(1, 0), (400, 6), float)
    patch_before_round(monkeypatch, 4, lambda: signal.raise_signal(signal.SIGINT))
    for features, kind, message in [
        (da.from_array(X_with_nan, (100, -1)), ValueError, "In chunk 2: Input X contains NaN"),
        (unreadable, ZeroDivisionError, "while computing chunk 0"),
        (lazy_X, KeyboardInterrupt, None),
    ]:
        with pytest.raises(kind, match=message) as caught:
            model.fit(features, lazy_y)
        assert wait_until(lambda: is_cluster_empty(client)), caught  # though the traceback is alive
        assert not hasattr(model, "estimator_")


def test_grid_search_on_dask_arrays(client):
    grid = {"estimator__alpha": [0.01, 5.0]}
    search = GridSearchCV(ADMMConsensus(ADMMLasso()), grid, cv=2, error_score="raise")
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    for backend in ("sequential", "dask"):  # the second fits from inside the workers' own tasks
        with joblib.parallel_config(backend=backend):
            search.fit(da.from_array(X, (200, -1)), da.from_array(y, 200))
        assert_allclose(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("kind", ["GridSearchCV", "ADMMPathCV"])
def test_searches_spread_over_the_cluster_through_joblib(client, kind):
    def count_executed_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    if kind == "GridSearchCV":
        search = GridSearchCV(ADMMLasso(), {"alpha": [0.01, 0.1, 1.0]}, n_jobs=-1)
    else:
        search = skadmm.ADMMPathCV(ADMMLasso(), alphas=10, n_jobs=-1)
    before = count_executed_tasks()
    with joblib.parallel_config(backend="dask"):
        search.fit(X, y)
    assert count_executed_tasks() > before
    serial = clone(search).set_params(n_jobs=1).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert_same_model(search.best_estimator_, serial.best_estimator_)


def test_dask_input_without_a_client():
    model = ADMMConsensus(ADMMLasso(0.1)).fit(da.from_array(X, (UNEVEN_CHUNKS, -1)), y)
    assert_same_model(model, ADMMLasso(0.1).fit(X, y))


COLUMNS = list("abcdef")


@pytest.fixture(params=["no client", "client"])
def any_scheduler(request):
    if request.param == "client":
        request.getfixturevalue("client")


@pytest.fixture(scope="module")
def parquet_directory(tmp_path_factory):
    directory, ids = tmp_path_factory.mktemp("tables"), np.arange(400)
    features = pd.DataFrame(X, columns=COLUMNS).assign(id=ids, key=ids % 7)
    targets = pd.DataFrame({"id": ids, "y": y, "w": weights}).sample(frac=1, random_state=0)
    dd.from_pandas(features, 4).to_parquet(directory / "features")
    dd.from_pandas(targets, 4, sort=False).to_parquet(directory / "targets")
    return directory


def read_merged(directory):
    return dd.read_parquet(directory / "features").merge(dd.read_parquet(directory / "targets"))


def permute_rows(rows):
    """Unseeded on purpose: each evaluation gives another order. No result may depend on it."""
    return rows.take(np.random.default_rng().permutation(len(rows)), axis=0)


@pytest.mark.usefixtures("any_scheduler")
@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("key"),
        lambda frame: frame[frame.w >= 0].drop_duplicates("id"),
        lambda frame: frame.map_partitions(permute_rows),
    ],
    ids=["merge", "set_index", "drop_duplicates", "map_partitions"],
)
def test_shuffled_frames_pair_rows_with_their_targets(parquet_directory, reorder):
    frame = reorder(read_merged(parquet_directory))
    data = frame[COLUMNS].fillna(0), frame.y, frame.w.abs()
    model, reference = ADMMConsensus(ADMMLasso(0.1)).fit(*data), ADMMLasso(0.1).fit(X, y, weights)
    assert_same_model(model, reference)
    assert model.score(*data) == pytest.approx(reference.score(X, y, weights))
    result = frame.assign(prediction=model.predict(frame[COLUMNS]))[["id", "prediction"]].compute()
    assert_allclose(result.prediction, reference.predict(X)[result.id], atol=1e-5)


def test_arrays_share_a_nondeterministic_ancestor():
    rows = da.from_array(np.column_stack([X, y]), (100, -1)).map_blocks(permute_rows, dtype=float)
    model = ADMMConsensus(ADMMLasso(0.1)).fit(rows[:, :-1], rows[:, -1])
    assert_same_model(model, ADMMLasso(0.1).fit(X, y))


@pytest.mark.usefixtures("any_scheduler")
def test_inputs_that_do_not_share_a_shuffle_are_rejected_until_persisted(parquet_directory):
    model, frame = ADMMConsensus(ADMMLasso(0.1)), read_merged(parquet_directory)
    for select_data in [
        lambda frame: (frame[COLUMNS], frame.y.compute()),
        lambda frame: (frame[COLUMNS], frame.y.to_dask_array()),
        lambda frame: (frame[COLUMNS].to_dask_array(), frame.y.to_dask_array()),
    ]:
        with pytest.raises(ValueError, match=r"Cannot pair the rows of X and y.*persist"):
            model.fit(*select_data(frame))
        assert_same_model(model.fit(*select_data(frame.persist())), ADMMLasso(0.1).fit(X, y))


@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series])
def test_a_block_contains_only_its_own_in_memory_targets_and_weights(convert):
    blocks = align_chunks(da.from_array(X, (UNEVEN_CHUNKS, -1)), convert(y), convert(weights))
    row_indices = np.split(np.arange(400), np.cumsum(UNEVEN_CHUNKS)[:-1])
    for (chunk, *values), rows in zip(blocks, row_indices, strict=True):
        assert_array_equal(chunk.compute(), X[rows])
        assert not any(map(dask.is_dask_collection, values))  # no task holds the whole array
        assert_array_equal(values, [y[rows], weights[rows]])


@pytest.mark.parametrize("name", ["y", "sample_weight"])
@pytest.mark.parametrize("chunks", [None, 100, 170])
def test_masked_values_are_rejected(name, chunks):
    masked = np.ma.masked_where(np.arange(400) == 250, y**2)
    arguments = {"y": y, name: da.from_array(masked, chunks, asarray=False) if chunks else masked}
    with pytest.raises(ValueError, match=f"In chunk 2: {name} has masked entries"):
        ADMMConsensus(ADMMLasso()).fit(da.from_array(X, (100, -1)), **arguments)


@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[s]", "str"])
def test_dates_and_text_are_rejected(dtype):
    model, values = ADMMConsensus(ADMMLasso()), pd.Series(np.arange(400)).astype(dtype)
    frame = dd.from_pandas(pd.DataFrame(X, columns=COLUMNS).assign(t=values), 4)
    for data in [
        (frame, y),
        (frame[COLUMNS], frame.t),
        (frame[COLUMNS], frame.t.repartition(npartitions=3)),
        (frame[COLUMNS], values),
        (frame[COLUMNS], values.tolist()),
        (frame[COLUMNS], y, values),
    ]:
        with pytest.raises(ValueError, match=r"In chunk 0: .* must be numeric"):
            model.fit(*data)


def test_chunks_from_the_sparse_package():
    lazy_X = da.from_array(pydata_sparse.COO.from_numpy(X), (100, -1))
    model, reference = ADMMConsensus(ADMMLasso(0.1)).fit(lazy_X, y), ADMMLasso(0.1).fit(X, y)
    assert_same_model(model, reference)
    assert_allclose(model.predict(lazy_X).compute(), reference.predict(X), atol=1e-5)
    assert_array_equal(model.transform(lazy_X).compute().todense(), reference.transform(X))


@pytest.mark.parametrize("lazy_X", [da.from_array(X, 100), dd.from_pandas(pd.DataFrame(X), 4)])
def test_pandas_output_stays_lazy(lazy_X):
    model = ADMMConsensus(ADMMLasso(0.1)).set_output(transform="pandas")
    for lazy in (model.fit_transform(lazy_X, y), model.transform(lazy_X)):
        assert isinstance(lazy, dd.DataFrame)
        assert_array_equal(lazy.columns, model.get_feature_names_out())
        assert_array_equal(lazy.compute(), X[:, model.get_support()])
    assert all(isinstance(site, pd.DataFrame) for site in model.transform([X[:9], X[9:]]))


def test_a_list_of_dask_sites_names_the_site_and_chunk():
    sites = [da.from_array(X[:200], (100, -1)), da.from_array(X[200:], (199, -1))]
    with pytest.raises(ValueError, match="In site 1, chunk 1: the size of the site"):
        ADMMConsensus(ADMMLasso()).fit(sites, np.split(y, 2))


@pytest.mark.parametrize("stage", ["computing", "processing"])
def test_a_chunk_that_kills_every_worker_is_named(client, stage):
    class FatalChunk:
        @property
        def shape(self):
            os._exit(1)

    chunks = [dask.delayed(np.copy)(part) for part in np.split(X, 4)]
    chunks[2] = dask.delayed(FatalChunk if stage == "processing" else lambda: os._exit(1))()
    lazy_X = da.concatenate([da.from_delayed(chunk, (100, 6), float) for chunk in chunks])
    with pytest.raises((KilledWorker, RuntimeError), match=f"while {stage} chunk 2"):
        ADMMConsensus(ADMMLasso()).fit(lazy_X, y)
    assert wait_until(lambda: is_cluster_empty(client))


@pytest.mark.parametrize("round_index", [1, 5], ids=["moments round", "solver round"])
def test_a_killed_worker_does_not_change_the_result(client, monkeypatch, round_index):
    killed = []

    def kill_busiest_worker():
        keys_by_worker = client.has_what()
        killed.append(max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker])))
        os.kill(client.run(os.getpid)[killed[0]], signal.SIGKILL)

    patch_before_round(monkeypatch, round_index, kill_busiest_worker)
    model = ADMMConsensus(ADMMLogisticRegression(), share_gram=False)
    model.fit(da.from_array(X, (100, -1)), da.from_array(labels, 100))
    assert killed[0] not in client.nthreads()
    assert_same_model(model, ADMMLogisticRegression().fit(X, labels))
    assert wait_until(lambda: is_cluster_empty(client))
