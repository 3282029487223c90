"""The mixed ℓ2,1 norm of a vector field, as used in total variation."""

import numpy as np

from skadmm._jit import kernel

_CHUNK_SIZE = 1024  # pixels whose norms stay in the CPU cache between two passes


class PixelNorm:
    """``weight · Σ ‖vector at a pixel‖₂``, on fields of shape ``(n_parts, n_channels, *grid)``.

    A vector spans the channels and, if `isotropic`, the parts too. The methods write to arrays
    that the caller owns, because a field may be several times the size of a very large image.
    """

    def __init__(self, weight: float, *, isotropic: bool = True):
        self.weight, self.isotropic = weight, isotropic

    def _view_as_vectors(self, field: np.ndarray) -> np.ndarray:
        term_count = 1 if self.isotropic else len(field)
        return field.reshape(term_count, -1, field[0, 0].size, copy=False)

    def __call__(self, field: np.ndarray) -> float:
        """Return the value."""
        vectors, buffer = self._view_as_vectors(field), np.empty(_CHUNK_SIZE, field.dtype)
        return self.weight * _sum_norms(vectors, buffer)

    def apply_prox(self, field: np.ndarray, step: float, out: np.ndarray) -> np.ndarray:
        """Write the prox to `out`."""
        return self._scale_field(field, step * self.weight, True, out)

    def project_dual(self, field: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the projection onto ``‖vector‖₂ ≤ weight`` at every pixel to `out`."""
        return self._scale_field(field, self.weight, False, out)

    def _scale_field(
        self, field: np.ndarray, radius: float, prox: bool, out: np.ndarray
    ) -> np.ndarray:
        vectors, buffer = self._view_as_vectors(field), np.empty(_CHUNK_SIZE, field.dtype)
        _scale_vectors(vectors, radius, prox, buffer, self._view_as_vectors(out))
        return out

    def compute_max_norm(self, field: np.ndarray) -> float:
        """Return the largest ``‖vector‖₂`` over the pixels."""
        vectors = self._view_as_vectors(field)
        return float(np.sqrt(np.einsum("smp,smp->sp", vectors, vectors).max()))


@kernel
def _compute_squared_norms(vectors: np.ndarray, start: int, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = 0
    for component in range(len(vectors)):
        values = vectors[component, start:]
        for i in range(len(out)):
            out[i] += values[i] * values[i]


@kernel
def _sum_norms(field: np.ndarray, buffer: np.ndarray) -> float:
    total = 0.0
    for part in range(len(field)):
        for start in range(0, field.shape[2], _CHUNK_SIZE):
            squares = buffer[: field.shape[2] - start]
            _compute_squared_norms(field[part], start, squares)
            for i in range(len(squares)):
                total += np.sqrt(squares[i])
    return total


@kernel
def _scale_vectors(
    field: np.ndarray, radius: float, prox: bool, buffer: np.ndarray, out: np.ndarray
) -> None:
    """Write the projection of each vector onto the ball of `radius`, or its remainder if `prox`."""
    one, limit = field.dtype.type(1), field.dtype.type(radius)
    for part in range(len(field)):
        for start in range(0, field.shape[2], _CHUNK_SIZE):
            factors = buffer[: field.shape[2] - start]
            _compute_squared_norms(field[part], start, factors)
            for i in range(len(factors)):
                ratio = limit / np.sqrt(factors[i])
                ratio = ratio if ratio < one else one
                factors[i] = one - ratio if prox else ratio
            for component in range(field.shape[1]):
                values, scaled = field[part, component, start:], out[part, component, start:]
                for i in range(len(factors)):
                    scaled[i] = factors[i] * values[i]
