"""The Hessian of `Terms` away from their kinks, and steps that stop at those kinks.

The Hessian is ``diag(diagonal)`` minus the outer product of `radial` within each group.
"""

import numpy as np

from skadmm._jit import inner_kernel, kernel
from skadmm.functions.terms import Groups, Terms, multiply_in_group


@kernel
def compute_curvature(
    terms: Terms, alpha: float, z: np.ndarray, diagonal: np.ndarray, radial: np.ndarray
) -> None:
    """Compute the Hessian of ``alpha · terms`` at `z`. At a kink, `diagonal` is infinite."""
    upper, lower, ridge, groups = terms
    for j in range(len(z)):
        is_at_kink = z[j] == 0 and upper[j] + lower[j] > 0
        diagonal[j], radial[j] = np.inf if is_at_kink else alpha * ridge[j], 0.0
    _add_group_curvature(groups, alpha, z, diagonal, radial)


@inner_kernel
def _add_group_curvature(
    groups: Groups | None, alpha: float, z: np.ndarray, diagonal: np.ndarray, radial: np.ndarray
) -> None:
    if groups is None:
        return
    offsets, weights, metric = groups
    group = 0
    while offsets[group] < len(z):
        norm = np.sqrt(multiply_in_group(groups, group, z, z))
        curvature = alpha * weights[group] / norm if weights[group] > 0 else 0.0
        for j in range(offsets[group], offsets[group + 1]):
            square = metric[j] * metric[j]
            diagonal[j] += curvature * square
            radial[j] = np.sqrt(curvature) * square * z[j] / norm if norm > 0 else 0.0
        group += 1


@kernel
def add_curvature_product(
    groups: Groups | None,
    diagonal: np.ndarray,
    radial: np.ndarray,
    vector: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the product of that Hessian with `vector` to `out`, which becomes zero at the kinks."""
    for j in range(len(out)):
        out[j] = out[j] + diagonal[j] * vector[j] if diagonal[j] < np.inf else 0.0
    if groups is None:
        return
    group = 0
    while groups.offsets[group] < len(out):
        start, stop, alignment = groups.offsets[group], groups.offsets[group + 1], 0.0
        for j in range(start, stop):
            alignment += radial[j] * vector[j]
        for j in range(start, stop):
            out[j] -= alignment * radial[j]
        group += 1


@kernel
def add_radial_correction(
    groups: Groups | None, z: np.ndarray, radial: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Correct the solution `out` of ``H + diag(diagonal)`` for the groups' outer products.

    A norm has no curvature along `z`, so there the inverse is about that of ``H``, which is one.
    """
    if groups is None:
        return
    group = 0
    while groups.offsets[group] < len(out):
        start, stop = groups.offsets[group], groups.offsets[group + 1]
        alignment = squares = curvature = 0.0
        for j in range(start, stop):
            alignment += z[j] * vector[j]
            squares += z[j] * z[j]
            curvature += radial[j] * radial[j]
        for j in range(start, stop if curvature > 0 else start):
            out[j] += z[j] * alignment / squares * curvature / (1 + curvature)
        group += 1


@kernel
def stop_at_kinks(terms: Terms, start: np.ndarray, end: np.ndarray) -> int:
    """Set to zero the elements and groups of `end` that have passed a kink; return their count.

    A group has passed its kink once its component along `start` has changed sign.
    """
    count = 0
    for j in range(len(end)):
        if start[j] * end[j] < 0 and terms.upper[j] + terms.lower[j] > 0:
            end[j] = 0.0
            count += 1
    return count + _stop_groups_at_zero(terms.groups, start, end)


@inner_kernel
def _stop_groups_at_zero(groups: Groups | None, start: np.ndarray, end: np.ndarray) -> int:
    if groups is None:
        return 0
    count = group = 0
    while groups.offsets[group] < len(end):
        if groups.weights[group] > 0 and multiply_in_group(groups, group, start, end) < 0:
            count += 1
            for j in range(groups.offsets[group], groups.offsets[group + 1]):
                end[j] = 0.0
        group += 1
    return count


@kernel
def spread_maximum(groups: Groups | None, values: np.ndarray) -> None:
    """Replace each of `values` by the largest in its group."""
    if groups is None:
        return
    group = 0
    while groups.offsets[group] < len(values):
        start, stop = groups.offsets[group], groups.offsets[group + 1]
        largest = values[start]
        for j in range(start, stop):
            largest = values[j] if values[j] > largest else largest
        for j in range(start, stop):
            values[j] = largest
        group += 1
