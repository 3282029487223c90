"""Structured models, and data that is hard for them."""

import numpy as np
from objectives import Objective
from scipy import sparse
from scipy.optimize import LinearConstraint

from skadmm import ADMMConstrainedLasso, ADMMFusedLasso, ADMMGeneralizedLasso, ADMMGroupLasso


def make_differences(size, order=1):
    return np.diff(np.eye(size), order, axis=0)


def make_windows(size, width=5, stride=3):
    return [list(range(start, min(start + width, size))) for start in range(0, size - 1, stride)]


def _draw_normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


#: Each takes the number of features.
MODELS = {
    "chain": lambda p: ADMMFusedLasso(),
    "fusion alone": lambda p: ADMMFusedLasso(l1_ratio=0.0),
    "graph": lambda p: ADMMFusedLasso(
        l1_ratio=0.2, edges=np.random.default_rng(1).integers(p, size=(2 * p, 2))
    ),
    "trend": lambda p: ADMMGeneralizedLasso(
        penalty_matrix=sparse.csc_array(make_differences(p, 2))
    ),
    "low rank": lambda p: ADMMGeneralizedLasso(
        penalty_matrix=_draw_normal(p, p - 2) @ _draw_normal(p - 2, p)
    ),
    "more rows": lambda p: ADMMGeneralizedLasso(penalty_matrix=_draw_normal(p + 5, p)),
    "bounds": lambda p: ADMMConstrainedLasso(bounds=(np.resize([-0.3, 0.1, -np.inf], p), 0.7)),
    "sum to zero": lambda p: ADMMConstrainedLasso(constraints=LinearConstraint(np.ones(p), 0, 0)),
    "simplex": lambda p: ADMMConstrainedLasso(
        bounds=(0, None), constraints=LinearConstraint(np.ones((2, p)), 1, 1)
    ),
    "ordered": lambda p: ADMMConstrainedLasso(
        constraints=LinearConstraint(make_differences(p), lb=0)
    ),
    "polytope": lambda p: ADMMConstrainedLasso(
        constraints=[
            LinearConstraint(_draw_normal(p // 3, p), -1, -0.2),
            LinearConstraint(np.ones(p), ub=1),
        ]
    ),
    "sum": lambda p: ADMMGroupLasso(groups=make_windows(p), overlap="sum"),
    "sparse sum": lambda p: ADMMGroupLasso(
        groups=make_windows(p), overlap="sum", l1_ratio=0.3, positive=True
    ),
    "latent": lambda p: ADMMGroupLasso(groups=make_windows(p), overlap="latent"),
    "sparse latent": lambda p: ADMMGroupLasso(
        groups=make_windows(p), overlap="latent", l1_ratio=0.3, positive=True
    ),
}


def make_dataset(kind, seed=0, size=1):
    """Return X and y. Past 100 columns, a wide X is no longer solved through its Gram matrix."""
    rng = np.random.default_rng(seed)
    n, p = (12 * size, 102 * size) if kind == "wide" else (50 * size, 18 * size)
    X = rng.normal(size=(n, p))
    if kind == "collinear":
        X = X[:, :3] @ rng.normal(size=(3, p)) + 1e-3 * X
    if kind == "singular":
        X[:, 1], X[:, 4], X[:, 7] = X[:, 0], 3.0, 0.0
        X[:, -3:] = np.eye(3)[rng.integers(3, size=n)]
    y = X @ np.repeat([0, 1, 0, -2, 0, 0.5], p // 6) + 5 + 0.3 * rng.normal(size=n)
    if kind == "unscaled":
        X = (X + 3) * 10 ** rng.uniform(-3, 3, p)
    return X, y


def compute_objectives(model, X, y, sample_weight=None):
    """Return the objective of the fitted `model`, and the least one according to CVXPY."""
    objective = Objective(model, X, y, sample_weight)
    return objective(model.coef_, model.intercept_), objective.optimum()
