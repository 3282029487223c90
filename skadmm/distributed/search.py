"""Cross-validation over sites. A fold multiplies the sample weights, so no row is transferred."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from skadmm.distributed.backends import Backend
from skadmm.distributed.blocks import Block, count_rows, is_dask
from skadmm.distributed.fitting import SiteProblem
from skadmm.distributed.reader import BlockReader
from skadmm.distributed.scoring import score_on_sites
from skadmm.distributed.subsets import SiteSubset
from skadmm.problems.linear.problem import Fits
from skadmm.selection.folds import FoldResult
from skadmm.selection.path_scores import get_path_scoring
from skadmm.solver import Settings


class SiteData:
    """Implements `SearchData`, with the folds that `search` would make of the pooled rows."""

    task_size = 0

    def __init__(
        self, search: Any, backend: Backend, readers: Sequence[BlockReader], split_params: dict
    ):
        self._consensus, self._shared = clone(search.estimator), SiteSubset(backend)
        self._readers, self._scoring = readers, search.scoring
        estimator = copy(readers[0].estimator)
        if search.relaxed_lasso:
            raise ValueError(
                "relaxed_lasso=True is not supported with ADMMConsensus. Set it to False, and "
                "refit the selected columns with alpha=0."
            )
        self.candidates, self.problems = [estimator], [self._build_problem(estimator, readers)]
        if not get_path_scoring(estimator, search.scoring):
            raise ValueError(
                f"scoring={search.scoring!r} cannot be computed from sums over the sites of "
                "ADMMConsensus. Use None, 'r2', 'neg_mean_squared_error', 'accuracy', "
                "'neg_root_mean_squared_error', 'neg_mean_absolute_error' or 'neg_log_loss'."
            )
        self._splits = self._make_splits(search.cv, dict(split_params))
        self.split_count = len(self._splits)

    def _build_problem(self, estimator: Any, readers: Sequence[BlockReader]) -> SiteProblem:
        subset = SiteSubset(self._shared.backend, self._shared)
        return SiteProblem(estimator, subset, readers, self._consensus.share_gram)

    def _make_splits(self, cv: Any, arguments: dict) -> list[list[list[BlockReader]]]:
        """Return the readers of the training rows and of the test rows of each split."""
        from sklearn import model_selection as splitters

        estimator, readers = self.candidates[0], self.problems[0].readers
        classes = estimator.classes_ if is_classifier(estimator) else None
        splitter = splitters.check_cv(cv, classes, classifier=classes is not None)
        if isinstance(splitter, splitters.StratifiedGroupKFold):
            raise ValueError(
                f"cv={cv!r} needs the label of each row, which ADMMConsensus leaves at its site. "
                "Use GroupKFold, or pass the splits as a list."
            )
        # These depend only on each row's rank in its class, so they can split labels that are
        # sorted within each site, which the class counts determine.
        kinds = splitters.StratifiedKFold, splitters.StratifiedShuffleSplit
        is_sorted = isinstance(splitter, (*kinds, splitters.RepeatedStratifiedKFold))
        runs = self._shared.run_round([partial(_count_labels, r, is_sorted) for r in readers])
        labels = np.concatenate([np.repeat(*run) for run in runs])
        bounds = np.cumsum([counts.sum() for _, counts in runs])[:-1]
        groups = arguments.get("groups")
        if is_dask(groups):
            arguments["groups"] = np.asarray(groups)
        elif isinstance(groups, (list, tuple)) and np.ndim(groups[0]):
            arguments["groups"] = np.concatenate(groups)

        def select_rows(rows: np.ndarray) -> list[BlockReader]:
            counts = np.bincount(np.arange(len(labels))[rows], minlength=len(labels))
            parts = np.split(counts.astype(np.min_scalar_type(counts.max())), bounds)
            return [
                reader._replace(row_counts=part, is_sorted_by_class=is_sorted)
                for reader, part in zip(readers, parts, strict=True)
            ]

        splits = splitter.split(labels[:, None], labels if is_sorted else None, **arguments)
        return [[select_rows(train), select_rows(test)] for train, test in splits]

    def make_fold_tasks(self, gammas: tuple, alpha_count: int) -> dict[tuple[int, int], partial]:
        tasks = {}
        for fold, (train, test) in enumerate(self._splits):
            requests = [partial(_has_weight, pair) for pair in zip(train, test, strict=True)]
            if np.any(self._shared.run_round(requests), axis=0).all():
                problem = self._build_problem(copy(self._readers[0].estimator), train)
                tasks[0, fold] = partial(self._run_fold, problem, test)
        return tasks

    def _run_fold(
        self, problem: SiteProblem, test: list[BlockReader], alphas: np.ndarray, start: Any
    ) -> FoldResult:
        estimator = problem.estimator
        fits = problem.solve(alphas, start, estimator._validate_settings())
        scores = score_on_sites(self._shared, test, self._scoring, fits)
        return FoldResult.from_fits(estimator, fits, scores[None])

    def fit_candidate(
        self, index: int, gamma: float, solution: Fits | None, settings: Settings
    ) -> tuple[Any, Fits, float]:
        estimator, best = self.candidates[0], self._consensus
        fits = self.problems[0].fit(None, settings, solution)
        best.estimator.alpha = estimator.alpha
        best._store_fit(estimator, self._shared.backend.n_rounds)
        return best, fits, gamma


def _count_labels(reader: BlockReader, is_by_class: bool, block: Block) -> tuple[Any, np.ndarray]:
    """Return the class indices in order of first occurrence, and their counts; or the row count."""
    if not (is_by_class and count_rows(block[0])) or reader.classes is None:
        return np.zeros(1, int), np.array([count_rows(block[0])])
    indices = reader.encode_labels(reader.validate_block(block)[1].y)
    classes, first, counts = np.unique(indices, return_index=True, return_counts=True)
    return classes[first.argsort()], counts[first.argsort()]


def _has_weight(readers: Sequence[BlockReader], block: Block) -> list[Any]:
    return [count_rows(block[0]) and r.validate_block(block)[1].weights.any() for r in readers]
