"""Fused, generalized, overlapping and constrained models, against CVXPY's solvers.

skadmm is timed for its whole fit, and each solver by its own clock: what CVXPY spends on
translating the problem is not counted. For a tall X, each solver runs on the Gram matrix, whose
product is timed, and on the QR factor, which is given to it. A case's name ends with alpha as a
fraction of the lasso's top value.
"""

import time
from functools import cache, partial

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

import skadmm
from benchmarks.datasets import gaussian, load, present, spectra
from benchmarks.race import Case, Peer, Timed, decades

SOLVERS = {
    "CLARABEL": (decades(6, 10), ("tol_gap_abs", "tol_gap_rel", "tol_feas")),
    "OSQP": (decades(3, 9), ("eps_abs", "eps_rel")),
    "SCS": (decades(4, 9), ("eps_abs", "eps_rel")),
}


def build(model, X, y, fraction, penalty, constraints=lambda w: [], repair=lambda w: w):
    """Race `model`, whose penalty and constraints are given for a CVXPY expression.

    `repair` makes an answer feasible before it is scored, so a solver need not be.
    """
    (n, p), w = X.shape, cp.Variable(X.shape[1])
    A, b = (X - X.mean(axis=0), y - y.mean()) if model.fit_intercept else (X, y)
    model.alpha = fraction * np.abs(A.T @ b).max() / n
    losses = {"": (cp.sum_squares(A @ w - b) / (2 * n), 0.0)}  # each with its seconds of setup
    if n > p:
        start = time.perf_counter()
        gram, correlations = A.T @ A / n, A.T @ b / n
        gram_seconds = time.perf_counter() - start
        factor = np.linalg.qr(np.column_stack([A, b]), mode="r")[:p] / np.sqrt(n)
        losses = {
            "-gram": (cp.quad_form(w, gram, assume_PSD=True) / 2 - correlations @ w, gram_seconds),
            "-qr": (cp.sum_squares(factor[:, :p] @ w - factor[:, p]) / 2, 0.0),
        }

    @cache
    def translate(solver, form):
        problem = cp.Problem(
            cp.Minimize(losses[form][0] + model.alpha * penalty(w)), constraints(w)
        )
        return problem, *problem.get_problem_data(solver, solver_opts={})

    def run(solver, form, tol):
        problem, data, chain, inverse = translate(solver, form)
        options = dict.fromkeys(SOLVERS[solver][1], tol)
        problem.unpack_results(
            chain.solve_via_data(problem, data, solver_opts=options), chain, inverse
        )
        stats = problem.solver_stats
        setup = stats.setup_time if solver == "SCS" else 0.0  # the others include it
        return Timed(w.value, losses[form][1] + setup + stats.solve_time)

    def objective(coef):
        coef = repair(coef)
        return np.mean((b - A @ coef) ** 2) / 2 + model.alpha * penalty(cp.Constant(coef)).value

    peers = [
        Peer(
            solver.lower() + form,
            partial(run, solver, form),
            settings,
            partial(translate, solver, form),
            killable=True,
        )
        for solver, (settings, _) in SOLVERS.items()
        for form in losses
        if solver != "OSQP" or not isinstance(model, skadmm.ADMMGroupLasso)
    ]
    return Case(lambda: model.fit(X, y).coef_, peers, objective)


def runs(n_samples, n_features):
    """Return correlated columns, and a response whose coefficients are constant in runs."""
    rng = np.random.default_rng(0)
    X, _ = gaussian(n_samples, n_features)
    clean = X @ np.repeat(rng.standard_normal(20) * (rng.random(20) < 0.4), n_features // 20)
    return X, clean + clean.std() / 3 * rng.standard_normal(n_samples)


def differences(size, order=1):
    matrix = sparse.eye_array(size, format="csr")
    for _ in range(order):
        matrix = matrix[1:] - matrix[:-1]
    return matrix


def fused(data, fraction, **options):
    model = skadmm.ADMMFusedLasso(**options)
    return build(model, *data(), fraction, lambda w: (cp.norm1(w) + cp.norm1(cp.diff(w))) / 2)


def profile(length):
    """Return the identity, and a noisy copy-number profile."""
    rng = np.random.default_rng(0)
    levels = np.repeat(rng.choice([-1.0, 0.0, 0.0, 1.0], 40), length // 40)
    return sparse.eye_array(length, format="csr"), levels + 0.5 * rng.standard_normal(length)


def generalized(data, matrix, fraction):
    D = matrix()
    model = skadmm.ADMMGeneralizedLasso(penalty_matrix=D)
    return build(model, *data(), fraction, lambda w: cp.norm1(D @ w))


def grid(side):
    identity, steps = sparse.eye_array(side), differences(side)
    return sparse.vstack([sparse.kron(identity, steps), sparse.kron(steps, identity)], "csr")


def overlapping(data, fraction):
    X, y = data()
    groups = np.arange(0, X.shape[1] - 5, 5)[:, None] + np.arange(10)
    model = skadmm.ADMMGroupLasso(groups=groups.tolist(), overlap="sum")
    return build(model, X, y, fraction, lambda w: np.sqrt(10) * cp.sum(cp.norm(w[groups], axis=1)))


def constrained(data, kind, fraction):
    X, y = data()
    ones = np.ones(X.shape[1])
    options, constraints, repair = {
        "sum to zero": (
            {"constraints": LinearConstraint(ones, 0, 0)},
            lambda w: [cp.sum(w) == 0],
            lambda w: w - w.sum() * np.abs(w) / np.abs(w).sum(),
        ),
        "simplex": (
            {"bounds": (0, None), "constraints": LinearConstraint(ones, 1, 1)},
            lambda w: [w >= 0, cp.sum(w) == 1],
            lambda w: w.clip(0) / w.clip(0).sum(),
        ),
        "ordered": (
            {"constraints": LinearConstraint(differences(len(ones)), lb=0)},
            lambda w: [cp.diff(w) >= 0],
            np.maximum.accumulate,
        ),
    }[kind]
    model = skadmm.ADMMConstrainedLasso(**options)
    return build(model, X, y, fraction, cp.norm1, constraints, repair)


CASES = {
    "fused, small 100x20, 0.05": partial(fused, partial(runs, 100, 20), 0.05),
    "fused, tall 20000x60, 0.01": partial(fused, partial(runs, 20_000, 60), 0.01),
    "sum to zero, small 100x20, 0.05": partial(
        constrained, partial(runs, 100, 20), "sum to zero", 0.05
    ),
    "ordered, small 200x40, 0.01": partial(constrained, partial(runs, 200, 40), "ordered", 0.01),
    "simplex, tall 5000x100, 0": partial(constrained, partial(runs, 5_000, 100), "simplex", 0),
    "fused, tall 2000x200, 0.01": partial(fused, partial(runs, 2000, 200), 0.01),
    "fused, wide 200x2000, 0.05": partial(fused, partial(runs, 200, 2000), 0.05),
    "fused, spectra 100x700, 0.003": partial(fused, partial(spectra, 100, 700), 0.003),
    "fused, profile of 4000, 0.3": partial(fused, partial(profile, 4000), 0.3, fit_intercept=False),
    "generalized, 30x30 grid 300x900, 0.05": partial(
        generalized, partial(runs, 300, 900), partial(grid, 30), 0.05
    ),
    "generalized, trend 2000x1000, 0.3": partial(
        generalized, partial(runs, 2000, 1000), partial(differences, 1000, 2), 0.3
    ),
    "overlapping, wide 200x2000, 0.1": partial(overlapping, partial(gaussian, 200, 2000), 0.1),
    "overlapping, tall 2000x500, 0.02": partial(overlapping, partial(runs, 2000, 500), 0.02),
    "sum to zero, wide 200x2000, 0.1": partial(
        constrained, partial(gaussian, 200, 2000), "sum to zero", 0.1
    ),
    "simplex, spectra 100x700, 0": partial(constrained, partial(spectra, 100, 700), "simplex", 0),
    "ordered, tall 2000x500, 0.01": partial(constrained, partial(runs, 2000, 500), "ordered", 0.01),
}


def data_cases(directory):
    return {
        f"fused, {name}, 0.01": partial(fused, partial(load, file), 0.01)
        for name, file in present(directory, "gasoline_nir", "tecator_meats")
    }
