"""Total-variation denoising as a step of a pipeline."""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.base import Transformer, warn_unconverged
from skadmm.estimators.coding import get_spaced_indices
from skadmm.estimators.constructor import SolverParameters, define_parameters
from skadmm.estimators.parameters import check_parameters
from skadmm.estimators.validation import check_rows, get_result_dtype
from skadmm.linalg.csr import to_dense
from skadmm.linalg.memory import require_working_memory
from skadmm.linalg.threads import single_threaded_blas, thread_map
from skadmm.problems.signal.result import Restoration
from skadmm.restoration.images import denoise_planes
from skadmm.restoration.inputs import (
    RESTORATION_RULES,
    Request,
    build_settings,
    check_counts,
    move_channels_first,
)
from skadmm.restoration.results import restore_channel_axis
from skadmm.solver import Settings

_FIT_ROW_COUNT = 8


@define_parameters
class ADMMTVDenoiser(SolverParameters, OneToOneFeatureMixin, Transformer):
    """Total-variation denoising of rows that are signals or flattened images.

    Minimises, for each row ``x`` on its own, as `denoise_tv` does::

        ½ Σ (u − x)² + weight · TV(u)

    or the same with the data term of another `noise`.

    Parameters
    ----------
    weight : float, optional
        As in `denoise_tv`. By default `fit` chooses one, from a few evenly spaced rows.
    image_shape : tuple of int, optional
        The shape that a row had before it was flattened in C order. By default it is a signal.
    noise : {"gaussian", "impulse", "poisson"}, default="gaussian"
        The noise model, which selects the data term.
    spacing : tuple of float, optional
        The pixel size along each axis of `image_shape` other than `channel_axis`.
    isotropic : bool, default=True
        If False, each axis has a separate norm, which favours axis-aligned edges.
    channel_axis : int, optional
        The axis of `image_shape` that holds the channels.
    n_jobs : int, optional
        The number of threads, each denoising one row at a time. One by default.
    rho, adaptive_rho, relaxation, max_iter, verbose
        As in the other estimators.
    tol : float, optional
        The relative error allowed in the objective: 1e-6 for signals and 1e-4 for images.

    Attributes
    ----------
    weight_ : float
        The weight that `transform` uses for every row.
    %(solver_attributes)s

    Notes
    -----
    `transform` changes no state. The solver's attributes describe the worst of a few rows
    denoised in `fit`.
    """

    _rules: ClassVar = RESTORATION_RULES

    weight: float | None = None
    _: KW_ONLY
    image_shape: tuple[int, ...] | None = None
    noise: str = "gaussian"
    spacing: tuple[float, ...] | None = None
    isotropic: bool = True
    channel_axis: int | None = None
    n_jobs: int | None = None
    tol: float | None = None  # type: ignore[assignment]
    polish: ClassVar[bool] = True  # type: ignore[misc]
    warm_start: ClassVar[bool] = False  # type: ignore[misc]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Set `weight_`, estimating it from X if `weight` is None.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            X = check_rows(self, X, reset=True)
            check_counts(X, "X", self.noise)
            rows = get_spaced_indices(X.shape[0], _FIT_ROW_COUNT)
            weight = self._choose_weight(X, rows, settings) if self.weight is None else self.weight
            self.weight_ = float(weight)
            results = [self._denoise_row(X, row, self.weight_, settings) for row in rows]
            slowest = max(results, key=lambda result: result.n_iter)
            self.n_iter_ = max(slowest.n_iter, 1)  # scikit-learn requires at least 1
            self.rho_, self.history_ = slowest.rho, slowest.history
            self.converged_ = all(result.converged for result in results)
            self.dual_gap_ = max(result.dual_gap for result in results)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the denoised rows, as a dense array of the shape of X."""
        check_is_fitted(self)
        settings = self._validate_settings()
        X = check_rows(self, X, reset=False)
        if sparse.issparse(X):
            size, description = math.prod(X.shape), f"The dense result, of shape {X.shape},"
            require_working_memory(size, description, "Transform fewer rows at a time")
        denoised = np.empty(X.shape, get_result_dtype(X))
        float64_rows = {}  # of float32 input, where float32 cannot represent the result

        def transform_row(row: int) -> tuple[bool, float, float]:
            result = self._denoise_row(X, row, self.weight_, settings)
            denoised[row] = values = result.values.reshape(-1)
            if values.dtype != denoised.dtype:
                float64_rows[row] = values
            return result.converged, result.dual_gap, result.objective

        with single_threaded_blas():
            outcomes = thread_map(transform_row, range(X.shape[0]), effective_n_jobs(self.n_jobs))
        if float64_rows:
            denoised = denoised.astype(np.float64)
            denoised[list(float64_rows)] = list(float64_rows.values())
        converged, gaps, objectives = map(np.array, zip(*outcomes, strict=True))
        warn_unconverged(type(self).__name__, converged, gaps, objectives, settings)
        return denoised

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.noise == "poisson"
        return tags

    def _validate_settings(self) -> Settings:
        check_parameters(type(self).__name__, vars(self), self._rules)
        image = np.broadcast_to(0, self.image_shape or 1)
        return build_settings(move_channels_first(image, self.channel_axis).shape[1:], vars(self))

    def _choose_weight(self, X: Any, rows: np.ndarray, settings: Settings) -> float:
        """Return the median of the rows' default weights, weighted by their noise energy."""
        weights, energies = [], []
        for row in rows:
            result = self._denoise_row(X, row, None, settings)
            weights.append(result.weight)
            removed = result.values.ravel() - to_dense(X[[row]])
            energies.append(np.square(removed, dtype=float).sum())
        if not any(energies):
            return max(weights)
        return np.quantile(weights, 0.5, weights=energies, method="inverted_cdf")

    def _denoise_row(
        self, X: Any, row: int, weight: float | None, settings: Settings
    ) -> Restoration:
        shape = self.image_shape or X.shape[1:]
        if math.prod(shape) != X.shape[1]:
            raise ValueError(
                f"image_shape={shape} has {math.prod(shape)} values, but the rows of X have "
                f"{X.shape[1]}. Include the channels in image_shape."
            )
        planes = move_channels_first(to_dense(X[[row]]).reshape(shape), self.channel_axis)
        check_counts(planes, "X", self.noise)
        request = Request(weight, self.isotropic, settings, planes.dtype)
        result = denoise_planes(planes, request, self.noise, self.spacing)
        return restore_channel_axis(result, self.channel_axis)
