"""Choosing alpha by 5-fold cross-validation, with everyone at their defaults, however accurate."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from sklearn.linear_model import Lasso, LassoCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, scale

import skadmm
from benchmarks import glmnet_process
from benchmarks.datasets import diabetes, gaussian, load, present, spectra
from benchmarks.race import Case, Peer


def lasso_cv(X, y, ours, n_jobs=None):
    return (skadmm.ADMMLassoCV if ours else LassoCV)(n_jobs=n_jobs).fit(X, y)


def grid_search(X, y, ours, n_jobs=None, *, alphas):
    model = skadmm.ADMMLasso() if ours else Lasso()
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    search = GridSearchCV(pipeline, {"model__alpha": alphas}, n_jobs=n_jobs, error_score="raise")
    return search.fit(X, y)


def build(search, dataset, *, parallel=False):
    X, y = dataset()
    select = partial(search, X, y)
    if search is grid_search:
        top = np.abs(scale(X).T @ (y - y.mean())).max() / len(y)
        select = partial(select, alphas=top * np.geomspace(1, 1e-3, 10))
    if parallel:
        serial = Peer("skadmm, n_jobs=1", partial(select, ours=True, n_jobs=1), ranked=False)
        return Case(partial(select, ours=True, n_jobs=2), [serial], time_limit=10.0)
    return Case(partial(select, ours=True), [Peer("sklearn", partial(select, ours=False))])


def build_logistic_search(file):
    """Race cv.glmnet on its default grid for wide data: 100 alphas down to 1% of the largest."""
    X, y = load(file)
    model = skadmm.ADMMLogisticRegression()
    alphas = model.compute_alpha_max(X, y) * np.geomspace(1, 0.01, 100)
    problem = SimpleNamespace(X=X, y=y, alphas=alphas, family="binomial")
    peers = glmnet_process.create_peers(problem, 30.0, is_search=True)
    return Case(partial(skadmm.ADMMPathCV(model, alphas=alphas).fit, X, y), peers, time_limit=30.0)


def build_stability(dataset, n_jobs=None):
    """Race stability selection against whole paths on as many halves, or against one job."""
    X, y = dataset()

    def select_features(n_jobs):
        options = {"n_subsamples": 20, "n_jobs": n_jobs, "random_state": 0}
        return skadmm.ADMMStabilitySelection(skadmm.ADMMLasso(), **options).fit(X, y)

    def solve_paths():
        rng = np.random.default_rng(0)
        for rows in (rng.permutation(len(y))[::2] for _ in range(20)):
            skadmm.ADMMLasso().path(X[rows], y[rows])

    peer = Peer("its paths", solve_paths, ranked=False)
    if n_jobs:
        peer = Peer("skadmm, n_jobs=1", partial(select_features, 1), ranked=False)
    return Case(partial(select_features, n_jobs), [peer])


DATASETS = {
    "small diabetes 442x65": partial(diabetes, 2),
    "tall 10000x200": partial(gaussian, 10_000, 200),
    "wide 200x2000": partial(gaussian, 200, 2_000, informative=20),
    "collinear spectra 200x300": partial(spectra, 200, 300),
}
SEARCHES = {"LassoCV": lasso_cv, "GridSearchCV": grid_search}


def cases(datasets, prefix="", **options):
    return {
        f"{prefix}{kind} {name}": partial(build, search, dataset, **options)
        for kind, search in SEARCHES.items()
        for name, dataset in datasets.items()
    }


CASES = cases(DATASETS) | cases(
    {name: DATASETS[name] for name in ("small diabetes 442x65", "wide 200x2000")},
    prefix="n_jobs=2 ",
    parallel=True,
)
CASES |= {
    f"{prefix}stability {name}": partial(build_stability, DATASETS[name], n_jobs)
    for prefix, n_jobs in (("", None), ("n_jobs=2 ", 2))
    for name in ("tall 10000x200", "wide 200x2000")
}


def data_cases(directory):
    return cases({name: partial(load, file) for name, file in present(directory, "riboflavin")}) | {
        f"logistic PathCV {name}": partial(build_logistic_search, file)
        for name, file in present(directory, "imdb5000_counts")
    }
