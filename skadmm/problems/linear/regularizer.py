"""The penalties and constraints of a model, and their lowering to `Terms` and rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from skadmm.functions.terms import Groups, Terms, concatenate_terms
from skadmm.linalg.csr import Csr, stack_csr
from skadmm.linalg.rows import RowMatrix
from skadmm.problems.linear.structure import ConcaveTerm, Rows, SortedNorm, Structure

_LONGEST_SPARSE_ROW = 32  # or the square root of the width, if that is more


class _GroupTerm(NamedTuple):
    columns: np.ndarray  # ordered by group
    sizes: np.ndarray
    weights: np.ndarray
    metric: np.ndarray
    is_latent: bool = False


class Regularizer:
    """A sum of penalties at ``alpha = 1``, and constraints, on the coefficients of one output.

    The penalties act on standardised coefficients, and the constraints on those in the units of X.
    All weights are finite and non-negative.
    """

    def __init__(self, column_count: int):
        self._count = column_count
        self._l1, self._ridge = np.zeros((2, column_count))
        self._bounds: np.ndarray | None = None
        self._groups: list[_GroupTerm] = []
        self._penalty_rows: list[tuple[Csr, np.ndarray]] = []
        self._constraints: list[tuple[Csr, np.ndarray, np.ndarray]] = []
        self.sorted_norms: list[SortedNorm] = []  # both with unit scales; `lower` omits them
        self.concave_terms: list[ConcaveTerm] = []

    def add_l1(self, weights: np.ndarray | float) -> None:
        """Add ``Σ weights_j |w_j|``."""
        self._l1 += weights

    def add_ridge(self, weights: np.ndarray | float) -> None:
        """Add ``½ Σ weights_j w_j²``."""
        self._ridge += weights

    def add_groups(
        self,
        columns: np.ndarray,
        group_indices: np.ndarray,
        weights: np.ndarray,
        *,
        metric: np.ndarray | None = None,
        is_latent: bool = False,
    ) -> None:
        """Add ``Σ_g weights_g ‖(metric ∘ w)_g‖₂``, given pairs of a column and its group.

        A group spans all the outputs. `metric` is positive, with an entry for each pair. If
        `is_latent`, ``w`` is a sum of one vector for each group, and the norms are of those; an
        infinite weight then removes its group.
        """
        order = group_indices.argsort(kind="stable")
        sizes = np.bincount(group_indices, minlength=len(weights))
        metric = np.ones(len(order)) if metric is None else metric[order]
        weights = weights if sizes.all() else weights[sizes > 0]
        term = _GroupTerm(columns[order], sizes[sizes > 0], weights, metric, is_latent)
        self._groups.insert(0 if is_latent else len(self._groups), term)

    def add_rows(self, matrix: Csr, weights: np.ndarray) -> None:
        """Add ``Σ weights_i |(matrix w)_i|``. `matrix` has no repeated or zero entries."""
        if matrix.height:
            self._penalty_rows.append((matrix, weights))

    def add_differences(self, edges: np.ndarray, weights: np.ndarray) -> None:
        """Add ``Σ weights_e |w_i − w_j|``, over the pairs of distinct columns in `edges`."""
        signs, lengths = np.tile([-1.0, 1.0], len(edges)), np.full(len(edges), 2)
        self.add_rows(Csr.from_lengths(signs, edges.ravel(), lengths, self._count), weights)

    def add_bounds(self, lower: np.ndarray | float, upper: np.ndarray | float) -> None:
        """Require ``lower ≤ w ≤ upper``."""
        if self._bounds is None:
            self._bounds = np.repeat([[-np.inf], [np.inf]], self._count, axis=1)
        np.maximum(self._bounds[0], lower, out=self._bounds[0])
        np.minimum(self._bounds[1], upper, out=self._bounds[1])
        if (self._bounds[0] > self._bounds[1]).any():
            raise create_infeasibility_error()

    def exclude(self, mask: np.ndarray) -> None:
        """Require ``w = 0`` in the columns of `mask`."""
        if np.count_nonzero(mask):
            self.add_bounds(np.where(mask, 0.0, -np.inf), np.where(mask, 0.0, np.inf))

    def add_constraints(self, matrix: Csr, lower: np.ndarray, upper: np.ndarray) -> None:
        """Require ``lower ≤ matrix w ≤ upper``. `matrix` has no repeated or zero entries."""
        self._constraints.append((matrix, lower, upper))

    def lower(
        self, output_count: int, deviations: np.ndarray | None, is_void: np.ndarray | None
    ) -> Structure:
        """Return the `Structure`, given the divisors that standardise the columns.

        The columns of the mask `is_void` hold only rounding error, and are set to zero if possible.
        """
        slopes, ridge = self._l1, self._ridge
        if deviations is not None:
            slopes, ridge = slopes * deviations, ridge * deviations**2
        terms = Terms(slopes, slopes, ridge)
        has_rows = self._penalty_rows or self._constraints or self._bounds is not None
        if output_count == 1 and is_void is None and not (has_rows or self._groups):
            return Structure(terms)

        deviations = np.ones(self._count) if deviations is None else deviations
        groups, general_groups = self._partition_groups(deviations)
        blocks = [_create_group_rows(term, self._count) for term in general_groups]
        for matrix, weights in self._penalty_rows:
            matrix = matrix._replace(data=matrix.data * deviations[matrix.indices])
            blocks.append((matrix, np.zeros(len(weights)), Terms(weights, weights, 0 * weights)))
        for constraint in self._constraints:
            blocks += _create_constraint_rows(*constraint)
        if self._bounds is not None:
            # A bound at zero is an infinite slope, and the others are rows.
            lower, upper = self._bounds
            terms = Terms(
                np.where(upper == 0, np.inf, slopes), np.where(lower == 0, np.inf, slopes), ridge
            )
            sides = np.where(lower == 0, -np.inf, lower), np.where(upper == 0, np.inf, upper)
            blocks += _create_constraint_rows(
                Csr.create_selection(np.arange(self._count), self._count), *sides
            )
        if is_void is not None:
            for matrix, _, _ in blocks:
                is_void[matrix.indices] = False
            upper, lower = (np.where(is_void, np.inf, side) for side in terms[:2])
            terms = Terms(upper, lower, ridge)

        columns = latent_groups = None
        if groups:
            terms, columns, latent_groups = _attach_groups(terms, groups, blocks)
        rows = _stack_rows(blocks, columns, output_count) if blocks else None
        bounds = self._bounds if rows else None
        return Structure(_repeat_terms(terms, output_count), rows, columns, bounds, latent_groups)

    def _partition_groups(
        self, deviations: np.ndarray
    ) -> tuple[list[_GroupTerm], list[_GroupTerm]]:
        """Return the group terms that are jointly separable, and the others."""
        separable, general = [], []
        is_claimed = np.zeros(self._count, bool)
        for term in self._groups:
            term = term._replace(metric=term.metric * deviations[term.columns])
            is_overlapping = not term.is_latent and np.bincount(term.columns).max() > 1
            if not (is_overlapping or is_claimed[term.columns].any()):
                separable.append(term)
                is_claimed[term.columns] = True
            elif term.is_latent:
                raise ValueError(
                    'Two group penalties with overlap="latent" share a column of X. Put all their '
                    "groups in one penalty."
                )
            else:
                general.append(term)
        return separable, general


def create_infeasibility_error() -> ValueError:
    """Return the error for constraints that contradict each other."""
    return ValueError(
        "The bounds and constraints are infeasible: no coefficients satisfy all of them. "
        "Relax or remove those that contradict each other."
    )


type _Block = tuple[Csr, np.ndarray, Terms]  # rows on the columns of X, their offsets and terms


def _create_groups(term: _GroupTerm) -> Groups:
    return Groups(np.append(0, term.sizes.cumsum()).astype(np.uint64), term.weights, term.metric)


def _create_group_rows(term: _GroupTerm, width: int) -> _Block:
    zeros = np.zeros(len(term.columns))
    return (
        Csr.create_selection(term.columns, width),
        zeros,
        Terms(zeros, zeros, zeros, _create_groups(term)),
    )


def _create_constraint_rows(matrix: Csr, lower: np.ndarray, upper: np.ndarray) -> list[_Block]:
    """Return a row for each equality and for each finite side of an inequality."""
    blocks, is_equality = [], lower == upper
    for mask, offsets, slopes in (
        (is_equality, lower, (np.inf, np.inf)),
        ((lower > -np.inf) & ~is_equality, lower, (0.0, np.inf)),
        ((upper < np.inf) & ~is_equality, upper, (np.inf, 0.0)),
    ):
        if count := np.count_nonzero(mask):
            terms = Terms(np.full(count, slopes[0]), np.full(count, slopes[1]), np.zeros(count))
            blocks.append((matrix.select_rows(mask), offsets[mask], terms))
    return blocks


def _attach_groups(
    terms: Terms, parts: list[_GroupTerm], blocks: list[_Block]
) -> tuple[Terms, np.ndarray | None, np.ndarray | None]:
    """Order the variables by group; return their terms, columns and latent groups.

    An optimal latent decomposition has the signs of its sum, so slopes carry over to the copies.
    A ridge does not, and is appended to `blocks`.
    """
    width = len(terms.upper)
    copy_counts = np.bincount(np.concatenate([part.columns for part in parts]), minlength=width)
    (rest,) = (copy_counts == 0).nonzero()
    ones = np.ones(len(rest))
    singletons = _GroupTerm(rest, ones.astype(int), 0 * ones, ones, False)
    fields = zip(*(part[:4] for part in (*parts, singletons)), strict=True)
    columns, sizes, weights, metric = map(np.concatenate, fields)
    merged, latent_groups = _GroupTerm(columns, sizes, weights, metric), None
    upper, lower, ridge, _ = terms.select(columns)
    if parts[0].is_latent:
        latent_groups = np.full(len(columns), -1)
        latent_groups[: len(parts[0].columns)] = np.arange(len(parts[0].sizes)).repeat(
            parts[0].sizes
        )
        is_removed = np.isinf(merged.weights)
        upper[is_removed.repeat(merged.sizes)] = lower[is_removed.repeat(merged.sizes)] = np.inf
        merged.weights[is_removed] = 0
        (shared,) = ((copy_counts > 1) & (terms.ridge > 0)).nonzero()
        if len(shared):
            zeros = np.zeros(len(shared))
            blocks.append(
                (
                    Csr.create_selection(shared, width),
                    zeros,
                    Terms(zeros, zeros, terms.ridge[shared]),
                )
            )
            ridge[copy_counts[columns] > 1] = 0
    is_identity = len(columns) == width and not np.count_nonzero(columns != np.arange(width))
    return (
        Terms(upper, lower, ridge, _create_groups(merged)),
        None if is_identity else columns,
        latent_groups,
    )


def _repeat_terms(terms: Terms, count: int) -> Terms:
    """Return the terms for `count` outputs. Groups of one element become slopes."""
    upper, lower, ridge, groups = terms
    if groups and count == 1 and len(groups.weights) == len(upper):
        slopes = groups.weights * groups.metric
        return Terms(upper + slopes, lower + slopes, ridge)
    if count == 1:
        return terms
    groups = groups and Groups(
        groups.offsets * np.uint64(count), groups.weights, groups.metric.repeat(count)
    )
    return Terms(upper.repeat(count), lower.repeat(count), ridge.repeat(count), groups)


def _stack_rows(blocks: list[_Block], columns: np.ndarray | None, output_count: int) -> Rows:
    matrices, offsets, parts = zip(*blocks, strict=True)
    matrix = stack_csr(list(matrices))
    terms = _repeat_terms(concatenate_terms(list(parts)), output_count)
    if columns is not None or output_count > 1:
        array = matrix.to_scipy() if columns is None else matrix.to_scipy()[:, columns]
        matrix = stack_csr(
            [Csr.from_scipy(sparse.kron(array, sparse.eye_array(output_count), "csr"))]
        )
    return create_rows(matrix, np.concatenate(offsets).repeat(output_count), terms)


def create_rows(matrix: Csr, offsets: np.ndarray, terms: Terms) -> Rows:
    """Move the long rows of `matrix` to its dense part."""
    is_long = matrix.lengths > max(_LONGEST_SPARSE_ROW, matrix.width**0.5)
    if terms.groups:
        is_long &= terms.group_thresholds == 0
    if not np.count_nonzero(is_long):
        return Rows(RowMatrix(matrix, np.empty((0, matrix.width))), offsets, terms)
    order = is_long.argsort(kind="stable")
    rows = RowMatrix(matrix.select_rows(~is_long), matrix.select_rows(is_long).densify())
    return Rows(rows, offsets[order], terms.select(order))
