"""Products with a few shifted filters, at a cost proportional to their number.

The atoms lie on a *canvas*: the grid of the codes, extended so that none wraps around. A signal has
one extra element here, always zero, for the canvas pixels that are unobserved.
"""

from typing import NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel, uint64
from skadmm._jit.simd import create_zero_lanes, load_lanes, multiply_add, store_lanes, sum_lanes
from skadmm.solver.vectors import fill

_LANE_COUNT = 4


class Atoms(NamedTuple):
    """A list of shifted filters."""

    filter_indices: np.ndarray
    offsets: np.ndarray  # of each atom's first tap, in the flat canvas
    taps: np.ndarray  # of each filter, with its rows padded to a multiple of _LANE_COUNT
    tap_offsets: np.ndarray  # in the flat canvas, from the first tap
    pixel_indices: np.ndarray  # 2-D: the signal's index for each canvas pixel
    canvas: np.ndarray  # flat scratch space

    def shift_filters(
        self, filter_indices: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> Atoms:
        """Return other shifts of the same filters, with their own scratch space."""
        offsets = rows * self.pixel_indices.shape[1] + columns
        return Atoms(filter_indices, offsets, *self[2:-1], np.empty(self.pixel_indices.size))

    def select(self, indices: np.ndarray) -> Atoms:
        """Return the atoms at `indices`."""
        return Atoms(self.filter_indices[indices], self.offsets[indices], *self[2:])

    def synthesize(self, values: np.ndarray, pixel_count: int) -> np.ndarray:
        """Return the sum of the atoms, weighted by `values`."""
        add_atoms(self, 1.0, values, signal := np.zeros(pixel_count + 1))
        return signal[:-1]

    def correlate(self, signal: np.ndarray) -> np.ndarray:
        """Return the inner product of each atom with `signal`."""
        correlate_atoms(self, np.append(signal, 0.0), products := np.empty(len(self.offsets)))
        return products

    def compute_gram_band(self, ends: np.ndarray, pixel_count: int) -> np.ndarray:
        """Return the Gram matrix in LAPACK's lower band storage; column i ends at ``ends[i]``."""
        band = np.zeros((len(ends), (ends - np.arange(len(ends))).max(initial=1)))
        columns = self.offsets % self.pixel_indices.shape[1]
        _fill_gram_band(self, columns, ends, np.zeros(pixel_count + 1), band)
        return band.T


def create_atoms(filters: np.ndarray, pixel_indices: np.ndarray) -> Atoms:
    """Return no atoms. `pixel_indices` gives the signal's index for each pixel of the grid."""
    taps = np.pad(filters, [(0, 0), (0, 0), (0, -filters.shape[2] % _LANE_COUNT)])
    padding = [(0, length - 1) for length in taps.shape[1:]]
    pixel_indices = np.pad(pixel_indices, padding, "wrap").astype(np.uint32)
    rows, columns = np.indices(taps.shape[1:]).reshape(2, -1)
    tap_offsets, empty = rows * pixel_indices.shape[1] + columns, np.empty(0, np.intp)
    return Atoms(empty, empty, taps.reshape(len(taps), -1), tap_offsets, pixel_indices, np.empty(0))


@inner_kernel
def _add_taps(
    canvas: np.ndarray, taps: np.ndarray, tap_offsets: np.ndarray, offset: int, value: float
) -> None:
    for tap in range(0, len(tap_offsets), _LANE_COUNT):
        index = offset + tap_offsets[uint64(tap)]
        pixels = load_lanes(canvas, index, _LANE_COUNT)
        store_lanes(canvas, index, multiply_add(value, load_lanes(taps, tap, _LANE_COUNT), pixels))


@inner_kernel
def _multiply_taps(
    canvas: np.ndarray, taps: np.ndarray, tap_offsets: np.ndarray, offset: int
) -> float:
    total = create_zero_lanes(canvas, _LANE_COUNT)
    for tap in range(0, len(tap_offsets), _LANE_COUNT):
        pixels = load_lanes(canvas, offset + tap_offsets[uint64(tap)], _LANE_COUNT)
        total = multiply_add(pixels, load_lanes(taps, tap, _LANE_COUNT), total)
    return sum_lanes(total)


@kernel
def add_atoms(atoms: Atoms, scale: float, values: np.ndarray, signal: np.ndarray) -> None:
    """Add the atoms, weighted by ``scale · values``, to `signal`."""
    canvas, pixels = atoms.canvas, atoms.pixel_indices.reshape(-1)
    fill(0.0, canvas)
    for i in range(len(values)):
        if values[i]:
            taps = atoms.taps[atoms.filter_indices[i]]
            _add_taps(canvas, taps, atoms.tap_offsets, atoms.offsets[i], scale * values[i])
    for i in range(len(canvas)):
        signal[pixels[i]] += canvas[i]
    signal[-1] = 0.0


@kernel
def correlate_atoms(atoms: Atoms, signal: np.ndarray, products: np.ndarray) -> None:
    """Set `products` to the inner product of each atom with `signal`."""
    canvas, pixels = atoms.canvas, atoms.pixel_indices.reshape(-1)
    for i in range(len(canvas)):
        canvas[i] = signal[pixels[i]]
    for i in range(len(products)):
        taps = atoms.taps[atoms.filter_indices[i]]
        products[i] = _multiply_taps(canvas, taps, atoms.tap_offsets, atoms.offsets[i])


@kernel
def _fill_gram_band(
    atoms: Atoms, columns: np.ndarray, ends: np.ndarray, signal: np.ndarray, band: np.ndarray
) -> None:
    pixels, offsets = atoms.pixel_indices.reshape(-1), atoms.tap_offsets
    stride = atoms.pixel_indices.shape[1]
    radius = offsets[-1] % stride
    for i in range(len(ends)):
        for k in range(len(offsets)):
            signal[pixels[atoms.offsets[i] + offsets[k]]] += atoms.taps[atoms.filter_indices[i], k]
        signal[-1] = 0.0
        for j in range(i, ends[i]):
            if not radius < abs(columns[i] - columns[j]) < stride - 2 * radius:
                taps, total = atoms.taps[atoms.filter_indices[j]], 0.0
                for k in range(len(offsets)):
                    total += signal[pixels[atoms.offsets[j] + offsets[k]]] * taps[k]
                band[i, j - i] = total
        for k in range(len(offsets)):
            signal[pixels[atoms.offsets[i] + offsets[k]]] = 0.0
