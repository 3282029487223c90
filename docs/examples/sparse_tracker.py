"""
Tracking by sparse representation
=================================

In each frame, windows around the last position are coded in one batch against templates of the
target. The dictionary also has an atom for each pixel, which absorbs what an occlusion hides.
The window that the templates alone reconstruct best is the new position. To track in a video of
your own, pass ``--frames DIRECTORY``.
"""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
from _sequences import evaluate, windows
from scipy import ndimage

from skadmm import ADMMSparseCoder

SHAPE = (12, 8)
STEPS = [-5, -3, -2, -1, 0, 1, 2, 3, 5]  # in pixels
MOVES = np.array([(*step, zoom) for step in product(STEPS, STEPS) for zoom in (0.99, 1, 1.01)])
JITTER = np.array([(*step, 1) for step in product([-0.5, 0, 0.5], repeat=2)])
N_RECENT = 10


def moved(box, moves):
    return np.hstack([box[:2] + moves[:, :2], box[2:] * moves[:, 2:]])


def describe(frame, boxes):
    """Return each window's fine detail as a row of unit norm, which lighting does not change."""
    pixels = windows(frame, boxes, SHAPE)
    rows = (pixels - ndimage.uniform_filter(pixels, 3, axes=(1, 2))).reshape(len(boxes), -1)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12)


def track(frames, box):
    # The first templates stay for good, against drift. The others follow the target's looks.
    first = describe(frames[0], moved(box, JITTER))
    templates = np.vstack([first, np.zeros((N_RECENT, first.shape[1]))])
    codes = None
    for index, frame in enumerate(frames[1:]):
        boxes = moved(box, MOVES)
        candidates = describe(frame, boxes)
        dictionary = np.vstack([templates, np.eye(templates.shape[1])])
        # A move has much the same code as in the last frame, so that is its starting point.
        codes = ADMMSparseCoder(dictionary, alpha=0.1).encode(candidates, init=codes).codes
        errors = np.sum((candidates - codes[:, : len(templates)] @ templates) ** 2, axis=1)
        best = errors.argmin()
        box = boxes[best]
        if index % 5 == 0 and errors[best] < 0.3:  # a poor match is probably occluded
            templates[len(first) + index // 5 % N_RECENT] = candidates[best]
        yield box


evaluate(track)
plt.show()
