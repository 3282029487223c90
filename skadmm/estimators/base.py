"""The base estimator: parameter validation, pickling, atomic fits and the convergence warning."""

import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metadata_routing import AutoRequestMixin

import skadmm
from skadmm import __version__
from skadmm._pickling import set_public_module
from skadmm.estimators.docstrings import expand_placeholders
from skadmm.estimators.parameters import RULES, Rule, check_parameters, extract_solver_settings
from skadmm.linalg.threads import single_threaded_blas
from skadmm.problems.linear.problem import Fits
from skadmm.solver import Settings

MAX_ITER: int = Settings().max_iter
# A warning points to the first stack frame outside these.
LIBRARY_DIRECTORIES = tuple(path + os.sep for path in (*skadmm.__path__, *sklearn.__path__))


class ADMMEstimator(AutoRequestMixin, BaseEstimator):
    """Base class of the estimators."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES
    # The notebook repr shows parameter tooltips only for a class with a documentation link.
    _doc_link_module = "skadmm"
    _doc_link_template = "https://pypi.org/project/skadmm/"

    def __init_subclass__(cls, **kwargs: Any):
        super().__init_subclass__(**kwargs)
        cls.__doc__ = expand_placeholders(cls.__doc__)
        is_internal = cls.__module__.startswith(("skadmm.estimators.", "skadmm.selection."))
        if is_internal and cls.__name__.startswith("ADMM"):
            set_public_module(cls, "skadmm")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_skadmm_version": __version__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle; parameters added since it was written take their defaults."""
        state = _get_parameter_defaults(type(self).__init__) | state
        version = state.pop("_skadmm_version", __version__)
        if version != __version__ and _parse_version(version) > _parse_version(__version__):
            warnings.warn(
                f"This {type(self).__name__} was pickled by skadmm {version}, but {__version__} "
                "is installed, so its results may be invalid. Upgrade skadmm.",
                stacklevel=2,
            )
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validate_settings(self) -> Settings:
        """Validate the scalar parameters that differ from their defaults; return the settings."""
        state, defaults = vars(self), _get_parameter_defaults(type(self).__init__)
        changed = {
            name: value for name, value in state.items() if value is not defaults.get(name, self)
        }
        check_parameters(type(self).__name__, changed, self._rules)
        if changed.keys().isdisjoint(Settings._fields):
            return _get_default_settings(type(self).__init__)
        return extract_solver_settings(state)

    @contextmanager
    def _begin_atomic_fit(self) -> Iterator[Settings]:
        """Run a fit that either completes or leaves the estimator as it was."""
        saved_state = vars(self).copy()
        try:
            with single_threaded_blas():
                yield self._validate_settings()
        except BaseException:
            self.__dict__ = saved_state
            raise

    def _clear_fitted_attributes(self) -> None:
        """Delete the fitted attributes, so that none survives from an earlier fit."""
        self.__dict__ = {
            name: value for name, value in vars(self).items() if not name.endswith("_")
        }

    def _copy_fitted_attributes(self, fitted: BaseEstimator) -> None:
        self.__dict__.update(item for item in vars(fitted).items() if item[0].endswith("_"))

    def _warn_if_unconverged(self, fits: Fits, settings: Settings) -> None:
        """Warn if any of `fits` did not converge."""
        progress = fits.converged, fits.gaps, fits.objectives
        warn_unconverged(type(self).__name__, *progress, settings, n_iters=fits.n_iters)


class Transformer(TransformerMixin, ADMMEstimator):
    """An estimator whose `transform` keeps float32 input in float32."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@cache
def _get_parameter_defaults(constructor: Callable) -> dict[str, Any]:
    parameters = inspect.signature(constructor).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


@cache
def _get_default_settings(constructor: Callable) -> Settings:
    return extract_solver_settings(_get_parameter_defaults(constructor))


def _parse_version(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def estimator_has(method: str) -> Callable[[Any], bool]:
    """Return the test, for ``available_if``, of whether a wrapped estimator has `method`."""
    return lambda wrapper: hasattr(wrapper.estimator, method)


def warn_unconverged(
    estimator_name: str,
    converged: np.ndarray,
    gaps: np.ndarray,
    objectives: np.ndarray,
    settings: Settings,
    *,
    n_iters: np.ndarray | None = None,
) -> None:
    """Emit one ConvergenceWarning for all the problems whose gap exceeds `tol`, if any."""
    if settings.tol == 0 or converged.all():
        return
    failed = ~converged
    count = f" on {failed.sum()} of {failed.size} problems" if failed.size > 1 else ""
    with np.errstate(invalid="ignore"):
        gap = np.max(gaps[failed] / np.maximum(objectives[failed], np.finfo(float).tiny))
    description = f"the relative duality gap is {gap:.1e}"
    if np.isnan(gap):
        description = "the duality gap is not finite"
    if n_iters is not None and n_iters[failed].max() < settings.max_iter:
        limit = ""
        remedy = (
            "The problem is nearly singular, so rounding prevents a proof of optimality. The best "
            "point seen is returned. Raise alpha, or remove dependent columns and extreme rows."
        )
    else:
        limit = f" in max_iter={settings.max_iter} iterations"
        disabled = [name for name in ("adaptive_rho", "polish") if not getattr(settings, name)]
        remedy = f"Raise max_iter or tol{''.join(f', or set {name}=True' for name in disabled)}."
    warnings.warn(
        f"{estimator_name} did not converge{limit}{count}: {description}, against "
        f"tol={settings.tol:g}. {remedy}",
        ConvergenceWarning,
        skip_file_prefixes=LIBRARY_DIRECTORIES,
    )
