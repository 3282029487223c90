"""One site: its rows, its cached factorisation, and the requests that it serves.

Coefficients are flat vectors in the shared scaling: the variables, followed by any intercepts.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from skadmm.linalg.cholesky import Cholesky
from skadmm.linalg.conjugate_gradient import Operator, solve_by_cg
from skadmm.linalg.design import Columns, Design
from skadmm.losses.base import Expansion
from skadmm.losses.offset import create_offset_loss
from skadmm.losses.pinball import encode_signs
from skadmm.problems.consensus.scaling import Rows, Scaling

# The Gram matrix is factored up to the first width, and up to the second if it is smaller than X.
_SMALL_WIDTH, _MAX_FACTORED_WIDTH = 200, 1000
_MAX_NEWTON_STEPS, _MAX_CG_STEPS, _MAX_BACKTRACKS = 10, 100, 30
# Relative tolerances suffice: an x-step starts at the consensus, so its length tends to zero.
_NEWTON_RTOL, _CG_RTOL = 0.3, 0.1


class Sites(Protocol):
    """The sites of a fit, in this process or on a cluster."""

    n_rounds: int

    def __len__(self) -> int: ...

    def run_round[Response](self, requests: Sequence[Callable[[Any], Response]]) -> list[Response]:
        """Run one communication round: call each request on its site, and return the responses."""


class Evaluation(NamedTuple):
    """A site's term of the loss, and of a dual point ``θ``. Every field is additive over sites."""

    loss: float
    correlations: np.ndarray  # Bᵀθ; unless θ was projected, the negative gradient
    hessian: np.ndarray  # the intercepts' rows; if requested all rows, or the Gram matrix
    curvatures: np.ndarray  # the mean second derivative in each output's score
    dual_mean_square: float
    shrinkage_cost: float  # times (1 − s)², it bounds the loss's Fenchel-Young gap at s · gradient
    projection_cost: float  # that gap at θ; positive if θ was projected

    @classmethod
    def pool(cls, evaluations: Sequence[Evaluation]) -> Evaluation:
        """Return the evaluation of the concatenated rows."""
        return cls._make(map(sum, zip(*evaluations, strict=True)))


class Site:
    """Rows in the shared scaling, as the design ``B``.

    Responses do not depend on earlier requests: the only state is a cache. A site on a failed
    worker can therefore be rebuilt from its rows.
    """

    def __init__(
        self, rows: Rows, scaling: Scaling, metric: np.ndarray, offset: np.ndarray | None = None
    ):
        self._X, self._y, self._weights = rows.X, rows.y, rows.weights / scaling.weight
        self._scaling, self._metric, self._offset = scaling, metric, offset
        self._byte_count = 12 * rows.X.nnz if sparse.issparse(rows.X) else rows.X.nbytes
        width = len(metric)
        is_gram_small = width <= _MAX_FACTORED_WIDTH and 8 * width**2 <= self._byte_count
        self._is_factored = width <= _SMALL_WIDTH or is_gram_small
        self._cached_factor: tuple[float, Cholesky] | None = None

    def __sizeof__(self) -> int:
        """Return the size by which Dask spills, including the Gram matrix and its factor."""
        cache_size = 2 * self._is_factored * len(self._metric) ** 2
        return self._byte_count + 8 * (cache_size + self._y.size + len(self._weights))

    def __getstate__(self) -> dict[str, Any]:
        """Omit the caches that are cheap to rebuild."""
        state = vars(self) | {"_cached_factor": None}
        state.pop("_columns", None)
        return state

    def evaluate_loss(
        self, coef: np.ndarray, target: int, hessian: bool, dual_steps: Sequence[np.ndarray] = ()
    ) -> Evaluation:
        """Evaluate at `coef`. ``θ`` is the negative gradient, linearised along `dual_steps`."""
        loss = self._create_loss(target)
        expansion = loss.expand(self._predict(coef))
        if not dual_steps:
            return self._summarize_expansion(expansion, hessian)
        dual = gradient = expansion.negative_gradient
        for step in dual_steps:  # one at a time, so that each corrects the rounding of the last
            dual = dual - expansion.multiply_hessian(self._predict(step))
            if not loss.is_quadratic:  # no probability may become negative
                dual[dual * np.sign(gradient) < 0] = 0
                dual -= (gradient > 0) * dual.sum(axis=0) * (len(dual) > 1)
        evaluation = self._summarize_expansion(expansion._replace(negative_gradient=dual), hessian)
        return evaluation._replace(projection_cost=max(loss.compute_gap(expansion, dual), 1e-300))

    def solve_x_step(
        self, coef: np.ndarray, target: int, prox_center: np.ndarray, rho: float
    ) -> tuple[Evaluation, np.ndarray]:
        """Evaluate at `coef`, and minimise ``loss(x) + rho/2 Σ metric · (x − prox_center)²``."""
        loss, x = self._create_loss(target), coef
        expansion = loss.expand(self._predict(coef))
        evaluation = self._summarize_expansion(expansion, False)
        prox_weights = rho * self._metric.repeat(self._scaling.output_count)
        # The Hessian is approximately a multiple of the Gram matrix. Rounding that multiple
        # to a power of four lets one factor precondition many rounds.
        curvature = evaluation.curvatures.mean() / self._weights.sum()
        preconditioner = self._get_preconditioner(rho / 4.0 ** np.round(np.log2(curvature) / 2))
        rhs = evaluation.correlations + prox_weights * (prox_center - x)
        if loss.is_quadratic and self._is_factored:
            return evaluation, x + preconditioner(rhs)

        def multiply_system(vector: np.ndarray) -> np.ndarray:
            change = expansion.multiply_hessian(self._predict(vector))
            return self._correlate(change) + prox_weights * vector

        inner_tolerance = _NEWTON_RTOL * np.linalg.norm(rhs)
        for _ in range(_MAX_NEWTON_STEPS):
            cg_tolerance = _CG_RTOL * float(np.linalg.norm(rhs))
            step = solve_by_cg(multiply_system, rhs, cg_tolerance, _MAX_CG_STEPS, preconditioner)[0]
            if loss.is_quadratic:
                return evaluation, x + step
            score_step = self._predict(step)
            for length in 0.5 ** np.arange(_MAX_BACKTRACKS):
                trial = loss.expand(expansion.predictor + length * score_step)
                increase = length * (prox_weights * step) @ (x - prox_center + length / 2 * step)
                if trial.value + increase <= expansion.value * (1 + 1e-12):
                    break
            x, expansion = x + length * step, trial
            rhs = self._correlate(expansion.negative_gradient) + prox_weights * (prox_center - x)
            if np.linalg.norm(rhs) <= inner_tolerance:
                break
        return evaluation, x

    def compute_r_factor(self, coef: np.ndarray, target: int) -> np.ndarray:
        """Return ``R`` of the QR factorisation of ``[B, residuals at coef]``, for least squares."""
        scaling, roots = self._scaling, np.sqrt(self._weights)[:, None]
        dual = self._create_loss(target).expand(self._predict(coef)).negative_gradient.T
        factor = np.empty((0, len(scaling.columns) + scaling.output_count))
        for rows, chunk in self._columns.iterate_chunks():
            chunk = ((chunk + self._offsets) * scaling.factors)[:, scaling.columns]
            chunk = np.hstack([chunk * roots[rows], dual[rows] / roots[rows]])
            factor = np.asarray(np.linalg.qr(np.vstack([factor, chunk]), mode="r"))
        return factor

    def _create_loss(self, target: int) -> Any:
        scaling, outputs = self._scaling, slice(target, target + self._scaling.output_count)
        targets = self._y[None]
        if self._y.ndim == 2:
            targets = (self._y[:, outputs] - scaling.target_origins[outputs]).T
        elif scaling.loss.name == "squared_hinge":
            targets = encode_signs(self._y, scaling.loss.problem_count)[outputs]
        if self._offset is None:
            return scaling.loss.create(targets, self._weights, False)
        return create_offset_loss(scaling.loss.create, self._offset, targets, self._weights, False)

    @cached_property
    def _columns(self) -> Columns:
        design = Design(self._X, self._weights, self._scaling.has_intercept)
        return design.take(np.arange(self._X.shape[1]))

    @property
    def _offsets(self) -> np.ndarray:
        return self._columns.origin - self._scaling.origin

    def _predict(self, coef: np.ndarray) -> np.ndarray:
        """Return ``B coef``, with a row for each output."""
        scaling, rows = self._scaling, coef.reshape(-1, self._scaling.output_count)
        variables, constant = np.split(rows, [len(scaling.columns)])
        slopes = scaling.merge_variables(variables)
        products = self._columns.multiply(slopes) if slopes.any() else np.zeros(len(self._weights))
        return products + (constant.sum(0) + slopes @ self._offsets)[:, None]

    def _correlate(self, dual: np.ndarray) -> np.ndarray:
        """Apply the transpose of `_predict`."""
        scaling, sums = self._scaling, dual.sum(axis=1, keepdims=True)
        products = (self._columns.correlate(dual) + sums * self._offsets) * scaling.factors
        return np.append(products.T[scaling.columns], sums[: len(sums) * scaling.has_constant])

    def _compute_gram(self, weights: np.ndarray) -> np.ndarray:
        """Return ``Bᵀ diag(weights) B``."""
        scaling, offsets, total = self._scaling, self._offsets, weights.sum()
        gram, (sums,) = self._columns.compute_gram(weights, weights[None])
        cross = np.outer(offsets, sums + total / 2 * offsets)
        gram = (gram + cross + cross.T) * scaling.factors * scaling.factors[:, None]
        gram = gram[np.ix_(scaling.columns, scaling.columns)]
        if not scaling.has_constant:
            return gram
        sums = ((sums + total * offsets) * scaling.factors)[scaling.columns]
        return np.block([[gram, sums[:, None]], [sums, total]])

    @cached_property
    def _gram(self) -> np.ndarray:
        return self._compute_gram(self._weights)

    def _get_preconditioner(self, rho: float) -> Operator:
        """Return ``(Gram + rho · metric)⁻¹`` on each output, or its diagonal if that is large."""
        shape = len(self._metric), -1
        if not self._is_factored:
            return lambda v: (v.reshape(shape) / ((1 + rho) * self._metric[:, None])).ravel()
        if self._cached_factor is None or self._cached_factor[0] != rho:
            self._cached_factor = rho, Cholesky(self._gram, rho * self._metric)
        factor = self._cached_factor[1]
        return lambda v: factor.solve(v.reshape(shape).T).T.ravel()

    def _summarize_expansion(self, expansion: Expansion, hessian: bool) -> Evaluation:
        scaling, weights, dual = self._scaling, self._weights, expansion.negative_gradient
        count, correlations = scaling.output_count, self._correlate(dual)
        if hessian:
            rows = self._gram if scaling.is_quadratic else self._compute_hessian(expansion)
        else:
            units = np.eye(count * scaling.has_constant)[:, :, None]
            rows = np.array([self._correlate(expansion.multiply_hessian(unit)) for unit in units])
        residuals, shrinkage_cost = dual / weights, expansion.value
        if scaling.loss.name in ("poisson", "gamma", "tweedie"):  # Pearson's χ²
            shrinkage_cost = float(np.vdot(dual, dual / expansion.hessian_diagonal))
        elif scaling.loss.name == "log_loss":  # the mean odds against the true class, also a χ²
            errors = np.abs(residuals).max(axis=0)
            shrinkage_cost = float(errors / np.maximum(1 - errors, 1e-200) @ weights)
        curvatures = expansion.hessian_diagonal.sum(axis=-1) * np.ones(count)
        mean_square = float(np.vdot(dual, residuals))
        return Evaluation(
            expansion.value, correlations, rows, curvatures, mean_square, shrinkage_cost, 0.0
        )

    def _compute_hessian(self, expansion: Expansion) -> np.ndarray:
        if (couplings := expansion.couplings) is None:
            return self._compute_gram(expansion.hessian_diagonal)
        hessian = np.zeros((len(self._metric), len(couplings)) * 2)
        for i, j in combinations(range(len(couplings)), 2):  # diag(p) − ppᵀ, as a sum over pairs
            block = self._compute_gram(couplings[i] * couplings[j])
            hessian[:, i, :, j] = hessian[:, j, :, i] = -block
            hessian[:, i, :, i] += block
            hessian[:, j, :, j] += block
        return hessian.reshape(len(self._metric) * len(couplings), -1)
