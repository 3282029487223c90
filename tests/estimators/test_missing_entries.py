"""``missing="ignore"`` in the sparse coder and in dictionary learning."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_problems import (
    choose_option,
    create_generator,
    draw_log_uniform,
    get_seeds,
    warnings_as_errors,
)
from scipy import sparse

from skadmm import ADMMDictionaryLearning, ADMMSparseCoder

pytestmark = warnings_as_errors


def make_incomplete(row_count):
    rng = np.random.default_rng(0)
    atoms = np.linalg.qr(rng.normal(size=(16, 4)))[0].T
    X = (rng.normal(size=(row_count, 4)) * (rng.random((row_count, 4)) < 0.4)) @ atoms
    return atoms, X, np.where(rng.random(X.shape) < 0.3, np.nan, X)


@pytest.mark.parametrize("alpha", ["auto", 0.05])
def test_row_is_coded_as_if_missing_columns_were_absent(alpha):
    atoms, complete, X = make_incomplete(12)
    X[0], X[1], X[2] = np.nan, complete[1], 2 * X[3]
    coder = ADMMSparseCoder(atoms, alpha=alpha, missing="ignore")
    codes = coder.fit_transform(X)
    assert not codes[0].any()
    for x, code, score in list(zip(X, codes, coder.score_samples(X), strict=True))[1:]:
        reference = ADMMSparseCoder(atoms[:, (columns := ~np.isnan(x))], alpha=alpha)
        assert_allclose(code, reference.transform([x[columns]])[0], atol=1e-9)
        assert_allclose(score, reference.score([x[columns]]), atol=1e-9)
    assert_allclose(coder.transform(np.ma.masked_invalid(X)), codes)
    assert_allclose(coder.transform(sparse.csr_array(X)), codes, atol=1e-9)
    assert_allclose(coder.encode(X, init=codes + 0.01).codes, codes, atol=1e-6)


@pytest.mark.parametrize("batch_size", [None, 30])
def test_dictionary_is_learnt_from_incomplete_rows(batch_size):
    atoms, complete, X = make_incomplete(120)
    model = ADMMDictionaryLearning(4, missing="ignore", batch_size=batch_size, random_state=0)
    model.set_params(tol=1e-3).fit(X)
    assert np.abs(model.components_ @ atoms.T).max(axis=0).min() > 0.98
    assert np.linalg.norm(model.predict(X) - complete) < 0.25 * np.linalg.norm(complete)
    codes = model.transform(X)
    loss = np.nansum((X - codes @ model.components_) ** 2) / 2
    assert model.objective_ == pytest.approx(loss + model.alpha_ * np.abs(codes).sum(), rel=1e-2)


@pytest.mark.parametrize("estimator_class", [ADMMSparseCoder, ADMMDictionaryLearning])
def test_bad_input(estimator_class):
    with pytest.raises(ValueError, match=r'NaN\. Pass missing="ignore"'):
        estimator_class().fit([[1, np.nan]])
    with pytest.raises(ValueError, match="infinity"):
        estimator_class(missing="ignore").fit([[1, np.inf]])
    with pytest.raises(ValueError, match=r"'missing'.*got 'drop'"):
        estimator_class(missing="drop").fit([[1, 2]])


@pytest.mark.parametrize("seed", get_seeds(5))
def test_random_problem(seed):
    rng = create_generator("missing entries", seed)
    atoms = rng.normal(size=rng.integers(1, 30, 2)) + choose_option(rng, 0, 2)
    atoms *= rng.random(atoms.shape) < choose_option(rng, 1, 0.3)
    X = rng.normal(size=(4, atoms.shape[1]))
    X[rng.random(X.shape) < rng.uniform(0, 0.9)] = np.nan
    alpha, unit = draw_log_uniform(rng, 1e-3, 3), draw_log_uniform(rng, 1e-9, 1e9)
    positive, polish = choose_option(rng, False, True), choose_option(rng, True, False)
    coder = ADMMSparseCoder(atoms, alpha=alpha * unit, positive=positive, polish=polish)
    result = coder.set_params(missing="ignore").encode(X * unit)

    def compute_objectives(codes):
        return np.nansum((X - codes @ atoms) ** 2, axis=1) / 2 + alpha * np.abs(codes).sum(axis=1)

    codes = cp.Variable(result.codes.shape, nonneg=positive)
    loss = cp.sum_squares(cp.multiply(~np.isnan(X), np.nan_to_num(X) - codes @ atoms)) / 2
    cp.Problem(cp.Minimize(loss + alpha * cp.sum(cp.abs(codes)))).solve(cp.CLARABEL)
    objectives = compute_objectives(result.codes / unit)
    assert_allclose(result.objectives / unit**2, objectives, rtol=1e-8)
    assert (objectives <= compute_objectives(codes.value) * (1 + 1e-6)).all()
