"""The kernels of the losses that are a sum of scalar functions, under one compiled signature."""

from typing import NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.losses.base import Expansion
from skadmm.losses.elementary import compute_exponentials, compute_log1p
from skadmm.solver.vectors import clip

BINOMIAL, TWEEDIE, SQUARED_HINGE, HUBER = range(4)

LARGEST_MARGIN = 200.0  # beyond it a probability stops falling, so no curvature is ever zero
# A sample far on the wrong side has a gradient but no curvature, so a Newton step could be of any
# length. In the Hessian, the true class has at least this probability.
MIN_PROBABILITY = 1e-4
MAX_EXPONENT = 300.0
UNDERFLOW = 1e-60  # a probability or an exponential that stands for zero
MIN_CURVATURE = 1e-8  # on a linear piece, relative to the secant from the minimum
_SECANT_FRACTION = 0.003  # the same for `HUBER`, whose quadratic piece may hold few samples


class ElementwiseLoss(NamedTuple):
    """A `CompiledLoss` with one output. Its curvature is the diagonal of the Hessian."""

    kind: int
    weights: np.ndarray
    targets: np.ndarray  # the signs of the labels; log y for `TWEEDIE`; y for `HUBER`
    positive_weights: np.ndarray  # for `TWEEDIE`: `weights` where y > 0, and otherwise zero
    parameter: float = 0.0  # the power of `TWEEDIE`, or the delta of `HUBER`

    def expand(self, predictor: np.ndarray) -> Expansion:
        """Call `evaluate_loss` from Python."""
        gradient, curvature = np.empty((2, *predictor.shape))
        value = _evaluate_samples(
            self, np.ascontiguousarray(predictor[0]), gradient[0], curvature[0]
        )
        return Expansion(predictor, value, gradient, curvature[0])

    def evaluate_loss(
        self, predictor: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> float:
        return _evaluate_samples(self, predictor[0], gradient[0], curvature[0])

    def multiply_curvature(
        self, curvature: np.ndarray, output: int, vector: np.ndarray, out: np.ndarray
    ) -> None:
        for i in range(len(vector)):
            out[0, i] = curvature[0, i] * vector[i]

    def balance_dual(self, dual: np.ndarray) -> float:
        total = magnitude = 0.0
        for i in range(dual.shape[1]):
            total, magnitude = total + dual[0, i], magnitude + abs(dual[0, i])
        fraction = 2 * abs(total) / (magnitude + abs(total))
        for i in range(dual.shape[1]):
            dual[0, i] *= 1 - fraction if (dual[0, i] > 0) == (total > 0) else 1.0
        return fraction


@kernel
def _evaluate_samples(
    loss: ElementwiseLoss, predictor: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
) -> float:
    kind, weights, targets, positive_weights, parameter = loss
    total = 0.0
    if kind == BINOMIAL:
        for i in range(len(predictor)):
            margin = predictor[i] * targets[i]
            odds = compute_exponentials(-clip(abs(margin), 0.0, LARGEST_MARGIN))[0]
            larger = 1 / (1 + odds)
            hit = larger if margin > 0 else odds * larger
            miss = weights[i] * (odds * larger if margin > 0 else larger)
            total += weights[i] * (compute_log1p(odds) - (0.0 if margin > 0 else margin))
            gradient[i], curvature[i] = miss * targets[i], miss * clip(hit, MIN_PROBABILITY, 1.0)
    elif kind == HUBER:
        for i in range(len(predictor)):
            residual = targets[i] - predictor[i]
            slope = clip(residual, -parameter, parameter)
            total += weights[i] * slope * (residual - slope / 2)
            gradient[i] = weights[i] * slope
            curvature[i] = weights[i] * (
                1.0 if slope == residual else _SECANT_FRACTION * slope / residual
            )
    elif kind == TWEEDIE:
        power = parameter
        for i in range(len(predictor)):
            log_ratio, weight, positive = predictor[i] - targets[i], weights[i], positive_weights[i]
            first, first_change, first_integral = _integrate_exponential(2 - power, log_ratio)
            second, second_change, second_integral = _integrate_exponential(1 - power, log_ratio)
            value = first_integral - second_integral if positive else first * (1 / (2 - power))
            total += weight * value if weight else 0.0
            gradient[i] = weight * (second_change - first_change if positive else -first)
            curvature[i] = (
                weight * ((2 - power) * first + UNDERFLOW) + positive * (power - 1) * second
            )
    else:
        for i in range(len(predictor)):
            deficit = clip(1 - targets[i] * predictor[i], 0.0, np.inf)
            total += weights[i] * deficit * deficit
            gradient[i] = 2 * weights[i] * targets[i] * deficit
            curvature[i] = weights[i] * (2.0 * (deficit > 0) + MIN_CURVATURE)
    return clip(total, 0.0, np.inf)


@inner_kernel
def _integrate_exponential(rate: float, t: float) -> tuple[float, float, float]:
    """Return ``e^(rate · t)``, that minus 1, and its integral from 0 to `t`."""
    if rate == 0:
        return 1.0, 0.0, t
    value, change = compute_exponentials(clip(rate * t, -np.inf, MAX_EXPONENT))
    return value, change, change * (1 / rate)
