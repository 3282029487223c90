"""Wide ridge models in an orthonormal basis of the rows of X, whose span contains the solution."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpocon, dpotrf

from skadmm.linalg.design import Design
from skadmm.linalg.design.products import compute_gram
from skadmm.solver.vectors import ROUNDING

_MAX_COPY_SIZE = 2**23  # values of X
#: The largest relative error that the basis may add to an objective.
MAX_ERROR = 1e-9


class RowSpace(NamedTuple):
    """``rows rowsᵀ + shift · 11ᵀ = factor factorᵀ``, so `factor` holds the rows' coordinates."""

    rows: np.ndarray  # ``(X − means) ∘ scales``
    means: np.ndarray
    scales: np.ndarray
    shift: float  # restores the rank that centring removed; the intercept leaves it unused
    factor: np.ndarray
    error: float  # bounds the basis's departure from orthonormality

    def restore(self, coefs: np.ndarray, intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert coefficients and intercepts for `factor` into those for X."""
        flat = coefs.reshape(-1, len(self.factor)).T
        weights = solve_triangular(self.factor, flat, trans="T", lower=True, check_finite=False).T
        restored = (weights @ self.rows * self.scales).reshape(*coefs.shape[:-1], -1)
        shifts = self.shift * weights.sum(axis=1).reshape(intercepts.shape)
        return restored, intercepts + shifts - restored @ self.means


def find_row_space(design: Design, ridge: np.ndarray) -> RowSpace | None:
    """Return the basis in which `ridge` is the identity; None if it is too large or inexact."""
    if design.is_sparse or design.X.size > _MAX_COPY_SIZE:
        return None
    height, scales = design.shape[0], ridge**-0.5
    columns = design.take(np.arange(design.shape[1]))
    means = columns.correlate(design.weights[None])[0] * design.has_intercept
    rows = columns.densify(np.ones(height), means, scales, np.float64)
    gram = compute_gram(rows.T)
    gram += (shift := design.has_intercept * gram.trace() / height**2)
    factor, status = dpotrf(gram, lower=True)
    norm = np.abs(gram).sum(axis=0).max()
    if status or not 1e-100 < norm < 1e100:
        return None
    error = 2 * ROUNDING / dpocon(factor, norm, uplo="L")[0]
    space = RowSpace(rows, means + columns.origin, scales, shift, factor, error)
    return space if error <= MAX_ERROR else None
