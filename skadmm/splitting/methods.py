"""`solve` and `douglas_rachford`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from skadmm.estimators.base import MAX_ITER
from skadmm.estimators.parameters import (
    RULES,
    Rule,
    check_parameters,
    extract_solver_settings,
    make_integer_rule,
    make_number_rule,
)
from skadmm.linalg.threads import single_threaded_blas
from skadmm.solver import run_admm
from skadmm.splitting.problem import Problem
from skadmm.splitting.programme import solve_programme
from skadmm.splitting.result import Result, ScaledTrace
from skadmm.splitting.termination import TerminationCheck

_CHECK_INTERVAL = 10
_RULES = RULES | {
    "atol": make_number_rule(0).allow_choices(None),
    "anderson": make_integer_rule(0),
    "check_interval": make_integer_rule(1),
    "step": make_number_rule(0, strict=True).allow_choices("auto"),
    "callback": Rule(callable, "a function").allow_choices(None),
    "warm_start": Rule(lambda v: isinstance(v, Result), "an earlier Result").allow_choices(None),
}


def solve(
    f: Any,
    g: Any,
    *,
    A: Any = None,
    B: Any = None,
    c: ArrayLike | None = None,
    x0: ArrayLike | None = None,
    warm_start: Result | None = None,
    rho: float | str = "auto",
    adaptive_rho: bool = True,
    relaxation: float = 1.7,
    anderson: int = 10,
    polish: bool = True,
    tol: float = 1e-6,
    atol: float | None = None,
    max_iter: int = MAX_ITER,
    check_interval: int = _CHECK_INTERVAL,
    callback: Callable[[Result], bool | None] | None = None,
    verbose: int = 0,
) -> Result:
    """Minimise ``f(x) + g(z)`` subject to ``Ax + Bz = c``, by ADMM.

    By default the constraint is ``x = z``, and with `A` alone it is ``Ax = z``. The variables
    are real or complex arrays in double precision. Without matrices they may have any shape.

    Parameters
    ----------
    f, g : Function
        Convex functions from `skadmm.functions`, or any objects with a method ``prox(v, step)``
        and, to report the objective, ``__call__(x)``.
    A, B : array-like, sparse matrix, LinearOperator or float, optional
        A number is that times the identity; the defaults are 1 and −1. `Quadratic` and
        `LeastSquares` go with any matrix. Other functions need one whose columns are
        orthogonal and of equal norm, such as a Fourier transform or stacked identities.
    c : array-like or float, optional
        Zero by default.
    x0 : array-like, optional
        The initial point. It is needed only if nothing else gives the shape of the variables.
    warm_start : Result, optional
        Resume from the variables and multiplier of a similar problem, instead of `x0`.
    rho : float or "auto", default="auto"
        The starting penalty in ``rho/2 ‖Ax + Bz − c‖²``. "auto" takes it from `warm_start`, or
        from the curvature of a quadratic function, or else is 1.
    adaptive_rho : bool, default=True
        Whether to rebalance `rho` from the residuals and, unless `atol` is given, to equilibrate
        rows of the constraint whose norms differ by more than a factor of 100.
    relaxation : float, default=1.7
        Over-relaxation, in (0, 2). Textbook ADMM has 1.
    anderson : int, default=10
        The number of past steps that Anderson acceleration mixes, at the cost of two arrays
        each. It acts between checks, so 0, or a `check_interval` of 1, turns it off.
    polish : bool, default=True
        Whether a real quadratic `f`, with a `Box`, `L1` or `Pinball` for `g`, goes first to the
        estimators' solver, which has a rho for each row and ends with an exact active-set step.
        Setting `rho`, `adaptive_rho`, `atol`, `check_interval`, `callback` or ``tol=0`` skips it.
    tol : float, default=1e-6
        Stop when the primal residual is at most this, relative to the sides of the constraint,
        and the dual residual likewise to the multiplier. With 0, exactly `max_iter` iterations run.
    atol : float, optional
        If given, use the classic test of Boyd et al. (2011), with this absolute tolerance and
        `tol` as the relative one.
    max_iter : int, default=100000
        The maximum number of iterations.
    check_interval : int, default=10
        Iterations between checks. A check tests, records, calls back and may adapt `rho`.
    callback : callable, optional
        Called with a `Result` at each check. It returns True to stop.
    verbose : int, default=0
        Print each check.

    Returns
    -------
    Result

    Examples
    --------
    >>> from skadmm import solve
    >>> from skadmm.functions import L1, LeastSquares
    >>> solve(LeastSquares(1, [3.0, 0.5, 2.0]), L1(1.0)).z.round(4)
    array([2., 0., 1.])
    """
    check_parameters("solve", options := dict(locals()), _RULES)
    settings, trace = extract_solver_settings(options), ScaledTrace(verbose)
    is_automatic = adaptive_rho and not settings.rho and atol is None and callback is None
    with single_threaded_blas():
        problem, result = Problem(f, g, A, B, c, x0, warm_start, anderson), None
        if polish and is_automatic and tol and max_iter > 1 and check_interval == _CHECK_INTERVAL:
            result = solve_programme(problem, settings, trace)
        if result is None:
            problem.scale_rows(adaptive_rho and atol is None)
            # The loop clips its rho to a fixed range, so pass it rho / initial_rho.
            initial_rho = settings.rho or (warm_start.rho if warm_start else problem.estimate_rho())
            state, trace.rho_unit = problem.create_initial_state(initial_rho), initial_rho
            initial_norm = float(np.linalg.norm(state))
            check = TerminationCheck(problem, initial_rho, tol, atol, initial_norm, callback)
            run_admm(
                lambda target, rho: problem.update_x(target, initial_rho * rho),
                lambda target, rho: problem.update_z(target, initial_rho * rho),
                state,
                1.0,
                check,
                settings._replace(
                    max_iter=max(max_iter - trace.iteration_count, 1),
                    min_interval=check_interval,
                    max_interval=check_interval,
                ),
                trace,
            )
            result = check.result
            if not check.should_stop and (tol or atol):
                warnings.warn(check.test.format_warning(max_iter), ConvergenceWarning, stacklevel=2)
    trace.finish(result.objective, np.nan, result.converged)
    return replace(result, n_iter=trace.iteration_count, history=trace.get_history())


def douglas_rachford(
    f: Any,
    g: Any,
    *,
    x0: ArrayLike | None = None,
    step: float | str = "auto",
    relaxation: float = 1.0,
    anderson: int = 0,
    **options: Any,
) -> Result:
    """Minimise ``f(x) + g(x)`` by Douglas-Rachford splitting.

    From ``s = x0``, it repeats::

        z = g.prox(s, step);   x = f.prox(2z − s, step);   s += relaxation · (x − z)

    This is ADMM on ``x = z`` with ``rho = 1 / step``, and it returns the same `Result`.

    Parameters
    ----------
    f, g : Function
        As for `solve`.
    x0 : array-like, optional
        The first ``s``. It is needed only if neither function gives its shape.
    step : float or "auto", default="auto"
        A number stays fixed. "auto" is chosen and adapted as `solve` does `rho`.
    relaxation : float, default=1.0
        In (0, 2). Towards 2 the method becomes Peaceman-Rachford splitting.
    anderson : int, default=0
        The number of past steps that Anderson acceleration mixes.
    **options
        `warm_start`, `polish`, `tol`, `atol`, `max_iter`, `check_interval`, `callback` and
        `verbose`, as for `solve`.

    Returns
    -------
    Result
    """
    check_parameters("douglas_rachford", {"step": step}, _RULES)
    if unsupported := sorted(options.keys() & {"A", "B", "c", "rho", "adaptive_rho"}):
        raise TypeError(f"douglas_rachford takes no {unsupported[0]!r}. Use solve, which does.")
    rho = step if isinstance(step, str) else 1 / step
    options |= {"rho": rho, "adaptive_rho": rho == "auto"}
    return solve(f, g, x0=x0, relaxation=relaxation, anderson=anderson, **options)
