"""ADMM on one block, in stages. Between stages, the features are rescaled and the polish is tried.

The x-update is the prox of ``tr(SΘ) − log det Θ``, by an eigendecomposition, and the z-update
soft-thresholds. A stage works on ``Θᵢⱼ / (dᵢ dⱼ)``, for ``d² = diag Θ``: without that scaling,
no single rho suits features whose partial variances differ by orders of magnitude.
"""

import math

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from scipy.linalg.blas import dsymm

from skadmm.problems.covariance.block import DIAGONAL_SCALE, TRACE_ROUNDING, Block, pack_matrix
from skadmm.problems.covariance.newton import estimate_iteration_cost, polish_block
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.solver import CheckResult, Iterate, Settings, Trace, clip_rho, run_admm

_ANDERSON_MEMORY, _CHECK_INTERVAL = 4, 3
_FIRST_STAGE_LENGTH, _STAGE_GROWTH = 6, 1.5
_RHO_FACTOR = 1.7  # times ‖U‖ / ‖Z‖
_POLISH_BUDGET = 20  # in ADMM iterations
_MAX_EXACT_SIZE, _EXACT_TOL = 32, 1e-14  # the polish takes small blocks beyond tol
_MAX_FLOAT32_ITERATIONS = 100
_REFINEMENT_CONDITION_NUMBER = 1e6
_MAX_SCALE = 1e8  # a diagonal of Θ beyond its square is lost in rounding, or unbounded
_MAX_ROUNDING_ERROR = 1e-2  # of the objective
_MAX_STALLED_LENGTH = 150  # of a stage
_FLOAT32_ERROR = 1e-6  # of the x-update, relative to its largest eigenvalue


class BlockSolver:
    """The iterates of ADMM, which update the best points of `block`."""

    def __init__(self, block: Block, settings: Settings):
        self.block, self.settings, self.trace = block, settings, Trace(settings.verbose)
        self.max_gap = max(settings.tol, MIN_TOL) * block.size
        self.rho = clip_rho(settings.rho or 1.0)
        self._condition_number = 1.0
        self._residuals = 0.0, 0.0
        self._iterate: list[np.ndarray] = []  # Z, U and d; empty to start from the best point

    def solve(self) -> None:
        """Iterate until the gap is within `tol`, or for `max_iter` iterations."""
        settings, length = self.settings, _FIRST_STAGE_LENGTH
        self._polish_best_point()
        while not self._should_stop() and (
            remaining := settings.max_iter - self.trace.iteration_count
        ):
            objective, gap = self.block.objective, self.block.compute_gap()
            self._run_stage(min(length, remaining))
            if self.block.objective < objective:
                self._polish_best_point()
            is_stalled = length > _MAX_STALLED_LENGTH and not 2 * self.block.compute_gap() < gap
            scales = self._iterate[2]
            if settings.tol and is_stalled and not TRACE_ROUNDING * scales @ scales < self.max_gap:
                break  # at this scale of Θ, the rounding error alone exceeds tol
            length = int(_STAGE_GROWTH * length)

    def _should_stop(self) -> bool:
        """Return whether the gap is within `tol`, or rounding error prevents further progress."""
        rounding = self.block.rounding_error
        max_gap = self.max_gap if rounding < self.max_gap else 2 * rounding
        is_finished = self.block.compute_gap() <= max_gap or rounding > _MAX_ROUNDING_ERROR
        return bool(self.settings.tol > 0 and is_finished)

    def _polish_best_point(self) -> None:
        block, is_small = self.block, self.block.size <= _MAX_EXACT_SIZE
        if not self.settings.polish or (self._should_stop() and not is_small):
            return
        max_gap = _EXACT_TOL * block.size if is_small else 0.8 * self.max_gap
        budget = _POLISH_BUDGET * estimate_iteration_cost(block.size)
        polish_block(block, max_gap, budget)
        row = 0, *self._residuals, self.rho, block.objective, block.compute_gap(), 1
        self.trace.extend(np.array([row]), 0)

    def _run_stage(self, length: int) -> None:
        block, settings, is_first = self.block, self.settings, not self._iterate
        z, multiplier, scales = self._iterate or (
            block.precision,
            block.estimate_multiplier(),
            np.sqrt(block.precision[block.diagonal] / DIAGONAL_SCALE),
        )
        self._iterate.clear()
        scales = scales if settings.adaptive_rho else np.ones(block.size)
        weights = block.pack_outer_product(scales)
        state, multiplier = z / weights, multiplier * weights
        if not settings.rho if is_first else settings.adaptive_rho:
            self.rho = clip_rho(_RHO_FACTOR * math.sqrt(multiplier @ multiplier / (state @ state)))
        state += multiplier / self.rho
        del z, multiplier

        def update_x(target: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
            return None, self._compute_prox(target, rho, scales, weights)

        def update_z(state: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
            thresholds = block.penalty * weights / rho
            return None, state - np.maximum(np.minimum(state, thresholds), -thresholds)

        def check_termination(iterate: Iterate) -> CheckResult:
            block.update_primal(iterate.b * weights)
            block.update_dual(iterate.multiplier / weights)
            return CheckResult(block.objective, self._should_stop(), gap=block.compute_gap())

        stage = settings._replace(
            adaptive_rho=False,
            max_iter=length,
            anderson=_ANDERSON_MEMORY * settings.adaptive_rho,
            min_interval=_CHECK_INTERVAL,
            max_interval=_CHECK_INTERVAL,
        )
        last = run_admm(update_x, update_z, state, self.rho, check_termination, stage, self.trace)
        scales = np.fmin(
            scales * np.sqrt(np.abs(last.a[block.diagonal]) / DIAGONAL_SCALE), _MAX_SCALE
        )
        self._iterate = [last.b * weights, last.multiplier / weights, scales]
        self._residuals = last.residuals.relative_primal, last.residuals.relative_dual

    def _compute_prox(
        self, target: np.ndarray, rho: float, scales: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return the positive definite X for which ``rho (X − target) + S − X⁻¹ = 0``."""
        # The gap is quadratic in the relative error of the smallest eigenvalue.
        is_float32 = _FLOAT32_ERROR * self._condition_number < math.sqrt(self.settings.tol)
        is_float32 &= self.trace.iteration_count < _MAX_FLOAT32_ITERATIONS
        block, dtype = self.block, np.float32 if is_float32 else np.float64
        matrix = block.unpack_matrix(rho * target - weights * block.correlation)
        matrix, decompose = matrix.astype(dtype, copy=False), get_lapack_funcs("syevd", dtype=dtype)
        values, vectors, _ = decompose(matrix.T, lower=True, overwrite_a=True)
        roots = np.abs(values) + np.hypot(values, 2 * math.sqrt(rho))
        roots = np.where(values > 0, roots / (2 * rho), 2 / roots)  # neither form cancels
        self._condition_number = float(roots[-1]) / float(roots[0])
        if is_float32 or self._condition_number < _REFINEMENT_CONDITION_NUMBER:
            vectors *= np.sqrt(roots)
            return pack_matrix(get_blas_funcs("syrk", dtype=dtype)(1.0, vectors, lower=True).T)

        # The decomposition's error, eps ‖S‖, would exceed the smallest eigenvalues of X. One Newton
        # step in the eigenbasis removes it, since a factor of S keeps its null space accurate.
        step = (vectors.T * scales) @ block.correlation_factor
        step = step @ step.T
        step -= vectors.T @ dsymm(rho, block.unpack_matrix(target).T, vectors, lower=True)
        step[np.diag_indices(block.size)] += rho * roots - 1 / roots
        step /= -rho - np.outer(1 / roots, 1 / roots)
        step[np.diag_indices(block.size)] += roots
        return pack_matrix(vectors @ step @ vectors.T)
