"""Sparse logistic regression, for two or more classes."""

from dataclasses import KW_ONLY
from typing import Any

from skadmm.estimators.classifier import LinearClassifier
from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.groups import Groups, parse_groups
from skadmm.estimators.parameters import RULES
from skadmm.estimators.penalty_terms import ElasticNetPenalty, GroupPenalty, L1Penalty, PenaltyTerm
from skadmm.estimators.penalty_weights import parse_feature_weights, parse_group_weights
from skadmm.problems.linear.regularizer import Regularizer


class _ScaledGroupPenalty(GroupPenalty):
    """``Σ_g weights_g ‖(v ∘ w)_g‖₂`` over disjoint groups, where ``v`` is `penalty_weights`."""

    penalty_weights: Any

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> Groups:
        groups = parse_groups(self.groups, columns)
        if groups.is_overlapping:
            raise ValueError(
                "groups overlap. Put each column in exactly one group, or use ADMMClassifier with "
                "GroupPenalty(groups, overlap=...)."
            )
        weights, excluded = parse_group_weights(self.weights, groups, columns)
        regularizer.exclude(excluded[groups.group_indices])
        metric, _ = parse_feature_weights(self.penalty_weights, columns)
        (kept,) = metric.nonzero()  # an unpenalised column leaves its group
        if self.strength and len(kept):
            indices = groups.group_indices[kept]
            regularizer.add_groups(kept, indices, self.strength * weights, metric=metric[kept])
        return groups


@define_parameters
class ADMMLogisticRegression(LinearClassifier):
    """Logistic regression with an L1, elastic-net or group penalty.

    Minimises::

        −Σᵢ sᵢ log P(yᵢ | xᵢ) / Σᵢ sᵢ + alpha Σⱼ vⱼ (l1_ratio |wⱼ| + ½ (1 − l1_ratio) wⱼ²)

    for sample weights ``s`` and penalty weights ``v``. With `groups` the penalty is::

        alpha (l1_ratio ‖v ∘ w‖₁ + (1 − l1_ratio) Σ_g u_g ‖(v ∘ w)_g‖₂)

    for group weights ``u``. Three or more classes get a multinomial model, with a row of
    coefficients for each. A group then holds its columns' coefficients in all the rows.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" is 1% of `compute_alpha_max` or, for a pure ridge, of
        that of the L1 penalty. The ``alpha`` of scikit-learn's ``LogisticRegression`` is this one
        times ``Σᵢ sᵢ``.
    l1_ratio : float, optional
        The weight of the L1 term: by default 1 without `groups`, and 0 with them.
    groups : int, sequence, dict or callable, optional
        A block size; one label for each column; lists of column indices or names; a dict of
        such lists; or a function from column name to label. With 1, a multinomial model keeps
        or drops each column for all the classes at once.
    group_weights : array-like of shape (n_groups,) or dict, optional
        In the order of ``groups_``, or by label. The default is the square root of the group's
        number of columns; 0 leaves a group unpenalised and ``inf`` excludes it.
    %(penalty_weights_parameter)s
    %(class_weight_parameter)s
    %(linear_parameters)s
    %(solver_parameters)s

    Attributes
    ----------
    %(classification_attributes)s
    groups_, active_groups_ : ndarray
        With `groups`: the labels of all the groups, and of those that the model uses.
    alpha_ : float
        The value of `alpha`; for "auto", 1% of `compute_alpha_max`.
    %(solver_attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skadmm import ADMMLogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> ADMMLogisticRegression(0.1, standardize=True).fit(X, y).get_support(indices=True)
    array([ 7, 20, 21, 27])
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    l1_ratio: float | None = None
    groups: Any = None
    group_weights: Any = None
    penalty_weights: Any = None
    class_weight: Any = None

    _rules = LinearClassifier._rules | {"l1_ratio": RULES["l1_ratio"].allow_choices(None)}

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        l1_ratio = float(self.groups is None) if self.l1_ratio is None else self.l1_ratio
        if self.groups is None:
            if self.group_weights is not None:
                raise ValueError("group_weights needs groups. For columns, use penalty_weights.")
            return {"penalty_": ElasticNetPenalty(l1_ratio, self.penalty_weights)}
        groups = _ScaledGroupPenalty(self.groups, self.group_weights, strength=1 - l1_ratio)
        groups.penalty_weights = self.penalty_weights
        return {"penalty_": L1Penalty(self.penalty_weights, strength=l1_ratio), "group_": groups}
