"""
A penalty of your own
=====================

The sorted L1 norm (SLOPE) charges the largest coefficient the most, the second largest a little
less, and so on. That gives correlated features exactly equal coefficients, where the lasso picks
among them. All that `solve` needs of it is its prox.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import isotonic_regression

from skadmm import solve
from skadmm.functions import L1, Function, LeastSquares


class SortedL1(Function):
    """The sum of the descending `weights` times the descending absolute values."""

    def __init__(self, weights):
        self.weights = weights

    def __call__(self, x):
        return self.weights @ np.sort(np.abs(x))[::-1]

    def prox(self, v, step):
        order = np.argsort(-np.abs(v))
        sizes = np.empty_like(v)
        shrunk = np.abs(v[order]) - step * self.weights
        sizes[order] = isotonic_regression(shrunk, increasing=False).x.clip(0)
        return np.sign(v) * sizes


rng = np.random.default_rng(0)
X = rng.standard_normal((80, 12)).repeat(5, axis=1) + 0.1 * rng.standard_normal((80, 60))
truth = np.repeat([2, 0, 0, -1, 0, 0, 0, 3, 0, 0, 0, 0], 5)
loss = LeastSquares(X, X @ truth + 3 * rng.standard_normal(80))

penalties = {"lasso": L1(60), "sorted L1": SortedL1(np.linspace(100, 20, 60))}
_, axes = plt.subplots(2, figsize=(9, 5), sharex=True, sharey=True, layout="constrained")
for axis, (name, penalty) in zip(axes, penalties.items(), strict=True):
    coef = solve(loss, penalty).z
    print(f"{name}: distance from the true coefficients {np.linalg.norm(coef - truth):.2f}")
    axis.bar(np.arange(60), coef)
    axis.step(np.arange(60), truth, "k", where="mid", linewidth=1)
    axis.set(title=name, ylabel="coefficient")
axes[1].set(xlabel="feature")
plt.show()
