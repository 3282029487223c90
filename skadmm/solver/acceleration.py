"""Safeguarded type-II Anderson acceleration of a fixed-point iteration."""

from typing import Any, NamedTuple

import numpy as np

from skadmm._jit import kernel
from skadmm._jit.blas import LOWER, dposv

_DAMPING = 1e-10  # the relative ridge of the small least-squares problem
_ALLOWED_GROWTH = 1.5  # of the squared step length, after an extrapolation
_STATUS = np.dtype(
    [("count", np.int64), ("shortest", np.float64), ("is_extrapolated", np.bool_)], align=True
)


class Accelerator(NamedTuple):
    """The last few steps of an iteration, and the images to which they led."""

    steps: np.ndarray  # (memory + 1, size): differences of successive steps, then the last step
    images: np.ndarray  # likewise
    gram: np.ndarray  # (2 · memory + 1, memory): of the differences, its factor, the weights
    status: np.ndarray  # one record; a count of zero restarts the acceleration


def create_accelerator(memory: int, size: int, dtype: Any = np.float64) -> Accelerator:
    """Allocate for states of up to `size` elements. With no `memory`, all steps are plain."""
    steps, images = np.empty((2, memory + 1, size), dtype)
    return Accelerator(steps, images, np.empty((2 * memory + 1, memory)), np.zeros(1, _STATUS))


@kernel
def advance_state(
    accelerator: Accelerator, state: np.ndarray, step: np.ndarray, may_extrapolate: bool
) -> bool:
    """Move `state` in place, given the plain `step` from it.

    A plain step never lengthens the next one. If the last extrapolation did, return False and
    restore the plain image that it replaced.
    """
    steps, images, gram, statuses = accelerator
    status, memory, length = statuses[0], gram.shape[1], 0.0
    for j in range(len(state)):
        length += np.float64(step[j]) * step[j]
    if status.count == 0:
        status.shortest = length
    elif status.is_extrapolated and not length <= _ALLOWED_GROWTH * status.shortest:
        for j in range(len(state)):
            state[j] = images[memory, j]
        status.count = 0
        return False

    used = status.count if status.count < memory else memory
    slot = (status.count - 1) % memory if used else memory
    for j in range(len(state)):
        state[j] += step[j]
        steps[slot, j], images[slot, j] = step[j] - steps[memory, j], state[j] - images[memory, j]
    for j in range(len(state)):
        steps[memory, j], images[memory, j] = step[j], state[j]
    status.count += 1
    status.shortest, status.is_extrapolated = min(status.shortest, length), False

    factor, weights = gram[memory:], gram[2 * memory]
    for i in range(used):
        product = alignment = 0.0
        for j in range(len(state)):
            product += np.float64(steps[i, j]) * steps[slot, j]
            alignment += np.float64(steps[i, j]) * step[j]
        # The term in `length` bounds the weights where the steps hardly change.
        product += _DAMPING * (product + length) if i == slot else 0.0
        gram[i, slot] = gram[slot, i] = product
        weights[i] = alignment
    if used and may_extrapolate:
        for i in range(used):
            for j in range(used):
                factor[i, j] = gram[i, j]
        status.is_extrapolated = dposv(LOWER, used, 1, factor, memory, weights, memory, 0) == 0
        for i in range(used if status.is_extrapolated else 0):
            weight = weights[i]
            for j in range(len(state)):
                state[j] -= weight * images[i, j]
    return True
