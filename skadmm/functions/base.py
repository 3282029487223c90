"""The interface of a function, and the validation of its weights."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike


def validate_weights(
    weights: ArrayLike, name: str, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """Return finite, non-negative `weights` in float64; flat and broadcast, if given a `shape`."""
    array = np.asarray(weights)
    is_real = array.dtype.kind in "fiub" and array.size and not np.ma.is_masked(weights)
    if not (is_real and array.item(array.argmin()) >= 0 and array.item(array.argmax()) < np.inf):
        raise ValueError(f"{name} must hold finite real numbers >= 0; got {weights!r}.")
    if shape is None:
        return array.astype(np.float64, copy=False)
    try:
        return np.full(shape, array, np.float64).ravel()
    except ValueError as error:
        raise ValueError(
            f"{name} has shape {array.shape}, which does not broadcast to {shape}."
        ) from error


class Function(ABC):
    """A closed convex function, known by its value and its proximal operator."""

    @abstractmethod
    def __call__(self, x: np.ndarray) -> float:
        """Return the value at `x`."""

    @abstractmethod
    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        """Return the ``x`` that minimises ``step · f(x) + ½‖x − v‖²``, as a new array."""
