"""Conversion between the caller's units and dtype and those of the solvers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skadmm.estimators.base import warn_unconverged
from skadmm.problems.signal.data_term import DataTerm
from skadmm.problems.signal.result import Restoration
from skadmm.solver import Settings


class Normalization:
    """An offset for each channel and one scale, which map an image into [−1, 1].

    The solvers are then invariant to the intensity scale. NaN is preserved. The offset is the
    constant that minimises the data term of `noise`.
    """

    def __init__(self, planes: np.ndarray, noise: str = "gaussian", *, center: bool = True):
        self.planes, self.noise = planes, noise
        per_channel: dict[str, Any] = {"axis": tuple(range(1, planes.ndim)), "keepdims": True}
        low = np.nanmin(planes, **per_channel).astype(float)
        high = np.nanmax(planes, **per_channel).astype(float)
        if noise == "impulse":
            location = np.quantile(planes, 0.5, method="lower", **per_channel).astype(float)
        else:
            location = np.mean(planes, dtype=float, where=planes == planes, **per_channel)
        self.offset = center * location.clip(low, high)  # exact for a constant channel
        self.scale = float(np.maximum(high - self.offset, self.offset - low).max()) or 1.0
        #: The data terms other than the Gaussian have the units of the image, as the penalty does.
        self.weight_unit = self.scale if noise == "gaussian" else 1.0

    def normalize_data(self, dtype: type[np.floating] = np.float64) -> np.ndarray:
        """Return ``(planes − offset) / scale``."""
        data = np.subtract(self.planes, self.offset, dtype=float)
        return np.divide(data, self.scale, out=np.empty(data.shape, dtype))

    def build_loss(self, dtype: type[np.floating] = np.float64) -> DataTerm:
        """Return the data term of the normalised data."""
        return DataTerm(self.normalize_data(dtype), self.noise, -self.offset / self.scale)

    def denormalize_result(self, result: Restoration, weight: float) -> Restoration:
        """Return `result` in float64 and in the original units, in which its weight is `weight`."""
        objective_unit = self.scale * self.weight_unit
        result.history.objective *= objective_unit
        result.history.dual_gap *= objective_unit
        return result._replace(
            values=np.multiply(result.values, self.scale, dtype=float) + self.offset,
            weight=float(weight),
            objective=float(result.objective) * objective_unit,
            dual_gap=float(result.dual_gap) * objective_unit,
        )


def round_to_float32(
    result: Restoration, tol: float, bound_increase: Callable[[np.ndarray], float]
) -> Restoration:
    """Return `result` in float32, or unchanged if rounding could violate `tol`.

    `bound_increase` maps the rounding error of the values to the increase of the objective.
    """
    values = result.values.astype(np.float32)
    increase = float(bound_increase(values - result.values))
    # If the gap already exceeds tol, rounding may at most double the excess.
    if not increase <= abs(tol * result.objective - result.dual_gap):
        return result
    objective, gap = result.objective + increase, result.dual_gap + increase
    return result._replace(values=values, objective=objective, dual_gap=gap)


def restore_channel_axis(result: Restoration, channel_axis: int | None) -> Restoration:
    """Invert `move_channels_first` on ``result.values``."""
    planes = result.values
    values = planes[0] if channel_axis is None else np.moveaxis(planes, 0, channel_axis)
    return result._replace(values=np.ascontiguousarray(values))


def finalize_result(
    function_name: str,
    result: Restoration,
    settings: Settings,
    full_output: bool,
    restore_labels: Callable[[np.ndarray], Any] = np.asarray,
) -> Any:
    """Warn if `result` did not converge, and return it, or its values unless `full_output`."""
    converged, gap, objective = np.atleast_1d(result.converged, result.dual_gap, result.objective)
    warn_unconverged(function_name, converged, gap, objective, settings)
    values = restore_labels(result.values)
    return result._replace(values=values) if full_output else values
