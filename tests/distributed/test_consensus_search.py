"""ADMMPathCV over ADMMConsensus, against the same search on the pooled rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)

import skadmm
from skadmm import ADMMLasso, ADMMLogisticRegression, ADMMPathCV
from skadmm.distributed import ADMMConsensus
from skadmm.distributed.backends import LocalSites

pytestmark = pytest.mark.filterwarnings("ignore:The best alpha")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 12)) + np.linspace(0, 1, 300)[:, None]
Y = X[:, 0] - X[:, 1] + 1.5 * RNG.normal(size=300)
WEIGHTS, LABELS = RNG.uniform(0.5, 2, 300), np.array(["c", "a", "b"])[np.digitize(Y, [-1, 0.5])]
SHUFFLED = KFold(3, shuffle=True, random_state=0)


def split_sites(values):
    return np.split(values, [50, 160])


def assert_same_search(actual, expected):
    for name, scores in expected.cv_results_.items():
        assert_allclose(actual.cv_results_[name], scores, rtol=1e-3, atol=2e-4)
    assert actual.alpha_ == pytest.approx(expected.alpha_)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-4)
    assert actual.scoring_name_ == expected.scoring_name_


@pytest.mark.parametrize(
    ("model", "y", "share_gram", "options"),
    [
        (ADMMLasso(standardize=True), Y, True, {}),
        (ADMMLasso(), np.c_[Y, X[:, 2] - Y], False, {"scoring": "r2", "cv": SHUFFLED}),
        (ADMMLasso(polish=False), Y, False, {"cv": TimeSeriesSplit(2)}),
        (skadmm.ADMMGroupLasso(groups=2), Y, True, {"max_features": 4, "rule": "1se"}),
        (ADMMLasso(), Y, True, {"early_stopping": True, "alphas": 20, "eps": 1e-3}),
        (skadmm.ADMMRegressor(loss="poisson", offset_column=3), np.abs(Y).round(), True, {}),
        (ADMMLogisticRegression(class_weight="balanced"), Y > 1, False, {}),
        (
            ADMMLogisticRegression(class_weight="balanced"),
            LABELS,
            True,
            {"cv": StratifiedKFold(3, shuffle=True, random_state=0), "scoring": "neg_log_loss"},
        ),
    ],
)
def test_sites_choose_the_pooled_alpha(model, y, share_gram, options):
    options = {"alphas": 8, "eps": 0.02, "cv": 3} | options
    search = ADMMPathCV(ADMMConsensus(model, share_gram=share_gram), **options)
    search.fit(*map(split_sites, (X, y, WEIGHTS)))
    assert_same_search(search, expected := ADMMPathCV(model, **options).fit(X, y, WEIGHTS))
    search = pickle.loads(pickle.dumps(search))
    assert search.best_estimator_.estimator.alpha == search.alpha_
    score = search.score(split_sites(X), split_sites(y))
    assert score == pytest.approx(expected.score(X, y), abs=1e-4)
    assert search.score(X, y) == pytest.approx(score)
    assert [len(part) for part in search.predict(split_sites(X))] == [50, 110, 140]
    assert_array_equal(np.vstack(search.transform(split_sites(X))), expected.transform(X))


def test_row_groups_and_one_table():
    groups, options = np.arange(300) // 10, {"alphas": 5, "cv": GroupKFold(3)}
    expected = ADMMPathCV(ADMMLasso(), **options).fit(X, Y, groups=groups)
    search = ADMMPathCV(ADMMConsensus(ADMMLasso()), **options)
    search.fit(split_sites(X), split_sites(Y), groups=split_sites(groups))
    assert_same_search(search, expected)
    assert_same_search(search.fit(X, Y, groups=groups), expected)


def test_dask_cluster():
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    model, options = ADMMLogisticRegression(), {"alphas": 3, "eps": 0.1, "cv": 2}
    search = ADMMPathCV(ADMMConsensus(model), **options)
    with distributed.Client(processes=False, n_workers=2, dashboard_address=None):
        search.fit(da.from_array(X, (110, -1)), da.from_array(Y > 0, 110))
    assert_same_search(search, ADMMPathCV(model, **options).fit(X, Y > 0))


def test_responses_do_not_grow_with_the_rows_and_paths_are_warm(monkeypatch):
    sizes, run_round = [], LocalSites.run_round

    def record_round(sites, requests):
        responses = run_round(sites, requests)
        sizes.append(max(len(pickle.dumps(response)) for response in responses))
        return responses

    monkeypatch.setattr(LocalSites, "run_round", record_round)
    search = ADMMPathCV(ADMMConsensus(ADMMLogisticRegression()), alphas=20, cv=2)
    search.fit(split_sites(np.tile(X[:, :2], (30, 1))), split_sites(np.tile(Y > 0, 30)))
    assert max(sizes) < 1500  # the largest site has 8,840 rows
    assert search.n_rounds_ == len(sizes) < 3 * 20 * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"relaxed_lasso": True}, "relaxed_lasso=True is not supported"),
        ({"scoring": "neg_median_absolute_error"}, "cannot be computed from sums"),
        ({"cv": StratifiedGroupKFold()}, "needs the label of each row"),
        ({"cv": LeaveOneOut()}, r"In site 0: .* singles out 1 row"),
    ],
)
def test_refusals(options, message):
    search = ADMMPathCV(ADMMConsensus(ADMMLasso()), alphas=2, **options)
    with pytest.raises(ValueError, match=message):
        search.fit([X[:8], X[8:16]], [Y[:8], Y[8:16]])


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_score_checks_the_columns_and_the_labels(scoring):
    frames = [pd.DataFrame(part).add_prefix("x") for part in split_sites(X)]
    consensus = ADMMConsensus(ADMMLogisticRegression())
    search = ADMMPathCV(consensus, alphas=[0.1], cv=SHUFFLED, scoring=scoring)
    search.fit(frames, split_sites(LABELS))
    with pytest.raises(ValueError, match="In site 0: The feature names should match"):
        search.score([frame.iloc[:, ::-1] for frame in frames], split_sites(LABELS))
    unseen = np.where(LABELS == "b", "aa", LABELS)
    if scoring is None:
        accuracy = np.mean(np.concatenate(search.predict(frames)) == unseen)
        assert search.score(frames, split_sites(unseen)) == pytest.approx(accuracy)
    else:
        with pytest.raises(ValueError, match="y has the label aa"):
            search.score(frames, split_sites(unseen))
