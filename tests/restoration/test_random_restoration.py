"""Seeded random problems for the restoration functions, against CVXPY."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
import pywt
from objectives import solve_cvxpy
from random_problems import (
    choose_option,
    create_generator,
    data,
    draw_log_uniform,
    get_seeds,
    warnings_as_errors,
)
from reference import to_kspace
from scipy import ndimage, signal, sparse
from scipy.sparse.linalg import aslinearoperator

from skadmm.restoration import (
    deblur_tv,
    denoise_tv,
    inpaint_tv,
    reconstruct_mri,
    reconstruct_tv,
    trend_filter,
)

pytestmark = warnings_as_errors

GRIDS = (30,), (1, 25), (2, 2), (17, 2), (9, 10), (9, 10), (12, 13), (4, 1, 5), (4, 5, 4)


def build_matrix(operator, shape):
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    return sparse.csr_array(np.array([operator(image).ravel() for image in basis]).T)


def build_total_variation(u, grid, isotropic, periodic=False, spacing=(1, 1, 1)):
    """Return the TV of an expression that has a flattened channel in each row."""

    def compute_difference(image, axis):
        return np.diff(image, axis=axis, append=image.take([0 if periodic else -1], axis))

    parts = [
        u @ build_matrix(partial(compute_difference, axis=axis), grid).T / spacing[axis]
        for axis in range(len(grid))
    ]
    return sum(
        cp.sum(cp.norm(part, axis=0)) for part in ([cp.vstack(parts)] if isotropic else parts)
    )


def draw_planes(rng, shape):
    """Return blocks, a smooth field or a few spikes of about unit size, with some noise."""
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    clean = choose_option(
        rng, smooth > 0, smooth > 0, smooth / smooth.std(), rng.random(shape) < 0.05
    )
    return clean + choose_option(rng, 0, 0.01, 0.1, 0.1, 1) * rng.normal(size=shape)


def randomize_units(rng, values):
    """Return `values` as uint8, or as floats of random scale and offset, and that scale."""
    if rng.random() < 0.15:
        return (100 + 60 * values).clip(0, 255).astype(np.uint8), 60.0
    unit = choose_option(rng, 1.0, draw_log_uniform(rng, 1e-6, 1e6))
    values = data.randomize_dtype(rng, unit * (values + choose_option(rng, 0, 0, 1000)))
    return np.asarray(values, order=choose_option(rng, *"CF")), unit


def draw_options(rng, unit, max_weight=10, noise="gaussian"):
    min_weight = 1e-4 if noise == "gaussian" else 1e-2
    weight = None if rng.random() < 0.2 else unit * draw_log_uniform(rng, min_weight, max_weight)
    return {"weight": weight, "full_output": True, "rho": data.draw_settings(rng)["rho"]}


def add_noise_of_model(rng, values, noise):
    """Return `values` with outliers or as counts, in random units, and their scale."""
    if noise == "impulse":
        outliers = choose_option(rng, 1, 3, 100) * rng.normal(size=values.shape)
        values = np.where(
            rng.random(values.shape) < choose_option(rng, 0.05, 0.3), outliers, values
        )
    if noise != "poisson":
        return randomize_units(rng, values)
    peak = draw_log_uniform(rng, 0.3, 1e4)
    counts = rng.poisson(peak * (values.clip(0) + choose_option(rng, 0, 0.1, 3)))
    gain = choose_option(rng, 1, draw_log_uniform(rng, 1e-6, 1e6), np.float32(0.5))
    return (gain * counts).astype(type(gain)), float(gain) * peak


def call_with_random_channel_axis(rng, function, planes, *arguments, **options):
    """Call `function` with the channels on any axis, and return a result that has them first."""
    if len(planes) == 1 and rng.random() < 0.7:
        return function(planes[0], *(a[0] for a in arguments), **options)
    axis = choose_option(rng, 0, -1)
    arrays = (np.moveaxis(array, 0, axis) for array in (planes, *arguments))
    result = function(*arrays, channel_axis=axis, **options)
    return result._replace(values=np.moveaxis(result.values, axis, 0))


class Reference:
    """Normalises values for CVXPY, with one channel in each row."""

    def __init__(self, grid, unit, offset=0.0, noise="gaussian"):
        self.size, self.unit, self.noise = np.prod(grid), unit, noise
        self.offset = 0.0 if noise == "poisson" else offset
        self.weight_unit = unit if noise == "gaussian" else 1.0
        self.tol = 1e-6 if max(grid) == self.size else 1e-4

    def __call__(self, values):
        return (values.astype(float).reshape(-1, self.size) - self.offset) / self.unit

    def build_loss(self, prediction, data, slack=0.0):
        """Return the data term, and its constraints, which may be violated by `slack`."""
        if self.noise == "gaussian":
            return cp.sum_squares(prediction - data) / 2, []
        if self.noise == "impulse":
            return cp.sum(cp.abs(prediction - data)), []
        z, counts = cp.vec(prediction, order="C"), data.ravel()
        loss = cp.sum(z) - counts.sum()
        if (is_positive := counts > 0).any():
            loss -= counts[is_positive] @ cp.log(z[is_positive] / counts[is_positive])
        return loss, [z >= -slack * counts.max()]

    def assert_solved(self, result, value, optimum, lipschitz=12):
        """Require the `value` of the result to be within `tol`, and within its reported gap.

        `lipschitz` bounds the penalty's derivative in one value, and thus the effect of float64
        rounding. A float32 result has no extra allowance.
        """
        error = 4 * np.finfo(float).eps * (float(abs(result.values).max()) / self.unit + 1)
        rounding = (
            result.values.size * error * (error + lipschitz * result.weight / self.weight_unit)
        )
        rounding += result.values.size * error * (self.noise != "gaussian")
        assert result.converged
        assert value <= optimum + self.tol * value + rounding, f"{value / optimum - 1:.1e} too high"
        # Images are iterated in float32, which perturbs the reported objective and gap.
        reported, gap = np.divide([result.objective, result.dual_gap], self.unit * self.weight_unit)
        slack = rounding + max(self.tol / 50, 1e-8) * value
        assert value <= reported + slack, (
            f"the objective is {value / reported - 1:.1e} above the reported value"
        )
        assert reported - gap <= optimum + slack, (
            f"the bound is {(reported - gap) / optimum - 1:.1e} above the optimum"
        )

    def assert_minimizes(self, result, build_objective, u, **options):
        optimum = solve_cvxpy(build_objective(cp.Variable(u.shape)))
        self.assert_solved(result, build_objective(cp.Constant(u)).value, optimum, **options)


@pytest.mark.parametrize("seed", get_seeds(6))
@pytest.mark.parametrize(
    ("name", "function"), [("denoise_tv", denoise_tv), ("inpaint_tv", inpaint_tv)]
)
def test_denoising_and_inpainting(name, function, seed):
    rng = create_generator(name, seed)
    grid, isotropic = choose_option(rng, *GRIDS), rng.random() < 0.7
    planes, unit = randomize_units(rng, draw_planes(rng, (choose_option(rng, 1, 1, 3), *grid)))
    options = draw_options(rng, unit) | {"isotropic": isotropic}
    is_missing = np.zeros(planes.shape, bool)
    if function is denoise_tv:
        result = call_with_random_channel_axis(rng, function, planes, **options)
    else:
        is_missing |= rng.random(choose_option(rng, grid, planes.shape)) < choose_option(
            rng, 0.05, 0.4, 0.9
        )
        is_missing.reshape(len(planes), -1)[:, rng.integers(np.prod(grid))] = False
        result = call_with_random_channel_axis(rng, function, planes, is_missing, **options)
    reference = Reference(grid, unit, planes.mean(dtype=float))

    def build_objective(u):
        loss = cp.sum_squares(cp.multiply(~is_missing.reshape(u.shape), u - reference(planes))) / 2
        return loss + result.weight / unit * build_total_variation(u, grid, isotropic)

    reference.assert_minimizes(result, build_objective, reference(result.values))


@pytest.mark.parametrize("seed", get_seeds(3))
@pytest.mark.parametrize("noise", ["gaussian", "impulse", "poisson"])
def test_denoising_with_noise_model_and_spacing(noise, seed):
    rng = create_generator(noise, seed)
    grid, isotropic = choose_option(rng, *GRIDS), rng.random() < 0.7
    clean = draw_planes(rng, (choose_option(rng, 1, 1, 3), *grid))
    planes, unit = add_noise_of_model(rng, clean, noise)
    length_unit = choose_option(rng, 1, draw_log_uniform(rng, 1e-3, 1e3))
    spacing = length_unit * draw_log_uniform(rng, 0.3, 3, len(grid))
    reference = Reference(grid, unit, planes.mean(dtype=float), noise)
    options = draw_options(rng, reference.weight_unit * length_unit, noise=noise)
    result = call_with_random_channel_axis(
        rng, denoise_tv, planes, noise=noise, spacing=spacing, isotropic=isotropic, **options
    )

    def build_objective(u):
        loss, constraints = reference.build_loss(u, reference(planes))
        variation = build_total_variation(u, grid, isotropic, spacing=spacing)
        return loss + result.weight / reference.weight_unit * variation, constraints

    assert noise != "poisson" or result.values.min() >= 0
    value = build_objective(cp.Constant(reference(result.values)))[0].value
    optimum = solve_cvxpy(*build_objective(cp.Variable((len(planes), reference.size))))
    reference.assert_solved(result, value, optimum, lipschitz=12 / spacing.min())


@pytest.mark.parametrize(
    ("noise", "seed"),
    [("gaussian", seed) for seed in get_seeds(6)]
    + [(noise, seed) for noise in ("impulse", "poisson") for seed in get_seeds(2)],
)
@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_deblurring(boundary, noise, seed):
    rng = create_generator(boundary + noise.removeprefix("gaussian"), seed)
    grid, isotropic = choose_option(rng, *GRIDS), rng.random() < 0.7
    psf_shape = np.minimum(rng.integers(1, 6 if len(grid) < 3 else 3, len(grid)), grid)
    psf = choose_option(
        rng, np.ones(psf_shape), rng.random(psf_shape) ** 4, rng.random(psf_shape) - 0.1
    )
    psf, gain = psf / psf.sum(), choose_option(rng, 1, 1, 1, -3, 255)
    if noise == "poisson":
        psf, gain = abs(psf) / abs(psf).sum(), abs(gain)
    sharp = draw_planes(rng, (choose_option(rng, 1, 1, 2), *grid))
    planes, unit = add_noise_of_model(
        rng, choose_option(rng, sharp, ndimage.convolve(sharp, psf[None])), noise
    )
    reference = Reference(grid, unit, planes.mean(dtype=float), noise)
    options = draw_options(rng, reference.weight_unit * abs(gain), noise=noise)
    options |= {"isotropic": isotropic, "boundary": boundary, "noise": noise}
    result = call_with_random_channel_axis(
        rng, partial(deblur_tv, psf=gain * psf), planes, **options
    )
    # From here on the unknown is gain · u, whose kernel sums to 1.
    result = result._replace(
        values=gain * result.values.astype(float), weight=result.weight / abs(gain)
    )
    if is_periodic := boundary == "periodic":
        scene, blur = grid, partial(ndimage.convolve, weights=psf, mode="wrap")
    else:
        scene, blur = grid + psf_shape - 1, partial(signal.convolve, in2=psf, mode="valid")

    def build_objective(u, slack=0.0):
        prediction = u @ build_matrix(blur, scene).T
        loss, constraints = reference.build_loss(prediction, reference(planes), slack)
        variation = build_total_variation(u, scene, isotropic, is_periodic)
        return loss + result.weight / reference.weight_unit * variation, constraints

    if is_periodic or psf_shape.max() == 1:
        objective, constraints = build_objective(cp.Constant(reference(result.values)), 1e-6)
        assert all(constraint.value(0) for constraint in constraints)
        value = objective.value
    else:  # the margin of the scene is not returned, so minimise over it
        margins = np.c_[(psf_shape - 1) // 2, psf_shape // 2]
        is_interior = np.pad(np.ones(grid, bool), margins).ravel()
        identity, margin = (
            np.eye(len(is_interior)),
            cp.Variable((len(planes), np.sum(~is_interior))),
        )
        u = reference(result.values) @ identity[is_interior] + margin @ identity[~is_interior]
        value = solve_cvxpy(*build_objective(u, 1e-6))
    optimum = solve_cvxpy(*build_objective(cp.Variable((len(planes), np.prod(scene)))))
    reference.assert_solved(result, value, optimum)


@pytest.mark.parametrize("seed", get_seeds(4))
def test_reconstruction(seed):
    rng = create_generator("operator", seed)
    grid, isotropic, positive = choose_option(rng, *GRIDS), rng.random() < 0.7, seed % 2 == 1
    size = np.prod(grid)
    shape = max(int(size * choose_option(rng, 0.1, 0.5, 2)), 1), size
    gaussian = rng.normal(size=shape)
    A = choose_option(
        rng,
        gaussian,
        gaussian + 1j * rng.normal(size=shape),
        1.0 * (gaussian > 1),
        gaussian - gaussian.mean(axis=1, keepdims=True),  # constants are in its null space
        ndimage.gaussian_filter1d(np.eye(size), 2)[rng.integers(size, size=shape[0])],
    )
    A = A / (np.linalg.norm(A, 2) or 1)
    image = draw_planes(rng, grid) + choose_option(rng, 0, 0, -0.5, 100)
    y = A @ image.ravel() + choose_option(rng, 0, 0.01, 0.3) * rng.normal(size=shape[0])
    unit, gain = (choose_option(rng, 1, draw_log_uniform(rng, 1e-6, 1e6)) for _ in range(2))
    convert = choose_option(rng, np.asarray, sparse.csc_array, aslinearoperator)
    options = draw_options(rng, unit * gain) | {"isotropic": isotropic, "positive": positive}
    result = reconstruct_tv(convert(gain * A), unit * y, grid, **options)
    assert not positive or result.values.min() >= 0
    result = result._replace(values=gain * result.values, weight=result.weight / gain)
    assert np.iscomplexobj(result.values) == (np.iscomplexobj(A) and not positive)

    def build_objective(u):
        imaginary = u[1] if u.shape[0] == 2 else np.zeros(size)
        parts = (
            A.real @ u[0] - A.imag @ imaginary - y.real,
            A.imag @ u[0] + A.real @ imaginary - y.imag,
        )
        variation = build_total_variation(u, grid, isotropic)
        return cp.sum_squares(cp.hstack(parts)) / 2 + result.weight / unit * variation

    reference, values = Reference(grid, unit), result.values
    actual = reference(np.stack([values.real, values.imag]) if np.iscomplexobj(values) else values)
    u = cp.Variable(actual.shape, nonneg=positive)
    value = build_objective(cp.Constant(actual)).value
    reference.assert_solved(result, value, solve_cvxpy(build_objective(u)))


def compute_wavelet_coefficients(image, wavelet):
    """Return the single-level transform that is used for sides under 32."""
    even = np.pad(image, [(0, n % 2) for n in image.shape])
    return np.array([*pywt.dwtn(even, wavelet, "periodization").values()])


@pytest.mark.parametrize(
    ("name", "seed"), [*(("mri", s) for s in get_seeds(6)), *(("coils", s) for s in get_seeds(3))]
)
def test_mri(name, seed):
    rng = create_generator(name, seed)
    grid, isotropic = (
        choose_option(rng, *(g for g in GRIDS if np.prod(g) < 100)),
        rng.random() < 0.7,
    )
    wavelet, unit = (
        choose_option(rng, None, None, "haar", "db2"),
        choose_option(rng, 1, draw_log_uniform(rng, 1e-6, 1e6)),
    )
    real, imaginary = draw_planes(rng, (2, *grid))
    image = real + choose_option(rng, 0, 3) + choose_option(rng, 0, 1j) * imaginary
    gains = np.ones((1, *grid))
    if name == "coils":
        parts = ndimage.gaussian_filter(
            rng.normal(size=(2, rng.integers(1, 4), *grid)), 2, axes=range(2, 2 + len(grid))
        )
        gains = (
            (parts[0] + 1j * parts[1])
            / parts.std()
            * (rng.random(grid) < choose_option(rng, 1, 0.9))
        )
        gains.flat[0] = 1
    kspace = unit * np.array([to_kspace(gain * image) for gain in gains])
    kspace = kspace.astype(choose_option(rng, complex, complex, np.complex64))
    mask = rng.random(grid) < choose_option(rng, 0.15, 0.5, 1)
    mask.flat[rng.integers(mask.size)] = True
    options = draw_options(rng, unit) | {
        "isotropic": isotropic or bool(wavelet),
        "wavelet": wavelet,
    }
    if name == "coils":
        result = reconstruct_mri(
            np.where(mask, kspace, np.nan), mask, sensitivities=gains, **options
        )
    else:
        result = reconstruct_mri(np.where(mask, kspace[0], np.nan), mask, **options)
    F = build_matrix(to_kspace, grid)[mask.ravel()]
    F = sparse.vstack([F * gain.ravel() for gain in gains], format="csr")
    samples = kspace[:, mask].ravel().astype(complex) / unit

    def build_objective(u):
        real = F.real @ u[0] - F.imag @ u[1] - samples.real
        imaginary = F.imag @ u[0] + F.real @ u[1] - samples.imag
        if wavelet:
            W = build_matrix(partial(compute_wavelet_coefficients, wavelet=wavelet), grid)
            penalty = cp.sum(cp.norm(u @ W.T, axis=0))
        else:
            penalty = build_total_variation(u, grid, isotropic, periodic=True)
        return cp.sum_squares(cp.hstack([real, imaginary])) / 2 + result.weight / unit * penalty

    reference = Reference(grid, unit)
    reference.assert_minimizes(
        result, build_objective, reference(np.stack([result.values.real, result.values.imag]))
    )


@pytest.mark.parametrize("seed", get_seeds(24))
def test_trend_filter(seed):
    rng = create_generator("trend", seed)
    n, order = choose_option(rng, 6, 30, 90, 250), seed % 4
    steps = choose_option(
        rng, np.ones(n), rng.uniform(0.3, 3, n), draw_log_uniform(rng, 0.03, 10, n)
    )
    t, spacing = np.cumsum(steps), choose_option(rng, 1, draw_log_uniform(rng, 1e-3, 1e3))
    shape = draw_planes(rng, (n,)) + choose_option(rng, 0, 0, 5) * np.sin(9 * t / t[-1])
    y, unit = randomize_units(rng, shape)
    is_observed = rng.random(n) >= choose_option(rng, 0, 0, 0.2, 0.7)
    is_observed[n // 3 : n // 2] &= rng.random() < 0.8  # one long gap
    is_observed[rng.choice(n, order + 1, replace=False)] = True
    options = draw_options(rng, unit * spacing**order, max_weight=1e3)
    options["polish"] = rng.random() < 0.75
    observed_y = y if is_observed.all() else np.where(is_observed, y, np.nan)
    indices, weights = np.arange(n), np.ones(n)
    if seed % 3 == 2:  # repeated positions in any order, and weights, of which some are 0
        indices = rng.permutation(np.r_[indices, rng.integers(n, size=choose_option(rng, 0, 3, n))])
        spread = choose_option(rng, 1, 3, 100)
        weights = draw_log_uniform(rng, 1 / spread, spread, len(indices)) * is_observed[indices]
        observed_y = y = y[indices] + unit * 0.1 * rng.normal(size=len(indices))
        options["sample_weight"] = weights
    else:
        weights *= is_observed
    result = trend_filter(observed_y, order=order, positions=spacing * t[indices], **options)
    values = np.empty(n, result.values.dtype)
    values[indices] = result.values
    assert np.array_equal(values[indices], result.values)
    result = result._replace(weight=result.weight / spacing**order)

    D = np.eye(n)
    for j in range(1, order + 1):
        D = np.diff(D, axis=0) * (j / (t[j:] - t[:-j]))[:, None]
    D, reference = sparse.csr_array(np.diff(D, axis=0)), Reference((n,), unit, y.mean(dtype=float))

    def build_objective(x):
        targets = (y.astype(float) - reference.offset) / unit
        loss = cp.sum_squares(cp.multiply(weights**0.5, x[indices] - targets)) / 2
        return loss + result.weight / unit * cp.norm1(D @ x)

    reference.tol = 1e-8 if options["polish"] and result.values.dtype == float else 1e-6
    reference.assert_minimizes(
        result, build_objective, reference(values)[0], lipschitz=abs(D).sum() / n
    )
