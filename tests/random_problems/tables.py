"""What real tables hold. Each function overwrites part of `X` in place."""

import numpy as np

from random_problems import choose_option, draw_log_uniform


def insert_rare_levels(rng, X):
    """Make the first columns a one-hot code whose frequencies fall geometrically."""
    level_count = 1 + rng.integers(min(X.shape[1], 8))
    levels = rng.geometric(choose_option(rng, 0.5, 0.9), len(X)) - 1
    X[:, :level_count] = levels[:, None] == np.arange(level_count)


def insert_near_duplicate(rng, X):
    source, target = rng.integers(X.shape[1], size=2)
    noise = draw_log_uniform(rng, 1e-12, 1e-3) * rng.normal(size=len(X))
    copies = X[:, source] * (1 + noise), X[:, source].astype(np.float32), 2.54 * X[:, source]
    X[:, target] = choose_option(rng, *copies)


def insert_mixed_units(rng, X):
    X *= 10.0 ** rng.integers(-4, 7, X.shape[1])


def insert_timestamps(rng, X):
    """Make one column a Unix time in seconds or milliseconds, or two a start and an end."""
    start, end = rng.integers(X.shape[1], size=2)
    unit, span = choose_option(rng, 1, 1000), draw_log_uniform(rng, 3600, 3e7)
    durations = draw_log_uniform(rng, 10, 1e4) * abs(X[:, end]) / (X[:, end].std() or 1)
    X[:, start] = (unit * (1.8e9 + span * X[:, start] / (abs(X[:, start]).max() or 1))).round()
    if rng.random() < 0.5:
        X[:, end] = X[:, start] + (unit * durations.clip(max=1e6)).round()


def insert_sentinels(rng, X):
    """Put a code for missing values in whole rows, in part of one column, or in scattered cells."""
    n, p = X.shape
    rows = rng.permutation(n)[:, None] < choose_option(rng, 1, 1 + n // 10)
    masks = rows.repeat(p, 1), rows & (np.arange(p) == rng.integers(p)), rng.random((n, p)) < 0.03
    X[choose_option(rng, *masks)] = choose_option(rng, -999, 99_999, 999_999_999, 999_999_999)


def draw_table(rng, X):
    """Return a copy of `X` with each of the above, independently, with probability 0.3."""
    X = X.copy()
    for insert in (
        insert_rare_levels,
        insert_near_duplicate,
        insert_mixed_units,
        insert_timestamps,
        insert_sentinels,
    ):
        if rng.random() < 0.3:
            insert(rng, X)
    return X


def draw_skewed_weights(rng, n):
    """Return log-normal weights, or exposures of which one row holds nearly all."""
    dominant = np.where(np.arange(n) == rng.integers(n), 1e6, 1.0)
    return choose_option(rng, rng.lognormal(sigma=3, size=n), dominant)
