"""The graphical lasso of a correlation matrix. A case's name ends with alpha.

The ranked peer is scikit-learn. glassoFast has rows of its own.
"""

from functools import partial

import numpy as np
from sklearn.covariance import GraphicalLasso, GraphicalLassoCV
from sklearn.covariance._graph_lasso import graphical_lasso_path
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import skadmm
from benchmarks.datasets import gaussian, load, present
from benchmarks.r_process import Workspace, find_rscript
from benchmarks.race import Case, Peer, decades

TIMEOUT = 10.0  # seconds


def draw_chain(n_samples, n_features):
    return gaussian(n_samples, n_features, 0.6, informative=1)[0]


def draw_graph(n_samples, n_features, degree=4):
    """Return Gaussian samples whose precision is a random graph of this mean degree."""
    rng, shape = np.random.default_rng(1), (n_features, n_features)
    edges = rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape)
    precision = np.triu(edges * (rng.random(shape) < degree / n_features), 1)
    precision += precision.T
    precision += (0.2 - np.linalg.eigvalsh(precision)[0]) * np.eye(n_features)
    noise = rng.standard_normal((n_samples, n_features))
    return noise @ np.linalg.inv(np.linalg.cholesky(precision))


def draw_returns(n_samples, n_features):
    """Return a market factor, one of ten sector factors and noise, like the returns of stocks."""
    rng = np.random.default_rng(1)
    market = rng.standard_normal((n_samples, 1)) * rng.uniform(0.3, 1, n_features)
    sectors = rng.standard_normal((n_samples, 10))[:, rng.integers(10, size=n_features)]
    return market + 0.7 * sectors + rng.standard_normal((n_samples, n_features))


def load_variable_genes(file, count):
    X = load(file, standardize=False)[0]
    return X[:, np.argsort(-X.var(axis=0))[:count]]


def compute_objectives(S, alphas, precisions):
    """Return ``exp(objective / n_features)``, whose relative error is what `tol` bounds."""
    objectives = []
    for alpha, precision in zip(alphas, np.reshape(precisions, (-1, *S.shape)), strict=True):
        precision = (precision + precision.T) / 2
        try:
            log_det = 2 * np.log(np.linalg.cholesky(precision).diagonal()).sum()
        except np.linalg.LinAlgError:  # a tighter tolerance may still succeed
            objectives.append(1e300)
            continue
        penalty = alpha * (np.abs(precision).sum() - precision.trace())
        objectives.append(np.exp(min((np.vdot(S, precision) - log_det + penalty) / len(S), 600)))
    return objectives


def create_glassofast_peers(S, alphas):
    """Return glassoFast, warm-started along `alphas`; nothing without R."""
    if not find_rscript("glassoFast"):
        return []
    workspace = Workspace("glassoFast", S=S, mask=1 - np.eye(len(S)), alphas=alphas)

    def fit(tolerance):
        arguments = f"S, alpha * mask, thr = {tolerance}"
        step = f'glassoFast({arguments}, start = "warm", w.init = last$w, wi.init = last$wi)'
        call = (
            f"Reduce(function(last, alpha) if (is.null(last)) glassoFast({arguments}) else {step}, "
            "alphas, NULL, accumulate = TRUE)"
        )
        return workspace.time_call(call, 'unlist(lapply(model, "[[", "wi"))', TIMEOUT)

    return [Peer("glassoFast", fit, decades(1, 8), partial(fit, 1.0), ranked=False)]


def build_fit(create_data, shape, alpha):
    S = np.corrcoef(create_data(*shape), rowvar=False)
    S = (S + S.T) / 2

    def fit(estimator, **options):
        return estimator(alpha, covariance="precomputed", **options).fit(S).precision_

    def fit_reference(tolerance):
        return fit(GraphicalLasso, tol=tolerance * len(S), enet_tol=tolerance / 10, max_iter=500)

    peers = [Peer("scikit-learn", fit_reference, decades(3, 9), killable=True)]
    peers += create_glassofast_peers(S, [alpha])
    objective = partial(compute_objectives, S, [alpha])
    return Case(partial(fit, skadmm.ADMMGraphicalLasso), peers, objective, TIMEOUT)


def build_path(create_data, shape):
    X = scale(create_data(*shape))
    S, alphas = X.T @ X / len(X), np.geomspace(0.6, 0.05, 20)

    def fit_reference(tolerance):
        options = {"tol": tolerance * len(S), "enet_tol": tolerance / 10, "max_iter": 500}
        return graphical_lasso_path(X, alphas, **options)[1]

    peers = [Peer("scikit-learn", fit_reference, decades(3, 9), killable=True)]
    return Case(
        lambda: skadmm.ADMMGraphicalLasso().path(X, alphas=alphas).precisions,
        peers + create_glassofast_peers(S, alphas),
        partial(compute_objectives, S, alphas),
        TIMEOUT,
    )


def build_search(create_data, shape):
    """Race the searches at their defaults, where scikit-learn stops a fold's fit at 10 sweeps."""
    X = scale(create_data(*shape))
    peers = [Peer("scikit-learn", partial(GraphicalLassoCV().fit, X))]
    return Case(partial(skadmm.ADMMGraphicalLassoCV().fit, X), peers, time_limit=TIMEOUT)


FITS = [  # at each size, from a sparse graph to a dense one
    ("chain", draw_chain, (100, 30), 0.2),
    ("breast cancer", lambda *_: load_breast_cancer().data, (569, 30), 0.1),
    ("graph", draw_graph, (100, 30), 0.05),
    ("graph", draw_graph, (300, 100), 0.1),
    ("returns", draw_returns, (500, 100), 0.1),
    ("wide", draw_graph, (40, 100), 0.05),
    ("wide", draw_graph, (40, 100), 0.01),
    ("graph", draw_graph, (600, 300), 0.15),
    ("returns", draw_returns, (1000, 300), 0.3),
    ("graph", draw_graph, (600, 300), 0.02),
    ("returns", draw_returns, (1000, 300), 0.01),
    ("wide", draw_graph, (250, 1000), 0.3),
    ("chain", draw_chain, (2000, 1000), 0.3),
    ("graph", draw_graph, (2000, 1000), 0.08),
    ("graph", draw_graph, (2000, 1000), 0.02),
]
CASES = {
    f"{name} {shape[0]}x{shape[1]}, {alpha}": partial(build_fit, create_data, shape, alpha)
    for name, create_data, shape, alpha in FITS
} | {
    "path of 20, graph 300x100": partial(build_path, draw_graph, (300, 100)),
    "search, graph 200x50": partial(build_search, draw_graph, (200, 50)),
}


def data_cases(directory):
    options = {"riboflavin": (100, 0.3), "khan2001_srbct": (200, 0.2), "colon_alon": (500, 0.7)}
    return {
        f"{name} {count} genes, {alpha}": partial(
            build_fit, load_variable_genes, (file, count), alpha
        )
        for name, file in present(directory, *options)
        for count, alpha in [options[name]]
    }
