"""The data of a search that is in this process: its problems, its folds and its final fit."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skadmm.estimators.validation import check_sample_weight
from skadmm.linalg.memory import fits_in_working_memory
from skadmm.problems.linear.problem import Fits
from skadmm.selection.folds import Dataset, Split, attach_moments, has_weight, run_fold
from skadmm.selection.path_scores import overrides_score
from skadmm.selection.paths import reuse_solution
from skadmm.selection.submodels import ModelTerms, Submodels, blend_fits
from skadmm.solver import Settings


class LocalData:
    """Implements `SearchData`, for the candidates and the parameters of `search`."""

    def __init__(
        self, search: Any, X: Any, y: Any, sample_weight: Any, split_args: dict, score_args: dict
    ):
        from sklearn.model_selection import check_cv  # slow to import, and only a search needs it

        self._search, self.candidates = search, search._build_candidates()
        for candidate in self.candidates:  # each records the columns; all give the same results
            candidate._validate_settings()
            sample = candidate._check_data(X, y, sample_weight)
        self.problems = [candidate._build_problem(*sample) for candidate in self.candidates]
        if search.relaxed_lasso and all(map(_is_dense_model, self.candidates)):
            raise ValueError(
                "relaxed_lasso=True requires a penalty that selects or ties coefficients, but "
                f"{candidate!r} has none. Add an L1, group or fused penalty."
            )

        checked_X, y, checked_weights = sample
        template, weights = self.candidates[0], score_args.get("sample_weight")
        if weights is not None:
            is_same = weights is sample_weight
            weights = checked_weights if is_same else check_sample_weight(weights, len(y))
            score_args["sample_weight"] = weights
        if search.scoring is None and not overrides_score(template):
            score_args["sample_weight"] = template._compute_loss_weights(y, weights)
        X = checked_X if template._get_columns().labels is None else X
        self._data = Dataset(checked_X, y, checked_weights, X, score_args)
        self.task_size = checked_X.size
        splitter = check_cv(search.cv, y, classifier=is_classifier(template))
        splits = splitter.split(X, y, **split_args)
        self._splits = [Split(train, test, len(y)) for train, test in splits]
        self.split_count = len(self._splits)

    def make_fold_tasks(self, gammas: tuple, alpha_count: int) -> dict[tuple[int, int], partial]:
        data, template, tasks = self._data, self.candidates[0], {}
        test_weights = data.scorer_arguments.get("sample_weight")
        data = attach_moments(data, template, self._splits, alpha_count)
        copy_count = self.split_count * len(self.candidates)
        is_cached = self._search.early_stopping and fits_in_working_memory(copy_count * data.X.size)
        for fold, split in enumerate(self._splits):
            if has_weight(split.train, data.sample_weight) and has_weight(split.test, test_weights):
                if is_classifier(template):
                    _require_training_classes(template, data, split.train, fold)
                is_held_out = np.arange(self.split_count) == fold
                arguments = self._search.scoring, gammas, data, split, is_held_out
                for index, candidate in enumerate(self.candidates):
                    cache: Any = {} if is_cached else None
                    tasks[index, fold] = partial(run_fold, candidate, *arguments, cache)
        return tasks

    def fit_candidate(
        self, index: int, gamma: float, solution: Fits | None, settings: Settings
    ) -> tuple[Any, Fits, float]:
        best, sample = self.candidates[index], self._data[:3]
        solve = reuse_solution(self.problems[index].solve, solution)

        def solve_relaxed(*arguments: Any) -> Fits:
            nonlocal gamma
            fits = solve(*arguments)
            refits = Submodels(best, *sample).refit_path(fits, settings) if gamma < 1 else fits
            gamma = 1.0 if np.isnan(refits.intercepts).any() else gamma
            return blend_fits(fits, refits, gamma)

        fits = best._fit_model(solve_relaxed, *sample[:2], None, settings)
        return best, fits, gamma


def _is_dense_model(estimator: Any) -> bool:
    terms = ModelTerms(estimator)
    return not (terms.penalty_matrix.shape[0] or terms.get_selection_units().shape[0])


def _require_training_classes(estimator: Any, data: Dataset, rows: np.ndarray, fold: int) -> None:
    """Raise a ValueError unless the training `rows` of `fold` have two classes with weight."""
    y = data.y[rows]
    weights = None if data.sample_weight is None else data.sample_weight[rows]
    weights = estimator._compute_loss_weights(y, weights)
    y = y if weights is None else y[weights > 0]
    if (y == y[:1]).all():
        raise ValueError(
            f"The training rows of fold {fold} of cv have only one class, {y[:1].tolist()}, but a "
            "classifier needs at least two. Use a stratified splitter, such as StratifiedKFold."
        )
