"""A real quadratic plus an elementwise function of ``Ax − c``, by the linear models' solvers.

They give each row its own rho, run compiled, and end with a polish. Their solution is accepted
only if it passes a residual test that uses the caller's own functions.
"""

from typing import Any

import numpy as np

from skadmm.functions import L1, Box, LeastSquares, Pinball, Quadratic, Stacked
from skadmm.linalg.design import Design
from skadmm.losses.squared_error import SquaredError
from skadmm.problems.linear.problem import LinearProblem
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.solver import Settings, Trace
from skadmm.splitting.problem import Problem
from skadmm.splitting.result import Result, ScaledTrace
from skadmm.splitting.row_programme import Solution, solve_by_rows
from skadmm.splitting.scaling import compute_geometric_mean, compute_rowwise_prox

_MAX_ITER = 1000  # the general loop gets the rest of max_iter, and at least half
_ROUNDING = 1e-13


@np.errstate(all="ignore")  # the residual test rejects a solution that is not finite
def solve_programme(problem: Problem, settings: Settings, trace: ScaledTrace) -> Result | None:
    """Return the solution; None if `problem` has another form, or if the residual test fails."""
    f, g, A, B = problem.f.function, problem.g.function, problem.f.map, problem.g.map
    if type(f) not in (Quadratic, LeastSquares) or problem.shape[1:] or B.shape or B.value != -1:
        return None
    M, vector = f.get_coefficients()
    x0: Any = problem.warm_start.x if problem.warm_start else problem.x0
    arrays: tuple = M.value, vector, A.value, problem.c, x0
    if M.is_operator or A.is_operator or any(map(np.iscomplexobj, arrays)):
        return None
    if (table := _tabulate_terms(g, problem.shape[0])) is None:
        return None
    (size,) = A.get_domain_shape(problem.shape)
    x0 = x0 if np.shape(x0) == (size,) else np.zeros(size)
    settings = settings._replace(max_iter=min(settings.max_iter // 2, _MAX_ITER))
    is_identity = not A.shape and A.value == 1 and not problem.c.any()
    is_regression = type(f) is LeastSquares and M.shape and is_identity
    is_gram_cheap = M.is_dense and M.shape[0] >= size
    solution: Solution | None
    try:
        if is_regression and (type(g) is L1 or (type(g) is Box and not is_gram_cheap)):
            solution = _solve_regression(f, g, x0, settings, trace)
        else:
            solution = solve_by_rows(problem, table, x0, settings, trace)
    except MemoryError, ValueError:  # limits of size and range that the general loop does not have
        return None
    return solution and _verify_solution(problem, solution, settings.tol, trace)


def _tabulate_terms(function: Any, size: int) -> np.ndarray | None:
    """Return the `table` of `solve_by_rows`, or None if `function` is not elementwise."""
    if type(function) is Stacked:
        pairs = function.split_argument(np.empty(size))
        parts: list = [_tabulate_terms(part, len(values)) for part, values in pairs]
        return None if any(part is None for part in parts) else np.hstack(parts)
    if type(function) is Box:
        fields: tuple = function.lower, function.upper, np.inf, np.inf, 0
    elif type(function) is L1:
        left_slope = np.inf if function.positive else function.weight
        fields = 0, 0, left_slope, function.weight, function.ridge
    elif type(function) is Pinball:
        fields = 0, 0, -function.lower, function.upper, 0
    else:
        return None
    if any(getattr(values, "shape", ()) not in ((), (1,), (size,)) for values in fields):
        return None  # the function's prox reports the mismatch
    table = np.empty((5, size))
    table[0], table[1], table[2], table[3], table[4] = fields
    return table


def _solve_regression(
    f: LeastSquares, g: L1 | Box, x0: np.ndarray, settings: Settings, trace: ScaledTrace
) -> Solution:
    """Solve a lasso or bounded least squares as a linear model, with its working set."""
    (X, y), regularizer = f.get_coefficients(), Regularizer(len(x0))
    if isinstance(g, Box):
        regularizer.add_bounds(g.lower, g.upper)
    else:
        regularizer.add_l1(g.weight)
        regularizer.add_ridge(g.ridge)
        if g.positive:
            regularizer.add_bounds(0.0, np.inf)
    problem = LinearProblem(Design(X.value, None, False), SquaredError, y[None], regularizer, False)
    settings = settings._replace(tol=settings.tol / 100)  # of the duality gap, not the residuals
    start, checks = x0[None] if x0.any() else None, Trace()
    fits = problem.solve(np.array([1 / len(y)]), start, settings, checks)
    x, M = fits.coefs[0, 0], X.value
    squares = np.einsum("ij,ij->j", M, M) if X.is_dense else (M**2).sum(axis=0)
    scales = np.sqrt(np.where(squares > 0, squares, squares.mean() or 1.0))
    rows = np.column_stack(list(checks.get_history().values()))
    rows[:, 4:6] *= len(y)  # the objective and the gap of a linear model are means over samples
    trace.rho_unit = compute_geometric_mean(scales) ** 2
    trace.extend(rows, checks.iteration_count)
    return Solution(x, -f.compute_gradient(x), scales, scales, trace.rho_unit * fits.rhos[0, 0])


def _verify_solution(
    problem: Problem, solution: Solution, tol: float, trace: ScaledTrace
) -> Result | None:
    """Update ``z`` and the multiplier as ADMM does, and test the residuals in scaled units."""
    x, y, column_scales, row_scales, rho = solution
    f, g, A = problem.f.function, problem.g.function, problem.f.map
    image, steps = A @ x, row_scales**-2
    z = compute_rowwise_prox(g, image - problem.c + steps * y, steps)
    residual = image - problem.c - z
    y = y + residual / steps  # a subgradient of g at z
    primal, primal_scale = _compute_norm(row_scales * residual), _compute_norm(row_scales * image)
    dual = _compute_norm((f.compute_gradient(x) + A.adjoint @ y) / column_scales)
    primal_tolerance, dual_tolerance = tol * primal_scale, tol * _compute_norm(y / row_scales)
    if not (primal <= primal_tolerance and dual <= dual_tolerance):  # either scale may vanish
        floor = _ROUNDING * _compute_norm(f.compute_gradient(0 * x) / column_scales)
        if not (primal <= primal_tolerance + floor and dual <= dual_tolerance + floor):
            return None
    return Result(x, z, y, f(x) + g(z), True, trace.iteration_count, primal, dual, float(rho))


def _compute_norm(vector: np.ndarray) -> float:
    return float(vector @ vector) ** 0.5
