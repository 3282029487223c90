"""Total-variation denoising of Gaussian noise, whose data term is in the x-step."""

import numpy as np

from skadmm.functions.pixel_norm import PixelNorm
from skadmm.linalg.differences import Gradient, ShiftedLaplacian
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.image import GapEstimate, ImageProblem, compute_inner_product
from skadmm.solver import Iterate


class Denoising(ImageProblem):
    """``½‖u − data‖² + norm(∇u)``.

    A 2-D run allocates eleven arrays of the image's size, including those of the ADMM loop.
    """

    def __init__(self, loss: DataTerm, norm: PixelNorm, spacing: tuple[float, ...] | None):
        super().__init__(loss, norm, (loss.data.ndim - 1, *loss.data.shape))
        self._gradient = Gradient(self.data.shape[1:], spacing=spacing)
        self._laplacian = ShiftedLaplacian(self._gradient, self.data.dtype)
        self._image = np.empty_like(self.data)

    def initialize_state(self) -> tuple[np.ndarray, float]:
        state = self._gradient.apply(self.data, self._allocate_state())
        mean_gradient_norm = PixelNorm(1.0)(state) / self.data[0].size
        state[...] = 0
        return state, self.norm.weight / (mean_gradient_norm or 1.0)

    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        rhs = self._gradient.add_adjoint(target, np.divide(self.data, rho, out=self._image))
        image = self._laplacian.solve(rhs, 1 / rho)
        return image, self._gradient.apply(image, self._a)

    def estimate_gap(self, iterate: Iterate, tol: float) -> GapEstimate:
        dual = iterate.scratch
        self.norm.project_dual(np.multiply(iterate.state, iterate.rho, out=dual), dual)
        penalty = self.norm(iterate.a)
        primal_error = penalty - compute_inner_product(dual, iterate.a)
        residual = np.subtract(iterate.x, self.data, out=iterate.a[0])  # reuse the memory of a
        objective = compute_inner_product(residual, residual) / 2 + penalty
        self._gradient.add_adjoint(dual, residual)
        dual_error = compute_inner_product(residual, residual) / 2
        factor = _compute_rho_factor(primal_error, dual_error)
        return GapEstimate(objective, primal_error + dual_error, factor)


def _compute_rho_factor(primal_error: float, dual_error: float) -> float:
    """Return the factor on rho that balances the two terms of the duality gap.

    A larger rho reduces `primal_error` faster, and a smaller one reduces `dual_error` faster.
    Balancing them takes up to eight times fewer iterations than balancing the residuals.
    """
    if not (primal_error > 0 and dual_error > 0):  # a term is below the rounding error
        return 1.0
    return float(np.clip(np.sqrt(primal_error / dual_error), 1 / 3, 3))
