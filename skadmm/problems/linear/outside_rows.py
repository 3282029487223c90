"""Multipliers for the rows of ``D`` whose variables are all zero.

Such a row is at its kink if it has no offset, so any feasible multiplier leaves the dual objective
as it is. Those multipliers can take over a variable's excess correlation, which proves that it is
zero although its own terms are too weak.
"""

import numpy as np

from skadmm.functions.curvature import spread_maximum
from skadmm.functions.terms import Terms, apply_prox, compute_residual
from skadmm.problems.linear.screening import compute_scores
from skadmm.problems.linear.structure import Rows

# Fractions of alpha. Descent towards a smaller set reaches the feasible one in finitely many steps.
_STAGE_FRACTIONS = 0.97, 0.97, 0.99, 0.99, 0.998, 0.998, 0.9995, 0.9995
_FEASIBLE_FRACTION = 0.9999
_MIN_REDUCTION = 0.8  # of the excess by one stage; otherwise some variables must enter
_STEP_COUNT, _MOMENTUM = 8, 0.8  # the count is for each stage
_MARGIN_FRACTION = 0.03  # of an overlapping group's weight


class OutsideRows:
    """Choose the multipliers that a working set leaves open.

    Attributes
    ----------
    terms : Terms
        Those that must balance the remainder. A variable that only overlapping groups penalise
        gets a small slope as a margin, and they shrink: a ball contains a smaller ball plus a box.
    """

    def __init__(self, terms: Terms, rows: Rows):
        self.terms, self._rows = terms, rows
        self._magnitudes = rows.matrix.map_entries(np.abs)
        self._steps = 1 / (self._magnitudes.multiply(np.ones(len(terms.upper))) + 1e-300)
        self._is_eligible = (rows.offsets == 0) & (rows.terms.ridge == 0)
        self._dual_set, self._is_group_row = rows.terms, np.zeros(len(rows.offsets))
        self._has_margin = np.zeros(len(terms.upper), bool)
        self._stage_fractions = np.array(_STAGE_FRACTIONS)
        if (groups := rows.terms.groups) is None:
            return
        short, sizes = rows.matrix.sparse, np.diff(groups.offsets).astype(np.intp)
        slopes = _MARGIN_FRACTION * rows.terms.group_thresholds / np.sqrt(sizes).repeat(sizes)
        self._is_group_row[:] = slopes > 0
        entries = slopes[: short.height].repeat(short.lengths) * np.abs(short.data)
        margins = np.full(len(terms.upper), np.inf)
        np.minimum.at(margins, short.indices[entries > 0], entries[entries > 0])
        self._has_margin = (margins < np.inf) & (terms.thresholds == 0)
        margins = np.where(self._has_margin, margins, 0.0)
        self.terms = terms._replace(upper=terms.upper + margins, lower=terms.lower + margins)
        if self._has_margin.any():  # the steps must end well inside a margin
            self._stage_fractions /= 2
        weights = (1 - _MARGIN_FRACTION) * groups.weights
        self._dual_set = rows.terms._replace(groups=groups._replace(weights=weights))

    def balance(
        self,
        alpha: float,
        correlations: np.ndarray,
        multipliers: np.ndarray,
        coef: np.ndarray,
        members: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return new multipliers that prove most variables zero, and the remaining correlations."""
        compute_scores(self.terms, 1.0, coef, 0 * coef, scores := np.empty(len(coef)))
        is_fixed, is_member = scores > 0, np.zeros(len(coef), bool)
        is_member[members] = True
        for attempt in range(3):  # a member for which this fails keeps its own certificate
            is_blocked = self._magnitudes.multiply(is_fixed * 1.0)
            spread_maximum(self._rows.terms.groups, is_blocked)
            is_free = self._is_eligible & (is_blocked == 0)
            result, has_failed = self._descend(alpha, correlations, multipliers, is_free)
            if not (has_failed := has_failed & is_member).any():
                break
            is_fixed = is_member if attempt else is_fixed | has_failed
        remainder = correlations - self._rows.matrix.correlate(result)
        has_no_free_group = self._magnitudes.correlate(is_free * self._is_group_row) == 0
        remainder[self._has_margin & has_no_free_group] *= 1 / np.finfo(float).eps
        return result, remainder

    def _descend(
        self, alpha: float, correlations: np.ndarray, initial: np.ndarray, is_free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reduce the excess by projected gradient steps; also return where the free rows failed."""
        matrix, (zeros, excess) = self._rows.matrix, np.zeros((2, len(correlations)))
        totals = self._magnitudes.correlate(is_free * 1.0)
        metric, outside = (totals > 0) / (totals + (totals == 0)), np.empty(len(initial))

        def project(multipliers: np.ndarray) -> np.ndarray:  # by Moreau's identity
            apply_prox(self._dual_set, alpha, multipliers, outside)
            return np.where(is_free, multipliers - outside, initial)

        def compute_excess(multipliers: np.ndarray, fraction: float) -> np.ndarray:
            remainder = correlations - matrix.correlate(multipliers)
            compute_residual(self.terms, fraction * alpha, zeros, remainder, excess)
            return excess * metric

        previous = multipliers = project(initial)
        last_total = np.inf
        for fraction in self._stage_fractions:
            total = np.abs(compute_excess(multipliers, _FEASIBLE_FRACTION)).sum()
            if not 0 < total < _MIN_REDUCTION * last_total:
                break
            last_total = total
            for _ in range(_STEP_COUNT):
                start = multipliers + _MOMENTUM * (multipliers - previous)
                step = matrix.multiply(compute_excess(start, fraction))
                previous, multipliers = multipliers, project(start + self._steps * step)
        return multipliers, compute_excess(multipliers, _FEASIBLE_FRACTION) != 0
