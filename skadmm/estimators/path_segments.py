"""Solve a path in consecutive warm-started segments, so that the caller can stop it early."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from skadmm.problems.linear.problem import Fits
from skadmm.solver import Settings

_SEGMENT_COUNT, _MIN_SEGMENT_LENGTH = 12, 2


def get_segment_length(alpha_count: int) -> int:
    """Return the number of alphas to solve between two decisions to continue."""
    return max(alpha_count // _SEGMENT_COUNT, _MIN_SEGMENT_LENGTH)


def iterate_path(problem: Any, alphas: np.ndarray, settings: Settings) -> Iterator[Fits]:
    """Yield the solutions of each segment of `alphas`."""
    length, start = get_segment_length(len(alphas)), None
    for first in range(0, len(alphas), length):
        yield (fits := problem.solve(alphas[first : first + length], start, settings))
        start = fits.coefs[-1]


def solve_until_stopped(
    problem: Any, alphas: np.ndarray, settings: Settings, advance: Callable[[int], bool]
) -> Fits:
    """Return the path up to the first segment after which ``advance(alpha_count)`` is true."""
    segments = []
    for fits in iterate_path(problem, alphas, settings):
        segments.append(fits)
        if advance(len(fits.coefs)):
            break
    return concatenate_fits(segments)


def slice_fits(fits: Fits, indices: slice | np.ndarray) -> Fits:
    """Return the solutions at some of the alphas."""
    return Fits._make(None if field is None else field[indices] for field in fits)


def concatenate_fits(segments: Sequence[Fits]) -> Fits:
    """Return consecutive segments as one path."""
    fields = zip(*segments, strict=True)
    return Fits._make(None if parts[0] is None else np.concatenate(parts) for parts in fields)
