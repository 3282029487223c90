"""Total-variation denoising, deblurring, inpainting and MRI, against known solutions."""

import pickle
import pickletools
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import to_kspace
from scipy import fft, ndimage, sparse
from scipy.sparse.linalg import LinearOperator
from sklearn.base import clone
from sklearn.datasets import load_sample_image
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from skadmm.restoration import (
    ADMMTVDenoiser,
    deblur_tv,
    denoise_tv,
    inpaint_tv,
    reconstruct_mri,
    reconstruct_tv,
)

MOTION_PSF = np.array([[4, 1, 0, 0], [0, 3, 0, 0], [0, 0, 1, 1]]) / 10  # asymmetric, of even width


def make_blocks(shape, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    shapes = ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0
    return shapes + noise * rng.normal(size=shape)


def add_noise(image, noise):
    return image + noise * np.random.default_rng(1).normal(size=image.shape)


def compute_rms(difference):
    return np.sqrt(np.mean(np.abs(difference) ** 2))


@pytest.fixture(scope="module")
def photo():
    return load_sample_image("china.jpg")[40:136, 120:232].mean(axis=2) / 255


def test_inpainting_ignores_masked_values():
    f, mask = make_blocks((3, 8, 9)), np.random.default_rng(2).random((8, 9)) < 0.4
    actual, expected = (
        inpaint_tv(np.where(mask, v, f), mask, 0.05, channel_axis=0) for v in (np.nan, 1e30)
    )
    assert_array_equal(actual, expected)


def test_constant_solution_threshold_scales_with_psf_norm():
    f, psf = make_blocks((30,)), [1000, -999]
    result = deblur_tv(f, psf, 200, boundary="periodic", full_output=True)
    residual, jumps = (
        ndimage.convolve(result.values, psf, mode="wrap") - f,
        np.diff(result.values, append=result.values[0]),
    )
    assert result.objective == pytest.approx(residual @ residual / 2 + 200 * abs(jumps).sum())


@pytest.mark.parametrize("psf", [MOTION_PSF, MOTION_PSF.T, np.eye(1, 5, 4), np.eye(1, 2)])
def test_deblurring_inverts_ndimage_convolve(psf):
    ground_truth = make_blocks((24, 25), noise=0)
    restored = deblur_tv(ndimage.convolve(ground_truth, psf), psf, 1e-3)
    assert (
        compute_rms((restored - ground_truth)[3:-3, 3:-3]) < 0.03
    )  # a shift of one pixel gives over 0.2


def test_open_boundary_avoids_ringing(photo):
    psf = np.diag(np.arange(1, 8)) / 28
    ground_truth, blurred = (
        photo[6:-6, 6:-6],
        add_noise(ndimage.convolve(photo, psf)[6:-6, 6:-6], 0.003),
    )
    is_border = np.pad(np.zeros(np.subtract(ground_truth.shape, 10), bool), 5, constant_values=True)
    restored, wrapped = (deblur_tv(blurred, psf, boundary=b) for b in ("open", "periodic"))
    assert compute_rms(restored - ground_truth) < 0.4 * compute_rms(blurred - ground_truth)
    assert compute_rms((restored - ground_truth)[is_border]) < compute_rms(
        (blurred - ground_truth)[is_border]
    )
    assert compute_rms((restored - ground_truth)[is_border]) < 0.3 * compute_rms(
        (wrapped - ground_truth)[is_border]
    )


def test_full_sampling_shrinks_each_wavelet_coefficient():
    pywt = pytest.importorskip("pywt")
    image = make_blocks((32, 64)) * np.exp(0.7j)
    bands = pywt.wavedecn(image, "sym4", "periodization", level=2)
    coefficients, layout = pywt.coeffs_to_array(bands)
    shrunk = pywt.array_to_coeffs(pywt.threshold(coefficients, 0.1), layout)
    actual = reconstruct_mri(to_kspace(image), np.ones((32, 64)), 0.1, wavelet="sym4", tol=1e-11)
    assert_allclose(actual, pywt.waverecn(shrunk, "sym4", "periodization"), atol=1e-4)


def test_mri_beats_zero_filling_at_a_fifth_of_the_samples():
    rows, columns = np.mgrid[-32:32, -32:32]
    phantom = (np.hypot(rows, 1.3 * columns) < 28) - 0.6 * (np.hypot(rows - 8, columns) < 10)
    score = np.random.default_rng(0).random((64, 64)) * (rows**2 + columns**2)
    mask = score < np.quantile(score, 0.2)
    kspace = (mask * add_noise(to_kspace(phantom), 0.01)).astype(np.complex64)
    zero_filled = fft.fftshift(fft.ifftn(fft.ifftshift(kspace), norm="ortho"))
    image = reconstruct_mri(kspace, mask)
    assert image.dtype == np.complex64
    assert compute_rms(image - phantom) < 0.2 * compute_rms(zero_filled - phantom)


def test_wavelet_errors_name_the_cause(monkeypatch):
    pytest.importorskip("pywt")
    ones = np.ones((8, 8))
    with pytest.raises(ValueError, match="orthogonal wavelet"):
        reconstruct_mri(ones, ones, wavelet="bior2.2")
    monkeypatch.setitem(sys.modules, "pywt", None)
    with pytest.raises(ImportError, match=r"skadmm\[wavelets\]"):
        reconstruct_mri(ones, ones, wavelet="db4")


def test_step_signal_matches_closed_form():
    step, shrunk = np.repeat([0, 1], 50), np.repeat([0.1, 0.9], 50)
    assert_allclose(denoise_tv(step, 5), shrunk, atol=1e-13)
    assert len(np.unique(denoise_tv(step[None], 5))) == 2
    decreasing = np.tile(200 - 150 * step, (6, 1)).astype(np.uint8)
    assert_allclose(denoise_tv(decreasing, 750, tol=1e-10)[3], 200 - 150 * shrunk, atol=1e-3)


MASK = np.random.default_rng(3).random((16, 18)) < 0.3
CALLS = {
    "denoise": denoise_tv,
    "inpaint": lambda f, *args, **kw: inpaint_tv(f, MASK, *args, **kw),
    "open": lambda f, *args, **kw: deblur_tv(f, MOTION_PSF, *args, **kw),
    "periodic": lambda f, *args, **kw: deblur_tv(f, MOTION_PSF, *args, boundary="periodic", **kw),
    "mri": lambda f, *args, **kw: reconstruct_mri(to_kspace(f), ~MASK, *args, **kw),
}
parametrize_functions = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@parametrize_functions
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_result_is_scale_equivariant(call, scale):
    baseline, scaled = (call(s * make_blocks((16, 18)), full_output=True) for s in (1, scale))
    assert scaled.n_iter == baseline.n_iter
    assert scaled.weight / scale == pytest.approx(baseline.weight)
    assert_allclose(scaled.values / scale, baseline.values, atol=1e-6)
    assert scaled.history.objective[-1] / scale**2 == pytest.approx(baseline.objective)


@parametrize_functions
@pytest.mark.parametrize("options", [{"rho": 1e-6}, {"rho": 1e6}, {"tol": 1e-7}])
def test_solver_options_preserve_the_optimum(call, options):
    baseline, other = (
        call(make_blocks((16, 18)), 0.05, full_output=True, **o) for o in ({}, options)
    )
    assert other.objective == pytest.approx(baseline.objective, rel=1e-4)
    assert other.dual_gap <= options.get("tol", 1e-4) * other.objective


@parametrize_functions
@pytest.mark.parametrize("rho", [1e-300, 1e300])
def test_rho_outside_float32_range_is_clipped(call, rho):
    baseline, other = (
        call(make_blocks((16, 18)), 0.05, full_output=True, rho=r) for r in ("auto", rho)
    )
    assert other.objective == pytest.approx(baseline.objective, rel=1e-4)


@parametrize_functions
def test_unconverged_run_warns_and_has_a_valid_gap(call):
    f = make_blocks((16, 18))
    with pytest.warns(ConvergenceWarning, match="duality gap") as records:
        truncated = call(f, 0.1, max_iter=3, full_output=True)
    assert [warning.filename for warning in records] == [__file__]
    assert not truncated.converged
    assert truncated.objective - truncated.dual_gap <= call(f, 0.1, full_output=True).objective
    assert call(f, 0.1, tol=0, max_iter=37, full_output=True).n_iter == 37


def test_zero_tol_reports_an_exact_solution_as_converged():
    truncated, completed = (
        denoise_tv(np.eye(3), 0.05, tol=0, max_iter=n, full_output=True) for n in (3, 3000)
    )
    assert (truncated.converged, completed.converged, completed.n_iter) == (False, True, 3000)


@parametrize_functions
def test_constant_images_and_extreme_weights(call):
    assert_allclose(call(np.full((16, 18), 0.1)), call(np.full((16, 18), 0.1), 1.0), atol=1e-6)
    for weight in 1e4, 1e30:  # any non-constant result would exceed tol
        flat = call(make_blocks((16, 18)), weight, full_output=True)
        assert np.ptp(flat.values.real) == np.ptp(flat.values.imag) == 0
    moderate = call(make_blocks((16, 18)), 20, full_output=True)
    assert flat.objective == pytest.approx(moderate.objective, rel=1e-4)
    assert_allclose(flat.values, moderate.values, atol=1e-2)
    assert call(np.zeros((16, 18)), full_output=True).objective == 0


@parametrize_functions
def test_read_only_float32_input_gives_float32(call):
    f = make_blocks((16, 18)).astype(np.float32)
    f.flags.writeable = False
    assert call(f, 0.05).real.dtype == np.float32


def test_zero_weight_returns_a_copy():
    f = make_blocks((5, 6))
    assert_array_equal(denoise_tv(f, 0), f)
    assert not np.shares_memory(denoise_tv(f, 0), f)
    assert_allclose(denoise_tv(f, 1e-12), f, atol=1e-10)
    assert denoise_tv([[3]], 1.0) == 3


def test_result_is_independent_of_input_format():
    f = (40 * make_blocks((9, 10)) + 100).round()
    formats = [np.asfortranarray(f), f.astype(np.uint8), f.astype(">f8"), f.astype(np.float16)]
    for image in [*formats, f.tolist(), pd.DataFrame(f).astype("Int64"), np.ma.array(f)]:
        assert_allclose(denoise_tv(image, 5), denoise_tv(f, 5), rtol=1e-6)
    assert_allclose(denoise_tv(f + 1e9, 5) - 1e9, denoise_tv(f, 5), atol=1e-3)
    colour = make_blocks((3, 7, 8))
    last = denoise_tv(np.moveaxis(colour, 0, -1), 0.2, channel_axis=-1)
    assert_allclose(np.moveaxis(last, -1, 0), denoise_tv(colour, 0.2, channel_axis=0), atol=1e-6)
    assert_allclose(inpaint_tv(f, np.zeros(f.shape), 5), denoise_tv(f, 5), atol=0.1)


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.3])
def test_default_weight_is_near_optimal(photo, noise):
    f = add_noise(photo, noise)
    min_error = min(
        compute_rms(denoise_tv(f, noise * ratio) - photo) for ratio in np.geomspace(0.1, 2, 9)
    )
    assert compute_rms(denoise_tv(f) - photo) < 1.1 * min_error


NONUNIFORM_NOISE = {
    "poisson": lambda rng, u: rng.poisson(30 * u) / 30 - u,
    "ramp": lambda rng, u: 0.3 * np.linspace(0, 1, u.shape[1]) ** 2 * rng.normal(size=u.shape),
    "impulse": lambda rng, u: (rng.random(u.shape) < 0.08) * (rng.integers(0, 2, u.shape) - u),
}


@pytest.mark.parametrize("noise", NONUNIFORM_NOISE)
@pytest.mark.parametrize("task", ["denoise", "inpaint", "deblur"])
def test_default_weight_is_near_optimal_in_nonuniform_noise(task, noise):
    rng, psf = np.random.default_rng(5), np.ones((3, 3)) / 9
    clean = load_sample_image("flower.jpg")[60:124, 150:214].mean(axis=2) / 255
    mask = rng.random(clean.shape) < 0.2
    function, arguments, f = {
        "denoise": (denoise_tv, (), clean),
        "inpaint": (inpaint_tv, (mask,), clean),
        "deblur": (deblur_tv, (psf,), ndimage.convolve(clean, psf)),
    }[task]
    f = f + NONUNIFORM_NOISE[noise](rng, f)
    default_error, *errors = (
        compute_rms(function(f, *arguments, weight, tol=1e-2) - clean)
        for weight in (None, *np.geomspace(0.01, 0.32, 6))
    )
    assert default_error < 1.5 * min(errors)


@pytest.mark.parametrize("psf", [None, np.ones((3, 3)) / 9], ids=["denoise", "deblur"])
@pytest.mark.parametrize(
    ("noise", "level"), [("impulse", 0.05), ("impulse", 0.4), ("poisson", 0.5), ("poisson", 100)]
)
def test_default_weight_suits_the_noise_model_in_any_units(photo, noise, level, psf):
    rng, clean = np.random.default_rng(6), photo[:64, :64]
    f = clean if psf is None else ndimage.convolve(clean, psf)
    if noise == "poisson":
        f = rng.poisson(level * f) / level
    else:
        f = np.where(rng.random(f.shape) < level, rng.integers(0, 2, f.shape), f)
    function, arguments = (denoise_tv, ()) if psf is None else (deblur_tv, (psf,))
    options = {"noise": noise, "tol": 0, "max_iter": 40}
    result = function(1024 * f, *arguments, full_output=True, **options)
    errors = [
        compute_rms(function(f, *arguments, factor * result.weight, **options) - clean)
        for factor in (1, 0.4, 0.7, 1.4, 2.5)
    ]
    assert compute_rms(result.values / 1024 - clean) == pytest.approx(errors[0])
    assert errors[0] < 1.25 * min(errors)


@pytest.mark.parametrize("noise_level", [0.03, 0.1])
@pytest.mark.parametrize("density", [0.02, 0.15])
def test_default_impulse_weight_smooths_a_flat_noisy_image(density, noise_level):
    rng, clean = np.random.default_rng(8), np.add.outer(np.arange(48), np.arange(48) / 2) / 90
    f = clean + noise_level * rng.normal(size=clean.shape)
    f = np.where(rng.random(f.shape) < density, rng.integers(0, 2, f.shape), f)
    default_error, *errors = (
        compute_rms(denoise_tv(f, weight, noise="impulse", tol=1e-3) - clean)
        for weight in (None, 0.5, 1, 2)
    )
    assert default_error < 1.5 * min(errors)


def test_impulse_model_removes_hot_pixels_and_keeps_edges_exactly():
    clean = np.tile(np.repeat([10.0, 20.0], 12), (20, 1))
    f = clean.copy()
    f[2::5, 3::6] = 65535
    assert_allclose(denoise_tv(f, noise="impulse"), clean, rtol=0.01)
    assert_allclose(denoise_tv(f, noise="impulse", tol=1e-10), clean, atol=1e-4)


@pytest.mark.parametrize(("noise", "expected"), [("impulse", 1), ("poisson", 3)])
def test_huge_weight_gives_the_median_or_the_mean(noise, expected):
    assert_allclose(denoise_tv([[0, 1, 8], [8, 0, 1]], 1e9, noise=noise), expected)


def test_poisson_deblurring_of_a_dark_background_has_non_negative_means():
    clean, psf = 50 * np.pad(np.ones((8, 8)), 8), np.ones((3, 3)) / 9
    counts = np.random.default_rng(0).poisson(ndimage.convolve(clean, psf))
    restored = deblur_tv(counts, psf, noise="poisson", boundary="periodic")
    assert ndimage.convolve(restored, psf, mode="wrap").min() > -1e-4
    assert compute_rms(restored - clean) < 0.5 * compute_rms(counts - clean)


def test_default_weight_of_reconstruction_is_near_optimal():
    rng, clean = np.random.default_rng(7), make_blocks((16, 16), noise=0)
    A = rng.normal(size=(170, clean.size))
    y = A @ clean.ravel() + rng.normal(size=len(A))
    result = reconstruct_tv(A, y, clean.shape, full_output=True)
    errors = [
        compute_rms(reconstruct_tv(A, y, clean.shape, factor * result.weight, tol=1e-2) - clean)
        for factor in (0.1, 0.3, 3, 10)
    ]
    assert compute_rms(result.values - clean) < min(1.2 * min(errors), 0.1)


def test_one_uniform_coil_matches_the_single_coil_model():
    kspace, mask = to_kspace(make_blocks((15, 18))).astype(np.complex64), ~MASK[:15]
    expected = reconstruct_mri(kspace, mask, 0.05)
    actual = reconstruct_mri(kspace[None], mask, 0.05, sensitivities=np.ones((1, 15, 18)))
    assert actual.dtype == np.complex64
    assert_allclose(actual, expected, atol=1e-2)


def test_oversized_request_is_refused_with_its_size():
    shape = 10**5, 10**5, 10**3
    operator = LinearOperator((1, 10**13), matvec=np.sum, dtype=float)
    with pytest.raises(MemoryError, match=r"\(100000, 100000, 1000\) needs about [\d,]+ MiB"):
        reconstruct_tv(operator, [1.0], shape)
    with pytest.raises(MemoryError, match="MiB"):
        denoise_tv(np.broadcast_to(1.0, shape), noise="poisson")


def test_transformer_forwards_noise_and_spacing():
    X, options = abs(make_blocks((2, 60))), {"noise": "poisson", "spacing": (1, 2)}
    denoiser = ADMMTVDenoiser(image_shape=(6, 10), **options).fit(X)
    expected = denoise_tv(X[0].reshape(6, 10), denoiser.weight_, **options)
    assert_array_equal(denoiser.transform(X)[0], expected.ravel())


def test_transformer_weight_follows_the_noisy_rows():
    clean = np.tile(np.repeat([0, 1, -1, 2], 50), (8, 1))
    X = add_noise(clean, np.where(np.arange(8) % 3 == 0, 0.4, 0.01)[:, None])
    errors = [
        compute_rms(ADMMTVDenoiser(w).fit_transform(X) - clean) for w in (None, 0.3, 0.6, 1.2, 2.4)
    ]
    assert errors[0] < 1.3 * min(errors)


@pytest.mark.parametrize("name", ["denoise", "inpaint", "open", "periodic"])
def test_result_is_float64_where_float32_would_violate_tol(name):
    f = (make_blocks((16, 18)) + 1e6).astype(np.float32)
    # float32 input reserves a tenth of tol for rounding, so these runs stop at the same check.
    actual, expected = CALLS[name](f, 0.05), CALLS[name](f.astype(float), 0.05, tol=0.9e-4)
    assert actual.dtype == np.float64
    assert_allclose(actual, expected, rtol=0, atol=1e-3)


def test_transformer_promotes_its_output_if_one_row_requires_float64():
    X = (make_blocks((3, 60)) + np.array([[0], [1e6], [0]])).astype(np.float32)
    denoiser = ADMMTVDenoiser(0.2).fit(X)
    assert_allclose(denoiser.transform(X), denoiser.transform(X.astype(float)), rtol=0, atol=1e-6)
    assert denoiser.transform(X[::2]).dtype == np.float32


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_released_pickles_load(version):
    path = Path(__file__).parent / "pickles" / f"{version}.pickle"
    X, result, denoiser, expected = pickle.loads(path.read_bytes())
    actual = denoise_tv(X, result.weight, full_output=True)
    assert type(result) is type(actual)
    assert_allclose(result.values, actual.values, atol=1e-3)
    assert result.history.objective[-1] == pytest.approx(actual.objective, rel=1e-4)
    # This denoiser was created with polish=False, a parameter that no longer exists.
    assert repr(denoiser) == "ADMMTVDenoiser(weight=0.3)"
    assert_allclose(denoiser.transform(X), expected, atol=1e-3)
    assert_array_equal(denoiser.transform(X), clone(denoiser).fit_transform(X))


def test_pickled_result_names_only_public_modules():
    stream = pickle.dumps(denoise_tv(make_blocks((5, 6)), full_output=True))
    strings = {value for _, value, _ in pickletools.genops(stream) if isinstance(value, str)}
    assert {s for s in strings if s.startswith("skadmm")} == {"skadmm", "skadmm.restoration"}


def test_noise_estimate_ignores_constant_padding(photo):
    f = add_noise(photo, 0.1)
    baseline, padded = (denoise_tv(g, full_output=True).weight for g in (f, np.pad(f, 30)))
    assert padded == pytest.approx(baseline, rel=0.25)
    drawing = np.pad(np.tri(20), 20)
    assert_array_equal(denoise_tv(drawing), drawing)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_peak_memory_is_under_twelve_images(dtype):
    f = make_blocks((600, 700)).astype(dtype)
    denoise_tv(f[:9, :9])
    tracemalloc.start()
    denoise_tv(f)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * f.nbytes


ONES, WITH_NAN = np.ones((4, 4)), np.where(np.eye(4), np.nan, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: denoise_tv(WITH_NAN), "image contains NaN.*inpaint_tv"),
        (lambda: denoise_tv(np.ma.masked_invalid(WITH_NAN)), "masked"),
        (lambda: denoise_tv(ONES * 1j), "real numbers"),
        (lambda: denoise_tv([["a"]]), "must be numeric"),
        (lambda: denoise_tv([[1], [1, 2]]), "rectangular"),
        (lambda: denoise_tv(np.ones((0, 3))), "non-empty"),
        (lambda: denoise_tv(np.ones((2, 2, 2, 2))), "1, 2 or 3 axes"),
        (lambda: denoise_tv(ONES, channel_axis=2), "channel_axis=2"),
        (lambda: denoise_tv(ONES, -1), "'weight'"),
        (lambda: denoise_tv(ONES, max_iter=0), "'max_iter'"),
        (lambda: denoise_tv(ONES, eps=1), "unexpected keyword argument 'eps'"),
        (lambda: denoise_tv(ONES, polish=False), "unexpected keyword argument 'polish'"),
        (lambda: reconstruct_mri(ONES, ONES, wavelet="haar", isotropic=False), "only to total"),
        (lambda: denoise_tv(sparse.eye(3)), "toarray"),
        (lambda: deblur_tv(ONES, np.zeros((3, 3))), r"psf.sum\(\) must be non-zero"),
        (lambda: deblur_tv(ONES, [[]]), "psf must be a non-empty array"),
        (lambda: deblur_tv(ONES, [1, 1]), "one axis for each"),
        (lambda: deblur_tv(ONES, np.ones((5, 1))), "exceeds"),
        (lambda: deblur_tv(ONES, WITH_NAN), "psf contains NaN"),
        (lambda: deblur_tv(WITH_NAN, ONES), "image contains NaN"),
        (lambda: deblur_tv(ONES, ONES, 0), "'weight'.*> 0"),
        (lambda: deblur_tv(ONES, ONES, boundary="wrap"), "'open' or 'periodic'"),
        (lambda: inpaint_tv(ONES, ONES), "True .* for all 16 pixels"),
        (lambda: inpaint_tv(ONES, np.eye(3)), "mask has shape"),
        (lambda: inpaint_tv(ONES, WITH_NAN), "mask must be boolean"),
        (lambda: inpaint_tv(WITH_NAN, np.eye(4, k=1)), "Add those pixels"),
        (lambda: reconstruct_mri(ONES, 0 * ONES), "False .* for all 16 entries"),
        (lambda: reconstruct_mri(WITH_NAN, ONES), "kspace contains NaN"),
        (lambda: reconstruct_mri(ONES, ONES[0]), "mask has shape"),
        (lambda: denoise_tv(ONES, noise="salt"), "'noise'.*'impulse'.*got 'salt'"),
        (lambda: denoise_tv(-ONES, noise="poisson"), "image must be >= 0.*minimum of -1"),
        (lambda: deblur_tv(ONES, [[2, -1]], noise="poisson"), "psf must be >= 0"),
        (lambda: ADMMTVDenoiser(noise="poisson").fit(-ONES), "X must be >= 0"),
        (lambda: denoise_tv(ONES, spacing=(1, 0)), r"'spacing'.*got \(1, 0\)"),
        (lambda: denoise_tv(ONES, spacing=(1, 1, 1)), r"spacing.*\(4, 4\).*got \(1, 1, 1\)"),
        (lambda: reconstruct_tv(ONES, ONES[0], (3, 2)), r"operator has shape \(4, 4\).*\(4, 6\)"),
        (lambda: reconstruct_tv(ONES, ONES[0], 4), "'shape'"),
        (lambda: reconstruct_tv(ONES, WITH_NAN[0], (4,)), "data contains NaN"),
        (lambda: reconstruct_tv(WITH_NAN, ONES[0], (4,)), "operator holds NaN"),
        (lambda: reconstruct_tv(LinearOperator((4, 4), np.cumsum), ONES[0], (4,)), "rmatvec"),
        (
            lambda: reconstruct_tv(LinearOperator((4, 4), np.cumsum, np.flip), ONES[0], (4,)),
            "adjoint",
        ),
        (lambda: reconstruct_mri(ONES, ONES, sensitivities=ONES[0]), "sensitivities has shape"),
        (lambda: reconstruct_mri(ONES, ONES, sensitivities=0 * ONES), "sensitivities is 0"),
        (lambda: ADMMTVDenoiser(image_shape=(3, 2)).fit(ONES), "6 values"),
        (lambda: ADMMTVDenoiser(image_shape=4).fit(ONES), "'image_shape'"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@estimator_checks.parametrize_with_checks([ADMMTVDenoiser()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_feature_names(name):
    getattr(estimator_checks, name)("ADMMTVDenoiser", ADMMTVDenoiser())


@pytest.mark.parametrize(("shape", "axis"), [((60,), None), ((6, 10), None), ((4, 5, 3), -1)])
def test_transformer_denoises_rows_independently(shape, axis):
    X = make_blocks((5, 60))
    denoiser = ADMMTVDenoiser(image_shape=shape, channel_axis=axis, n_jobs=2).fit(X)
    expected = [denoise_tv(x.reshape(shape), denoiser.weight_, channel_axis=axis) for x in X]
    assert_array_equal(denoiser.transform(X), np.reshape(expected, X.shape))
    assert_array_equal(denoiser.transform(sparse.csc_array(X)), denoiser.transform(X))


def test_transformer_in_pipeline():
    labels = np.arange(20) % 2
    clean = np.where(labels[:, None], np.repeat([0, 1], 40), np.repeat([1, 0], 40))
    pipeline = make_pipeline(ADMMTVDenoiser(), RidgeClassifier()).fit(add_noise(clean, 0.3), labels)
    stored = pickle.dumps(pipeline[0], protocol=0)
    assert b"skadmm.restoration\nADMMTVDenoiser" in stored
    assert compute_rms(pickle.loads(stored).transform(add_noise(clean, 0.3)) - clean) < 0.12
    assert pipeline.score(clean, labels) == 1


def test_transformer_warns_once():
    X = make_blocks((4, 64))
    denoiser = ADMMTVDenoiser(0.2, image_shape=(8, 8), max_iter=1, n_jobs=2).fit(X)
    with pytest.warns(ConvergenceWarning, match="4 of 4") as records:
        denoiser.transform(X)
    assert len(records) == 1
    assert not denoiser.converged_
