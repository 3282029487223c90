"""The sparse coder against LARS and its optimality conditions."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_correlated
from scipy import sparse
from scipy.optimize import linprog
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.decomposition import sparse_encode
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from skadmm import ADMMSparseCoder
from skadmm.linalg import threads
from skadmm.problems import batched_lasso

SIGNALS, ATOMS = make_correlated(60, 20, 0.9, seed=1)[0], make_correlated(50, 20, 0.9)[0]


def compute_objectives(codes, signals=SIGNALS, atoms=ATOMS, alpha=0.05):
    return ((signals - codes @ atoms) ** 2).sum(axis=1) / 2 + alpha * np.abs(codes).sum(axis=1)


@pytest.mark.parametrize("dtype", [int, np.float32, float])
@pytest.mark.parametrize("order", "CF")
def test_identity_dictionary(dtype, order):
    coder = ADMMSparseCoder(np.eye(3, dtype=dtype, order=order), alpha=1)
    assert_allclose(coder.transform([[3, -0.5, -2], [0, 0, 0]]), [[2, 0, -1], [0, 0, 0]])


@pytest.mark.parametrize("n_atoms", [8, 50])
@pytest.mark.parametrize("rho", [1e-6, "auto", 1e6])
def test_codes_equal_those_of_lars(n_atoms, rho):
    atoms = ATOMS[:n_atoms] * np.geomspace(0.1, 10, n_atoms)[:, None]
    codes = ADMMSparseCoder(atoms, alpha=0.05, rho=rho).transform(SIGNALS)
    assert_allclose(codes, sparse_encode(SIGNALS, atoms, alpha=0.05), atol=1e-7)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("alpha", [0, 0.05])
def test_optimality_with_repeated_and_zero_atoms(positive, alpha):
    atoms = np.vstack([ATOMS, ATOMS[:20], np.zeros(20)])
    codes = ADMMSparseCoder(atoms, alpha=alpha, positive=positive).transform(SIGNALS)
    correlations = (SIGNALS - codes @ atoms) @ atoms.T
    assert_allclose(correlations[codes != 0], alpha * np.sign(codes[codes != 0]), atol=1e-8)
    assert (correlations if positive else np.abs(correlations)).max() <= alpha + 1e-8
    assert not (positive and codes.min() < 0)


def test_polish_removes_the_rounding_error_of_a_large_start():
    # Opposite atoms cancel, so a non-negative code can be huge and still fit.
    atoms = np.vstack([ATOMS[:10], -ATOMS[:10]]) / np.tile(norm(ATOMS[:10], axis=1), 2)[:, None]
    coder = ADMMSparseCoder(atoms, alpha=0.05, positive=True)
    codes = coder.encode(SIGNALS, init=np.full((60, 20), 1e6)).codes
    correlations = (SIGNALS - codes @ atoms) @ atoms.T
    assert_allclose(correlations[codes > 0], 0.05, rtol=0, atol=1e-12)
    assert correlations.max() <= 0.05 + 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_gap_bounds_the_error_for_nearly_parallel_atoms(seed):
    rng = np.random.default_rng(seed)
    atoms = rng.normal(size=10) + 1e-4 * rng.normal(size=(60, 10))
    signals = 20 * rng.normal(size=(8, 10))
    result = ADMMSparseCoder(atoms, alpha=1e-6).encode(signals)
    # The lasso has about the signs of the basis pursuit, and any code bounds the optimum.
    for signal, objective, gap in zip(signals, result.objectives, result.dual_gaps, strict=True):
        parts = linprog(np.ones(120), A_eq=np.vstack([atoms, -atoms]).T, b_eq=signal).x
        support = np.flatnonzero(code := parts[:60] - parts[60:])
        residual = np.linalg.lstsq(atoms[support], 1e-6 * np.sign(code[support]))[0]
        code[support] = np.linalg.lstsq(atoms[support].T, signal - residual)[0]
        assert objective - gap <= compute_objectives(code[None], signal, atoms, 1e-6) * (1 + 1e-9)


@pytest.mark.parametrize("rho", [1e-6, "auto", 1e6])
def test_admm_without_polish(rho):
    exact = compute_objectives(ADMMSparseCoder(ATOMS, alpha=1).transform(SIGNALS), alpha=1)
    codes = ADMMSparseCoder(ATOMS, alpha=1, rho=rho, polish=False).transform(SIGNALS)
    assert_allclose(compute_objectives(codes, alpha=1), exact, rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_scale_equivariance(scale):
    codes = ADMMSparseCoder(ATOMS, alpha=0.05 * scale).transform(scale * SIGNALS)
    assert_allclose(codes / scale, ADMMSparseCoder(ATOMS, alpha=0.05).transform(SIGNALS), atol=1e-8)


@pytest.mark.parametrize("polish", [True, False])
def test_a_row_does_not_depend_on_the_others(polish):
    coder = ADMMSparseCoder(ATOMS, alpha=1, polish=polish)
    batch = coder.encode(np.vstack([SIGNALS[:5], 100 * SIGNALS[5:9]]))
    for row in range(5):
        single = coder.encode(SIGNALS[[row]])
        assert_allclose(single.codes[0], batch.codes[row], atol=1e-9)
        assert single.n_iters[0] == batch.n_iters[row]


def test_threads_and_sparse_output():
    signals = make_correlated(3000, 20, seed=2)[0]
    codes = ADMMSparseCoder(ATOMS, alpha=2, n_jobs=2, sparse_output=True).transform(signals)
    assert codes.format == "csr"
    assert_allclose(
        codes.toarray(), ADMMSparseCoder(ATOMS, alpha=2, n_jobs=1).transform(signals), atol=1e-10
    )


@pytest.mark.parametrize("function_name", ["iterate_batch", "polish_batch"])
def test_ctrl_c_cancels_the_batch_of_another_thread(monkeypatch, function_name):
    function, outcomes = getattr(batched_lasso, function_name), []
    has_started = threading.Event()

    def run_after_interrupt(*arguments):
        if threading.current_thread() is threading.main_thread():
            assert has_started.wait(60)
            raise KeyboardInterrupt
        has_started.set()
        while not threads._region_errors.get():
            has_started.wait(0)
        try:
            outcomes.append(function(*arguments))
        except CancelledError:
            outcomes.append("cancelled")
            raise

    monkeypatch.setattr(batched_lasso, function_name, run_after_interrupt)
    rng = np.random.default_rng(0)
    coder = ADMMSparseCoder(rng.normal(size=(1000, 300)), alpha=0.01, n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        coder.transform(rng.normal(size=(120, 300)))
    assert outcomes == ["cancelled"]


@pytest.mark.parametrize("polish", [True, False])
def test_history_and_verbose_describe_the_slowest_row(capsys, polish):
    coder = ADMMSparseCoder(ATOMS, alpha=1, polish=polish, verbose=1)
    result = coder.encode(SIGNALS)
    slowest = result.n_iters.argmax()
    assert result.history.iteration[-1] == result.n_iters[slowest]
    assert result.history.dual_gap[-1] == result.dual_gaps[slowest]
    assert capsys.readouterr().out.endswith(f"gap {result.dual_gaps[slowest]:.2e}  converged\n")


def test_warm_start():
    coder = ADMMSparseCoder(ATOMS, alpha=1, polish=False)
    exact = ADMMSparseCoder(ATOMS, alpha=1, sparse_output=True).transform(SIGNALS)
    cold, warm = coder.encode(SIGNALS), coder.encode(SIGNALS, init=exact)
    assert warm.n_iters.max() < cold.n_iters.min()
    assert_allclose(warm.objectives, compute_objectives(exact.toarray(), alpha=1))
    assert_allclose(coder.encode(SIGNALS, init=np.full(exact.shape, 1e12)).codes, cold.codes)
    with pytest.raises(ValueError, match="init has shape"):
        coder.encode(SIGNALS, init=exact[:3])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_reconstruction_and_scores(container):
    coder, signals = ADMMSparseCoder(ATOMS, alpha=1).fit(SIGNALS), container(SIGNALS)
    state = dict(vars(coder))
    reconstruction = coder.transform(signals) @ ATOMS
    assert_allclose(coder.predict(signals), reconstruction)
    assert_allclose(coder.score_samples(signals), -((SIGNALS - reconstruction) ** 2).sum(axis=1))
    assert coder.score(signals) == pytest.approx(coder.score_samples(signals).mean())
    assert all(value is state[name] for name, value in vars(coder).items())


def test_default_atoms_are_learnt():
    X = load_digits().data
    train, test = X[:1200:2], X[1:1200:2]
    coder = ADMMSparseCoder().fit(train)
    assert coder.components_.shape == (60, 64)
    assert np.abs(normalize(train) @ coder.components_.T).max() < 0.995
    train_count, test_count = ((coder.transform(rows) != 0).sum(axis=1) for rows in (train, test))
    assert train_count.mean() == pytest.approx(test_count.mean(), rel=0.15)
    assert -coder.score(test) < 0.2 * test.var(axis=0).sum()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("atom_scale", [1e-4, 1e4])
def test_auto_alpha_follows_the_norms_of_rows_and_atoms(container, atom_scale):
    atoms, signals = normalize(ATOMS), normalize(SIGNALS)
    scales = np.r_[0, np.geomspace(1e-6, 1e6, 59)][:, None]
    expected = sparse_encode(signals, atoms, alpha=0.05)
    result = ADMMSparseCoder(atom_scale * atoms).encode(container(scales * signals))
    assert_allclose(atom_scale * result.codes[1:] / scales[1:], expected[1:], atol=1e-7)
    assert not result.codes[0].any()
    assert_allclose(
        result.objectives, scales[:, 0] ** 2 * compute_objectives(expected, signals, atoms)
    )


@pytest.mark.parametrize("alpha", ["auto", 1])
def test_warm_start_parameter_resumes_from_the_previous_codes(alpha):
    coder = ADMMSparseCoder(ATOMS, alpha=alpha, polish=False, warm_start=True)
    codes, cold_iterations = coder.fit_transform(SIGNALS), coder.n_iter_
    assert_allclose(coder.fit_transform(SIGNALS), codes, atol=1e-2)
    assert coder.n_iter_ < cold_iterations
    assert coder.fit_transform(SIGNALS[:3]).shape == (3, 50)


def test_warm_start_parameter_resumes_from_the_previous_atoms():
    coder = ADMMSparseCoder(n_components=4, warm_start=True).fit(SIGNALS)
    coder.components_ = previous = -coder.components_[::-1]
    assert np.vecdot(coder.fit(SIGNALS).components_, previous).min() > 0.9


@pytest.mark.parametrize("alpha", ["auto", 1])
@pytest.mark.parametrize(
    ("interface", "expected"), [("sparray", sparse.csr_array), ("spmatrix", sparse.csr_matrix)]
)
def test_sparse_interface(interface, expected, alpha):
    coder = ADMMSparseCoder(ATOMS, alpha=alpha, sparse_output=True)
    with config_context(sparse_interface=interface):
        codes = coder.transform(SIGNALS.astype(np.float32))
    assert type(codes) is expected
    assert codes.dtype == np.float32


@pytest.mark.parametrize("sparse_output", [False, True])
@pytest.mark.parametrize("atoms", [[[1, 0], [1, 1e-3]], 1e-50 * np.eye(2), 1e50 * np.eye(2)])
def test_codes_stay_float64_where_float32_would_change_the_objective(atoms, sparse_output):
    atoms, X = np.array(atoms), np.float32([[0.3, 0.7]])
    coder = ADMMSparseCoder(atoms, alpha=1e-11 * atoms.max(), sparse_output=sparse_output)
    assert_allclose(coder.predict(X), X, atol=1e-6)
    assert coder.transform(X).dtype == np.float64


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
def test_dictionary_columns_are_matched_by_label(make_frame):
    X = make_frame({f"x{j}": SIGNALS[:, j] for j in range(20)})
    dictionary = make_frame({f"x{j}": ATOMS[:, j] for j in reversed(range(20))})
    expected = ADMMSparseCoder(ATOMS).transform(SIGNALS)
    for coder in ADMMSparseCoder(dictionary), ADMMSparseCoder(dictionary).fit(X):
        assert_allclose(coder.transform(X), expected, atol=1e-9)
        assert_allclose(coder.predict(X), expected @ ATOMS, atol=1e-9)
    with pytest.raises(ValueError, match=r"dictionary.*'other'"):
        ADMMSparseCoder(pd.DataFrame([[1, 2]], columns=["x0", "other"])).fit(X[["x0", "x1"]])


def test_codes_are_matched_by_label():
    coder = ADMMSparseCoder(ATOMS, alpha=1, polish=False).set_output(transform="pandas")
    X = pd.DataFrame(SIGNALS)
    codes = coder.fit_transform(X)
    shuffled = codes.iloc[::-1, ::-1]
    assert_allclose(coder.inverse_transform(shuffled), codes.to_numpy()[::-1] @ ATOMS)
    assert_array_equal(coder.encode(X, shuffled).n_iters, coder.encode(X, codes).n_iters)
    coder = ADMMSparseCoder(pd.DataFrame(np.eye(2), index=["a", "b"]))
    assert_allclose(coder.inverse_transform(pd.DataFrame({"b": [2], "a": [1]})), [[1, 2]])


@pytest.mark.parametrize(
    "matrix",
    [
        np.eye(2, dtype=int).astype("timedelta64[s]"),
        np.eye(2).astype(str),
        pd.DataFrame(np.eye(2, dtype=int).astype("datetime64[s]")),
        pl.DataFrame({"a": ["1", "0"], "b": ["0", "1"]}),
        np.ma.masked_equal(np.eye(2), 0),
    ],
)
def test_non_numeric_dictionary_and_init_are_refused(matrix):
    with pytest.raises(ValueError, match=r"dictionary.*(numeric|masked)"):
        ADMMSparseCoder(matrix).transform(np.eye(2))
    with pytest.raises(ValueError, match=r"init.*(numeric|masked)"):
        ADMMSparseCoder(np.eye(2)).encode(np.eye(2), init=matrix)


def test_errors_and_single_warning():
    with pytest.raises(ValueError, match="transpose"):
        ADMMSparseCoder(ATOMS.T).fit(SIGNALS)
    with pytest.raises(ValueError, match="dictionary contains NaN"):
        ADMMSparseCoder(ATOMS * np.nan).fit(SIGNALS)
    with config_context(working_memory=1), pytest.raises(MemoryError, match=r"MiB.*n_components"):
        ADMMSparseCoder().fit(sparse.eye_array(1000))
    with pytest.warns(ConvergenceWarning, match="60 of 60") as record:
        ADMMSparseCoder(ATOMS, max_iter=1, polish=False).fit_transform(SIGNALS)
    assert len(record) == 1


def test_a_dictionary_too_large_for_its_gram_matrix():
    atoms = make_correlated(400, 20, 0.9)[0]
    expected = ADMMSparseCoder(atoms, alpha=1).encode(SIGNALS[:5])
    with config_context(working_memory=1):
        result = ADMMSparseCoder(atoms, alpha=1).encode(SIGNALS[:5], init=expected.codes / 2)
    assert_allclose(result.codes, expected.codes, atol=1e-9)
    assert_allclose(result.objectives, expected.objectives)
