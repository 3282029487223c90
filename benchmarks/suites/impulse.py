"""Total-variation denoising and deblurring of impulse noise. Names end in the weight.

SPORCO runs in float32, without its per-iteration statistics, at the best rho of a grid for each
case, and for just as many iterations as it needs.
"""

from functools import partial

import numpy as np
from scipy import fft
from skimage import data
from sporco.admm.tvl1 import TVL1Deconv, TVL1Denoise

from benchmarks.race import Case, Peer
from benchmarks.suites.images import BELL, counts, total_variation
from skadmm.restoration import deblur_tv, denoise_tv

ACCURACY = 1e-4


def load_photograph(name, size):
    """Return a grey square, averaged down from the largest multiple of `size` that fits."""
    image = np.atleast_3d(getattr(data, name)()).mean(axis=2) / 255
    factor = min(image.shape) // size
    return image[: factor * size, : factor * size].reshape(size, factor, size, factor).mean((1, 3))


def add_outliers(image, density, is_uniform):
    """Replace a fraction of the pixels by uniform values, or else by 0 or 1."""
    rng = np.random.default_rng(0)
    outliers = rng.random(image.shape) if is_uniform else rng.integers(0, 2, image.shape)
    return np.where(rng.random(image.shape) < density, outliers, image)


def make_options(solver, rho, n_iter, **options):
    return solver.Options({"MaxMainIter": n_iter, "rho": rho, "FastSolve": True, **options})


def build_denoising(name, size, density, is_uniform, weight, rho, first_count):
    image = add_outliers(load_photograph(name, size), density, is_uniform)

    def run_sporco(n_iter):
        options = make_options(TVL1Denoise, rho, n_iter)
        return TVL1Denoise(image.astype(np.float32), weight, options).solve().astype(float)

    return Case(
        lambda: denoise_tv(image, weight, noise="impulse"),
        [Peer("sporco", run_sporco, counts(first_count))],
        lambda u: np.abs(u - image).sum() + weight * total_variation(u),
        time_limit=20.0,
    )


def build_deblurring(name, size, density, is_uniform, psf, weight, rho, first_count):
    """Periodic blur, which is the only kind that SPORCO has."""
    kernel = np.roll(np.pad(psf, (0, size - len(psf))), -(len(psf) // 2), (0, 1))

    def blur(u):
        return fft.irfft2(fft.rfft2(kernel) * fft.rfft2(u))

    quantized = np.round(255 * blur(load_photograph(name, size))) / 255
    image = add_outliers(quantized, density, is_uniform)

    def run_sporco(n_iter):
        # Its differences look backwards, so it gets the same problem rotated by 180 degrees.
        rotated = np.roll(np.flip(kernel), 1, (0, 1)), np.flip(image).astype(np.float32)
        solver = TVL1Deconv(*rotated, weight, make_options(TVL1Deconv, rho, n_iter))
        return np.flip(solver.solve()).astype(float)

    return Case(
        lambda: deblur_tv(image, psf, weight, noise="impulse", boundary="periodic"),
        [Peer("sporco", run_sporco, counts(first_count), warm_up=lambda: run_sporco(1))],
        lambda u: np.abs(blur(u) - image).sum() + weight * total_variation(u, periodic=True),
        time_limit=20.0,
    )


GAUSSIAN, BOX, MOTION = np.outer(BELL, BELL) / BELL.sum() ** 2, np.ones((5, 5)) / 25, np.eye(9) / 9
CASES = {
    "denoise 64x64, 10%, 0.6": partial(build_denoising, "coffee", 64, 0.1, False, 0.6, 12, 70),
    "denoise 256x256, 30% uniform, 0.8": partial(
        build_denoising, "rocket", 256, 0.3, True, 0.8, 24, 100
    ),
    "denoise 512x512, 20%, 0.7": partial(
        build_denoising, "astronaut", 512, 0.2, False, 0.7, 12, 75
    ),
    "deblur box 64x64, 20%, 0.1": partial(
        build_deblurring, "coffee", 64, 0.2, False, BOX, 0.1, 12, 175
    ),
    "deblur motion 256x256, 30% uniform, 0.15": partial(
        build_deblurring, "rocket", 256, 0.3, True, MOTION, 0.15, 24, 156
    ),
    "deblur Gaussian 512x512, 20%, 0.05": partial(
        build_deblurring, "astronaut", 512, 0.2, False, GAUSSIAN, 0.05, 6, 250
    ),
}
