"""Plain tables skip scikit-learn's checks, and must still be read just as those would."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from reference import make_small_regression
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from skadmm import ADMMLasso
from skadmm.estimators.validation import check_features

X, y = make_small_regression()
FRAME = pd.DataFrame(X.round(), columns=list("abcdef"))
FRAMES = {
    "named": FRAME,
    "numbered": pd.DataFrame(X),
    "float32": FRAME.astype("float32"),
    "float32 and int8": FRAME.astype("float32").astype({"a": "int8"}),
    "float32 and int64": FRAME.astype("float32").astype({"a": "int64"}),
    "bool and float": FRAME.astype({"a": bool}),
    "integers": FRAME.astype("int16"),
    "nullable": FRAME.astype({"a": "Int64"}),
    "reordered": FRAME.iloc[:, ::-1],
    "narrower": FRAME.iloc[:, 1:],
    "repeated names": FRAME.set_axis(list("aacdef"), axis=1),
    "mixed names": FRAME.set_axis([0, *"bcdef"], axis=1),
    "two levels": FRAME.set_axis(pd.MultiIndex.from_product([[*"ab"], [*"cde"]]), axis=1),
    "no rows": FRAME.iloc[:0],
    "array": X,
    "polars": pl.from_pandas(FRAME),
    "polars float32": pl.from_pandas(FRAME.astype("float32")),
    "polars float32 and int64": pl.from_pandas(FRAME.astype("float32").astype({"a": "int64"})),
    "polars null": pl.DataFrame({"a": [1, None]}),
}


class Reader(BaseEstimator):
    def fit_model(self, X):
        return self


def validate_with_scikit_learn(estimator, table, reset):
    return validate_data(estimator, table, reset=reset, dtype=[np.float64, np.float32])


def get_outcome(check, first, second):
    """Return all that a user could see of a fit on one table, and then a use of another."""
    estimator = Reader()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check(estimator, first, reset=True)
            values = check(estimator, second, reset=False)
        except (TypeError, ValueError) as error:
            return repr(error)
    fitted = repr(sorted(item for item in vars(estimator).items() if item[0][0] != "_"))
    return values.dtype, values.tolist(), fitted, [str(w.message) for w in caught]


@pytest.mark.parametrize("name", FRAMES)
def test_a_table_is_read_as_scikit_learn_reads_it(name):
    table = FRAMES[name]
    for pair in (table, table), (FRAME, table), (table, FRAME):
        assert get_outcome(check_features, *pair) == get_outcome(validate_with_scikit_learn, *pair)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("method", ["predict", "transform"])
@pytest.mark.parametrize(
    "container", [np.asarray, np.asfortranarray, np.float32, pd.DataFrame, sparse.csr_array]
)
def test_a_fitted_model_refuses_a_bad_value_in_an_unused_column(container, method, value):
    model, spoilt = ADMMLasso(0.1).fit(X, y), X.copy()
    spoilt[7, model.get_support().argmin()] = value
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        getattr(model, method)(container(spoilt))


def test_values_whose_sum_overflows_are_still_finite():
    model, huge = ADMMLasso(0.1).fit(X, y), X.copy()
    huge[:, ~model.get_support()] = 1e308
    assert_array_equal(model.predict(huge), model.predict(X))


DAYS = np.arange(len(y)).astype("datetime64[D]")
DURATIONS = np.arange(len(y)).astype("timedelta64[ms]")
DIGITS = np.arange(len(y)).astype(str)
CONTAINERS = {
    "array": lambda column: column[:, None],
    "objects": lambda column: column.astype(object)[:, None],
    "lists": lambda column: [[value] for value in column],
    "pandas": lambda column: pd.DataFrame({"a": column}),
    "pandas objects": lambda column: pd.DataFrame({"a": column.tolist()}, dtype=object),
    "pandas Arrow": lambda column: pa.table({"a": column}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda column: pl.DataFrame({"a": column}),
    "pyarrow": lambda column: pa.table({"a": column}),
}


@pytest.mark.parametrize("column", [DAYS, DURATIONS, DIGITS], ids=["dates", "durations", "text"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_dates_and_text_are_rejected(container, column):
    table = CONTAINERS[container](column)
    with pytest.raises(ValueError, match=r"X holds dates.* must be numeric"):
        ADMMLasso().fit(table, y)
    with pytest.raises(ValueError, match=r"y holds dates.* must be numeric"):
        ADMMLasso().fit(X, table)


@pytest.mark.parametrize("column", [DAYS, DURATIONS, DIGITS], ids=["dates", "durations", "text"])
@pytest.mark.parametrize(
    "make_series", [pd.Series, pl.Series, pa.array, lambda column: pa.chunked_array([column])]
)
def test_series_of_dates_and_text_are_rejected(make_series, column):
    with pytest.raises(ValueError, match=r"y holds dates.* must be numeric"):
        ADMMLasso().fit(X, make_series(column))
    with pytest.raises(ValueError, match=r"sample_weight holds dates.* must be numeric"):
        ADMMLasso().fit(X, y, make_series(column))


@pytest.mark.parametrize(
    "column",
    [
        pd.array(DIGITS, pd.ArrowDtype(pa.large_string())),
        pd.period_range("2020", periods=len(y), freq="D"),
        pd.interval_range(0, len(y)),
    ],
    ids=["large_string", "period", "interval"],
)
def test_extension_column_is_rejected(column):
    frame = FRAME.assign(b=column)
    with pytest.raises(ValueError, match="Column 'b' of X"):
        ADMMLasso().fit(frame, y)


@pytest.mark.parametrize("container", CONTAINERS)
def test_numbers_are_accepted_in_every_container(container):
    actual = ADMMLasso(0.1).fit(CONTAINERS[container](X[:, 0]), CONTAINERS[container](y))
    assert actual.coef_ == pytest.approx(ADMMLasso(0.1).fit(X[:, :1], y).coef_)
