"""The termination test of `solve`. No duality gap is available, so it bounds the residuals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from skadmm.solver import CheckResult, Iterate
from skadmm.splitting.problem import Problem
from skadmm.splitting.result import Result

_ROUNDING = 1e-14


class ResidualTest(NamedTuple):
    """The residual norms and their tolerances."""

    primal: float
    primal_tolerance: float
    dual: float
    dual_tolerance: float

    @property
    def is_met(self) -> bool:
        """Whether both residuals are within their tolerances."""
        return bool(self.primal <= self.primal_tolerance and self.dual <= self.dual_tolerance)

    def format_warning(self, n_iter: int) -> str:
        """Return the warning for a run that ends with this test unmet."""
        return (
            f"ADMM did not converge in max_iter={n_iter} iterations: the primal residual is "
            f"{self.primal:.1e} (tolerance {self.primal_tolerance:.1e}) and the dual residual is "
            f"{self.dual:.1e} (tolerance {self.dual_tolerance:.1e}). Raise max_iter or tol, or "
            "scale the rows and columns to similar norms. If the residuals have stagnated, the "
            "problem may be infeasible or unbounded."
        )


@dataclass
class TerminationCheck:
    """Test each iterate, and pass it to the callback."""

    problem: Problem
    initial_rho: float
    tol: float
    atol: float | None
    initial_norm: float
    callback: Callable[[Result], bool | None] | None
    # The outcome of the last check.
    result: Result = field(init=False)
    test: ResidualTest = field(init=False)
    should_stop: bool = False

    def __call__(self, iterate: Iterate) -> CheckResult:
        problem, rho = self.problem, self.initial_rho * iterate.rho
        if not np.isfinite(iterate.residuals).all():
            raise FloatingPointError(
                f"The iterates are not finite after {iterate.iteration} iterations. Check that "
                "each prox and operator returns finite values, and that the problem is bounded."
            )
        if self.atol is None:
            self.test = _compute_relative_test(problem, iterate, rho, self.tol, self.initial_norm)
        else:
            self.test = _compute_boyd_test(problem, iterate, rho, self.tol, self.atol)
        # The residuals assume that both subproblems were solved, which fails if one is unbounded.
        linear_residual = max(problem.f.relative_residual, problem.g.relative_residual)
        is_solved = linear_residual <= max(self.tol, 1e-10)
        self.result = Result(
            iterate.x.copy(),
            iterate.z.copy(),
            self.initial_rho * problem.row_scales * iterate.multiplier,
            problem.f.evaluate_function(iterate.x) + problem.g.evaluate_function(iterate.z),
            self.test.is_met and is_solved,
            iterate.iteration,
            self.test.primal,
            self.test.dual,
            rho,
        )
        response = self.callback(self.result) if self.callback else None
        may_stop = self.result.converged and bool(self.tol or self.atol)
        self.should_stop = may_stop or response is True or response is np.True_
        return CheckResult(self.result.objective, self.should_stop)


def _compute_relative_test(
    problem: Problem, iterate: Iterate, rho: float, tol: float, initial_norm: float
) -> ResidualTest:
    """Compare the residuals with the iterate and the multiplier, so that units do not matter.

    Either of those may vanish at the solution, so there is a floor at the state's rounding.
    """
    primal, primal_scale, dual, dual_scale = iterate.residuals[:4]
    floor = _ROUNDING * (primal_scale + dual_scale + _ROUNDING * initial_norm)
    test = ResidualTest(
        primal, tol * primal_scale + floor, rho * dual, rho * (tol * dual_scale + floor)
    )
    if not test.is_met or (row_norms := problem.unbalanced_row_norms) is None:
        return test
    # The norms above ignore the rows of small norm. Repeat the primal test with unit rows, on the
    # residual of a prox step sized for those rows, which vanishes where they do not affect f + g.
    ratio = row_norms.max() / row_norms.min()
    a, b, u = iterate.a, iterate.b, (iterate.state - iterate.b) / ratio**2
    if (subproblem := problem.g).diagonal is not None:
        feasible_image = problem.c - a
    elif (subproblem := problem.f).diagonal is not None:
        feasible_image = b
    else:
        return test
    image = subproblem.map @ subproblem.minimize_by_prox(feasible_image - u, rho * ratio**2)
    residual = np.maximum(abs(image - feasible_image) - 2 * floor, 0)
    weights = row_norms.max() / row_norms
    primal, tolerance = norm(weights * residual), tol * max(norm(weights * a), norm(weights * b))
    return test if primal <= tolerance else ResidualTest(float(primal), float(tolerance), *test[2:])


def _compute_boyd_test(
    problem: Problem, iterate: Iterate, rho: float, tol: float, atol: float
) -> ResidualTest:
    """Apply the test of Boyd et al. (2011), section 3.3.1."""
    a, b, adjoint = iterate.a, iterate.b, problem.f.map.adjoint
    c = np.broadcast_to(problem.c, b.shape)
    return ResidualTest(
        float(norm(a - b)),
        float(atol * np.sqrt(b.size) + tol * np.max([norm(a), norm(c - b), norm(c)])),
        float(rho * norm(adjoint @ (b - problem.previous_b))),
        float(atol * np.sqrt(iterate.x.size) + tol * rho * norm(adjoint @ (iterate.state - b))),
    )
