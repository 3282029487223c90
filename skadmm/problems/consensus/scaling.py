"""The scaling that all sites share: columns centred and scaled by the pooled moments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skadmm.linalg.design import Design
from skadmm.linalg.design.matrix import check_underflow
from skadmm.problems.linear.problem import LossFactory

_UNIFORM_FRACTION = 0.1  # keeps a site's metric positive in columns that are zero at that site


class Rows(NamedTuple):
    """The validated data of one site."""

    X: Any
    y: np.ndarray  # (n_samples, n_targets), or (n_samples,) of class indices
    weights: np.ndarray

    def drop_zero_weights(self) -> Rows:
        """Return the rows that have non-zero weight."""
        (indices,) = np.nonzero(self.weights)
        is_complete = len(indices) == len(self.weights)
        return self if is_complete else Rows(*(part[indices] for part in self))


class Moments(NamedTuple):
    """The total weight of some rows, and the means and variances of their columns."""

    weight: float
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_rows(cls, rows: Rows) -> Moments:
        """Return the moments of the columns of X, followed by those of any regression targets."""
        parts = []
        for table in (rows.X,) if rows.y.ndim == 1 else (rows.X, rows.y):
            design = Design(table, rows.weights, True)
            columns = design.take(np.arange(table.shape[1]))
            with np.errstate(over="ignore", invalid="ignore"):
                means, squares = columns.compute_moments(design.weights)
            design.check_finite(squares)
            check_underflow(squares, means)
            parts.append([columns.origin + means, np.maximum(squares - means**2, 0)])
        return cls(float(rows.weights.sum()), *np.hstack(parts))

    @classmethod
    def pool(cls, parts: Sequence[Moments]) -> Moments:
        """Return the moments of the concatenated rows."""
        weights, means, variances = map(np.array, zip(*parts, strict=True))
        normalized_weights = weights / weights.sum()
        mean = means[0] + normalized_weights @ (means - means[0])  # exact for a constant column
        return cls(weights.sum(), mean, normalized_weights @ (variances + (means - mean) ** 2))

    def compute_mean_squares(self, origin: np.ndarray) -> np.ndarray:
        """Return the mean squared distance of each column from `origin`."""
        return self.variances + (self.means - origin) ** 2


class SiteLoss(NamedTuple):
    """What the sites and the coordinator need to know about the loss."""

    name: str
    create: LossFactory
    output_count: int
    problem_count: int
    is_residual: bool  # whether it depends on y − η alone, so that y can be centred
    intercepts: np.ndarray  # an estimate of those with no coefficients, with a row for each problem
    unit: float = 1.0  # a typical change in the predictor
    max_linear_shift: float = 0.1  # of the intercepts, for which one Newton step is accurate


class Scaling:
    """Pooled statistics. The design is ``((X − origin) · factors)[:, columns]``, of unit norms.

    `columns` has the column of X for each run of `output_count` variables.
    """

    def __init__(self, pooled: Moments, columns: np.ndarray, has_intercept: bool, loss: SiteLoss):
        self.weight, self.columns, self.has_intercept = pooled.weight, columns, has_intercept
        self.loss, self.output_count = loss, (output_count := loss.output_count)
        self.is_quadratic = loss.name == "squared_error"
        self.variable_count = len(columns) * output_count
        #: Centring removes the intercept of least squares. Any other is a last column.
        self.has_constant = has_intercept and not self.is_quadratic
        self._origins = pooled.means * has_intercept
        norms, width = np.sqrt(pooled.compute_mean_squares(self._origins)), columns.max() + 1
        self.origin, self.target_origins = np.split(self._origins, [width])
        self.target_origins = self.target_origins * loss.is_residual
        #: coefficients of X = factors · variables
        self.factors = np.divide(1, norms[:width], out=np.zeros(width), where=norms[:width] > 0)
        #: With no coefficients: the intercepts, the mean second derivative, each problem's loss.
        #: Unless the loss is quadratic, `measure_null_models` completes them.
        self.null_intercepts = loss.intercepts[:, : output_count * self.has_constant]
        self.curvature, self.null_values = 1.0, np.zeros(loss.problem_count)
        if self.is_quadratic:
            self.null_values = (norms[width:] ** 2 / 2).reshape(-1, output_count).sum(axis=1)

    def compute_metric(self, site: Moments) -> np.ndarray:
        """Return a site's consensus weights: about its fraction of each column's squared norm."""
        squares = site.compute_mean_squares(self._origins)[: len(self.origin)] * self.factors**2
        squares = _UNIFORM_FRACTION + (1 - _UNIFORM_FRACTION) * squares
        squares = np.where(self.factors > 0, squares, 1.0)
        return site.weight / self.weight * np.append(squares[self.columns], [1] * self.has_constant)

    def merge_variables(self, variables: np.ndarray) -> np.ndarray:
        """Return the coefficients of X, with a row for each output."""
        outputs = variables.reshape(len(self.columns), -1).T
        return np.array([np.bincount(self.columns, row) for row in outputs]) * self.factors
