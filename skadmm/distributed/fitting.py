"""The stages of a fit: find the classes, pool the moments, build the sites and solve."""

import reprlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.multiclass import unique_labels

from skadmm.distributed.backends import Backend
from skadmm.distributed.reader import BlockReader, Schema, Summary, read_blocks
from skadmm.estimators.labels import require_two_classes
from skadmm.estimators.loss_table import LOSSES
from skadmm.estimators.path_segments import concatenate_fits
from skadmm.linalg.design.matrix import find_constant_columns
from skadmm.linalg.memory import fits_in_working_memory, require_allocation, require_working_memory
from skadmm.problems.consensus.pooled import measure_null_models
from skadmm.problems.consensus.scaling import Moments, Scaling, SiteLoss
from skadmm.problems.consensus.solve import Consensus, RoundTrace
from skadmm.problems.linear.problem import Fits
from skadmm.problems.linear.structure import Structure
from skadmm.selection.paths import reuse_solution
from skadmm.solver import Settings, Trace

# Coefficient limits of share_gram="auto". A classifier's is lower: it sends a Hessian per round.
_MAX_GRAM_SIZE, _MAX_HESSIAN_SIZE = 1000, 300
_LOSS_NAMES = "squared_error", "huber", "poisson", "gamma", "tweedie", "log_loss", "squared_hinge"
_MAX_PIECEWISE_SHIFT = 1e-4
_SCHEMA_DESCRIPTIONS = (
    "the number of columns",
    "the column names",
    "y.shape[1:]",
    "the column names of y",
)


class SiteProblem:
    """The objective of `estimator` on the blocks of `backend`, which has one reader per block.

    The constructor records the columns and classes in `estimator`, and builds the sites.
    """

    def __init__(
        self,
        estimator: Any,
        backend: Backend,
        readers: Sequence[BlockReader],
        share_gram: bool | str,
    ):
        if estimator.loss not in _LOSS_NAMES:
            raise ValueError(
                f"ADMMConsensus supports the smooth losses whose rows add up, {_LOSS_NAMES}, but "
                f"{estimator!r} has loss {estimator.loss!r}. Fit that estimator on the pooled rows."
            )
        class_weights = np.empty(0)
        if is_classifier(estimator):
            factors, class_weights = _find_classes(estimator, backend, readers)
            readers = [
                r._replace(classes=estimator.classes_, class_factors=factors) for r in readers
            ]
        summaries = read_blocks(backend, readers, BlockReader.compute_summary)
        schema = _get_common_schema(summaries, readers)
        vars(estimator).update(summaries[min(summaries)].column_attributes)

        pooled = Moments.pool([summary.moments for summary in summaries.values()])
        dtypes = {summary.dtype for summary in summaries.values()}
        loss = _describe_loss(estimator, schema, pooled, class_weights)
        output_count = loss.output_count * loss.problem_count
        require_allocation(
            schema.n_features * (10 * len(summaries) * loss.output_count + 6 * output_count),
            f"A fit of {output_count:,} outputs on {schema.n_features:,} columns at "
            f"{len(summaries):,} sites",
            "Use fewer sites, outputs or columns",
        )
        self._lower_terms = partial(_lower_terms, pooled, np.float32 in dtypes, loss.output_count)
        structure = self._lower_terms(estimator)
        columns = np.arange(schema.n_features) if structure.columns is None else structure.columns
        scaling = Scaling(pooled, columns, bool(estimator.fit_intercept), loss)
        share_gram = _resolve_share_gram(share_gram, scaling, len(summaries))
        metrics = {i: scaling.compute_metric(summary.moments) for i, summary in summaries.items()}
        backend.build_sites(
            {i: partial(readers[i].build_site, scaling=scaling, metric=metrics[i]) for i in metrics}
        )
        self.estimator, self.readers, self._backend = estimator, readers, backend
        self._pooled, self._schema, self._dtype = pooled, schema, np.result_type(*dtypes)
        self._build = partial(
            Consensus, backend, scaling, np.array([*metrics.values()]), share_gram
        )
        with np.errstate(all="ignore"):  # every result is checked before it is used
            if not scaling.is_quadratic:
                measure_null_models(backend, scaling)
            self._consensus = self._build(structure)

    @np.errstate(all="ignore")
    def compute_alpha_max(self, estimator: Any = None) -> float:
        """Return the largest alpha, by default for the terms of ``self.estimator``."""
        return self._build(self._lower_terms(estimator or self.estimator)).compute_alpha_max()

    @np.errstate(all="ignore")
    def solve(
        self,
        alphas: np.ndarray,
        start: np.ndarray | None,
        settings: Settings,
        trace: Trace | None = None,
    ) -> Fits:
        """Solve at the descending `alphas`, each from the last solution."""
        steps: list[Fits] = []
        for alpha in alphas.tolist():
            steps.append(
                self._consensus.solve(alpha, start, settings, trace or Trace(), bool(steps))
            )
        fits = concatenate_fits(steps)
        if (index := self.estimator._get_offset_index()) is not None:
            fits.coefs[..., index] = 1
        return fits

    def fit(
        self, start: np.ndarray | None, settings: Settings, solution: Fits | None = None
    ) -> Fits:
        """Fit the estimator in place, from the coefficients `start` or to a known `solution`."""
        estimator, pooled, width = self.estimator, self._pooled, self._schema.n_features
        trace = RoundTrace(settings.verbose, self._backend)
        squares = pooled.compute_mean_squares(pooled.means * bool(estimator.fit_intercept))
        estimator.alpha_ = estimator._resolve_alpha(self.compute_alpha_max, lambda: squares[width:])
        start = None if start is None else np.atleast_2d(start)
        fits = reuse_solution(self.solve, solution)(
            np.array([estimator.alpha_]), start, settings, trace
        )
        # _set_fit reads only the dtype and column magnitudes of X, and the shape of y.
        magnitudes = np.hypot(pooled.means, np.sqrt(pooled.variances))[None, :width]
        y = np.empty((0, *self._schema.target_shape))
        estimator._set_fit(fits, 0, magnitudes.astype(self._dtype), y)
        estimator.history_ = trace.get_history()
        return fits


def _describe_loss(
    estimator: Any, schema: Schema, pooled: Moments, class_weights: np.ndarray
) -> SiteLoss:
    """Bind the loss, and estimate its intercepts from the class weights or the mean of y."""
    y = estimator.classes_ if len(class_weights) else np.ones((1, *schema.target_shape))
    weights = class_weights / class_weights.sum() if len(class_weights) else np.ones(1)
    name, is_residual = estimator.loss, LOSSES[estimator.loss].is_residual
    if not (is_residual or len(class_weights)):
        y = pooled.means[-1:]
    create_loss, targets, output_count = estimator._describe_loss(y, weights)
    problems = targets[:, None] if output_count == 1 else [targets]
    intercepts = np.zeros((len(problems), output_count))
    if not is_residual:
        losses = (create_loss(problem, weights, False) for problem in problems)
        intercepts[:] = [loss.compute_null_intercepts() for loss in losses]
        if (index := estimator._get_offset_index()) is not None:
            intercepts -= pooled.means[index]
    loss = SiteLoss(name, create_loss, output_count, len(problems), is_residual, intercepts)
    # A piecewise quadratic loss may cross a breakpoint within any step of the intercepts.
    if name == "huber":
        unit = float(np.sqrt(pooled.variances[schema.n_features :].max())) or 1.0
        create_loss = partial(create_loss, tracks_dual=False)
        shift = _MAX_PIECEWISE_SHIFT * min(unit, estimator.delta)
        return loss._replace(create=create_loss, unit=unit, max_linear_shift=shift)
    return loss._replace(max_linear_shift=_MAX_PIECEWISE_SHIFT) if name == "squared_hinge" else loss


def _lower_terms(pooled: Moments, is_float32: bool, output_count: int, estimator: Any) -> Structure:
    width, deviations, is_void = estimator.n_features_in_, None, None
    estimator._add_terms(regularizer := estimator._create_regularizer())
    if regularizer.sorted_norms or regularizer.concave_terms:
        raise ValueError(
            "ADMMConsensus does not support SlopePenalty, MCPPenalty or SCADPenalty; got "
            f"penalty={estimator.penalty!r}. Use L1Penalty, or fit on the pooled rows."
        )
    if estimator.standardize:
        deviations, dtype = np.sqrt(pooled.variances[:width]), np.float32 if is_float32 else float
        is_constant = find_constant_columns(deviations, pooled.means[:width], dtype)
        deviations[is_constant], is_void = 1.0, is_constant if estimator.fit_intercept else None
    structure = regularizer.lower(output_count, deviations, is_void)
    if structure.rows:
        raise ValueError(
            f"ADMMConsensus supports only separable penalties, but {estimator!r} has differences, "
            "a penalty matrix, a sum or a ridge over overlapping groups, constraints or non-zero "
            "bounds. Remove those, or fit that estimator on the pooled rows."
        )
    return structure


def _find_classes(
    estimator: Any, backend: Backend, readers: Sequence[BlockReader]
) -> tuple[np.ndarray, np.ndarray]:
    """Set ``classes_``; return each class's factor on the sample weights, and its total weight."""
    responses = read_blocks(backend, readers, BlockReader.compute_class_totals)
    labels, block_totals = zip(*responses.values(), strict=True)
    unique_labels(*(np.array(part.tolist()) for part in labels))  # rejects strings with numbers
    estimator.classes_, class_indices = np.unique(np.concatenate(labels), return_inverse=True)
    totals = np.bincount(class_indices, np.concatenate(block_totals))
    factors = estimator._compute_class_factors(totals)
    require_two_classes("ADMMConsensus", estimator.classes_, factors * totals)
    return factors, factors * totals


def _get_common_schema(summaries: dict[int, Summary], readers: Sequence[BlockReader]) -> Schema:
    first, *others = summaries
    schema = summaries[first].schema
    for index in others:
        fields = zip(_SCHEMA_DESCRIPTIONS, schema, summaries[index].schema, strict=True)
        for description, expected, actual in fields:
            if actual != expected:
                raise ValueError(
                    f"{readers[index].name.capitalize()} differs from {readers[first].name} in "
                    f"{description}: got {reprlib.repr(actual)}, expected "
                    f"{reprlib.repr(expected)}. All must have the same columns, in the same order."
                )
    return schema


def _resolve_share_gram(share_gram: bool | str, scaling: Scaling, site_count: int) -> bool:
    size = scaling.variable_count
    value_count = (site_count + 4) * size**2  # all the sites' matrices are in memory at once
    if share_gram == "auto":
        max_size = _MAX_GRAM_SIZE if scaling.is_quadratic else _MAX_HESSIAN_SIZE
        return size <= max_size and fits_in_working_memory(value_count)
    if share_gram:
        operation = f"Summing {site_count} Gram matrices of {size:,} coefficients"
        require_working_memory(value_count, operation, "Set share_gram=False")
    return bool(share_gram)
