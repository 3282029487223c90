"""What the solver requires of a loss.

A predictor has shape (n_outputs, n_samples). Every value includes the sample weights.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np

from skadmm._jit import compiled_protocol
from skadmm.functions.terms import Terms, compute_value


class Expansion(NamedTuple):
    """A smooth loss to second order. Its Hessian couples only the outputs of one sample."""

    predictor: np.ndarray
    value: float
    negative_gradient: np.ndarray
    hessian_diagonal: np.ndarray  # of shape (n_samples,) if the outputs are not coupled
    couplings: np.ndarray | None = None  # q, where the Hessian is −qqᵀ off its diagonal

    def multiply_hessian(self, direction: np.ndarray) -> np.ndarray:
        """Return the change in the gradient for a change in the predictor."""
        if self.couplings is None:
            return self.hessian_diagonal * direction
        products = self.couplings * direction
        return self.hessian_diagonal * direction - self.couplings * (
            products.sum(axis=0) - products
        )

    def solve_intercepts(self, negative_gradient: np.ndarray) -> np.ndarray:
        """Return the intercepts' Newton step, as a column, for such a gradient of the samples."""
        return self.solve_intercept_system(negative_gradient.sum(axis=1, keepdims=True))

    def solve_intercept_system(self, totals: np.ndarray) -> np.ndarray:
        """Apply the inverse of the intercepts' Hessian to the columns of `totals`."""
        if self.couplings is None:
            return totals / self.hessian_diagonal.sum()
        scales = np.sqrt(self.hessian_diagonal.sum(axis=1, keepdims=True))
        couplings = self.couplings / scales
        hessian = -(couplings @ couplings.T)
        np.fill_diagonal(hessian, 1 + 1e-14)
        # A shift of all the outputs changes nothing. Anchoring the heaviest removes that direction.
        hessian[scales.argmax(), scales.argmax()] = 2
        return np.linalg.solve(hessian, totals / scales) / scales


@compiled_protocol
class CompiledLoss(Protocol):
    """A smooth loss that kernels accept.

    Its `curvature` has ``2 · n_outputs + 3`` rows, which begin with about the Hessian's diagonal.
    """

    def evaluate_loss(
        self, predictor: np.ndarray, gradient: np.ndarray, curvature: np.ndarray
    ) -> float:
        """Return the value; set the negative `gradient`, and the Hessian's data in `curvature`."""

    def multiply_curvature(
        self, curvature: np.ndarray, output: int, vector: np.ndarray, out: np.ndarray
    ) -> None:
        """Set `out` to the Hessian's product with a predictor that is `vector` in one `output`."""

    def balance_dual(self, dual: np.ndarray) -> float:
        """Shrink elements of a negative gradient until each row sums to zero.

        Return the largest fraction removed. The Fenchel-Young gap is convex, zero at the gradient
        and at most the loss at zero, so it is then at most that fraction of the loss.
        """


class Loss(ABC):
    """The weighted mean of a non-negative loss, bound to its targets.

    Attributes
    ----------
    weights : ndarray of shape (n_samples,)
        They sum to one.
    offsets : ndarray of shape (n_outputs,)
        Constants that were subtracted from the targets, and belong to the intercepts.
    """

    weights: np.ndarray
    offsets: np.ndarray
    is_quadratic = False
    predictor_unit = 1.0  # the size of a typical change in the predictor
    curved_fraction = 1.0  # of that size, over which the gradient of a sample changes fully
    is_shift_invariant = False  # whether a constant added to all the outputs changes nothing

    @abstractmethod
    def compute_null_intercepts(self) -> np.ndarray:
        """Return the best constant predictor of each output."""

    @abstractmethod
    def expand(self, predictor: np.ndarray) -> Expansion:
        """Evaluate at `predictor`. The Hessian may be an overestimate, but must not be zero."""

    def estimate_intercepts(self, predictor: np.ndarray) -> np.ndarray:
        """Return nearly the best constant to add to each output of `predictor`."""
        return self.compute_null_intercepts() - predictor @ self.weights

    def compute_floor(self, null_value: float, fit_size: float) -> float:
        """Return the gap below which a fit is perfect, given ``Σ ‖X_j‖ |w_j|`` as `fit_size`."""
        return 1e-13 * null_value


class SmoothLoss(Loss):
    """A convex loss with a gradient, which proximal Newton steps minimise."""

    compiled: CompiledLoss | None = None
    sample_offsets: np.ndarray | float = 0.0  # to add to the predictor of `compiled`

    def estimate_intercepts(self, predictor: np.ndarray) -> np.ndarray:
        shifts, value = super().estimate_intercepts(predictor), np.inf
        best, limit = shifts, 2 * self.predictor_unit
        for _ in range(0 if self.is_quadratic else 10):  # Newton steps, while they help
            expansion = self.expand(predictor + shifts[:, None])
            if not expansion.value < value * (1 - 1e-9):
                break
            best, value = shifts, expansion.value
            step = expansion.solve_intercepts(expansion.negative_gradient)[:, 0]
            shifts = shifts + step * min(1, limit / np.abs(step).max())
        return best

    @abstractmethod
    def compute_gap(self, expansion: Expansion, dual: np.ndarray) -> float:
        """Return ``f(η) + f*(−dual) + dualᵀη``; infinity outside the conjugate's domain."""

    def compute_max_scale(self, dual: np.ndarray) -> float:
        """Return a factor of at most 1 that moves `dual` into the conjugate's domain, if known."""
        return 1.0

    def saturate(self, predictor: np.ndarray, cutoff: float) -> np.ndarray | None:
        """Move the samples whose loss is below `cutoff` to its infimum, if that is at infinity.

        Return None if no sample moves.
        """
        return None


class PiecewiseLinearLoss(Loss):
    """``terms(η − targets)``, for one output. ADMM treats each sample as a row of ``D``."""

    targets: np.ndarray
    terms: Terms

    @abstractmethod
    def find_intercept(self, residuals: np.ndarray) -> float:
        """Return the best constant predictor, were the targets these `residuals`."""

    def compute_null_intercepts(self) -> np.ndarray:
        return self.estimate_intercepts(np.zeros((1, 1)))

    def estimate_intercepts(self, predictor: np.ndarray) -> np.ndarray:
        return np.array([self.find_intercept(self.targets - predictor[0])])

    def expand(self, predictor: np.ndarray) -> Expansion:
        """Return a subgradient, whose sum the samples at their kink bring to zero if they can."""
        z, (upper, lower, *_) = predictor[0] - self.targets, self.terms
        dual = np.where(z > 0, -upper, np.where(z < 0, lower, 0.0))
        if total := dual.sum():
            capacities = (upper if total > 0 else lower) * (z == 0)
            dual -= capacities * (total / max(capacities.sum(), abs(total)))
        return Expansion(predictor, compute_value(self.terms, z), dual[None], self.weights)
