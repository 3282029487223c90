"""The constraints, which `skadmm.constraints` exports."""

from typing import Any

import numpy as np

from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.columns import ColumnIndex
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.parameters import FLAG, RULES, check_parameters
from skadmm.estimators.structure import is_labelled_constraint, parse_constraint, parse_limits
from skadmm.estimators.terms import Term, index_terms
from skadmm.linalg.csr import Csr
from skadmm.problems.linear.regularizer import Regularizer


class ConstraintTerm(Term):
    """Linear inequalities on the coefficients of ``columns``, in the units of X."""

    _public_module = "skadmm.constraints"


@define_parameters
class MonotoneConstraint(ConstraintTerm):
    """``w₁ ≤ w₂ ≤ …`` over `columns`, in the order given.

    Parameters
    ----------
    columns : sequence, slice, callable or None
        Labels, indices, or a predicate on the label. None is all the columns.
    increasing : bool, default=True
        False reverses the inequalities.
    """

    columns: Any
    increasing: bool = True

    _rules = RULES | {"increasing": FLAG}

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        count, signs = columns.count - 1, [-1.0, 1.0] if self.increasing else [1.0, -1.0]
        pairs = np.arange(columns.count).repeat(2)[1:-1]
        matrix = Csr.from_lengths(np.tile(signs, count), pairs, np.full(count, 2), columns.count)
        limits = np.zeros(count), np.full(count, np.inf)
        regularizer.add_constraints(columns.expand_matrix(matrix), *limits)


@define_parameters
class SumConstraint(ConstraintTerm):
    """``lower ≤ Σⱼ wⱼ ≤ upper`` over `columns`.

    Parameters
    ----------
    lower, upper : float or None
        None leaves that side unbounded, and equal values make an equality.
    columns : sequence, slice or callable, optional
        Labels, indices, or a predicate on the label. By default, all the columns.
    """

    lower: float | None
    upper: float | None
    columns: Any = None

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        count = columns.count
        matrix = Csr.from_lengths(np.ones(count), np.arange(count), np.array([count]), count)
        limits = parse_limits(self.lower, self.upper, ColumnIndex(1), "constraints")
        regularizer.add_constraints(columns.expand_matrix(matrix), *limits)


def add_constraints(regularizer: Regularizer, constraints: Any, columns: ColumnSubset) -> None:
    """Add every accepted format of the ``constraints`` parameter."""
    is_list = isinstance(constraints, (list, tuple)) and not is_labelled_constraint(constraints)
    items = index_terms("constraints", constraints) if is_list else {"constraints": constraints}
    for name, item in items.items():
        if isinstance(item, ConstraintTerm):
            check_parameters(f"{type(item).__name__} in {name}", vars(item), item._rules)
            subset = columns.select_subset(item.columns, f"{name}__columns")
            item._add_to(regularizer, subset.drop_offset(), f"{name}__")
        else:
            regularizer.add_constraints(*parse_constraint(item, columns))
