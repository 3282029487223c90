"""The plot of a solver's history."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.covariance import EmpiricalCovariance

from skadmm.plot.axes import GREY, add_legend, get_axes
from skadmm.selection.nested import find_estimator

_EPSILON = np.finfo(float).eps


def plot_convergence(fitted: Any, *, tol: float | None = None, ax: Axes | None = None) -> Axes:
    """Plot the relative residuals, rho, the relative duality gap and its tolerance by iteration.

    A residual jumps up where the working set grows and a new outer iteration begins. A vertical
    line marks each polish. The gap is divided by the objective or, for a fitted graphical lasso,
    by the number of features, as `tol` is defined. Zero is drawn at the machine epsilon.

    Parameters
    ----------
    fitted : estimator, Result, Encoding or History
        Anything with a history, or the history itself.
    tol : float, optional
        The tolerance to draw. By default, that of an estimator that has a duality gap.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if hasattr(fitted, "fit"):
        fitted, _ = find_estimator(fitted, "history_", "tol")
    history = getattr(fitted, "history_", getattr(fitted, "history", fitted))
    if not isinstance(history, Mapping):
        raise TypeError(f"fitted must have a history, but a {type(fitted).__name__} has none.")
    ax, iterations = get_axes(ax), history["iteration"]
    ax.plot(iterations, history["primal_residual"], ".-", label="primal residual")
    ax.plot(iterations, history["dual_residual"], ".-", label="dual residual")
    ax.step(iterations, history["rho"], ".--", where="pre", color="0.4", label="rho")
    # The histories of older releases have neither of these keys.
    gaps, is_polished = history.get("dual_gap", ()), history.get("polished", ())
    if (has_gap := np.isfinite(gaps)).any():
        is_graphical = isinstance(fitted, EmpiricalCovariance)
        scales = fitted.n_features_in_ if is_graphical else np.abs(history["objective"][has_gap])
        gaps = (gaps[has_gap] / np.where(scales > 0, scales, 1.0)).clip(_EPSILON)
        ax.plot(iterations[has_gap], gaps, ".-", color="C2", label="duality gap")
        ax.plot(iterations[has_gap][-1], gaps[-1], "*C2", markersize=12, label="final gap")
        tol = getattr(fitted, "tol", None) if tol is None else tol
    if tol:
        ax.axhline(tol, color="C2", linestyle=":", label=f"tol = {tol:g}")
    if np.any(is_polished):
        options: Any = {"transform": ax.get_xaxis_transform(), "color": GREY, "zorder": 1}
        ax.vlines(np.unique(iterations[is_polished]), 0, 1, label="polish", **options)
    if hasattr(fitted, "converged_"):
        status = "converged" if fitted.converged_ else "not converged"
        ax.set_title(f"{status} after {np.sum(fitted.n_iter_)} iterations")
    ax.set_yscale("log", nonpositive="mask")
    ax.set_xlim(np.array([-0.03, 1.05]) * iterations.max(initial=1))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel="ADMM iteration", ylabel="relative residual and gap, and rho")
    add_legend(ax)
    return ax
