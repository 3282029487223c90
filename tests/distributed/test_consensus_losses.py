"""ADMMConsensus with the other smooth losses and with offsets, against the in-memory fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_problems import warnings_as_errors
from sklearn.base import clone

from skadmm import ADMMClassifier, ADMMCoxRegression, ADMMRegressor
from skadmm.distributed import ADMMConsensus

pytestmark = warnings_as_errors

rng = np.random.default_rng(0)
X, WEIGHTS = rng.normal(1, 1, (150, 6)), rng.exponential(size=150)
PREDICTOR = X @ [1, 0.6, 0, 0, -0.5, -0.4]
y, COUNTS = PREDICTOR + rng.standard_t(3, 150), rng.poisson(np.exp(PREDICTOR))
AMOUNTS = np.exp(PREDICTOR) * rng.gamma(3, 1 / 3, 150)
MODELS = {
    "squared_error": (ADMMRegressor("auto"), y),
    "huber": (ADMMRegressor("auto", loss="huber", delta=500), 1000 * y),
    "huber_small_delta": (ADMMRegressor("auto", loss="huber", delta=0.03), y),
    "poisson": (ADMMRegressor("auto", loss="poisson"), COUNTS),
    "gamma": (ADMMRegressor("auto", loss="gamma"), 1e6 * AMOUNTS),
    "tweedie": (ADMMRegressor("auto", loss="tweedie"), AMOUNTS * (COUNTS > 0)),
    "log_loss": (ADMMClassifier(), y > 1),
    "squared_hinge": (ADMMClassifier(loss="squared_hinge"), y > 1),
    "one_against_the_rest": (ADMMClassifier(loss="squared_hinge"), np.digitize(y, [0, 2])),
}


@pytest.mark.parametrize("share_gram", [True, False])
@pytest.mark.parametrize("offset_column", [None, 0])
@pytest.mark.parametrize("loss", MODELS)
def test_matches_the_in_memory_fit(loss, offset_column, share_gram):
    model, targets = MODELS[loss]
    expected = clone(model).set_params(offset_column=offset_column, tol=1e-9)
    parts = np.array_split(np.argsort(PREDICTOR), 3)
    sites = [[array[rows] for rows in parts] for array in (X, targets, WEIGHTS)]
    actual = ADMMConsensus(expected, share_gram=share_gram, min_rows=1).fit(*sites)
    expected.fit(X, targets, WEIGHTS)
    assert actual.alpha_ == pytest.approx(expected.alpha_, 1e-4)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-4 * abs(expected.coef_).max())
    assert_allclose(actual.intercept_, expected.intercept_, 1e-3)
    assert actual.score(*sites) == pytest.approx(expected.score(X, targets, WEIGHTS), 1e-4)


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (ADMMClassifier(loss="hinge"), y > 1),
        (ADMMRegressor(loss="quantile", quantile=[0.1, 0.9]), y),
        (ADMMCoxRegression(), np.column_stack([y > 0, AMOUNTS])),
    ],
)
def test_other_losses_are_refused_by_name(model, targets):
    with pytest.raises(ValueError, match=f"has loss '{model.loss}'"):
        ADMMConsensus(model).fit(X, targets)
