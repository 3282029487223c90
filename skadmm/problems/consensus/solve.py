"""Consensus ADMM: each site keeps a copy of the coefficients, and the copies must agree."""

from operator import methodcaller

import numpy as np

from skadmm.functions.terms import Terms, apply_prox, compute_residual
from skadmm.problems.consensus.newton import NewtonSolver, Solution
from skadmm.problems.consensus.pooled import Point, PooledLoss
from skadmm.problems.consensus.scaling import Scaling
from skadmm.problems.consensus.site import Sites
from skadmm.problems.linear.alpha_max import compute_dual_norm, take_limit
from skadmm.problems.linear.problem import Fits
from skadmm.problems.linear.structure import Structure
from skadmm.solver import CheckResult, History, Iterate, Settings, Trace, clip_rho, run_admm

_ITERATIONS_BEFORE_POLISH, _CHECK_INTERVAL, _ANDERSON_MEMORY = 9, 3, 30
_NEGLIGIBLE_PENALTY_RATIO = 1e-4  # to the median threshold


class RoundTrace(Trace):
    """A trace that also records the communication round of each convergence check."""

    def __init__(self, verbose: int, sites: Sites):
        super().__init__(verbose)
        self._sites = sites
        self._round_counts: list[int] = []

    def extend(self, rows: np.ndarray, iteration_count: int) -> None:
        super().extend(rows, iteration_count)
        self._round_counts += [self._sites.n_rounds] * len(rows)

    def get_history(self) -> History:
        return History(**super().get_history(), round=np.array(self._round_counts))


class Consensus:
    """``Σ site losses + alpha · terms``, for the sites that `metrics` has a row for."""

    def __init__(
        self,
        sites: Sites,
        scaling: Scaling,
        metrics: np.ndarray,
        share_gram: bool,
        structure: Structure,
    ):
        self._sites, self._scaling, self._share_gram = sites, scaling, share_gram
        self._roots = np.sqrt(metrics).repeat(scaling.output_count, axis=1)
        self._losses = [PooledLoss(sites, scaling, i) for i in range(len(scaling.null_values))]
        self._solvers: dict[int, NewtonSolver] = {}  # the last of each problem
        factors, self._latent_groups = self._losses[0].factors, structure.latent_groups
        self._terms = _fix_at_zero(structure.terms.rescale(factors + (factors == 0)), factors == 0)

    def compute_alpha_max(self) -> float:
        """Return the least alpha at which all the norms are zero; infinity for only a ridge."""
        terms, limit, alphas = self._terms, take_limit(self._terms), []
        if terms.ridge.any() and not terms.thresholds[terms.thresholds < np.inf].any():
            return np.inf
        for loss in self._losses:
            is_fixed = np.isinf(limit.thresholds).all()  # then the gradient at zero suffices
            solver = NewtonSolver(loss, limit, 1e-10, self._share_gram and not is_fixed)
            point = solver.evaluate(np.zeros(len(terms.upper)))
            if not is_fixed:
                point = solver.solve(point, Settings(tol=1e-10, max_iter=2000), Trace()).point
            alphas.append(compute_dual_norm(terms, point.correlations))
        return max(alphas)

    def solve(
        self,
        alpha: float,
        start: np.ndarray | None,
        settings: Settings,
        trace: Trace,
        is_resumed: bool = False,
    ) -> Fits:
        """Solve each problem in turn, from the coefficients `start` if they fit.

        If `is_resumed`, continue from the last call instead, with its model of the loss.
        """
        if not is_resumed:
            self._solvers.clear()
        scaling, terms, results = self._scaling, self._terms.multiply(alpha), []
        starts = np.zeros((len(self._losses), scaling.variable_count))
        coef_shape = len(starts) * scaling.output_count, len(scaling.origin)
        if start is not None and start.shape == coef_shape:
            divisors = scaling.factors * np.bincount(scaling.columns)
            start = (start / np.where(divisors > 0, divisors, np.inf))[:, scaling.columns]
            starts[:] = start if scaling.output_count == 1 else start.T.ravel()
            starts[np.where(starts > 0, terms.upper, terms.lower) == np.inf] = 0
        for loss, coef in zip(self._losses, starts, strict=True):
            first_iteration = trace.iteration_count
            solution, rho = self._solve_problem(loss, terms, coef, settings, trace)
            results.append((*solution, trace.iteration_count - first_iteration, rho))
        points, *fields = zip(*results, strict=True)
        objectives, gaps, converged, counts, rhos = (np.array([field]) for field in fields)
        trace.finish(objectives.sum(), gaps.sum(), bool(converged.all()))

        coefs = np.vstack([scaling.merge_variables(point.coef) for point in points])
        intercepts = np.zeros(len(coefs))
        if scaling.has_constant:
            intercepts = np.concatenate([point.intercepts for point in points])
        if scaling.loss.is_residual:
            intercepts = intercepts + scaling.target_origins
        elif scaling.output_count > 1:  # a shift that all the classes share changes nothing
            free_columns = scaling.columns[terms.unpenalized_mask[:: scaling.output_count]]
            coefs[:, free_columns] -= coefs[:, free_columns].mean(axis=0)
        intercepts = intercepts - coefs @ scaling.origin
        if scaling.output_count > 1 and not scaling.is_quadratic:
            intercepts -= intercepts.mean()
        active_groups = None
        if self._latent_groups is not None:
            is_used = np.array([point.coef.reshape(len(scaling.columns), -1) for point in points])
            counts_by_group = np.bincount(self._latent_groups + 1, is_used.any(axis=(0, 2)))
            active_groups = counts_by_group[None, 1:] > 0
        return Fits(
            coefs[None], intercepts[None], objectives, gaps, converged, counts, rhos, active_groups
        )

    def _solve_problem(
        self, loss: PooledLoss, terms: Terms, coef: np.ndarray, settings: Settings, trace: Trace
    ) -> tuple[Solution, float]:
        tol, last_iteration = settings.tol, trace.iteration_count + settings.max_iter
        previous = self._solvers.get(loss.target)
        solver = self._solvers[loss.target] = NewtonSolver(loss, terms, tol, self._share_gram)
        if previous and previous.best:
            coef = previous.best.point.coef
            if settings.polish or self._share_gram:
                solver.model = previous.model
                solver.model.observe_point(point := previous.best.point)
                return solver.solve(point, settings, trace), solver.model.rho
        if self._share_gram:
            if settings.polish and not self._scaling.is_quadratic:  # about one more round
                settings = settings._replace(tol=min(tol, tol**1.5))
            return solver.solve(solver.evaluate(coef), settings, trace), solver.model.rho

        if self._scaling.is_quadratic and not coef.any():
            coef = self._fit_large_columns(loss, terms)
        if not settings.polish or tol == 0 or settings.max_iter <= _ITERATIONS_BEFORE_POLISH:
            rho = self._run_consensus(loss, terms, solver, coef, settings, trace)[1]
            if solver.best and solver.best.objective > loss.null_value * (1 + 1e-12):
                solver.certify(solver.evaluate(0 * coef))
            assert solver.best is not None
            return solver.best, rho
        options = settings._replace(max_iter=_ITERATIONS_BEFORE_POLISH)
        point, rho = self._run_consensus(loss, terms, solver, coef, options, trace)
        # With a ridge the gap falls as the square of the coefficients' error.
        tol = min(tol, tol**2) if terms.ridge.any() else tol
        remaining_count = last_iteration - trace.iteration_count
        options = settings._replace(rho=None, tol=tol, max_iter=remaining_count)
        return solver.solve(point, options, trace), rho

    def _fit_large_columns(self, loss: PooledLoss, terms: Terms) -> np.ndarray:
        """Return a start that fits only the variables whose scaled penalty is unusually weak.

        If such a column dominates the target, ADMM would first spread it over all the others.
        """
        thresholds, coef = terms.thresholds, np.zeros(len(terms.upper))
        is_penalized = (thresholds > 0) & (thresholds < np.inf)
        median = np.median(thresholds[is_penalized]) if is_penalized.any() else 0
        cutoff = _NEGLIGIBLE_PENALTY_RATIO * median
        if not (is_penalized & (thresholds < cutoff)).any():
            return coef
        solver = NewtonSolver(loss, _fix_at_zero(terms, thresholds >= cutoff), 1e-2, False)
        settings = Settings(tol=1e-2, max_iter=100)
        return solver.solve(solver.evaluate(coef), settings, Trace()).point.coef

    def _run_consensus(
        self,
        loss: PooledLoss,
        terms: Terms,
        solver: NewtonSolver,
        coef: np.ndarray,
        settings: Settings,
        trace: Trace,
    ) -> tuple[Point, float]:
        """Run ADMM on a state with a row for each site, in which its metric is Euclidean.

        An iteration is one round. With its x-step, each site evaluates the consensus that it
        was sent, so the gap costs no round of its own, but lags by one.
        """
        roots, curvature, size = self._roots, self._scaling.curvature, len(coef)
        consensus = np.append(coef, self._scaling.null_intercepts[loss.target])
        point: Point

        def minimize_sites(centers: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
            nonlocal point
            requests = [
                methodcaller("solve_x_step", consensus, loss.target, center, rho * curvature)
                for center in centers / roots
            ]
            evaluations, copies = zip(*self._sites.run_round(requests), strict=True)
            solver.model.observe_point(point := loss.create_point(consensus, evaluations))
            return np.array(copies), roots * copies

        def minimize_terms(state: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
            nonlocal consensus
            consensus = (roots * state).sum(axis=0)  # a mean, as the metrics sum to one
            apply_prox(terms, 1 / (rho * curvature), consensus[:size].copy(), consensus[:size])
            return consensus, roots * consensus

        def check_termination(iterate: Iterate) -> CheckResult:
            nonlocal point
            solution = solver.certify(point)
            if iterate.is_last and not solution.is_converged:
                solution = solver.certify(point := solver.evaluate(iterate.z[:size], point))
            is_done = solution.is_converged and settings.tol > 0
            return CheckResult(solution.objective, is_done, gap=solution.gap)

        rho, residual = clip_rho(settings.rho or 1.0), np.empty(size)
        compute_residual(terms, 1.0, coef, np.zeros(size), residual)
        consensus[:size] -= residual / (rho * curvature)  # so that the first prox returns `coef`
        options = settings._replace(
            anderson=min(_ANDERSON_MEMORY, settings.max_iter),
            min_interval=_CHECK_INTERVAL,
            max_interval=_CHECK_INTERVAL,
        )
        state = roots * consensus
        last = run_admm(
            minimize_sites, minimize_terms, state, rho, check_termination, options, trace
        )
        return point, float(last.rho)


def _fix_at_zero(terms: Terms, mask: np.ndarray) -> Terms:
    upper, lower = np.where(mask, np.inf, terms[:2])
    return terms._replace(upper=upper, lower=lower)
