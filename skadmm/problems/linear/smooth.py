"""A smooth loss with elementwise terms, solved by one kernel on a copy of the columns.

This is the route of problems whose passes over X are short enough for the interpreter to matter.
It is only an accelerator: it stops at the first alpha that it cannot certify.
"""

import numpy as np

from skadmm.functions.terms import Terms
from skadmm.linalg.csr import to_dense
from skadmm.linalg.design import Design
from skadmm.linalg.design.unit_columns import UnitColumns
from skadmm.linalg.systems.gram import create_gram_system
from skadmm.losses.base import Loss, SmoothLoss
from skadmm.problems.linear.least_squares import standardize_columns
from skadmm.problems.linear.polish.active_set import ActiveSetPolish
from skadmm.problems.linear.progress import create_progress, run_resumable
from skadmm.problems.linear.quadratic import VECTOR_COUNT
from skadmm.problems.linear.smooth_kernel import (
    BLOCK_SIZE,
    NODE_COUNT,
    STATE_DTYPE,
    SmoothPath,
    Workspace,
    resume_path,
)
from skadmm.problems.linear.structure import Structure
from skadmm.solver import Settings, Trace

_COPY_SIZE_PER_ALPHA, _MAX_COPY_SIZE = 2**20 + 2**17, 2**23  # values of X, times the outputs
_SPARSE_ENTRY_COST = 8  # in dense values
_MAX_WORKING_SET_SIZE = 1500
_FACTOR_SIZE = 200  # a larger one must serve many alphas to beat Woodbury or conjugate gradients
_MAX_ITERATIONS = 500  # for one alpha
_MIN_CURVED_FRACTION = 0.02  # a loss that is nearly piecewise linear needs damped steps


def solve_smooth_path(
    design: Design,
    loss: Loss,
    structure: Structure,
    alphas: np.ndarray,
    settings: Settings,
    trace: Trace | None,
    variables: np.ndarray,
    intercepts: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Start from ``variables[0]``, and fill a row of the last three arrays for each alpha."""
    if not (isinstance(loss, SmoothLoss) and loss.compiled and settings.polish):
        return
    terms, (height, width), output_count = structure.terms, design.shape, len(loss.offsets)
    size = height * width
    if design.is_sparse:
        size = min(size, _SPARSE_ENTRY_COST * design.X.nnz + BLOCK_SIZE * height)
    is_large = size * output_count > min(_COPY_SIZE_PER_ALPHA * len(alphas), _MAX_COPY_SIZE)
    if (
        is_large
        or loss.curved_fraction < _MIN_CURVED_FRACTION
        or not _is_supported(structure, min(height, _FACTOR_SIZE + 5 * len(alphas)))
    ):
        return
    columns, (means, norms) = _copy_columns(design, size < height * width)
    if not (1e-150 < norms.max() < np.inf and np.isfinite(means).all()):
        return

    # By output and column: the upper and lower slopes, the ridge and the start.
    table, factors = np.zeros((4, output_count, width + 1)), 1 / (norms + (norms == 0))
    table[..., :-1] = np.array([*terms[:3], variables[0]]).reshape(4, width, -1).swapaxes(1, 2)
    table[:3, :, :-1] *= factors
    table[2, :, :-1] *= factors
    table[3, :, :-1] *= norms
    min_threshold, min_ridge = table[:2, :, :-1].min(), table[2, :, :-1].min()
    null_intercepts = loss.compute_null_intercepts() * design.has_intercept
    if not design.has_intercept:
        table[:2, :, -1] = np.inf
    elif loss.is_shift_invariant:  # fixing one intercept removes the Hessian's null space
        table[:2, null_intercepts.argmax(), -1] = np.inf
        null_intercepts = null_intercepts - null_intercepts.max()
    table[3, :, -1] = null_intercepts * height**0.5
    upper, lower, ridge, start = table.reshape(4, -1)
    coefs, state = np.zeros((len(alphas), len(start))), np.zeros(1, STATE_DTYPE)[0]
    coefs[0], state["loss"] = start, np.inf

    null_value = loss.expand(null_intercepts[:, None].repeat(height, axis=1)).value
    path = SmoothPath(
        columns, loss.compiled, np.zeros(height) + loss.sample_offsets, Terms(upper, lower, ridge),
        bool(design.has_intercept), min_threshold, min_ridge, null_value, np.array(alphas, float),
        coefs, statistics,
    )  # fmt: skip
    progress = create_progress(settings, 0.0, max_iter=_MAX_ITERATIONS)
    work = _create_workspace(columns, output_count, height, len(alphas))
    run_resumable(resume_path, progress, trace, path, work, ActiveSetPolish(), state)

    solutions = coefs.reshape(len(alphas), output_count, -1)
    np.multiply(
        solutions[..., :-1], factors, out=variables.reshape(len(alphas), width, -1).swapaxes(1, 2)
    )
    variables += 0.0  # turns −0 into 0
    intercepts[:] = (
        solutions[..., -1] / height**0.5 - solutions[..., :-1] @ (factors * means) + loss.offsets
    )
    if loss.is_shift_invariant:
        intercepts -= intercepts.mean(axis=1, keepdims=True)


def _is_supported(structure: Structure, max_ridge_count: int) -> bool:
    """Tell whether the terms are elementwise and convex, and penalise every variable."""
    terms, rows, columns, *_ = structure
    if rows or terms.groups or columns is not None or structure.has_outer_terms:
        return False
    ridge = terms.ridge[terms.thresholds == 0]  # these are all in the support
    return bool(ridge.all()) and len(ridge) <= max(max_ridge_count, 100)


def _copy_columns(design: Design, is_sparse: bool) -> tuple[UnitColumns, np.ndarray]:
    """Return the columns followed by a constant one, and the subtracted means above the norms."""
    (height, width), statistics = design.shape, np.zeros((2, design.shape[1]))
    if not is_sparse:
        X = to_dense(design.X)
        rows, weights = np.empty((width + 1, height)), np.full(height, 1 / height)
        origin_row = design.heaviest_row if design.has_intercept else -1
        standardize_columns(X, np.empty((0, height)), weights, origin_row, rows, statistics)
        statistics[1] *= height**0.5
        return UnitColumns(width + 1, rows), statistics
    X = design.X.tocsc()
    data, labels = X.data.astype(np.float64), np.arange(width).repeat(np.diff(X.indptr))
    statistics[1] = norms = np.sqrt(np.bincount(labels, data * data, width))
    data = np.append(data / (norms + (norms == 0))[labels], np.full(height, height**-0.5))
    indices = np.append(X.indices, np.arange(height)).astype(np.uint32)
    indptr = np.append(X.indptr, len(data)).astype(np.uint64)
    return UnitColumns(width + 1, np.empty((0, 0)), data, indices, indptr), statistics


def _create_workspace(
    columns: UnitColumns, output_count: int, height: int, alpha_count: int
) -> Workspace:
    size = columns.width * output_count
    capacity = min(size + 1, (3 * height + 100) * output_count, _MAX_WORKING_SET_SIZE)
    if len(columns.indptr):
        capacity = min(capacity, (_FACTOR_SIZE + 12 * alpha_count) * output_count)
    vectors, samples = np.zeros((4 + NODE_COUNT, size)), np.empty((2, output_count, height))
    curvatures, model = np.zeros((2, 2 * output_count + 3, height)), np.zeros((6, capacity))
    row_count = BLOCK_SIZE * (output_count + 1) if len(columns.indptr) else capacity
    return Workspace(
        np.arange(size), np.empty(capacity, np.intp), np.zeros(size, bool), vectors[0], vectors[4:],
        vectors[1:4], samples[0], samples[1], curvatures[0], curvatures[1],
        np.empty((row_count, height)), np.empty((BLOCK_SIZE, output_count, height)),
        create_gram_system(capacity, 1), model[0], model[1], model[2],
        Terms(model[3], model[4], model[5]), np.empty(VECTOR_COUNT * capacity),
    )  # fmt: skip
