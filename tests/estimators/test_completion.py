"""Nuclear-norm completion, checked against CVXPY, known matrices and closed forms."""

import pickle
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skadmm import ADMMMatrixCompletion
from skadmm.functions.nuclear import NuclearNorm
from skadmm.linalg.svd import LeadingSVD, bound_spectral_norm


def make_data(shape, rank, observed, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    ground_truth = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    noisy = ground_truth + noise * rng.normal(size=shape)
    return np.where(rng.random(shape) < observed, noisy, np.nan), ground_truth


def compute_missing_error(filled, X, ground_truth):
    missing = np.isnan(X)
    return np.linalg.norm((filled - ground_truth)[missing]) / np.linalg.norm(ground_truth[missing])


SMALL, _ = make_data((14, 9), 2, 0.7, noise=0.3)


@parametrize_with_checks([ADMMMatrixCompletion()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_nuclear_norm_shrinks_singular_values():
    assert NuclearNorm(2)(np.diag([3.0, -1.0])) == pytest.approx(8)
    assert_allclose(
        NuclearNorm(4).prox(np.diag([3, 1, -5j]), 0.5), np.diag([1, 0, -3j]), atol=1e-14
    )
    with pytest.raises(ValueError, match="weight"):
        NuclearNorm(-1)
    with pytest.raises(ValueError, match="requires a 2-D argument"):
        NuclearNorm().prox(np.ones(3), 1.0)


def test_partial_svd_converges():
    matrix = make_data((200, 150), 3, 1.0, noise=1.0)[0]
    values, leading = np.linalg.svdvals(matrix), LeadingSVD()
    for _ in range(20):
        svd = leading(matrix, (values[19] + values[20]) / 2)
    assert len(svd.values) < 40
    assert_allclose(svd.values[:20], values[:20], rtol=1e-8)
    assert bound_spectral_norm(matrix, 0.999 * values[0]) == pytest.approx(values[0])
    assert bound_spectral_norm(matrix, 1.001 * values[0]) == 1.001 * values[0]


@pytest.mark.parametrize(
    ("X", "alpha", "center"),
    [(SMALL, 1.0, True), (SMALL.T + 3, 0.05, False), (make_data((26, 24), 2, 0.5)[0], 2.0, True)],
)
def test_matches_cvxpy(X, alpha, center):
    offsets, observed = center * np.nanmean(X, axis=0), ~np.isnan(X)
    Z = cp.Variable(X.shape)
    loss = cp.sum_squares(cp.multiply(observed, Z - np.nan_to_num(X - offsets))) / 2
    best = cp.Problem(cp.Minimize(loss + alpha * cp.normNuc(Z))).solve(cp.SCS, eps=1e-9)

    model = ADMMMatrixCompletion(alpha, center=center)
    filled = model.fit_transform(X)
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert_allclose(filled[~observed], (Z.value + offsets)[~observed], atol=1e-3)
    assert_array_equal(filled[observed], X[observed])
    assert model.rank_ == np.linalg.matrix_rank(Z.value, tol=1e-5)
    for max_iter in (1, 5, 15):
        early = ADMMMatrixCompletion(alpha, center=center, tol=0, max_iter=max_iter).fit(X)
        assert early.n_iter_ == max_iter
        assert early.objective_ - best <= early.dual_gap_ + 1e-7 * best


def test_a_full_matrix_is_soft_thresholded():
    X = make_data((120, 90), 4, 1.0, noise=1.0)[0]
    values = np.linalg.svdvals(X) - 17
    model = ADMMMatrixCompletion(17, center=False).fit(X)
    assert_allclose(model.singular_values_, values[values > 0], atol=1e-3)


def test_recovers_a_large_matrix_from_a_fifth_of_its_entries():
    X, ground_truth = make_data((1000, 1000), 10, 0.2)
    assert compute_missing_error(ADMMMatrixCompletion().fit_transform(X), X, ground_truth) < 1e-3


def test_auto_alpha_is_near_the_best_on_noisy_data():
    X, ground_truth = make_data((100, 60), 3, 0.5, noise=1.0)
    errors = [
        compute_missing_error(ADMMMatrixCompletion(alpha).fit_transform(X), X, ground_truth)
        for alpha in ("auto", 2, 4, 8, 16)
    ]
    assert errors[0] < 1.05 * min(errors)


@pytest.mark.parametrize("n_rows", [3, 5, 10, 40])
@pytest.mark.parametrize("center", [True, False])
def test_new_rows_are_filled_from_the_subspace(n_rows, center):
    model = ADMMMatrixCompletion(center=center).fit(np.outer(np.arange(1, n_rows + 1), [1, 2, 3]))
    filled = model.transform([[4, np.nan, 12]])
    assert filled[0, 1] == pytest.approx(8, abs=0.3)
    assert_array_equal(filled[0, [0, 2]], [4, 12])


def test_rows_are_filled_independently():
    model = ADMMMatrixCompletion(1.0).fit(SMALL)
    row_by_row = np.vstack([model.transform(row[None]) for row in SMALL])
    assert_allclose(row_by_row, model.transform(SMALL), atol=1e-12)


@pytest.mark.parametrize("center", [True, False])
def test_empty_rows_and_columns_are_reported(center):
    X = pd.DataFrame(SMALL + 10, columns=list("abcdefghi"))
    X.loc[3] = X["c"] = np.nan
    with pytest.warns(UserWarning, match=r"1 column\(s\): c"):
        model = ADMMMatrixCompletion(center=center).fit(X)
    with pytest.warns(UserWarning, match=r"1 row\(s\): 3"):
        filled = model.transform(X)
    assert_array_equal(model.empty_columns_, [2])
    assert_allclose(filled[:, 2], np.nanmean(X))
    assert_allclose(filled[3], X.mean().fillna(np.nanmean(X)))


@pytest.mark.parametrize("X", [[[1.0, np.nan], [1.0, 2.0]], [[5.0], [5.0]], [[1.0, 2.0]]])
def test_constant_columns(X):
    assert_allclose(ADMMMatrixCompletion().fit_transform(X), [np.nanmean(X, axis=0)] * len(X))


def test_a_huge_alpha_gives_the_means():
    model = ADMMMatrixCompletion(1e6).fit(SMALL)
    assert model.rank_ == 0
    assert_allclose(model.transform(SMALL), np.where(np.isnan(SMALL), model.mean_, SMALL))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scale_equivariance(scale):
    unscaled, scaled = ADMMMatrixCompletion().fit(SMALL), ADMMMatrixCompletion().fit(scale * SMALL)
    assert scaled.n_iter_ == unscaled.n_iter_
    assert_allclose(scaled.transform(scale * SMALL) / scale, unscaled.transform(SMALL), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"rho": 1e-6}, {"rho": 1e6}, {"rho": 1.0, "adaptive_rho": False, "relaxation": 1.0}]
)
def test_rho_does_not_change_the_optimum(options):
    expected = ADMMMatrixCompletion(1.0).fit(SMALL).objective_
    assert ADMMMatrixCompletion(1.0, **options).fit(SMALL).objective_ == pytest.approx(expected)


def test_a_tiny_rho_recovers_while_the_completion_is_still_zero():
    X = make_data((6, 4), 1, 0.7, noise=1.0)[0]
    for alpha in np.linspace(0.3, 0.9, 7) * np.linalg.norm(np.nan_to_num(X), 2):
        model = ADMMMatrixCompletion(alpha, center=False, rho=1e-6).fit(X)
        assert model.n_iter_ < 100


def test_a_stale_warm_start_equals_a_cold_fit():
    model = ADMMMatrixCompletion(1.0, warm_start=True)
    cold_iterations = model.fit(SMALL).n_iter_
    assert model.fit(SMALL).n_iter_ < cold_iterations
    for X in (SMALL[::-1, ::-1] * 100, SMALL[:, :7]):
        assert model.fit(X).objective_ == pytest.approx(ADMMMatrixCompletion(1.0).fit(X).objective_)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ma.masked_invalid,
        lambda X: X.astype(np.float32),
        lambda X: np.broadcast_to(X, X.shape),  # read-only
        lambda X: pd.DataFrame(X).astype("Float64"),
        lambda X: pd.DataFrame(X).astype("Float64").astype(object),  # holds pd.NA
        lambda X: pd.DataFrame(X).astype("Float64").to_numpy(object),
        lambda X: pd.DataFrame(X).astype("Float64").to_numpy(object).tolist(),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0)),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, np.nan)),
    ],
)
def test_input_formats(convert):
    X = convert(SMALL.copy())
    expected = ADMMMatrixCompletion(1.0).fit_transform(SMALL)
    assert_allclose(ADMMMatrixCompletion(1.0).fit_transform(X), expected, atol=1e-4)
    assert pd.isna(np.asarray(X)).sum() == np.isnan(SMALL).sum()


@pytest.mark.parametrize("shape", [(20_000, 3), (20, 5_000)])
@pytest.mark.filterwarnings("ignore:X has no observed entry")
def test_no_square_temporary(shape):
    X = make_data(shape, 1, 0.9)[0]
    tracemalloc.start()
    ADMMMatrixCompletion(5.0).fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * X.nbytes


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"alpha": 0}, SMALL, "'alpha' parameter"),
        ({"center": "yes"}, SMALL, "'center' parameter"),
        ({}, np.full((3, 3), np.nan), "no observed entry"),
        ({}, [[1, np.inf]], "infinity"),
        ({}, np.ma.masked_array(np.eye(3, dtype=int).astype("m8[s]"), np.eye(3)), "numeric"),
        ({}, np.ma.masked_array([["1", "2"]], [[0, 1]]), "numeric"),
        ({}, sparse.eye(3), "ADMMMatrixFactorization"),
    ],
)
def test_invalid_input(options, X, message):
    model = ADMMMatrixCompletion(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.transform(SMALL)


def test_too_large_a_matrix_is_refused():
    with config_context(working_memory=1), pytest.raises(MemoryError, match="2 MiB"):
        ADMMMatrixCompletion().fit(np.ones((512, 512)))


def test_warning_and_progress(capsys):
    with pytest.warns(ConvergenceWarning, match="duality gap") as caught:
        model = ADMMMatrixCompletion(max_iter=2, verbose=1).fit(SMALL)
    assert len(caught) == 1
    assert not model.converged_
    printed = capsys.readouterr()
    assert "alpha" in printed.err
    assert "objective" in printed.out


def test_pipeline_search_names_and_pickle():
    X, ground_truth = make_data((60, 8), 2, 0.75)
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    pipeline = make_pipeline(ADMMMatrixCompletion().set_output(transform="pandas"), Ridge())
    search = GridSearchCV(pipeline, {"admmmatrixcompletion__alpha": [0.1, 1000.0]}, cv=2)
    imputer = search.fit(frame, ground_truth[:, 0]).best_estimator_[0]
    assert imputer.alpha == 0.1
    assert list(imputer.transform(frame)) == list(frame)
    assert b"skadmm." not in pickle.dumps(imputer)


def test_warm_start_with_auto_alpha():
    model = ADMMMatrixCompletion(warm_start=True).fit(SMALL)
    cold_iterations, alpha, objective = model.n_iter_, model.alpha_, model.objective_
    assert model.fit(SMALL).n_iter_ < cold_iterations
    assert model.alpha_ == alpha
    assert model.objective_ == pytest.approx(objective)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_fit_beyond_the_address_space_limit_is_refused():
    script = """
import resource, numpy, skadmm
model, X = skadmm.ADMMMatrixCompletion(), numpy.broadcast_to(1.0, (9000, 9000))
resource.setrlimit(resource.RLIMIT_AS, (5 * 2**30, 5 * 2**30))
model.fit(X)
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=False
    )
    assert (
        "MemoryError: Completing a matrix of shape (9000, 9000) needs about 12," in process.stderr
    )
