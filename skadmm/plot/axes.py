"""The axes, legends and colours that the plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

PLAIN_TEXT: Any = {"parse_math": False, "usetex": False}  # "$a$" in a name is not mathematics
GREY = "0.8"
# tab20 without its greys, the dark shades first.
COLORS = [plt.get_cmap("tab20")(i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i // 2 != 7]


def get_axes(ax: Axes | None, width: float = 7.5, height: float = 4.5) -> Axes:
    """Return `ax`, or else the axes of a new figure of that size in inches."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def add_legend(ax: Axes, entries: list | None = None, title: str = "") -> None:
    """Add a legend outside `ax`, of (artist, label) pairs or else of the labelled artists."""
    artists, labels = zip(*entries, strict=True) if entries else ax.get_legend_handles_labels()
    options: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(
        artists, [" "] * len(labels), fontsize="small", ncols=1 + len(labels) // 20, **options
    )
    legend.set_title(title)
    legend.get_title().set(**PLAIN_TEXT)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), **PLAIN_TEXT)  # set afterwards, since legend() hides "_a"


def set_log_axis(ax: Axes, values: np.ndarray) -> None:
    """Make the x axis logarithmic, with few enough tick labels that they do not overlap."""
    smallest = values.min(where=values > 0, initial=values.max() or 1.0)
    if not values.all():
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(smallest)))
        return
    ax.set_xscale("log")
    if (ratio := values.max() / smallest) < 100:
        locator = ticker.LogLocator(subs=(1, 2, 5)) if ratio > 5 else ticker.MaxNLocator(4)
        ax.xaxis.set(major_locator=locator, major_formatter="{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def set_alpha_axis(ax: Axes, alphas: np.ndarray) -> None:
    """Put alpha on the x axis, descending from left to right."""
    set_log_axis(ax, alphas)
    ax.set_xlabel("alpha")
    ax.xaxis.set_inverted(True)
