"""Lasso paths of 100 alphas. A case's name ends with the last alpha as a fraction of the first."""

from functools import partial

import numpy as np
from celer import celer_path
from scipy import sparse
from sklearn.linear_model import enet_path

import skadmm
from benchmarks import regression
from benchmarks.datasets import diabetes, gaussian, load, present, spectra, text
from benchmarks.race import Case, Peer


def build(dataset, eps, model=skadmm.ADMMLasso, **options):
    problem = regression.Regression(*dataset(), np.geomspace(1, eps, 100), **options)
    weights = options.pop("weights", None)

    def ours():
        path = model(**options).path(
            problem.X, problem.y, alphas=problem.alpha, sample_weight=weights
        )
        return path.coefs, path.intercepts

    def peer(name, function, **settings):
        def run(tol):
            solve = partial(function, alphas=problem.alpha, l1_ratio=problem.l1_ratio, **settings)
            return regression.centred(problem, lambda X, y: solve(X, y, tol=tol)[1])

        return Peer(name, run, regression.TOLERANCES[1:], killable=True)

    peers = regression.adelie_peers(problem)
    if not sparse.issparse(problem.X) and problem.groups is None:
        peers += [
            # By default it precomputes the Gram matrix when X is tall.
            peer("sklearn", enet_path, max_iter=regression.UNLIMITED, copy_X=False),
            peer("celer", celer_path, pb="lasso", max_iter=1000, prune=True),
        ]
    return Case(ours, peers, problem.objective, time_limit=2.0)


CASES = {
    "small diabetes 442x10, 0.001": partial(build, diabetes, 0.001),
    "small diabetes 442x65, 0.001": partial(build, partial(diabetes, 2), 0.001),
    "tall 20000x300, 0.001": partial(build, partial(gaussian, 20_000, 300), 0.001),
    "wide 100x2000, 0.001": partial(build, partial(gaussian, 100, 2_000, informative=10), 0.001),
    "wide 300x5000, 0.01": partial(build, partial(gaussian, 300, 5_000), 0.01),
    "text 20000x2000, 0.001": partial(build, partial(text, 20_000, 2_000), 0.001),
    "collinear 1000x500, 0.001": partial(build, partial(gaussian, 1_000, 500, 0.99), 0.001),
    "collinear spectra 100x200, 0.001": partial(build, partial(spectra, 100, 200), 0.001),
}


def data_cases(directory):
    return {
        f"{name}, 0.01": partial(build, partial(load, file), 0.01)
        for name, file in present(directory, "riboflavin", "eyedata")
    }
