"""The multi-task lasso. A case's name ends with alpha as a fraction of its top value."""

from functools import partial

import numpy as np
import skglm
from celer.homotopy import mtl_path
from sklearn import linear_model
from sklearn.preprocessing import scale

import skadmm
from benchmarks.datasets import gaussian, present, text
from benchmarks.race import Case, Peer, decades
from benchmarks.regression import TOLERANCES, UNLIMITED


def build(dataset, fraction):
    X, Y = dataset()
    alpha = fraction * np.linalg.norm(X.T @ (Y - Y.mean(axis=0)), axis=1).max() / len(Y)

    def fit(estimator):
        return estimator.fit(X, Y).coef_, estimator.intercept_

    def objective(answer):
        coef, intercept = answer
        loss = np.sum((Y - X @ coef.T - intercept) ** 2) / (2 * len(Y))
        return loss + alpha * np.linalg.norm(coef, axis=0).sum()

    def by_sklearn(tol):
        return fit(linear_model.MultiTaskLasso(alpha, tol=tol, max_iter=UNLIMITED))

    def by_celer(tol):  # its estimator does not run on current scikit-learn, but its solver does
        X_mean, Y_mean = X.mean(axis=0), Y.mean(axis=0)
        centred = np.subtract(X, X_mean, order="F"), np.subtract(Y, Y_mean, order="F")
        coef = mtl_path(*centred, alphas=[alpha], tol=tol, max_iter=1000)[1][:, :, 0]
        return coef, Y_mean - coef @ X_mean

    def by_skglm(tol, max_iter=1000, **settings):  # its tolerance is absolute, on the gradient
        return fit(skglm.MultiTaskLasso(alpha, tol=tol * alpha, max_iter=max_iter, **settings))

    warm_up = partial(by_skglm, 0.0, max_iter=2, max_epochs=12)
    peers = [
        Peer("skglm", by_skglm, decades(0, 12), warm_up, killable=True),
        Peer("sklearn", by_sklearn, TOLERANCES, killable=True),
    ]
    if isinstance(X, np.ndarray):
        peers.append(Peer("celer", by_celer, TOLERANCES, killable=True))
    return Case(lambda: fit(skadmm.ADMMMultiTaskLasso(alpha)), peers, objective, time_limit=2.0)


def with_tasks(X, n_tasks, n_informative):
    """Return X and noisy targets that all depend on the same columns."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(X.shape[1])[:n_informative]
    clean = X[:, chosen] @ rng.standard_normal((n_informative, n_tasks))
    return X, 1 + clean + clean.std(axis=0) / 3 * rng.standard_normal(clean.shape)


def dense(n_samples, n_features, n_tasks, correlation=0.5):
    return with_tasks(gaussian(n_samples, n_features, correlation)[0], n_tasks, 30)


def documents(n_documents, n_terms, n_tasks):
    return with_tasks(text(n_documents, n_terms)[0].tocsc(), n_tasks, n_terms // 20)


def from_file(file):
    with np.load(file) as arrays:
        return scale(arrays["X"].astype(float)), arrays["Y"].astype(float)


CASES = {
    "small 200x100 by 5, 0.05": partial(build, partial(dense, 200, 100, 5), 0.05),
    "tall 10000x300 by 10, 0.01": partial(build, partial(dense, 10_000, 300, 10), 0.01),
    "wide 300x5000 by 20, 0.2": partial(build, partial(dense, 300, 5_000, 20), 0.2),
    "wide 300x5000 by 20, 0.03": partial(build, partial(dense, 300, 5_000, 20), 0.03),
    "many tasks 200x2000 by 100, 0.1": partial(build, partial(dense, 200, 2_000, 100), 0.1),
    "collinear 500x1000 by 5, 0.01": partial(build, partial(dense, 500, 1_000, 5, 0.99), 0.01),
    "text 5000x20000 by 5, 0.05": partial(build, partial(documents, 5_000, 20_000, 5), 0.05),
}


def data_cases(directory):
    return {
        f"{name}, 0.01": partial(build, partial(from_file, file), 0.01)
        for name, file in present(directory, "tecator_meats")
    }
