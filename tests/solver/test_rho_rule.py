"""The rule that adapts rho."""

import pytest

from skadmm.solver import Residuals
from skadmm.solver.rho_rule import propose_rho


def propose_from_residuals(primal, dual, iteration):
    return propose_rho(1.0, Residuals(primal, 1.0, dual, 1.0, primal, dual), iteration, 1.7)


@pytest.mark.parametrize(
    ("primal", "dual", "expected"), [(1e-2, 1e-4, 10), (1e-4, 1e-2, 0.1), (1, 0, 100), (0, 0, 1)]
)
def test_residuals_are_balanced(primal, dual, expected):
    assert propose_from_residuals(primal, dual, 10) == pytest.approx(expected)


def test_a_long_drift_lowers_rho():
    dual = 1e-6
    primal = dual * (1 - 1 / 1.7)  # the primal residual of an iterate that moves at a steady pace
    assert propose_from_residuals(primal, dual, 10) == 1
    assert propose_from_residuals(primal, dual, 5000) == pytest.approx(0.1)
    assert propose_from_residuals(dual, dual, 5000) == 1
