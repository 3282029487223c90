"""An orthonormal wavelet transform, with the interface of `Gradient`."""

import numpy as np

_MIN_BAND_LENGTH = 8


class Wavelets:
    """The periodised transform of an image, zero-padded to a multiple of ``2**level_count``.

    Padding keeps ``WᵀW = I`` on a grid of any size.
    """

    periodic = True

    def __init__(self, grid: tuple[int, ...], name: str):
        try:
            import pywt
        except ImportError as error:
            raise ImportError(
                "The wavelet parameter requires PyWavelets: pip install 'skadmm[wavelets]'."
            ) from error
        self._pywt = pywt
        # PyWavelets calls "dmey" orthogonal, but it is so only to two digits.
        families = ("haar", "db", "sym", "coif")
        if not any(name in pywt.wavelist(family) for family in families):
            raise ValueError(
                f"wavelet must name an orthogonal wavelet of the families {families}, "
                f"such as 'db4'; got {name!r}."
            )
        self._options = {"wavelet": name, "mode": "periodization", "axes": range(1, len(grid) + 1)}
        level_count = max((min(grid) // _MIN_BAND_LENGTH).bit_length() - 1, 1)
        padded_shape = [n + -n % 2**level_count for n in grid]
        self.grid, self.shape = grid, (1, *padded_shape)
        self._image_index: tuple = (..., *map(slice, grid))
        # Each level splits the approximation band of the previous level, at the array's origin.
        self._level_shapes = [[n >> level for n in padded_shape] for level in range(level_count)]

    @staticmethod
    def _get_band_indices(level_shape: list[int]) -> dict[str, tuple]:
        bands: dict[str, tuple] = {"": (...,)}
        for n in level_shape:
            halves = {"a": slice(n // 2), "d": slice(n // 2, n)}
            bands = {k + h: (*band, halves[h]) for k, band in bands.items() for h in halves}
        return bands

    def apply(self, image: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Write the coefficients of `image` to `out`."""
        out[...] = 0
        out[self._image_index] = image
        for level_shape in self._level_shapes:
            coefficients = self._pywt.dwtn(out[0][..., *map(slice, level_shape)], **self._options)
            for key, band in self._get_band_indices(level_shape).items():
                out[band] = coefficients[key]
        return out

    def add_adjoint(self, field: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Add the image that has the coefficients `field` to `image`."""
        buffer = field[0].copy()
        for level_shape in reversed(self._level_shapes):
            bands = self._get_band_indices(level_shape)
            coefficients = {key: buffer[band] for key, band in bands.items()}
            buffer[..., *map(slice, level_shape)] = self._pywt.idwtn(coefficients, **self._options)
        image += buffer[self._image_index]
        return image

    def project_field(self, field: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Return the ``p`` nearest to `field` with ``Wᵀp = −image``."""
        return field - self.apply(self.add_adjoint(field, image.copy()), np.empty_like(field))

    def compute_eigenvalues(self) -> np.ndarray:
        """Return the eigenvalues of ``WᵀW``."""
        return np.ones(self.grid)
