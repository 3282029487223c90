"""Paths of 100 alphas against glmnet. A name ends with the last alpha over the first."""

from functools import partial

import numpy as np

from benchmarks.datasets import draw_targets, gaussian, text
from benchmarks.glm import build_case


def create_text(n_documents, n_terms, n_targets):
    X, _ = text(n_documents, n_terms, length=50)
    rng = np.random.default_rng(0)
    scores = X @ (rng.standard_normal((n_terms, n_targets)) * (rng.random((n_terms, 1)) < 0.05))
    return X.tocsc(), np.squeeze(scores + scores.std() / 3 * rng.standard_normal(scores.shape))


def define_cases(family, shapes, n_targets=1, l1_ratio=1.0):
    """Return a case for each (kind, n_samples, n_features, eps) in `shapes`."""
    prefix, cases = family if l1_ratio == 1 else f"elastic net {family}", {}
    for kind, n_samples, n_features, eps in shapes:
        create_data = {
            "text": create_text,
            "collinear": partial(gaussian, correlation=0.95, informative=20),
        }.get(kind, partial(gaussian, informative=min(20, n_features // 2)))
        data = partial(
            draw_targets, family, create_data, n_samples, n_features, n_targets=n_targets
        )
        name = f"{prefix} {kind} {n_samples}x{n_features}, {eps}"
        cases[name] = partial(build_case, data, family, eps, l1_ratio)
    return cases


SMALL, TALL = ("small", 200, 20, 0.001), ("tall", 5_000, 100, 0.001)
WIDE, COLLINEAR = ("wide", 200, 3_000, 0.01), ("collinear", 1_000, 100, 0.01)
TEXT = "text", 2_000, 10_000, 0.05

CASES = (
    define_cases("gaussian", [SMALL, TALL, WIDE, COLLINEAR, TEXT])
    | define_cases("gaussian", [WIDE, TEXT], l1_ratio=0.5)
    | define_cases("binomial", [SMALL, TALL, WIDE, COLLINEAR, TEXT])
    | define_cases("binomial", [WIDE], l1_ratio=0.5)
    | define_cases("multinomial", [SMALL, ("tall", 2_000, 50, 0.01), WIDE, TEXT], n_targets=4)
    | define_cases("mgaussian", [SMALL, TALL, WIDE, TEXT], n_targets=4)
)
