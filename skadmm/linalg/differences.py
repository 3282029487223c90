"""Differences between neighbouring pixels, and the linear systems that they lead to.

An image is a C-ordered array of shape ``(n_channels, *grid)``.
"""

import math
from functools import reduce

import numpy as np
from scipy import fft

from skadmm._jit import kernel, uint64
from skadmm.linalg.fourier import count_transform_threads


class Gradient:
    """Forward differences along each axis of a grid, stacked on a new first axis.

    Each is divided by its axis's `spacing`. The difference across the border is zero, or wraps
    around if `periodic`.
    """

    def __init__(
        self,
        grid: tuple[int, ...],
        *,
        periodic: bool = False,
        spacing: tuple[float, ...] | None = None,
    ):
        self.grid, self.periodic, self.spacing = grid, periodic, spacing or (1.0,) * len(grid)
        self.shape = (len(grid), *grid)  # of one channel's result
        # For each axis: its length, the distance between neighbours in memory, and the factor.
        self._axes = [
            (n, math.prod(grid[i + 1 :]), 1 / self.spacing[i]) for i, n in enumerate(grid)
        ]

    def apply(self, image: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the differences of `image` to `out`."""
        values, parts = image.ravel(), out.reshape(len(out), -1, copy=False)
        for i, axis in enumerate(self._axes):
            _compute_differences(values, *axis, self.periodic, parts[i])
        return out

    def add_adjoint(self, field: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Add the negative divergence of `field`, an array like `apply`'s result, to `image`."""
        values, parts = image.reshape(-1, copy=False), field.reshape(len(field), -1)
        for i, axis in enumerate(self._axes):
            _add_adjoint_differences(parts[i], *axis, values)
        return image

    def project_field(self, field: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Return the ``p`` nearest to `field` with ``∇ᵀp = −image``, which must have zero mean."""
        field, eigenvalues = np.ascontiguousarray(field), self.compute_eigenvalues()
        eigenvalues.flat[0] = np.inf
        error, axes = self.add_adjoint(field, image.astype(field.dtype)), range(1, image.ndim)
        forward, inverse = (fft.rfftn, fft.irfftn) if self.periodic else (fft.dctn, fft.idctn)
        spectrum = forward(error, axes=axes)
        spectrum /= eigenvalues[..., : spectrum.shape[-1]]
        field -= self.apply(inverse(spectrum, s=self.grid, axes=axes), np.empty_like(field))
        return field

    def compute_eigenvalues(self) -> np.ndarray:
        """Return the eigenvalues of ``∇ᵀ∇``, in FFT order if periodic and in DCT order if not."""
        angle = np.pi if self.periodic else np.pi / 2
        axis_eigenvalues = (
            (2 * c * np.sin(angle * np.arange(n) / n)) ** 2 for n, _, c in self._axes
        )
        return reduce(np.add.outer, axis_eigenvalues, np.zeros(()))


@kernel
def _compute_differences(
    u: np.ndarray, length: int, stride: int, factor: float, periodic: bool, out: np.ndarray
) -> None:
    scale, shifted, last = u.dtype.type(factor), u[stride:], uint64((length - 1) * stride)
    for i in range(len(shifted)):
        out[i] = scale * (shifted[i] - u[i])
    for start in range(0, len(u), length * stride):
        for i in range(uint64(start), uint64(start + stride)):
            out[i + last] = scale * (u[i] - u[i + last]) if periodic else 0


@kernel
def _add_adjoint_differences(
    d: np.ndarray, length: int, stride: int, factor: float, out: np.ndarray
) -> None:
    scale, step, last = d.dtype.type(factor), uint64(stride), uint64((length - 1) * stride)
    for start in range(0, len(d), length * stride):
        for i in range(uint64(start), uint64(start + stride)):
            out[i] += scale * (d[i + last] - d[i])
        for i in range(uint64(start), uint64(start) + last):
            out[i + step] += scale * (d[i] - d[i + step])


class ShiftedLaplacian:
    """Solves ``(shift + ∇ᵀ∇) u = rhs``, for differences that stop at the border.

    A DCT along all axes but the first leaves tridiagonal systems along that one. The Thomas
    algorithm, vectorised over rows, costs far less than one more transform.
    """

    def __init__(self, gradient: Gradient, dtype: np.dtype):
        grid, self._factor = gradient.grid, gradient.spacing[0] ** 2
        other_axes = Gradient(grid[1:], spacing=gradient.spacing[1:])
        self._eigenvalues = other_axes.compute_eigenvalues().reshape(-1)
        self._inverse_pivots = np.empty((grid[0], len(self._eigenvalues)), dtype)
        self._shift: float | None = None

    def solve(self, rhs: np.ndarray, shift: float) -> np.ndarray:
        """Return the solution, overwriting `rhs`."""
        if shift != self._shift:
            shifts = self._factor * (self._eigenvalues + shift)
            _factor_tridiagonal(shifts, shifts.copy(), self._inverse_pivots)
            self._shift = shift
        if self._factor != 1:
            rhs *= self._factor
        axes, workers = range(2, rhs.ndim), count_transform_threads(rhs)
        rhs = fft.dctn(rhs, axes=axes, norm="ortho", overwrite_x=True, workers=workers)
        for channel in rhs.reshape(len(rhs), *self._inverse_pivots.shape, copy=False):
            _solve_tridiagonal(self._inverse_pivots, channel)
        return fft.idctn(rhs, axes=axes, norm="ortho", overwrite_x=True, workers=workers)


@kernel
def _factor_tridiagonal(shifts: np.ndarray, excess: np.ndarray, inverse_pivots: np.ndarray) -> None:
    # A pivot is 1 + excess, and the last is excess alone, so a tiny shift survives rounding.
    for row in range(len(inverse_pivots) - 1):
        for j in range(len(shifts)):
            inverse = 1 / (1 + excess[j])
            inverse_pivots[row, j] = inverse
            excess[j] = shifts[j] + excess[j] * inverse
    for j in range(len(shifts)):
        inverse_pivots[-1, j] = 1 / excess[j]


@kernel
def _solve_tridiagonal(inverse_pivots: np.ndarray, x: np.ndarray) -> None:
    row_count, width = x.shape
    for i in range(1, row_count):
        row, previous_row, factors = x[i], x[i - 1], inverse_pivots[i - 1]
        for j in range(width):
            row[j] += factors[j] * previous_row[j]
    for j in range(width):
        x[-1, j] *= inverse_pivots[-1, j]
    for i in range(row_count - 2, -1, -1):
        row, next_row, factors = x[i], x[i + 1], inverse_pivots[i]
        for j in range(width):
            row[j] = factors[j] * (row[j] + next_row[j])
