"""Plots with one curve or bar for each feature."""

from contextlib import suppress
from copy import copy
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from sklearn.covariance import EmpiricalCovariance

from skadmm.estimators.graphical_lasso import CovariancePath
from skadmm.estimators.linear import LinearModel, Path
from skadmm.estimators.parameters import check_parameters, make_integer_rule
from skadmm.plot.axes import COLORS, GREY, PLAIN_TEXT, add_legend, get_axes, set_alpha_axis
from skadmm.selection.nested import find_estimator, iterate_estimators

_RULES = {"max_labels": make_integer_rule(0), "max_features": make_integer_rule(1)}


def plot_path(
    path: Any,
    *,
    feature_names: Any = None,
    max_labels: int = 10,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each coefficient against alpha, standardised if the model standardises.

    Parameters
    ----------
    path : Path or estimator
        The result of a model's ``path`` method, or a fitted search along a path. For a search,
        the chosen alpha is marked, and the coefficients there decide which are the largest.
    feature_names : sequence of str, optional
        By default, the column names of X, or those that a pipeline generates.
    max_labels : int, default=10
        How many of the largest coefficients, or groups, to colour and name. The others are grey.
    output : int, optional
        The target or class to show, if there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_parameters("plot_path", {"max_labels": max_labels}, _RULES)
    search, transformers = None, ()
    if not isinstance(path, Path):
        _reject_covariance_model(path, "plot_path")
        hint = "Pass the result of estimator.path(X, y), or a path search fitted on local data."
        search, transformers = find_estimator(path, "_path_", hint=hint)
        path = _restore_path(search)
    coefs, label = _select_coefficients(path.coefs, path.feature_scales, output)
    names = _get_names(feature_names, path.feature_names, transformers, len(coefs))
    sizes = np.abs(coefs).max(axis=1)
    chosen = sizes if search is None else coefs[:, np.abs(path.alphas - search.alpha_).argmin()]
    ranked = np.lexsort((-sizes, -np.abs(chosen)))[: np.count_nonzero(sizes)]
    keys: list = list(enumerate(names))
    if path.feature_groups is not None:
        pairs = zip(keys, path.feature_groups, strict=True)
        keys = [key if group is None else (None, group) for key, group in pairs]
    labelled = list(dict.fromkeys(keys[column] for column in ranked))[:max_labels]

    ax, entries, marker = get_axes(ax), [], "-" if len(path.alphas) > 1 else "o"
    unlabelled = [column for column in ranked if keys[column] not in labelled]
    ax.plot(path.alphas, coefs[unlabelled].T, marker, color=GREY, linewidth=0.8)
    for key, color in zip(labelled, cycle(COLORS)):
        columns = [column for column in ranked if keys[column] == key]
        lines = ax.plot(path.alphas, coefs[columns].T, marker, color=color, label=str(key[1]))
        entries.append((lines[0], key[1]))
    if search is not None:
        line = ax.axvline(search.alpha_, color="0.2", linestyle="--")
        entries.append((line, f"alpha = {search.alpha_:.3g}"))
    if entries:
        add_legend(ax, entries, "" if path.feature_groups is None else "group")
    ax.set_ylabel(label)
    set_alpha_axis(ax, path.alphas)
    return ax


def plot_coefficients(
    model: Any,
    *,
    feature_names: Any = None,
    max_features: int = 30,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the non-zero coefficients by name and group, standardised if the model standardises.

    Parameters
    ----------
    model : estimator
        A fitted linear model.
    feature_names : sequence of str, optional
        By default, the column names of X, or those that a pipeline generates.
    max_features : int, default=30
        How many of the largest coefficients to draw.
    output : int, optional
        The target or class to show, if there are several.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_parameters("plot_coefficients", {"max_features": max_features}, _RULES)
    _reject_covariance_model(model, "plot_coefficients")
    model, transformers = find_estimator(model, "coef_", hint="Pass a fitted linear model.")
    scales = getattr(model, "_feature_scales_", None)
    coefs, label = _select_coefficients(model.coef_[..., None], scales, output)
    coef, groups = coefs[:, 0], _get_groups(model)
    names = getattr(model, "feature_names_in_", None)
    names = _get_names(feature_names, names, transformers, len(coef))
    columns, palette = _rank_nonzeros(coef, max_features), {}
    colors = [COLORS[0]] * len(columns)
    if groups is not None:
        order = list(dict.fromkeys(groups[columns]))
        columns = columns[np.lexsort(np.array([columns, list(map(order.index, groups[columns]))]))]
        palette = dict(zip((group for group in order if group is not None), COLORS, strict=False))
        colors = [palette.get(group, GREY) for group in groups[columns]]
    ax = _draw_bars(ax, coef[columns], names[columns], colors, label)
    keys = [group for group in palette if group not in set(names[columns])]  # not named by a bar
    if keys:
        add_legend(ax, [(Patch(color=palette[group]), group) for group in keys], "group")
    count = np.count_nonzero(coef)
    prefix = f"the largest {len(columns)} of " if len(columns) < count else ""
    ax.set_title(f"{prefix}{count} non-zero coefficients")
    return ax


def plot_stability(
    selector: Any, *, feature_names: Any = None, max_features: int = 20, ax: Axes | None = None
) -> Axes:
    """Plot the highest selection probabilities, with one bar for each group that enters whole.

    Parameters
    ----------
    selector : ADMMStabilitySelection
        A fitted selector.
    feature_names : sequence of str, optional
        By default, the column names of X, or those that a pipeline generates.
    max_features : int, default=20
        How many bars to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_parameters("plot_stability", {"max_features": max_features}, _RULES)
    selector, transformers = find_estimator(selector, "selection_probabilities_")
    probabilities, is_selected = selector.selection_probabilities_.copy(), selector.get_support()
    names = getattr(selector, "feature_names_in_", None)
    names = _get_names(feature_names, names, transformers, len(probabilities))
    groups = _get_groups(selector)
    for group in () if groups is None else set(groups) - {None}:
        (columns,) = np.nonzero([label == group for label in groups])
        if not np.ptp(probabilities[columns]):
            names[columns[0]], probabilities[columns[1:]] = str(group), 0
    columns = _rank_nonzeros(probabilities, max_features)
    colors = ["C0" if is_selected[column] else GREY for column in columns]
    ax = _draw_bars(ax, probabilities[columns], names[columns], colors, "selection probability")
    ax.axvline(selector.threshold, color="0.2", linestyle="--")
    bound = f"expected false selections ≤ {selector.expected_false_selections_:.2g}"
    ax.set(xlim=(0, 1), title=f"threshold {selector.threshold:g}: {bound}")
    return ax


def _reject_covariance_model(model: Any, function_name: str) -> None:
    """Raise a TypeError if `model` is a graphical lasso, its path, or ends in one."""
    last, _ = next(iterate_estimators(getattr(model, "best_estimator_", model)))
    if isinstance(last, (EmpiricalCovariance, CovariancePath)):
        attribute = "precisions[index]" if isinstance(last, CovariancePath) else "precision_"
        raise TypeError(
            f"{function_name} draws the coefficients of a linear model, but {type(last).__name__} "
            f"has precision matrices instead. Draw its {attribute} with matplotlib's imshow or spy."
        )


def _restore_path(search: Any) -> Path:
    """Expand the result of `compress_path`. The fields that no plot reads are empty."""
    alphas, columns, values = search._path_
    coefs, empty = np.zeros((values.shape[1], search.n_features_in_, len(alphas))), np.empty(0)
    coefs[:, columns] = np.moveaxis(values, 0, -1)
    names = getattr(search, "feature_names_in_", None)
    scales = getattr(search, "_feature_scales_", None)
    return Path(alphas, coefs, empty, empty, empty, names, scales, _get_groups(search))


def _select_coefficients(coefs: np.ndarray, scales: Any, output: Any) -> tuple[np.ndarray, str]:
    """Return the scaled coefficients of `output`, as (n_features, n_alphas), and an axis label."""
    coefs = coefs.reshape(-1, *coefs.shape[-2:])
    if len(coefs) > 1 and output not in range(-len(coefs), len(coefs)):
        raise ValueError(
            f"The model has {len(coefs)} outputs; got output={output!r}. Pass the index of one."
        )
    coefs = coefs[output if len(coefs) > 1 else 0]
    if scales is None:
        return coefs, "coefficient"
    return coefs * scales[:, None], "standardised coefficient"


def _get_names(names: Any, fitted_names: Any, transformers: tuple, count: int) -> np.ndarray:
    """Return `names`, or else `fitted_names`, those that `transformers` generate, or x0, x1..."""
    names = fitted_names if names is None else names
    if names is None:
        with suppress(AttributeError):  # a step without get_feature_names_out
            generated = None
            for transformer in transformers:
                generated = transformer.get_feature_names_out(generated)
            names = generated
    names = [f"x{column}" for column in range(count)] if names is None else list(names)
    if len(names) != count:
        raise ValueError(f"feature_names has {len(names)} names, but X has {count} features.")
    return np.array(list(map(str, names)), dtype=object)


def _get_groups(fitted: Any) -> Any:
    """Return the group of each column of a fitted model, search or selector."""
    model = copy(getattr(fitted, "best_estimator_", getattr(fitted, "estimator", fitted)))
    if not isinstance(model, LinearModel):
        return None
    model._copy_fitted_attributes(fitted)  # the column labels
    model._add_terms(model._create_regularizer())
    return model._get_feature_groups()


def _rank_nonzeros(values: np.ndarray, max_count: int) -> np.ndarray:
    return np.argsort(-np.abs(values), kind="stable")[: min(max_count, np.count_nonzero(values))]


def _draw_bars(ax: Any, values: np.ndarray, names: np.ndarray, colors: Any, label: str) -> Axes:
    width = 6.5 + 0.07 * max(map(len, names), default=0)
    ax = get_axes(ax, width, 1.5 + 0.2 * max(len(values), 5))
    ax.barh(range(len(values)), values, color=colors)
    ax.set_yticks(range(len(values)), names, fontsize="small", **PLAIN_TEXT)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.locator_params("x", nbins=6)
    ax.set(xlabel=label, ylim=(len(values) - 0.3, -0.7))
    return ax
