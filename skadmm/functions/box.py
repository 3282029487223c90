"""The indicator of a box."""

import numpy as np
from numpy.typing import ArrayLike

from skadmm._validation import require_numeric
from skadmm.functions.base import Function


class Box(Function):
    """Zero where ``lower ≤ x ≤ upper``, and infinity elsewhere. Its prox clips.

    Parameters
    ----------
    lower, upper : float, array-like or None
        Broadcast against the argument. None or an infinite bound leaves that side unbounded, and
        equal bounds fix the value.
    """

    def __init__(self, lower: ArrayLike | None = -np.inf, upper: ArrayLike | None = np.inf):
        for name, bound in (("lower", lower), ("upper", upper)):
            require_numeric(bound, name)
            if np.ma.is_masked(bound):
                raise ValueError(f"{name} has masked values. Use None or inf for no bound.")
        self.lower = convert_bound(lower, -np.inf)
        self.upper = convert_bound(upper, np.inf)
        if not np.all((self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)):
            raise ValueError(
                "The box is empty: lower must not exceed upper, and neither may be NaN. "
                f"Got lower={lower!r} and upper={upper!r}; use None for an unbounded side."
            )

    def __call__(self, x: np.ndarray) -> float:
        return 0.0 if np.array_equal(self.prox(x, 1.0), x) else np.inf

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        v = np.asarray(v)
        if np.iscomplexobj(v):
            raise ValueError("Box has no meaning for complex values.")
        return np.minimum(np.maximum(v, self.lower), self.upper, dtype=np.result_type(v, 1.0))


def convert_bound(bound: ArrayLike | None, infinity: float) -> np.ndarray:
    """Return `bound` as a float64 array, with `infinity` for each None."""
    array = np.asarray(bound)
    if array.dtype == object:
        array = np.where(array == np.array(None), infinity, array)
    return np.asarray(array, dtype=np.float64)
