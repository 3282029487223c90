"""ADMMConsensus against blocks, rows and memory: ``python -m benchmarks.consensus_scale``."""

import argparse
import time

import dask
import dask.array as da
import numpy as np
from distributed import wait
from sklearn.base import clone

import skadmm
from benchmarks import cluster
from benchmarks.datasets import gaussian
from benchmarks.report import duration, markdown
from skadmm.distributed import ADMMConsensus

N_FEATURES = 100
TRUE_COEF = np.where(np.arange(N_FEATURES) % 5, 0.0, 1.0)
MEMORY_LIMIT = 500e6  # bytes for each worker
# The libraries take two thirds of that, so chunks must be spilled early. Nothing can be freed by
# pausing. A worker that passes the limit is still killed.
SPILLING = {"target": 0.1, "spill": False, "pause": False}


def rounds():
    """Count the rounds, on rows sorted by their target so that the blocks differ."""
    X, y = gaussian(8_000, N_FEATURES, informative=20, group_size=5)
    X, y, counts = X[np.argsort(y)], np.sort(y), (2, 4, 8, 16, 32)
    lines = []
    for estimator, target in [
        (skadmm.ADMMLasso(), y),
        (skadmm.ADMMElasticNet(), y),
        (skadmm.ADMMGroupLasso(groups=5), y),
        (skadmm.ADMMLogisticRegression(), y > np.median(y)),
    ]:
        estimator.set_params(alpha=0.01 * estimator.path(X, target, alphas=1).alphas[0])
        for route, share_gram, polish in [
            ("Gram", True, True),
            ("vectors", False, True),
            ("vectors, no polish", False, False),
        ]:
            model = ADMMConsensus(clone(estimator).set_params(polish=polish), share_gram=share_gram)
            cells = [str(model.set_params(n_blocks=k).fit(X, target).n_rounds_) for k in counts]
            lines.append([type(estimator).__name__, route, *cells])
    return markdown(["rounds", "shares", *(f"{k} blocks" for k in counts)], lines)


def _lazy_data(n_samples, chunk_rows):
    rng = da.random.default_rng(0)
    X = rng.standard_normal((n_samples, N_FEATURES), chunks=(chunk_rows, -1))
    noise = rng.standard_normal(n_samples, chunks=chunk_rows)
    return X, X.map_blocks(np.dot, TRUE_COEF, drop_axis=1, dtype=float) + noise


def _timed_fit(estimator, X, y, share_gram):
    start = time.perf_counter()
    model = ADMMConsensus(estimator, share_gram=share_gram).fit(X, y)
    return model, f"{duration(time.perf_counter() - start)} ({model.n_rounds_} rounds)"


def rows():
    """Time fits of eight chunks that are in the workers' memory already."""
    sizes, lines = (100_000, 1_000_000), {}
    with cluster.start() as client:
        for n_samples in (800, *sizes):  # the first makes the workers import and compile
            X, y = _lazy_data(n_samples, n_samples // 8)
            X, y, labels = client.persist([X, y, y > 0])
            wait([X, y, labels])
            for estimator, target in [
                (skadmm.ADMMLasso(0.01), y),
                (skadmm.ADMMLogisticRegression(0.001), labels),
            ]:
                for route, share_gram in [("Gram", True), ("vectors", False)]:
                    cell = _timed_fit(estimator, X, target, share_gram)[1]
                    lines.setdefault((type(estimator).__name__, route), []).append(cell)
    header = [f"time, {N_FEATURES} columns", "shares", *(f"{n:,} rows" for n in sizes)]
    return markdown(header, [[*case, *cells[1:]] for case, cells in lines.items()])


def memory():
    """Fit twice the workers' combined memory. The time includes making and spilling the data."""
    total, alpha = cluster.N_WORKERS * MEMORY_LIMIT, 0.01
    X, y = _lazy_data(int(2 * total / 8 / N_FEATURES), 20_000)
    expected = (1 - alpha) * TRUE_COEF  # the lasso's limit, as the columns are independent
    with (
        dask.config.set({f"distributed.worker.memory.{key}": SPILLING[key] for key in SPILLING}),
        cluster.start(memory_limit=MEMORY_LIMIT) as client,
    ):
        workers = set(client.nthreads())
        model, seconds = _timed_fit(skadmm.ADMMLasso(alpha), X, y, "auto")
        lost = workers - set(client.nthreads())
    cells = {
        "data": f"{X.nbytes / 1e9:g} GB",
        "workers' memory": f"{total / 1e9:g} GB",
        "time": seconds,
        "relative gap": f"{model.dual_gap_ / model.history_.objective[-1]:.0e}",
        "sampling error": f"{np.abs(model.coef_ - expected).max():.0e}",
        "workers lost": str(len(lost)),
    }
    return markdown([*cells], [[*cells.values()]])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rounds, rows, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        print(parts[name](), end="\n\n", flush=True)
