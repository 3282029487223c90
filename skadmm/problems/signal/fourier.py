"""Problems whose ``K`` is diagonal under the Fourier transform: periodic blur, and MRI."""

import numpy as np

from skadmm.functions.pixel_norm import PixelNorm
from skadmm.linalg.differences import Gradient
from skadmm.linalg.fourier import Fourier
from skadmm.linalg.wavelets import Wavelets
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.image import compute_inner_product
from skadmm.problems.signal.inverse import InverseProblem
from skadmm.solver import Iterate


class FilterProblem(InverseProblem):
    """``½‖Ku − data‖² + norm(Du)``, where ``K`` multiplies the spectrum by `transfer`."""

    def __init__(
        self,
        loss: DataTerm,
        norm: PixelNorm,
        fourier: Fourier,
        transfer: np.ndarray,
        operator: Gradient | Wavelets,
    ):
        data = loss.data
        super().__init__(loss, norm, (operator.shape[0], len(data), *operator.shape[1:]))
        self._fourier, self._operator = fourier, operator
        self._transfer = transfer.astype(np.result_type(data, np.complex64))
        self._power = np.abs(self._transfer) ** 2
        eigenvalues = operator.compute_eigenvalues()
        self._eigenvalues = eigenvalues[..., : transfer.shape[-1]].astype(data.dtype)
        self._back_projection = self._transfer.conj() * fourier.compute_spectrum(data)
        self._rho: float | None = None

    def _compute_initial_state(self) -> np.ndarray:
        return self._operator.apply(self.data, self._allocate_state())

    def _solve_normal_equations(self, spectrum: np.ndarray, rho: float) -> np.ndarray:
        """Apply the pseudo-inverse of ``KᵀK / rho + DᵀD``, in place."""
        if rho != self._rho:
            diagonal = self._power / rho + self._eigenvalues
            self._inverse_diagonal = np.divide(1, diagonal, out=diagonal, where=diagonal > 0)
            self._rho = rho
        spectrum *= self._inverse_diagonal
        return spectrum

    def _compute_adjoint_spectrum(self, field: np.ndarray) -> np.ndarray:
        image = self._operator.add_adjoint(field, np.zeros_like(self.data))
        return self._fourier.compute_spectrum(image)

    def update_x(self, target: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
        spectrum = self._compute_adjoint_spectrum(target)
        spectrum += self._back_projection * (1 / rho)
        image = self._fourier.compute_image(self._solve_normal_equations(spectrum, rho))
        return image, self._operator.apply(image, self._a)

    def _compute_terms(self, iterate: Iterate) -> tuple[float, float, None]:
        residual = self._fourier.apply_filter(self._transfer, iterate.x) - self.data
        multiplier = np.subtract(iterate.state, iterate.b, out=iterate.scratch)
        product = iterate.rho * compute_inner_product(multiplier, iterate.a)
        penalty = self.norm(iterate.a)
        return self.loss(residual) + penalty, penalty - product, None

    def _compute_lower_bound(self, iterate: Iterate) -> float:
        q = self._fourier.apply_filter(self._transfer, iterate.x) - self.data
        p, rho = iterate.multiplier, float(iterate.rho)
        spectrum = self._transfer.conj() * self._fourier.compute_spectrum(q)
        step = self._solve_normal_equations(spectrum + self._compute_adjoint_spectrum(p), rho)
        # Stay in the frequency domain: 1 / rho would amplify the rounding error of extra FFTs.
        q -= self._fourier.compute_image(self._transfer * step / rho)
        p -= self._operator.apply(self._fourier.compute_image(step), self._a)
        return self._compute_scaled_bound(q, p)


def build_periodic_deblurring(loss: DataTerm, norm: PixelNorm, psf: np.ndarray) -> FilterProblem:
    """Return the problem of circular convolution with `psf`, in Gaussian noise."""
    fourier = Fourier(grid := loss.data.shape[1:])
    gradient = Gradient(grid, periodic=True)
    return FilterProblem(loss, norm, fourier, fourier.compute_transfer(psf), gradient)
