"""Small problems, and reference solutions that are independent of skadmm."""

import numpy as np
from objectives import Objective
from scipy import fft

LASSO_A = [1.9168, -2.8729, 0, 0, 0.8842, 0]  # at alpha 0.1, with intercept 4.9344


def make_small_regression(noise=0.1, offset=5.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    return X, X @ [2, -3, 0, 0, 1, 0] + offset + noise * rng.normal(size=40)


def make_prox_problem(c):
    """Return data on which a fit without intercept is the penalty's prox at `c`."""
    return 2 * np.eye(4), 2 * np.asarray(c, float)


def make_correlated(n_samples, n_features, correlation=0.5, informative=10, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    for column in range(1, n_features):
        X[:, column] = correlation * X[:, column - 1] + np.sqrt(1 - correlation**2) * X[:, column]
    coef = rng.normal(size=n_features) * (rng.permutation(n_features) < informative)
    return X, X @ coef + 1 + 0.3 * rng.normal(size=n_samples)


def to_kspace(image):
    return fft.fftshift(fft.fftn(fft.ifftshift(image), norm="ortho"))


def assert_optimal(estimator, X, y, sample_weight=None):
    """Fit, and require the objective to be within 1e-6 of CVXPY's."""
    assert estimator.fit(X, y, sample_weight=sample_weight).converged_
    objective = Objective(estimator, X, y, sample_weight)
    objective.assert_near(objective.optimum(), estimator.coef_, estimator.intercept_)
    return estimator
