"""A copy of all the columns of X, dense or sparse, in one form that kernels accept.

*Variable* ``output · n_columns + column`` is the coefficient of that column in that output.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from skadmm._jit import inner_kernel
from skadmm._jit.blas import NO_TRANSPOSE, TRANSPOSE, dgemm, dgemv
from skadmm.linalg.systems.gram import combine_rows
from skadmm.solver.vectors import copy, dot, fill


class UnitColumns(NamedTuple):
    """Columns of norm one or zero: the rows of `dense` or, if `indptr` is not empty, CSC arrays."""

    width: int
    dense: np.ndarray
    data: np.ndarray = np.empty(0)
    indices: np.ndarray = np.empty(0, np.uint32)
    indptr: np.ndarray = np.empty(0, uint64)


@inner_kernel
def multiply_columns(
    columns: UnitColumns, variables: np.ndarray, coef: np.ndarray, out: np.ndarray
) -> None:
    """Set each row of `out` to the predictor of one output. `coef` is zero outside `variables`."""
    width, dense, data, indices, indptr = columns
    if len(indptr) == 0:
        for output in range(len(out)):
            start = output * width
            combine_rows(dense, 1, coef[start : start + width], out[output])
        return
    fill(0.0, out.reshape(-1))
    for variable in variables:
        j, row, value = variable % width, out[variable // width], coef[variable]
        for entry in range(indptr[j], indptr[j + 1]):
            row[indices[entry]] += value * data[entry]


@inner_kernel
def correlate_variables(
    columns: UnitColumns, variables: np.ndarray, dual: np.ndarray, out: np.ndarray
) -> None:
    """Set the elements `variables` of `out` to the products of their columns with `dual`."""
    width, dense, data, indices, indptr = columns
    length = dual.shape[1]
    if len(indptr) == 0 and len(variables) == len(out):
        if len(dual) == 1:
            dgemv(TRANSPOSE, length, width, 1.0, dense, length, dual, 1, 0.0, out, 1)
        else:
            dgemm(
                TRANSPOSE, NO_TRANSPOSE, width, len(dual), length, 1.0, dense, length, dual, length,
                0.0, out, width,
            )  # fmt: skip
        return
    for i in range(len(variables) - 1, -1, -1):  # the last product left these in the cache
        output = variables[i] // width if len(dual) > 1 else 0
        j, row, total = variables[i] - output * width, dual[output], 0.0
        if len(indptr) == 0:
            total = dot(dense[j], row)
        else:
            for entry in range(indptr[j], indptr[j + 1]):
                total += data[entry] * row[indices[entry]]
        out[variables[i]] = total


@inner_kernel
def sum_squares(columns: UnitColumns, variable: int, weights: np.ndarray) -> float:
    """Return the squared norm of a sparse column, in the row of `weights` for its output."""
    width, _, data, indices, indptr = columns
    j, row, total = variable % width, weights[variable // width], 0.0
    for entry in range(indptr[j], indptr[j + 1]):
        total += data[entry] * data[entry] * row[indices[entry]]
    return total


@inner_kernel
def load_column(columns: UnitColumns, column: int, out: np.ndarray) -> None:
    """Set `out` to one column."""
    _, dense, data, indices, indptr = columns
    if len(indptr) == 0:
        copy(dense[column], out)
        return
    fill(0.0, out)
    for entry in range(indptr[column], indptr[column + 1]):
        out[indices[entry]] = data[entry]


@inner_kernel
def correlate_block(
    columns: UnitColumns,
    variables: np.ndarray,
    rows: np.ndarray,
    images: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out[a, b]`` to the correlation of ``images[a]`` with the column of ``variables[b]``.

    If the columns are dense, `rows` holds those of `variables`. Otherwise it is scratch space.
    """
    width, _, data, indices, indptr = columns
    (image_count, output_count, length), start = images.shape, 0
    if len(indptr):
        size = output_count * length
        flat = rows.reshape(-1)[: (size + 1) * image_count].reshape((size + 1, image_count))
        source, totals = images.reshape((image_count, size)), flat[size]
        for i in range(size):
            for a in range(image_count):
                flat[i, a] = source[a, i]
        for b in range(len(variables)):
            j, first = variables[b] % width, uint64(variables[b] // width * length)
            fill(0.0, totals)
            for entry in range(indptr[j], indptr[j + 1]):
                row, value = first + indices[entry], data[entry]
                for a in range(image_count):
                    totals[a] += value * flat[row, a]
            for a in range(image_count):
                out[a, b] = totals[a]
        return
    for stop in range(1, len(variables) + 1):  # one product for each run of the same output
        output = variables[start] // width
        if stop == len(variables) or variables[stop] // width != output:
            dgemm(
                TRANSPOSE, NO_TRANSPOSE, stop - start, image_count, length, 1.0, rows[start],
                length, images[0, output], output_count * length, 0.0, out[0, start:],
                out.shape[1],
            )  # fmt: skip
            start = stop
