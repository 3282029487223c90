"""One function for each linear model. It draws the parameters for `p` columns."""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

import skadmm
from random_problems import choose_option, draw_log_uniform


def _draw_weights(rng, size, allow_infinite=True):
    """Return None, or penalty weights of which about 10% are zero or infinite."""
    factors = rng.choice([1, 0, np.inf if allow_infinite else 1], size, p=[0.9, 0.05, 0.05])
    return rng.exponential(size=size) * factors if rng.random() < 0.3 else None


def _draw_lasso_options(rng, p):
    return {"penalty_weights": _draw_weights(rng, p), "positive": rng.random() < 0.2}


def _draw_group_options(rng, p):
    groups = rng.integers(1 + p // 4, size=p)
    weights = _draw_weights(rng, len(np.unique(groups)))
    return {"groups": groups, "group_weights": weights, "l1_ratio": choose_option(rng, 0, 0.5)}


def _draw_overlap_options(rng, p):
    windows = [list(range(start, min(start + 5, p))) for start in range(0, p, 3)]
    nested = [list(range(start, p)) for start in range(0, p, 1 + p // 6)]
    scattered = [*windows, *(np.unique(rng.integers(p, size=4)).tolist() for _ in range(3))]
    groups = choose_option(rng, windows, nested, scattered)
    return {
        "groups": groups,
        "group_weights": _draw_weights(rng, len(groups), allow_infinite=False),
        "l1_ratio": choose_option(rng, 0, 0, 0.3),
        "positive": rng.random() < 0.2,
    }


def draw_lasso(rng, p):
    return skadmm.ADMMLasso(**_draw_lasso_options(rng, p))


def draw_elastic_net(rng, p):
    return skadmm.ADMMElasticNet(
        l1_ratio=choose_option(rng, 0, 0.01, 0.5, 0.9), **_draw_lasso_options(rng, p)
    )


def draw_groups(rng, p):
    return skadmm.ADMMGroupLasso(positive=rng.random() < 0.2, **_draw_group_options(rng, p))


def draw_summed_groups(rng, p):
    return skadmm.ADMMGroupLasso(overlap="sum", **_draw_overlap_options(rng, p))


def draw_latent_groups(rng, p):
    return skadmm.ADMMGroupLasso(overlap="latent", **_draw_overlap_options(rng, p))


def draw_multi_task(rng, p):
    return skadmm.ADMMMultiTaskLasso(penalty_weights=_draw_weights(rng, p))


def draw_fused(rng, p):
    edges = choose_option(
        rng, None, rng.integers(p, size=(choose_option(rng, 1 + p // 2, 2 * p), 2))
    )
    return skadmm.ADMMFusedLasso(l1_ratio=choose_option(rng, 0, 0.1, 0.5, 1), edges=edges)


def draw_generalized(rng, p):
    differences = np.diff(np.eye(p), min(choose_option(rng, 1, 2, 3), p - 1), axis=0)
    D = rng.normal(size=(choose_option(rng, 1 + p // 2, p + 5), p))
    low_rank = rng.normal(size=(p, 1 + p // 2)) @ D[: 1 + p // 2]
    D = choose_option(rng, differences, differences, D, D * (rng.random(D.shape) < 3 / p), low_rank)
    D = D * choose_option(rng, 1, 1, draw_log_uniform(rng, 0.03, 30, (len(D), 1)))
    return skadmm.ADMMGeneralizedLasso(
        penalty_matrix=choose_option(rng, np.array, sparse.csr_array)(D)
    )


def draw_constrained(rng, p):
    """Draw constraints for coefficients of order 1, around a feasible point."""
    feasible, A = rng.normal(size=p), rng.normal(size=(1 + p // 3, p))
    widths = rng.choice([0, 0.3, np.inf], (2, len(A)))
    box = feasible - rng.choice([0, 1, np.inf], p), feasible + rng.choice([0.1, np.inf], p)
    polytope = LinearConstraint(A, A @ feasible - widths[0], A @ feasible + widths[1])
    bounds, constraints = choose_option(
        rng,
        (box, None),
        ((-0.3, 0.5), None),
        (None, LinearConstraint(np.ones(p), 0, 0)),
        ((0, None), LinearConstraint(np.ones(p), 1, 1)),
        (None, LinearConstraint(np.diff(np.eye(p), axis=0, prepend=0), lb=0)),
        (None, polytope),
        (box, polytope),
    )
    return skadmm.ADMMConstrainedLasso(bounds=bounds, constraints=constraints)


def draw_logistic(rng, p):
    options = choose_option(
        rng, {}, {"l1_ratio": choose_option(rng, 0, 0.5)}, _draw_group_options(rng, p)
    )
    return skadmm.ADMMLogisticRegression(
        penalty_weights=_draw_weights(rng, p),
        class_weight=choose_option(rng, None, None, "balanced"),
        **options,
    )


def draw_quantile(rng, p):
    return skadmm.ADMMQuantileRegressor(quantile=choose_option(rng, 0.02, 0.25, 0.5, 0.5, 0.9))


#: The keys seed the problems, so renaming one changes every problem pinned for that model.
MODELS = {
    "lasso": draw_lasso,
    "elastic_net": draw_elastic_net,
    "groups": draw_groups,
    "logistic": draw_logistic,
    "summed_groups": draw_summed_groups,
    "latent_groups": draw_latent_groups,
    "multi_task": draw_multi_task,
    "fused": draw_fused,
    "generalized": draw_generalized,
    "constrained": draw_constrained,
    "quantile": draw_quantile,
}
DISTRIBUTED = ["lasso", "elastic_net", "groups", "logistic"]
