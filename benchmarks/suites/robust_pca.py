"""Robust PCA at the default alpha. Names give the shape of X."""

from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sporco.admm.rpca import RobustPCA

import skadmm
from benchmarks.datasets import grey_image
from benchmarks.race import Case, Peer


def build(X, first_count):
    """SPORCO's stopping test does not bound the objective, so it gets iteration counts."""
    alpha = max(X.shape) ** -0.5

    def with_sporco(n_iter):
        options = {"MaxMainIter": n_iter, "RelStopTol": 0, "FastSolve": True}
        # LAPACK's SVD is faster on a tall matrix.
        solver = RobustPCA(X.T if is_wide else X, alpha, RobustPCA.Options(options))
        return solver.solve()[0].T if is_wide else solver.solve()[0]

    is_wide, counts = len(X) < X.shape[1], [round(first_count * 1.1**k) for k in range(12)]
    return Case(
        lambda: skadmm.ADMMRobustPCA().fit(X).low_rank_,
        [Peer("sporco", with_sporco, counts)],
        lambda L: np.linalg.svdvals(L).sum() + alpha * np.abs(X - L).sum(),
        time_limit=12.0,
    )


def build_planted(shape, rank, outlier_fraction, noise, first_count):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) / np.sqrt(rank)
    X += (rng.random(shape) < outlier_fraction) * rng.uniform(-10, 10, shape)
    return build(X + noise * rng.normal(size=shape), first_count)


def build_video(frame_count, first_count):
    """A dark rectangle crosses a photograph under changing light, with sensor noise."""
    scene, times = grey_image("flower")[::10, ::10], np.arange(frame_count)
    frames = scene * (1 + 0.1 * np.sin(times / 7))[:, None, None]
    for frame, left in zip(frames, times * 58 // frame_count, strict=True):
        frame[15:27, left : left + 6] = 0.02
    frames += 0.02 * np.random.default_rng(7).normal(size=frames.shape)
    return build(frames.reshape(frame_count, -1), first_count)


CASES = {
    "rank 2, 50x40": partial(build_planted, (50, 40), 2, 0.05, 0, 35),
    "rank 5, 200x200": partial(build_planted, (200, 200), 5, 0.1, 0, 95),
    "rank 20, 500x500": partial(build_planted, (500, 500), 20, 0.05, 0, 85),
    "rank 4, 3000x80": partial(build_planted, (3000, 80), 4, 0.05, 0, 130),
    "noisy rank 5, 300x100": partial(build_planted, (300, 100), 5, 0.05, 0.05, 265),
    "digits 1797x64": lambda: build(load_digits().data, 360),
    "video 50x2752": partial(build_video, 50, 290),
}
