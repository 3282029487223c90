"""Trend filtering of a noisy Doppler wave. Names give the length, the order and the weight."""

from functools import partial

import cvxpy as cp
import numpy as np

from benchmarks.datasets import present
from benchmarks.race import Case, Peer
from skadmm.restoration import trend_filter


def build(y, order, weight):
    known = ~np.isnan(y)

    def objective(x):
        return np.sum((x - y)[known] ** 2) / 2 + weight * np.abs(np.diff(x, order + 1)).sum()

    def with_cvxpy(tol):
        x = cp.Variable(len(y))
        cost = cp.sum_squares(x[known] - y[known]) / 2 + weight * cp.norm1(cp.diff(x, order + 1))
        cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, tol_gap_rel=tol, tol_feas=tol)
        return x.value

    peers = [Peer("cvxpy-clarabel", with_cvxpy, (1e-6, 1e-8, 1e-10), killable=True)]
    return Case(lambda: trend_filter(y, weight, order=order), peers, objective, time_limit=15.0)


def doppler(length, order, weight):
    t = np.linspace(0, 1, length)
    wave = np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.05))
    return build(wave + 0.1 * np.random.default_rng(0).standard_normal(length), order, weight)


CASES = {
    f"100000, order {order}, {weight:g}": partial(doppler, 100_000, order, weight)
    for order, weight in enumerate([1.0, 100.0, 1e3, 1e4])
}


def data_cases(directory):
    settings = {"sp500": (1, 50.0), "co2_weekly": (2, 100.0)}
    return {
        f"{name}, order {settings[name][0]}, {settings[name][1]:g}": (
            lambda name=name, file=file: build(np.load(file)["y"].astype(float), *settings[name])
        )
        for name, file in present(directory, *settings)
    }
