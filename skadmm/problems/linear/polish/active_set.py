"""The polish for elementwise terms on a Gram matrix: a primal active-set method.

With the signs fixed, the objective is a quadratic. Each step moves towards its minimiser and
drops the first coefficient to reach zero. At the minimiser, the worst violators enter. The
Cholesky factor of the support is updated throughout. Its tiny ridge makes dependent columns an
ordinary case: the step runs along the null space until a coefficient vanishes.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import int64, uint64
from skadmm.functions.terms import compute_residual
from skadmm.linalg.factor import (
    append_column,
    remove_column,
    substitute_backward,
    substitute_forward,
)
from skadmm.linalg.systems.gram import GramSystem
from skadmm.problems.linear.progress import FLOP_BUDGET, Progress
from skadmm.problems.linear.quadratic import Quadratic, estimate_rounding
from skadmm.solver.vectors import combine, fill

_STEPS_PER_ITERATION = 3
_EXACT = 1e-12  # an error in a correlation, relative to that correlation
_ENTRY_RATIO = 0.3  # violators within this factor of the worst may enter with it


class ActiveSetPolish(NamedTuple):
    """The `Polish` of a `Quadratic` whose system is a `GramSystem` with one output."""

    min_step_limit: int = 30  # the limit grows with ADMM's iterations

    def is_promising(self, change_count: int, support_size: int, iteration: int) -> bool:
        return change_count <= self.min_step_limit + _STEPS_PER_ITERATION * iteration

    def run_polish(self, quadratic: Quadratic, progress: Progress) -> None:
        system: GramSystem = quadratic.system  # type: ignore[assignment]
        terms, alpha = quadratic.terms, quadratic.alpha
        gram, factor, order, step, _ = system
        coef, correlations, residual = quadratic.coef, quadratic.correlations, quadratic.residual
        signs, moves, scratch, width = quadratic.a, quadratic.target, quadratic.scratch, len(coef)
        support_size = 0
        for j in range(width):
            signs[j] = 1.0 if coef[j] > 0 else -1.0 if coef[j] < 0 else 0.0
            scratch[j] = alpha * terms.ridge[j] if coef[j] != 0 else np.inf
            support_size += coef[j] != 0
        is_factored = progress.has_polish_factor and order[-1] == support_size
        for i in range(support_size if is_factored else 0):
            has_same_ridge = terms.ridge[order[i]] == 0 or progress.factored_alpha == alpha
            is_factored &= coef[order[i]] != 0 and has_same_ridge
        if not is_factored:
            system.factor_system(scratch)
            progress.flops += float(support_size) ** 3 / 10
        progress.factored_rho = 0.0
        progress.has_polish_factor = True
        progress.factored_alpha = alpha
        size, is_minimizer, flops = int64(order[-1]), False, 0.0

        iteration = progress.iteration - progress.first_iteration
        for _ in range(self.min_step_limit + _STEPS_PER_ITERATION * iteration):
            compute_residual(terms, alpha, coef, correlations, residual)
            rounding = estimate_rounding(quadratic.target_norm, quadratic.origin, coef) / 2
            error, worst, stop = 0.0, 0.0, size
            for j in range(width):  # list the violators after the support, without a branch
                order[uint64(stop)] = j
                stop += (residual[j] != 0) & (signs[j] == 0)
            for i in range(stop):
                k = order[i]
                excess = abs(residual[k]) - rounding - _EXACT * abs(correlations[k])
                if i < size:
                    error = excess if excess > error else error
                elif excess > worst:  # the worst goes first
                    order[i], order[size], worst = order[size], k, excess
            if max(error, worst) <= progress.resolution / 2 or flops > 3 * FLOP_BUDGET:
                break

            if worst > 0 and (error == 0 or (is_minimizer and worst > 1e3 * error)):
                limit = size + 1 + size // 8  # one that enters wrongly leaves after a null step
                for position in range(size, stop):
                    k = order[position]
                    if abs(residual[k]) >= _ENTRY_RATIO * worst and size < limit:
                        for i in range(uint64(size)):
                            step[i] = gram[k, order[i]]
                        append_column(factor, size, step, gram[k, k] + alpha * terms.ridge[k])
                        order[size], signs[k] = k, 1.0 if residual[k] > 0 else -1.0
                        size += 1
                        flops += size * size

            fill(0.0, moves)
            is_minimizer = False
            while not is_minimizer:
                for i in range(uint64(size)):
                    step[i] = residual[order[i]]
                substitute_forward(factor, size, step, rounding / 4)
                substitute_backward(factor, size, step)
                length, blocking = 1.0, -1
                for i in range(size):
                    k = order[i]
                    has_kink = terms.upper[k] + terms.lower[k] > 0
                    if has_kink and signs[k] * step[i] < 0 and -coef[k] / step[i] <= length:
                        length, blocking = -coef[k] / step[i], i
                for i in range(size):
                    k = order[i]
                    move = -coef[k] if i == blocking else length * step[i]
                    # Rounding must not carry a second coefficient past its kink.
                    is_past = signs[k] * (coef[k] + move) < 0
                    move = -coef[k] if is_past and terms.upper[k] + terms.lower[k] > 0 else move
                    coef[k] += move
                    moves[k] += move
                    residual[k] *= 1 - length
                is_minimizer = blocking < 0
                flops += 4 * size * size
                if not is_minimizer:
                    signs[order[blocking]] = 0.0
                    remove_column(factor, size, blocking, step)
                    size -= 1
                    for i in range(blocking, size):
                        order[i] = order[i + 1]
            system.multiply_hessian(moves, scratch)
            combine(1.0, correlations, -1.0, scratch, correlations)
            flops += 2 * size * width

        order[-1] = size
        progress.flops += flops
