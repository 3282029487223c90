"""The video, the windows and the scoring that the two tracking examples share.

A box is ``(centre row, centre column, height, width)``, in pixels.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage


def generate(n_frames=80):
    """Return frames and true boxes: a textured target moves behind a post as the light fades."""
    rng = np.random.default_rng(0)
    scene, target = (ndimage.gaussian_filter(rng.random(s), 2) for s in [(160, 240), (40, 32)])
    target = 0.6 + 4 * (target - 0.5)
    frames, boxes = [], []
    for t in np.linspace(0, 1, n_frames):
        top, left = round(60 + 30 * np.sin(7 * t)), round(25 + 160 * t)
        frame = 0.4 + 2 * (scene - 0.5)
        frame[top : top + 40, left : left + 32] = target
        frame[:, 115:125] = 0.25
        light = 1 - 0.6 * t * np.linspace(0.5, 1, 240)
        frames.append(light * frame + 0.01 * rng.standard_normal(frame.shape))
        boxes.append([top + 19.5, left + 15.5, 40, 32])
    return frames, np.array(boxes)


def read(directory):
    """Return the frames in `directory`, and the boxes in its groundtruth_rect.txt.

    That file has ``x, y, width, height`` for each frame, or for the first alone, counted from 1.
    """
    lines = (directory / "groundtruth_rect.txt").read_text().replace(",", " ").splitlines()
    x, y, width, height = np.loadtxt(lines, ndmin=2).T
    files = sorted(f for f in directory.rglob("*") if f.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if len(files) < 2:
        raise SystemExit(f"{directory} must hold at least two .jpg or .png frames.")
    frames = [np.atleast_3d(plt.imread(file))[..., :3].mean(axis=2) for file in files]
    return frames, np.column_stack([y + height / 2 - 1.5, x + width / 2 - 1.5, height, width])


def windows(frame, boxes, shape):
    """Resample each box of `frame` to `shape`."""
    rows, columns = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in shape), indexing="ij")
    row, column, height, width = np.transpose(boxes)[..., None, None]
    smooth = ndimage.gaussian_filter(frame, 0.4 * height.mean() / shape[0])  # against aliasing
    places = [row + height * rows, column + width * columns]
    return ndimage.map_coordinates(smooth, places, order=1, mode="nearest")


def overlap(a, b):
    """Return the intersection over union of each pair of boxes."""
    low = np.maximum(a[:, :2] - a[:, 2:] / 2, b[:, :2] - b[:, 2:] / 2)
    high = np.minimum(a[:, :2] + a[:, 2:] / 2, b[:, :2] + b[:, 2:] / 2)
    common = np.prod((high - low).clip(0), axis=1)
    return common / (a[:, 2:].prod(axis=1) + b[:, 2:].prod(axis=1) - common)


def evaluate(track):
    """Run ``track(frames, first_box)``, which yields a box for each later frame, and report."""
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--frames", type=Path, help="a directory of frames and groundtruth_rect.txt"
    )
    directory = parser.parse_known_args()[0].frames
    frames, truth = read(directory) if directory else generate()

    list(track(frames[:2], truth[0]))  # so that compiling is not timed
    start = time.perf_counter()
    found = np.array([truth[0], *track(frames, truth[0])])
    print(f"{len(frames) / (time.perf_counter() - start):.0f} frames per second")
    if n_known := min(len(truth), len(found)) - 1:
        scores = overlap(found[1 : n_known + 1], truth[1 : n_known + 1])
        print(
            f"mean overlap {scores.mean():.2f}; above 0.5 in {np.mean(scores > 0.5):.0%} of frames"
        )

    _, axes = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
    for ax, i in zip(axes.flat, np.linspace(0, len(frames) - 1, 6, dtype=int), strict=True):
        ax.imshow(frames[i], cmap="gray", vmin=frames[0].min(), vmax=frames[0].max())
        ax.set(title=f"frame {i}", xticks=[], yticks=[])
        for boxes, colour, name in (truth, "lime", "true"), (found, "red", "tracked"):
            for row, column, height, width in boxes[i : i + 1]:
                corner = column - width / 2, row - height / 2
                ax.add_patch(
                    plt.Rectangle(corner, width, height, fill=False, ec=colour, label=name)
                )
    axes[0, 0].legend(loc="lower right")
