"""The group lasso. A case's name ends with alpha as a fraction of its top value."""

from functools import partial

import numpy as np

import skadmm
from benchmarks import regression
from benchmarks.datasets import gaussian, load, present
from benchmarks.race import Case


def build(X, y, groups, fraction):
    problem = regression.Regression(X, y, fraction, groups=groups)
    peers = [
        *regression.adelie_peers(problem),
        regression.celer_peer(problem),
        regression.skglm_peer(problem),
    ]
    return Case(
        lambda: regression.fit(skadmm.ADMMGroupLasso(problem.alpha, groups=groups), problem),
        peers,
        problem.objective,
    )


def generated(n_samples, n_features, size, fraction, correlation=0.5):
    X, y = gaussian(n_samples, n_features, correlation, informative=10 * size, group_size=size)
    return build(X, y, np.arange(n_features) // size, fraction)


def from_file(file, fraction):
    X, y = load(file)
    with np.load(file) as arrays:
        groups = arrays["groups"]
    order = np.argsort(groups, kind="stable")  # adelie takes contiguous groups only
    return build(np.ascontiguousarray(X[:, order]), y, groups[order], fraction)


CASES = {
    "small 200x100 by 5, 0.05": partial(generated, 200, 100, 5, 0.05),
    "tall 10000x500 by 10, 0.1": partial(generated, 10_000, 500, 10, 0.1),
    "tall 10000x500 by 10, 0.002": partial(generated, 10_000, 500, 10, 0.002),
    "wide 500x10000 by 5, 0.2": partial(generated, 500, 10_000, 5, 0.2),
    "wide 100x1000 by 5, 0.01": partial(generated, 100, 1_000, 5, 0.01),
    "wide 300x3000 by 10, 0.005": partial(generated, 300, 3_000, 10, 0.005),
    "collinear 1000x1000 by 10, 0.01": partial(generated, 1_000, 1_000, 10, 0.01, 0.99),
    "support > rows 500x10000 by 10, 0.02": partial(generated, 500, 10_000, 10, 0.02),
    "support > rows 200x10000 by 50, 0.05": partial(generated, 200, 10_000, 50, 0.05),
}


def data_cases(directory):
    return {
        f"{name}, 0.01": partial(from_file, file, 0.01)
        for name, file in present(directory, "bardet_groups", "ames_groups")
    }
