"""Total-variation denoising and deblurring of a 512 x 512 photograph. Names end in the weight."""

from functools import partial

import numpy as np
from scipy import fft
from skimage import data
from skimage.restoration import denoise_tv_chambolle
from sporco.admm.tvl2 import TVL2Deconv, TVL2Denoise

from benchmarks.datasets import noisy
from benchmarks.race import Case, Peer
from skadmm.restoration import deblur_tv, denoise_tv

ACCURACY = 1e-4


def total_variation(image, *, periodic=False):
    beyond = [0] if periodic else [-1]
    return np.hypot(*(np.diff(image, axis=i, append=image.take(beyond, i)) for i in (0, 1))).sum()


def counts(first):
    """Return a sequence of iteration counts. Neither peer's own test tells of its objective."""
    return [round(first * 1.25**k) for k in range(12)]


def denoising(noise, weight, first_chambolle, first_sporco):
    image = noisy(data.camera() / 255, noise)

    def with_chambolle(n_iter):
        return denoise_tv_chambolle(image, weight, eps=0, max_num_iter=n_iter)

    def with_sporco(n_iter):
        options = TVL2Denoise.Options({"MaxMainIter": n_iter, "RelStopTol": 0})
        return TVL2Denoise(image, weight, options).solve()

    return Case(
        lambda: denoise_tv(image, weight),
        [
            Peer("scikit-image", with_chambolle, counts(first_chambolle)),
            Peer("sporco", with_sporco, counts(first_sporco), killable=True, ranked=False),
        ],
        lambda u: np.sum((u - image) ** 2) / 2 + weight * total_variation(u),
        time_limit=6.0,
    )


def deblurring(psf, weight, first_sporco):
    """Periodic blur, which is the only kind that SPORCO has."""
    sharp = data.camera() / 255
    kernel = np.roll(np.pad(psf, (0, len(sharp) - len(psf))), -(len(psf) // 2), (0, 1))

    def blur(u):
        return fft.irfft2(fft.rfft2(kernel) * fft.rfft2(u))

    image = noisy(blur(sharp), 0.01)

    def with_sporco(n_iter):
        # Its differences look backwards, so it gets the same problem turned half way round.
        options = TVL2Deconv.Options({"MaxMainIter": n_iter, "RelStopTol": 0})
        turned = np.roll(np.flip(kernel), 1, (0, 1))
        return np.flip(TVL2Deconv(turned, np.flip(image), weight, options).solve())

    return Case(
        lambda: deblur_tv(image, psf, weight, boundary="periodic"),
        [Peer("sporco", with_sporco, counts(first_sporco), warm_up=lambda: with_sporco(1))],
        lambda u: np.sum((blur(u) - image) ** 2) / 2 + weight * total_variation(u, periodic=True),
        time_limit=20.0,
    )


BELL = np.exp(-(np.arange(-6, 7) ** 2) / 8)
CASES = {
    "denoise, 0.1": partial(denoising, 0.1, 0.1, 1250, 450),
    "deblur Gaussian, 0.002": partial(
        deblurring, np.outer(BELL, BELL) / BELL.sum() ** 2, 0.002, 180
    ),
}
