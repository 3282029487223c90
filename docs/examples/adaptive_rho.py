"""
Fixed against adaptive rho
==========================

Iterations that ADMM alone needs, over a grid of alpha and starting rho. With a fixed rho, a
poor choice costs a hundred times the work. The adaptive rule
recovers from any start.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from sklearn.datasets import make_regression
from sklearn.exceptions import ConvergenceWarning

from skadmm import ADMMLasso
from skadmm.plot import plot_convergence

X, y = make_regression(80, 100, n_informative=15, noise=10, random_state=0)
alphas, rhos, limit = [30, 10, 3, 1, 0.3], [1e-4, 1e-2, 1, 1e2, 1e4], 2000


def iterations(alpha, rho, adaptive):
    model = ADMMLasso(alpha, rho=rho, adaptive_rho=adaptive, polish=False, max_iter=limit)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y).n_iter_


_, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
for ax, adaptive in zip(axes, [False, True], strict=False):
    counts = np.array([[iterations(alpha, rho, adaptive) for rho in rhos] for alpha in alphas])
    ax.imshow(counts, cmap="Oranges", norm=LogNorm(10, 10 * limit), aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        ax.text(column, row, f"{count}+" if count == limit else count, ha="center", va="center")
    ax.set_xticks(range(len(rhos)), [f"{rho:g}" for rho in rhos])
    ax.set_yticks(range(len(alphas)), alphas)
    ax.set(xlabel="starting rho", ylabel="alpha", title=f"adaptive_rho={adaptive}")

plot_convergence(ADMMLasso(3, rho=1e4, polish=False).fit(X, y), ax=axes[2])
axes[2].set_title("alpha=3, from rho=10000")
plt.show()
