"""Least squares with one structured term: groups, fusion, a penalty matrix or constraints."""

from dataclasses import KW_ONLY
from typing import Any

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearRegressor
from skadmm.estimators.penalty_terms import (
    OVERLAP_RULE,
    FusedPenalty,
    GeneralizedPenalty,
    GroupPenalty,
    L1Penalty,
    PenaltyTerm,
)
from skadmm.estimators.terms import NestedTermsMixin


@define_parameters
class ADMMGroupLasso(LinearRegressor):
    """Linear regression that keeps or drops whole groups of columns.

    Minimises::

        Σᵢ sᵢ (yᵢ − xᵢw − b)² / (2 Σᵢ sᵢ) + alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) Σ_g v_g ‖w_g‖₂)

    for sample weights ``s`` and group weights ``v``.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty.
    %(group_parameters)s
    l1_ratio : float, default=0.0
        The weight of an L1 term, which also drops columns inside the groups that are kept.
    %(positive_parameter)s
    %(overlap_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    groups_ : ndarray of shape (n_groups,)
        The groups' labels: sorted, or in the order of the lists.
    active_groups_ : ndarray
        The labels of the groups that have a non-zero coefficient, or a non-zero latent vector.
    %(solver_attributes)s
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    groups: Any = None
    group_weights: Any = None
    l1_ratio: float = 0.0
    positive: bool = False
    overlap: str | None = None

    _rules = LinearRegressor._rules | {"overlap": OVERLAP_RULE}

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        # With explicit columns, it is an error for lists to leave one out.
        options: Any = {"strength": 1 - self.l1_ratio, "columns": slice(None)}
        return {
            "group_": GroupPenalty(self.groups, self.group_weights, self.overlap, **options),
            "": L1Penalty(strength=self.l1_ratio),
        }


@define_parameters
class ADMMFusedLasso(LinearRegressor):
    """Linear regression whose neighbouring coefficients tie, and vanish, in runs.

    Minimises::

        Σᵢ sᵢ (yᵢ − xᵢw − b)² / (2 Σᵢ sᵢ) + alpha (l1_ratio ‖w‖₁ + (1 − l1_ratio) Σ_edges |wᵢ − wⱼ|)

    for sample weights ``s``. Fused coefficients are exactly equal; with `standardize`, it is
    those of the scaled columns that are.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty.
    l1_ratio : float, default=0.5
        The weight of the L1 term: 1 is the lasso and 0 only fuses.
    edges : array-like of shape (n_edges, 2) or adjacency matrix, optional
        Pairs of column indices or labels, or a square sparse matrix or DataFrame whose non-zero
        entries mark the pairs. By default each column is joined to the next.
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from skadmm import ADMMFusedLasso
    >>> model = ADMMFusedLasso(alpha=2.0, fit_intercept=False)
    >>> model.fit(2 * np.eye(4), [0, 0, 6, 6]).coef_
    array([0. , 0. , 1.5, 1.5])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    edges: Any = None

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        return {
            "": L1Penalty(strength=self.l1_ratio),
            "edge_": FusedPenalty(self.edges, strength=1 - self.l1_ratio),
        }


@define_parameters
class ADMMGeneralizedLasso(LinearRegressor):
    """Linear regression with an L1 penalty on linear combinations of the coefficients.

    Minimises::

        Σᵢ sᵢ (yᵢ − xᵢw − b)² / (2 Σᵢ sᵢ) + alpha ‖Dw‖₁

    for sample weights ``s``. Where a row of ``D`` selects one coefficient or the difference of two,
    its zeros are exact. Those of other rows hold to rounding.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty.
    penalty_matrix : array-like or sparse matrix of shape (n_rows, n_features), optional
        ``D``, of any rank. The default is the identity, which gives the lasso. With
        `standardize`, it acts on the coefficients of the scaled columns. The columns of a
        DataFrame are matched to those of X by label.
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(solver_attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from skadmm import ADMMGeneralizedLasso
    >>> D = np.diff(np.eye(4), axis=0)
    >>> model = ADMMGeneralizedLasso(alpha=1.0, penalty_matrix=D, fit_intercept=False)
    >>> model.fit(2 * np.eye(4), [0, 0, 6, 6]).coef_
    array([0.5, 0.5, 2.5, 2.5])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    penalty_matrix: Any = None

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        matrix = self.penalty_matrix
        return {"penalty_": L1Penalty() if matrix is None else GeneralizedPenalty(matrix)}


@define_parameters
class ADMMConstrainedLasso(NestedTermsMixin, LinearRegressor):
    """The lasso, with bounds on the coefficients and linear equalities and inequalities.

    Minimises::

        Σᵢ sᵢ (yᵢ − xᵢw − b)² / (2 Σᵢ sᵢ) + alpha ‖w‖₁

    for sample weights ``s``, subject to ``lower ≤ w ≤ upper`` and to ``lb ≤ Aw ≤ ub`` for each
    constraint. Bounds hold exactly and constraints to rounding, in the units of X even with
    `standardize`. If no coefficients satisfy them all, `fit` raises a ValueError.

    Parameters
    ----------
    alpha : float or "auto", default=1.0
        The strength of the penalty. Zero gives constrained least squares.
    %(constraint_parameters)s
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(regression_attributes)s
    %(solver_attributes)s

    Notes
    -----
    With bounds or constraints, ``coef_`` is float64 even for float32 X, since rounding it would
    break them.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.optimize import LinearConstraint
    >>> from skadmm import ADMMConstrainedLasso
    >>> sum_to_one = LinearConstraint(np.ones(4), 1, 1)
    >>> model = ADMMConstrainedLasso(bounds=(0, None), constraints=sum_to_one, fit_intercept=False)
    >>> model.fit(2 * np.eye(4), [2, 1, 0, -1]).coef_
    array([0.75, 0.25, 0.  , 0.  ])
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    bounds: Any = None
    constraints: Any = None
