"""Indexes, masks and non-numeric dtypes in the inputs of the restoration functions."""

import datetime

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

from skadmm.restoration import deblur_tv, denoise_tv, inpaint_tv, trend_filter

DAYS = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 9], 60))  # the median step is 1
Y = np.sin(DAYS / 20) + 0.1 * np.random.default_rng(1).normal(size=60)
PERMUTATION = np.random.default_rng(2).permutation(60)
DURATIONS = pd.to_timedelta(DAYS, "D")
DATES = pd.Timestamp("2024-01-01") + DURATIONS
INDEXES = {
    "datetime": DATES,
    "timezone": DATES.tz_localize("UTC").tz_convert("Europe/Paris"),
    "nanoseconds": pd.to_datetime(1_700_000_000_000_000_000 + DAYS),
    "arrow": DATES.astype("timestamp[us][pyarrow]"),
    "date objects": pd.Index(DATES.date),
    "timedelta": DURATIONS,
    "period": DATES.to_period("D"),
    "float": pd.Index(DAYS / 4 - 7),
    "integer": pd.Index(DAYS - 50),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_index_supplies_the_positions(index):
    line = pd.Series(2.0 * DAYS + 1, index, name="level")
    assert_series_equal(trend_filter(line, 100.0), line)
    assert_series_equal(trend_filter(line), line)
    expected = pd.Series(trend_filter(Y, 3.0, order=2, positions=DAYS), index)
    for rows in slice(None), slice(None, None, -1):
        result = trend_filter(pd.Series(Y, index).iloc[rows], 3.0, order=2, full_output=True)
        assert_series_equal(result.values, expected.iloc[rows])


@pytest.mark.parametrize(
    "index", [pd.date_range("2024", periods=60, freq="h"), range(0, 300, 5), list("ba" * 30)]
)
def test_even_or_text_index_matches_an_array(index):
    assert_series_equal(trend_filter(pd.Series(Y, index), 3), pd.Series(trend_filter(Y, 3), index))


@pytest.mark.parametrize(
    "positions", [DATES, DATES.to_numpy(), pd.Series(DURATIONS), pl.Series(DATES), DAYS + 2**60]
)
def test_positions_accept_dates_and_large_integers(positions):
    assert_allclose(trend_filter(Y, 3, positions=positions), trend_filter(Y, 3, positions=DAYS))


def test_positions_override_the_index_and_may_be_unsorted():
    y = pd.Series(Y).iloc[PERMUTATION]
    expected = pd.Series(trend_filter(Y, 3, positions=DAYS)).iloc[PERMUTATION]
    assert_series_equal(trend_filter(y, 3, positions=DAYS[PERMUTATION]), expected)


@pytest.mark.parametrize(
    "restore",
    [
        trend_filter,
        denoise_tv,
        lambda y: deblur_tv(y, [0.7, 0.3]),
        lambda y: inpaint_tv(y, y > 0.9),
    ],
)
def test_unsorted_dates_are_processed_in_time_order(restore):
    y = pd.Series(Y, DATES, name="level")
    assert_series_equal(restore(y.iloc[PERMUTATION]), restore(y).iloc[PERMUTATION])


def test_dataframe_keeps_its_labels():
    frame = pd.DataFrame({"a": Y, "b": -Y}, DATES)
    expected = pd.DataFrame(denoise_tv(frame.to_numpy(), channel_axis=1), DATES, frame.columns)
    actual = denoise_tv(frame.iloc[PERMUTATION], channel_axis=1)
    assert_frame_equal(actual, expected.iloc[PERMUTATION])
    assert_series_equal(frame.apply(trend_filter)["a"], trend_filter(frame["a"]))


def test_dask_series_keeps_its_index():
    y = pd.Series(Y, DATES)
    assert_series_equal(trend_filter(dd.from_pandas(y, npartitions=3)), trend_filter(y))


def test_repeated_dates_equal_weighted_means():
    series = pd.Series(Y, DATES[:30].repeat(2))
    expected = trend_filter(series.groupby(level=0).mean(), 0.5, sample_weight=np.full(30, 2))
    pd.testing.assert_series_equal(trend_filter(series, 0.5), expected.repeat(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trend_filter(pd.Series(Y, PERMUTATION)), "unsorted integers.*reset_index"),
        (lambda: denoise_tv(pd.Series(Y, PERMUTATION)), "unsorted integers.*sort_index"),
        (
            lambda: trend_filter(pd.Series(Y), sample_weight=pd.Series(Y**2)[::-1]),
            "different labels",
        ),
        (lambda: trend_filter(pd.Series(Y, DATES.where(DAYS[0] < DAYS))), "y.index contains NaT"),
        (lambda: trend_filter(pd.Series(Y), positions=pd.Series(DAYS)[::-1]), "different labels"),
        (lambda: inpaint_tv(pd.Series(Y), pd.Series(Y > 0)[::-1]), "different labels"),
        (lambda: trend_filter(pd.DataFrame({"a": Y})), "frame.apply"),
    ],
)
def test_ambiguous_labels_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(["1", "2", "3"]),
        pd.Series(DATES),
        pl.Series(["1", "2", "3"]),
        pl.Series(DATES.date.tolist()),
        pl.DataFrame({"time": DURATIONS.to_numpy("m8[us]"), "y": Y}),
        pa.array(["1", "2", "3"], pa.large_string()),
        pa.table({"time": DATES, "y": Y}),
        np.array([np.datetime64(1, "D"), np.datetime64(3, "D"), 2.0], object),
        [datetime.timedelta(1)] * 3,
    ],
)
def test_dates_and_text_are_rejected(values):
    with pytest.raises(ValueError, match="must be numeric"):
        denoise_tv(values)


def test_masks_and_nulls_mark_missing_values():
    is_missing = DAYS % 5 == 0
    masked = np.ma.array(np.where(is_missing, 1e9, Y), mask=is_missing)
    with_nan = masked.filled(np.nan)
    for y in (
        da.from_array(masked, chunks=20),
        pl.Series(with_nan).fill_nan(None),
        pd.Series(np.where(is_missing, pd.NA, Y)),
    ):
        assert_array_equal(trend_filter(y, 1.0), trend_filter(with_nan, 1.0))
    with pytest.raises(ValueError, match="masked entries"):
        denoise_tv([masked, masked])
