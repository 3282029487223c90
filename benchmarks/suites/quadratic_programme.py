"""`solve` on ``½ xᵀPx + qᵀx`` subject to ``lower ≤ Ax ≤ upper``, against OSQP.

Names give the numbers of variables and of rows. Both solvers are timed with their setup. The
objective adds an exact L1 penalty on violations, so an infeasible point gains nothing.
"""

from functools import partial

import numpy as np
import osqp
from scipy import sparse

import skadmm
from benchmarks.race import Case, Peer, decades
from skadmm.functions import Box, Quadratic


def create_dense(rng, size, inequality_count, equality_count):
    root = rng.normal(size=(size, size))
    A = rng.normal(size=(inequality_count + equality_count, size))
    slack = np.append(rng.random(inequality_count), np.zeros(equality_count))
    upper = A @ rng.normal(size=size) + slack
    P = root.T @ root / size + 0.01 * np.eye(size)
    return P, rng.normal(size=size), A, np.where(slack > 0, -np.inf, upper), upper


def create_box(rng, size):
    root = rng.normal(size=(2 * size, size)) + 0.3 * rng.normal(size=(2 * size, 1))
    return root.T @ root, size * rng.normal(size=size), None, -np.ones(size), np.ones(size)


def create_sparse(rng, size, row_count):
    draw = partial(sparse.random_array, density=4 / size, rng=rng, data_sampler=rng.standard_normal)
    root, A = draw((size, size)), draw((row_count, size))
    P = root.T @ root + 0.01 * sparse.eye_array(size)
    return P, rng.normal(size=size), A, -rng.random(row_count), rng.random(row_count)


def create_portfolio(rng, asset_count, factor_count):
    """A long-only portfolio with a factor model of risk. The exposures are variables too."""
    loadings = sparse.random_array(
        (factor_count, asset_count), density=0.5, rng=rng, data_sampler=rng.standard_normal
    )
    variances = np.append(rng.random(asset_count) * factor_count**0.5, np.ones(factor_count))
    A = sparse.block_array([
        [loadings, -sparse.eye_array(factor_count)],
        [np.ones((1, asset_count)), None],
        [sparse.eye_array(asset_count), None],
    ])  # fmt: skip
    lower = np.concatenate([np.zeros(factor_count), [1], np.zeros(asset_count)])
    upper = np.append(np.zeros(factor_count), np.ones(1 + asset_count))
    q = np.append(-rng.normal(size=asset_count), np.zeros(factor_count))
    return sparse.diags_array(2 * variances), q, A, lower, upper


def create_control(rng, state_count, input_count, horizon):
    """Model predictive control of a stable linear system, with bounded states and inputs."""
    dynamics = np.eye(state_count) + 0.1 * rng.normal(size=(state_count, state_count))
    dynamics /= np.abs(np.linalg.eigvals(dynamics)).max()
    inputs = rng.normal(size=(state_count, input_count))
    counts = [horizon * state_count, horizon * input_count]
    transitions = sparse.hstack([
        sparse.eye_array(counts[0]) - sparse.kron(sparse.eye_array(horizon, k=-1), dynamics),
        -sparse.kron(sparse.eye_array(horizon), inputs),
    ])  # fmt: skip
    offsets = np.zeros(counts[0])
    offsets[:state_count] = dynamics @ rng.uniform(-1, 1, state_count)
    costs = np.append(np.tile(10 * rng.random(state_count), horizon), np.full(counts[1], 0.1))
    limits = np.repeat([2.0, 0.1], counts)
    A = sparse.vstack([transitions, sparse.eye_array(sum(counts))])
    bounds = np.append(offsets, -limits), np.append(offsets, limits)
    return sparse.diags_array(costs), np.zeros(sum(counts)), A, *bounds


def create_kernel_svm(rng, sample_count):
    """The dual of a support vector machine with a Gaussian kernel."""
    labels = rng.choice([-1.0, 1.0], sample_count)
    X = rng.normal(size=(sample_count, 10)) + 0.4 * labels[:, None]
    P = np.exp(-np.sum((X[:, None] - X) ** 2, axis=2) / 20) * np.outer(labels, labels)
    A = sparse.vstack([labels[None], sparse.eye_array(sample_count)])
    ones = np.ones(sample_count)
    return P, -ones, A, np.zeros(1 + sample_count), np.append(0, ones)


def create_linear_svm(rng, sample_count, feature_count):
    """The primal of a support vector machine, with a slack variable for each sample."""
    X = sparse.random_array(
        (sample_count, feature_count), density=0.15, rng=rng, data_sampler=rng.standard_normal
    )
    labels = np.sign(X @ rng.normal(size=feature_count) + rng.normal(size=sample_count))
    identity = sparse.eye_array(sample_count)
    A = sparse.block_array([[X * labels[:, None], identity], [None, identity]])
    is_slack = np.repeat([0.0, 1.0], [feature_count, sample_count])
    lower = np.repeat([1.0, 0.0], sample_count)
    return sparse.diags_array(1 - is_slack), is_slack, A, lower, np.full(len(lower), np.inf)


def create_obstacle(rng, side):
    """A membrane on a square grid, under a load and above an obstacle."""
    chain = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    waves = np.sin(np.linspace(0, 3 * np.pi, side))
    lower, load = 0.3 * np.outer(waves, waves).ravel() - 0.2, 10 * rng.random(side**2) / side**2
    return sparse.kronsum(chain, chain), load, None, lower, np.full(side**2, np.inf)


def build_case(create_problem, *sizes, seed=0):
    P, q, A, lower, upper = create_problem(np.random.default_rng(seed), *sizes)
    P, A = (M.tocsc() if sparse.issparse(M) else M for M in (P, A))
    rows = sparse.csc_matrix(sparse.eye_array(len(q)) if A is None else A)
    triangle = sparse.csc_matrix(sparse.triu(P))

    def run_osqp(polishing, tol):
        solver = osqp.OSQP()
        options = {"eps_abs": tol, "eps_rel": tol, "max_iter": 10**6, "verbose": False}
        solver.setup(triangle, q, rows, lower, upper, polishing=polishing, **options)
        return solver.solve(raise_error=False)

    penalty = 2 * np.abs(run_osqp(False, 1e-3).y).max()  # exact if above every multiplier

    def compute_objective(result):
        x, image = result.x, rows @ result.x
        return x @ (P @ x) / 2 + q @ x + penalty * np.abs(image - image.clip(lower, upper)).sum()

    peers = [
        Peer("OSQP", partial(run_osqp, False), decades(3, 10)),
        Peer("OSQP, polished", partial(run_osqp, True), decades(2, 10)),
    ]
    return Case(
        lambda: skadmm.solve(Quadratic(P, q), Box(lower, upper), A=A), peers, compute_objective
    )


CASES = {
    "dense 10, 20 rows": partial(build_case, create_dense, 10, 18, 2),
    "dense 150, 300 rows": partial(build_case, create_dense, 150, 260, 40),
    "dense box 500": partial(build_case, create_box, 500),
    "sparse 1000, 1500 rows": partial(build_case, create_sparse, 1000, 1500),
    "portfolio 2020, 2021 rows": partial(build_case, create_portfolio, 2000, 20),
    "control 540, 900 rows": partial(build_case, create_control, 12, 6, 30),
    "kernel SVM 600, 601 rows": partial(build_case, create_kernel_svm, 600),
    "linear SVM 1050, 2000 rows": partial(build_case, create_linear_svm, 1000, 50),
    "obstacle 3600": partial(build_case, create_obstacle, 60),
}
