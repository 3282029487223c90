"""Dense lasso and elastic net. A case's name ends with alpha as a fraction of its top value."""

from functools import partial

import numpy as np
import pandas as pd

import skadmm
from benchmarks import regression
from benchmarks.datasets import diabetes, digits, gaussian, load, present, spectra
from benchmarks.race import Case


def build(dataset, fraction, *, l1_ratio=1.0, convert=None, weighted=False):
    X, y = dataset()
    if convert:
        X = convert(X)
        y = y.astype(np.asarray(X).dtype)
    weights = np.random.default_rng(0).uniform(0.1, 2, len(y)) if weighted else None
    problem = regression.Regression(X, y, fraction, l1_ratio, weights)

    def ours():
        if l1_ratio < 1:
            return regression.fit(skadmm.ADMMElasticNet(problem.alpha, l1_ratio=l1_ratio), problem)
        return regression.fit(skadmm.ADMMLasso(problem.alpha), problem)

    peers = [regression.sklearn_peer(problem)]
    if X.shape[1] <= 2 * X.shape[0]:  # a wider X has a Gram matrix that cannot pay
        peers.append(regression.sklearn_peer(problem, precompute=True))
    peers += [regression.celer_peer(problem), regression.skglm_peer(problem)]
    peers += [regression.spams_peer(problem), *regression.adelie_peers(problem)]
    return Case(ours, peers, problem.objective)


def data_frame(X):
    return pd.DataFrame(X).add_prefix("x")


tall = partial(gaussian, 20_000, 300)
square = partial(gaussian, 2_000, 2_000, informative=200)
wide = partial(gaussian, 500, 10_000)
collinear = partial(gaussian, 1_000, 500, 0.99)

CASES = {
    "small 100x10, 0.05": partial(build, partial(gaussian, 100, 10, informative=5), 0.05),
    "small 500x100, 0.05": partial(build, partial(gaussian, 500, 100, informative=10), 0.05),
    "elastic net small 100x10, 0.05": partial(
        build, partial(gaussian, 100, 10, informative=5), 0.05, l1_ratio=0.5
    ),
    "small diabetes 442x10, 0.01": partial(build, diabetes, 0.01),
    "small diabetes 442x65, 0.001": partial(build, partial(diabetes, 2), 0.001),
    "small digits 1797x64, 0.01": partial(build, digits, 0.01),
    "small 100x300, 0.05": partial(build, partial(gaussian, 100, 300, informative=10), 0.05),
    "tall 20000x300, 0.1": partial(build, tall, 0.1),
    "tall 20000x300, 0.001": partial(build, tall, 0.001),
    "tall 200000x30, 0.01": partial(build, partial(gaussian, 200_000, 30, informative=10), 0.01),
    "square 2000x2000, 0.01": partial(build, square, 0.01),
    "large support 5000x1000, 0.001": partial(
        build, partial(gaussian, 5_000, 1_000, 0.0, informative=500), 0.001
    ),
    "wide 300x5000, 0.001": partial(build, partial(gaussian, 300, 5_000, informative=10), 0.001),
    "wide 500x10000, 0.2": partial(build, wide, 0.2),
    "wide 500x10000, 0.01": partial(build, wide, 0.01),
    "collinear 1000x500, 0.1": partial(build, collinear, 0.1),
    "collinear 1000x500, 0.001": partial(build, collinear, 0.001),
    "collinear spectra 200x700, 0.001": partial(build, partial(spectra, 200, 700), 0.001),
    "elastic net wide 500x10000, 0.05": partial(build, wide, 0.05, l1_ratio=0.5),
    "elastic net collinear 1000x500, 0.01": partial(build, collinear, 0.01, l1_ratio=0.5),
    "F order wide 500x10000, 0.05": partial(build, wide, 0.05, convert=np.asfortranarray),
    "float32 square 2000x2000, 0.05": partial(build, square, 0.05, convert=np.float32),
    "weighted tall 20000x300, 0.01": partial(build, tall, 0.01, weighted=True),
    "DataFrame tall 20000x300, 0.01": partial(build, tall, 0.01, convert=data_frame),
    "30 targets 1000x500, 0.05": partial(build, partial(gaussian, 1_000, 500, n_targets=30), 0.05),
}


def data_cases(directory):
    standardised = ("golub_leukemia", "riboflavin", "ames_groups", "tecator_meats")
    cases = {
        f"{name}, 0.01": partial(build, partial(load, file), 0.01)
        for name, file in present(directory, *standardised)
    }
    return cases | {
        f"{name} raw, 0.001": partial(build, partial(load, file, standardize=False), 0.001)
        for name, file in present(directory, "california_housing", "gasoline_nir")
    }
