"""Vector operations that need no temporary array, for code that runs compiled or interpreted."""

import numpy as np

from skadmm._jit import inner_kernel, kernel

#: A bound on the relative rounding error of a dot product.
ROUNDING = 16 * np.finfo(np.float64).eps


@inner_kernel
def clip(value: float, low: float, high: float) -> float:
    """Return the point of an interval that is nearest to `value`."""
    return high if value > high else low if value < low else value


@kernel
def combine(p: float, x: np.ndarray, q: float, y: np.ndarray, out: np.ndarray) -> None:
    """Set `out`, which may be `x` or `y`, to ``p x + q y``."""
    for j in range(len(out)):
        out[j] = p * x[j] + q * y[j]


@kernel
def copy(source: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to `source`. Numba compiles a slice assignment far more slowly."""
    for j in range(len(out)):
        out[j] = source[j]


@kernel
def fill(value: float, out: np.ndarray) -> None:
    """Set every element of `out` to `value`."""
    for j in range(len(out)):
        out[j] = value


@kernel
def dot(x: np.ndarray, y: np.ndarray) -> float:
    """Return the inner product."""
    total = 0.0
    for j in range(len(x)):
        total += x[j] * y[j]
    return total
