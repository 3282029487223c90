"""A Hessian estimated from the gradient's changes along earlier steps (block BFGS)."""

from collections import deque

import numpy as np

_MEMORY = 200  # pairs of vectors
_MIN_CURVATURE = 1e-14
_MIN_INDEPENDENT_FRACTION = 1e-12  # of a step's curvature, once the newer steps are projected out
# Unexplored directions get this multiple of the largest curvature along the last few steps.
_RECENT_COUNT, _SAFETY_FACTOR = 3, 2.0


class Secants:
    """Recent steps, each with the change in the gradient that it caused."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)

    def add_pair(self, step: np.ndarray, change: np.ndarray) -> None:
        """Store one pair."""
        self._pairs.appendleft((step, change))

    def estimate_hessian(
        self, mask: np.ndarray, scales: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return ``(shift, F, gains)``, where ``H = shift · I + Fᵀ diag(gains) F``.

        ``H`` acts on ``(scales ∘ w)[mask]``. For a quadratic it is exact on the span of the steps.
        """
        pairs = np.reshape(self._pairs, (len(self._pairs), 2, len(scales)))
        is_used = mask | pairs[:, 0].any(axis=0)
        steps = pairs[:, 0, is_used] * scales[is_used]
        changes = pairs[:, 1, is_used] / scales[is_used]
        quotients = (np.vecdot(steps, changes) / np.vecdot(steps, steps))[:_RECENT_COUNT]
        shift = np.clip(_SAFETY_FACTOR * max(quotients, default=1.0), _MIN_CURVATURE, 1.0)
        steps, changes = _conjugate_pairs(steps, changes)
        basis = np.linalg.qr(steps.T).Q.T
        factor = np.vstack([changes, basis])[:, mask[is_used]]
        return shift, factor, np.repeat([1.0, -shift], len(basis))


def _conjugate_pairs(steps: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Combine the pairs, newest first and in place, so that ``steps @ changes.T`` is the identity.

    A pair is dropped if it is dependent, or if the Hessian has changed since it was measured.
    """
    size = 0
    for step, change in zip(steps, changes, strict=True):
        if size == len(step):
            break
        total, overlap = step @ change, changes[:size] @ step
        step, change = step - overlap @ steps[:size], change - overlap @ changes[:size]
        curvature, asymmetry = step @ change, steps[:size] @ change
        if curvature > max(_MIN_INDEPENDENT_FRACTION * total, asymmetry @ asymmetry):
            changes[size] = (change - asymmetry @ changes[:size]) / np.sqrt(curvature)
            steps[size] = step / np.sqrt(curvature)
            size += 1
    return steps[:size], changes[:size]
