"""Small data of random shape, scale, conditioning and format."""

import numpy as np
import pandas as pd
from reference import make_correlated
from scipy import sparse

from random_problems import choose_option, draw_log_uniform

FORMATS = np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_array, pd.DataFrame


def draw_features(rng, n, p):
    X = make_correlated(n, p, choose_option(rng, 0, 0.9, 0.9999), seed=rng)[0]
    if rng.random() < 0.3:
        X *= rng.random(X.shape) < 0.3
    if rng.random() < 0.15:  # counts, which have ties
        X = abs(2 * X).round()
    if rng.random() < 0.3:  # a duplicate and a constant column
        X[:, rng.integers(p)], X[:, rng.integers(p)] = X[:, 0], rng.integers(2)
    return X


def randomize_units(rng, X):
    if rng.random() < 0.3:
        X = X + draw_log_uniform(rng, 1, 1e3) * (rng.random(X.shape[1]) < 0.5)
    X = X * choose_option(
        rng, 1, 1, draw_log_uniform(rng, 1e-4, 1e4), draw_log_uniform(rng, 1e-3, 1e3, X.shape[1])
    )
    return randomize_dtype(rng, X)


def randomize_dtype(rng, values):
    return values.astype(np.float32 if rng.random() < 0.15 else float)


def randomize_format(rng, X):
    return choose_option(rng, *FORMATS)(X)


def draw_scores(rng, X, n_outputs):
    """Return noisy linear functions of the columns, with runs of equal and of zero slopes."""
    runs = np.cumsum(rng.random(X.shape[1]) < 0.4)
    levels = rng.normal(size=(runs[-1] + 1, n_outputs)) * (rng.random((runs[-1] + 1, 1)) < 0.5)
    scores = (X - X.mean(axis=0)) @ levels[runs]
    noise = choose_option(rng, 0.01, 0.3, 1) * rng.standard_t(
        choose_option(rng, 2, 100), scores.shape
    )
    return scores / (scores.std() or 1) + noise


def draw_targets(rng, X, n_targets=None):
    y = draw_scores(rng, X, n_targets or 1) + choose_option(rng, 0, 1, 1000)
    y = y.round() if rng.random() < 0.15 else y * draw_log_uniform(rng, 1e-4, 1e4)
    return y if n_targets else y[:, 0]


def draw_labels(rng, X, n_classes):
    """Return labels that may be unbalanced or separable. The first rows hold every class."""
    labels = (draw_scores(rng, X, n_classes) + rng.normal(size=n_classes)).argmax(axis=1)
    labels[:n_classes] = np.arange(min(n_classes, len(X)))
    return np.unique(labels, return_inverse=True)[1]


def draw_loss_targets(rng, X, loss):
    """Return targets in the domain of `loss`. The first is positive for a log link."""
    if loss.endswith("hinge"):
        return draw_labels(rng, X, 2)
    scores = draw_scores(rng, X, 1)[:, 0]
    if loss == "huber":
        return scores + choose_option(rng, 0, 1, 1000)
    if loss == "cox":
        times = rng.exponential(np.exp(-scores.clip(-4, 4)))
        events = (rng.random(len(X)) < 0.7) | (np.arange(len(X)) == 0)
        return np.column_stack([events, choose_option(rng, times, np.ceil(4 * times))])
    means = np.exp(scores.clip(-4, 4)) * draw_log_uniform(rng, 0.1, 100)
    counts = rng.poisson(means) + (np.arange(len(X)) == 0)
    factors = rng.gamma(2, 0.5, len(X))
    return {"poisson": counts, "gamma": means * factors, "tweedie": counts * factors}[loss]


def draw_weights(rng, n):
    nonuniform = choose_option(
        rng, rng.exponential(size=n), draw_log_uniform(rng, 1e-2, 1e2, n), np.full(n, 3)
    )
    return nonuniform * (np.arange(n) % 5 != 4) if rng.random() < 0.4 else None


def draw_settings(rng):
    """Return solver options; each has its default with probability 0.75 or more."""
    rho = draw_log_uniform(rng, 1e-6, 1e6) if rng.random() < 0.2 else "auto"
    return {"polish": rng.random() < 0.75, "rho": rho}
