"""Trace each output column of a fitted transformer to the input columns that it came from."""

import re
from copy import copy
from itertools import count
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.utils.validation import check_is_fitted

type _Sources = frozenset[tuple[int, str]]  # (unique id, name) of each source of one column

_SOURCE_IDS = count()


def get_feature_groups(transformer: Any) -> np.ndarray:
    """Return, for each output column of a fitted transformer, the name of its input column.

    An interaction is labelled ``"a:b"``. A column that mixes all the inputs, such as a principal
    component, is a group of its own. No name is parsed, so distinct sources never share a label.

    Parameters
    ----------
    transformer : estimator
        A fitted ``ColumnTransformer``, ``FeatureUnion``, ``Pipeline`` or single transformer.

    Returns
    -------
    ndarray of shape (n_features_out,)
        Strings, for the ``groups`` of a model. Unnamed inputs are ``"x0"``, ``"x1"``...
    """
    check_is_fitted(transformer)
    first = transformer
    while isinstance(first, Pipeline):
        first = next(step for _, step in first.steps if step not in (None, "passthrough"))
    if not hasattr(first, "n_features_in_"):
        raise ValueError(
            f"transformer must be fitted on a table of columns, but {first!r} has no "
            "n_features_in_. Put it in a ColumnTransformer."
        )
    names = getattr(first, "feature_names_in_", [f"x{i}" for i in range(first.n_features_in_)])
    inputs = list(map(_create_source, names))
    outputs = _trace_sources(transformer, inputs)
    labels, used_labels = {}, set()
    for sources in dict.fromkeys(inputs + outputs):
        label = ":".join(name for _, name in sorted(sources))
        while label in used_labels:  # as with the interaction of "a" and "b", and a column "a:b"
            label += "'"
        labels[sources] = label
        used_labels.add(label)
    return np.array([labels[sources] for sources in outputs], dtype=object)


def _create_source(name: str) -> _Sources:
    return frozenset([(next(_SOURCE_IDS), str(name))])


def _trace_sources(step: Any, inputs: list[_Sources]) -> list[_Sources]:
    """Return the sources of each output of `step`, given those of its inputs."""
    if step in (None, "passthrough"):
        return inputs
    if isinstance(step, Pipeline):
        for _, child in step.steps:
            inputs = _trace_sources(child, inputs)
        return inputs
    if isinstance(step, FeatureUnion):
        children = [child for _, child in step.transformer_list if child != "drop"]
        return [sources for child in children for sources in _trace_sources(child, inputs)]
    if isinstance(step, ColumnTransformer):
        outputs: list[_Sources] = []
        for name, child, _ in step.transformers_:
            selected = [inputs[index] for index in step._transformer_to_input_indices[name]]
            width = step.output_indices_[name].stop - step.output_indices_[name].start
            is_trivial = len(selected) == 1 or not width
            outputs += selected * width if is_trivial else _trace_sources(child, selected)
        return outputs
    if isinstance(step, FunctionTransformer) and isinstance(step.func, np.ufunc | None):
        return inputs  # elementwise
    if not hasattr(step, "get_feature_names_out"):
        raise ValueError(
            f"Cannot trace the columns of {step!r} in transformer: it has no "
            'get_feature_names_out. Give a FunctionTransformer feature_names_out="one-to-one".'
        )
    # Rename the inputs to delimited indices, which can be found unambiguously in the output names.
    probe, placeholders = copy(step), [f"\x02{index}\x03" for index in range(len(inputs))]
    vars(probe)["feature_names_in_"] = np.array(placeholders, dtype=object)
    if isinstance(probe, OneHotEncoder):
        probe.feature_name_combiner = lambda feature, category: feature
    return [
        frozenset().union(*(inputs[int(index)] for index in re.findall("\x02(\\d+)\x03", name)))
        or _create_source(name)
        for name in probe.get_feature_names_out(np.array(placeholders, dtype=object))
    ]
