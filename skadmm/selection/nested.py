"""Inspect the estimators inside pipelines and searches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline


def iterate_estimators(model: Any, transformers: tuple = ()) -> Iterator[tuple[Any, tuple]]:
    """Yield `model` and its estimators, last step first, with the transformers before each."""
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        while steps:
            yield from iterate_estimators(steps.pop(), (*transformers, *steps))
        return
    yield model, transformers
    if "estimator_" in (state := getattr(model, "__dict__", {})) and "transformer_" in state:
        transformers = *transformers, model.transformer_
    for name in state.keys() & {"best_estimator_", "estimator_", "regressor_"}:
        yield from iterate_estimators(state[name], transformers)


def find_estimator(
    model: Any, *attributes: str, hint: str = "Fit it first."
) -> tuple[Any, tuple[Any, ...]]:
    """Return the last estimator in `model` with `attributes`, and the transformers before it."""
    for estimator, transformers in iterate_estimators(model):
        if all(hasattr(estimator, name) for name in attributes):
            return estimator, transformers
    missing = "the required fitted state" if attributes[0].startswith("_") else attributes[0]
    raise NotFittedError(
        f"Neither this {type(model).__name__} nor an estimator in it has {missing}. {hint}"
    )


def get_iteration_count(
    estimator: Any, X: Any = None, y: Any = None, sample_weight: Any = None
) -> int:
    """Return the ADMM iterations of a fit, as a scorer for ``GridSearchCV(scoring={...})``.

    Rho does not change the solution, so this is what a search over rho measures. Lower is
    better: name another scorer in ``refit``.

    Parameters
    ----------
    estimator : estimator
        A fitted model, or a pipeline or search that contains one.
    X, y, sample_weight : ignored

    Returns
    -------
    int
        ``n_iter_`` of the last ADMM model, summed over its independent targets.
    """
    hint = "estimator must contain a fitted model of skadmm."
    return int(np.sum(find_estimator(estimator, "n_iter_", "rho", hint=hint)[0].n_iter_))
