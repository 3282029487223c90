"""Reconstruction from any linear measurements, such as CT or MRI with several coils.

The x-step takes a few steps of conjugate gradients from the last image. Their preconditioner is
diagonal in the basis that diagonalises ``DᵀD``, in which ``KᵀK`` is nearly diagonal too if ``K``
is nearly invariant to shifts.
"""

import math
from functools import partial

import numpy as np
from scipy import fft

from skadmm.functions.pixel_norm import PixelNorm
from skadmm.linalg.conjugate_gradient import Operator, solve_by_cg
from skadmm.linalg.differences import Gradient
from skadmm.linalg.fourier import ComplexFourier
from skadmm.linalg.wavelets import Wavelets
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.split import SplitProblem
from skadmm.solver import Iterate

_CG_REDUCTION, _MAX_CG_STEPS = 0.3, 50  # of the residual, in each x-step
_PROBE_COUNT = 4
_LOSS_RHO = 0.3  # the initial rho · scale²
_MAX_LOSS_EIGENVALUE = 10  # the mean of scale² KᵀK; more slows conjugate gradients
_BOUND_SCALE = 3.0  # the factor on u in the constraint of the lower bound
_WEIGHT_STEP, _MAX_WEIGHT_COUNT, _ITERATIONS_PER_WEIGHT = 3, 12, 25


class Measurement:
    """A map ``K`` from images of `shape` to real vectors, and the operator ``D`` of the penalty.

    An image has one channel, or two for the real and imaginary parts.
    """

    def __init__(
        self, forward: Operator, adjoint: Operator, shape: tuple[int, ...], D: Gradient | Wavelets
    ):
        self.forward, self.adjoint, self.shape, self.D = forward, adjoint, shape, D
        options = {"axes": range(1, len(shape)), "norm": "ortho"}
        self.transform: Operator = partial(fft.dctn, **options)
        self.inverse_transform: Operator = partial(fft.idctn, **options)
        if D.periodic:
            fourier = ComplexFourier(D.grid)
            self.transform, self.inverse_transform = fourier.compute_spectrum, fourier.compute_image
        # The row norms of KᵀK in that basis, from random signs. They equal the diagonal if it is
        # all there is, and exceed it otherwise.
        rng, squares = np.random.default_rng(0), np.zeros(())
        for _ in range(_PROBE_COUNT):
            signs = rng.choice([-1.0, 1.0], D.grid if D.periodic else shape)
            probe = self.inverse_transform(signs + 0j if D.periodic else signs)
            squares = squares + abs(self.transform(adjoint(forward(probe)))) ** 2
        self.power = np.sqrt(squares / _PROBE_COUNT)
        #: An estimate of the norm of K.
        self.norm = math.sqrt(self.power.max())

    def fit_constant(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least-squares image in the null space of ``D``, and its prediction."""
        constant, prediction = np.zeros(self.shape[0]), np.zeros(len(data))
        for channel in range(len(constant) if isinstance(self.D, Gradient) else 0):
            image = np.zeros(self.shape)
            image[channel] = 1
            direction = self.forward(image)  # those of the two channels are orthogonal
            if (square := direction @ direction) > 1e-14 * self.norm**2 * image.size:
                constant[channel] = direction @ data / square
                prediction += constant[channel] * direction
        return constant.reshape(-1, *[1] * len(self.D.grid)), prediction

    def estimate_amplitude(self, data: np.ndarray) -> float:
        """Return the largest magnitude in an inexact least-squares image."""
        rhs = self.adjoint(data)
        tolerance = 0.03 * np.linalg.norm(rhs)
        image, _ = solve_by_cg(lambda u: self.adjoint(self.forward(u)), rhs, tolerance, 5)
        return float(abs(image).max())


class LinearProblem(SplitProblem):
    """``½‖Ku / gain − data‖² + norm(Du)``, subject to ``u >= lower`` unless that is None.

    The bound is one more component of the field.
    """

    def __init__(
        self, loss: DataTerm, norm: PixelNorm, K: Measurement, gain: float, lower: float | None
    ):
        self._K, self._gain, self._lower, self._part_count = K, gain, lower, K.D.shape[0]
        part_count = self._part_count + (lower is not None)
        super().__init__(loss, norm, (part_count, K.shape[0], *K.D.shape[1:]))
        self.scale = math.sqrt(
            min(_LOSS_RHO / self._initial_rho, _MAX_LOSS_EIGENVALUE * gain**2 / K.power.mean())
        )
        eigenvalues = K.D.compute_eigenvalues() + (lower is not None) * _BOUND_SCALE**2
        self._eigenvalues = eigenvalues.astype(self.data.dtype)
        self._is_observed = ~np.isnan(self.data)
        # The warm start of the x-step, and whether the buffer `_a` belongs to it.
        self.image, self._has_current_a = np.zeros(K.shape), False

    def _apply_operator(self, image: np.ndarray, out: np.ndarray) -> np.ndarray:
        field, prediction = self._split_state(out)
        self._K.D.apply(image.astype(out.dtype, copy=False), field[: self._part_count])
        field[self._part_count :] = _BOUND_SCALE * image if self._lower is not None else 0
        np.multiply(self._K.forward(image), self.scale / self._gain, out=prediction[0])
        prediction *= self._is_observed
        return out

    def _apply_adjoint(self, state: np.ndarray) -> np.ndarray:
        field, prediction = self._split_state(state)
        residual = self.scale / self._gain * (self._is_observed * prediction)[0].astype(float)
        image = self._K.adjoint(residual).astype(state.dtype)
        if self._lower is not None:
            image += _BOUND_SCALE * field[-1]
        return self._K.D.add_adjoint(field[: self._part_count], image)

    def _compute_initial_state(self) -> np.ndarray:
        return self._apply_operator(self.image, self._allocate_state())

    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        K, factor = self._K, self.scale / self._gain
        diagonal = (factor**2 * K.power + self._eigenvalues).astype(target.dtype)
        diagonal[diagonal < 1e-12] = np.inf
        if not self._has_current_a:
            self._apply_operator(self.image, self._a)
        target -= self._a
        residual = self._apply_adjoint(target)
        step, _ = solve_by_cg(
            lambda u: self._apply_adjoint(self._apply_operator(u, target)),
            residual,
            _CG_REDUCTION * np.linalg.norm(residual),
            _MAX_CG_STEPS,
            lambda r: K.inverse_transform(K.transform(r) / diagonal),
        )
        self.image = self.image + step
        self._has_current_a = True
        return self.image, self._apply_operator(self.image, self._a)

    def _apply_prox(self, field: np.ndarray, step: float, out: np.ndarray) -> None:
        self.norm.apply_prox(field[: self._part_count], step, out[: self._part_count])
        if self._lower is not None:
            np.maximum(field[-1], _BOUND_SCALE * self._lower, out=out[-1])

    def _compute_penalty(self, field: np.ndarray) -> float:
        return self.norm(field[: self._part_count])

    def _compute_terms(self, iterate: Iterate) -> tuple[float, float, float | None]:
        objective, error, rho_factor = super()._compute_terms(iterate)
        if self._lower:
            bound_multiplier = self._split_state(iterate.scratch)[0][-1].sum(dtype=float)
            error += iterate.rho * _BOUND_SCALE * self._lower * bound_multiplier
        return objective, error, rho_factor

    def _restore_feasibility(self, iterate: Iterate) -> None:
        if self._lower is not None:
            self.image = iterate.x.copy()
            self._apply_operator(np.maximum(iterate.x, self._lower, out=iterate.x), iterate.a)
            self._has_current_a = False

    def _refine_lower_bound(self, iterate: Iterate) -> float:
        image, bound = self.image, super()._refine_lower_bound(iterate)
        self.image, self._has_current_a = image, False
        return bound

    def _compute_lower_bound(self, iterate: Iterate) -> float:
        K, (field, q) = self._K, self._split_state(iterate.multiplier)
        q, p = self.scale * q[0].astype(float), field[: self._part_count]
        bound_multiplier = (
            _BOUND_SCALE * field[-1].astype(float) if self._lower is not None else np.zeros(())
        )
        # Correct q so that Kᵀq + bound_multiplier is orthogonal to constants, and then p.
        q -= K.fit_constant(q)[1]
        if total := bound_multiplier.sum():
            direction = K.fit_constant(K.forward(np.ones(K.shape)))[1] / self._gain
            if direction.any():
                q -= total / (direction @ direction) * direction
            else:
                bound_multiplier *= 0
        p = K.D.project_field(p, K.adjoint(q) / self._gain + bound_multiplier)
        return self._compute_scaled_bound(q, p, -(self._lower or 0) * bound_multiplier.sum())


def choose_weight_by_validation(
    data: np.ndarray, isotropic: bool, K: Measurement, gain: float, lower: float | None
) -> float:
    """Return the weight at which an inexact fit to 5/6 of `data` best predicts the rest."""
    is_held_out = np.random.default_rng(0).permutation(data.size) % 6 == 1
    loss = DataTerm(np.where(is_held_out, np.nan, data).astype(np.float32)[None])
    max_weight = float(abs(K.adjoint(data)).max()) / gain or 1.0
    weights = (max_weight / _WEIGHT_STEP ** np.arange(_MAX_WEIGHT_COUNT)).tolist()
    image, best_index, best_error = np.zeros(K.shape), 0, np.inf
    # The error is nearly flat below the best weight, so a smaller one must beat the sampling error.
    min_ratio = 1.02 + 1 / math.sqrt(is_held_out.sum() or 1)
    for index, weight in enumerate(weights):
        problem = LinearProblem(loss, PixelNorm(weight, isotropic=isotropic), K, gain, lower)
        problem.image = image
        image = problem.run_iterations(*problem.initialize_state(), _ITERATIONS_PER_WEIGHT).x
        error = np.sum((K.forward(image) / gain - data)[is_held_out] ** 2)
        if min_ratio * error < best_error:
            best_index, best_error = index, error
        if index >= max(best_index + 2, 4):  # the first few images may all be constant
            break
    return weights[best_index]
