"""ADMMConsensus against dask-glm's ADMM, on the same cluster and the same chunks.

dask-glm standardises the columns and penalises the intercept, so the data is scaled and there
is no intercept. Its default rho ignores the number of rows, so it is given a tuned one.
"""

import atexit
from functools import cache, partial

import numpy as np
from sklearn.preprocessing import scale

import skadmm
from benchmarks.datasets import gaussian
from benchmarks.race import Case, Peer
from skadmm.distributed import ADMMConsensus

TOLERANCES = 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5


@cache
def client():
    from benchmarks import cluster

    started = cluster.start()
    atexit.register(started.close)
    return started


def build(model, n_samples, n_features, n_chunks, share_gram):
    import dask.array as da
    from dask_glm import algorithms, families
    from distributed import wait

    is_logistic = model == "logistic"
    X, y = gaussian(n_samples, n_features, informative=n_features // 5)
    X, y = scale(X), scale(y)
    if is_logistic:
        y = (y > 0).astype(float)
    alpha = 0.01 * np.abs(X.T @ (y - y.mean())).max() / n_samples
    rows = n_samples // n_chunks

    def spread(array):
        futures = client().scatter(np.split(array, n_chunks), hash=False)
        shape = rows, *array.shape[1:]
        return da.concatenate([da.from_delayed(part, shape, float) for part in futures]).persist()

    chunks = spread(X), spread(y)
    wait(chunks)

    def ours():
        kind = skadmm.ADMMLogisticRegression if is_logistic else skadmm.ADMMLasso
        model = ADMMConsensus(kind(alpha, fit_intercept=False), share_gram=share_gram)
        return model.fit(*chunks).coef_.ravel()

    def dask_glm(tol):
        # Its losses are sums, and its squares are not halved.
        family, factor = (families.Logistic, 1) if is_logistic else (families.Normal, 2)
        return algorithms.admm(
            *chunks,
            family=family,
            lamduh=factor * n_samples * alpha,
            rho=rows * (0.03 if is_logistic else 2.0),
            abstol=0.0,
            reltol=tol,
            normalize=False,
        )

    def objective(coef):
        scores = X @ coef
        losses = np.logaddexp(0, scores) - y * scores if is_logistic else (y - scores) ** 2 / 2
        return losses.mean() + alpha * np.abs(coef).sum()

    return Case(ours, [Peer("dask-glm", dask_glm, TOLERANCES)], objective, time_limit=8.0)


CASES = {
    f"{model} 100000x100, 8 chunks{route}": partial(build, model, 100_000, 100, 8, share_gram)
    for model in ("least squares", "logistic")
    for route, share_gram in [("", "auto"), (", vectors only", False)]
}
