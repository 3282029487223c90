"""Anderson acceleration in `solve`, against plain ADMM at the same tolerance."""

from functools import partial

import numpy as np
from scipy import sparse

import skadmm
from benchmarks.datasets import gaussian, spectra
from benchmarks.race import Case, Peer
from skadmm import functions


def lasso(data):
    X, y = data()
    X, y = X - X.mean(axis=0), y - y.mean()
    return functions.LeastSquares(X, y), functions.L1(0.01 * np.abs(y @ X).max()), {}


def fused(data):
    f, g, _ = lasso(data)
    n = f.shape[0]
    return f, g, {"A": sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n)}


def quadratic_programme(n, m):
    rng = np.random.default_rng(0)
    root, A = rng.normal(size=(n // 2, n)), rng.normal(size=(m, n))
    f = functions.Quadratic(root.T @ root, 10 * rng.normal(size=n))
    return f, functions.Box(-1, 1), {"A": A}


def deviations(n_samples, n_features):
    X, y = gaussian(n_samples, n_features, informative=n_features)
    return functions.Quadratic(), functions.Pinball(), {"A": X, "c": y}


def basis_pursuit(m, n):
    rng = np.random.default_rng(0)
    A, signal = rng.normal(size=(m, n)), rng.normal(size=n) * (rng.random(n) < m / n / 5)
    return functions.AffineSet(A, A @ signal), functions.L1(), {}


def denoising(n):
    rng = np.random.default_rng(0)
    y = np.repeat(rng.normal(size=20), n // 20) + 0.3 * rng.normal(size=n)
    differences = sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n)
    return functions.LeastSquares(1, y), functions.L1(3.0), {"A": differences}


PROBLEMS = {
    "lasso 1000x200": partial(lasso, partial(gaussian, 1000, 200)),
    "lasso 200x1000": partial(lasso, partial(gaussian, 200, 1000)),
    "lasso on spectra 100x400": partial(lasso, partial(spectra, 100, 400)),
    "fused lasso on spectra 100x400": partial(fused, partial(spectra, 100, 400)),
    "quadratic programme 200, 400 rows": partial(quadratic_programme, 200, 400),
    "least deviations 1000x20": partial(deviations, 1000, 20),
    "basis pursuit 200x1000": partial(basis_pursuit, 200, 1000),
    "total variation 10000": partial(denoising, 10_000),
}


def build(problem):
    f, g, constraint = problem()
    run = partial(skadmm.solve, f, g, polish=False, **constraint)
    return Case(run, [Peer("plain ADMM", partial(run, anderson=0))])


CASES = {name: partial(build, problem) for name, problem in PROBLEMS.items()}
