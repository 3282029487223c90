"""The fit, path and prediction that every linear model inherits."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from operator import length_hint
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import column_or_1d

from skadmm._pickling import set_public_module
from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.columns import is_collection
from skadmm.estimators.constraint_terms import add_constraints
from skadmm.estimators.constructor import LinearParameters
from skadmm.estimators.loss_table import LOSSES, sort_quantiles
from skadmm.estimators.offset import OffsetProblem, OffsetRegularizer, read_offset
from skadmm.estimators.parameters import RULES, Rule, check_parameters
from skadmm.estimators.path_segments import solve_until_stopped
from skadmm.estimators.penalty_terms import L1Penalty, PenaltyTerm
from skadmm.estimators.precision import RowRecorder, estimate_prediction_errors
from skadmm.estimators.progress import CallbackMixin, fit_in_stages, has_callbacks, open_task
from skadmm.estimators.selector import LinearPredictor
from skadmm.estimators.structure import parse_bounds
from skadmm.estimators.validation import (
    check_features,
    check_sample_weight,
    check_targets,
    get_result_dtype,
)
from skadmm.linalg.design import Design
from skadmm.linalg.memory import require_allocation
from skadmm.losses.elementwise import MAX_EXPONENT
from skadmm.losses.offset import create_offset_loss
from skadmm.losses.pinball import PinballLoss
from skadmm.losses.tweedie import compute_half_deviances
from skadmm.problems.linear.problem import Fits, LinearProblem, LossFactory
from skadmm.problems.linear.regularizer import Regularizer
from skadmm.solver import Settings, Trace

_AUTO_ALPHA_RATIO = 0.01


@dataclass(frozen=True)
class Path:
    """Solutions along a regularisation path.

    With several outputs, `coefs` and `intercepts` have a leading axis for them. So do the
    other arrays, if the outputs are independent targets. It unpacks to ``alphas, coefs,
    dual_gaps``, like the result of scikit-learn's ``lasso_path``.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
        In descending order.
    coefs : ndarray of shape (n_features, n_alphas)
    intercepts, dual_gaps, n_iters : ndarray of shape (n_alphas,)
        Neighbouring alphas are solved together, and share their count of iterations.
    feature_names : ndarray of shape (n_features,) or None
        The column names of X, if it had any.
    feature_scales : ndarray of shape (n_features,) or None
        With ``standardize=True``, the standard deviations by which the columns were divided.
    feature_groups : ndarray of shape (n_features,) or None
        With a group penalty, the label of the last group that contains each column, or None.
    """

    alphas: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    dual_gaps: np.ndarray
    n_iters: np.ndarray
    feature_names: np.ndarray | None = None
    feature_scales: np.ndarray | None = None
    feature_groups: np.ndarray | None = None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.alphas, self.coefs, self.dual_gaps))


set_public_module(Path, "skadmm")


class LinearModel(LinearParameters, CallbackMixin, LinearPredictor):
    """``loss + alpha · penalties`` under constraints. A subclass names the loss and the terms."""

    _rules: ClassVar[dict[str, Rule]] = RULES | {"alpha": RULES["alpha"].allow_choices("auto")}

    alpha: float | str
    loss: str
    # The values in the presets that have no such parameter.
    positive = False
    bounds: Any = None
    constraints: Any = None
    offset_column: Any = None

    @abstractmethod
    def _check_targets(self, y: Any, n_samples: int) -> np.ndarray:
        """Validate `y`, and return it as `_describe_loss` expects it."""

    def _get_penalties(self) -> dict[str, PenaltyTerm]:
        """Return the terms, each under the prefix that errors put on its parameters' names."""
        return {"": L1Penalty()}

    @abstractmethod
    def _describe_loss(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[LossFactory, np.ndarray, int]:
        """Return the loss, its targets as rows, and the number of outputs that it couples."""

    @abstractmethod
    def _set_coefficients(self, coef: np.ndarray, intercept: np.ndarray, y: np.ndarray) -> None:
        """Store coefficients of shape (n_outputs, n_features), and what follows from them."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_parsed_groups", None)
        return state

    def _get_columns(self) -> ColumnSubset:
        columns, key = ColumnSubset.from_estimator(self), self.offset_column
        if key is None:
            return columns
        if is_collection(key) or len(indices := columns.select_indices(key, "offset_column")) > 1:
            raise ValueError(f"offset_column must identify one column of X; got {key!r}.")
        return replace(columns, offset_index=int(indices[0]))

    def _get_offset_index(self) -> int | None:
        return None if self.offset_column is None else self._get_columns().offset_index

    def _create_regularizer(self) -> Regularizer:
        width, index = self.n_features_in_, self._get_offset_index()
        return Regularizer(width) if index is None else OffsetRegularizer(width, index)

    def _add_terms(self, regularizer: Regularizer) -> None:
        """Add the penalties and constraints, and record the groups for `_set_groups`."""
        columns, parsed_groups = self._get_columns(), {}
        for prefix, term in self._get_penalties().items():
            subset = columns.select_subset(term.columns, prefix + "columns")
            if groups := term._add_to(regularizer, subset, prefix):
                parsed_groups[prefix] = groups
        self._parsed_groups = parsed_groups
        if self.positive:
            regularizer.add_bounds(0.0, np.inf)
        if self.bounds is not None:
            regularizer.add_bounds(*parse_bounds(self.bounds, columns))
        if self.constraints is not None:
            add_constraints(regularizer, self.constraints, columns)

    def _get_feature_groups(self) -> np.ndarray | None:
        """Return each column's group from `_add_terms`, or None if no group has several."""
        if all(groups.sizes.max() == 1 for groups in self._parsed_groups.values()):
            return None
        labels = np.full(self.n_features_in_, None)
        for groups in self._parsed_groups.values():
            labels[groups.columns] = groups.labels[groups.group_indices]
        return labels

    def _get_ridge_ratio(self) -> float:
        terms = [term for term in self._get_penalties().values() if term.strength]
        return sum(term._get_ridge_ratio() for term in terms) / max(len(terms), 1)

    def _build_problem(
        self, X: Any, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> LinearProblem:
        """Bind the parameters to checked data."""
        weights = self._compute_loss_weights(y, sample_weight)
        regularizer, index = self._create_regularizer(), self._get_offset_index()
        create_loss, targets, output_count = self._bind_loss(X, y, weights)
        self._add_terms(regularizer)
        design = Design(X, weights, bool(self.fit_intercept))
        self._feature_scales_ = design.deviations[0] if self.standardize else None
        arguments = design, create_loss, targets, regularizer, self.standardize, output_count
        return LinearProblem(*arguments) if index is None else OffsetProblem(index, *arguments)

    def _bind_loss(
        self, X: Any, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[LossFactory, np.ndarray, int]:
        """Return the result of `_describe_loss`, with any offset included."""
        if (index := self._get_offset_index()) is None:
            return self._describe_loss(y, weights)
        offset = read_offset(X, index)
        if self.loss in LOSSES and LOSSES[self.loss].is_residual:
            return self._describe_loss((y.T - offset).T, weights)
        create_loss, targets, output_count = self._describe_loss(y, weights)
        return partial(create_offset_loss, create_loss, offset), targets, output_count

    def _get_loss_scoring(self) -> str | Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Return minus the model's loss, as a scoring that `score_path` accepts."""
        return LOSSES[self.loss].get_scoring(self)

    def _compute_loss_weights(
        self, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> np.ndarray | None:
        """Return the weight of each row in the loss."""
        return sample_weight

    def _choose_dtype(
        self, X: Any, fits: Fits, indices: slice, alphas: np.ndarray
    ) -> type[np.floating]:
        """Return float32 for float32 X, unless that would void the gaps or break a constraint."""
        is_constrained = self.bounds is not None or self.constraints is not None
        if is_constrained or get_result_dtype(X) is np.float64:
            return np.float64
        coefs, objectives = fits.coefs[indices], fits.objectives[indices].clip(0)
        errors = estimate_prediction_errors(X, coefs, fits.intercepts[indices])
        if not (errors <= LOSSES[self.loss].get_max_rounding_error(objectives)).all():
            return np.float64
        self._add_terms(recorder := RowRecorder(X.shape[1]))
        if not recorder.has_rows:
            return np.float32
        # With standardize, the rows act on σ ∘ w, whose ties never survive the rounding of w.
        costs = alphas[:, None] * recorder.compute_rounding_cost(coefs)
        return np.float64 if self.standardize or (costs > 1e-6 * objectives).any() else np.float32

    def _check_data(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        X = check_features(self, X, reset=True, finite=False)  # Design checks for NaN
        require_allocation(12 * X.shape[1], f"A fit on {X.shape[1]:,} columns", "Use fewer columns")
        return X, self._check_targets(y, X.shape[0]), check_sample_weight(sample_weight, X.shape[0])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the objective.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            Only their ratios matter. An integer weight is the same as repeating the row.

        Returns
        -------
        self
        """
        data = X, y, sample_weight
        with self._begin_atomic_fit() as settings:
            X, y, sample_weight = self._check_data(*data)
            is_warm = self.warm_start and hasattr(self, "coef_")
            start = np.atleast_2d(self.coef_) if is_warm else None
            model = self._build_problem(X, y, sample_weight)
            self.alpha_ = self._compute_alpha(model, X, y, sample_weight)
            if has_callbacks(self):
                fit_in_stages(self, model, X, y, start, settings, data)
            else:
                fits = self._fit_model(model.solve, X, y, start, settings)
                self._warn_if_unconverged(fits, settings)
        return self

    def _compute_alpha(
        self, model: LinearProblem, X: Any, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> float:
        """Return ``alpha_`` for `model`, which was built from this data."""

        def compute_alpha_max(estimator: Self) -> float:
            if estimator is self:
                return model.compute_alpha_max()
            return estimator._build_problem(X, y, sample_weight).compute_alpha_max()

        def compute_mean_squares() -> np.ndarray:
            index = self._get_offset_index()
            values = y if index is None else (y.T - read_offset(X, index)).T
            origin = np.average(values, axis=0, weights=sample_weight) * bool(self.fit_intercept)
            return np.average((values - origin) ** 2, axis=0, weights=sample_weight)

        return self._resolve_alpha(compute_alpha_max, compute_mean_squares)

    def _resolve_alpha(
        self, compute_alpha_max: Callable[[Self], float], compute_mean_squares: Callable[[], Any]
    ) -> float:
        """Return `alpha` as a number.

        The functions give the largest alpha of any estimator on this data, and the mean squared
        residual of each target with no coefficients.
        """
        if not isinstance(self.alpha, str):
            return float(self.alpha)
        is_ridge = self._get_ridge_ratio() == 1
        alpha_max = np.inf if is_ridge else compute_alpha_max(self)
        if np.isinf(alpha_max):  # a ridge, or constraints that exclude zero
            surrogate = self._replace_ridge_by_l1() if is_ridge else copy(self)
            surrogate.bounds = surrogate.constraints = None
            alpha_max = compute_alpha_max(surrogate)
        if np.isinf(alpha_max):
            raise ValueError(
                'alpha="auto" is undefined, because no alpha makes every coefficient of this model '
                "zero. Pass a number."
            )
        if is_ridge and self.loss in LOSSES and LOSSES[self.loss].is_residual:
            # A ridge is of one degree more in w than the L1 penalty, and w has the units of y.
            alpha_max /= float(np.sqrt(compute_mean_squares().max())) or 1.0
        return _AUTO_ALPHA_RATIO * alpha_max

    def _replace_ridge_by_l1(self) -> Self:
        """Return a copy of a pure ridge model, with an L1 penalty of the same weights."""
        return copy(self).set_params(l1_ratio=1.0)

    def compute_alpha_max(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the smallest alpha at which every penalised coefficient is zero.

        Where that has no closed form, the result is an upper bound on it. It is infinite if no
        such alpha exists, as in ridge regression. The arguments are those of `fit`, and the
        estimator is not changed.
        """
        scratch = copy(self)
        with scratch._begin_atomic_fit():
            sample = scratch._check_data(X, y, sample_weight)
            return float(scratch._build_problem(*sample).compute_alpha_max())

    def _fit_model(
        self,
        solve: Callable[..., Fits],
        X: Any,
        y: np.ndarray,
        start: np.ndarray | None,
        settings: Settings,
    ) -> Fits:
        """Solve at ``alpha_``, and set the fitted attributes."""
        trace = Trace(settings.verbose)
        fits = solve(np.array([self.alpha_]), start, settings, trace)
        self._set_fit(fits, 0, X, y)
        self.history_ = trace.get_history()
        return fits

    def _set_fit(self, fits: Fits, index: int, X: Any, y: np.ndarray) -> None:
        """Take the fitted attributes from the solution at one alpha."""
        dtype = self._choose_dtype(X, fits, slice(index, index + 1), np.array([self.alpha_]))
        self._set_coefficients(
            fits.coefs[index].astype(dtype), fits.intercepts[index].astype(dtype), y
        )
        n_iters, gaps = fits.n_iters[index], fits.gaps[index]
        self.n_iter_ = n_iters.item() if len(n_iters) == 1 else n_iters
        self.dual_gap_ = gaps.item() if len(gaps) == 1 else gaps
        self.converged_ = all(fits.converged[index].tolist())
        self.rho_ = float(fits.rhos[index, -1])
        self._set_groups(fits, index)

    def _set_groups(self, fits: Fits, index: int) -> None:
        """Set ``groups_`` and ``active_groups_``; with several terms, to (name, label) pairs."""
        if "_parsed_groups" not in vars(self):  # a copy omits them
            self._add_terms(Regularizer(self.n_features_in_))
        labels, masks, count = [], [], len(self._parsed_groups)
        for prefix, groups in self._parsed_groups.items():
            if groups.is_latent and fits.active_groups is not None:
                masks.append(fits.active_groups[index])
            else:
                is_used = fits.coefs[index].any(axis=0)
                if self.offset_column is not None:
                    is_used[self._get_offset_index()] = False
                masks.append(groups.get_active_mask(is_used))
            if count == 1:
                labels.append(groups.labels)
            else:
                pairs = ((prefix.split("__")[1], label) for label in groups.labels.tolist())
                labels.append(np.fromiter(pairs, object))
        if count:
            self.groups_ = np.concatenate(labels)
            self.active_groups_ = self.groups_[np.concatenate(masks)]
        elif "groups_" in vars(self):  # from an earlier fit
            del self.groups_, self.active_groups_

    def path(
        self, X: Any, y: Any, *, alphas: Any = 100, eps: float = 1e-3, sample_weight: Any = None
    ) -> Path:
        """Solve at a sequence of alphas, each as accurately as `fit` would.

        Every parameter but `alpha` and `warm_start` applies. The estimator is not changed.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        alphas : int or array-like, default=100
            The alphas, or how many to space geometrically below the one at which the first
            feature enters.
        eps : float, default=1e-3
            The ratio of the smallest alpha to the largest, when `alphas` is a count.
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        Path
        """
        scratch, data = copy(self), (X, y, sample_weight)
        with scratch._begin_atomic_fit() as settings:
            X, y, sample_weight = scratch._check_data(*data)
            model = scratch._build_problem(X, y, sample_weight)
            grid = make_alpha_grid(model, alphas, eps, X.shape[1])
            with open_task(scratch, len(grid), "alpha", settings.verbose, data, False) as advance:
                if has_callbacks(self):  # which may stop the path after any segment
                    fits = solve_until_stopped(model, grid, settings, advance)
                    grid = grid[: len(fits.coefs)]
                else:
                    fits = model.solve(grid, None, settings, None, advance)
        self._warn_if_unconverged(fits, settings)
        coefs, intercepts, gaps, n_iters = (
            np.moveaxis(array, 0, -1)[0 if array.shape[1] == 1 else ...]
            for array in (fits.coefs, fits.intercepts, fits.gaps, fits.n_iters)
        )
        dtype = scratch._choose_dtype(X, fits, slice(None), grid)
        names = getattr(scratch, "feature_names_in_", None)
        coefs, intercepts = coefs.astype(dtype, copy=False), intercepts.astype(dtype)
        features = names, scratch._feature_scales_, scratch._get_feature_groups()
        return Path(grid, coefs, intercepts, gaps, n_iters, *features)


def make_alpha_grid(model: Any, alphas: Any, eps: float, width: int = 0) -> np.ndarray:
    """Return `alphas` in descending order or, for a count, a geometric grid from alpha_max.

    Raise a MemoryError if the caller could not store `width` coefficients for each alpha.
    """
    check_parameters("the path", {"eps": eps})
    count = int(alphas) if isinstance(alphas, Integral) else length_hint(alphas)
    require_allocation((10 + width) * count, f"A path of {count:,} alphas", "Use fewer alphas")
    if isinstance(alphas, Integral) and int(alphas) >= 1:
        alpha_max = model.compute_alpha_max()
        if np.isinf(alpha_max):
            raise ValueError(
                "No alpha makes every coefficient of this model zero, so there is no automatic "
                "grid. Pass explicit alphas, such as alphas=np.geomspace(10, 1e-3, 50)."
            )
        # If the gradient at zero vanishes, every alpha gives the same model.
        return (alpha_max or np.finfo(float).resolution) * eps ** np.linspace(0, 1, int(alphas))
    grid = np.asarray(alphas)
    if (
        grid.ndim != 1
        or not grid.size
        or grid.dtype.kind not in "fiu"
        or not (np.isfinite(grid) & (grid >= 0)).all()
    ):
        raise ValueError(
            f"alphas must be a count >= 1 or a list of finite numbers >= 0; got {alphas!r}."
        )
    return np.sort(grid.astype(float))[::-1].copy()


class LinearRegressor(MultiOutputMixin, RegressorMixin, LinearModel):
    """A linear model of real targets, with the shapes of scikit-learn's ``Lasso``."""

    loss = "squared_error"
    quantile: Any

    def _check_targets(self, y: Any, n_samples: int) -> np.ndarray:
        y, power = check_targets(self, y, n_samples), self._get_power()
        if power and y.ndim == 2:
            y = column_or_1d(y, warn=True)
        if power and (is_invalid := y <= 0 if power == 2 else y < 0).any():
            raise ValueError(
                f"loss={self.loss!r} requires y {'>' if power == 2 else '>='} 0; got "
                f"{y[is_invalid][0]:g} in row {is_invalid.argmax()}. Drop such rows, or "
                "choose another loss."
            )
        if self._get_quantiles() is not None and y.size > n_samples:
            raise ValueError(
                f"A list in quantile requires one target; y has shape {y.shape}. Fit each column "
                "of y separately."
            )
        return y

    def _get_power(self) -> float | None:
        """Return the Tweedie power if the link is the logarithm, and otherwise None."""
        return LOSSES[self.loss].get_power(self)

    def _get_quantiles(self) -> np.ndarray | None:
        """Return the quantiles if the model has a list of them, and otherwise None."""
        is_list = self.loss == "quantile" and np.ndim(self.quantile)
        return np.array(self.quantile, float) if is_list else None

    def _describe_loss(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[LossFactory, np.ndarray, int]:
        targets, quantiles = transpose_targets(y), self._get_quantiles()
        if quantiles is None:
            return LOSSES[self.loss].get_factory(self), targets, 1

        def create_loss(row: np.ndarray, weights: np.ndarray, has_intercept: bool) -> PinballLoss:
            return PinballLoss(targets, weights, has_intercept, row.item())

        return create_loss, quantiles[:, None], 1  # the problems differ in their quantile alone

    def _set_coefficients(self, coef: np.ndarray, intercept: np.ndarray, y: np.ndarray) -> None:
        is_scalar = self._get_quantiles() is None
        self.coef_ = coef[0] if is_scalar and len(coef) == 1 else coef
        self.intercept_ = intercept[0] if is_scalar and y.ndim == 1 else intercept

    def predict(self, X: Any) -> np.ndarray:
        """Return ``X @ coef_.T + intercept_``, or its exponential for a loss with a log link.

        With a list of quantiles, each row is sorted into their order, so that they never cross.
        """
        predictions = self._compute_linear_prediction(X)
        if self._get_power():
            return np.exp(predictions.clip(-2 * MAX_EXPONENT, 2 * MAX_EXPONENT), dtype=float)
        quantiles = self._get_quantiles()
        return predictions if quantiles is None else sort_quantiles(predictions, quantiles)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or D² for a log link or a list of quantiles: the fraction of loss explained.

        It is the mean over the targets or quantiles, each against its best constant prediction.
        """
        from sklearn.metrics import d2_pinball_score  # slow to import

        quantiles, power = self._get_quantiles(), self._get_power()
        if quantiles is not None:
            pairs = zip(self.predict(X).T, quantiles, strict=True)
            score = partial(d2_pinball_score, y, sample_weight=sample_weight)
            return float(np.mean([score(column, alpha=level) for column, level in pairs]))
        if power is None:
            return super().score(X, y, sample_weight)
        predictor = self._compute_linear_prediction(X)
        y = self._check_targets(y, len(predictor))
        weights = check_sample_weight(sample_weight, len(y))
        actual, null = (
            np.average(compute_half_deviances(values, y, power), weights=weights)
            for values in (predictor, np.log(np.average(y, weights=weights) + 1e-300))
        )
        return float(1 - actual / null if null > 0 else actual <= 0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.loss in ("poisson", "gamma", "tweedie"):  # as in scikit-learn's TweedieRegressor
            tags.target_tags.positive_only, tags.target_tags.multi_output = True, False
        return tags


def transpose_targets(y: np.ndarray) -> np.ndarray:
    """Return regression targets in the solver's layout, (n_targets, n_samples)."""
    return y.reshape(len(y), -1).T.copy()  # a read-only array would compile the kernels again
