"""Exponentials and logarithms for kernels. Unlike calls to libm, loops over these vectorise."""

import math

import numpy as np

from skadmm._jit import inner_kernel
from skadmm.solver.vectors import clip

_EXP_SERIES = np.array([1 / math.factorial(degree) for degree in range(13, 0, -1)])
_ATANH_SERIES = 2 / np.arange(31.0, 0, -2)
_LOG_TWO = math.log(2)


@inner_kernel
def compute_exponentials(x: float) -> tuple[float, float]:
    """Return ``exp(x)`` and ``expm1(x)`` to a relative ``eps · (2 + |x|)``, for ``|x| ≤ 700``."""
    x = clip(x, -700.0, 700.0)
    exponent = np.floor(x * (1 / _LOG_TWO) + 0.5)
    remainder, series = x - exponent * _LOG_TWO, 0.0
    for i in range(len(_EXP_SERIES)):
        series = (series + _EXP_SERIES[i]) * remainder
    # Adding 2⁵² moves the biased exponent to the lowest bits of the mantissa.
    bits = np.float64(exponent + (2.0**52 + 1023)).view(np.int64)
    value = np.int64(bits << 52).view(np.float64) * (1 + series)
    return value, series if exponent == 0 else value - 1


@inner_kernel
def compute_log1p(x: float) -> float:
    """Return ``log(1 + x)`` for ``0 ≤ x ≤ 1``."""
    ratio, series = x / (2 + x), 0.0
    for i in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[i]
    return series * ratio
