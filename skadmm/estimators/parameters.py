"""Validate scalar parameters, with one rule for each name across all the estimators."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from skadmm.solver import Settings


class Rule(NamedTuple):
    """A predicate on a value, and the description that follows "must be" in the error."""

    is_valid: Callable[[Any], bool]
    description: str

    def allow_choices(self, *choices: str | None) -> Rule:
        """Return a rule that also accepts `choices`."""
        extra = make_choice_rule(*choices)
        return Rule(
            lambda v: extra.is_valid(v) or self.is_valid(v),
            f"{self.description}, or {extra.description}",
        )


def make_number_rule(low: float, high: float = math.inf, *, strict: bool = False) -> Rule:
    """Accept a finite real number in ``[low, high]``, or in ``(low, high)`` if `strict`."""

    def is_valid(value: Any) -> bool:
        if not isinstance(value, (float, int, Real)) or isinstance(value, bool):
            return False
        return math.isfinite(value) and (low < value < high if strict else low <= value <= high)  # type: ignore[operator]

    if high == math.inf:
        return Rule(is_valid, f"a finite number {'>' if strict else '>='} {low}")
    interval = f"({low}, {high})" if strict else f"[{low}, {high}]"
    return Rule(is_valid, f"a number in {interval}")


def make_integer_rule(low: int) -> Rule:
    """Accept an integer >= `low`."""
    return Rule(lambda v: isinstance(v, (int, Integral)) and int(v) >= low, f"an integer >= {low}")


def make_sequence_rule(item_rule: Rule, description: str) -> Rule:
    """Accept a tuple, list or vector whose items all satisfy `item_rule`."""

    def is_valid(value: Any) -> bool:
        is_sequence = isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) == 1
        return is_sequence and all(map(item_rule.is_valid, value))

    return Rule(is_valid, f"a tuple of {description}")


def make_choice_rule(*choices: str | None) -> Rule:
    """Accept one of `choices`."""
    return Rule(
        lambda v: (v is None or isinstance(v, str)) and v in choices,
        " or ".join(map(repr, choices)),
    )


def _is_quantile(value: Any) -> bool:
    is_list = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 1
    levels = list(value) if is_list else [value]
    return bool(levels) and all(map(make_number_rule(0, 1, strict=True).is_valid, levels))


FLAG = Rule(lambda v: isinstance(v, (bool, np.bool_)), "True or False")
SHAPE = make_sequence_rule(make_integer_rule(1), "positive integers")

#: An estimator adds to these, or overrides them, in its ``_rules``.
RULES: dict[str, Rule] = {
    "alpha": make_number_rule(0),
    "l1_ratio": make_number_rule(0, 1),
    "quantile": Rule(_is_quantile, "a number in (0, 1), or a non-empty list of such numbers"),
    "delta": make_number_rule(0, strict=True),
    "power": Rule(
        make_number_rule(1, 2).is_valid,
        "a number in [1, 2], where the Tweedie deviance is convex in the linear predictor",
    ),
    "fit_intercept": FLAG,
    "standardize": FLAG,
    "positive": FLAG,
    "rho": make_number_rule(0, strict=True).allow_choices("auto"),
    "adaptive_rho": FLAG,
    "relaxation": make_number_rule(0, 2, strict=True),
    "polish": FLAG,
    "tol": make_number_rule(0),
    "max_iter": make_integer_rule(1),
    "warm_start": FLAG,
    "verbose": make_integer_rule(0),
    "eps": make_number_rule(0, 1, strict=True),
    "n_jobs": Rule(
        lambda v: isinstance(v, Integral) and v != 0, "a non-zero integer"
    ).allow_choices(None),
}

_OPTIONS = [
    (name, value, type(value)) for name, value in Settings._field_defaults.items() if name != "rho"
]


def check_parameters(
    owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule] = RULES
) -> None:
    """Raise a ValueError for the first of `values` that violates its rule."""
    for name, value in values.items():
        rule = rules.get(name)
        if rule is not None and not rule.is_valid(value):
            raise ValueError(
                f"The {name!r} parameter of {owner} must be {rule.description}; got {value!r}."
            )


def extract_solver_settings(values: Mapping[str, Any]) -> Settings:
    """Extract the solver's options from validated parameters, as built-in types."""
    rho = values.get("rho", "auto")
    options = [
        value if type(value := values.get(name, default)) is cast else cast(value)
        for name, default, cast in _OPTIONS
    ]
    return Settings(None if isinstance(rho, str) else float(rho), *options)
