"""Trend filtering, against closed forms and a dual bound in exact arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from skadmm.functions.total_variation import TotalVariation1D
from skadmm.problems.signal import trend
from skadmm.restoration import trend_filter

parametrize_order = pytest.mark.parametrize("order", range(4))


def make_wave(n, noise=0.1):
    t = np.linspace(0, 1, n)
    clean = np.sqrt(t * (1 - t)) * np.sin(2.1 * np.pi / (t + 0.2))
    return clean + noise * np.random.default_rng(0).normal(size=n)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_polish_by_segments_matches_that_of_the_whole_signal(monkeypatch, order):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(4000) < 0.1, np.nan, rng.normal(size=4000).cumsum())
    options = {"order": order, "positions": rng.uniform(1, 2, 4000).cumsum(), "full_output": True}
    expected = trend_filter(y, 5.0, **options)
    segments, select_segment = [], trend.TrendProblem.select_segment
    monkeypatch.setattr(trend, "_MIN_SEGMENT_LENGTH", 500)
    monkeypatch.setattr(trend, "_MIN_SEGMENT_KNOTS", 30)
    monkeypatch.setattr(
        trend.TrendProblem, "select_segment", lambda *a: segments.append(a) or select_segment(*a)
    )
    actual = trend_filter(y, 5.0, **options)
    assert segments
    assert actual.objective == pytest.approx(expected.objective, rel=1e-10)
    assert_allclose(actual.values[~np.isnan(y)], expected.values[~np.isnan(y)], atol=1e-6)


@pytest.mark.parametrize(("order", "weight"), [(1, 1e3), (2, 1e4), (3, 1e6)])
def test_long_signal_attains_an_exact_dual_bound(order, weight):
    y = make_wave(5000)
    x = trend_filter(y, weight, order=order)
    # The (order + 1)-fold cumulative sum of the detrended residual is a dual point.
    exact_y, exact_x = (np.array([Fraction(v) for v in values]) for values in (y, x))
    residual, basis = exact_y - exact_x, []
    for power in range(order + 1):
        column = np.array([Fraction(i**power) for i in range(len(y))])
        for other in basis:
            column = column - other * (other @ column / (other @ other))
        basis.append(column)
        residual = residual - column * (column @ residual / (column @ column))
    dual = residual
    for _ in range(order + 1):
        dual = np.cumsum(dual)
    scale = min(1.0, weight / float(np.abs(dual).max()))
    residual = scale * residual.astype(float)
    objective = np.sum((y - x) ** 2) / 2 + weight * np.abs(np.diff(x, order + 1)).sum()
    assert objective - (residual @ y - residual @ residual / 2) < 1e-6 * objective


@parametrize_order
@pytest.mark.parametrize("polish", [True, False])
def test_a_large_weight_gives_the_least_squares_polynomial(polish, order):
    t, y = np.linspace(0, 1, 3000) ** 2, make_wave(3000)
    expected = Polynomial.fit(t, y, order)(t)
    assert_allclose(
        trend_filter(y, 1e30, order=order, positions=t, polish=polish), expected, atol=1e-9
    )


@parametrize_order
def test_polynomials_are_preserved_and_fill_gaps(order):
    clean = Polynomial(np.arange(1, order + 2))(np.linspace(-1, 2, 50))
    y = clean.copy()
    y[:4] = y[20:30] = y[-4:] = np.nan
    assert_allclose(trend_filter(y, 1.0, order=order), clean, atol=1e-9)
    steep = 1e6 * clean
    shifted = trend_filter(make_wave(50) + steep, 0.5, order=order) - steep
    assert_allclose(shifted, trend_filter(make_wave(50), 0.5, order=order), atol=1e-5)


@parametrize_order
@pytest.mark.parametrize("rho", [1e-6, 1e6])
def test_result_is_invariant_to_units_and_rho(order, rho):
    y, t = make_wave(200), 1e9 + 60.0 * np.arange(200)
    scaled = trend_filter(1e-8 * y, 1e-8 * 60.0**order, order=order, positions=t, rho=rho)
    assert_allclose(1e8 * scaled, trend_filter(y, 1.0, order=order), atol=1e-8)


@parametrize_order
def test_default_weight_is_near_optimal(order):
    y, clean = make_wave(600), make_wave(600, noise=0)
    assert compute_excess_error(y, clean, order) < 1.2


def compute_excess_error(y, clean, order, positions=None):
    """Return the RMSE at the default weight over the least RMSE on a grid of weights."""
    weights = np.nanstd(y - clean) * np.geomspace(0.3, len(y) ** (order + 1) / 10, 14)
    default_error, *errors = (
        np.linalg.norm(trend_filter(y, weight, order=order, positions=positions) - clean)
        for weight in (None, *weights)
    )
    return default_error / min(errors)


def test_default_weight_smooths_poisson_counts():
    t = np.arange(600)
    rate = 10 + 2000 * np.exp(-(((t - 200) / 35) ** 2)) + 900 * np.exp(-(((t - 420) / 50) ** 2))
    assert compute_excess_error(np.random.default_rng(0).poisson(rate), rate, 2) < 1.3


@parametrize_order
def test_default_weight_smooths_heavy_tailed_noise(order):
    clean = np.sin(np.arange(1000) / 80)
    y = clean + 0.3 * np.random.default_rng(0).standard_t(2, 1000)
    assert compute_excess_error(y, clean, order) < 1.6


def test_default_weight_in_nonuniform_noise_with_gaps_and_uneven_positions():
    ratios = []
    for seed, order in np.ndindex(4, 4):
        rng = np.random.default_rng(seed)
        t = np.cumsum(rng.uniform(0.1, 1.9, 400))
        clean = np.abs(t - 150) / 100 + np.sin(t / 30)
        y = clean + np.where(t > 280, 0.5, 0.03) * rng.laplace(size=400)
        y[1:-1][rng.random(398) < 0.2] = np.nan
        ratios.append(compute_excess_error(y, clean, order, t))
    assert np.mean(ratios) < 1.3


@parametrize_order
def test_default_weight_preserves_noiseless_jumps_and_peaks(order):
    t = np.arange(200)
    y = (t > 50) + 3 * np.exp(-(((t - 120) / 3) ** 2))
    assert_allclose(trend_filter(y, order=order), y, atol=0.01)


def test_default_weight_extrapolates_a_noiseless_line():
    y = np.r_[np.nan, np.nan, 2, 3, np.nan, 5, 6, np.nan]
    assert_allclose(trend_filter(y), np.arange(8), atol=1e-12)


@parametrize_order
@pytest.mark.parametrize("offset", [0, 1e5])
def test_certificate_holds_for_the_returned_values_of_float32_input(order, offset):
    y, weight = (make_wave(300) + offset).astype(np.float32), 10.0**order
    result = trend_filter(y, weight, order=order, full_output=True)
    x = result.values.astype(float)
    objective = np.sum((x - y) ** 2) / 2 + weight * np.abs(np.diff(x, order + 1)).sum()
    optimum = trend_filter(y.astype(float), weight, order=order, full_output=True).objective
    assert objective == pytest.approx(optimum, rel=5e-6)


def test_zero_penalty_returns_the_input():
    assert_array_equal(trend_filter([1, 5, 2], 0), [1, 5, 2])
    assert_array_equal(trend_filter([1, np.nan, 2], 0), [1, 1.5, 2])
    assert_array_equal(trend_filter([1, 5, 2], 9.0, order=2), [1, 5, 2])
    assert_array_equal(trend_filter(np.full(9, 0.1), 1.0), np.full(9, 0.1))


def test_result_is_independent_of_input_format():
    y = (100 * make_wave(40)).round()
    y[7] = np.nan
    for values in (pd.Series(y).astype("Int64"), np.ma.masked_invalid(y), y.tolist()):
        assert_array_equal(trend_filter(values, 30), trend_filter(y, 30))
    assert trend_filter(y.astype(np.float32), 30).dtype == np.float32


def test_unconverged_run_warns():
    with pytest.warns(ConvergenceWarning, match="polish=True"):
        trend_filter(make_wave(500), 100.0, order=2, polish=False, max_iter=3)
    result = trend_filter(make_wave(50), 1.0, tol=0, max_iter=33, full_output=True)
    assert (result.n_iter, result.converged) == (33, True)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.ones((3, 3)), {}, "one axis"),
        ([1, np.inf, 2], {}, "infinity"),
        ([1, np.nan, np.nan], {}, "1 observed"),
        ([1, 2, 3], {"order": 4}, "0, 1, 2 or 3"),
        ([1, 2, 3], {"positions": [0, 1]}, "positions has shape"),
        ([1, 2, 3], {"sample_weight": [1, 1]}, r"sample_weight has shape \(2,\)"),
        ([1, 2, 3], {"sample_weight": [1, -2, 1]}, "sample_weight must be >= 0; got .* -2"),
        ([1, 2, 3], {"sample_weight": [1, np.nan, 1]}, "sample_weight contains NaN"),
        ([1, 2, 3], {"sample_weight": [0, 0, 1]}, "1 observed"),
        ([1, 2, 3], {"positions": [0, 1, np.nan]}, "positions contains NaN"),
    ],
)
def test_invalid_input_raises(y, options, message):
    with pytest.raises(ValueError, match=message):
        trend_filter(y, 1.0, **options)


@pytest.mark.parametrize("n", [1, 2, 300])
@pytest.mark.parametrize("step", [0, 0.01, 1, 1e20])
def test_the_prox_of_total_variation_is_optimal(n, step):
    v = np.random.default_rng(n).normal(size=n).cumsum()
    x = TotalVariation1D(2.0).prox(v, step)
    dual, jumps = np.cumsum(x - v), np.sign(np.diff(x))
    assert abs(dual[-1]) < 1e-9
    assert (np.abs(dual[:-1]) <= 2 * step + 1e-9).all()
    assert_allclose(dual[:-1][jumps != 0], 2 * step * jumps[jumps != 0], atol=1e-9)
