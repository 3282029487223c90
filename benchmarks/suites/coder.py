"""Sparse coding of image patches. Names give signals x features x atoms, then alpha."""

from functools import partial

import numpy as np
import spams
from scipy import linalg
from sklearn.decomposition import sparse_encode

import skadmm
from benchmarks import machine
from benchmarks.datasets import grey_image, patches
from benchmarks.race import Case, Peer, decades


def textbook_admm(signal, atoms, alpha, tol, rho=1.0):
    """Code one signal as in section 6.4 of Boyd et al. (2011), by the matrix inversion lemma."""
    factor = linalg.cho_factor(np.eye(atoms.shape[1]) + atoms.T @ atoms / rho)
    correlations = atoms @ signal
    z, u = np.zeros((2, len(atoms)))
    for _ in range(10_000):
        q = correlations + rho * (z - u)
        x = q / rho - atoms @ linalg.cho_solve(factor, q @ atoms, check_finite=False) / rho**2
        previous, z = z, np.sign(x + u) * np.maximum(np.abs(x + u) - alpha / rho, 0)
        u += x - z
        if max(np.linalg.norm(x - z), rho * np.linalg.norm(z - previous)) <= tol:
            break
    return z


def build(signals, atoms, alpha, *, positive=False, textbook=False):
    n_threads = machine.threads()

    def objective(codes):
        misfit = signals - codes @ atoms
        return np.vdot(misfit, misfit) / 2 + alpha * abs(codes).sum()

    def ours():
        coder = skadmm.ADMMSparseCoder(atoms, alpha=alpha, positive=positive, n_jobs=n_threads)
        return coder.fit_transform(signals)

    def with_spams():
        # The transposes are in Fortran order, as it needs. Its codes stay sparse, to its advantage.
        return spams.lasso(signals.T, atoms.T, lambda1=alpha, pos=positive, numThreads=n_threads).T

    def with_textbook(tol):
        return np.array([textbook_admm(signal, atoms, alpha, tol) for signal in signals])

    peers = [Peer("spams", with_spams)]
    if len(signals) <= 1000:
        for algorithm in ("lasso_lars", "lasso_cd"):
            settings = {"algorithm": algorithm, "alpha": alpha, "positive": positive}
            run = partial(sparse_encode, signals, atoms, **settings)
            peers.append(Peer(f"sklearn-{algorithm}", run, killable=True))
    if textbook:
        peers.append(Peer("textbook ADMM loop", with_textbook, decades(3, 8), ranked=False))
    return Case(ours, peers, objective, time_limit=8.0 if len(signals) > 1000 else 4.0)


def photographs(n_signals, side, n_atoms, alpha, **options):
    """Code the patches of one photograph with those of another."""
    signals = patches(grey_image("china"), n_signals, (side, side))
    return build(signals, patches(grey_image("flower"), n_atoms, (side, side)), alpha, **options)


def tracker_frame():
    """Code windows around a target with templates from around it, in a noisy next frame."""
    region = grey_image("china")[120:200, 130:210]
    frame = region + 0.02 * np.random.default_rng(0).standard_normal(region.shape)
    candidates, templates = patches(frame, 300, (10, 5)), patches(region, 200, (10, 5), seed=1)
    return build(candidates, templates, 0.05, textbook=True)


CASES = {
    "tracker frame 300x50x200, 0.05": tracker_frame,
    "300x64x256, 0.15": partial(photographs, 300, 8, 256, 0.15),
    "very sparse 300x64x256, 0.4": partial(photographs, 300, 8, 256, 0.4),
    "very sparse 10000x64x256, 0.4": partial(photographs, 10_000, 8, 256, 0.4),
    "1000x64x256, 0.02": partial(photographs, 1_000, 8, 256, 0.02),
    "2000x256x1024, 0.1": partial(photographs, 2_000, 16, 1024, 0.1),
    "10000x64x256, 0.05": partial(photographs, 10_000, 8, 256, 0.05),
    "positive 10000x64x256, 0.05": partial(photographs, 10_000, 8, 256, 0.05, positive=True),
    "100000x64x256, 0.15": partial(photographs, 100_000, 8, 256, 0.15),
}
