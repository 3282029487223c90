"""Convolutional coding with a periodic boundary, which is SPORCO's. Names end in alpha."""

from functools import partial

import numpy as np
import sporco.fft
from scipy import fft, ndimage
from sporco.admm.cbpdn import ConvBPDN
from sporco.util import convdicts

import skadmm
from benchmarks import machine
from benchmarks.datasets import grey_image
from benchmarks.race import Case, Peer


def build(signals, filters, alpha, first_count, rho=None):
    """SPORCO gets iteration counts, and a tuned fixed `rho` where its own rule is slower."""
    shape, axes = signals.shape[1:], tuple(range(1 - signals.ndim, 0))
    spectra, centre = fft.rfftn(filters, shape, axes), np.array(filters.shape[1:]) // 2
    shifted = np.roll(signals, centre, axes)  # SPORCO's filters start at the origin
    sporco.fft.pyfftw_threads = machine.threads() if spectra.size > 2**17 else 1

    def compute_objective(codes):
        codes = codes.reshape(len(signals), len(filters), *shape).astype(float)
        misfit = fft.irfftn((fft.rfftn(codes, shape, axes) * spectra).sum(1), shape, axes) - shifted
        return np.sum(misfit**2) / 2 + alpha * np.abs(codes).sum()

    def with_skadmm():
        coder = skadmm.ADMMConvolutionalCoder(
            filters, alpha=alpha, image_shape=shape, boundary="periodic"
        )
        return coder.fit_transform(signals.reshape(len(signals), -1))

    def with_sporco(n_iter):
        options = {"MaxMainIter": n_iter, "RelStopTol": 0, "FastSolve": True, "HighMemSolve": True}
        options |= {"rho": rho, "AutoRho": {"Enabled": rho is None}}
        arrays = [np.moveaxis(a, 0, -1).astype(np.float32, order="C") for a in (filters, shifted)]
        solver = ConvBPDN(*arrays, alpha, ConvBPDN.Options(options), dimK=1, dimN=len(shape))
        return np.moveaxis(solver.solve(), (-2, -1), (0, 1))

    counts = [round(first_count * 1.1**k) for k in range(12)]
    peer = Peer("sporco", with_sporco, counts, warm_up=lambda: with_sporco(1))  # FFTW's planning
    return Case(with_skadmm, [peer], compute_objective, time_limit=12.0)


def build_image(name, side, dictionary, alpha, first_count, rho=None):
    """Code the high frequencies of a photograph with filters that SPORCO ships, as it advises."""
    image = grey_image(name)
    image = (image - ndimage.gaussian_filter(image, 2))[140 : 140 + side, 220 : 220 + side]
    filters = np.moveaxis(convdicts()[dictionary], -1, 0).astype(float)
    return build(image[None], filters, alpha, first_count, rho)


def build_signals(signal_count, length, filter_count, size, alpha, first_count, rho=None):
    """Code noisy sums of a few Gabor wavelets."""
    rng, times = np.random.default_rng(7), np.linspace(-3, 3, size)
    pairs, phases = np.divmod(np.arange(filter_count)[:, None], 2)
    filters = np.exp(-(times**2) / 2) * np.cos((1 + 2 * pairs) * times + phases * np.pi / 2)
    filters /= np.linalg.norm(filters, axis=1, keepdims=True)
    shape = filter_count, signal_count, length
    spikes = rng.normal(size=shape) * (rng.random(shape) < 0.02 / filter_count)
    signals = sum(map(partial(ndimage.convolve1d, mode="wrap"), spikes, filters, strict=True))
    return build(signals + 0.02 * rng.normal(size=shape[1:]), filters, alpha, first_count, rho)


CASES = {
    "signal 500, 4 filters, 0.05": partial(build_signals, 1, 500, 4, 16, 0.05, 80, 0.4),
    "signal 20000, 8 filters, 0.05": partial(build_signals, 1, 20_000, 8, 32, 0.05, 350, 0.2),
    "100 signals 256, 6 filters, 0.05": partial(build_signals, 100, 256, 6, 24, 0.05, 385, 0.14),
    "64x64, 32 of 8x8, 0.05": partial(build_image, "china", 64, "G:8x8x32", 0.05, 150, 1.0),
    "64x64, 32 of 8x8, 0.01": partial(build_image, "china", 64, "G:8x8x32", 0.01, 345),
    "128x128, 36 of 12x12, 0.05": partial(build_image, "flower", 128, "G:12x12x36", 0.05, 168, 1.5),
    "256x256, 32 of 8x8, 0.1": partial(build_image, "flower", 256, "G:8x8x32", 0.1, 122),
}
