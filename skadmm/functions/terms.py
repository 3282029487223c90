"""The one form to which every penalty, constraint and piecewise linear loss is lowered.

The kernels read the size from their vector arguments, so the arrays of `Terms` may be longer.
They index with unsigned integers where a signed index would prevent vectorisation.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from skadmm._jit import inner_kernel, kernel
from skadmm.solver.vectors import clip

_MAX_ROOT_STEPS = 60  # both root searches converge in a few


class Groups(NamedTuple):
    """``Σ_g weights_g ‖(metric ∘ z)_g‖₂``, over consecutive segments that cover ``z``."""

    offsets: np.ndarray  # uint64, of shape (n_groups + 1,)
    weights: np.ndarray
    metric: np.ndarray  # positive


class Terms(NamedTuple):
    """``Σ (upper_j max(z_j, 0) + lower_j max(−z_j, 0) + ½ ridge_j z_j²)``, plus group norms.

    The subdifferential of element ``j`` at zero is ``[−lower_j, upper_j]``. One infinite slope is
    a sign constraint, and two are an equality. Without the ridge the function is positively
    homogeneous, so its conjugate is the indicator of a set that contains zero.
    """

    upper: np.ndarray
    lower: np.ndarray
    ridge: np.ndarray
    groups: Groups | None = None

    @property
    def thresholds(self) -> np.ndarray:
        """The least magnitude of a dual element, alone in its group, that is infeasible."""
        return np.minimum(self.upper, self.lower) + self.group_thresholds

    @property
    def group_thresholds(self) -> np.ndarray | float:
        """The part of `thresholds` that the group norms contribute."""
        if self.groups is None:
            return 0.0
        return self.groups.weights[self.group_indices] * self.groups.metric

    @property
    def group_indices(self) -> np.ndarray:
        """The group of each element. Without groups, each element is its own."""
        if self.groups is None:
            return np.arange(len(self.upper))
        sizes = np.diff(self.groups.offsets).astype(np.intp)
        return np.arange(len(sizes)).repeat(sizes)

    @property
    def unpenalized_mask(self) -> np.ndarray:
        """The elements on which the function does not depend."""
        return self.upper + self.lower + self.ridge + self.group_thresholds == 0

    def select(self, indices: np.ndarray) -> Terms:
        """Return the terms on ``z[indices]``. The members of a group must stay consecutive."""
        groups = self.groups
        if groups is not None:
            labels = self.group_indices[indices]
            offsets = np.flatnonzero(np.diff(labels, prepend=-1, append=-1)).astype(uint64)
            groups = Groups(offsets, groups.weights[labels[offsets[:-1]]], groups.metric[indices])
        return Terms(self.upper[indices], self.lower[indices], self.ridge[indices], groups)

    def rescale(self, factors: np.ndarray) -> Terms:
        """Return the function ``v ↦ self(factors ∘ v)``, for positive `factors`."""
        upper, groups = self.upper * factors, self.groups
        lower = upper if self.lower is self.upper else self.lower * factors
        if groups is not None:
            groups = Groups(groups.offsets, groups.weights, groups.metric * factors)
        return Terms(upper, lower, self.ridge * factors * factors, groups)

    def multiply(self, alpha: float) -> Terms:
        """Return ``alpha`` times the function. Constraints remain, even for zero and infinity."""
        upper, lower, ridge, weights = (
            np.multiply(array, alpha, out=array.copy(), where=(array > 0) & (array < np.inf))
            for array in (*self[:3], self.groups.weights if self.groups else np.empty(0))
        )
        return Terms(upper, lower, ridge, self.groups and self.groups._replace(weights=weights))


def concatenate_terms(parts: list[Terms]) -> Terms:
    """Return the sum of `parts`, each acting on its own consecutive elements."""
    upper, lower, ridge = (np.concatenate([part[field] for part in parts]) for field in range(3))
    if not any(part.groups for part in parts):
        return Terms(upper, lower, ridge)
    sizes, weights, metric = [np.zeros(1, int)], [], []
    for part in parts:
        size = len(part.upper)
        groups = part.groups or Groups(np.arange(size + 1), np.zeros(size), np.ones(size))
        sizes.append(np.diff(groups.offsets.astype(np.intp)))
        weights.append(groups.weights)
        metric.append(groups.metric)
    offsets = np.concatenate(sizes).cumsum().astype(uint64)
    groups = Groups(offsets, np.concatenate(weights), np.concatenate(metric))
    return Terms(upper, lower, ridge, groups)


@kernel
def apply_prox(terms: Terms, step: float, vector: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the minimiser of ``step · terms(z) + ½‖z − vector‖²``."""
    upper, lower, ridge, groups = terms
    for j in range(len(out)):
        clipped = clip(vector[j], -step * lower[j], step * upper[j])
        out[j] = (vector[j] - clipped) / (1 + step * ridge[j])
    _shrink_groups(groups, ridge, step, out)


@inner_kernel
def _shrink_groups(groups: Groups | None, ridge: np.ndarray, step: float, z: np.ndarray) -> None:
    """Complete the prox in place: ``z_j ← z_j N / (N + t_j)``, with ``N`` the result's norm.

    Here ``t_j = step · weight · metric_j² / (1 + step · ridge_j)``, and ``N`` solves
    ``Σ (metric_j z_j / (N + t_j))² = 1``. The reciprocal root of that sum is concave, so Newton's
    method converges from below. By Jensen's inequality, the root for the mean ``t`` is below.
    """
    if groups is None:
        return
    offsets, weights, metric = groups
    group = 0
    while offsets[group] < len(z):
        start, stop, threshold = offsets[group], offsets[group + 1], step * weights[group]
        group += 1
        squares, moment, is_uniform = 0.0, 0.0, True
        for j in range(start, stop):
            squares += metric[j] * z[j] * metric[j] * z[j]
            is_uniform &= (metric[j] == metric[start]) & (ridge[j] == ridge[start])
        if threshold == 0 or squares == 0:
            continue
        if is_uniform:
            shift = threshold * metric[start] * metric[start]
            factor = 1 - shift / ((1 + step * ridge[start]) * np.sqrt(squares))
            for j in range(start, stop):
                z[j] *= factor if factor > 0 else 0.0
            continue
        for j in range(start, stop):
            square = metric[j] * z[j] * metric[j] * z[j]
            moment += square * metric[j] * metric[j] / (1 + step * ridge[j])
        norm = np.sqrt(squares) - threshold * moment / squares
        norm = norm if norm > 0 else 0.0
        for _ in range(_MAX_ROOT_STEPS):
            total = slope = 0.0
            for j in range(start, stop):
                damping = 1 + step * ridge[j]
                inverse = damping / (norm * damping + threshold * metric[j] * metric[j])
                square = metric[j] * z[j] * inverse * metric[j] * z[j] * inverse
                total += square
                slope += square * inverse
            increment = (np.sqrt(total) - 1) * total / slope if total > 1 else 0.0
            norm += increment
            if increment <= 1e-7 * norm:  # the convergence is quadratic
                break
        for j in range(start, stop):
            damped = norm * (1 + step * ridge[j])
            z[j] *= damped / (damped + threshold * metric[j] * metric[j]) if norm > 0 else 0.0


@kernel
def compute_value(terms: Terms, z: np.ndarray) -> float:
    """Return ``terms(z)``, which is infinite where a constraint is violated."""
    upper, lower, ridge, groups = terms
    total = 0.0
    for j in range(len(z)):
        slope = upper[j] if z[j] > 0 else -lower[j] if z[j] < 0 else 0.0
        total += (slope + ridge[j] * z[j] / 2) * z[j]
    return total + _sum_group_norms(groups, z)


@inner_kernel
def _sum_group_norms(groups: Groups | None, z: np.ndarray) -> float:
    if groups is None:
        return 0.0
    total, group = 0.0, 0
    while groups.offsets[group] < len(z):
        squares = multiply_in_group(groups, group, z, z)
        total += groups.weights[group] * np.sqrt(squares) if squares > 0 else 0.0
        group += 1
    return total


@inner_kernel
def multiply_in_group(groups: Groups, group: int, left: np.ndarray, right: np.ndarray) -> float:
    """Return the inner product of two vectors within one group, in its metric."""
    metric, total = groups.metric, 0.0
    for j in range(groups.offsets[group], groups.offsets[group + 1]):
        total += metric[j] * left[j] * metric[j] * right[j]
    return total


@kernel
def compute_residual(
    terms: Terms, alpha: float, z: np.ndarray, dual: np.ndarray, out: np.ndarray
) -> None:
    """Set `out` to `dual` minus the nearest subgradient of ``alpha · terms`` at a feasible `z`."""
    upper, lower, ridge, groups = terms
    for j in range(len(out)):
        value, high, low = dual[j], alpha * upper[j], -alpha * lower[j]
        slope = high if z[j] > 0 else low if z[j] < 0 else clip(value, low, high)
        out[j] = value - slope - alpha * ridge[j] * z[j]
    _subtract_group_subgradients(groups, alpha, z, out)


@inner_kernel
def _subtract_group_subgradients(
    groups: Groups | None, alpha: float, z: np.ndarray, out: np.ndarray
) -> None:
    if groups is None:
        return
    offsets, weights, metric = groups
    group = 0
    while offsets[group] < len(z):
        radius, squares = alpha * weights[group], multiply_in_group(groups, group, z, z)
        if squares > 0:
            factor = radius / np.sqrt(squares)
            for j in range(offsets[group], offsets[group + 1]):
                out[j] -= factor * metric[j] * metric[j] * z[j]
        elif radius > 0:  # project on the dual ball, in the dual metric
            for j in range(offsets[group], offsets[group + 1]):
                squares += (out[j] / metric[j]) * (out[j] / metric[j])
            factor = 1 - radius / np.sqrt(squares)
            for j in range(offsets[group], offsets[group + 1]):
                out[j] *= factor if factor > 0 else 0.0
        group += 1


@kernel
def compute_entry_alphas(terms: Terms, dual: np.ndarray, out: np.ndarray) -> float:
    """Set `out` to the least alpha for which `dual` is a subgradient at zero, group by group.

    Return the maximum, which is the dual norm. `out` must not be `dual`.
    """
    upper, lower, _, groups = terms
    for j in range(len(out)):
        out[j] = dual[j] / (upper[j] if dual[j] > 0 else -lower[j] if dual[j] < 0 else 1.0)
    _compute_group_entry_alphas(groups, upper, lower, dual, out)
    largest = 0.0
    for j in range(len(out)):
        largest = out[j] if out[j] > largest else largest
    return largest


@inner_kernel
def _compute_group_entry_alphas(
    groups: Groups | None, upper: np.ndarray, lower: np.ndarray, dual: np.ndarray, out: np.ndarray
) -> None:
    """Solve ``‖(|dual| − alpha · slopes)₊ / metric‖ = alpha · weight`` for each group.

    The difference is convex and decreasing in alpha, so Newton's method converges from below.
    """
    if groups is None:
        return
    offsets, weights, metric = groups
    group = 0
    while offsets[group] < len(out):
        start, stop, weight, alpha = offsets[group], offsets[group + 1], weights[group], 0.0
        group += 1
        for _ in range(_MAX_ROOT_STEPS if weight < np.inf else 0):
            total = derivative = 0.0
            for j in range(start, stop):
                slope = upper[j] if dual[j] > 0 else lower[j]
                excess = (abs(dual[j]) - alpha * slope) / metric[j]
                if excess > 0:  # false for the NaN of an infinite slope at alpha = 0
                    total += excess * excess
                    derivative += excess * slope / metric[j]
            norm = np.sqrt(total)
            increment = (norm - alpha * weight) / (derivative / norm + weight) if total else 0.0
            alpha += increment
            if derivative == 0 or not increment > 1e-15 * alpha:
                break
        for j in range(start, stop):
            out[j] = alpha


@kernel
def compute_term_gap(
    terms: Terms,
    alpha: float,
    z: np.ndarray,
    dual: np.ndarray,
    residual: np.ndarray,
    errors: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float, float, float]:
    """Bound the Fenchel-Young gap of ``alpha · terms`` at `z` and ``scale · dual``.

    `residual` comes from `compute_residual`, and is overwritten. Its elements are first reduced by
    their rounding `errors`. A ridge absorbs what remains; elsewhere that sets the largest feasible
    scale. Return ``terms(z) · alpha``, that scale, and ``(linear, quadratic)`` such that the gap
    at any smaller scale ``s`` is at most ``value + linear · s + quadratic · s²``.
    """
    ridge, linear, quadratic = terms.ridge, 0.0, 0.0
    for j in range(len(z)):
        value, error, curvature = residual[j], errors[j], alpha * ridge[j]
        rounding = clip(value, -error, error)
        absorbed = value - rounding + curvature * z[j] if curvature > 0 else 0.0
        quadratic += absorbed * absorbed / curvature if curvature > 0 else 0.0
        linear -= (dual[j] - rounding) * z[j]
        # The subtractions must not leave their own rounding where only zero is feasible.
        remainder, error = dual[j] - rounding - absorbed, 8e-16 * (abs(dual[j]) + abs(value))
        residual[j] = remainder - clip(remainder, -error, error)
    largest = compute_entry_alphas(terms, residual, scratch)
    scale = alpha / largest if largest > alpha else 1.0
    return alpha * compute_value(terms, z), scale, linear, quadratic / 2
