"""Convert Dask collections to delayed row chunks whose rows correspond.

The row order after a shuffle (``merge``, ``set_index``, ``drop_duplicates``...) depends on the
query plan and, for a disk shuffle, on the run. Optimised separately, ``df[columns]`` and
``df.y`` each get their own shuffle. They correspond only if they share the shuffle's tasks.
"""

import re
from collections.abc import Mapping
from typing import Any

import dask.array as da
from dask.base import collections_to_expr
from dask.core import flatten, istask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from skadmm.distributed.blocks import is_dask

_SHUFFLE_NAME = re.compile("((disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin)-[0-9a-f]+$")


def find_shuffles(data: Any) -> set[str]:
    """Return the names of the shuffles that computing `data` would run."""
    graph = data.__dask_graph__() if is_dask(data) else {}
    return {
        key[0]
        for key, task in graph.items()
        if isinstance(key, tuple) and _SHUFFLE_NAME.match(key[0])
        if istask(task) and not isinstance(task, Alias)  # a persisted result keeps its name
    }


def convert_to_delayed(inputs: Mapping[str, Any]) -> dict[str, list[Delayed]]:
    """Optimise the Dask collections in `inputs` jointly, and return the row chunks of each.

    Raise a ValueError if an input, in memory or not, does not share the shuffles of "X".
    """
    arrays = {name: data for name, data in inputs.items() if isinstance(data, da.Array)}
    frames = {name: data for name, data in inputs.items() if is_dask(data) and name not in arrays}
    plans = _optimize_frames(frames) if frames else {}
    # Arrays and frames have separate optimisers, so they never share a task.
    shuffles = {
        name: {(name in arrays, shuffle) for shuffle in find_shuffles(plans.get(name, data))}
        for name, data in inputs.items()
    }
    for name in inputs:
        if shuffles[name] != shuffles["X"]:
            raise ValueError(
                f"Cannot pair the rows of X and {name}: a Dask shuffle (such as merge, set_index "
                "or drop_duplicates) leaves the row order undefined, and they do not share it. "
                "Pass columns of one Dask DataFrame, as in fit(df[columns], df[target]), or "
                "derive both from df.persist()."
            )
    chunks = {
        name: _wrap_keys(plan.__dask_keys__(), plan.__dask_graph__(), plan._name)
        for name, plan in plans.items()
    }
    if arrays:
        arrays = {name: _merge_column_chunks(array) for name, array in arrays.items()}
        keys = {name: list(flatten(array.__dask_keys__())) for name, array in arrays.items()}
        graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays.values()))
        graph = da.optimize(graph, list(keys.values()))
        chunks |= {name: _wrap_keys(keys[name], graph, arrays[name].name) for name in arrays}
    return chunks


def _optimize_frames(frames: Mapping[str, Any]) -> dict[str, Any]:
    """Return a query plan for each frame, optimised unless that would duplicate a shuffle."""
    sequence = collections_to_expr(list(frames.values()))
    plans = sequence.optimize().operands
    if len({frozenset(find_shuffles(plan)) for plan in plans}) > 1:
        plans = sequence.lower_completely().operands
    return dict(zip(frames, plans, strict=True))


def _merge_column_chunks(array: da.Array) -> da.Array:
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def _wrap_keys(keys: list, graph: Any, name: str) -> list[Delayed]:
    layer = f"delayed-{name}"
    graph = HighLevelGraph.from_collections(layer, graph, dependencies=())
    return [Delayed(key, graph, layer=layer) for key in keys]
