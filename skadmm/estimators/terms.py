"""The base class of penalties and constraints, and their nesting in an estimator's parameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from skadmm._pickling import set_public_module
from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.columns import is_keyed
from skadmm.estimators.docstrings import expand_placeholders
from skadmm.estimators.groups import Groups
from skadmm.estimators.parameters import RULES, Rule
from skadmm.problems.linear.regularizer import Regularizer


class Term(BaseEstimator, ABC):
    """A penalty or a constraint on some columns. It holds only parameters, and is never fitted."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES
    _public_module: ClassVar[str]

    columns: Any

    def __init_subclass__(cls, **kwargs: Any):
        super().__init_subclass__(**kwargs)
        cls.__doc__ = expand_placeholders(cls.__doc__)
        is_public = Term not in cls.__bases__ and not cls.__name__.startswith("_")
        if is_public and cls.__module__.startswith("skadmm."):
            set_public_module(cls, cls._public_module)

    @abstractmethod
    def _add_to(
        self, regularizer: Regularizer, columns: ColumnSubset, prefix: str
    ) -> Groups | None:
        """Add this term on `columns`, and return its groups if it has any.

        Errors name a parameter as ``prefix + name``.
        """

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _are_equal(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(type(self))  # the parameters are mutable


def _are_equal(left: Any, right: Any) -> bool:
    """Compare parameter values, which may be nested containers, arrays or data frames."""
    if left is right:
        return True
    if nw.dependencies.is_into_dataframe(left) or nw.dependencies.is_into_series(left):
        return type(left) is type(right) and bool(left.equals(right))
    if is_keyed(left):
        return (
            isinstance(right, Mapping)
            and left.keys() == right.keys()
            and all(_are_equal(value, right[key]) for key, value in left.items())
        )
    if sparse.issparse(left) or sparse.issparse(right):
        is_comparable = sparse.issparse(left) == sparse.issparse(right)
        return is_comparable and left.shape == right.shape and not (left != right).nnz
    if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
        return len(left) == len(right) and all(map(_are_equal, left, right, strict=True))
    return not is_keyed(right) and np.array_equal(left, right)


def index_terms(parameter: str, value: Any) -> dict[str, Any]:
    """Return the items of one term, a list or a dict, by their names in ``get_params``."""
    if isinstance(value, Mapping):
        return {f"{parameter}__{key}": item for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return {f"{parameter}__{index}": item for index, item in enumerate(value)}
    return {parameter: value}


class NestedTermsMixin(BaseEstimator):
    """Expose the terms of ``penalty`` and ``constraints`` as nested parameters."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if `deep`, those of each term: ``penalty__0__strength``."""
        params = super().get_params(deep=False)
        for parameter in params.keys() & {"penalty", "constraints"}:
            params[parameter] = vars(self)[parameter]
        nested = {}
        for parameter, value in params.items() if deep else ():
            if parameter in ("penalty", "constraints"):
                items = index_terms(parameter, getattr(self, parameter))
            else:
                items = {parameter: value}
            for name, item in items.items():
                if isinstance(item, BaseEstimator):
                    nested[name] = item
                    nested |= {f"{name}__{key}": entry for key, entry in item.get_params().items()}
        return nested | params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A term that changes is copied first, since other models may share it."""
        nested = [name for name in params if name.startswith(("penalty__", "constraints__"))]
        updated = copy(self)
        BaseEstimator.set_params(updated, **{k: v for k, v in params.items() if k not in nested})
        for name in sorted(nested, key=lambda name: name.count("__")):  # terms before parameters
            if name not in (valid_names := updated.get_params()):
                raise ValueError(
                    f"Invalid parameter {name!r} for estimator {type(self).__name__}. The "
                    f"parameters of its terms are {[key for key in valid_names if '__' in key]}."
                )
            parameter, *keys = name.split("__")
            terms = _replace_item(getattr(updated, parameter), keys, params[name])
            setattr(updated, parameter, terms)
        self.__dict__.update(vars(updated))
        return self


def _replace_item(container: Any, keys: list[str], value: Any) -> Any:
    """Return a shallow copy of a term, list or dict, with `value` at the path `keys`."""
    if not keys:
        return value
    if isinstance(container, Term):
        return copy(container).set_params(**{"__".join(keys): value})
    is_mapping = isinstance(container, Mapping)
    items = {
        key: _replace_item(item, keys[1:], value) if str(key) == keys[0] else item
        for key, item in (container.items() if is_mapping else enumerate(container))
    }
    return items if is_mapping else type(container)(items.values())
