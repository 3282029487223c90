"""The vectorisable exponential and logarithm, against NumPy's."""

import numpy as np
from numpy.testing import assert_allclose

from skadmm.losses.elementary import compute_exponentials, compute_log1p

EPSILON = np.finfo(float).eps


def test_exponentials_have_the_stated_accuracy():
    magnitudes = np.append(np.geomspace(1e-300, 700, 500), np.linspace(0, 5, 500))
    for x in np.append(magnitudes, -magnitudes):
        expected = np.exp(x), np.expm1(x)
        assert_allclose(compute_exponentials(x), expected, rtol=EPSILON * (4 + abs(x)))


def test_log1p_is_accurate_on_the_unit_interval():
    x = np.append(np.geomspace(1e-300, 1, 300), np.linspace(0, 1, 300))
    assert_allclose(list(map(compute_log1p, x)), np.log1p(x), rtol=4 * EPSILON)
