"""A working set of columns must give the solution of the whole problem, whatever its rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_correlated

from skadmm import ADMMClassifier, ADMMRegressor
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import FusedPenalty, GroupPenalty, L1Penalty
from skadmm.problems.linear import screening

WIDTH = 700
FUSED = {"penalty": [L1Penalty(strength=0.5), FusedPenalty()]}
WINDOWS = [list(range(start, start + 10)) for start in range(0, WIDTH - 9, 5)]
MODELS = {
    "fused": ADMMRegressor(0.2, **FUSED),
    "fused, standardized": ADMMRegressor(0.2, standardize=True, **FUSED),
    "fused, quantile": ADMMRegressor(0.08, loss="quantile", **FUSED),
    "fused, logistic": ADMMClassifier(0.04, **FUSED),
    "fused groups": ADMMRegressor(0.1, penalty=[GroupPenalty(5), FusedPenalty()]),
    "overlapping groups": ADMMRegressor(0.1, penalty=GroupPenalty(WINDOWS, overlap="sum")),
    "sum to zero": ADMMRegressor(0.2, constraints=SumConstraint(0, 0)),
    "bounds": ADMMRegressor(0.2, bounds=(-0.3, 0.2)),
    "ordered": ADMMRegressor(0.2, constraints=MonotoneConstraint(list(range(0, WIDTH, 2)))),
    "zero excluded": ADMMRegressor(
        0.2, bounds={600: (1, None)}, constraints=MonotoneConstraint([600, 601, 602])
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_path_and_warm_start_match_fits_on_all_the_columns(name, monkeypatch):
    X, y = make_correlated(60, WIDTH, informative=10)
    model = MODELS[name]
    y = y > np.median(y) if isinstance(model, ADMMClassifier) else y
    path = model.path(X, y, alphas=model.alpha * np.array([2, 1.5, 1.2, 1]))
    warm = type(model)(**model.get_params(deep=False) | {"warm_start": True})
    warm.set_params(alpha=model.alpha / 2).fit(X, y).set_params(alpha=model.alpha).fit(X, y)
    monkeypatch.setattr(screening, "_FIRST_SIZE_WITH_ROWS", WIDTH)
    expected = type(model)(**model.get_params(deep=False)).fit(X, y).coef_.ravel()
    assert expected.any()
    assert_allclose(path.coefs[..., -1].ravel(), expected, atol=1e-5)
    assert_allclose(warm.coef_.ravel(), expected, atol=1e-5)
