"""Cross-validation of alpha along a path: the base class of every CV estimator."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearModel, make_alpha_grid
from skadmm.estimators.parameters import FLAG, RULES, make_choice_rule, make_integer_rule
from skadmm.estimators.path_segments import get_segment_length, slice_fits
from skadmm.estimators.progress import CallbackMixin, has_callbacks, open_task
from skadmm.estimators.selector import LinearPredictor
from skadmm.problems.linear.problem import Fits
from skadmm.selection.local_data import LocalData
from skadmm.selection.path_scores import get_scoring_name
from skadmm.selection.paths import (
    compress_path,
    count_nonzero_columns,
    get_status,
    run_tasks,
    solve_path_while,
    warn_if_any_unconverged,
    warn_if_smallest,
)
from skadmm.solver import Settings

_GAMMAS = 1.0, 0.75, 0.5, 0.25, 0.0  # glmnet's, in the order that breaks ties
_PLOTTED_ALPHA_COUNT = 25
_EARLY_STOPPING_ALPHA_COUNT = 5  # consecutive, after which early stopping ends a path


class SearchData(Protocol):
    """The data of a search, in this process or on sites."""

    candidates: list[Any]  # linear models that have checked the data
    problems: list[Any]  # of each candidate on all the rows
    split_count: int
    task_size: int  # the number of values that a fold works on; 0 if folds must run in turn

    def make_fold_tasks(self, gammas: tuple, alpha_count: int) -> dict[tuple[int, int], partial]:
        """Return ``(alphas, start) -> FoldResult`` by candidate and fold, for folds with weight."""

    def fit_candidate(
        self, index: int, gamma: float, solution: Fits | None, settings: Settings
    ) -> tuple[Any, Fits, float]:
        """Fit all the rows at the candidate's ``alpha_``; return the model and the gamma used."""


@define_parameters
class PathSearch(CallbackMixin, LinearPredictor):
    """Score the paths of some candidate estimators on each fold, then refit the best."""

    _rules: ClassVar = RULES | {
        "rule": make_choice_rule("best", "1se"),
        "max_features": make_integer_rule(1).allow_choices(None),
        "relaxed_lasso": FLAG,
        "early_stopping": FLAG,
    }

    _: KW_ONLY
    alphas: Any = 100
    eps: float = 1e-3
    cv: Any = None
    rule: str = "best"
    max_features: int | None = None
    relaxed_lasso: bool = False
    early_stopping: bool = False
    n_jobs: int | None = None
    verbose: int = 0

    @abstractmethod
    def _build_candidates(self) -> list[LinearModel]:
        """Return fresh estimators, which differ in something other than alpha."""

    @abstractmethod
    def _set_path_attributes(self, grids: np.ndarray, scores: np.ndarray) -> None:
        """Store the grids, and the scores of shape (n_candidates, n_alphas, n_splits)."""

    def _open_data(self, *arguments: Any) -> AbstractContextManager[SearchData]:
        return nullcontext(LocalData(self, *arguments))

    def _get_consumers(self) -> dict[str, tuple[Any, str]]:
        """Return the objects that request metadata, and the method that consumes it."""
        return {"splitter": (self.cv, "split")} if hasattr(self.cv, "split") else {}

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of `fit`'s metadata, such as sample groups to the splitter."""
        router = MetadataRouter(owner=self).add_self_request(self)
        for name, (consumer, method) in self._get_consumers().items():
            mapping = MethodMapping().add(caller="fit", callee=method)
            router.add(**{name: consumer}, method_mapping=mapping)
        return router

    def _route_metadata(self, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, dict, dict]:
        """Return the weights for fitting, and the arguments of the splitter and the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if not get_config()["enable_metadata_routing"]:
            if unknown := sorted(set(params) - {"groups"}):
                raise ValueError(
                    f"fit was given {unknown}, which it can only pass on after "
                    "sklearn.set_config(enable_metadata_routing=True)."
                )
            return sample_weight, params, weights
        routed, consumers = process_routing(self, "fit", **weights, **params), self._get_consumers()
        if "estimator" in consumers:
            sample_weight = routed.estimator.fit.get("sample_weight")
        split_arguments = dict(routed.splitter.split) if "splitter" in consumers else {}
        scorer_arguments = dict(routed.scorer.score) if "scorer" in consumers else weights
        return sample_weight, split_arguments, scorer_arguments

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose alpha, then fit all the data with it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            Weights for both fitting and scoring. A fold with no weight on one side is skipped.
        **params
            ``groups``, the sample groups for the splitter. With metadata routing enabled,
            whatever the splitter and the scorer ask for.

        Returns
        -------
        self
        """
        with (
            self._begin_atomic_fit(),
            self._open_data(X, y, *self._route_metadata(sample_weight, params)) as data,
        ):
            settings = data.candidates[0]._validate_settings()._replace(verbose=0)
            is_whole = not (self.early_stopping or self.max_features)
            options = self.alphas, self.eps, is_whole * data.candidates[0].n_features_in_
            grids = np.array([make_alpha_grid(p, *options) for p in data.problems])
            paths = [self._limit_path(data, i, grid, settings) for i, grid in enumerate(grids)]
            limits = [len(path.coefs) if path else grids.shape[1] for path in paths]
            gammas = _GAMMAS if self.relaxed_lasso else _GAMMAS[:1]
            if not (tasks := data.make_fold_tasks(gammas, grids.size)):
                raise ValueError(
                    f"None of the {data.split_count} splits of cv has weight in both its training "
                    "and its test rows. Shuffle the splits; if cv is a generator, it may have been "
                    "used up."
                )
            sample = X, y, sample_weight
            with open_task(self, len(tasks), "fold", self.verbose, sample) as advance:
                shape = len(grids), len(gammas), grids.shape[1], data.split_count
                scores = np.full(shape, np.nan)
                counts, statuses = self._score_folds(data, tasks, grids, limits, scores, advance)
                self._clear_fitted_attributes()
                index, gamma_index, alpha_index = self._choose_alpha(grids, scores, limits)
                candidate, path, length = data.candidates[index], paths[index], max(limits)
                solution = path and slice_fits(path, slice(alpha_index, alpha_index + 1))
                fits = self._fit_best(data, index, gammas[gamma_index], solution, settings)
                self._set_path_attributes(grids[:, :length], scores[:, gamma_index, :length])
                if path:
                    self.n_nonzero_ = count_nonzero_columns(candidate, path)[: limits[index]]
                    self._path_ = compress_path(grids[index], path)
                else:
                    folds = [fold for i, fold in tasks if i == index]
                    medians = np.median(counts[index, : limits[index]][:, folds], axis=1)
                    self.n_nonzero_ = medians.round().astype(int)
                    if isinstance(data, LocalData):
                        grid = grids[index, : alpha_index + 1]
                        self._path_ = _solve_plotted_path(data.problems[index], grid, settings)
            warn_if_any_unconverged(self, [*statuses, get_status(fits)], settings)
        return self

    def _fit_best(
        self, data: SearchData, index: int, gamma: float, solution: Fits | None, settings: Settings
    ) -> Fits:
        """Fit candidate `index` to all the rows at ``alpha_``, and take its fitted attributes."""
        candidate = data.candidates[index]
        candidate.alpha = candidate.alpha_ = self.alpha_
        best, fits, gamma = data.fit_candidate(index, gamma, solution, settings)
        self._copy_fitted_attributes(best)
        self.best_estimator_, self.relaxed_gamma_ = best, gamma
        self.scoring_name_ = get_scoring_name(candidate, self.scoring)
        return fits

    def _limit_path(
        self, data: SearchData, index: int, grid: np.ndarray, settings: Settings
    ) -> Fits | None:
        """Return the path on all the rows down to `max_features`, or None if there is no limit."""
        if (limit := self.max_features) is None:
            return None
        count = partial(count_nonzero_columns, data.candidates[index])
        path = solve_path_while(data.problems[index], grid, settings, lambda f: count(f) <= limit)
        if not len(path.coefs):
            raise ValueError(
                f"{data.candidates[index]!r} has more than max_features={limit} non-zero columns "
                f"at the largest alpha, {grid[0]:.3g}. Raise max_features or the alphas, or give "
                "every column an L1 or a group penalty."
            )
        return path

    def _score_folds(
        self,
        data: SearchData,
        tasks: dict,
        grids: np.ndarray,
        limits: list[int],
        scores: np.ndarray,
        advance: Any,
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Fill `scores` by candidate, gamma, alpha and fold; return the sizes and the statuses.

        With early stopping the folds descend together, and `limits` falls to the alphas scored.
        """
        counts, statuses, starts = np.zeros(scores[:, 0].shape, int), [], dict.fromkeys(tasks)
        is_streamed, lengths = self.verbose or has_callbacks(self), limits.copy()
        n_jobs = self.n_jobs if data.task_size else 1
        # A restart has a cost, so segments are longer while the score is still improving.
        step, segment = get_segment_length(grids.shape[1]), slice(0, max(limits))
        segment = slice(0, 3 * step) if self.early_stopping else segment
        while segment.start < max(limits):
            rows = [slice(segment.start, min(segment.stop, limit)) for limit in limits]
            keys = [key for key in tasks if segment.start < limits[key[0]]]
            calls = [
                partial(tasks[i, fold], grids[i, rows[i]], starts[i, fold]) for i, fold in keys
            ]
            results = run_tasks(calls, n_jobs, data.task_size, is_streamed)
            for (i, fold), result in zip(keys, results, strict=True):
                scores[i, :, rows[i], fold] = result.scores
                counts[i, rows[i], fold], starts[i, fold] = result.nonzero_counts, result.last_coefs
                statuses.append(result.status)
                advance(len(result.nonzero_counts) / lengths[i])
            length = 2 * step
            for i in {i for i, _ in keys if segment.stop < limits[i]}:
                scored = _drop_skipped_folds(scores[i, :, : segment.stop])
                best_index, is_past_optimum = _locate_optimum(scored)
                if is_past_optimum:
                    limits[i] = segment.stop
                    advance((1 - segment.stop / lengths[i]) * len(tasks) / len(grids))
                elif best_index < segment.stop - 1:
                    length = step
            segment = slice(segment.stop, segment.stop + length)
        return counts, statuses

    def _choose_alpha(
        self, grids: np.ndarray, scores: np.ndarray, limits: list[int]
    ) -> tuple[int, int, int]:
        """Set the alphas and ``cv_results_``; return the candidate, gamma and alpha indices."""
        scored = _drop_skipped_folds(scores)
        if not scored.size or not np.isfinite(scored).all(axis=-1).any():
            raise ValueError(
                "No alpha has a finite score on every fold. R² needs two test rows in each fold, "
                "ROC AUC two classes, and Cox's deviance a row that outlives an event. Use fewer "
                "folds, or a loss such as scoring='neg_mean_squared_error'."
            )
        means = scored.mean(axis=-1)
        index, gamma_index, best = map(int, np.unravel_index(np.nanargmax(means), means.shape))
        rows = index, gamma_index, slice(limits[index])
        grid, means, errors = grids[index], means[rows], _compute_standard_errors(scored[rows])
        index_1se = int(np.argmax(means >= means[best] - errors[best]))
        self.alpha_best_, self.alpha_1se_ = float(grid[best]), float(grid[index_1se])
        self.alpha_ = self.alpha_best_ if self.rule == "best" else self.alpha_1se_
        self.cv_results_ = {
            "param_alpha": grid[: limits[index]],
            "mean_test_score": means,
            "std_test_score": errors * np.sqrt(max(scored.shape[-1] - 1, 1)),
            "sem_test_score": errors,
            **{f"split{i}_test_score": column.copy() for i, column in enumerate(scores[rows].T)},
        }
        warn_if_smallest(grid, best)
        return index, gamma_index, best if self.rule == "best" else index_1se


def _solve_plotted_path(problem: Any, grid: np.ndarray, settings: Settings) -> tuple:
    """Return the compressed path, for `plot_path`, at evenly spaced entries of `grid`."""
    indices = np.linspace(0, len(grid) - 1, min(len(grid), _PLOTTED_ALPHA_COUNT))
    grid = grid[indices.round().astype(int)]
    return compress_path(grid, problem.solve(grid, None, settings))


def _drop_skipped_folds(scores: np.ndarray) -> np.ndarray:
    return scores[..., ~np.isnan(scores).reshape(-1, scores.shape[-1]).all(axis=0)]


@np.errstate(invalid="ignore")
def _compute_standard_errors(scores: np.ndarray) -> np.ndarray:
    return scores.std(axis=-1) / np.sqrt(max(scores.shape[-1] - 1, 1))


@np.errstate(invalid="ignore")
def _locate_optimum(scores: np.ndarray) -> tuple[int, bool]:
    """Given scores by gamma, alpha and fold, return the best alpha and if the last few are worse.

    That is, by more than the standard error of their paired differences from the best.
    """
    if not scores.size or not np.isfinite(means := scores.mean(axis=-1)).any():
        return 0, False
    best = scores[index := np.unravel_index(np.nanargmax(means), means.shape)]
    deficits = best - scores[:, -_EARLY_STOPPING_ALPHA_COUNT:]
    return int(index[1]), not (deficits.mean(axis=-1) <= _compute_standard_errors(deficits)).any()
