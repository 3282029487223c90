"""Random combinations of a loss with penalties and constraints, for `p` columns."""

import numpy as np

import skadmm
from random_problems import choose_option, draw_log_uniform, models
from skadmm import constraints, penalties


def _draw_penalty(rng, p, kind):
    columns = choose_option(rng, None, rng.permutation(p)[: 1 + rng.integers(p)])
    indices = np.arange(p) if columns is None else columns
    count, options = len(indices), {"strength": draw_log_uniform(rng, 0.1, 10), "columns": columns}
    weights = choose_option(rng, None, rng.exponential(size=count))
    match kind:
        case "l1":
            return penalties.L1Penalty(weights, **options)
        case "l2":
            return penalties.L2Penalty(weights, **options)
        case "elastic_net":
            return penalties.ElasticNetPenalty(rng.random(), weights, **options)
        case "groups":
            return penalties.GroupPenalty(rng.integers(1 + count // 4, size=count), **options)
        case "sum" | "latent":
            windows = [indices[start : start + 5] for start in range(0, count, 3)]
            return penalties.GroupPenalty(windows, overlap=kind, **options)
        case "fused":
            edges = choose_option(rng, None, rng.choice(indices, (count, 2)))
            return penalties.FusedPenalty(edges, **options)
    matrix = rng.normal(size=(1 + count // 2, count))
    return penalties.GeneralizedPenalty(matrix * (rng.random(matrix.shape) < 3 / count), **options)


def draw_outer_penalty(rng, p, kind):
    """Return SLOPE if `kind` is "slope", and MCP or SCAD if it is "concave"."""
    columns = choose_option(rng, None, None, rng.permutation(p)[: 1 + rng.integers(p)])
    options = {"strength": draw_log_uniform(rng, 0.3, 3), "columns": columns}
    if kind == "concave":
        return choose_option(rng, penalties.MCPPenalty, penalties.SCADPenalty)(
            rng.uniform(1.5, 10), **options
        )
    weights = np.sort(rng.exponential(size=p if columns is None else len(columns)))[::-1]
    return penalties.SlopePenalty(choose_option(rng, None, weights, weights.round()), **options)


def draw_terms(rng, p):
    """Return ``penalty``, ``bounds`` and ``constraints``. The first term acts on every column."""
    kinds = ["l1", "l2", "elastic_net", "groups", "sum", "latent", "fused", "generalized"]
    first = choose_option(
        rng, penalties.L1Penalty, penalties.ElasticNetPenalty, penalties.L2Penalty
    )
    others = [_draw_penalty(rng, p, kind) for kind in rng.choice(kinds, 1 + rng.integers(2), False)]
    preset, columns = models.draw_constrained(rng, p), rng.permutation(p)[: 2 + rng.integers(p)]
    monotone = constraints.MonotoneConstraint(columns, rng.random() < 0.5)
    limits = choose_option(
        rng,
        {},
        {},
        {"bounds": preset.bounds, "constraints": preset.constraints},
        {"bounds": (0, None), "constraints": constraints.SumConstraint(None, 1, columns)},
        {
            "constraints": [monotone, constraints.SumConstraint(0, 0)][: 1 + rng.integers(2)]
            if p > 1
            else None
        },
    )
    return {"penalty": [first(strength=draw_log_uniform(rng, 0.01, 1)), *others], **limits}


def draw_model(rng, p, loss):
    if loss == "log_loss":
        model = skadmm.ADMMClassifier(class_weight=choose_option(rng, None, None, "balanced"))
    elif loss.endswith("hinge"):
        model = skadmm.ADMMClassifier(loss=loss, class_weight=choose_option(rng, None, "balanced"))
    elif loss == "cox":
        model = skadmm.ADMMCoxRegression(ties=choose_option(rng, "efron", "breslow"))
    elif loss == "huber":
        model = skadmm.ADMMRegressor(loss=loss, delta=draw_log_uniform(rng, 1e-4, 10))
    elif loss == "tweedie":
        model = skadmm.ADMMRegressor(loss=loss, power=choose_option(rng, 1.05, 1.5, 1.9))
    else:
        model = skadmm.ADMMRegressor(loss=loss, quantile=choose_option(rng, 0.1, 0.5, 0.75))
    return model.set_params(**draw_terms(rng, p))
