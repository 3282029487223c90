"""ADMM on the quadratic models of several alphas at once.

With large groups or a large support, a polish costs more than ADMM takes to finish. With the alphas
and outputs stacked, each x-step is a matrix product, which runs at the peak speed of BLAS. It acts
on the difference from the last checked point, so its float32 rounding shrinks with the error.
"""

from abc import ABC, abstractmethod

import numpy as np

from skadmm._jit import kernel, uint64
from skadmm.functions.terms import Groups, Terms, apply_prox, compute_residual
from skadmm.linalg.systems.inverse import InverseSystem
from skadmm.linalg.threads import raise_if_cancelled
from skadmm.problems.linear.hessian import Hessian
from skadmm.solver import Settings, Trace
from skadmm.solver.acceleration import create_accelerator
from skadmm.solver.history import Residuals
from skadmm.solver.iteration import iterate_admm, measure_residuals
from skadmm.solver.vectors import clip

_FIRST_RUN, _MAX_RUN, _ANDERSON_MEMORY = 15, 40, 5  # iterations
_MIN_RATE = 0.04  # of the logarithm of the error, for each iteration; below it, a polish is faster
_MAX_METRIC_RATIO = 2.0  # within a group, up to which its variables are rescaled to one metric
_RHO_FACTOR, _RHO_POWER, _RHO_RANGE = 3.2, 0.75, (1e-3, 3.0)  # rho by the terms' curvature
_MAX_RHO_RATIO = 1.5  # up to which an inverse is kept
_POWER_ITERATIONS = 7
_LINEARIZED_RHO = 0.75  # of the largest eigenvalue; above a half, the iteration converges


class StackedSolver(ABC):
    """Minimise ``−correlationsᵀd + ½ dᵀHd + alpha · terms(w)``, with ``d = w − origin``.

    It is also the `Splitting`, on ``w / factors`` for all the unfinished alphas.
    """

    _relaxation: float | None = None

    def __init__(self, hessian: Hessian, terms: Terms, factors: np.ndarray):
        self._hessian, self._terms, self._factors = hessian, terms, factors

    @abstractmethod
    def _prepare_x_step(self, coefs: np.ndarray, subgradients: np.ndarray) -> tuple[float, bool]:
        """Return the rho for this start, and whether the x-step can be made."""

    @abstractmethod
    def minimize_left(self, rho: float) -> None: ...

    def minimize_right(self, rho: float) -> None:
        apply_prox(self._stacked_terms, 1 / rho, self.state, self.b)

    def solve(
        self,
        origin: np.ndarray,
        correlations: np.ndarray,
        starts: np.ndarray,
        alphas: np.ndarray,
        resolution: float,
        settings: Settings,
        trace: Trace | None,
    ) -> tuple[np.ndarray, list[int], float, bool]:
        """Return the minimisers, the iteration counts, rho, and whether all are solved."""
        # The last alpha starts farthest away. With it first, finished ones drop off the end.
        alphas, coefs, size = alphas[::-1], starts[::-1] / self._factors, len(origin)
        self._stacked_terms = _stack_terms(self._terms, alphas)
        vectors, counts = np.empty((5, coefs.size)), np.zeros(len(alphas), int)
        accelerator = create_accelerator(_ANDERSON_MEMORY, coefs.size)
        gradient, residual = self._evaluate(origin, correlations, coefs)
        rho, is_prepared = self._prepare_x_step(coefs, gradient - residual)
        vectors[0] = (coefs + (gradient - residual) / rho).ravel()
        errors = np.abs(residual).max(axis=1) / resolution
        run_length = _FIRST_RUN * is_prepared
        while (run_length := min(run_length, settings.max_iter - counts[0])) and errors.max() > 1:
            count = int(np.flatnonzero(errors > 1)[-1]) + 1
            self.state, self.target, self.a, self._base, self._checked = vectors[:, : count * size]
            self.b, self._unit = coefs[:count].ravel(), errors.max() * resolution / rho
            self._checked[:], self._base[:] = self.b, self.b - gradient[:count].ravel() / rho
            accelerator.status[0]["count"] = 0
            counts[:count] += iterate_admm(
                self, accelerator, rho, self._relaxation or settings.relaxation, run_length, 0
            )
            if trace:
                trace.iteration_count += int(run_length)
                residuals = measure_residuals(self.state, self.a, self.b, self.target)
                trace.record_check(Residuals(*residuals), rho, np.nan)
            raise_if_cancelled()
            gradient, residual = self._evaluate(origin, correlations, coefs[:count])
            previous, errors = errors.max(), np.abs(residual).max(axis=1) / resolution
            rate = np.log(previous / errors.max()) / run_length
            needed_count = 2 + 1.1 * np.log(max(np.median(errors), 2.0)) / max(rate, _MIN_RATE)
            is_fast = rate > _MIN_RATE or (counts[0] == _FIRST_RUN and errors.max() < np.inf)
            run_length = int(min(needed_count, _MAX_RUN)) if is_fast else 0
        if not errors.max() < np.inf:  # the units are beyond float32
            return starts, counts[::-1].tolist(), rho, False
        return coefs[::-1] * self._factors, counts[::-1].tolist(), rho, bool(errors.max() <= 1)

    def _evaluate(
        self, origin: np.ndarray, correlations: np.ndarray, coefs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative gradient and the optimality residual for each row of `coefs`."""
        count, width = len(coefs), self._hessian.size
        steps = (coefs * self._factors - origin).reshape(count, width, -1).swapaxes(0, 1)
        products = self._hessian.multiply(steps).reshape(width, count, -1).swapaxes(0, 1)
        gradient = (correlations - products.reshape(count, -1)) * self._factors
        residual = np.empty(coefs.shape)
        compute_residual(
            self._stacked_terms, 1.0, coefs.ravel(), gradient.ravel(), residual.ravel()
        )
        return gradient, residual

    def _pack(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return ``x − y`` in float32, with a row for each alpha and output."""
        block = np.empty((len(x) // self._hessian.size, self._hessian.size), np.float32)
        _pack_difference(x, y, 1 / self._unit, self._hessian.output_count, block)
        return block


class InverseSolver(StackedSolver):
    """ADMM for groups, whose x-step is a product with an inverse."""

    def __init__(self, hessian: Hessian, terms: Terms):
        assert terms.groups is not None
        offsets, weights, metric = terms.groups
        starts, sizes = offsets[:-1].astype(np.intp), np.diff(offsets).astype(np.intp)
        low, high = np.minimum.reduceat(metric, starts), np.maximum.reduceat(metric, starts)
        # With one metric in a group, its prox has a closed form.
        is_uniform = (high <= _MAX_METRIC_RATIO * low).repeat(sizes)
        uniform = np.where(is_uniform, np.sqrt(low * high).repeat(sizes), metric)
        factors, groups = uniform / metric, Groups(offsets, weights, uniform)
        super().__init__(hessian, terms.rescale(factors)._replace(groups=groups), factors)
        factors = factors[:: hessian.output_count].astype(np.float32)
        if hessian.gram is None:
            matrix = hessian.compute_root(np.float32)
        else:
            matrix = np.multiply(hessian.gram, factors[:, None], dtype=np.float32)
        matrix *= factors
        self._system = InverseSystem(matrix, hessian.gram is not None)

    def _prepare_x_step(self, coefs: np.ndarray, subgradients: np.ndarray) -> tuple[float, bool]:
        """Choose a rho for the mean curvature of the terms, or keep the last if that is near."""
        curvature = np.vdot(coefs, subgradients) / np.vdot(coefs, coefs) if coefs.any() else 0.1
        rho = clip(_RHO_FACTOR * abs(float(curvature)) ** _RHO_POWER, *_RHO_RANGE)
        if (last := self._system.rho) / _MAX_RHO_RATIO < rho < last * _MAX_RHO_RATIO:
            return last, True
        return rho, self._system.invert(rho)

    def minimize_left(self, rho: float) -> None:
        block = self._system.multiply(self._pack(self.target, self._base))
        _unpack_sum(block, self._checked, self._unit, self._hessian.output_count, self.a)


class LinearizedSolver(StackedSolver):
    """Linearised ADMM, whose x-step replaces ``H`` by ``rho I`` about ``z``.

    It needs no inverse, but converges quickly only if ``H`` is well conditioned.
    """

    _relaxation = 2.0

    def __init__(self, hessian: Hessian, terms: Terms):
        super().__init__(hessian, terms, np.ones(len(terms.upper)))
        vector = 1 + np.sin(np.arange(len(terms.upper)) ** 2.0)
        for _ in range(_POWER_ITERATIONS):
            vector = hessian.multiply(vector / np.linalg.norm(vector))
        self._rho = _LINEARIZED_RHO * float(np.linalg.norm(vector))

    def _prepare_x_step(self, coefs: np.ndarray, subgradients: np.ndarray) -> tuple[float, bool]:
        return self._rho, True

    def minimize_left(self, rho: float) -> None:
        block = np.ascontiguousarray(self._hessian.multiply_rows(self._pack(self.b, self._checked)))
        _linearize_target(self.b, self._checked, self._base, self.target)
        _unpack_sum(block, self.target, -self._unit / (2 * rho), self._hessian.output_count, self.a)


def _stack_terms(terms: Terms, alphas: np.ndarray) -> Terms:
    """Return the sum of `terms` times each alpha, on consecutive copies of the variables."""
    column = alphas[:, None]
    upper, lower, ridge = ((column * array).ravel() for array in terms[:3])
    if terms.groups is None:
        return Terms(upper, lower, ridge)
    offsets, weights, metric = terms.groups
    shifts = np.arange(len(alphas), dtype=uint64)[:, None] * offsets[-1]
    offsets = np.append(offsets[:1], offsets[1:] + shifts)
    groups = Groups(offsets, (column * weights).ravel(), np.tile(metric, len(alphas)))
    return Terms(upper, lower, ridge, groups)


@kernel
def _linearize_target(
    b: np.ndarray, checked: np.ndarray, base: np.ndarray, target: np.ndarray
) -> None:
    """Set `target` to the linearised x-step, were the gradient still that of the last check."""
    for j in range(len(target)):
        target[j] = (target[j] + b[j] + (checked[j] - base[j])) / 2


@kernel
def _pack_difference(
    x: np.ndarray, y: np.ndarray, factor: float, output_count: int, out: np.ndarray
) -> None:
    """Set `out`, which has a row for each alpha and output, to ``factor · (x − y)``."""
    width, stride = uint64(out.shape[1]), uint64(output_count)
    for row in range(uint64(len(out))):
        first = row // stride * stride * width + row % stride
        for j in range(width):
            out[row, j] = factor * (x[first + j * stride] - y[first + j * stride])


@kernel
def _unpack_sum(
    block: np.ndarray, y: np.ndarray, factor: float, output_count: int, out: np.ndarray
) -> None:
    """Set `out` to ``factor · block + y``, undoing the layout of `_pack_difference`."""
    width, stride = uint64(block.shape[1]), uint64(output_count)
    for row in range(uint64(len(block))):
        first = row // stride * stride * width + row % stride
        for j in range(width):
            out[first + j * stride] = factor * block[row, j] + y[first + j * stride]
