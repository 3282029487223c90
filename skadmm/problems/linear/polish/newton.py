"""The polish for groups and for matrix-free systems: projected Newton steps on the support."""

from typing import NamedTuple

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.curvature import (
    add_curvature_product,
    add_radial_correction,
    compute_curvature,
    spread_maximum,
    stop_at_kinks,
)
from skadmm.functions.terms import Groups, compute_residual, compute_value
from skadmm.linalg.systems.base import System, solve_by_conjugate_gradients
from skadmm.linalg.systems.gram import factor_finite
from skadmm.problems.linear.progress import Progress
from skadmm.problems.linear.quadratic import Quadratic, estimate_rounding, measure_error
from skadmm.solver.vectors import clip, combine, copy, dot

_MAX_STEPS, _MAX_SHORTENED_STEPS, _MAX_CG_STEPS = 25, 3, 100
_FORCING = 0.03  # the reduction of the residual in one step's linear system
_ENTRY_RATIO = 3.0  # a violator enters once it exceeds the error on the support by this factor
_FLAT_GAIN = 1e4  # the squared ratio of the relative step to the relative error
_ENTRY_STEP = 1e-3  # a step this short along its residual gives an entering group a direction
_STABLE_FRACTION = 1 / 50  # of the support, that may still change sign


class NewtonOperator(NamedTuple):
    """``H`` plus the curvature of the terms at `base`, on the support of `base`."""

    system: System
    groups: Groups | None
    base: np.ndarray
    diagonal: np.ndarray
    radial: np.ndarray
    is_exact: bool = False  # whether the factor includes `radial`

    def apply_operator(self, vector: np.ndarray, out: np.ndarray) -> None:
        self.system.multiply_hessian(vector, out)
        add_curvature_product(self.groups, self.diagonal, self.radial, vector, out)

    def apply_preconditioner(self, vector: np.ndarray, out: np.ndarray) -> None:
        copy(vector, out)
        self.system.precondition_system(out)
        if not self.is_exact:
            add_radial_correction(self.groups, self.base, self.radial, vector, out)


class NewtonPolish(NamedTuple):
    """The `Polish` of any `Quadratic`."""

    vectors: np.ndarray  # (3, capacity)
    min_iteration: int = 0  # before it, ADMM is the cheaper
    is_exact: bool = False  # whether the system is a `GramSystem` that can take the whole Hessian

    def is_promising(self, change_count: int, support_size: int, iteration: int) -> bool:
        return iteration >= self.min_iteration and change_count <= _STABLE_FRACTION * support_size

    def run_polish(self, quadratic: Quadratic, progress: Progress) -> None:
        system, terms, alpha = quadratic.system, quadratic.terms, quadratic.alpha
        coef, correlations, residual = quadratic.coef, quadratic.correlations, quadratic.residual
        step, trial, image, size = quadratic.a, quadratic.target, quadratic.scratch, len(coef)
        base = self.vectors[0, :size]
        diagonal = self.vectors[1, :size]
        radial = self.vectors[2, :size]
        operator = NewtonOperator(system, terms.groups, base, diagonal, radial, self.is_exact)
        goal = clip(progress.loose_accuracy, min(progress.accuracy, progress.tol / 10), np.inf)
        value, damping, shortened_count = alpha * compute_value(terms, coef), 0.01, 0
        progress.factored_rho, is_factored = 0.0, False
        saved, excess = quadratic.errors, 0.0  # the best point, if the current one exceeds it

        for _ in range(_MAX_STEPS):
            compute_residual(terms, alpha, coef, correlations, residual)
            rounding = estimate_rounding(quadratic.target_norm, quadratic.origin, coef) / 2
            error = measure_error(correlations, residual, max(rounding, progress.resolution))
            if error <= goal or shortened_count > _MAX_SHORTENED_STEPS:
                break
            if _seed_violators(terms.groups, coef, residual, rounding, base):
                compute_residual(terms, alpha, base, correlations, residual)
                is_factored = False
            compute_curvature(terms, alpha, base, diagonal, radial)
            # The damping bounds the step where the support has dependent columns.
            _add_damping(damping * error * max(progress.rho, 0.01), diagonal)
            if not is_factored:
                if self.is_exact:
                    _label_groups(terms.groups, trial)
                    factor_finite(system, diagonal, (trial, radial))  # type: ignore[arg-type]
                else:
                    system.factor_system(diagonal)
                progress.flops += float(size) ** 3 / 10
            forcing = clip(goal / error / 2, _FORCING, 0.5)
            count = solve_by_conjugate_gradients(
                operator, residual, step, trial, image, forcing, _MAX_CG_STEPS
            )
            progress.flops += 6.0 * count * size * size

            length, stopped_count, trial_value, change = 1.0, 0, value, np.inf
            while length > 1e-4:
                combine(1.0, base, length, step, trial)
                stopped_count = stop_at_kinks(terms, base, trial)
                # A long step for a small error runs along dependent columns. Then only drop what it
                # stops at zero, and let the next step correct the rest.
                is_flat = stopped_count > 0 and excess == 0 and shortened_count == 0
                is_flat &= dot(step, step) > _FLAT_GAIN * error * error * dot(base, base)
                for j in range(size if is_flat else 0):
                    trial[j] = base[j] if trial[j] != 0 else 0.0
                combine(1.0, trial, -1.0, coef, residual)
                system.multiply_hessian(residual, image)
                trial_value = alpha * compute_value(terms, trial)
                change = (
                    dot(residual, image) / 2 - dot(residual, correlations) + trial_value - value
                )
                if change <= 1e-14 * value or is_flat:
                    break
                length *= 0.3
            if length <= 1e-4:
                break
            if excess == 0:
                copy(coef, saved)
            excess = excess + change if excess + change > 1e-14 * value else 0.0
            copy(trial, coef)
            combine(1.0, correlations, -1.0, image, correlations)
            value, damping = trial_value, damping * (30.0 if length < 1 else 0.3)
            shortened_count += length < 1
            is_factored = stopped_count == 0 and length == 1 and count <= 3 + size // 50
        if excess > 0:
            combine(1.0, saved, -1.0, coef, residual)
            system.multiply_hessian(residual, image)
            combine(1.0, correlations, -1.0, image, correlations)
            copy(saved, coef)


@kernel
def _seed_violators(
    groups: Groups | None, coef: np.ndarray, residual: np.ndarray, rounding: float, out: np.ndarray
) -> bool:
    """Set `out` to `coef`, with the clear violators moved off zero; tell whether there are any."""
    squares = support_size = 0.0
    for j in range(len(coef)):
        out[j] = abs(residual[j]) if coef[j] == 0 else 0.0
        squares += residual[j] * residual[j] if coef[j] != 0 else 0.0
        support_size += coef[j] != 0
    spread_maximum(groups, out)
    threshold, has_entered = rounding + _ENTRY_RATIO * np.sqrt(squares / (support_size + 1)), False
    for j in range(len(coef)):
        is_entering = coef[j] == 0 and out[j] > threshold
        out[j] = _ENTRY_STEP * residual[j] if is_entering else coef[j]
        has_entered |= is_entering
    return has_entered


@inner_kernel
def _label_groups(groups: Groups | None, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = j
    spread_maximum(groups, out)


@kernel
def _add_damping(damping: float, diagonal: np.ndarray) -> None:
    for j in range(len(diagonal)):
        diagonal[j] += damping
