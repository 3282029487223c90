"""Seeded random problems, and reference objectives that do not depend on skadmm."""

import os

import numpy as np
import pytest

#: Any warning is a failure, except CVXPY's warning about an inaccurate solution.
warnings_as_errors = pytest.mark.filterwarnings("error", "ignore:Solution may be inaccurate")


def get_seeds(default_count):
    """Return `default_count` seeds, or those of SKADMM_TRIALS: a count or ``start:stop``."""
    return range(*map(int, os.environ.get("SKADMM_TRIALS", str(default_count)).split(":")))


def create_generator(name, seed):
    """Return the generator of one problem. Regression tests pin `name`, so pass a literal."""
    return np.random.default_rng([seed, *name.encode()])


def choose_option(rng, *options):
    return options[rng.integers(len(options))]


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
