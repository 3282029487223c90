"""Convolutional coding: ``½‖x − Σ dₖ ∗ cₖ‖² + alpha Σ ‖cₖ‖₁``, for each signal on its own.

ADMM's variable stacks the codes and their sum ``y = weight · Dc``. The x-update projects onto that
graph, which is a rank-one solve at each frequency. The z-update soft-thresholds the codes, and
applies the loss to the observed pixels of y. Filters and signals are normalised.
"""

from typing import Any

import numpy as np
from scipy import sparse

from skadmm.linalg.convolution import ConvolutionalDictionary
from skadmm.linalg.csr import to_dense
from skadmm.linalg.threads import raise_if_cancelled, thread_map
from skadmm.problems.coding import Encoding
from skadmm.problems.convolution.polish import ProximalPolish
from skadmm.problems.linear.progress import MIN_TOL
from skadmm.solver import CheckResult, Iterate, Settings, Trace, clip_rho, run_admm

_RHO_FACTOR = 0.7  # times n_filters**0.7 · (alpha / largest useful alpha)**0.6, as measured
_FIRST_ITERATION_COUNT, _STAGE_GROWTH = 12, 4
_FIRST_STEP_SIZE, _MAX_WORKING_SETS = 15.0, 100
_ANDERSON_MEMORY, _MAX_ACCELERATED_SIZE = 3, 2**18  # it holds eight more copies of the state
_MIN_THREADED_SIZE = 2**14  # codes in a row; a smaller row would hold the GIL


def encode_signals(
    X: Any,
    dictionary: ConvolutionalDictionary,
    alpha: float,
    init: Any,
    settings: Settings,
    n_threads: int,
    as_sparse: bool,
) -> Encoding:
    """Code the rows of the finite array or CSR matrix `X`, starting from the codes `init`."""
    codes: Any = None if as_sparse else np.empty((X.shape[0], len(dictionary)))
    (height, width), norms = dictionary.code_shape, dictionary.norms[:, None, None]

    def encode_row(index: int) -> tuple[Any, Trace, tuple]:
        signal = to_dense(X[[index]])[0].astype(np.float64)
        problem = _SignalProblem(dictionary, signal, alpha, settings)
        window = problem.codes[:, :height, :width]
        if init is not None:
            window[:] = to_dense(init[[index]]).reshape(window.shape) * (norms / problem.unit)
        rho = problem.solve()
        row = (window * (problem.unit / norms)).reshape(1, -1)
        if not as_sparse:
            codes[index] = row
        result = problem.trace.iteration_count, problem.objective, problem.gap, problem.converged
        return sparse.csr_array(row) if as_sparse else None, problem.trace, (*result, rho)

    n_threads = n_threads if len(dictionary) >= _MIN_THREADED_SIZE else 1
    rows, traces, results = zip(*thread_map(encode_row, range(X.shape[0]), n_threads), strict=True)
    counts, objectives, gaps, converged, rhos = map(np.array, zip(*results, strict=True))
    codes = sparse.vstack(rows, format="csr") if as_sparse else codes
    history = traces[counts.argmax()].get_history()
    return Encoding(codes, counts, objectives, gaps, converged, rhos, history)


class _SignalProblem:
    """One signal. `solve` sets the diagnostics, and updates ``codes``, in units of ``unit``."""

    def __init__(
        self,
        dictionary: ConvolutionalDictionary,
        signal: np.ndarray,
        alpha: float,
        settings: Settings,
    ):
        self.unit = float(np.abs(signal).max()) or 1.0
        self._dictionary, self._signal, self._settings = dictionary, signal / self.unit, settings
        self._thresholds = alpha / self.unit / dictionary.norms[:, None, None]
        self._tol = max(settings.tol, MIN_TOL)
        self.codes = np.zeros((len(dictionary.filters), *dictionary.grid))
        self.trace = Trace(settings.verbose)

    def solve(self) -> float:
        """Minimise from ``codes``, and return the last rho."""
        settings, trace, codes = self._settings, self.trace, self.codes
        self._certify_codes(np.zeros(len(self._signal)), self._signal.copy(), np.zeros(codes.shape))
        rho = settings.rho or _RHO_FACTOR * len(codes) ** 0.7 / max(self._violation, 1.0) ** 0.6
        if codes.any():
            fitted = self._dictionary.synthesize(codes)
            self._certify_codes(fitted, self._signal - fitted, codes)
        has_polish = settings.polish and settings.tol > 0
        count = _FIRST_ITERATION_COUNT if has_polish else settings.max_iter
        rho, dtype = clip_rho(rho), np.float32 if has_polish else np.float64
        while (remaining := settings.max_iter - trace.iteration_count) and not (
            self.converged and settings.tol > 0
        ):
            last = self._run_admm(rho, min(count, remaining), dtype)
            rho, residuals = last.rho, last.residuals
            del last
            if has_polish and not self.converged:
                self._polish_codes(_FIRST_STEP_SIZE / rho)
                check = 0, *residuals[4:], rho, self.objective, self.gap, True
                trace.extend(np.array([check]), 0)
            count, dtype = _STAGE_GROWTH * count, np.float64
        trace.finish(self.objective, self.gap, self.converged)
        return rho

    def _certify_codes(self, fitted: np.ndarray, dual: np.ndarray, codes: np.ndarray) -> None:
        """Compute the gap of `codes`, whose signal is `fitted`, at `dual` scaled to feasibility."""
        self._dual, self._correlations = dual, self._dictionary.correlate(dual)
        extremes = self._correlations.max(axis=(1, 2)), -self._correlations.min(axis=(1, 2))
        self._violation = float((np.maximum(*extremes) / self._thresholds.ravel()).max())
        residual, dual = self._signal - fitted, dual / max(self._violation, 1.0)
        penalty = np.abs(codes).sum(axis=(1, 2), dtype=np.float64) @ self._thresholds.ravel()
        objective = residual @ residual / 2 + penalty
        gap = max((residual - dual) @ (residual - dual) / 2 + penalty - fitted @ dual, 0.0)
        self.objective, self.gap = self.unit**2 * objective, self.unit**2 * min(gap, objective)
        self.converged = gap <= self._tol * objective

    def _run_admm(self, rho: float, count: int, dtype: Any) -> Iterate:
        """Make up to `count` iterations from ``codes`` and the last dual point."""
        dictionary, settings = self._dictionary, self._settings
        weight = float(rho**-0.5)  # then the penalty on y equals the curvature of the loss
        spectra = (weight * dictionary.spectra).astype(np.result_type(dtype, np.complex64))
        inverse_power = 1 / (1 + np.square(np.abs(spectra)).sum(axis=0))
        is_observed = dictionary.pixel_indices < len(self._signal)
        data = (weight * dictionary.embed_signal(self._signal)).astype(dtype)
        side = np.empty((len(spectra) + 1, *dictionary.grid), dtype)

        def update_x(target: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
            raise_if_cancelled()
            spectrum = dictionary.fourier.compute_spectrum(target)
            spectrum[:-1] *= spectra
            error = (spectrum[-1] - spectrum[:-1].sum(axis=0)) * inverse_power
            np.conjugate(spectra, out=spectrum[:-1])
            spectrum[:-1] *= error
            np.negative(error, out=spectrum[-1])
            planes = dictionary.fourier.compute_image(spectrum)
            return None, np.add(planes, target, out=planes)

        def update_z(target: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
            bounds = (self._thresholds / rho).astype(dtype)
            target[:-1].clip(-bounds, bounds, out=side[:-1])
            side[-1] = (target[-1] - data) * is_observed / (1 + rho * weight**2)
            return None, np.subtract(target, side, out=side)

        def check_termination(iterate: Iterate) -> CheckResult:
            self.codes[:] = iterate.b[:-1]
            dual = dictionary.extract_signal(iterate.b[-1] - iterate.state[-1])
            fitted = dictionary.synthesize(self.codes)
            self._certify_codes(fitted, iterate.rho * weight * dual, self.codes)
            return CheckResult(self.objective, self.converged and settings.tol > 0, gap=self.gap)

        state = np.empty_like(side)
        state[:-1] = self.codes + self._correlations.clip(-self._thresholds, self._thresholds) / rho
        dual = self._dual / max(self._violation, 1.0)
        state[-1] = data - dictionary.embed_signal(dual) * (weight + 1 / (rho * weight))
        del self._correlations
        is_accelerated = settings.adaptive_rho and dtype == np.float64
        is_accelerated &= len(dictionary) <= _MAX_ACCELERATED_SIZE
        settings = settings._replace(
            max_iter=count,
            min_interval=_FIRST_ITERATION_COUNT,
            anderson=_ANDERSON_MEMORY * is_accelerated,
        )
        return run_admm(update_x, update_z, state, rho, check_termination, settings, self.trace)

    def _polish_codes(self, step_size: float) -> None:
        """Make proximal point steps of growing size, until the gap is within `tol`."""
        polish = ProximalPolish(self._dictionary, self._signal, self._thresholds, step_size)
        for _ in range(_MAX_WORKING_SETS):
            arrays = self.codes, self._dual, self._correlations, self._violation
            fitted = polish.refine_codes(*arrays, self.objective / self.unit**2, self._tol)
            self._certify_codes(fitted, self._dual, self.codes)
            if self.converged:
                break
