"""Poisson, Gamma and Cox paths of 100 alphas. A name ends with the last alpha over the first."""

from benchmarks.suites.glmnet import COLLINEAR, SMALL, TALL, TEXT, define_cases

WIDE = "wide", 200, 2_000, 0.05

CASES = (
    define_cases("poisson", [SMALL, TALL, WIDE, COLLINEAR, TEXT])
    | define_cases("gamma", [SMALL, TALL, WIDE])
    | define_cases("cox", [SMALL, TALL, WIDE, COLLINEAR, TEXT])
)
