"""Problems whose data term is in the z-step: impulse or Poisson noise, a mask, or any ``K``.

The constraint is ``(Du, scale · Ku) = z``. The x-step then solves with ``DᵀD + scale² KᵀK``,
whatever the data term and rho are. Each subclass supplies that solve for one kind of ``K``.
"""

import math

import numpy as np
from scipy import fft

from skadmm.functions.pixel_norm import PixelNorm
from skadmm.linalg.differences import Gradient, ShiftedLaplacian
from skadmm.linalg.fourier import Fourier
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.image import compute_inner_product
from skadmm.problems.signal.inverse import InverseProblem
from skadmm.problems.signal.noise import filter_median
from skadmm.solver import Iterate
from skadmm.solver.rho_rule import ADAPTATION_SPACING, LONG_RUN

# The initial rho of the penalty over the weight, and that of the data term, at unit contrast.
_INITIAL_RHOS = {"impulse": (4.5, 10.0), "poisson": (20.0, 4.0)}
_SCALE_STEP = 1.5
_MAX_RESIDUAL_RATIO = 64  # within this, balancing the residuals adds iterations


class SplitProblem(InverseProblem):
    """``loss(Ku) + norm(Du)``. The state is flat: a field, and then ``scale · Ku``."""

    def __init__(self, loss: DataTerm, norm: PixelNorm, field_shape: tuple[int, ...]):
        self._field_shape, self._field_size = field_shape, math.prod(field_shape)
        super().__init__(loss, norm, (self._field_size + loss.data.size,))
        self._scale_factor, self._next_adaptation = 1.0, 0.0
        # rho ∝ weight, but a quadratic converges fastest with rho · scale² ∝ √weight.
        self.scale = float(np.clip((2e-3 / norm.weight) ** 0.25, 0.1, 10))

    def _filter_outliers(self, image: np.ndarray) -> np.ndarray:
        """Return an initial image for the data `image`, and set rho and `scale` to suit it."""
        if self.loss.noise != "gaussian":
            penalty_rho, loss_rho = _INITIAL_RHOS[self.loss.noise]
            self._initial_rho = penalty_rho * self.norm.weight
            self.scale = math.sqrt(loss_rho / self._initial_rho)
        if self.loss.noise == "impulse":  # ADMM moves a pixel by only 1 / rho in each iteration
            image = filter_median(image)
            contrast = float(np.quantile(np.abs(image.ravel()[::7]), 0.99))
            self._initial_rho /= max(contrast, 1e-6) if contrast else 1
        return image

    def _split_state(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        field, prediction = state[: self._field_size], state[self._field_size :]
        return field.reshape(self._field_shape), prediction.reshape(self.data.shape)

    def adapt_scale(self, iterate: Iterate) -> None:
        factor = self._scale_factor
        if factor != 1 and iterate.iteration >= self._next_adaptation:
            self._next_adaptation = ADAPTATION_SPACING * iterate.iteration
            state, b = self._split_state(iterate.state)[1], self._split_state(iterate.b)[1]
            state[...] = (state - b) / factor + factor * b  # keeps z and its multiplier
            b *= factor
            self.scale *= factor

    def update_z(self, state: np.ndarray, rho: float) -> tuple[None, np.ndarray]:
        (field, prediction), (new_field, new_prediction) = (
            self._split_state(state),
            self._split_state(self._b),
        )
        self._apply_prox(field, 1 / rho, new_field)
        self.loss.apply_prox(prediction, 1 / rho, self.scale, new_prediction)
        return None, self._b

    def _apply_prox(self, field: np.ndarray, step: float, out: np.ndarray) -> None:
        self.norm.apply_prox(field, step, out)

    def _compute_penalty(self, field: np.ndarray) -> float:
        return self.norm(field)

    def _restore_feasibility(self, iterate: Iterate) -> None:
        """Move ``iterate.x``, and ``iterate.a`` with it, into the domain of the objective."""

    def _compute_deficit(self, iterate: Iterate) -> np.ndarray:
        """Return ``z − Ku`` where the Poisson mean ``Ku`` is not positive, and 0 elsewhere."""
        a, b = self._split_state(iterate.a)[1], self._split_state(iterate.b)[1]
        is_infeasible = (a <= self.scale * self.loss.origin) & (self.data == self.data)
        return (b - a) * is_infeasible / self.scale

    def _compute_terms(self, iterate: Iterate) -> tuple[float, float, float | None]:
        self._restore_feasibility(iterate)
        (field, a), b = self._split_state(iterate.a), self._split_state(iterate.b)[1]
        p, q = self._split_state(np.subtract(iterate.state, iterate.b, out=iterate.scratch))
        loss, penalty = self.loss(a / self.scale - self.data), self._compute_penalty(field)
        objective = loss + penalty
        penalty_error = penalty - iterate.rho * compute_inner_product(p, field)
        if self.loss.noise == "gaussian":
            return objective, penalty_error, None
        # Each term's Fenchel-Young gap falls as its own rho rises, so `scale` balances the two.
        loss_error = loss - self.loss(b / self.scale - self.data)
        loss_error -= iterate.rho * compute_inner_product(q, a - b)
        self._scale_factor, rounding = 1.0, 1e-6 * objective
        if loss_error > 2 * max(penalty_error, rounding):
            self._scale_factor = _SCALE_STEP
        elif penalty_error > 30 * max(loss_error, rounding):
            self._scale_factor = 1 / _SCALE_STEP
        low, high = sorted([iterate.residuals.relative_primal, iterate.residuals.relative_dual])
        keeps_rho = high < _MAX_RESIDUAL_RATIO * low and iterate.iteration < LONG_RUN
        return objective, penalty_error + loss_error, 1.0 if keeps_rho else None


class IdentityProblem(SplitProblem):
    """The case ``K = I``. NaN marks a missing pixel, and 0 is in the range of the others."""

    def __init__(self, loss: DataTerm, norm: PixelNorm, spacing: tuple[float, ...] | None = None):
        self._gradient = Gradient(loss.data.shape[1:], spacing=spacing)
        super().__init__(loss, norm, (loss.data.ndim - 1, *loss.data.shape))
        self._laplacian = ShiftedLaplacian(self._gradient, self.data.dtype)
        per_channel: dict = {"axis": tuple(range(1, self.data.ndim)), "keepdims": True}
        self._range = np.nanmin(self.data, **per_channel), np.nanmax(self.data, **per_channel)

    def _compute_initial_state(self) -> np.ndarray:
        image = self._filter_outliers(np.nan_to_num(self.data))
        return self._apply_operator(image, self._allocate_state())

    def _apply_operator(self, image: np.ndarray, out: np.ndarray) -> np.ndarray:
        field, prediction = self._split_state(out)
        self._gradient.apply(image, field)
        np.multiply(image, self.scale, out=prediction)
        return out

    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        field, prediction = self._split_state(target)
        rhs = self._gradient.add_adjoint(field, self.scale * prediction)
        image = self._laplacian.solve(rhs, self.scale**2)
        return image, self._apply_operator(image, self._a)

    def _restore_feasibility(self, iterate: Iterate) -> None:
        if self.loss.noise == "poisson":
            image = np.add(iterate.x, self._compute_deficit(iterate), out=iterate.x)
            self._apply_operator(image, iterate.a)

    def _compute_lower_bound(self, iterate: Iterate) -> float:
        # Clipping an image to the range of the data raises neither term. The optimum is thus in
        # that range, over which the Lagrangian has a finite minimum for any multiplier.
        p = self._split_state(iterate.multiplier)[0]
        slope = self._gradient.add_adjoint(p, np.zeros_like(self.data))
        low, high = self._range
        residual = self.loss.compute_minimizer(slope).clip(low - self.data, high - self.data)
        if (is_missing := np.isnan(self.data)).any():
            residual = np.where(is_missing, np.where(slope > 0, low, high), residual)
        return self.loss.compute_lagrangian(slope, residual)


class ConvolutionProblem(SplitProblem):
    """Deblurring of a *scene*, of shape ``grid + psf.shape − 1`` unless it is `periodic`.

    The scene is embedded in a periodic grid of fast FFT length. The differences outside
    the scene are not penalised, so the rest of that grid has no effect on the optimum.
    """

    def __init__(self, loss: DataTerm, norm: PixelNorm, psf: np.ndarray, periodic: bool):
        image, dtype = loss.data, loss.data.dtype
        scene = grid = image.shape[1:]
        if not periodic:
            scene = tuple(n + k - 1 for n, k in zip(scene, psf.shape, strict=True))
            grid = tuple(fft.next_fast_len(n, real=True) for n in scene)
        starts = [0 if periodic else (k - 1) // 2 for k in psf.shape]
        ranges = list(zip(starts, image.shape[1:], grid, strict=True))
        self._margins = [(0, 0), *((start, m - n - start) for start, n, m in ranges)]
        self._image_index: tuple = (..., *(slice(start, start + n) for start, n, _ in ranges))
        self._scene_index: tuple = (..., *map(slice, scene))
        data = np.pad(image, self._margins, constant_values=np.nan)
        super().__init__(DataTerm(data, loss.noise, loss.origin), norm, (len(grid), *data.shape))
        self._fourier, self._gradient = Fourier(grid), Gradient(grid, periodic=True)
        self._scene_gradient = Gradient(scene, periodic=periodic)
        self._transfer = self._fourier.compute_transfer(psf.astype(dtype))
        self._psf_energy = float(np.sum(psf**2))
        self._filter_scale, self._scene = 0.0, data
        is_unpenalized = np.full(self._field_shape, not periodic)
        for axis, part in enumerate(is_unpenalized):
            part[..., *(slice(n - (i == axis)) for i, n in enumerate(scene))] = False
        self._unpenalized_indices = np.flatnonzero(is_unpenalized)

    def _compute_initial_state(self) -> np.ndarray:
        field, prediction = self._split_state(state := self._allocate_state())
        image = self._filter_outliers(self.data[self._image_index])
        # Extend each border half way through the margin, which wraps around.
        widths = [(sum(margin) // 2, (sum(margin) + 1) // 2) for margin in self._margins]
        shifts = np.subtract(self._margins, widths)[:, 0]
        image = np.roll(np.pad(image, widths, mode="edge"), shifts, range(image.ndim))
        self._gradient.apply(self._fourier.apply_filter(self._transfer.conj(), image), field)
        np.multiply(image, self.scale, out=prediction)
        return state

    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        fourier, (field, prediction) = self._fourier, self._split_state(target)
        if self._filter_scale != self.scale:
            self._filter_scale, self._adjoint = self.scale, self.scale * self._transfer.conj()
            eigenvalues = self._gradient.compute_eigenvalues()[..., : self._adjoint.shape[-1]]
            self._inverse_diagonal = 1 / (abs(self._adjoint) ** 2 + eigenvalues.astype(field.dtype))
        spectrum = fourier.compute_spectrum(prediction)
        spectrum *= self._adjoint
        prediction[...] = 0
        spectrum += fourier.compute_spectrum(self._gradient.add_adjoint(field, prediction))
        spectrum *= self._inverse_diagonal
        field, prediction = self._split_state(self._a)
        np.multiply(fourier.compute_image(self._transfer * spectrum), self.scale, out=prediction)
        self._scene = fourier.compute_image(spectrum)
        self._gradient.apply(self._scene, field)
        return self._scene[self._image_index], self._a

    def _apply_prox(self, field: np.ndarray, step: float, out: np.ndarray) -> None:
        unpenalized = field.take(self._unpenalized_indices)
        field.put(self._unpenalized_indices, 0)
        self.norm.apply_prox(field, step, out)
        field.put(self._unpenalized_indices, unpenalized)
        out.put(self._unpenalized_indices, unpenalized)

    def _compute_penalty(self, field: np.ndarray) -> float:
        field.put(self._unpenalized_indices, 0)  # the loop does not read it again
        return self.norm(field)

    def _restore_feasibility(self, iterate: Iterate) -> None:
        if self.loss.noise != "poisson":
            return
        deficit, (field, prediction) = self._compute_deficit(iterate), self._split_state(iterate.a)
        # As psf >= 0, adding either max(deficit) or Kᵀ deficit / ‖psf‖² raises Ku by the deficit.
        step = prediction_step = deficit.max()
        if deficit.mean() < step * self._psf_energy:
            step = self._fourier.apply_filter(self._transfer.conj(), deficit) / self._psf_energy
            prediction_step = self._fourier.apply_filter(self._transfer, step)
        self._scene += step
        self._gradient.apply(self._scene, field)
        prediction += self.scale * prediction_step

    def _compute_lower_bound(self, iterate: Iterate) -> float:
        p, q = self._split_state(iterate.multiplier)
        # Correct p to satisfy Kᵀq + ∇ᵀp = 0. ∇ᵀp has zero mean, so q is centred first.
        observed_q = q[self._image_index]
        observed_q -= observed_q.mean(tuple(range(1, q.ndim)), np.float64, keepdims=True)
        back_projection = self._fourier.apply_filter(self._adjoint, q)[self._scene_index]
        p = self._scene_gradient.project_field(p[self._scene_index], back_projection)
        return self._compute_scaled_bound(self.scale * q, p)
