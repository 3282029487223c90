"""A sum of functions, each of its own part of the argument."""

from collections.abc import Sequence

import numpy as np

from skadmm.functions.base import Function


class Stacked(Function):
    """``f₁(x₁) + f₂(x₂) + …``, where the parts ``xₖ`` are consecutive slices of ``x``.

    With ``A = vstack([A₁, A₂, …])``, this lets `solve` minimise ``f(x) + Σ fₖ(Aₖx)``.

    Parameters
    ----------
    parts : sequence of (Function, int)
        Each function, with the length of its part along the first axis.
    """

    def __init__(self, parts: Sequence[tuple[Function, int]]):
        if not (parts and all(map(_is_part, parts))):
            raise ValueError(
                f"parts must be pairs of a function and a positive length; got {parts!r}."
            )
        self._functions = [function for function, _ in parts]
        self._ends = np.cumsum([length for _, length in parts])

    def __call__(self, x: np.ndarray) -> float:
        return float(sum(f(part) if callable(f) else np.nan for f, part in self.split_argument(x)))

    def prox(self, v: np.ndarray, step: float) -> np.ndarray:
        return np.concatenate([f.prox(part, step) for f, part in self.split_argument(v)])

    def split_argument(self, x: np.ndarray) -> list[tuple[Function, np.ndarray]]:
        """Return each function with its part of `x`."""
        if len(x) != self._ends[-1]:
            raise ValueError(f"The parts' lengths add up to {self._ends[-1]}, but x has {len(x)}.")
        return list(zip(self._functions, np.split(np.asarray(x), self._ends[:-1]), strict=True))


def _is_part(part: object) -> bool:
    match part:
        case (function, int() | np.integer() as length):
            return hasattr(function, "prox") and bool(length > 0)
    return False
