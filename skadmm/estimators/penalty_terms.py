"""The penalties, which `skadmm.penalties` exports."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
from scipy import special

from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.groups import Groups, parse_groups
from skadmm.estimators.parameters import RULES, check_parameters, make_choice_rule, make_number_rule
from skadmm.estimators.penalty_weights import (
    check_weights,
    parse_feature_weights,
    parse_group_weights,
)
from skadmm.estimators.structure import parse_edges, parse_matrix
from skadmm.estimators.terms import Term, index_terms
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.problems.linear.structure import ConcaveTerm, SortedNorm

OVERLAP_RULE = make_choice_rule("sum", "latent", None)
_OVERLAP_MESSAGE = """groups overlap, which is ambiguous. Put each column in one group, or set:
  overlap="sum"      penalise the sum of the groups' norms; a dropped group zeroes all its columns
  overlap="latent"   select a union of groups; a column stays if any of its groups does"""


@define_parameters
class PenaltyTerm(Term):
    """``strength`` times a function of the coefficients of ``columns``."""

    _rules = RULES | {"strength": make_number_rule(0), "overlap": OVERLAP_RULE}
    _public_module = "skadmm.penalties"

    _: KW_ONLY
    strength: float = 1.0
    columns: Any = None

    def _get_ridge_ratio(self) -> float:
        """Return the weight of the squared L2 part, from 0 to 1."""
        return 0.0

    def __eq__(self, other: object) -> bool:
        # SelectFromModel keeps all the non-zeros only if ``estimator.penalty == "l1"``.
        if isinstance(other, str):
            return other == "l1" and not self._get_ridge_ratio()
        return super().__eq__(other)

    __hash__ = Term.__hash__


@define_parameters
class ElasticNetPenalty(PenaltyTerm):
    """``Σⱼ vⱼ (l1_ratio |wⱼ| + ½ (1 − l1_ratio) wⱼ²)``, which keeps correlated columns together.

    Parameters
    ----------
    l1_ratio : float, default=0.5
        The weight of the L1 term: 1 is `L1Penalty` and 0 is `L2Penalty`.
    %(column_weights_parameter)s
    %(penalty_term_parameters)s
    """

    l1_ratio: float = 0.5
    weights: Any = None

    def _get_ridge_ratio(self) -> float:
        return 1 - self.l1_ratio

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        weights: Any = float(self.strength)
        if self.weights is not None:
            factors, excluded = parse_feature_weights(self.weights, columns, prefix + "weights")
            regularizer.exclude(columns.expand_values(excluded))
            weights = weights * factors
        weights = columns.expand_values(weights)
        if self.l1_ratio > 0:
            regularizer.add_l1(self.l1_ratio * weights)
        if self.l1_ratio < 1:
            regularizer.add_ridge((1 - self.l1_ratio) * weights)


@define_parameters
class L1Penalty(ElasticNetPenalty):
    """``Σⱼ vⱼ |wⱼ|``, which sets single coefficients to zero.

    Parameters
    ----------
    %(column_weights_parameter)s
    %(penalty_term_parameters)s
    """

    l1_ratio: ClassVar[float] = 1.0  # type: ignore[misc]


@define_parameters
class L2Penalty(ElasticNetPenalty):
    """``½ Σⱼ vⱼ wⱼ²``, which shrinks coefficients and selects none.

    Parameters
    ----------
    %(column_weights_parameter)s
    %(penalty_term_parameters)s
    """

    l1_ratio: ClassVar[float] = 0.0  # type: ignore[misc]


@define_parameters
class GroupPenalty(PenaltyTerm):
    """``Σ_g v_g ‖w_g‖₂``, which keeps or drops whole groups of columns.

    In a multinomial model, a group holds its columns' coefficients for all the classes.

    Parameters
    ----------
    groups : int, sequence, dict or callable, optional
        A block size; one label for each of `columns`; lists of column indices or names; a dict of
        such lists; or a function from column name to label. The term does not act on a column
        that no list contains, but lists must cover `columns` if that is given. By default each
        column is a group; `GroupedPipeline` replaces that default.
    weights : array-like of shape (n_groups,) or dict, optional
        ``v``, in the order of ``groups_`` or by label. The default is the square root of the
        group's size; 0 leaves a group unpenalised and ``inf`` excludes it.
    %(overlap_parameter)s
    %(penalty_term_parameters)s
    """

    groups: Any = None
    weights: Any = None
    overlap: str | None = None

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> Groups:
        groups = parse_groups(self.groups, columns, must_cover=self.columns is not None)
        weights, excluded = parse_group_weights(self.weights, groups, columns, prefix + "weights")
        weights, is_overlapping = self.strength * weights, groups.is_overlapping
        if is_overlapping and self.overlap is None:
            raise ValueError(_OVERLAP_MESSAGE)
        if is_latent := is_overlapping and self.overlap == "latent":
            weights[excluded] = np.inf
        elif np.count_nonzero(excluded):
            counts = np.bincount(groups.columns, excluded[groups.group_indices], columns.count)
            regularizer.exclude(columns.expand_values(counts > 0))
        indices = columns.expand_indices(groups.columns)
        if is_latent or self.strength:
            regularizer.add_groups(indices, groups.group_indices, weights, is_latent=is_latent)
        return Groups(groups.labels, indices, groups.group_indices, is_latent)


@define_parameters
class FusedPenalty(PenaltyTerm):
    """``Σ_e v_e |wᵢ − wⱼ|`` over the edges ``e = (i, j)``, which ties neighbouring coefficients.

    Parameters
    ----------
    edges : array-like of shape (n_edges, 2) or adjacency matrix, optional
        Pairs of column indices or labels, or a square sparse matrix or DataFrame whose non-zero
        entries mark the pairs. By default, a chain over `columns` in the order given.
    weights : array-like of shape (n_edges,), optional
        ``v``, 1 by default. The edges of an adjacency matrix are in the row-major order of its
        upper triangle.
    %(penalty_term_parameters)s
    """

    edges: Any = None
    weights: Any = None

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        columns = columns.drop_offset() if self.edges is None else columns
        edges = columns.expand_indices(parse_edges(self.edges, columns))
        weights = np.full(len(edges), float(self.strength))
        if self.weights is not None:
            factors, is_infinite = check_weights(self.weights, len(edges), prefix + "weights")
            if is_infinite.any():
                raise ValueError(
                    f"{prefix}weights must be finite; got inf at index {is_infinite.argmax()}. "
                    "To tie two coefficients, pass an equality in constraints."
                )
            weights *= factors
        (kept,) = (weights * (edges[:, 0] != edges[:, 1])).nonzero()
        regularizer.add_differences(edges.take(kept, axis=0), weights[kept])


@define_parameters
class GeneralizedPenalty(PenaltyTerm):
    """``‖Dw‖₁``, which sets linear combinations of the coefficients to zero.

    Parameters
    ----------
    matrix : array-like or sparse matrix of shape (n_rows, n_columns)
        ``D``, of any rank, with a column for each of `columns`. The columns of a DataFrame are
        matched to those of X by label.
    %(penalty_term_parameters)s
    """

    matrix: Any

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        matrix = columns.expand_matrix(parse_matrix(self.matrix, columns, prefix + "matrix"))
        if self.strength:
            regularizer.add_rows(matrix, np.full(matrix.height, float(self.strength)))


@define_parameters
class SlopePenalty(PenaltyTerm):
    """``Σⱼ vⱼ |w|₍ⱼ₎``, with the largest magnitude first, which selects and clusters coefficients.

    Parameters
    ----------
    weights : array-like of shape (n_columns,), optional
        ``v``: finite, non-negative and non-increasing. The default is the Benjamini-Hochberg
        sequence ``vⱼ = Φ⁻¹(1 − j · fdr / 2p)``, for ``p`` columns other than ``offset_column``.
    fdr : float, default=0.1
        The false discovery rate of the default weights, in (0, 1).
    %(penalty_term_parameters)s
    """

    weights: Any = None
    fdr: float = 0.1

    _rules = PenaltyTerm._rules | {"fdr": make_number_rule(0, 1, strict=True)}

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        columns = columns.drop_offset()
        count, indices = columns.count, columns.expand_indices(np.arange(columns.count))
        if self.weights is None:
            weights = -special.ndtri(np.arange(1, count + 1) * self.fdr / (2 * count))
        else:
            weights, is_infinite = check_weights(self.weights, count, prefix + "weights")
            weights[is_infinite] = np.inf
            if (is_invalid := is_infinite | (weights > np.append(np.inf, weights[:-1]))).any():
                raise ValueError(
                    f"{prefix}weights must be finite and non-increasing, since they apply by rank; "
                    f"got {weights[is_invalid][0]:g} at index {is_invalid.argmax()}. Pass finite "
                    "weights in descending order."
                )
        if (weights := self.strength * weights).any():
            regularizer.sorted_norms.append(SortedNorm(indices, np.ones(count), weights))


class _ConcavePenalty(PenaltyTerm):
    """A `ConcaveTerm` on each column."""

    _knot: float
    gamma: float

    def _add_to(self, regularizer: Regularizer, columns: ColumnSubset, prefix: str) -> None:
        if self.strength:
            indices = columns.expand_indices(np.arange(columns.count))
            shape = float(self.strength), self._knot, float(self.gamma)
            regularizer.concave_terms.append(ConcaveTerm(indices, np.ones(len(indices)), *shape))


@define_parameters
class MCPPenalty(_ConcavePenalty):
    """The minimax concave penalty, which selects coefficients and does not shrink large ones.

    For ``λ = alpha · strength``, each coefficient costs ``λ|w| − w² / (2 gamma)`` up to
    ``|w| = gamma λ``, and a constant beyond. It is not convex: a fit ends at a stationary point.

    Parameters
    ----------
    gamma : float, default=3.0
        Positive. As it grows, the penalty tends to `L1Penalty`.
    %(penalty_term_parameters)s
    """

    gamma: float = 3.0

    _rules = PenaltyTerm._rules | {"gamma": make_number_rule(0, strict=True)}
    _knot = 0.0


@define_parameters
class SCADPenalty(_ConcavePenalty):
    """The smoothly clipped absolute deviation, which does not shrink large coefficients.

    For ``λ = alpha · strength``, its slope is ``λ`` up to ``|w| = λ``, and falls linearly to zero
    at ``|w| = gamma λ``. It is not convex: a fit ends at a stationary point.

    Parameters
    ----------
    gamma : float, default=3.7
        Above 1. As it grows, the penalty tends to `L1Penalty`.
    %(penalty_term_parameters)s
    """

    gamma: float = 3.7

    _rules = PenaltyTerm._rules | {"gamma": make_number_rule(1, strict=True)}
    _knot = 1.0


def parse_penalty(penalty: Any) -> dict[str, PenaltyTerm]:
    """Validate one term, a list or a dict; return the terms by the prefix of their parameters."""
    for key in penalty if isinstance(penalty, Mapping) else ():
        if not isinstance(key, str) or "__" in key:
            raise ValueError(f'The keys of penalty must be strings without "__"; got {key!r}.')
    terms = index_terms("penalty", penalty)
    for name, term in terms.items():
        if not isinstance(term, PenaltyTerm):
            raise ValueError(
                "penalty must be an instance from skadmm.penalties, such as L1Penalty(), or a list "
                f"or dict of them; got {name}={term!r}. Constraints belong in constraints."
            )
        check_parameters(f"{type(term).__name__} in {name}", vars(term), term._rules)
    return {f"{name}__": term for name, term in terms.items()}
