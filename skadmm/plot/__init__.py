"""Plots of fitted models and searches. They need the ``plot`` extra (matplotlib).

Each accepts a fitted pipeline or search in place of the estimator inside it.
"""

from skadmm.plot.convergence import plot_convergence
from skadmm.plot.features import plot_coefficients, plot_path, plot_stability
from skadmm.plot.searches import plot_cv, plot_grid_search

__all__ = [
    "plot_coefficients",
    "plot_convergence",
    "plot_cv",
    "plot_grid_search",
    "plot_path",
    "plot_stability",
]
