"""
A background-aware correlation filter
=====================================

A filter the size of the target is trained to respond to it, and to none of the other windows of a
much larger region. The fit to all those shifts is easy in the Fourier domain, and the limit on
the filter's size is easy in the image, so `skadmm.solve` alternates between the two. To track in
a video of your own, pass ``--frames DIRECTORY``.
"""

import matplotlib.pyplot as plt
import numpy as np
from _sequences import evaluate, windows
from scipy import fft, ndimage

import skadmm

SIDE, TARGET_SIDE = 48, 16  # of the region and of the target, once resampled
ZOOMS = np.array([1, 0.98, 1.02])
LEARNING_RATE = 0.03


class ResponseError:
    """``½ ‖Σ features ⋆ h − desired‖²``, summed over all circular shifts of the region."""

    def __init__(self, spectra, desired):
        self.spectra, self.desired = spectra, desired
        self.energy = np.sum(np.abs(spectra) ** 2, axis=0)

    def prox(self, v, step):
        # Each frequency has a system of rank one, which the Sherman-Morrison formula solves.
        h = fft.rfft2(v)
        miss = self.desired - np.sum(self.spectra.conj() * h, axis=0)
        return fft.irfft2(h + self.spectra * (miss / (self.energy + 1 / step)))


class SmallFilter:
    """``ridge/2 ‖h‖²``, for a filter that is zero outside the target."""

    def __init__(self, ridge):
        self.ridge = ridge
        self.support = np.pad(np.ones((TARGET_SIDE, TARGET_SIDE)), (SIDE - TARGET_SIDE) // 2)

    def prox(self, v, step):
        return self.support * v / (1 + step * self.ridge)


def describe(frame, box, zooms):
    """Return, for each zoom, the spectra of the region's edges in six directions."""
    regions = [[*box[:2], *box[2:] * zoom * SIDE / TARGET_SIDE] for zoom in zooms]
    down, across = np.gradient(windows(frame, regions, (SIDE, SIDE))[:, None], axis=(2, 3))
    angles = np.linspace(0, 2 * np.pi, 6, endpoint=False)[:, None, None]
    edges = np.maximum(np.cos(angles) * down + np.sin(angles) * across, 0)
    contrast = np.sqrt(ndimage.uniform_filter(down**2 + across**2, 7, axes=(2, 3)).clip(0))
    edges /= contrast + contrast.mean() + 1e-12  # so that lighting does not matter
    edges -= edges.mean(axis=(2, 3), keepdims=True)
    return fft.rfft2(edges * np.outer(np.hanning(SIDE), np.hanning(SIDE)))


def peak(response):
    """Return the shift of the highest response, refined by a parabola along each axis."""
    place = np.array(np.unravel_index(response.argmax(), response.shape))
    before, after = (
        response[*((place + sign * np.eye(2, dtype=int)) % SIDE).T] for sign in (-1, 1)
    )
    refined = place + (after - before) / (4 * response.max() - 2 * (before + after) + 1e-12)
    return (refined + SIDE / 2) % SIDE - SIDE / 2


def track(frames, box):
    bump = np.exp(-(fft.fftfreq(SIDE, 1 / SIDE) ** 2) / 2)
    desired, small = fft.rfft2(np.outer(bump, bump)), SmallFilter(ridge=1.0)
    model = describe(frames[0], box, [1])[0]
    start = {"x0": np.zeros((len(model), SIDE, SIDE)), "rho": 30.0, "max_iter": 50}
    for frame in frames[1:]:
        # With tol=0 each frame has a fixed budget, and goes on from the last frame's filter.
        fit = skadmm.solve(ResponseError(model, desired), small, tol=0, adaptive_rho=False, **start)
        start = {"warm_start": fit, "max_iter": 3}
        responses = fft.irfft2(
            np.sum(describe(frame, box, ZOOMS) * fft.rfft2(fit.z).conj(), axis=1)
        )
        best = responses.max(axis=(1, 2)).argmax()
        size = box[2:] * ZOOMS[best]
        box = np.concatenate([box[:2] + peak(responses[best]) * size / TARGET_SIDE, size])
        model += LEARNING_RATE * (describe(frame, box, [1])[0] - model)
        yield box


evaluate(track)
plt.show()
