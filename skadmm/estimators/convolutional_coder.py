"""Sparse coding against all the shifts of a few filters."""

import math
from copy import copy
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np

from skadmm._validation import check_finite_array
from skadmm.estimators.coding import FixedAtomsCoder
from skadmm.estimators.constructor import SolverParameters, define_parameters
from skadmm.estimators.parameters import FLAG, RULES, SHAPE, make_choice_rule, make_number_rule
from skadmm.estimators.validation import check_rows
from skadmm.linalg.convolution import ConvolutionalDictionary
from skadmm.linalg.memory import require_working_memory
from skadmm.problems.coding import Encoding
from skadmm.problems.convolution.coder import encode_signals

_PEAK_ARRAY_COUNT = 15


@define_parameters
class ADMMConvolutionalCoder(SolverParameters, FixedAtomsCoder):
    """Sparse codes of signals or images, against every shift of a few filters.

    Minimises, for each row ``x`` on its own::

        ½ ‖x − Σₖ dₖ ∗ cₖ‖² + alpha Σₖ ‖cₖ‖₁

    A row of codes holds the flattened maps ``cₖ``, filter by filter.

    Parameters
    ----------
    filters : array-like of shape (n_filters, length) or (n_filters, height, width)
        The filters ``dₖ``, used as given.
    alpha : float, default=0.05
        The strength of the penalty, above 0, in the units of X times those of the filters.
    image_shape : (int, int), optional
        The shape of the images that the rows of X flatten. Required with 2-D filters.
    boundary : {"open", "periodic"}, default="open"
        "open" assumes nothing beyond the border: a map is longer than the signal by the filter's
        length minus one, and ``∗`` is ``scipy.signal.convolve`` in its "valid" mode. With
        "periodic", a map has the signal's shape, and a filter is centred at ``shape // 2`` and
        wraps around.
    sparse_output : bool, default=False
        Whether to return codes in CSR format, as in `ADMMSparseCoder`.
    n_jobs : int, optional
        The number of rows to code at once. By default, as many as BLAS is allowed threads.
    %(solver_parameters)s

    Attributes
    ----------
    components_ : ndarray
        The filters.
    code_shape_ : tuple of int
        The shape of one map, so that ``row.reshape(n_filters, *code_shape_)`` gives them all.
    %(solver_attributes)s

    Notes
    -----
    `fit` is optional, and `transform` changes no state. The solver's attributes describe the first
    row after `fit`, and the worst row after `fit_transform`; `encode` gives them for any rows.

    Examples
    --------
    >>> from skadmm import ADMMConvolutionalCoder
    >>> coder = ADMMConvolutionalCoder([[0.6, 0.8]], alpha=1)
    >>> coder.transform([[0, 0, 3, 4, 0, 0]]).round(4)
    array([[0., 0., 0., 4., 0., 0., 0.]])
    """

    _rules: ClassVar = {
        **RULES,
        "alpha": make_number_rule(0, strict=True),
        "image_shape": SHAPE.allow_choices(None),
        "boundary": make_choice_rule("open", "periodic"),
        "sparse_output": FLAG,
    }

    filters: Any
    _: KW_ONLY
    alpha: float = 0.05
    image_shape: tuple[int, ...] | None = None
    boundary: str = "open"
    sparse_output: bool = False
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the filters against X, and code its first row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        with self._begin_atomic_fit():
            self._fit_codes(self._fit_filters(X)[:1], self.warm_start, warn=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the codes of X, of shape (n_samples, n_filters · code size)."""
        with self._begin_atomic_fit():
            return self._fit_codes(self._fit_filters(X), self.warm_start, warn=True)

    def _fit_filters(self, X: Any) -> Any:
        """Set ``components_`` and ``code_shape_``, and return the validated X."""
        X = check_rows(self, X, reset=True)
        self.components_ = self._check_filters().copy()
        self.code_shape_ = self._get_atoms().code_shape[3 - self.components_.ndim :]
        return X

    def _check_filters(self) -> np.ndarray:
        filters = check_finite_array(self.filters, "filters")
        if filters.ndim not in (2, 3) or not filters.size or np.iscomplexobj(filters):
            raise ValueError(
                "filters must be real, of shape (n_filters, length) or (n_filters, height, width); "
                f"got {filters.dtype} of shape {filters.shape}. For one filter, pass [filter]."
            )
        return filters

    def _get_atoms(self) -> Any:
        filters, length = super()._get_atoms(), self.n_features_in_
        shape = (length,) if self.image_shape is None else tuple(map(int, self.image_shape))
        if len(shape) != filters.ndim - 1:
            raise ValueError(
                f"filters of shape {filters.shape} are {filters.ndim - 1}-D, but image_shape is "
                f"{self.image_shape}. Pass (height, width) with 2-D filters, and None with 1-D."
            )
        if math.prod(shape) != length:
            raise ValueError(
                f"image_shape={self.image_shape} has {math.prod(shape)} pixels, but X has {length} "
                "features. Pass images.reshape(len(images), -1)."
            )
        is_periodic = self.boundary == "periodic"
        if is_periodic and np.greater(filters.shape[1:], shape).any():
            raise ValueError(
                f"filters of shape {filters.shape} exceed a signal of shape {shape}, with "
                "boundary='periodic'. Use smaller filters, or boundary='open'."
            )
        planes = filters.reshape(len(filters), -1, filters.shape[-1])
        return ConvolutionalDictionary(planes, (1, *shape)[-2:], is_periodic)

    def _check_signals(self, X: Any) -> tuple[Any, Any]:
        self._validate_settings()
        if hasattr(self, "components_"):
            return super()._check_signals(X)
        fitted = copy(self)
        return fitted._fit_filters(X), fitted._get_atoms()

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the flat signals that the codes X represent, of shape (n_samples, n_features)."""
        if hasattr(self, "components_"):
            return super().inverse_transform(X)
        self._validate_settings()
        filters, fitted = self._check_filters(), copy(self)
        margin = filters.shape[-1] - 1 if self.boundary == "open" else 0
        length = max(np.shape(X)[-1] // len(filters) - margin, 1)
        fitted.components_ = filters
        fitted.n_features_in_ = length if self.image_shape is None else math.prod(self.image_shape)
        return fitted.inverse_transform(X)

    def _reconstruct_signals(self, codes: Any, atoms: Any) -> np.ndarray:
        return atoms.synthesize_rows(codes)

    def _compute_squared_norms(self, atoms: Any) -> np.ndarray:
        return np.repeat(atoms.norms**2, math.prod(atoms.code_shape))

    def _solve_codes(self, X: Any, atoms: Any, init: Any) -> Encoding:
        row_count, n_threads = X.shape[0], min(self._get_thread_count(), X.shape[0])
        output_count = 0 if self.sparse_output else row_count
        require_working_memory(
            len(atoms),
            f"Coding {row_count:,} signal(s) with {len(atoms):,} coefficients each",
            "Use fewer filters, smaller tiles or, for many rows, sparse_output=True",
            copy_count=_PEAK_ARRAY_COUNT * n_threads + output_count,
        )
        settings = self._get_coding_settings()
        return encode_signals(X, atoms, self.alpha, init, settings, n_threads, self.sparse_output)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
