"""Dictionary learning on image patches: the time to reach skadmm's objective on held-out ones.

Names give patches x features x atoms, then alpha and how skadmm was run. All of the mini-batch
learners use the same batch size. scikit-learn's two are slow, so each gets one run of a fixed
time; where that falls short of the objective, the ratio is a lower bound.
"""

import time
from functools import partial

import numpy as np
import spams
from sklearn.decomposition import DictionaryLearning, MiniBatchDictionaryLearning

import skadmm
from benchmarks import machine
from benchmarks.datasets import grey_image, patches
from benchmarks.race import Case, Peer

ACCURACY = 1e-3
HELD_OUT = 2000
BATCH_SIZE = 512
PASSES = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 140, 200)


def build(n_patches, n_atoms, alpha, seconds, **options):
    held_out, X = np.split(patches(grey_image("china"), HELD_OUT + n_patches, (8, 8)), [HELD_OUT])
    n_threads, shared = machine.threads(), {"alpha": alpha, "random_state": 0}

    def objective(atoms):
        codes = spams.lasso(held_out.T, np.asfortranarray(atoms.T), lambda1=alpha, numThreads=1).T
        misfit = held_out - codes @ atoms
        return np.vdot(misfit, misfit) / 2 + alpha * abs(codes).sum()

    def ours():
        model = skadmm.ADMMDictionaryLearning(n_atoms, n_jobs=n_threads, **shared, **options)
        return model.fit(X).components_

    def with_spams(passes):
        steps = {"batchsize": BATCH_SIZE, "iter": -(-passes * len(X) // BATCH_SIZE)}
        return spams.trainDL(
            X.T, K=n_atoms, lambda1=alpha, numThreads=n_threads, verbose=False, **steps
        ).T

    def with_sklearn(learner, seconds):
        deadline = time.perf_counter() + seconds

        def watch(state):
            if time.perf_counter() > deadline:
                raise TimeoutError(state["dictionary"])

        model = learner(
            n_atoms, max_iter=10**6, tol=0, fit_algorithm="cd", callback=watch, **shared
        )
        try:
            return model.fit(X).components_
        except TimeoutError as stop:
            return stop.args[0]

    online = partial(MiniBatchDictionaryLearning, batch_size=BATCH_SIZE, max_no_improvement=None)
    # scikit-learn's learners are not ranked, so that they are timed although SPAMS is faster.
    peers = [Peer("spams", with_spams, PASSES)] + [
        Peer(name, partial(with_sklearn, learner), [seconds], ranked=False)
        for name, learner in (("sklearn-minibatch", online), ("sklearn-batch", DictionaryLearning))
    ]
    return Case(ours, peers, objective, match_ours=True)


CASES = {
    "2000x64x64, 0.15, defaults": partial(build, 2_000, 64, 0.15, 4.5),
    "5000x64x256, 0.15, 3 mini-batch sweeps": partial(
        build, 5_000, 256, 0.15, 7.0, batch_size=BATCH_SIZE, max_iter=3, tol=0
    ),
}
