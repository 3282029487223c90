"""The data terms of the image problems: one convex function of each residual."""

import numpy as np

from skadmm._jit import kernel

NOISE_MODELS = ("gaussian", "impulse", "poisson")
_GAUSSIAN, _IMPULSE, _POISSON = range(3)


class DataTerm:
    """``Σ φ(z − data)`` over the entries of `data` that are not NaN.

    ``φ(r)`` is ``r² / 2`` for Gaussian noise, ``|r|`` for impulse noise, and half the deviance
    ``r − c log(1 + r / c)`` for Poisson noise. There the counts are ``c = data − origin``, so that
    `data` can be centred.
    """

    def __init__(self, data: np.ndarray, noise: str = "gaussian", origin: np.ndarray | float = 0.0):
        self.data, self.noise, self.origin = data, noise, np.asarray(origin, data.dtype)
        self._model = NOISE_MODELS.index(noise)
        self.counts = data - self.origin if self._model == _POISSON else data

    def __call__(self, residual: np.ndarray) -> float:
        """Return the value at ``z = data + residual``."""
        return _sum_losses(self._model, self.data.ravel(), self.counts.ravel(), residual.ravel())

    def apply_prox(self, v: np.ndarray, step: float, scale: float, out: np.ndarray) -> None:
        """Write the prox of ``step · self(z)``, as a function of ``scale · z``, to `out`."""
        arrays = self.data.ravel(), self.counts.ravel(), v.ravel(), out.reshape(-1, copy=False)
        _apply_prox(self._model, step / scale**2, scale, *arrays)

    def compute_minimizer(self, slope: np.ndarray) -> np.ndarray:
        """Return the residuals that minimise ``φ(r) + slope · r``, which may be infinite."""
        if self._model == _GAUSSIAN:
            return -slope
        with np.errstate(all="ignore"):
            if self._model == _IMPULSE:
                return np.where(np.abs(slope) > 1, slope * -np.inf, 0)
            return np.where(slope > -1, self.counts * -slope / (1 + slope), np.inf)

    def compute_dual_gauge(self, q: np.ndarray) -> float:
        """Return a divisor that puts `q` in the domain of the conjugate, if it exceeds 1."""
        if self._model == _GAUSSIAN:
            return 0.0
        largest = float((np.abs(q) if self._model == _IMPULSE else q).max())
        return largest * (1 + 4 * np.finfo(q.dtype).eps.item())

    def compute_lagrangian(self, slope: np.ndarray, residual: np.ndarray) -> float:
        """Return ``self(residual) + ⟨slope, data + residual⟩``, with 0 for NaN in `data`."""
        linear = _sum_observed_products(slope.ravel(), self.data.ravel())
        return self(residual) + linear + _sum_observed_products(slope.ravel(), residual.ravel())


@kernel
def _sum_observed_products(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * np.float64(b[i]) if b[i] == b[i] else 0.0
    return total


@kernel
def _sum_losses(model: int, data: np.ndarray, counts: np.ndarray, residual: np.ndarray) -> float:
    total = 0.0
    if model == _POISSON:
        for i in range(len(data)):
            r, count = np.float64(residual[i]), np.float64(counts[i])
            if count >= 0:
                total += r - count * np.log1p(max(r / count, -1.0)) if count else r
        return total
    for i in range(len(data)):
        r = np.float64(residual[i] if data[i] == data[i] else 0)
        total += abs(r) if model == _IMPULSE else r * r / 2
    return total


@kernel
def _apply_prox(
    model: int,
    step: float,
    scale: float,
    data: np.ndarray,
    counts: np.ndarray,
    v: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write ``v − step · φ′``, so that the multiplier ``v − out`` is exactly 0 at NaN."""
    real = data.dtype.type
    s, t, factor = real(scale), real(step * scale), real(step / (1 + step))
    for i in range(len(data)):
        r = v[i] - s * data[i]
        if model == _GAUSSIAN:
            change = factor * r
        elif model == _IMPULSE:
            change = t if r > t else -t if r < -t else r
        else:  # the smaller root of change² − (c + r + t) change + t r, without cancellation
            c = s * counts[i]
            b = c + r + t
            root = np.sqrt((c + r - t) * (c + r - t) + real(4) * t * c)
            change = real(2) * t * r / (b + root) if b > 0 else (b - root) / real(2)
        out[i] = v[i] - change if r == r else v[i]
