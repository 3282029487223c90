"""Paths of generalised linear models: the problem, its objective, and the race.

A solution is ``(coefs, intercepts)``, of shapes (n_outputs, n_features, n_alphas) and
(n_outputs, n_alphas). With one output, the first axis may be absent.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp, xlogy

import skadmm
from benchmarks import glmnet_process
from benchmarks.race import Case, Peer, decades

TIMEOUT = 4.0  # seconds for one call of a peer

# glmnet's families, each with skadmm's estimator for it.
ESTIMATORS = {
    "gaussian": lambda ratio: skadmm.ADMMElasticNet(l1_ratio=ratio),
    "mgaussian": lambda ratio: skadmm.ADMMMultiTaskLasso(),
    "binomial": lambda ratio: skadmm.ADMMLogisticRegression(l1_ratio=ratio),
    "multinomial": lambda ratio: skadmm.ADMMLogisticRegression(l1_ratio=ratio),
    "poisson": lambda ratio: skadmm.ADMMRegressor(loss="poisson"),
    "gamma": lambda ratio: skadmm.ADMMRegressor(loss="gamma"),
    "cox": lambda ratio: skadmm.ADMMCoxRegression(),
}


def compute_efron_loss(y, predictors):
    """Return minus the mean log partial likelihood of each column of `predictors`."""
    order = np.lexsort((y[:, 0], -y[:, 1]))  # descending times; at each, the events come last
    (events, times), predictors = y[order].T, predictors[order] - predictors.max(axis=0)
    sums = np.vstack([0 * predictors[:1], np.exp(predictors).cumsum(axis=0)])
    rows = np.flatnonzero(events)
    _, first, groups, counts = np.unique(-times[rows], True, True, True)
    starts, counts = rows[first][groups], counts[groups]
    fractions = ((rows - starts + 1) / counts)[:, None]
    risks = (1 - fractions) * sums[starts] + fractions * sums[starts + counts]
    return (np.log(risks) - predictors[rows]).sum(axis=0) / len(y)


@dataclass
class GLMPath:
    """Minimise the mean loss of `family` plus an elastic net, at 100 alphas down to `eps`."""

    X: Any
    y: np.ndarray
    family: str
    eps: float
    l1_ratio: float = 1.0

    def __post_init__(self):
        y = self.y
        if self.family == "gaussian":  # glmnet divides the ridge by the deviation of y
            y = self.y = y / y.std()
        if self.family == "cox":  # martingale residuals; ties make alpha_max approximate
            times = np.sort(y[:, 1])
            event_times = np.sort(y[y[:, 0] > 0, 1])
            hazards = np.append(0, np.cumsum(1 / (len(y) - np.searchsorted(times, event_times))))
            y = y[:, 0] - hazards[np.searchsorted(event_times, y[:, 1], side="right")]
        elif self.family == "multinomial":
            y = y[:, None] == np.unique(y)
        elif self.family == "gamma":
            y = y / y.mean()
        gradient = np.abs(self.X.T @ (y - y.mean(axis=0))) / len(y)
        if self.family == "mgaussian":
            gradient = np.linalg.norm(gradient, axis=1)
        self.alphas = gradient.max() / self.l1_ratio * np.geomspace(1, self.eps, 100)

    def compute_loss(self, predictors):
        """Return the loss at each alpha, for `predictors` by output, sample and alpha."""
        y, first = self.y[:, None], predictors[0]
        match self.family:
            case "cox":
                return compute_efron_loss(self.y, first)
            case "binomial":
                losses = np.logaddexp(0, (1 - 2 * y) * first)
            case "multinomial":
                losses = logsumexp(predictors, axis=0) - predictors[self.y, np.arange(len(y))]
            case "poisson":
                losses = np.exp(first) - y * first + xlogy(y, y) - y
            case "gamma":
                losses = y * np.exp(-first) + first - np.log(y) - 1
            case _:
                losses = np.sum((np.atleast_2d(self.y.T)[..., None] - predictors) ** 2, axis=0) / 2
        return losses.mean(axis=0)

    def compute_objectives(self, solution):
        """Return the objective at each alpha."""
        coefs = np.reshape(solution[0], (-1, self.X.shape[1], len(self.alphas)))
        intercepts = np.reshape(solution[1], (len(coefs), 1, -1))
        predictors = np.array([self.X @ coef for coef in coefs]) + intercepts
        if self.family == "mgaussian":
            coefs = np.linalg.norm(coefs, axis=0, keepdims=True)
        penalties = self.l1_ratio * np.abs(coefs) + (1 - self.l1_ratio) / 2 * coefs**2
        return self.compute_loss(predictors) + self.alphas * penalties.sum(axis=(0, 1))


def fit_glum_path(problem, tolerance, alpha_count=None):
    import glum  # here, so that the suites without it do not pay for the import

    model = glum.GeneralizedLinearRegressor(
        alpha=problem.alphas[:alpha_count].tolist(),
        alpha_search=True,
        l1_ratio=problem.l1_ratio,
        family=problem.family,
        link="log",
        gradient_tol=tolerance,
    ).fit(problem.X, problem.y)
    return model.coef_path_.T, model.intercept_path_


def build_case(create_data, family, eps, l1_ratio=1.0):
    """Race skadmm's path against glmnet's and, for a log link on tall data, glum's."""
    problem = GLMPath(*create_data(), family, eps, l1_ratio)

    def fit_path():
        path = ESTIMATORS[family](l1_ratio).path(problem.X, problem.y, alphas=problem.alphas)
        return path.coefs, path.intercepts

    peers = glmnet_process.create_peers(problem, TIMEOUT)
    # glum cannot be killed, and it forms the Hessian of all the columns.
    if family in ("poisson", "gamma") and problem.X.shape[1] <= 200:
        run = partial(fit_glum_path, problem)
        peers.append(Peer("glum", run, decades(2, 9), warm_up=partial(run, 1.0, alpha_count=2)))
    return Case(fit_path, peers, problem.compute_objectives, time_limit=TIMEOUT)
