"""Convolutional coding, against CVXPY on the explicit matrix of SciPy's convolutions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import (
    choose_option,
    create_generator,
    draw_log_uniform,
    get_seeds,
    warnings_as_errors,
)
from scipy import ndimage, signal, sparse
from sklearn.exceptions import ConvergenceWarning

from skadmm import ADMMConvolutionalCoder
from skadmm.problems.convolution import polish as code_polish

pytestmark = warnings_as_errors


def convolve_maps(maps, filters, boundary):
    pairs = zip(maps, filters, strict=True)
    if boundary == "open":
        return sum(signal.convolve(*pair, "valid", "direct") for pair in pairs).ravel()
    return sum(ndimage.convolve(*pair, mode="wrap") for pair in pairs).ravel()


def build_dictionary(filters, shape, boundary):
    code_shape = np.add(shape, filters.shape[1:]) - 1 if boundary == "open" else shape
    impulses = np.eye(np.prod(code_shape)).reshape(-1, 1, *code_shape)
    return np.array([convolve_maps(c, [taps], boundary) for taps in filters for c in impulses])


def compute_objective(x, code, atoms, alpha):
    return np.sum((x - code @ atoms) ** 2) / 2 + alpha * np.abs(code).sum()


def compute_reference_objective(x, atoms, alpha):
    unit, atom_unit, code = np.abs(x).max() or 1.0, np.abs(atoms).max(), cp.Variable(len(atoms))
    loss = cp.sum_squares(x / unit - code @ sparse.csr_array(atoms / atom_unit)) / 2
    cp.Problem(cp.Minimize(loss * unit * atom_unit / alpha + cp.norm1(code))).solve(cp.CLARABEL)
    return compute_objective(x, code.value * unit / atom_unit, atoms, alpha)


def make_signals(count=3, length=60):
    rng = np.random.default_rng(0)
    return rng.normal(size=(3, 7)), rng.normal(size=(count, length))


@pytest.mark.parametrize("boundary", ["open", "periodic"])
@pytest.mark.parametrize("polish", [True, False])
def test_single_atom(boundary, polish):
    coder = ADMMConvolutionalCoder([[0.6, 0.8]], alpha=1, boundary=boundary, polish=polish)
    codes = coder.transform([[0, 0, 3, 4, 0, 0], [9, 1, 0, 7, 0, 2], [0] * 6])
    assert_allclose(codes[0], 4 * np.eye(7 if boundary == "open" else 6)[3], rtol=1e-5)
    assert not codes[2].any()
    assert_allclose(coder.inverse_transform(codes)[0], [0, 0, 2.4, 3.2, 0, 0], atol=1e-4)


def test_interruptible_polish_reaches_the_same_objective(monkeypatch):
    rng = np.random.default_rng(0)
    coder, X = ADMMConvolutionalCoder(rng.normal(size=(3, 5)), alpha=0.3), rng.normal(size=(1, 80))
    expected = coder.encode(X)
    monkeypatch.setattr(code_polish, "_MAX_CALL_COST", 0)
    actual = coder.encode(X)
    assert actual.history.polished[-1]
    assert_allclose(actual.objectives, expected.objectives, rtol=1e-6)


def test_code_does_not_depend_on_the_batch():
    filters, X = make_signals()
    coder = ADMMConvolutionalCoder(filters, alpha=0.5)
    assert_array_equal(coder.transform(X * [[1e3], [1], [0]])[1], coder.transform(X[[1]])[0])


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_large_images_meet_the_optimality_conditions(boundary):
    """At this size, the rows run on threads and the polish uses conjugate gradients."""
    rng = np.random.default_rng(0)
    filters, X = rng.normal(size=(10, 4, 5)), rng.normal(size=(2, 40 * 45))
    coder = ADMMConvolutionalCoder(filters, alpha=4, image_shape=(40, 45), boundary=boundary)
    codes = coder.set_params(n_jobs=2).fit_transform(X)
    for x, maps in zip(X, codes.reshape(2, 10, *coder.code_shape_), strict=True):
        residual = (x - convolve_maps(maps, filters, boundary)).reshape(40, 45)
        correlations = np.array([
            signal.correlate(residual, taps) if boundary == "open"
            else ndimage.correlate(residual, taps, mode="wrap") for taps in filters
        ])  # fmt: skip
        assert np.abs(correlations).max() <= 4 * 1.002
        assert_allclose(correlations[maps != 0], 4 * np.sign(maps[maps != 0]), rtol=2e-3)


@pytest.mark.parametrize("unit", [1e3, 1e10])
def test_default_alpha_converges_in_large_units(unit):
    """The code then has about one non-zero for each sample, as in basis pursuit."""
    filters, X = make_signals(1, 150)
    filters = ndimage.gaussian_filter1d(filters, 1, mode="constant")
    code = ADMMConvolutionalCoder(filters).transform(unit * X)[0]
    atoms = build_dictionary(filters, (150,), "open")
    reference = compute_reference_objective(unit * X[0], atoms, 0.05)
    assert compute_objective(unit * X[0], code, atoms, 0.05) <= reference * (1 + 1e-6)


def test_filters_of_one_row_wrap_around_an_image():
    rng = np.random.default_rng(0)
    filters, x = rng.normal(size=(4, 1, 5)), rng.normal(size=40)
    coder = ADMMConvolutionalCoder(filters, alpha=1e-4, image_shape=(4, 10), boundary="periodic")
    atoms = build_dictionary(filters, (4, 10), "periodic")
    objective = compute_objective(x, coder.fit_transform([x])[0], atoms, 1e-4)
    assert objective <= compute_reference_objective(x, atoms, 1e-4) * (1 + 1e-6)
    assert coder.history_.polished.sum() == 1


def test_formats_and_reconstruction():
    filters, X = make_signals()
    coder = ADMMConvolutionalCoder(filters, alpha=0.5)
    codes = coder.fit_transform(X)
    assert coder.code_shape_ == (66,)
    assert len(coder.get_feature_names_out()) == codes.shape[1] == 3 * 66
    assert_allclose(coder.score_samples(X), -np.sum((X - coder.predict(X)) ** 2, axis=1))
    assert coder.transform(X.astype(np.float32)).dtype == np.float32
    stored = coder.set_params(sparse_output=True).transform(sparse.csc_array(X))
    assert_array_equal(stored.toarray(), codes)
    assert_allclose(coder.inverse_transform(stored), coder.inverse_transform(codes))


def test_warm_start_and_iteration_limit():
    filters, X = make_signals(1)
    coder = ADMMConvolutionalCoder(filters, alpha=0.5, polish=False, warm_start=True)
    assert coder.fit(X).n_iter_ > 2 * coder.fit(X).n_iter_
    optimum = coder.encode(X).objectives[0]
    assert ADMMConvolutionalCoder(filters, tol=0, max_iter=9).fit(X).n_iter_ == 9
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        stopped = coder.set_params(max_iter=3).encode(X)
    assert stopped.objectives[0] - stopped.dual_gaps[0] <= optimum < stopped.objectives[0]


@pytest.mark.parametrize(
    ("filters", "options", "message"),
    [
        (np.ones(3), {}, r"filters .* shape \(3,\)"),
        ([[1, np.nan]], {}, "filters holds NaN"),
        (np.ones((1, 2, 2)), {}, r"\(1, 2, 2\) are 2-D, but image_shape is None"),
        (np.ones((1, 2)), {"image_shape": (3, 4)}, r"1-D, but image_shape is \(3, 4\)"),
        (np.ones((1, 2, 2)), {"image_shape": (4, 4)}, r"\(4, 4\) has 16 pixels, but X has 12"),
        (np.ones((1, 2, 2)), {"image_shape": 12}, r"'image_shape'.*got 12"),
        (np.ones((1, 13)), {"boundary": "periodic"}, r"\(1, 13\) exceed a signal of shape \(12,\)"),
        (np.ones((1, 2)), {"boundary": "wrap"}, r"'boundary'.*got 'wrap'"),
        (np.ones((1, 2)), {"alpha": 0}, r"'alpha'.*got 0"),
    ],
)
def test_bad_parameters(filters, options, message):
    coder = ADMMConvolutionalCoder(filters, **options)
    for method in coder.fit, coder.transform:
        with pytest.raises(ValueError, match=message):
            method(np.ones((2, 12)))
    assert not hasattr(coder, "components_")


def test_oversized_request_and_wrong_codes():
    coder = ADMMConvolutionalCoder(np.ones((10_000, 1)))
    with pytest.raises(MemoryError, match="1,000,000,000 coefficients each needs 7,629 MiB"):
        coder.transform(np.ones((1, 100_000)))
    with pytest.raises(ValueError, match="5 columns, but there are 8 atoms"):
        ADMMConvolutionalCoder(np.eye(2)).fit(np.eye(3)).inverse_transform(np.ones((1, 5)))


@pytest.mark.parametrize("seed", get_seeds(10))
def test_random_problem(seed):
    rng = create_generator("convolutional coder", seed)
    shape = tuple(choose_option(rng, rng.integers(1, 80, 1), rng.integers(1, 11, 2)).tolist())
    boundary, polish = choose_option(rng, "open", "periodic"), choose_option(rng, True, True, False)
    size = rng.integers(1, np.minimum(shape, 12) + (3 if boundary == "open" else 1))
    filters = rng.normal(size=(rng.integers(1, 5), *size))
    smooth_filters = ndimage.gaussian_filter1d(filters, 1.5, mode="constant")
    filters = choose_option(rng, filters, smooth_filters, np.abs(filters))
    filters[1:2] = filters[0] * choose_option(rng, 0, 1, *[rng.normal(size=size)] * 4)
    filters.T[:] *= draw_log_uniform(rng, 0.1, 10, len(filters)) * draw_log_uniform(rng, 1e-6, 1e6)
    atoms = build_dictionary(filters, shape, boundary)
    x = (rng.normal(size=len(atoms)) * (rng.random(len(atoms)) < 0.05)) @ atoms
    x += np.abs(atoms).max() * choose_option(rng, 1e-3, 0.1, 1) * rng.normal(size=len(x))
    x = (x + choose_option(rng, 0, 0, 5 * x.std())) * draw_log_uniform(rng, 1e-9, 1e9)
    alpha = np.abs(atoms @ x).max() * draw_log_uniform(rng, 1e-6 if polish else 1e-3, 1.5)
    options = {"alpha": alpha, "image_shape": shape, "boundary": boundary, "polish": polish}
    coder = ADMMConvolutionalCoder(filters, **options)
    result = coder.encode([x])

    objective = compute_objective(x, result.codes[0], atoms, alpha)
    assert result.objectives[0] == pytest.approx(objective, rel=1e-9)
    assert result.dual_gaps[0] <= 1e-6 * objective
    reference = compute_reference_objective(x, atoms, alpha)
    assert objective - result.dual_gaps[0] <= reference * (1 + 1e-9)
    expected = result.codes @ atoms
    assert_allclose(coder.inverse_transform(result.codes), expected, atol=1e-10 * np.abs(x).max())
