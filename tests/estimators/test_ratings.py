"""Factorisation of ratings by user and item id, checked against the fit on their matrix."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score

from skadmm import ADMMMatrixFactorization

RNG = np.random.default_rng(0)
MATRIX = (3 + RNG.normal(size=(30, 2)) @ RNG.normal(size=(2, 20))).round().clip(0, 5)
ROWS, COLS = np.nonzero(RNG.random(MATRIX.shape) < 0.7)
RATINGS = MATRIX[ROWS, COLS]
PAIRS = pd.DataFrame({"user": [f"u{row:02}" for row in ROWS], "item": 100 + 7 * COLS})


def create_model(**options):
    return ADMMMatrixFactorization(2, alpha=1.0, random_state=0, **options)


@pytest.mark.parametrize(
    "pairs",
    [
        PAIRS,
        PAIRS.astype("category"),
        pl.from_pandas(PAIRS),
        PAIRS.to_numpy(),
        list(PAIRS.itertuples(index=False)),
        np.column_stack([ROWS, COLS]).astype(float),
        pd.DataFrame({"user": ROWS.astype(np.uint64) + np.uint64(2**63 - 5), "item": COLS - 9}),
        pd.DataFrame({"user": pd.to_datetime(ROWS, unit="D"), "item": COLS}),
    ],
)
def test_ids_give_the_clipped_fit_of_the_matrix(pairs):
    reference = create_model().fit(sparse.coo_array((RATINGS, (ROWS, COLS))))
    expected = reference.predict_entries(ROWS, COLS)
    assert expected.max() > 5
    model = pickle.loads(pickle.dumps(create_model().fit(pairs, RATINGS)))
    assert_allclose(model.predict(pairs), expected.clip(0, 5))
    assert_allclose(model.transform(pairs), reference.user_factors_[ROWS])
    assert_allclose(*(m.predict_entries(0, 3, MATRIX[:1]) for m in (model, reference)))


def test_unknown_ids_get_the_biases():
    model = create_model().fit(PAIRS, RATINGS)
    pairs = pd.DataFrame({"user": ["u01", "new", "new"], "item": [-1, 107, -1]})
    expected = RATINGS.mean() + np.array([model.user_biases_[1], model.item_biases_[1], 0])
    assert_allclose(model.predict(pairs), expected)


def test_cross_validation_holds_out_ratings():
    splitter = KFold(3, shuffle=True, random_state=0)
    predictions = cross_val_predict(create_model(), PAIRS, RATINGS, cv=splitter)
    errors = [root_mean_squared_error(RATINGS[i], predictions[i]) for _, i in splitter.split(PAIRS)]
    for scoring in None, "neg_root_mean_squared_error":
        scores = cross_val_score(create_model(), PAIRS, RATINGS, cv=splitter, scoring=scoring)
        assert_allclose(-scores, errors)
    assert max(errors) < 0.7 * RATINGS.std()


def test_recommendations_are_the_best_unrated_items():
    model = create_model().fit(PAIRS, RATINGS)
    unrated = np.setdiff1d(range(20), COLS[ROWS == 29])
    expected = 100 + 7 * unrated[np.argsort(-model.predict_entries(29, unrated))]
    most_popular = 100 + 7 * np.argsort(-model.item_biases_)
    assert_array_equal(model.recommend(["u29", "new"], 2), [expected[:2], most_popular[:2]])
    assert model.recommend("u29", 25).tolist() == [*expected, *[None] * (25 - len(expected))]
    with pytest.raises(ValueError, match="n_items"):
        model.recommend("u29", 0)


def test_refits_do_not_reuse_other_ids():
    model = create_model(warm_start=True).fit(PAIRS, RATINGS)
    cold_count = model.n_iter_
    assert model.fit(PAIRS, RATINGS).n_iter_ < cold_count
    renamed = PAIRS.assign(item=-PAIRS["item"])
    expected = create_model().fit(renamed, RATINGS).components_
    assert_array_equal(model.fit(renamed, RATINGS).components_, expected)
    assert not hasattr(model.fit(MATRIX), "recommend")


def test_invalid_tables_leave_the_model_unchanged():
    model = create_model().fit(PAIRS, RATINGS)
    expected = model.predict(PAIRS)
    for pairs, ratings, message in [
        (PAIRS.iloc[[0, 1, 1]], RATINGS[:3], "user 'u00' with item 1.. 2 times"),
        (PAIRS.mask(PAIRS == "u03"), RATINGS, "missing user or item"),
        (np.array([[0, 1], [np.nan, 2]]), RATINGS[:2], "missing user or item"),
        (PAIRS, RATINGS[1:], "inconsistent numbers"),
        (PAIRS, RATINGS * np.nan, "NaN"),
        (PAIRS, np.column_stack([RATINGS, RATINGS]), "one rating for each pair"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(pairs, ratings)
    with pytest.raises(ValueError, match="same order"):
        model.predict(PAIRS[["item", "user"]])
    with pytest.raises(ValueError, match="two columns"):
        model.predict(MATRIX)
    assert_array_equal(model.predict(PAIRS), expected)
