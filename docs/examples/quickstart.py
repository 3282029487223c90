"""
Quickstart
==========

A grid search over alpha and rho in a pipeline, beside the same search with scikit-learn's
``Lasso``. The data are the diabetes measurements that scikit-learn ships, with all their
pairwise products.
"""

import warnings
from importlib.util import find_spec

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from skadmm import ADMMLasso, get_iteration_count

data = load_diabetes(scaled=False)
products = PolynomialFeatures(interaction_only=True, include_bias=False)
X, y = products.fit_transform(data.data), data.target
names = products.get_feature_names_out(data.feature_names)
alphas, rhos = np.geomspace(10, 0.01, 7), [1e-4, 1e-2, 1, 1e2, 1e4]

print("The first fit after installing compiles for a few seconds.\n")
ADMMLasso().fit(X, y)


def run_search(model, scoring, **grid):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", model)])
    grid = {f"model__{name}": values for name, values in grid.items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        search = GridSearchCV(pipeline, grid, scoring=scoring, refit="r2").fit(X, y)
    print(
        f"{type(model).__name__:10s} best R² {search.best_score_:.4f}, "
        f"{1e3 * search.cv_results_['mean_fit_time'].mean():.1f} ms a fit, "
        f"{len(caught)} fits did not converge"
    )
    return search


alpha_search = run_search(ADMMLasso(), ["r2"], alpha=alphas, rho=rhos[1:4])
reference_search = run_search(Lasso(), ["r2"], alpha=alphas)

# %%
# Alpha decides the score. The starting rho changes the work, never the solution.

scores = alpha_search.cv_results_["mean_test_r2"].reshape(len(alphas), -1)
print(f"\n{'R² at':10s}" + "".join(f"{f'rho={rho:g}':>12s}" for rho in rhos[1:4]))
for alpha, row in zip(alphas, scores, strict=True):
    print(f"{f'alpha={alpha:.2g}':11s}" + "".join(f"{score:11.4f} " for score in row))

model, reference = alpha_search.best_estimator_[-1], reference_search.best_estimator_[-1]
print(f"\n{'feature':10s}{'ADMMLasso':>12s}{'Lasso':>12s}")
for column in np.flatnonzero((model.coef_ != 0) | (reference.coef_ != 0)):
    print(f"{names[column]:10s}{model.coef_[column]:12.4f}{reference.coef_[column]:12.4f}")

# %%
# So a search over rho measures iterations. Without the polish, which would end most fits early,
# a poor fixed rho reaches ``max_iter``, and the adaptive rule recovers from any start.

print("\nADMM alone, at the best alpha and with at most 2000 iterations:")
rho_search = run_search(
    ADMMLasso(model.alpha, polish=False, max_iter=2000),
    {"r2": "r2", "iterations": get_iteration_count},
    adaptive_rho=[False, True],
    rho=rhos,
)
counts = rho_search.cv_results_["mean_test_iterations"].reshape(2, -1)
print(f"\n{'iterations':10s}{'fixed':>12s}{'adaptive':>12s}")
for rho, fixed_count, adaptive_count in zip(rhos, *counts, strict=True):
    print(f"{f'rho={rho:g}':10s}{fixed_count:12.0f}{adaptive_count:12.0f}")

if find_spec("matplotlib"):  # the plot extra
    import matplotlib.pyplot as plt

    from skadmm.plot import plot_grid_search

    _, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    plot_grid_search(alpha_search, "alpha", "rho", scores=["r2"], axes=[left])
    plot_grid_search(rho_search, "rho", "adaptive_rho", scores=["iterations"], axes=[right])
    plt.show()
