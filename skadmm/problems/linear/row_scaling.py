"""The units of the variables and rows of a general problem, in which a rho of one is typical."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from skadmm.functions.terms import Terms
from skadmm.linalg.rows import RowMatrix
from skadmm.linalg.systems.dense import QR_RANK_CUTOFF


class SampleScales(NamedTuple):
    """What takes the place of the Hessian, if the loss consists of rows."""

    norms: np.ndarray  # of the variables' columns
    row_scales: np.ndarray


class PenaltyScales(NamedTuple):
    """The slope and the curvature that the penalties give each variable, at ``alpha = 1``.

    They can restrain a small column far more than the loss does. Scaled by its norm alone, that
    column would dominate every row that it shares with a large one.
    """

    slopes: np.ndarray  # over the root of the null objective
    curvatures: np.ndarray

    @classmethod
    def from_rows(
        cls, matrix: RowMatrix, terms: Terms, count: int, null_value: float
    ) -> PenaltyScales:
        """Sum the penalties of the first `count` rows. Constraints have no scale."""
        slopes = terms.thresholds / (null_value**0.5 or 1.0)
        slopes[count:] = slopes[slopes == np.inf] = 0
        curvatures = matrix.map_entries(np.square).correlate(terms.ridge)
        return cls(matrix.map_entries(np.abs).correlate(slopes), curvatures)

    def evaluate(self, alpha: float) -> np.ndarray:
        """Return the scales in which a unit step of one variable costs about the null objective."""
        return alpha * self.slopes + np.sqrt(alpha * self.curvatures)


def compute_leverages(rows: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return ``√(dᵀH⁻¹d)`` for each of the `rows` ``d``, where ``H = rootᵀ root``.

    Unlike its norm, this tells how far a row moves along nearly dependent columns. ``H`` counts as
    the identity on its null space.
    """
    factor, order = scipy.linalg.qr(root, mode="r", pivoting=True, check_finite=False)
    factor = factor[: len(order)]
    rank = np.count_nonzero(np.abs(factor.diagonal()) > QR_RANK_CUTOFF)
    factor[rank:, rank:] = np.eye(len(order) - rank)
    solutions = scipy.linalg.solve_triangular(factor, rows.T[order], "T", check_finite=False)
    return np.linalg.norm(solutions, axis=0)
