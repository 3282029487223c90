"""Plots of held-out scores against hyperparameters."""

from collections import defaultdict
from itertools import cycle
from numbers import Real
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from skadmm.plot.axes import COLORS, PLAIN_TEXT, add_legend, get_axes, set_alpha_axis, set_log_axis
from skadmm.selection.nested import find_estimator

_MIN_LOG_RATIO = 10  # an axis is logarithmic if its largest value is this multiple of its smallest


def plot_cv(search: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the held-out score against alpha, with its standard error and both choices of alpha.

    The top axis gives the number of non-zero columns. Each ``l1_ratio`` has a curve; the error
    band and the counts are those of the best.

    Parameters
    ----------
    search : ADMMPathCV, ADMMLassoCV, ADMMElasticNetCV or ADMMGroupLassoCV
        A fitted search.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    hint = "Pass a fitted ADMMPathCV or ADMMLassoCV; for GridSearchCV, call plot_grid_search."
    search, _ = find_estimator(search, "alpha_1se_", hint=hint)
    results = search.cv_results_
    # A search that was pickled by an older release has neither scoring_name_ nor n_nonzero_.
    name = getattr(
        search, "scoring_name_", search.scoring if isinstance(search.scoring, str) else "score"
    )
    alphas, errors = results["param_alpha"], results["sem_test_score"]
    means = results["mean_test_score"] * (-1 if name.startswith("neg_") else 1)
    ax, label = get_axes(ax), "mean ± standard error"
    if np.ndim(getattr(search, "mse_path_", 0)) == 3:
        label = f"l1_ratio = {search.l1_ratio_:g} (best)"
        grids = np.broadcast_to(search.alphas_, search.mse_path_.shape[:2])
        curves = zip(search.l1_ratio, grids, np.ma.masked_invalid(search.mse_path_), strict=True)
        for (ratio, grid, path), color in zip(curves, cycle(COLORS[1:])):
            if ratio != search.l1_ratio_:
                ax.plot(grid, path.mean(1), color=color, linewidth=1, label=f"l1_ratio = {ratio:g}")
    ax.plot(alphas, means, color=COLORS[0], linewidth=2, label=label)
    ax.fill_between(alphas, means - errors, means + errors, color=COLORS[0], alpha=0.2, linewidth=0)
    best, largest = search.alpha_best_, search.alpha_1se_
    ax.axvline(best, color="0.2", linestyle="--", label=f"best: {best:.3g}")
    ax.axvline(largest, color="0.2", linestyle=":", label=f"one standard error: {largest:.3g}")
    ax.set_ylabel("held-out " + name.removeprefix("neg_").replace("_", " "), **PLAIN_TEXT)
    add_legend(ax)
    set_alpha_axis(ax, alphas)
    if hasattr(search, "n_nonzero_"):
        # Label the alphas nearest to evenly spaced positions on the axis.
        positions = (ax.transScale + ax.transLimits).transform(np.c_[alphas, alphas])[:, 0]
        indices = np.unique(np.abs(positions - np.linspace(0, 1, 8)[:, None]).argmin(axis=1))
        top = ax.secondary_xaxis("top")
        top.set_xticks(alphas[indices], [f"{count:.0f}" for count in search.n_nonzero_[indices]])
        top.set_xticks([], minor=True)
        top.set_xlabel("non-zero columns")
    return ax


def plot_grid_search(
    search: Any,
    x: str | None = None,
    hue: str | None = None,
    *,
    scores: Any = None,
    axes: Any = None,
) -> np.ndarray:
    """Plot each score and the fit time over two parameters, averaged over any others.

    Parameters
    ----------
    search : GridSearchCV or RandomizedSearchCV
        A fitted search.
    x, hue : str, optional
        The parameter on the x axis, and the one with a curve for each value. ``"rho"`` also
        matches ``"model__rho"``. By default, the two with the most values.
    scores : list of str, optional
        Keys of the search's ``scoring``, or ``"fit_time"``. By default, all of them.
    axes : sequence of matplotlib.axes.Axes, optional
        Where to draw, one for each score. By default, in a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
    """
    hint = "Pass a fitted GridSearchCV; for ADMMPathCV, call plot_cv."
    results = find_estimator(search, "cv_results_", "multimetric_", hint=hint)[0].cv_results_
    candidates = results["params"]
    names = list(dict.fromkeys(name for params in candidates for name in params))
    counts = {name: len({repr(params.get(name)) for params in candidates}) for name in names}
    names.sort(key=lambda name: -counts[name])
    x, hue = x and _match_name(x, names, "x"), hue and _match_name(hue, names, "hue")
    x = x or next((name for name in names if name != hue), hue)
    hue = hue or next((name for name in names if name != x and counts[name] > 1), None)
    columns = {
        key.removeprefix("mean_test_"): key for key in results if key.startswith("mean_test_")
    }
    columns["fit_time"] = "mean_fit_time"
    scores = [_match_name(name, list(columns), "scores") for name in np.ravel(scores or [*columns])]
    if axes is None:
        figsize = 1.5 + 3.6 * len(scores), 3.8
        axes = plt.subplots(1, len(scores), figsize=figsize, layout="constrained")[1]
    if len(axes := np.ravel(axes)) != len(scores):
        raise ValueError(f"axes must have one entry for each of {scores}; got {len(axes)}.")

    values = [params[x] for params in candidates if x in params]
    is_numeric, ticks = _are_numbers(values), list(dict.fromkeys(map(_format_value, values)))
    hues = [params.get(hue, "unset") for params in candidates]
    curves: Any = defaultdict(lambda: defaultdict(list))  # candidate indices by hue and position
    for index in np.argsort(hues) if _are_numbers(hues) else range(len(hues)):
        if x in (params := candidates[index]):
            position = params[x] if is_numeric else ticks.index(_format_value(params[x]))
            curves[_format_value(hues[index])][position].append(index)
    colors, sizes = COLORS, 4 + 1.5 * np.arange(len(curves))[::-1]  # coinciding curves stay visible
    if (legend_step := len(curves) // 10 + 1) > 1:
        colors, sizes = list(plt.get_cmap("viridis")(sizes / sizes[0])), np.full(len(curves), 5.0)
    for ax, score in zip(axes, scores, strict=True):
        means, entries = np.asarray(results[columns[score]]), []
        for (label, curve), size, color in zip(curves.items(), sizes, colors, strict=False):
            points = [(position, means[indices].mean()) for position, indices in curve.items()]
            (line,) = ax.plot(*np.transpose(sorted(points)), "o-", color=color, markersize=size)
            entries.append((line, label))
        if not is_numeric:
            rotation = {"rotation": 30, "ha": "right"} if len("".join(ticks)) > 30 else {}
            ax.set_xticks(range(len(ticks)), ticks, **rotation, **PLAIN_TEXT)
        elif min(values) >= 0 and _has_wide_range(np.array(values)):
            set_log_axis(ax, np.array(values, float))
        if (means > 1).all() and _has_wide_range(means):  # counts
            ax.set_yscale("log")
        ax.set_xlabel(x, **PLAIN_TEXT)
        ax.set_ylabel("fit time (s)" if score == "fit_time" else score, **PLAIN_TEXT)
    if hue:
        add_legend(axes[-1], entries[::legend_step], hue)
    return axes


def _match_name(name: str, names: list[str], parameter: str) -> str:
    matches = [name] if name in names else [key for key in names if key.endswith(f"__{name}")]
    if len(matches) != 1:
        raise ValueError(f"{parameter} must identify one of {names}; got {str(name)!r}.")
    return str(matches[0])


def _are_numbers(values: list) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _has_wide_range(values: np.ndarray) -> bool:
    return bool((values.max() >= _MIN_LOG_RATIO * values[values > 0]).any())
