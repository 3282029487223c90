"""Nuclear-norm completion against SoftImpute (Mazumder, Hastie and Tibshirani, 2010).

Names give the shape, the share of cells observed, and alpha as a fraction of the least that gives
zero. The baselines follow the paper: warm starts along a path of alphas, and a partial SVD.
One finds that afresh at each iteration, by scikit-learn's randomised SVD. The other, which is much
faster, borrows skadmm's idea of one subspace step from the last iteration's vectors.
"""

from functools import partial

import numpy as np
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import ThreadpoolController

import skadmm
from benchmarks.datasets import grey_image, hide, low_rank
from benchmarks.r_process import Workspace, find_rscript
from benchmarks.race import Case, Peer, Timed, decades

SPARE = 10  # singular values found beyond the last rank
PATH_TOL = 1e-4
BLAS = ThreadpoolController()


def fresh_svd(matrix, size, _):
    return randomized_svd(matrix, size, n_iter=4, random_state=0)


def warm_svd(matrix, size, right):
    """Make one step of subspace iteration from the last right vectors."""
    fresh = np.random.default_rng(size).standard_normal((max(size - len(right), 0), right.shape[1]))
    sketch = matrix @ np.vstack([right[:size], fresh]).T
    with BLAS.limit(limits=1):  # threads only slow these small factorisations down
        span, _ = np.linalg.qr(sketch)
    projection = span.T @ matrix
    with BLAS.limit(limits=1):
        right, values, rotation = np.linalg.svd(projection.T, full_matrices=False)
    return span @ rotation.T, values, right.T


def soft_impute(X, alpha, svd, tol):
    """Fill in and shrink, until the objective falls by less than `tol` of itself."""
    cells = np.flatnonzero(~np.isnan(X))
    known, Z, rank = X.take(cells), np.zeros(X.shape), 0
    _, (level,), right = fresh_svd(np.nan_to_num(X), 1, None)
    while level > alpha:
        level, objective = max(level / 2, alpha), np.inf
        while True:
            Z.put(cells, known)
            left, values, right = svd(Z, min(rank + SPARE, *X.shape), right)
            rank = np.count_nonzero(values > level)
            shrunk = values[:rank] - level
            Z = (left[:, :rank] * shrunk) @ right[:rank]
            misfit = Z.take(cells) - known
            before, objective = objective, misfit @ misfit / 2 + level * shrunk.sum()
            if before - objective <= (tol if level == alpha else PATH_TOL) * objective:
                break
    return Z


def ridge_rows(X, basis, penalties):
    """Regress the observed cells of each row of X on `basis`, all in one batch."""
    outer = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
    grams = (~np.isnan(X) @ outer).reshape(len(X), *2 * basis.shape[1:]) + np.diag(penalties)
    return np.linalg.solve(grams, (np.nan_to_num(X) @ basis)[..., None])[..., 0]


def estimate(model, X):
    """Rebuild Z. On the observed cells it is the ridge fit that also fills the others."""
    basis = model.components_.T * np.sqrt(model.singular_values_)
    return ridge_rows(X, basis, np.full(model.rank_, model.alpha_)) @ basis.T


def run_r_soft_impute(workspace, shape, alpha, rank, method, timeout, tolerance):
    call = (
        f'softImpute(X, rank.max = {rank}, lambda = {alpha}, type = "{method}", '
        f"thresh = {tolerance}, maxit = 1e5)"
    )
    values, seconds = workspace.time_call(call, "with(model, u %*% (d * t(v)))", timeout)
    return Timed(None if values is None else values.reshape(shape, order="F"), seconds)


def build(full, observed, fraction, time_limit=4.0):
    X = hide(full, observed)
    alpha = fraction * np.linalg.norm(np.nan_to_num(X), 2)

    def objective(answer):
        Z = answer if isinstance(answer, np.ndarray) else estimate(answer, X)
        misfit = (Z - X)[~np.isnan(X)]
        return misfit @ misfit / 2 + alpha * np.linalg.svdvals(Z).sum()

    run, settings = partial(soft_impute, X, alpha), decades(7, 10)
    peers = [
        Peer("SoftImpute, warm SVD", partial(run, warm_svd), settings, killable=True),
        Peer(
            "SoftImpute, fresh SVD", partial(run, fresh_svd), settings, killable=True, ranked=False
        ),
    ]
    ours = skadmm.ADMMMatrixCompletion(alpha, center=False)
    if find_rscript("softImpute"):  # it needs a bound on the rank, and is told the right one
        rank = min(ours.fit(X).rank_ + 2, min(X.shape) - 1)
        run = partial(run_r_soft_impute, Workspace("softImpute", X=X), X.shape, alpha, rank)
        peers.append(Peer("R softImpute", partial(run, "als", time_limit), decades(5, 12)))
    return Case(partial(ours.fit, X), peers, objective, time_limit, match_ours=True)


def planted(shape, rank, noise, *arguments):
    return build(low_rank(shape, rank, noise), *arguments)


CASES = {
    "rank 10 1000x1000, 20%, 1e-4": partial(planted, (1000, 1000), 10, 0.0, 0.2, 1e-4, 6.0),
    "noisy rank 10 1000x1000, 20%, 0.15": partial(planted, (1000, 1000), 10, 0.5, 0.2, 0.15),
    "noisy rank 5 2000x300, 10%, 0.1": partial(planted, (2000, 300), 5, 0.3, 0.1, 0.1),
    "photograph 320x214, 30%, 0.005": lambda: build(grey_image("china")[::2, ::2].T, 0.3, 0.005),
}
