"""Stability selection."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

import skadmm
from skadmm import ADMMLasso, ADMMStabilitySelection
from skadmm.penalties import FusedPenalty, L2Penalty
from skadmm.selection import paths


def test_false_selections_stay_within_the_bound():
    rng, false_counts = np.random.default_rng(0), []
    for _ in range(15):
        X = rng.normal(size=(60, 80))
        y = X[:, :2] @ [2, -2] + rng.normal(size=60)
        selector = ADMMStabilitySelection(ADMMLasso(), n_subsamples=20, random_state=0).fit(X, y)
        assert selector.get_support()[:2].all()
        assert 3.5 < selector.selection_probabilities_.sum() <= selector.max_features_ == 4
        false_counts.append(selector.get_support()[2:].sum())
    assert selector.expected_false_selections_ == pytest.approx(4**2 / (0.2 * 80))
    assert np.mean(false_counts) <= selector.expected_false_selections_


def test_every_model_selects_the_signal(model_and_data):
    model, X, y = model_and_data
    limit = 1 if getattr(model, "groups", None) == 2 else 3  # the signal is one such group
    selector = ADMMStabilitySelection(model, n_subsamples=6, max_features=limit, random_state=0)
    assert set(selector.fit(X, y).get_support(True)) - {model.offset_column} == {0, 1}


def test_groups_are_counted_and_unpenalised_columns_are_not(wide_data):
    X = pd.DataFrame(wide_data[0]).add_prefix("x")
    model = skadmm.ADMMGroupLasso(groups=4, group_weights={99: 0})
    selector = ADMMStabilitySelection(model, n_subsamples=4, max_features=1, random_state=0)
    selected = selector.set_output(transform="pandas").fit_transform(X, wide_data[1])
    assert list(selected) == [f"x{j}" for j in (0, 1, 2, 3, 396, 397, 398, 399)]
    assert selector.expected_false_selections_ == pytest.approx(1 / (0.2 * 99))


def test_halves_are_complementary_stratified_and_keep_row_groups():
    groups = np.arange(60) // 3
    y, model = groups < 4, skadmm.ADMMLogisticRegression()
    halves = ADMMStabilitySelection(model, random_state=0)._draw_subsamples(model, y, None, groups)
    for first, second in zip(halves[::2], halves[1::2], strict=True):
        assert sorted([*first, *second]) == list(range(60))
        assert set(groups[first]).isdisjoint(groups[second])
        assert (len(first), y[first].sum()) == (30, 6)
    assert len({half.tobytes() for half in halves}) > 90


def test_threads_give_the_same_probabilities(wide_data, monkeypatch):
    monkeypatch.setattr(paths, "_MIN_THREADED_SIZE", 0)
    serial, threaded = (
        ADMMStabilitySelection(ADMMLasso(), n_subsamples=8, n_jobs=n_jobs, random_state=0)
        .fit(*wide_data)
        .selection_probabilities_
        for n_jobs in (1, 2)
    )
    assert_array_equal(serial, threaded)


@pytest.mark.parametrize(
    ("penalty", "options", "groups", "message"),
    [
        (L2Penalty(), {}, None, "requires a penalty that sets coefficients to zero"),
        (FusedPenalty(), {}, None, "requires a penalty that sets coefficients to zero"),
        (None, {"threshold": 0.5}, None, "'threshold' parameter"),
        (None, {"n_subsamples": "many"}, None, "'n_subsamples' parameter"),
        (None, {}, [1, 2], "groups must have shape"),
        (None, {}, [1] * 80, "two rows or groups"),
    ],
)
def test_invalid_input(wide_data, penalty, options, groups, message):
    selector = ADMMStabilitySelection(skadmm.ADMMRegressor(penalty=penalty), **options)
    with pytest.raises(ValueError, match=message):
        selector.fit(*wide_data, groups=groups)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_estimator_checks():
    reason = "The halves are random, and repeated rows can fall into different ones."
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    selector = ADMMStabilitySelection(ADMMLasso(), n_subsamples=2)
    check_estimator(selector, expected_failed_checks=dict.fromkeys(names, reason))
