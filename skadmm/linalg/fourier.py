"""Fourier transforms of images of shape ``(n_channels, *grid)``, on threads if they are large."""

import numpy as np
from scipy import fft

from skadmm.linalg.threads import choose_thread_count

_FLOPS_PER_PIXEL = 100


def count_transform_threads(image: np.ndarray) -> int:
    """Return the number of threads for an FFT or DCT of `image`."""
    return choose_thread_count(_FLOPS_PER_PIXEL * image.size)


class Fourier:
    """The real FFT of each channel of an image, which is padded with zeros to `grid`."""

    def __init__(self, grid: tuple[int, ...]):
        self.grid = grid
        self._leading_axes = [axis for axis in range(-len(grid), -1) if grid[axis] > 1]

    def compute_spectrum(self, image: np.ndarray) -> np.ndarray:
        """Return the spectrum."""
        workers = count_transform_threads(image)
        spectrum = fft.rfft(image, self.grid[-1], workers=workers)
        for axis in self._leading_axes:
            spectrum = fft.fft(spectrum, self.grid[axis], axis, overwrite_x=True, workers=workers)
        return spectrum

    def compute_image(self, spectrum: np.ndarray) -> np.ndarray:
        """Return the image. The spectrum is overwritten."""
        workers = count_transform_threads(spectrum.view(spectrum.real.dtype))
        for axis in self._leading_axes:  # irfftn would allocate a copy
            spectrum = fft.ifft(spectrum, axis=axis, overwrite_x=True, workers=workers)
        return fft.irfft(spectrum, self.grid[-1], workers=workers)

    def apply_filter(self, transfer: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Return the image whose spectrum is that of `image` times `transfer`."""
        return self.compute_image(transfer * self.compute_spectrum(image))

    def compute_transfer(self, psf: np.ndarray) -> np.ndarray:
        """Return the spectrum of circular convolution with `psf`, centred at ``psf.shape // 2``."""
        padded = np.pad(psf, [(0, n - k) for n, k in zip(self.grid, psf.shape, strict=True)])
        shifts = [-(k // 2) for k in psf.shape]
        return self.compute_spectrum(np.roll(padded, shifts, range(psf.ndim)))


class ComplexFourier(Fourier):
    """The FFT of a complex image, stored as two channels: its real and imaginary parts."""

    def compute_spectrum(self, image: np.ndarray) -> np.ndarray:
        values = np.empty(self.grid, np.result_type(image, np.complex64))
        values.real, values.imag = image
        return fft.fftn(values, overwrite_x=True, workers=count_transform_threads(image))

    def compute_image(self, spectrum: np.ndarray) -> np.ndarray:
        workers = count_transform_threads(spectrum.view(spectrum.real.dtype))
        values = fft.ifftn(spectrum, overwrite_x=True, workers=workers)
        return np.stack([values.real, values.imag])
