"""
Compressed sensing
==================

A signal that is sparse in the cosine basis is recovered from a tenth of its samples. The wide
matrix is a ``LinearOperator``, and is never formed. Exact samples call for basis pursuit,
``min ‖x‖₁`` subject to ``Ax = b``, and noisy ones for the lasso.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import fft
from scipy.sparse.linalg import LinearOperator

from skadmm import solve
from skadmm.functions import L1, AffineSet, LeastSquares

rng = np.random.default_rng(0)
length, n_samples, n_tones, noise = 4096, 410, 30, 0.01
spectrum = np.zeros(length)
spectrum[rng.choice(length // 8, n_tones, replace=False)] = 3 * rng.standard_normal(n_tones)
signal = fft.idct(spectrum, norm="ortho")
times = np.sort(rng.choice(length, n_samples, replace=False))


def sample(x):
    return fft.idct(x, norm="ortho")[times]


def adjoint(samples):
    return fft.dct(np.bincount(times, samples, length), norm="ortho")


A = LinearOperator((n_samples, length), sample, adjoint, dtype=float)
noisy = signal[times] + noise * rng.standard_normal(n_samples)
results = {
    "basis pursuit, exact samples": solve(AffineSet(A, signal[times]), L1()),
    "lasso, noisy samples": solve(LeastSquares(A, noisy), L1(noise)),
}

_, axes = plt.subplots(2, figsize=(10, 6), sharex=True, layout="constrained")
for axis, (name, result) in zip(axes, results.items(), strict=True):
    error = np.linalg.norm(result.z - spectrum) / np.linalg.norm(spectrum)
    print(f"{name}: relative error {error:.1e} after {result.n_iter} iterations")
    axis.plot(signal, color="0.7", linewidth=3, label="signal")
    axis.plot(fft.idct(result.z, norm="ortho"), linewidth=1, label="recovered")
    axis.plot(times, signal[times], "k.", label="sampled here")
    axis.set(title=name, xlim=(0, 400))
axes[0].legend(loc="upper right", ncols=3)
plt.show()
