"""Penalised logistic regression: the problem, its objective, and how each peer is asked.

Every answer is ``(coef, intercept)``, in the shapes of scikit-learn's ``LogisticRegression``.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import celer
import numpy as np
import skglm
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from benchmarks.race import Peer, decades
from benchmarks.regression import UNLIMITED, in_float64


@dataclass
class Classification:
    """Minimise the mean log loss plus ``alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) ‖w‖² / 2)``.

    alpha is `fraction` of the least alpha that gives ``w = 0``. Labels count from 0.
    """

    X: Any
    y: np.ndarray
    fraction: float
    l1_ratio: float = 1.0
    fit_intercept: bool = True

    def __post_init__(self):
        indicators = self.y[:, None] == np.unique(self.y)
        self.is_binary = indicators.shape[1] == 2
        null = indicators.mean(axis=0 if self.fit_intercept else None)
        self.array = in_float64(self.X)
        top = np.abs(self.array.T @ (indicators - null)).max() / len(self.y)
        self.alpha = self.fraction * float(top) / self.l1_ratio

    def objective(self, answer):
        """Return the objective of an answer."""
        coef, intercept = (np.asarray(part, dtype=float) for part in answer)
        scores = self.array @ coef.T + intercept
        if self.is_binary:
            scores = np.hstack([np.zeros_like(scores), scores])
        loss = np.mean(logsumexp(scores, axis=1) - scores[np.arange(len(scores)), self.y])
        penalty = self.l1_ratio * np.abs(coef).sum() + (1 - self.l1_ratio) / 2 * np.sum(coef**2)
        return loss + self.alpha * penalty

    def fit(self, estimator):
        """Return an estimator's answer."""
        estimator.fit_intercept = self.fit_intercept
        estimator.fit(self.X, self.y)
        return estimator.coef_, estimator.intercept_


def peers(problem):
    """Return every peer that can pose the problem."""
    summed_alpha = problem.alpha * len(problem.y)  # for a loss that is summed over the rows

    def sklearn(tol, **settings):
        settings |= {"tol": tol, "max_iter": UNLIMITED, "random_state": 0}
        return problem.fit(
            LogisticRegression(alpha=summed_alpha, l1_ratio=problem.l1_ratio, **settings)
        )

    def prox_newton(tol, max_iter=1000):
        # Its tolerance is absolute, on the gradient.
        settings = {"l1_ratio": problem.l1_ratio, "tol": tol * problem.alpha, "max_iter": max_iter}
        return problem.fit(skglm.SparseLogisticRegression(problem.alpha, **settings))

    def dual_extrapolation(tol):
        return problem.fit(celer.LogisticRegression(C=1 / summed_alpha, tol=tol, max_iter=1000))

    found = [Peer("sklearn-saga", partial(sklearn, solver="saga"), decades(1, 10), killable=True)]
    solvers = {"newton-cd": {}}
    if problem.X.shape[1] <= 2_000:  # it forms the Hessian of all the columns
        solvers["newton-cd-gram"] = {}
    if problem.is_binary and problem.l1_ratio == 1:
        solvers["liblinear"] = {"intercept_scaling": 1e3}  # it penalises intercept / scaling
    for solver, settings in solvers.items():
        run = partial(sklearn, solver=solver, **settings)
        found.append(Peer(f"sklearn-{solver}", run, decades(1, 12), killable=True))
    if problem.is_binary:  # for more classes, the others fit one against the rest
        warm_up = partial(prox_newton, 0.0, max_iter=2)
        found.append(Peer("skglm", prox_newton, decades(0, 10), warm_up, killable=True))
    if problem.is_binary and problem.l1_ratio == 1 and not problem.fit_intercept:
        found.append(Peer("celer", dual_extrapolation, decades(1, 12), killable=True))
    return found
