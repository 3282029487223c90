"""Row equilibration of ``Ax + Bz = c``, which gives each row its own effective rho."""

from typing import Any

import numpy as np

from skadmm.functions import L1, Box, Pinball, Stacked
from skadmm.linalg.linear_map import LinearMap

_MAX_NORM_RATIO = 100.0  # of rows that count as balanced
_PROBE_COUNT = 8
_MAX_OFFSET_GROWTH = 1e6  # of max|c| by scaling, which bounds the cancellation in c − Bz


def estimate_row_norms(maps: list[LinearMap], c: np.ndarray) -> np.ndarray:
    """Return positive estimates of the relative row norms of ``[A, B]``, from random products.

    Scalar maps are left out, since their variable takes the units of each row.
    """
    rng, matrices = np.random.default_rng(0), [M for M in maps if M.shape]
    probes = [M @ rng.normal(size=M.shape[1]) for M in matrices for _ in range(_PROBE_COUNT)]
    norms = np.linalg.norm(probes, axis=0)
    if c.any():
        offsets = abs(c).max(axis=1) if c.ndim == 2 else abs(c)
        norms = np.maximum(norms, offsets / offsets.max() * norms.max() / _MAX_OFFSET_GROWTH)
    return np.where(norms > 0, norms, norms.max() or 1.0)


def compute_geometric_mean(values: np.ndarray) -> float:
    """Return the geometric mean of a positive vector."""
    return float(np.exp(np.log(values).sum() / len(values)))


def is_unbalanced(norms: np.ndarray) -> bool:
    """Return whether the residual norms could hide the error of the smallest rows."""
    return bool(norms.max() > _MAX_NORM_RATIO * norms.min())


def pool_row_norms(function: Any, norms: np.ndarray) -> np.ndarray:
    """Replace `norms` by their maximum over each set of rows that `function` couples."""
    if type(function) is Stacked:
        return np.concatenate([pool_row_norms(*part) for part in function.split_argument(norms)])
    return norms if type(function) in (Box, L1, Pinball) else np.full_like(norms, norms.max())


def compute_rowwise_prox(function: Any, v: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the prox with one step for each row. Rows that `function` couples share a step."""
    if type(function) is Stacked:
        parts = zip(function.split_argument(v), function.split_argument(steps), strict=True)
        return np.concatenate([compute_rowwise_prox(f, x, step) for (f, x), (_, step) in parts])
    if type(function) is L1:
        weight, ridge = steps * function.weight, steps * function.ridge
        return L1(weight, ridge=ridge, positive=function.positive).prox(v, 1.0)
    return function.prox(v, steps if type(function) is Pinball else steps.item(0))
