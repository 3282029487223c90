"""Dictionary learning, checked against known atoms and CVXPY."""

import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks

from skadmm import ADMMDictionaryLearning, Encoding


def make_data(n_samples, n_features, n_atoms, per_row=3):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(n_atoms, n_features))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    support = rng.random((n_samples, n_atoms)).argsort(axis=1) < per_row
    X = (support * rng.normal(size=support.shape)) @ atoms
    return X + 0.01 * rng.normal(size=X.shape), atoms


def get_worst_cosine(model, atoms):
    return np.abs(atoms @ model.components_.T).max(axis=1).min()


def fit_model(X, n_components=6, **options):
    return ADMMDictionaryLearning(n_components, **{"alpha": 0.2, "random_state": 0} | options).fit(
        X
    )


SMALL, _ = make_data(40, 5, 6, per_row=2)


@parametrize_with_checks([ADMMDictionaryLearning()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options", [{}, {"random_state": 1}, {"batch_size": 256}, {"polish": False}]
)
def test_recovers_true_atoms(options):
    X, atoms = make_data(1500, 20, 40)
    assert get_worst_cosine(fit_model(X, 40, **options), atoms) > 0.99


def test_partial_fit_recovers_true_atoms_across_a_pickle():
    X, atoms = make_data(20_000, 20, 30)
    model = ADMMDictionaryLearning(30, alpha=0.2, random_state=0)
    for chunk in np.split(X, 100):
        model = pickle.loads(pickle.dumps(model.partial_fit(chunk)))
    matches = np.abs(atoms @ model.components_.T).max(axis=1)
    assert (matches > 0.98).sum() >= 29  # one pass makes no attempt to leave a local minimum
    assert b"skadmm." not in pickle.dumps(model)
    with pytest.raises(ValueError, match="Call fit"):
        model.set_params(n_components=5).partial_fit(X)


@pytest.mark.parametrize("positive_code", [False, True])
@pytest.mark.parametrize("positive_dict", [False, True])
def test_neither_factor_can_be_improved(positive_code, positive_dict):
    model = fit_model(SMALL, positive_code=positive_code, positive_dict=positive_dict, tol=1e-9)
    codes, atoms = model.transform(SMALL), model.components_
    assert_allclose(model.inverse_transform(codes), codes @ atoms)

    def compute_objective(C, D):
        return cp.sum_squares(SMALL - C @ D) / 2 + 0.2 * cp.sum(cp.abs(C))

    C = cp.Variable(codes.shape, nonneg=positive_code)
    cp.Problem(cp.Minimize(compute_objective(C, atoms))).solve(cp.CLARABEL)
    assert_allclose(codes, C.value, atol=1e-3)
    D = cp.Variable(atoms.shape, nonneg=positive_dict)
    best = cp.Problem(cp.Minimize(compute_objective(codes, D)), [cp.norm(D, axis=1) <= 1]).solve(
        cp.CLARABEL
    )
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert np.linalg.norm(atoms, axis=1).max() <= 1 + 1e-12
    assert atoms.min() >= 0 or not positive_dict
    assert (np.diff(model.history_.objective) <= 1e-9 * best).all()


@pytest.mark.parametrize("batch_size", [None, 50])
def test_unused_atoms_are_replaced(batch_size):
    X = np.eye(4)[[0] * 194 + [1, 2, 3] * 2]  # nearly every initial atom is the same
    assert get_worst_cosine(fit_model(X, 4, batch_size=batch_size), np.eye(4)) > 0.999


@pytest.mark.parametrize("batch_size", [None, 16])
def test_random_state(batch_size):
    first, repeated, other = (
        fit_model(SMALL, batch_size=batch_size, random_state=i) for i in (0, 0, 1)
    )
    assert_array_equal(first.components_, repeated.components_)
    assert not np.allclose(first.components_, other.components_)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scale_equivariance(scale):
    unscaled, scaled = fit_model(SMALL), fit_model(scale * SMALL, alpha=0.2 * scale)
    assert scaled.n_iter_ == unscaled.n_iter_
    assert_allclose(scaled.components_, unscaled.components_, atol=1e-6)


@pytest.mark.parametrize("rho", [1e-6, 1e6])
def test_rho_does_not_change_the_optimum(rho):
    assert fit_model(SMALL, rho=rho).objective_ == pytest.approx(
        fit_model(SMALL).objective_, rel=1e-2
    )


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize(
    "convert", [sparse.coo_array, sparse.csc_matrix, np.asfortranarray, np.int8, np.float32]
)
def test_input_formats(convert, batch_size):
    X = (20 * SMALL).round()
    options = {"alpha": 4.0, "batch_size": batch_size, "tol": 0, "max_iter": 5}
    assert_allclose(
        fit_model(convert(X), **options).components_, fit_model(X, **options).components_, atol=1e-6
    )


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (np.zeros((5, 3)), {}),
        (SMALL[:2], {}),
        (SMALL, {"alpha": 1e3}),
        (SMALL, {"alpha": 0}),
        (-np.abs(SMALL), {"positive_dict": True, "positive_code": True}),
    ],
)
def test_degenerate_data_gives_usable_atoms(X, options):
    model = fit_model(X, **options)
    assert model.converged_
    assert model.components_.shape == (6, X.shape[1])
    assert 0 < np.linalg.norm(model.components_, axis=1).min() <= 1 + 1e-12


def test_warm_start():
    model = fit_model(SMALL, warm_start=True)
    cold_sweeps, cold_objective = model.n_iter_, model.objective_
    assert model.fit(SMALL).n_iter_ < cold_sweeps
    assert model.objective_ <= cold_objective
    assert_array_equal(model.fit(SMALL[:, :3]).components_, fit_model(SMALL[:, :3]).components_)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"batch_size": 0}, SMALL, "'batch_size' parameter"),
        ({"positive_dict": "no"}, SMALL, "'positive_dict' parameter"),
        ({}, [[1, np.nan]], "NaN"),
        ({}, sparse.eye(50_000), "10,000 atoms.*MiB.*n_components"),
    ],
)
def test_invalid_input(options, X, message):
    model = ADMMDictionaryLearning(**options)
    with pytest.raises((ValueError, MemoryError), match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.transform(SMALL)


def test_warning_and_progress(capsys):
    with pytest.warns(ConvergenceWarning, match="at least 4") as caught:
        model = fit_model(SMALL, max_iter=1, verbose=1)
    assert len(caught) == 1
    assert "row" in capsys.readouterr().err
    assert model.encode(SMALL).converged.all()  # max_iter does not limit the coder


def test_pipeline_search_and_names():
    X = pd.DataFrame(SMALL, columns=list("abcde"))
    learner = ADMMDictionaryLearning(6, random_state=0).set_output(transform="pandas")
    grid = {"admmdictionarylearning__alpha": [0.1, 100.0]}
    search = GridSearchCV(make_pipeline(learner, Ridge()), grid, cv=2).fit(X, SMALL[:, 0])
    assert search.best_estimator_[0].alpha == 0.1
    assert search.best_estimator_[0].transform(X).columns[-1] == "admmdictionarylearning5"


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_auto_alpha_recovers_true_atoms_at_any_scale(scale, container):
    X, atoms = make_data(600, 20, 20)
    model = fit_model(container(scale * X), 20, alpha="auto")
    assert get_worst_cosine(model, atoms) > 0.99
    assert model.alpha_ == pytest.approx(0.1 * scale * np.sqrt(3), rel=0.2)


def test_default_alpha_codes_normalised_rows():
    X = normalize(load_digits().data)
    model = ADMMDictionaryLearning(16, random_state=0).fit(X[::4])
    assert model.transform(X).any(axis=1).all()
    assert -model.score(X[1::4]) < 0.4 * X.var(axis=0).sum()


def test_partial_fit_keeps_the_first_auto_alpha():
    model = ADMMDictionaryLearning(random_state=0).partial_fit(SMALL)
    alpha = model.alpha_
    assert model.partial_fit(2 * SMALL).alpha_ == alpha
    assert model.fit(2 * SMALL).alpha_ == pytest.approx(2 * alpha)


@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 1e4}, {"alpha": 0}, {"max_iter": 1, "tol": 0}, {"positive_code": True}],
)
def test_atoms_are_not_training_rows(options):
    X = load_digits().data[:60]
    model = ADMMDictionaryLearning(random_state=0, **options).fit(X)
    assert model.components_.shape == (12, 64)
    assert np.abs(normalize(X) @ normalize(model.components_).T).max() < 0.995


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_released_pickles_of_encodings_and_partial_fits(version):
    path = Path(__file__).parents[1] / "pickles" / "coding" / f"{version}.pickle"
    stored = pickle.loads(path.read_bytes())
    X, model, encoding = stored["X"], stored["learner"], stored["encoding"]
    assert type(encoding) is Encoding
    assert_allclose(model.transform(X), encoding.codes, atol=1e-6)
    assert_allclose(model.partial_fit(X).components_, stored["next_atoms"], atol=1e-2)
    assert clone(model).fit(X).alpha_ == 0.2
    assert b"skadmm." not in pickle.dumps([model, encoding])
