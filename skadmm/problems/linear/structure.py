"""The solver's form of a model's penalties and constraints, and its map to the coefficients."""

from typing import NamedTuple

import numpy as np

from skadmm.functions.terms import Terms
from skadmm.linalg.rows import RowMatrix


class Rows(NamedTuple):
    """The general part of a problem, ``terms(matrix @ variables − offsets)``."""

    matrix: RowMatrix
    offsets: np.ndarray
    terms: Terms

    def restrict(self, variables: np.ndarray) -> tuple[Rows | None, np.ndarray]:
        """Return the rows that involve `variables`, on those alone, and their indices."""
        short, dense = self.matrix.sparse.take_columns(variables), self.matrix.dense[:, variables]
        is_kept = np.append(short.lengths > 0, dense.any(axis=1)) | self.violated_mask
        (indices,), count = is_kept.nonzero(), short.height
        if not len(indices):
            return None, indices
        dense = np.ascontiguousarray(dense[is_kept[count:]])
        matrix = RowMatrix(short.select_rows(is_kept[:count]), dense)
        return Rows(matrix, self.offsets[indices], self.terms.select(indices)), indices

    @property
    def violated_mask(self) -> np.ndarray:
        """The constraints that exclude zero."""
        upper, lower, *_ = self.terms
        return (np.where(self.offsets < 0, upper, lower) == np.inf) & (self.offsets != 0)

    def find_required_variables(self) -> np.ndarray:
        """Return a mask such that the constraints can hold, if ever, with the others at zero."""
        is_constraint = (self.terms.upper + self.terms.lower == np.inf) & self.violated_mask.any()
        return self.matrix.map_entries(np.abs).correlate(is_constraint * 1.0) > 0


class SortedNorm(NamedTuple):
    """``Σ weights_j |scales ∘ w[columns]|_(j)`` for each output, with the largest first."""

    columns: np.ndarray
    scales: np.ndarray
    weights: np.ndarray  # non-increasing, and the first is positive

    def compute_dual_norm(self, duals: np.ndarray) -> float:
        """Return the largest dual norm of a row of `duals`, which has an entry for each column."""
        magnitudes = np.sort(np.abs(duals) / self.scales)[..., ::-1]
        return float((magnitudes.cumsum(axis=-1) / self.weights.cumsum()).max())


class ConcaveTerm(NamedTuple):
    """A function of each ``|scales ∘ w[columns]|``, for ``λ = alpha · strength``.

    Its derivative is ``λ`` up to ``knot · λ``, and falls linearly to zero at ``gamma · λ``.
    """

    columns: np.ndarray
    scales: np.ndarray
    strength: float
    knot: float
    gamma: float

    def evaluate(self, magnitudes: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the values at the columns' `magnitudes`, and the derivatives over `alpha`."""
        level, span = alpha * self.strength, self.gamma - self.knot
        ratios = np.minimum(magnitudes * self.scales / level, self.gamma)
        fractions = np.maximum(ratios - self.knot, 0) / span
        values = (ratios - span / 2 * fractions**2) * level * level
        return values, (1 - fractions) * self.scales * self.strength


class Structure(NamedTuple):
    """``terms(v)`` plus `rows`, on variables ``v`` in the units of X.

    A column of X has one variable for each output, or one for each output and each latent group
    that holds it. The outputs are consecutive, and so are the columns of a group.
    """

    terms: Terms
    rows: Rows | None = None
    columns: np.ndarray | None = None  # the column of each run of outputs, unless that is 0, 1, ...
    bounds: np.ndarray | None = None  # (2, n_columns), which `rows` enforce only to rounding
    latent_groups: np.ndarray | None = None  # the group of each of `columns`; −1 for none
    sorted_norms: tuple[SortedNorm, ...] = ()  # these two need an outer iteration
    concave_terms: tuple[ConcaveTerm, ...] = ()

    @property
    def has_outer_terms(self) -> bool:
        """Whether some term needs an outer iteration."""
        return bool(self.sorted_norms or self.concave_terms)

    def add_slopes(self, slopes: np.ndarray) -> Structure:
        """Add an L1 penalty whose weights have the shape (n_outputs, n_columns)."""
        slopes = (slopes if self.columns is None else slopes[:, self.columns]).T.ravel()
        upper, lower, ridge, groups = self.terms
        return self._replace(terms=Terms(upper + slopes, lower + slopes, ridge, groups))

    def replace_by_l1(self, output_count: int) -> Structure:
        """Replace each sorted norm and concave term by an L1 penalty of its mean slope at zero."""
        if not self.has_outer_terms:
            return self
        slopes = np.zeros((output_count, len(self.terms.upper) // output_count))
        for norm in self.sorted_norms:
            slopes[:, norm.columns] += norm.scales * norm.weights.mean()
        for term in self.concave_terms:
            slopes[:, term.columns] += term.scales * term.strength
        return self.add_slopes(slopes)._replace(sorted_norms=(), concave_terms=())

    def multiply(self, alpha: float) -> Structure:
        """Multiply the penalties by `alpha`, and drop the rows if that leaves none in force."""
        rows = self.rows and self.rows._replace(terms=self.rows.terms.multiply(alpha))
        is_void = rows is None or rows.terms.unpenalized_mask.all()
        return self._replace(terms=self.terms.multiply(alpha), rows=None if is_void else rows)

    @property
    def is_ridge(self) -> bool:
        """Whether the only term is a ridge on every variable."""
        upper, lower, ridge, groups = self.terms
        has_others = groups or self.rows or self.has_outer_terms
        has_slopes = upper.any() or lower.any()
        return bool(ridge.all()) and not (has_others or has_slopes or self.columns is not None)

    def split_coefficients(self, coef: np.ndarray, output_count: int) -> np.ndarray:
        """Return feasible variables for each problem. Latent groups with no zero share equally."""
        columns, (upper, lower, *_) = self.columns, self.terms
        coef = (coef if columns is None else coef[:, columns]).astype(np.float64)
        if self.latent_groups is not None and columns is not None:
            labels = self.latent_groups + 1
            for row in coef:
                is_whole = (np.bincount(labels, row == 0)[labels] == 0) | (labels == 0)
                row *= is_whole / np.maximum(np.bincount(columns, is_whole)[columns], 1)
        variables = coef if output_count == 1 else coef.T.reshape(1, -1)
        return np.where(np.where(variables > 0, upper, lower) < np.inf, variables, 0.0)

    def merge_variables(
        self, variables: np.ndarray, output_count: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Turn variables by alpha and problem into coefficients, and the active latent groups."""
        coefs, active_groups = variables, None
        if output_count > 1:
            coefs = variables.reshape(len(variables), -1, output_count).transpose(0, 2, 1)
        if self.latent_groups is not None:
            labels, is_used = self.latent_groups + 1, coefs.any(axis=1)
            active_groups = np.array([np.bincount(labels, row)[1:] > 0 for row in is_used])
        if self.columns is not None:
            coefs = np.array([[np.bincount(self.columns, row) for row in part] for part in coefs])
        if self.bounds is not None:
            coefs = coefs.clip(*self.bounds)
        return np.ascontiguousarray(coefs), active_groups
