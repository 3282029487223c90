"""Penalised least squares: the problem, its objective, and how each peer is asked to solve it.

Every answer is ``(coefs, intercepts)``, with a column for each target or each alpha. Whatever a
peer's user must do to pose the same problem (centre, weight, change layout) is inside its call.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import celer
import numpy as np
import skglm
import spams
from scipy import sparse
from sklearn import linear_model

from benchmarks import adelie_process, machine
from benchmarks.race import Peer, Timed, decades

TOLERANCES = decades(2, 13)
UNLIMITED = 10**6  # iterations; the race limits time instead


def in_float64(X):
    """Return a sparse matrix as it is, and any other table as an array of float64."""
    return X if sparse.issparse(X) else np.asarray(X, dtype=float)


@dataclass
class Regression:
    """Minimise ``Σ sᵢrᵢ² / 2S + alpha (l1_ratio Σ √|g| ‖w_g‖ + (1 − l1_ratio) ‖w‖² / 2)``.

    alpha is `fraction` (an array, for a path) of the least alpha that gives ``w = 0``. `groups`
    holds sorted labels from 0; by default each column is a group, which gives the elastic net.
    """

    X: Any
    y: np.ndarray
    fraction: float | np.ndarray
    l1_ratio: float = 1.0
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __post_init__(self):
        gradient = self.array.T @ (self.shares[:, None] * (self.Y - self.shares @ self.Y))
        top = np.max(self._group_norms(gradient) / np.sqrt(self.sizes)[:, None])
        self.alpha = self.fraction * float(top) / self.l1_ratio

    @cached_property
    def array(self):
        """X in float64, and not a DataFrame."""
        return in_float64(self.X)

    @cached_property
    def Y(self):
        """The targets as columns, in float64."""
        return self.y.reshape(len(self.y), -1).astype(float)

    @cached_property
    def shares(self):
        """The sample weights, scaled to sum to one."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        return weights / weights.sum()

    @cached_property
    def sizes(self):
        """The number of columns in each group."""
        return np.ones(self.X.shape[1], int) if self.groups is None else np.bincount(self.groups)

    @cached_property
    def starts(self):
        """The first column of each group."""
        return np.cumsum(self.sizes) - self.sizes

    def _group_norms(self, columns):
        return np.sqrt(np.add.reduceat(columns**2, self.starts))

    def objective(self, answer):
        """Return the objective of each column of an answer, in float64."""
        if answer is None:
            return np.inf
        coefs = np.asarray(answer[0], dtype=float).reshape(self.X.shape[1], -1)
        residuals = self.Y - self.array @ coefs - answer[1]
        penalty = self.l1_ratio * np.sqrt(self.sizes) @ self._group_norms(coefs)
        penalty += (1 - self.l1_ratio) / 2 * np.sum(coefs**2, axis=0)
        return self.shares @ residuals**2 / 2 + self.alpha * penalty


def fit(estimator, problem):
    """Fit an estimator that takes weights and several targets, as scikit-learn's do."""
    estimator.fit(problem.X, problem.y, sample_weight=problem.weights)
    return estimator.coef_.T, estimator.intercept_


def centred(problem, solve):
    """Pose a dense problem to ``solve(X, y) -> coefs``, which knows no intercept or weights."""
    X, y, weights = np.asarray(problem.X), problem.y, problem.weights
    X_mean, y_mean = (np.average(a, axis=0, weights=weights) for a in (X, y))
    X, y = np.subtract(X, X_mean, order="F"), y - y_mean
    if weights is not None:
        scale = np.sqrt(weights / weights.mean())
        X *= scale[:, None]
        y = (y.T * scale).T
    coefs = solve(X, y)
    return coefs, y_mean - X_mean @ coefs


def _fit_plain(estimator, problem):
    """Fit an estimator that takes one target and no weights."""
    if problem.weights is not None:
        estimator.fit_intercept = False
        return centred(problem, lambda X, y: estimator.fit(X, y).coef_)
    if problem.y.ndim == 1:
        return estimator.fit(problem.X, problem.y).coef_, estimator.intercept_
    X = np.asfortranarray(problem.X)
    fits = [(estimator.fit(X, y).coef_.copy(), estimator.intercept_) for y in problem.y.T]
    coefs, intercepts = zip(*fits, strict=True)
    return np.transpose(coefs), np.array(intercepts)


def _estimator(library, problem, **settings):
    if problem.groups is not None:
        return library.GroupLasso(
            problem.sizes.tolist(), problem.alpha, weights=np.sqrt(problem.sizes), **settings
        )
    if problem.l1_ratio < 1:
        return library.ElasticNet(problem.alpha, l1_ratio=problem.l1_ratio, **settings)
    return library.Lasso(problem.alpha, **settings)


def sklearn_peer(problem, precompute=False):
    def run(tol):
        settings = {"tol": tol, "precompute": precompute, "max_iter": UNLIMITED}
        return fit(_estimator(linear_model, problem, **settings), problem)

    return Peer("sklearn-gram" if precompute else "sklearn", run, TOLERANCES, killable=True)


def celer_peer(problem):
    def run(tol):
        return _fit_plain(_estimator(celer, problem, tol=tol, max_iter=1000), problem)

    return Peer("celer", run, TOLERANCES, killable=True)


def skglm_peer(problem):
    def run(tol, max_iter=1000, **settings):
        # Its tolerance is absolute, on the gradient.
        settings |= {"tol": tol * problem.alpha, "max_iter": max_iter}
        return _fit_plain(_estimator(skglm, problem, **settings), problem)

    # Long enough for an extrapolation to succeed, which in float32 compiles more kernels.
    warm_up = partial(run, 0.0, max_iter=5, max_epochs=20)
    return Peer("skglm", run, decades(0, 12), warm_up, killable=True)


def spams_peer(problem):
    # It threads over targets only. A single thread also makes it safe to fork.
    n_threads = 1 if problem.y.ndim == 1 else machine.threads()

    def solve(X, y):
        penalty = len(X) * problem.alpha
        codes = spams.lasso(
            np.asfortranarray(y.reshape(len(y), -1)),
            D=X,
            lambda1=penalty * problem.l1_ratio,
            lambda2=penalty * (1 - problem.l1_ratio),
            numThreads=n_threads,
        )
        return codes.toarray()

    return Peer("spams", partial(centred, problem, solve), killable=n_threads == 1)


def adelie_peers(problem):
    """Return adelie on one thread and, if X is large enough to gain from it, on all."""
    X = problem.X if sparse.issparse(problem.X) else np.asarray(problem.X)
    alphas = np.atleast_1d(problem.alpha)
    data = {
        "X": X,
        "y": problem.y,
        "weights": None if problem.weights is None else problem.shares,
        "alphas": alphas,
        "alpha": problem.l1_ratio,
        "groups": None if problem.groups is None else problem.starts,
        # It cannot be killed, so allow it about as many sweeps as take a few seconds.
        "max_iters": int(np.clip(2e10 / X.size, 2_000, 150_000)),
    }

    def run(tol, n_threads):
        return Timed(*adelie_process.request(tol=tol, n_threads=n_threads))

    send = partial(adelie_process.request, data=data)
    counts = {"adelie": 1}
    if X.size >= 2e6 and machine.threads() > 1:
        counts["adelie-threads"] = machine.threads()
    return [
        Peer(name, partial(run, n_threads=n), decades(5, 20), send) for name, n in counts.items()
    ]
