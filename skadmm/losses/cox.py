"""Cox's partial likelihood, in linear time after one sort and with no overflow.

By descending time, the rows form *blocks*: the events at one time, or a run of censored rows. The
risk set of an event is its block and that block's *prefix*, all the blocks before it. So a softmax
over a risk set is a sequence of binary choices between a block and its prefix, and then a choice
of a row within a block. With ``r = weights · exp(η)``, the kernels store only these ratios:

    odds_b = Σ_{prefix of b} r / Σ_b r,        probability_i = r_i / Σ_b r.

Each event contributes its block's mean weight times ``log(Σ_prefix r + fraction · Σ_b r)``.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.losses.base import Expansion, SmoothLoss
from skadmm.solver.vectors import fill

_MAX_EXPONENT = 200.0  # differences of η are clipped to it, so that no ratio is zero or infinite
_MIN_WEIGHT = 1e-100  # relative to the largest; a smaller one could make the odds overflow
_MIN_PROBABILITY = 1e-4  # of an event's own block, in the Hessian; it bounds the Newton step


class RiskSets(NamedTuple):
    """The rows of positive weight, by descending time. At one time, the events come last."""

    order: np.ndarray
    starts: np.ndarray  # of the blocks, followed by the number of rows
    weights: np.ndarray
    term_weights: np.ndarray  # the mean weight of the block for an event, and 0 if censored
    fractions: np.ndarray  # 1, or for Efron's method 1, (d − 1)/d, ..., 1/d among d tied events


def sort_risk_sets(y: np.ndarray, weights: np.ndarray | None, ties: str = "breslow") -> RiskSets:
    """Sort `y`, whose columns are the event indicator and the time, and normalise `weights`."""
    weights = np.ones(len(y)) if weights is None else weights / weights.max()
    order = np.lexsort((y[:, 0], -y[:, 1]))
    order = order[weights[order] > _MIN_WEIGHT]
    (events, times), weights = y[order].T, weights[order] / weights.sum()
    is_boundary = (events[1:] != events[:-1]) | ((times[1:] != times[:-1]) & (events[1:] > 0))
    starts = np.flatnonzero(np.concatenate([[True], is_boundary, [True]]))
    sizes = np.diff(starts)
    term_weights = (np.add.reduceat(weights, starts[:-1]) / sizes).repeat(sizes) * events
    ranks = np.arange(len(order)) - starts[:-1].repeat(sizes)
    fractions = 1 - ranks / sizes.repeat(sizes) * (ties == "efron")
    return RiskSets(order, starts, weights, term_weights, fractions)


class CoxExpansion(Expansion):
    """An expansion whose Hessian couples the samples; `hessian_diagonal` only bounds it.

    `couplings` holds ``order``, ``starts``, the rows' probabilities, and three values for each
    block: its odds, its expected event weight ``u``, and the curvature ``κ`` of its choice. For the
    means ``v_b`` of a block and ``z_b`` of its prefix, the law of total variance gives::

        vᵀHv = Σ_b κ_b (v_b − z_b)² + u_b Σ_{i in b} probability_i (v_i − v_b)²
    """

    __slots__ = ()
    couplings: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # type: ignore[assignment]

    def multiply_hessian(self, direction: np.ndarray) -> np.ndarray:
        out = np.zeros((len(direction), self.predictor.shape[1]))
        if direction.shape[1] > 1:  # a constant is in the null space
            order, starts, probabilities, blocks = self.couplings
            scratch = np.empty((len(blocks), 2))
            for vector, product in zip(direction, out, strict=True):
                _multiply_hessian(starts, probabilities, blocks, vector := vector[order], scratch)
                product[order] = vector
        return out

    def solve_intercept_system(self, totals: np.ndarray) -> np.ndarray:
        return np.zeros_like(totals)

    def apply_root(self, matrix: np.ndarray) -> np.ndarray:
        """Overwrite `matrix` with ``F @ matrix``, where ``H = FᵀF``, and return it."""
        (means, prefix_means), couplings = np.zeros((2, matrix.shape[1])), self.couplings
        _apply_root(*couplings, matrix, means, prefix_means)
        return matrix


class PartialLikelihood(NamedTuple):
    """`CoxLoss` as a `CompiledLoss`. Its curvature ends with the probabilities and the blocks."""

    risk_sets: RiskSets
    scratch: np.ndarray  # of shape (3, len(order))

    def evaluate_loss(
        self, predictor: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> float:
        order, (probabilities, blocks) = self.risk_sets.order, _unpack(self.risk_sets, curvature)
        for i in range(len(order)):
            probabilities[i] = predictor[0, order[i]]
        value = _compute_odds(self.risk_sets, probabilities, blocks)
        _compute_derivatives(self.risk_sets, probabilities, blocks, self.scratch)
        _scatter(order, self.scratch[0], gradient[0])
        _scatter(order, self.scratch[1], curvature[0])
        return value

    def multiply_curvature(
        self, curvature: np.ndarray, output: int, vector: np.ndarray, out: np.ndarray
    ) -> None:
        order, (probabilities, blocks) = self.risk_sets.order, _unpack(self.risk_sets, curvature)
        product, scratch = self.scratch[0], self.scratch[1:].reshape((-1, 2))
        for i in range(len(order)):
            product[i] = vector[order[i]]
        _multiply_hessian(self.risk_sets.starts, probabilities, blocks, product, scratch)
        _scatter(order, product, out[0])

    def balance_dual(self, dual: np.ndarray) -> float:
        return 0.0  # the gradient sums to zero


@inner_kernel
def _unpack(risk_sets: RiskSets, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return curvature[1], curvature[2:].reshape((-1, 3))[: len(risk_sets.starts) - 1]


@inner_kernel
def _scatter(order: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    fill(0.0, out)
    for i in range(len(order)):
        out[order[i]] = values[i]


class CoxLoss(SmoothLoss):
    """Minus the log partial likelihood, less its infimum: half the deviance."""

    is_shift_invariant = True

    def __init__(self, risk_sets: RiskSets, weights: np.ndarray):
        self._risk_sets, self.weights, self.offsets = risk_sets, weights, np.zeros(1)
        self.compiled = PartialLikelihood(risk_sets, np.empty((3, len(risk_sets.order))))

    def compute_null_intercepts(self) -> np.ndarray:
        return np.zeros(1)

    def expand(self, predictor: np.ndarray) -> Expansion:
        order, starts, *_ = self._risk_sets
        probabilities, blocks = predictor[0, order], np.empty((len(starts) - 1, 3))
        derivatives, (gradient, diagonal) = np.empty((2, len(order))), np.zeros((2, predictor.size))
        value = _compute_odds(self._risk_sets, probabilities, blocks)
        _compute_derivatives(self._risk_sets, probabilities, blocks, derivatives)
        gradient[order], diagonal[order] = derivatives
        diagonal = diagonal if blocks[:, 1].any() else self.weights  # zero only with no events
        couplings = order, starts, probabilities, blocks
        return CoxExpansion(predictor, value, gradient[None], diagonal, couplings)  # type: ignore[arg-type]

    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        assert isinstance(expansion, CoxExpansion)
        order, *_, blocks = expansion.couplings
        conjugate = _bound_conjugate(self._risk_sets, blocks, dual[0, order])
        return expansion.value + conjugate + float(np.vdot(dual, expansion.predictor))


# The kernels take sorted vectors: a gather inside their short loops would serialise cache misses.
@kernel
def _compute_odds(risk_sets: RiskSets, probabilities: np.ndarray, blocks: np.ndarray) -> float:
    """Turn the predictor into `probabilities` in place, and set the odds; return the loss."""
    _, starts, weights, term_weights, fractions = risk_sets
    value, prefix_sum, prefix_max = 0.0, 0.0, -np.inf  # Σ r is prefix_sum · exp(prefix_max)
    for block in range(len(blocks)):
        rows = range(starts[block], starts[block + 1])
        largest, total, weight = -np.inf, 0.0, 0.0
        for i in rows:
            largest = max(largest, probabilities[i])
        for i in rows:
            deficit = largest - probabilities[i]
            value += weights[i] * deficit * (term_weights[i] > 0)
            probabilities[i] = weights[i] * (np.exp(-min(deficit, _MAX_EXPONENT)) if deficit else 1)
            total, weight = total + probabilities[i], weight + weights[i]
        exponent = prefix_max - largest
        ratio = np.exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))
        blocks[block, 0] = odds = prefix_sum * ratio / total
        for i in rows:
            probabilities[i] /= total
            if term_weights[i]:
                excess = max(exponent - _MAX_EXPONENT, 0.0)
                value += term_weights[i] * (np.log1p(odds / fractions[i]) + excess)
        if term_weights[rows.start] and total != weight:
            value += weight * np.log(total / weight)
        prefix_sum = prefix_sum + total / ratio if exponent > 0 else prefix_sum * ratio + total
        prefix_max = max(prefix_max, largest)
    return value


@kernel
def _compute_derivatives(
    risk_sets: RiskSets, probabilities: np.ndarray, blocks: np.ndarray, out: np.ndarray
) -> None:
    """Set ``u`` and ``κ`` in `blocks`, and the negative gradient and diagonal bound in `out`."""
    _, starts, weights, term_weights, fractions = risk_sets
    inflow = 0.0  # the weight of earlier events that falls on this block or its prefix
    for block in range(len(blocks) - 1, -1, -1):
        rows, odds = range(starts[block], starts[block + 1]), blocks[block, 0]
        received = expected = inflow / (1 + odds)
        curvature, outflow, event_weight = received * odds / (1 + odds), 0.0, 0.0
        for i in rows:
            if term_weights[i]:
                inverse = 1 / (fractions[i] + odds)
                hit, miss = fractions[i] * inverse, odds * inverse
                event_weight += term_weights[i]
                expected += term_weights[i] * hit
                outflow += term_weights[i] * miss
                curvature += term_weights[i] * miss * max(hit, _MIN_PROBABILITY)
        for i in rows:  # observed minus expected, in a form that is exact for a single event
            imbalance = weights[i] * (event_weight > 0) - probabilities[i] * event_weight
            out[0, i] = imbalance + probabilities[i] * (outflow - received)
            out[1, i] = probabilities[i] * max(expected, curvature)
        blocks[block, 1], blocks[block, 2] = expected, curvature
        inflow = received * odds + outflow


@kernel
def _multiply_hessian(
    starts: np.ndarray, probabilities: np.ndarray, blocks: np.ndarray, vector: np.ndarray,
    scratch: np.ndarray,
) -> None:  # fmt: skip
    """Replace `vector` by the gradient of ``½ vᵀHv``, by reverse-mode differentiation."""
    prefix_mean = adjoint = 0.0
    for block in range(len(blocks)):
        mean, hit = 0.0, 1 / (1 + blocks[block, 0])
        for i in range(starts[block], starts[block + 1]):
            mean += probabilities[i] * vector[i]
        scratch[block, 0], scratch[block, 1] = mean, blocks[block, 2] * (mean - prefix_mean)
        prefix_mean = hit * blocks[block, 0] * prefix_mean + hit * mean
    for block in range(len(blocks) - 1, -1, -1):
        hit = 1 / (1 + blocks[block, 0])
        total = scratch[block, 1] + hit * adjoint
        adjoint = hit * blocks[block, 0] * adjoint - scratch[block, 1]
        for i in range(starts[block], starts[block + 1]):
            deviation = vector[i] - scratch[block, 0]
            vector[i] = probabilities[i] * (blocks[block, 1] * deviation + total)


@kernel
def _apply_root(
    order: np.ndarray, starts: np.ndarray, probabilities: np.ndarray, blocks: np.ndarray,
    matrix: np.ndarray, means: np.ndarray, prefix_means: np.ndarray,
) -> None:  # fmt: skip
    """Replace ``v_i`` by ``√probability_i (√u (v_i − v_b) + √κ (v_b − z_b))`` in each column."""
    for block in range(len(blocks)):
        rows, columns = range(starts[block], starts[block + 1]), range(len(means))
        for j in columns:
            means[j] = 0.0
        for i in rows:
            row, probability = np.uint64(order[i]), probabilities[i]
            for j in columns:
                means[j] += probability * matrix[row, j]
        for i in rows:
            row = np.uint64(order[i])
            within = np.sqrt(probabilities[i] * blocks[block, 1])
            between = np.sqrt(probabilities[i] * blocks[block, 2])
            for j in columns:
                deviation = matrix[row, j] - means[j]
                matrix[row, j] = within * deviation + between * (means[j] - prefix_means[j])
        odds = blocks[block, 0]
        hit, miss = 1 / (1 + odds), odds / (1 + odds)
        for j in columns:
            prefix_means[j] = miss * prefix_means[j] + hit * means[j]


@kernel
def _bound_conjugate(risk_sets: RiskSets, blocks: np.ndarray, dual: np.ndarray) -> float:
    """Return an upper bound on ``f*(−dual)``, which is exact unless Efron's method meets ties.

    The conjugate is the least negative entropy of distributions over the risk sets that put the
    weight ``observed − dual`` on the rows. That fixes the total that each block receives, but not
    its division among tied events. Any division gives a bound. This one rescales the choices at
    the current odds, so its excess is of second order in the distance from the gradient.
    """
    _, starts, weights, term_weights, fractions = risk_sets
    tolerance = 4e-16 * (10 + np.sqrt(len(dual)))  # the rounding of a cumulative sum of `dual`
    value = outflow = balance = 0.0
    for block in range(len(blocks)):
        rows, odds = range(starts[block], starts[block + 1]), blocks[block, 0]
        received = event_weight = hits = misses = 0.0
        for i in rows:
            mass = weights[i] * (term_weights[i] > 0) - dual[i]
            if mass < -1e-15 * weights[i]:
                return np.inf
            value += _xlogy(mass, mass / weights[i])
            received, balance = received + max(mass, 0.0), balance - dual[i]
            event_weight += term_weights[i]
            hits += term_weights[i] * fractions[i] / (fractions[i] + odds)
            misses += term_weights[i] * odds / (fractions[i] + odds)
        if not balance >= -tolerance:
            return np.inf
        inflow = max(balance, 0.0)
        hits, misses = hits + inflow / (1 + odds), misses + inflow * odds / (1 + odds)
        value += _xlogy(event_weight, event_weight) - _xlogy(received, received)
        for i in range(rows.start - 1, rows.stop):  # the first term is that of the inflow
            weight, fraction = (inflow, 1.0) if i < rows.start else (term_weights[i], fractions[i])
            if weight:
                hit = fraction / (fraction + odds) * received / hits
                miss = odds / (fraction + odds) * outflow / misses if outflow < misses else 1 - hit
                hit = 1 - miss if outflow < misses else hit
                value += weight * (_xlogy(hit, hit) + _xlogy(miss, miss * fraction))
        outflow = inflow
    return value if balance <= tolerance else np.inf


@inner_kernel
def _xlogy(x: float, y: float) -> float:
    return x * np.log(y) if y > 0 else 0.0
