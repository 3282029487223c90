"""One cross-validation fold: a path on its training rows, scored on its test rows."""

import inspect
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing  # public, despite its name

from skadmm.estimators.path_segments import slice_fits
from skadmm.linalg.block_moments import BlockMoments
from skadmm.linalg.threads import single_threaded_blas
from skadmm.problems.linear.problem import Fits
from skadmm.selection.path_scores import SQUARED_ERROR_SCORES, get_path_scoring, score_path
from skadmm.selection.paths import count_nonzero_columns, get_status
from skadmm.selection.submodels import Submodels, blend_fits

Sample = tuple[Any, np.ndarray, np.ndarray | None]  # X, y and their weights

_MIN_MOMENTS_SIZE = 2**16  # below this X.size, separate folds are faster
_COLUMNS_PER_ALPHA, _MAX_MOMENTS_WIDTH = 40, 2000  # beyond these, working sets are faster


class Split:
    """The training and test rows of a fold, from the indices or masks of a splitter.

    Training rows that complement the test rows are not stored: leave-one-out has n² of them.
    """

    def __init__(self, train: Any, test: Any, n_samples: int):
        rows = np.arange(n_samples)
        train, test = (rows[np.asarray(side)] if len(side) else rows[:0] for side in (train, test))
        self.test, self._n_samples = test, n_samples
        self.trains_on_complement = _is_partition([train, test], n_samples)
        self._train = None if self.trains_on_complement else train

    @property
    def train(self) -> np.ndarray:
        """The training rows."""
        if self._train is not None:
            return self._train
        return np.delete(np.arange(self._n_samples), self.test)


class Dataset(NamedTuple):
    """Validated data, and the scorer's arguments."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None
    scorer_X: Any  # X with its column names, if it has any
    scorer_arguments: dict[str, Any]
    moments: BlockMoments | None = None  # of each fold's test rows

    def take_rows(self, rows: np.ndarray, weights: np.ndarray | None) -> Sample:
        """Return these rows, with their part of `weights`. A contiguous range is a view."""
        is_contiguous = (np.diff(rows) == 1).all()
        selection = slice(rows[0], rows[-1] + 1) if is_contiguous else rows
        return self.X[selection], self.y[selection], None if weights is None else weights[selection]

    def synthesize_rows(self, folds: np.ndarray) -> Sample | None:
        """Return a few rows with the same first and second moments as the test rows of `folds`."""
        table = self.moments.synthesize_rows(folds) if self.moments else None
        if table is None:
            return None
        X, y = np.hsplit(table, self.X.shape[1:])
        return np.ascontiguousarray(X), y.reshape(-1, *self.y.shape[1:]), None


class FoldResult(NamedTuple):
    """What a fold returns for some consecutive alphas."""

    scores: np.ndarray  # (n_gammas, n_alphas)
    nonzero_counts: np.ndarray
    status: np.ndarray
    last_coefs: np.ndarray  # from which the path continues

    @classmethod
    def from_fits(cls, estimator: Any, fits: Fits, scores: np.ndarray) -> FoldResult:
        """Drop the coefficients that the search does not need."""
        counts = count_nonzero_columns(estimator, fits)
        return cls(scores, counts, get_status(fits), fits.coefs[-1].copy())


def attach_moments(data: Dataset, template: Any, splits: list[Split], n_alphas: int) -> Dataset:
    """Add the moments of the folds, if the model is least squares and the data is tall."""
    n_samples, width = len(data.y), data.X.shape[1] + data.y[:1].size
    if not (
        template.loss == "squared_error"
        and data.X.size >= max(4 * len(splits) * width**2, _MIN_MOMENTS_SIZE)
        and width <= min(_COLUMNS_PER_ALPHA * n_alphas, _MAX_MOMENTS_WIDTH)
        and all(split.trains_on_complement for split in splits)
        and all(has_weight(split.test, data.sample_weight) for split in splits)
        and _is_partition([split.test for split in splits], n_samples)
    ):
        return data
    blocks = (data.take_rows(split.test, data.sample_weight) for split in splits)
    return data._replace(moments=BlockMoments(blocks))


def has_weight(rows: np.ndarray, weights: np.ndarray | None) -> bool:
    """Return whether any of `rows` has a non-zero weight."""
    return bool(len(rows) and (weights is None or weights[rows].any()))


def _is_partition(parts: list[np.ndarray], n_samples: int) -> bool:
    return bool((np.bincount(np.concatenate(parts), minlength=n_samples) == 1).all())


def run_fold(
    template: Any,
    scoring: str | Callable | None,
    gammas: tuple[float, ...],
    data: Dataset,
    split: Split,
    is_held_out: np.ndarray,
    cache: dict[str, Any] | None,
    alphas: np.ndarray,
    start: np.ndarray | None,
) -> FoldResult:
    """Score the path of `template`, which has already checked the whole of the data.

    `is_held_out` marks this fold among all the folds. `cache` keeps the problem between calls.
    """
    cache = {} if cache is None else cache
    with single_threaded_blas():
        if not cache:
            estimator, rows, submodels = copy(template), split.train, None
            synthetic = data.synthesize_rows(~is_held_out)
            sample = synthetic or data.take_rows(rows, data.sample_weight)
            problem = estimator._build_problem(*sample)
            if len(gammas) > 1:
                submodels = Submodels(estimator, *sample)
                submodels.row_count = len(rows) if synthetic else submodels.row_count
            cache["state"] = estimator, problem, submodels
        estimator, problem, submodels = cache["state"]
        settings = estimator._validate_settings()
        fits = problem.solve(alphas, start, settings)
        refits = submodels.refit_path(fits, settings) if submodels else fits
        score_fits = _bind_scorer(estimator, scoring, data, split.test, is_held_out)
        scores = np.full((len(gammas), len(alphas)), np.nan)
        for row, gamma in zip(scores, gammas, strict=True):
            blend = blend_fits(fits, refits, gamma)
            if (is_valid := ~np.isnan(blend.intercepts).any(axis=1)).any():
                indices = slice(None) if is_valid.all() else is_valid
                row[indices] = score_fits(slice_fits(blend, indices), alphas[indices])
    return FoldResult.from_fits(estimator, fits, scores)


def _bind_scorer(
    estimator: Any, scoring: Any, data: Dataset, test: np.ndarray, is_held_out: np.ndarray
) -> Callable[[Fits, np.ndarray], np.ndarray]:
    """Return a function that scores solutions and their alphas on the rows `test`."""
    if path_scoring := get_path_scoring(estimator, scoring):
        weights = data.scorer_arguments.get("sample_weight")
        has_moments = path_scoring in SQUARED_ERROR_SCORES and weights is data.sample_weight
        synthetic = data.synthesize_rows(is_held_out) if has_moments and len(test) > 1 else None
        X, y, weights = synthetic or data.take_rows(test, weights)
        y = np.searchsorted(estimator.classes_, y) if is_classifier(estimator) else y
        return lambda fits, _: score_path(path_scoring, fits, X, y, weights)
    X, y = _safe_indexing(data.scorer_X, test), data.y[test]
    arguments = {
        key: _safe_indexing(value, test) if np.shape(value)[:1] == (len(data.y),) else value
        for key, value in data.scorer_arguments.items()
    }

    def score_each(fits: Fits, alphas: np.ndarray) -> np.ndarray:
        scores = np.empty(len(alphas))
        for index, alpha in enumerate(alphas.tolist()):
            estimator.alpha = estimator.alpha_ = alpha  # a scorer may read them
            estimator._set_fit(fits, index, data.X, data.y)
            scores[index] = apply_scorer(scoring, estimator, X, y, arguments)
        return scores

    return score_each


def apply_scorer(
    scoring: str | Callable | None, estimator: Any, X: Any, y: Any, arguments: dict[str, Any]
) -> float:
    """Score a fitted estimator by a scorer, a scorer's name, or else its own method."""
    from sklearn.metrics import get_scorer  # slow to import, and seldom needed

    if scoring is None:
        return estimator.score(X, y, **arguments)
    scorer = get_scorer(scoring)
    if is_classifier(estimator) and _needs_class_labels(scorer):
        scorer = copy(scorer)
        scorer._kwargs = {"labels": estimator.classes_} | scorer._kwargs
    return scorer(estimator, X, y, **arguments)


def _needs_class_labels(scorer: Any) -> bool:
    """Return whether a scorer takes a column for each class, and infers the classes from y.

    Such a scorer fails on test rows that lack a class, unless it is given ``labels``.
    """
    return (
        getattr(scorer, "_response_method", "predict") != "predict"
        and "labels" in inspect.signature(scorer._score_func).parameters
    )
