"""ADMM for ``½ wᵀGw − targetsᵀw + Σ weights_j |w|_(j)``, and a Newton step on its clusters."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from skadmm._jit import kernel
from skadmm.linalg.systems.gram import GramSystem
from skadmm.solver.acceleration import Accelerator
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.vectors import combine


class SortedQuadratic(NamedTuple):
    """The `Splitting` ``x = z``. Its `system` is factored for the current rho."""

    system: GramSystem
    order: np.ndarray  # of `state` by descending magnitude, at the last prox
    ends: np.ndarray  # scratch space, as is `sums`
    sums: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    state: np.ndarray
    target: np.ndarray
    a: np.ndarray
    b: np.ndarray

    def minimize_left(self, rho: float) -> None:
        combine(rho, self.target, 1.0, self.targets, self.a)
        self.system.solve_system(self.a)

    def minimize_right(self, rho: float) -> None:
        """Sort by insertion, since the order changes little, and pool adjacent violators."""
        order, ends, sums, state = self.order, self.ends, self.sums, self.state
        for i in range(1, len(order)):
            index, j = order[i], i
            while j > 0 and abs(state[order[j - 1]]) < abs(state[index]):
                order[j] = order[j - 1]
                j -= 1
            order[j] = index
        count = ends[0] = 0
        for i in range(len(order)):
            total = abs(state[order[i]]) - self.weights[i] / rho
            while count and total * (ends[count] - ends[count - 1]) >= sums[count - 1] * (
                i + 1 - ends[count]
            ):
                count -= 1
                total += sums[count]
            sums[count], ends[count + 1] = total, i + 1
            count += 1
        for block in range(count):
            value = sums[block] / (ends[block + 1] - ends[block]) if sums[block] > 0 else 0.0
            for i in range(ends[block], ends[block + 1]):
                self.b[order[i]] = value if state[order[i]] > 0 else -value


@kernel
def run_sorted_admm(
    problem: SortedQuadratic, accelerator: Accelerator, rho: float, relaxation: float, count: int
) -> tuple[float, ...]:
    """Make `count` iterations, and return the fields of `Residuals`."""
    problem.minimize_right(rho)
    iterate_admm(problem, accelerator, rho, relaxation, count, count)
    return measure_residuals(problem.state, problem.a, problem.b, problem.target)


def solve_on_clusters(problem: SortedQuadratic, gram: np.ndarray) -> np.ndarray:
    """Return the minimiser with the signs, ties and order of the iterate."""
    order = problem.order[: np.count_nonzero(problem.b)]
    signs, coef = np.sign(problem.b[order]), np.zeros(len(gram))
    is_first = np.diff(np.abs(problem.b[order]), prepend=0) != 0
    if len(starts := np.flatnonzero(is_first)):
        matrix = np.add.reduceat(gram[order] * signs[:, None], starts).T[order]
        matrix = np.add.reduceat(matrix * signs[:, None], starts)
        side = signs * problem.targets[order] - problem.weights[: len(order)]
        values = lapack.dposv(matrix.T, np.add.reduceat(side, starts), overwrite_a=True)[1]
        coef[order] = signs * values[is_first.cumsum() - 1]
    return coef
