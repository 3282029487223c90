"""Wide ridge models against closed forms and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_correlated
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from skadmm import ADMMClassifier, ADMMRegressor
from skadmm.penalties import L2Penalty


@pytest.mark.parametrize("has_duplicate_row", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_weighted_path_matches_the_closed_form(fit_intercept, has_duplicate_row):
    X, y = make_correlated(40, 400)
    X, y, weights = X + 3, np.column_stack([y, X[:, 0]]), np.arange(40) % 3
    X[1] = X[1 + has_duplicate_row]
    model = ADMMRegressor(penalty=L2Penalty(), fit_intercept=fit_intercept)
    path = model.path(X, y, alphas=[3.0, 0.01], sample_weight=weights)
    for index, alpha in enumerate(path.alphas):
        expected = Ridge(alpha * weights.sum(), fit_intercept=fit_intercept).fit(X, y, weights)
        assert_allclose(path.coefs[..., index], expected.coef_, atol=1e-7)
        assert_allclose(path.intercepts[..., index], expected.intercept_, atol=1e-6)


def test_standardized_multinomial_matches_scikit_learn():
    X, y = make_correlated(45, 400)
    X, labels = X * np.geomspace(1e-3, 1e3, 400), y.argsort().argsort() // 15
    model = ADMMClassifier(0.1, penalty=L2Penalty(), standardize=True).fit(X, labels)
    scaled = StandardScaler().fit_transform(X)
    expected = LogisticRegression(C=1 / 4.5, tol=1e-10, max_iter=1000).fit(scaled, labels)
    assert_allclose(model.predict_proba(X), expected.predict_proba(scaled), atol=1e-5)
