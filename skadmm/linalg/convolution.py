"""The dictionary of all the shifts of a few filters: whole, by the FFT, and a subset, directly.

A signal is an image of one row. Codes lie on a periodic grid. For an open boundary, that grid is
larger than the signal, and its other pixels are unobserved.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import fft

from skadmm.linalg.csr import to_dense
from skadmm.linalg.fourier import Fourier
from skadmm.linalg.shifted_atoms import Atoms, create_atoms


class ConvolutionalDictionary:
    """The matrix whose rows are the shifts of `filters`, of shape (n_filters, height, width)."""

    def __init__(self, filters: np.ndarray, signal_shape: tuple[int, ...], is_periodic: bool):
        self.signal_shape, self.is_periodic = signal_shape, is_periodic
        self.norms = np.linalg.norm(filters.reshape(len(filters), -1), axis=1)
        self.norms[self.norms == 0] = 1
        #: Of unit norm; everything but `synthesize_rows` uses these.
        self.filters = np.ascontiguousarray(filters / self.norms[:, None, None])
        self.grid = self.code_shape = signal_shape
        if not is_periodic:
            self.code_shape = tuple((np.add(signal_shape, filters.shape[1:]) - 1).tolist())
            self.grid = tuple(fft.next_fast_len(length, real=True) for length in self.code_shape)
        self.fourier = Fourier(self.grid)
        self.shape = len(filters) * int(np.prod(self.code_shape)), int(np.prod(signal_shape))

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def spectra(self) -> np.ndarray:
        """The spectrum of each filter."""
        return self.fourier.compute_spectrum(self.filters)

    @cached_property
    def pixel_indices(self) -> np.ndarray:
        """The signal's index for each pixel of the grid; n_pixels if it is unobserved."""
        indices, size = np.arange(self.shape[1]).reshape(self.signal_shape), self.filters.shape[1:]
        padding = [(0, extra) for extra in np.subtract(self.grid, self.signal_shape)]
        shifts = [length // 2 if self.is_periodic else length - 1 for length in size]
        return np.roll(np.pad(indices, padding, constant_values=indices.size), shifts, (0, 1))

    @cached_property
    def _no_atoms(self) -> Atoms:
        return create_atoms(self.filters, self.pixel_indices)

    def embed_signal(self, signal: np.ndarray) -> np.ndarray:
        """Return a flat signal on the grid, with zeros in the unobserved pixels."""
        return np.append(signal, 0.0)[self.pixel_indices]

    def extract_signal(self, plane: np.ndarray) -> np.ndarray:
        """Return the observed pixels of the grid, as a flat signal."""
        signal = np.empty(self.shape[1] + 1)
        signal[self.pixel_indices] = plane
        return signal[:-1]

    def synthesize(self, codes: np.ndarray) -> np.ndarray:
        """Return the flat signal of codes of shape (n_filters, ...), padded to the grid."""
        spectrum = self.fourier.compute_spectrum(np.asarray(codes, np.float64))
        spectrum *= self.spectra
        return self.extract_signal(self.fourier.compute_image(spectrum.sum(axis=0)))

    def synthesize_rows(self, codes: Any) -> np.ndarray:
        """Return ``codes @ self``, for the filters as given."""
        signals = np.empty((codes.shape[0], self.shape[1]), codes.dtype)
        for index in range(len(signals)):
            planes = to_dense(codes[[index]]).reshape(-1, *self.code_shape)
            signals[index] = self.synthesize(planes * self.norms[:, None, None])
        return signals

    def correlate(self, signal: np.ndarray) -> np.ndarray:
        """Return the inner product of every atom with a flat signal, as (n_filters, *grid)."""
        spectrum = self.spectra.conj()
        spectrum *= self.fourier.compute_spectrum(self.embed_signal(signal))
        return self.fourier.compute_image(spectrum)

    def select_atoms(self, indices: np.ndarray) -> tuple[Atoms, np.ndarray, np.ndarray, int]:
        """Return the atoms at flat `indices` of the codes, sorted so that their Gram is banded.

        Also return the sorted indices, the sort keys, and the largest difference between the keys
        of atoms that overlap.
        """
        (height, width), pixel_count = self.filters.shape[1:], self.pixel_indices.size
        keys, radius = indices % pixel_count, (height - 1) * self.grid[1] + width - 1
        if self.is_periodic:  # interleave the two ends
            keys = np.minimum(keys, pixel_count - keys)
            radius += (self.grid[0] > 1) * self.grid[1]
        indices = indices[order := keys.argsort(kind="stable")]
        filter_indices, positions = np.divmod(indices, pixel_count)
        atoms = self._no_atoms.shift_filters(filter_indices, *np.divmod(positions, self.grid[1]))
        return atoms, indices, keys[order], radius
