"""Validation of the arrays and options of the restoration functions."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple, TypedDict

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from scipy import sparse

from skadmm.estimators.parameters import (
    FLAG,
    RULES,
    SHAPE,
    Rule,
    check_parameters,
    extract_solver_settings,
    make_choice_rule,
    make_number_rule,
    make_sequence_rule,
)
from skadmm.estimators.validation import require_numeric
from skadmm.linalg.memory import require_working_memory
from skadmm.problems.signal.data_term import NOISE_MODELS
from skadmm.solver import Settings

_SPACING_RULE = make_sequence_rule(make_number_rule(0, strict=True), "finite numbers > 0")
_MIN_CHECKED_SIZE = 2**23  # pixels; a smaller image needs under 1 GiB
RESTORATION_RULES = {
    **RULES,
    "weight": make_number_rule(0).allow_choices(None),
    "tol": make_number_rule(0).allow_choices(None),
    "isotropic": FLAG,
    "full_output": FLAG,
    "channel_axis": Rule(lambda v: isinstance(v, Integral), "an integer").allow_choices(None),
    "noise": make_choice_rule(*NOISE_MODELS),
    "spacing": _SPACING_RULE.allow_choices(None),
    "shape": SHAPE,
    "image_shape": SHAPE.allow_choices(None),
    "boundary": make_choice_rule("open", "periodic"),
    "order": Rule(lambda v: isinstance(v, Integral) and v in range(4), "0, 1, 2 or 3"),
    "wavelet": Rule(lambda v: isinstance(v, str), "the name of a wavelet").allow_choices(None),
}
#: If K has a null space, only a positive weight determines the solution.
INVERSE_RULES = RESTORATION_RULES | {"weight": make_number_rule(0, strict=True).allow_choices(None)}


class SolverOptions(TypedDict, total=False):
    """The keywords that every restoration function forwards to the solver."""

    tol: float | None
    max_iter: int
    rho: float | str
    adaptive_rho: bool
    relaxation: float
    verbose: int


class Request(NamedTuple):
    """The validated arguments that all the total-variation problems share."""

    weight: float | None
    isotropic: bool
    settings: Settings
    input_dtype: np.dtype


def check_arguments(
    function_name: str, arguments: Mapping[str, Any], rules: Mapping[str, Rule]
) -> None:
    """Validate the scalars in a function's ``locals()``, and its ``options``."""
    option_names = SolverOptions.__annotations__
    if unknown_names := [name for name in arguments["options"] if name not in option_names]:
        raise TypeError(
            f"{function_name}() got an unexpected keyword argument {unknown_names[0]!r}. "
            f"The solver's options are {', '.join(option_names)}."
        )
    check_parameters(function_name, {**arguments, **arguments["options"]}, rules)


def build_settings(grid: tuple[int, ...], options: Mapping[str, Any]) -> Settings:
    """Return the settings for the `SolverOptions` in `options`; `grid` sets the default `tol`."""
    options = {name: options[name] for name in SolverOptions.__annotations__ if name in options}
    if options.get("tol") is None:
        options["tol"] = 1e-6 if is_one_dimensional(grid) else 1e-4
    return extract_solver_settings(options)


def is_one_dimensional(grid: tuple[int, ...]) -> bool:
    """Return whether at most one axis of `grid` is longer than 1."""
    return sum(n > 1 for n in grid) <= 1


def compute_lazy(values: Any) -> Any:
    """Compute a Dask collection: ``np.asarray`` would drop its mask or its index."""
    return values.compute() if hasattr(values, "__dask_graph__") else values


def convert_to_array(values: Any, name: str, *, allow_complex: bool = False) -> np.ndarray:
    """Return a non-empty numeric array, with NaN for masked and null entries."""
    values = compute_lazy(values)
    if sparse.issparse(values):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray().")
    array = values
    try:
        if isinstance(values, (list, tuple)):
            # np.asarray drops the masks of the items, and np.ma.asarray is slow on scalars.
            has_masks = any(issubclass(cls, np.ma.MaskedArray) for cls in set(map(type, values)))
            array = np.ma.asarray(values) if has_masks else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers. {error}") from error
    require_numeric(array, name)
    mask = np.ma.getmask(array) if np.ma.isMA(array) else np.ma.nomask
    array = np.asarray(array)
    if array.dtype == object:
        if is_pandas_series(values) or is_pandas_dataframe(values):
            array = np.where(values.isna(), np.nan, array)  # pd.NA cannot be cast
        try:
            array = array.astype(complex if allow_complex else float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers. {error}") from error
    if array.dtype.kind not in ("biufc" if allow_complex else "biuf"):
        expected = "numbers" if allow_complex else "real numbers"
        raise ValueError(f"{name} must hold {expected}; got dtype {array.dtype}.")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty array; got shape {array.shape}.")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return np.where(mask, np.nan, array) if mask.any() else array


def check_finite(values: np.ndarray, name: str, hint: str) -> None:
    """Raise a ValueError that ends with `hint` if `values` contains NaN or infinity."""
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN, infinity or masked entries. {hint}")


def check_counts(values: np.ndarray, name: str, noise: str) -> None:
    """Raise a ValueError if `noise` is Poisson and `values` has a negative entry."""
    if noise == "poisson" and (minimum := values.min()) < 0:
        raise ValueError(
            f"Negative values in data: {name} must be >= 0 for noise='poisson'; got a minimum of "
            f"{minimum:g}. Clip it at 0, or use noise='gaussian'."
        )


def check_memory(shape: tuple[int, ...], array_count: int = 15) -> None:
    """Raise a MemoryError unless `array_count` float64 images of `shape` can be allocated."""
    if (size := math.prod(shape)) >= _MIN_CHECKED_SIZE:  # working_memory does not limit an image
        task = f"Restoring an array of shape {shape}"
        require_working_memory(1, task, "Restore it in tiles, or downsample it", array_count * size)


def check_mask(mask: np.ndarray, shapes: list[tuple[int, ...]]) -> np.ndarray:
    """Return `mask` as a boolean array, which must have one of `shapes`."""
    if mask.shape not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"mask has shape {mask.shape}, but it must have the shape {expected}.")
    is_nonzero = mask != 0
    if not (mask[is_nonzero] == mask.max()).all():
        raise ValueError(
            "mask must be boolean, or hold only 0 and one other number; got the values "
            f"{np.unique(mask)[:5]}. Apply a threshold first."
        )
    return is_nonzero


def move_channels_first(image: np.ndarray, channel_axis: int | None) -> np.ndarray:
    """Return a view of shape ``(n_channels, *grid)``."""
    if channel_axis is not None and not -image.ndim <= channel_axis < image.ndim:
        raise ValueError(f"channel_axis={channel_axis} is not an axis of the shape {image.shape}.")
    planes = image[None] if channel_axis is None else np.moveaxis(image, channel_axis, 0)
    if not 1 <= planes.ndim - 1 <= 3:
        raise ValueError(
            f"The image must have 1, 2 or 3 axes besides its channel_axis; got the shape "
            f"{image.shape} with channel_axis={channel_axis}."
        )
    return planes
