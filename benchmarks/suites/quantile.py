"""Quantile regression. A case's name ends with the quantile, and alpha over its top value."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.linear_model import QuantileRegressor

import skadmm
from benchmarks.datasets import gaussian, load, present, text
from benchmarks.r_process import Workspace, find_rscript
from benchmarks.race import Case, Peer, Timed, decades

TIMEOUT = 10.0  # seconds


def create_quantreg_peers(X, y, quantile, alpha):
    """Return quantreg's simplex, interior-point and preprocessing methods, or its lasso."""
    if not find_rscript("quantreg") or sparse.issparse(X):
        return []
    workspace = Workspace("quantreg", X=np.column_stack([np.ones(len(y)), X]), y=y)

    def fit(method, tolerance=None):
        options = f", eps = {tolerance}" if tolerance else ""
        if alpha:  # this routine halves lambda
            options += f", lambda = c(0, rep({2 * len(y) * alpha}, {X.shape[1]}))"
        call = f"rq.fit.{method}(X, y, tau = {quantile}{options})"
        solution, seconds = workspace.time_call(call, "model$coefficients", TIMEOUT)
        if solution is None:
            return Timed(None, seconds)
        return Timed((solution[1:], solution[0]), seconds)

    if alpha:
        return [Peer("quantreg lasso", partial(fit, "lasso"), decades(3, 8))]
    peers = [Peer(f"quantreg {name}", partial(fit, name), decades(3, 8)) for name in ("pfn", "fnb")]
    return peers + [Peer("quantreg br", partial(fit, "br"))] * (len(y) <= 20_000)


def build(data, quantile, fraction):
    X, y = data()
    top = skadmm.ADMMQuantileRegressor(quantile=quantile).path(X, y, alphas=1).alphas[0]
    parameters = {"alpha": fraction * top, "quantile": quantile}

    def fit(estimator, **options):
        model = estimator(**parameters, **options).fit(X, y)
        return model.coef_, model.intercept_

    def objective(answer):
        coef, intercept = answer
        residuals = y - X @ coef - intercept
        loss = np.mean((quantile - (residuals < 0)) * residuals)
        return loss + parameters["alpha"] * np.abs(coef).sum()

    peers = [
        Peer(f"scikit-learn {solver}", partial(fit, QuantileRegressor, solver=solver))
        for solver in ("highs", "highs-ipm")
        if len(y) <= 5_000  # beyond, it takes many seconds and cannot be stopped
    ] + create_quantreg_peers(X, y, quantile, parameters["alpha"])
    return Case(partial(fit, skadmm.ADMMQuantileRegressor), peers, objective, time_limit=TIMEOUT)


def tied(n_samples, n_features):
    X, y = gaussian(n_samples, n_features, informative=3)
    return X.round(), y.round()


CASES = {
    "small 200x10, 0.5, 0": partial(build, partial(gaussian, 200, 10), 0.5, 0),
    "small 1000x5, 0.25, 0": partial(build, partial(gaussian, 1_000, 5), 0.25, 0),
    "medium 3000x30, 0.75, 0": partial(build, partial(gaussian, 3_000, 30), 0.75, 0),
    "tall 100000x20, 0.9, 0": partial(build, partial(gaussian, 100_000, 20), 0.9, 0),
    "tall 1000000x10, 0.5, 0": partial(build, partial(gaussian, 1_000_000, 10), 0.5, 0),
    "tall 10000x50, 0.5, 0": partial(build, partial(gaussian, 10_000, 50), 0.5, 0),
    "tall 10000x50, 0.9, 0.05": partial(build, partial(gaussian, 10_000, 50), 0.9, 0.05),
    "collinear 2000x100, 0.25, 0.01": partial(
        build, partial(gaussian, 2_000, 100, 0.999), 0.25, 0.01
    ),
    "tied 5000x10, 0.5, 0": partial(build, partial(tied, 5_000, 10), 0.5, 0),
    "wide 200x2000, 0.5, 0.2": partial(build, partial(gaussian, 200, 2_000), 0.5, 0.2),
    "text 2000x10000, 0.5, 0.1": partial(build, partial(text, 2_000, 10_000), 0.5, 0.1),
}


def data_cases(directory):
    return {
        f"{name}, 0.75, 0": partial(build, partial(load, file, standardize=False), 0.75, 0)
        for name, file in present(directory, "engel", "barro", "abalone")
    }
