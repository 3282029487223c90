"""The base class of the estimators that code signals against atoms."""

from abc import abstractmethod
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted

from skadmm._validation import require_numeric
from skadmm.estimators.base import Transformer, warn_unconverged
from skadmm.estimators.missing import check_incomplete_rows
from skadmm.estimators.validation import check_rows, convert_to_csr
from skadmm.linalg.threads import get_max_thread_count, single_threaded_blas, split_range
from skadmm.problems.coding import Encoding
from skadmm.solver import Settings

_VALUES_PER_SCORE_BATCH = 2**20
_MAX_CAST_ERROR = 1e-6  # the relative increase of a row's objective that float32 may cause


class CodingTransformer(ClassNamePrefixFeaturesOutMixin, Transformer):
    """Sparse codes, reconstructions and scores, against the atoms in ``components_``."""

    n_jobs: int | None
    components_: np.ndarray
    dictionary: Any = None
    missing = "error"

    @abstractmethod
    def _solve_codes(self, X: Any, atoms: np.ndarray, init: Any) -> Encoding:
        """Return float64 codes for validated arguments."""

    def _get_coding_settings(self) -> Settings:
        return self._validate_settings()

    def _get_thread_count(self) -> int:
        return get_max_thread_count() if self.n_jobs is None else effective_n_jobs(self.n_jobs)

    def _get_atoms(self) -> np.ndarray:
        check_is_fitted(self)
        return self.components_

    def _check_signals(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return the validated X, and the atoms in the order of its columns."""
        atoms = self._get_atoms()
        return self._check_rows(X, reset=False), atoms

    def _check_rows(self, X: Any, *, reset: bool) -> Any:
        if self.missing == "ignore":
            return check_incomplete_rows(self, X, reset=reset)
        try:
            return check_rows(self, X, reset=reset)
        except ValueError as error:
            if "missing" in vars(self) and "contains NaN" in str(error):
                raise ValueError('X contains NaN. Pass missing="ignore", or impute it.') from None
            raise

    def _reconstruct_signals(self, codes: Any, atoms: np.ndarray) -> np.ndarray:
        return codes @ atoms.astype(codes.dtype, copy=False)

    def _compute_squared_norms(self, atoms: np.ndarray) -> np.ndarray:
        return row_norms(atoms.astype(np.float64), squared=True)

    def _check_codes(self, codes: Any, name: str) -> Any:
        """Return validated codes. A frame may be labelled by output names or by atom labels."""
        if hasattr(codes, "columns"):
            labels = list(self.dictionary.index) if hasattr(self.dictionary, "loc") else []
            if set(labels) != set(codes.columns):
                labels = list(self.get_feature_names_out())
            if set(labels) == set(codes.columns):
                codes = codes[labels]
        return check_matrix(codes, name)

    def encode(self, X: Any, init: Any = None) -> Encoding:
        """Return the codes of the rows of X, with the convergence diagnostics of each.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        init : array-like or sparse matrix of shape (n_samples, n_components), optional
            Initial codes, such as those of the previous frame.

        Returns
        -------
        Encoding
        """
        if hasattr(init, "loc") and hasattr(X, "loc") and init.index.is_unique:
            init = init.loc[X.index] if set(init.index) == set(X.index) else init
        return self._encode(*self._check_signals(X), init)

    def _encode(self, X: Any, atoms: np.ndarray, init: Any = None, warn: bool = True) -> Encoding:
        settings = self._get_coding_settings()
        if X.shape[1] != atoms.shape[1]:
            raise ValueError(
                f"X has {X.shape[1]} features, but dictionary has shape {atoms.shape}. "
                "The atoms must be its rows; you may need to transpose it."
            )
        if init is not None:
            init = self._check_codes(init, "init")
            if init.shape != (X.shape[0], len(atoms)):
                raise ValueError(
                    f"init has shape {init.shape}, but (n_samples, n_components) is "
                    f"{(X.shape[0], len(atoms))}."
                )
        with single_threaded_blas():
            result = self._solve_codes(X, atoms, init)
        if warn:
            progress = result.converged, result.dual_gaps, result.objectives
            warn_unconverged(type(self).__name__, *progress, settings, n_iters=result.n_iters)
        codes = convert_to_csr(result.codes) if sparse.issparse(result.codes) else result.codes
        if X.dtype == np.float32:
            codes = _downcast_codes(codes, self._compute_squared_norms(atoms), result.objectives)
        return result._replace(codes=codes)

    def transform(self, X: Any) -> Any:
        """Return the codes of the rows of X, of shape (n_samples, n_components)."""
        return self.encode(X).codes

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the signals that the codes X represent, of shape (n_samples, n_features)."""
        atoms, codes = self._get_atoms(), self._check_codes(X, "X")
        if codes.shape[1] != len(atoms):
            raise ValueError(f"X has {codes.shape[1]} columns, but there are {len(atoms)} atoms.")
        return self._reconstruct_signals(codes, atoms)

    def predict(self, X: Any) -> np.ndarray:
        """Return the reconstruction of each row of X from its code."""
        # scikit-learn requires that a default instance either refuse sparse X here, or return
        # one number for each row.
        if sparse.issparse(X) and self.dictionary is None:
            raise TypeError(
                "The reconstruction of a sparse X is dense. If it fits in memory, use "
                "inverse_transform(transform(X)); for its error alone, use score_samples(X)."
            )
        X, atoms = self._check_signals(X)
        return self._reconstruct_signals(self._encode(X, atoms).codes, atoms)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus the squared reconstruction error of each row, so that higher is better."""
        X, atoms = self._check_signals(X)
        codes, errors = self._encode(X, atoms).codes, []
        for rows in split_range(X.shape[0], X.shape[0] * X.shape[1] // _VALUES_PER_SCORE_BATCH):
            fitted = self._reconstruct_signals(codes[rows].astype(np.float64, copy=False), atoms)
            residuals = np.asarray(X[rows] - fitted)
            residuals[np.isnan(residuals)] = 0  # missing entries
            errors.append(row_norms(residuals, squared=True))
        return -np.concatenate(errors)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`. It always favours a small alpha."""
        return float(self.score_samples(X).mean())

    @property
    def _n_features_out(self) -> int:
        return len(self._get_atoms())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "ignore"
        return tags


class FixedAtomsCoder(CodingTransformer):
    """A coder whose fitted diagnostics are those of coding, not of learning the atoms."""

    def _fit_codes(self, X: Any, keeps_codes: bool, warn: bool) -> Any:
        """Return the codes of X, and set the solver's attributes from them."""
        init, atoms = self.__dict__.pop("_previous_codes", None), self._get_atoms()
        if not keeps_codes or np.shape(init) != (X.shape[0], len(atoms)):
            init = None
        result = self._encode(X, atoms, init, warn)
        if keeps_codes:
            self._previous_codes = result.codes.copy()
        slowest = result.n_iters.argmax()
        self.n_iter_, self.rho_ = int(result.n_iters[slowest]), float(result.rhos[slowest])
        self.converged_ = bool(result.converged.all())
        self.dual_gap_, self.history_ = float(result.dual_gaps.max()), result.history
        return result.codes


def _downcast_codes(codes: Any, squared_norms: np.ndarray, objectives: np.ndarray) -> Any:
    """Return the codes in float32, unless rounding them would increase an objective.

    At an optimum the increase is ``½‖δD‖² ≈ ½ Σ δₖ² ‖dₖ‖²``, for rounding errors δ.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = codes.astype(np.float32)
        errors = codes - rounded
        squares = errors.power(2) if sparse.issparse(errors) else np.square(errors, out=errors)
        increases = squares @ squared_norms / 2
    return rounded if (increases <= _MAX_CAST_ERROR * objectives).all() else codes


def get_spaced_indices(n_rows: int, count: int) -> np.ndarray:
    """Return up to `count` evenly spaced row indices, from the first to the last."""
    return np.linspace(0, n_rows - 1, min(count, n_rows)).round().astype(np.intp)


def check_matrix(matrix: Any, name: str) -> Any:
    """Return the argument `name` as a finite floating-point array or CSR matrix."""
    is_float64 = type(matrix) is np.ndarray and matrix.dtype == np.float64
    if is_float64 and matrix.ndim == 2 and matrix.size:
        assert_all_finite(matrix, input_name=name)
        return matrix
    if isinstance(matrix, np.ma.MaskedArray) and np.ma.is_masked(matrix):
        raise ValueError(f"{name} has masked entries. Fill them first.")
    require_numeric(matrix, name)
    if sparse.issparse(matrix):  # the conversion would sort its indices in place
        matrix = matrix.copy()
    return check_array(matrix, accept_sparse="csr", dtype=[np.float64, np.float32], input_name=name)
