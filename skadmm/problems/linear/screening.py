"""The choice of the variables that enter a working set."""

import numpy as np

from skadmm._jit import kernel
from skadmm.functions.curvature import spread_maximum
from skadmm.functions.terms import Terms, compute_entry_alphas
from skadmm.linalg.design import Design
from skadmm.linalg.memory import require_working_memory
from skadmm.losses.base import Loss, SmoothLoss
from skadmm.problems.linear.structure import Structure

#: A score above this violates the optimality condition by more than rounding.
VIOLATION = 1 + 1e-11
#: If a working set is used below this fraction, its columns resemble each other.
MIN_SUPPORT_FRACTION = 0.65
_CANDIDATE = 0.9  # a variable with a lower score is not expected to enter
_FIRST_SIZE = 100  # variables for each output; a problem that has no more is solved whole
_FIRST_SIZE_WITH_ROWS = 600  # variables; a problem with general rows and no more is solved whole
_LOOKAHEAD_WITH_ROWS = 1.5  # multiplies the scores of the candidates
_MAX_SUPPORT_FRACTION = 0.8  # a working set that is used beyond this fraction was far too small
_MAX_MEMBER_FRACTION = 0.75  # beyond it, all the variables cost less than another working set
_LARGE_SUPPORT = 400  # beyond it, an exact solution costs much more than a loose one
_LOOSE_REDUCTION = 0.1  # of the residual, while the working set is still changing
_MAX_SHRINKING_COUNT = 10  # after this many working sets for one alpha, they only grow


def may_screen_rows(design: Design, size: int) -> bool:
    """Tell whether a problem with general rows is costly enough to repay working sets."""
    is_banded = design.is_sparse and design.X.nnz <= 4 * design.shape[0]
    return size > _FIRST_SIZE_WITH_ROWS and not is_banded


class Screening:
    """Choose the working sets of one problem."""

    def __init__(self, design: Design, loss: Loss, structure: Structure):
        self._design, self._structure, self._size = design, structure, len(structure.terms.upper)
        self._is_smooth, self._is_quadratic = isinstance(loss, SmoothLoss), loss.is_quadratic
        self._output_count = len(loss.offsets)
        self._first_size = _FIRST_SIZE * (self._output_count if loss.is_quadratic else 1)
        self._required: np.ndarray | bool = False
        terms, rows, *_ = structure
        self._uses_all_variables = structure.is_ridge
        if rows:  # only a variable's own terms can prove that it stays at zero
            self._uses_all_variables = not may_screen_rows(design, self._size)
            if not self._uses_all_variables:
                self._required = rows.find_required_variables() | (terms.thresholds == 0)
                self._uses_all_variables = bool(np.mean(self._required) > 0.5)

    def keeps_all(self, member_count: int) -> bool:
        """Tell whether to use every variable, given how many the working set has."""
        is_small = self._size <= self._first_size and self._is_smooth
        return is_small or self._uses_all_variables or member_count == self._size <= 5 * _FIRST_SIZE

    def select_variables(
        self,
        alpha: float,
        coef: np.ndarray,
        correlations: np.ndarray,
        is_known: np.ndarray,
        attempt: int,
    ) -> tuple[np.ndarray, float]:
        """Return the mask that follows `is_known`, and the reduction of the residual to aim at."""
        terms, size, first_size = self._structure.terms, self._size, self._first_size
        compute_scores(terms, alpha, coef, correlations, scores := np.empty(size))
        if self._structure.rows:
            is_member = self._grow_for_rows(scores, is_known)
            is_changing = np.count_nonzero(is_member) > 1.02 * np.count_nonzero(is_known)
            is_slow = self._structure.rows.terms.groups is not None and self._is_smooth
            return is_member, _LOOSE_REDUCTION * (is_changing and is_slow and not is_member.all())
        if not (self._is_smooth or terms.groups):  # a vertex has no more non-zeros than samples
            is_free = (scores == np.inf) & (coef == 0)
            rank = min(int(is_free.sum()), self._design.shape[0])
            require_working_memory(3 * rank**2, f"A fit of {rank:,} free columns", "Raise alpha")
            scores[is_free] = 1 + 1e6 * np.abs(correlations[is_free]) / np.abs(correlations).max()
        used_count, known_count = np.count_nonzero(scores == np.inf), np.count_nonzero(is_known)
        violator_count = int(np.count_nonzero((scores > VIOLATION) > is_known))
        if attempt and not violator_count:
            return is_known, 0.0
        if (size <= first_size and violator_count) or self._has_many_violators(
            scores, violator_count
        ):
            return np.ones(size, bool), 0.0

        growth = 3.0 if self._design.is_sparse else 2.0  # sparse columns are cheap
        growth *= 1.75 if used_count > _MAX_SUPPORT_FRACTION * known_count > 0 else 1.0
        count = max(first_size * (1 + attempt / 2), growth * used_count) - used_count
        if used_count < MIN_SUPPORT_FRACTION * known_count:
            diversify_scores(scores, int(count))
        is_member = scores >= (cutoff := find_cutoff(scores, int(count)))
        is_cheap = self._design.is_sparse or size <= self._design.shape[0] * self._output_count
        is_nearly_all = np.count_nonzero(is_member) > _MAX_MEMBER_FRACTION * size
        if self._is_smooth and is_cheap and is_nearly_all:
            return np.ones(size, bool), 0.0
        if attempt >= _MAX_SHRINKING_COUNT:
            return is_member | is_known, 0.0
        if not self._is_smooth and known_count < 3 * used_count:  # its dual point moves by jumps
            is_member |= is_known & (scores > _CANDIDATE / 2)
        if not is_member.any():  # any group will do, and the least promising is the safest
            is_member = terms.group_indices == terms.group_indices[scores.argmin()]
        is_costly = not self._is_quadratic or used_count > _LARGE_SUPPORT
        is_changing = is_costly and 40 * violator_count > np.count_nonzero(is_member)
        return is_member, _LOOSE_REDUCTION * (cutoff > 1 or is_changing)

    def _grow_for_rows(self, scores: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """Keep every member, since its rows' multipliers may be part of the certificate."""
        scores[self._required] = np.inf
        violator_count = np.count_nonzero((scores > VIOLATION) > is_known)
        if is_known.any() and not violator_count:
            return is_known
        # Each working set costs a whole solve, so it also takes those that are far from entry.
        scores = np.where(is_known, np.inf, scores * _LOOKAHEAD_WITH_ROWS)
        spread_maximum(self._structure.terms.groups, scores)
        count = max(2 * self._first_size, min(2 * int(is_known.sum()), 4 * int(violator_count)))
        is_member = scores >= min(find_cutoff(scores, count), scores.max())
        return is_member | (2 * np.count_nonzero(is_member) > self._size)

    def _has_many_violators(self, scores: np.ndarray, violator_count: int) -> bool:
        """Tell whether most of a few columns violate, other than by resembling the best one."""
        is_narrow = self._size <= min(5 * self._first_size, self._design.shape[0])
        if self._design.is_sparse or not is_narrow or violator_count < 0.6 * self._size:
            return False
        return np.median(scores) < 0.15 * scores.max()


@kernel
def compute_scores(
    terms: Terms, alpha: float, coef: np.ndarray, correlations: np.ndarray, scores: np.ndarray
) -> int:
    """Set `scores` to each entry alpha over `alpha`, or to infinity for a group in use.

    Return the number of non-zeros in `coef`.
    """
    compute_entry_alphas(terms, correlations, scores)
    support_size, factor = 0, 1 / alpha
    for j in range(len(scores)):
        scores[j] = np.inf if coef[j] != 0 else factor * scores[j]
        support_size += coef[j] != 0
    spread_maximum(terms.groups, scores)
    return support_size


@kernel
def diversify_scores(scores: np.ndarray, count: int) -> None:
    """Give the best score to a sample of about half of `count` violators, if they abound.

    That is for columns so alike that few of the best ones enter together.
    """
    best, violator_count = 0.0, 0
    for j in range(len(scores)):
        best = scores[j] if best < scores[j] < np.inf else best
        violator_count += (scores[j] > 1) & (scores[j] < np.inf)
    if best < 2 or violator_count < 2 * count or 4 * violator_count < len(scores):
        return
    stride, run, previous = 2 * violator_count // count, 0, 0.0
    for j in range(len(scores)):
        if 1 < scores[j] < np.inf:  # a run of equal scores is a group
            run, previous = run + (scores[j] != previous), scores[j]
            scores[j] = best if run % stride == 0 else scores[j]


@kernel
def find_cutoff(scores: np.ndarray, count: int) -> float:
    """Return a score that about `count` candidates reach, besides those of infinite score.

    Equal scores stay together, so groups stay whole. Bisection vectorises, unlike a selection.
    """
    low, high = _CANDIDATE, _CANDIDATE
    for j in range(len(scores)):
        high = scores[j] if high < scores[j] < np.inf else high
    cutoff = low
    for _ in range(30):
        selected = 0
        for j in range(len(scores)):
            selected += (scores[j] >= cutoff) & (scores[j] < np.inf)
        if selected <= count and (cutoff == low or 4 * selected >= 3 * count):
            return cutoff
        low, high = (cutoff, high) if selected > count else (low, cutoff)
        cutoff = np.sqrt(low * high)
    return low
