"""Least squares on discrete splines, in linear time and without their ill conditioning.

Between knots that are ``L`` points apart, the banded normal equations of a cubic have a condition
number near ``L⁸``, which exceeds double precision at ``L = 100``. Here the state at each point
is its value and divided differences, which a first-order recurrence links to the next state.
Eliminating the states in turn (a Riccati recursion, as in a Kalman smoother) only adds
quantities that have the same units, so its accuracy does not depend on ``L``.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import kernel
from skadmm.linalg.cholesky import Cholesky

_DIAGONAL_INFLATION = 1 + 2e-15  # so that rounding cannot leave a pivot at or below zero


class Spline(NamedTuple):
    """A solution. With ``k`` the order, ``D`` is the operator of (k+1)-th differences."""

    values: np.ndarray
    derivative: np.ndarray  # the k-th derivative, which is constant between knots
    dual: np.ndarray  # the multiplier of each jump: Dᵀ dual is the weighted residual

    @property
    def jumps(self) -> np.ndarray:
        """``D @ values``, with exact zeros away from the knots."""
        return self.derivative[1:] - self.derivative[:-1]


def compute_spans(positions: np.ndarray, order: int) -> np.ndarray:
    """Return the divisors that turn the differences of each derivative into the next."""
    spans = np.zeros((len(positions), order))
    for j in range(1, order + 1):
        spans[:-j, j - 1] = (positions[j:] - positions[:-j]) / j
    return spans


class SplineSystem:
    """The factors that minimise, over splines whose jumps are zero except where `is_knot`::

        ½ Σ weights · (values − y)² + stiffness/2 ‖derivative − target‖² + Σ slopes · jumps

    Parameters
    ----------
    spans : ndarray of shape (n, order)
    weights : ndarray of shape (n,)
    is_knot : ndarray of bool, of shape (n − order − 1,)
    stiffness : float
    """

    def __init__(
        self, spans: np.ndarray, weights: np.ndarray, is_knot: np.ndarray, stiffness: float = 0.0
    ):
        self._spans, self._weights, self._is_knot = spans, weights, is_knot
        self._stiffness = stiffness
        state_size = spans.shape[1] + 1
        self._rows = np.empty((len(is_knot), state_size))
        hessian = np.zeros((state_size, state_size))
        _eliminate_states(spans, weights, is_knot, stiffness, self._rows, hessian)
        self._first_state_factor = Cholesky(hessian, 0.0)

    def solve(
        self, y: np.ndarray, *, target: np.ndarray | None = None, slopes: np.ndarray | None = None
    ) -> Spline:
        """Return the minimiser. `target` and `slopes` are zero by default."""
        jump_count, state_size = self._rows.shape
        derivative_rhs = np.zeros(jump_count + 1) if target is None else self._stiffness * target
        slopes = np.zeros(jump_count) if slopes is None else slopes
        spline = Spline(self._weights * y, derivative_rhs, np.empty(jump_count))
        factors = self._spans, self._is_knot, self._rows, slopes
        negative_gradient = np.zeros(state_size)
        _sweep_backward(*factors, *spline, negative_gradient)
        _sweep_forward(*factors, self._first_state_factor.solve(negative_gradient), *spline)
        return spline


@kernel
def _eliminate_states(
    spans: np.ndarray,
    weights: np.ndarray,
    is_knot: np.ndarray,
    stiffness: float,
    rows: np.ndarray,
    hessian: np.ndarray,
) -> None:
    """Propagate the Hessian of the cost-to-go backwards, storing its last row in `rows`.

    Only the lower triangle is updated until the end.
    """
    order = spans.shape[1]
    for i in range(len(weights) - 1, -1, -1):
        if i < len(is_knot):
            for a in range(order + 1):
                rows[i, a] = hessian[order, a]
            if is_knot[i]:  # eliminate the highest derivative, which is free here
                for a in range(order):
                    factor = rows[i, a] / rows[i, order]
                    hessian[a, a] *= _DIAGONAL_INFLATION
                    for b in range(a + 1):
                        hessian[a, b] -= factor * rows[i, b]
                for a in range(order + 1):
                    hessian[order, a] = 0.0
        for a in range(order, 0, -1):  # derivative a adds to the next point's derivative a − 1
            span, coupling = spans[i, a - 1], hessian[a, a - 1]
            for b in range(a):
                hessian[a, b] += span * hessian[a - 1, b]
            hessian[a, a] += span * (coupling + hessian[a, a - 1])
            for b in range(a + 1, order + 1):
                hessian[b, a] += span * hessian[b, a - 1]
        hessian[0, 0] += weights[i]
        if i <= len(is_knot):
            hessian[order, order] += stiffness
    for a in range(order + 1):
        for b in range(a):
            hessian[b, a] = hessian[a, b]


@kernel
def _sweep_backward(
    spans: np.ndarray,
    is_knot: np.ndarray,
    rows: np.ndarray,
    slopes: np.ndarray,
    value_rhs: np.ndarray,
    derivative_rhs: np.ndarray,
    offsets: np.ndarray,
    negative_gradient: np.ndarray,
) -> None:
    """Propagate the negative gradient backwards, storing its last entry in `offsets`."""
    order = spans.shape[1]
    for i in range(len(value_rhs) - 1, -1, -1):
        if i < len(is_knot):
            offsets[i] = negative_gradient[order]
            if is_knot[i]:
                factor = (negative_gradient[order] - slopes[i]) / rows[i, order]
                for a in range(order):
                    negative_gradient[a] -= factor * rows[i, a]
                negative_gradient[order] = slopes[i]
        for a in range(order, 0, -1):
            negative_gradient[a] += spans[i, a - 1] * negative_gradient[a - 1]
        negative_gradient[0] += value_rhs[i]
        if i <= len(is_knot):
            negative_gradient[order] += derivative_rhs[i]


@kernel
def _sweep_forward(
    spans: np.ndarray,
    is_knot: np.ndarray,
    rows: np.ndarray,
    slopes: np.ndarray,
    state: np.ndarray,
    values: np.ndarray,
    derivative: np.ndarray,
    dual: np.ndarray,
) -> None:
    """Propagate `state` from the first point. On entry, `dual` holds the offsets."""
    order = spans.shape[1]
    for i in range(len(values)):
        values[i] = state[0]
        if i <= len(is_knot):
            derivative[i] = state[order]
        for a in range(order):
            state[a] += spans[i, a] * state[a + 1]
        if i < len(is_knot):
            rhs = dual[i]
            for a in range(order):
                rhs -= rows[i, a] * state[a]
            if is_knot[i]:
                state[order] = (rhs - slopes[i]) / rows[i, order]
                dual[i] = slopes[i]
            else:
                dual[i] = rhs - rows[i, order] * state[order]
