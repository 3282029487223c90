"""SLOPE and MCP, and the hinge and Huber losses with a ridge.

The name of a SLOPE or MCP case ends with alpha over the lasso's alpha_max, and that of a ridge
case with alpha.
"""

from functools import partial

import numpy as np
import rehline
import skglm
import sortedl1
from scipy import special, stats
from sklearn.svm import LinearSVC

import skadmm
from benchmarks.datasets import gaussian
from benchmarks.race import Case, Peer, decades
from benchmarks.regression import UNLIMITED, Regression, fit
from skadmm import penalties

MCP_GAMMA = 3.0
REHLINE_LOSSES = {"hinge": "svm", "squared_hinge": "squared SVM", "huber": "huber"}


def create_case(problem, penalty, compute_penalty, peer, **options):
    def compute_objective(solution):
        coef, intercept = solution
        return np.mean((problem.y - problem.X @ coef - intercept) ** 2) / 2 + compute_penalty(coef)

    model = skadmm.ADMMRegressor(problem.alpha, penalty=penalty)
    return Case(partial(fit, model, problem), [peer], compute_objective, **options)


def fit_peer(model, problem):
    return model.fit(problem.X, problem.y).coef_, model.intercept_


def build_slope(shape, fraction):
    problem = Regression(*gaussian(*shape), fraction)
    weights = stats.norm.isf(0.1 * np.arange(1, shape[1] + 1) / (2 * shape[1]))
    weights /= weights[0]

    def fit_sortedl1(tol):
        return fit_peer(sortedl1.Slope(weights, problem.alpha, tol=tol), problem)

    return create_case(
        problem,
        penalties.SlopePenalty(weights=weights),
        lambda coef: problem.alpha * np.sort(np.abs(coef))[::-1] @ weights,
        Peer("sortedl1", fit_sortedl1, decades(2, 10)),
    )


def build_mcp(shape, fraction):
    problem = Regression(*gaussian(*shape), fraction)
    alpha = problem.alpha

    def compute_penalty(coef):
        magnitudes = np.minimum(np.abs(coef), MCP_GAMMA * alpha)
        return np.sum(alpha * magnitudes - magnitudes**2 / (2 * MCP_GAMMA))

    def fit_skglm(tol, **settings):  # its tolerance is absolute, on the gradient
        return fit_peer(skglm.MCPRegression(alpha, MCP_GAMMA, tol=tol * alpha, **settings), problem)

    warm_up = partial(fit_skglm, 0.0, max_iter=5, max_epochs=20)
    peer = Peer("skglm", fit_skglm, decades(0, 9), warm_up, killable=True)
    penalty = penalties.MCPPenalty(gamma=MCP_GAMMA)
    return create_case(problem, penalty, compute_penalty, peer, match_ours=True)


def build_ridge(loss, shape, alpha):
    """There is no intercept, because the peers would penalise it."""
    X, y = gaussian(*shape)
    y = y - y.mean() if loss == "huber" else np.sign(y - np.median(y))
    settings = {"C": 1 / (alpha * len(y)), "max_iter": UNLIMITED}

    def compute_objective(coef):
        predictor = X @ coef.ravel()
        losses = np.maximum(1 - y * predictor, 0) ** (1 if loss == "hinge" else 2)
        losses = special.huber(1.0, y - predictor) if loss == "huber" else losses
        return losses.mean() + alpha / 2 * np.sum(coef**2)

    def fit_rehline(tol):
        description = {"name": REHLINE_LOSSES[loss]} | ({"tau": 1.0} if loss == "huber" else {})
        return rehline.plqERM_Ridge(description, tol=tol, **settings).fit(X, y).coef_

    def fit_liblinear(tol, dual):
        model = LinearSVC(loss=loss, dual=dual, tol=tol, fit_intercept=False, **settings)
        return model.fit(X, y).coef_

    peers = [Peer("rehline", fit_rehline, decades(1, 9), killable=True)]
    for dual in {"hinge": [True], "squared_hinge": [True, False], "huber": []}[loss]:
        name = "LinearSVC-dual" if dual else "LinearSVC-primal"
        peers.append(Peer(name, partial(fit_liblinear, dual=dual), decades(1, 9), killable=True))
    estimator = skadmm.ADMMRegressor if loss == "huber" else skadmm.ADMMClassifier
    model = estimator(alpha, loss=loss, penalty=penalties.L2Penalty(), fit_intercept=False)
    return Case(lambda: model.fit(X, y).coef_, peers, compute_objective, time_limit=2.0)


# (n_samples, n_features, correlation) with alpha
SPARSE_SHAPES = {
    "small 200x100": ((200, 100), 0.1),
    "tall 10000x200": ((10_000, 200), 0.01),
    "wide 300x5000": ((300, 5_000), 0.1),
    "collinear 1000x500": ((1_000, 500, 0.95), 0.02),
}
RIDGE_SHAPES = {
    "small 500x20": ((500, 20), 0.01),
    "tall 20000x100": ((20_000, 100), 0.001),
    "wide 300x3000": ((300, 3_000), 0.1),
}

CASES = {
    f"{model} {name}, {alpha}": partial(build, shape, alpha)
    for model, build, shapes in [
        ("slope", build_slope, SPARSE_SHAPES),
        ("mcp", build_mcp, SPARSE_SHAPES),
        *((loss, partial(build_ridge, loss), RIDGE_SHAPES) for loss in REHLINE_LOSSES),
    ]
    for name, (shape, alpha) in shapes.items()
}
