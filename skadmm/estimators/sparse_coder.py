"""Sparse coding against a fixed dictionary."""

from copy import copy
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from skadmm._validation import require_numeric
from skadmm.estimators.coding import FixedAtomsCoder, check_matrix, get_spaced_indices
from skadmm.estimators.columns import ColumnIndex
from skadmm.estimators.constructor import SolverParameters, define_parameters
from skadmm.estimators.dictionary_learning import ADMMDictionaryLearning
from skadmm.estimators.missing import MISSING_RULE
from skadmm.estimators.parameters import FLAG, RULES, make_integer_rule, make_number_rule
from skadmm.linalg.memory import require_allocation, require_working_memory
from skadmm.problems.coding import Coder, Encoding
from skadmm.solver import Trace

_ROWS_CODED_IN_FIT = 8
_RELATIVE_ALPHA = 0.05
_MAX_DEFAULT_ATOMS = 256
_MIN_ROWS_PER_ATOM, _MAX_ROWS_PER_ATOM = 10, 200


@define_parameters
class ADMMSparseCoder(SolverParameters, FixedAtomsCoder):
    """Sparse codes of signals, against a dictionary whose atoms are its rows.

    Minimises, for each row ``x`` on its own::

        ½ ‖x − cD‖² + alpha ‖c‖₁

    as scikit-learn's ``sparse_encode`` does.

    Parameters
    ----------
    dictionary : array-like of shape (n_components, n_features), optional
        The atoms, used as given. The columns of a DataFrame are matched to those of X by label.
        By default `fit` learns atoms with `ADMMDictionaryLearning`.
    alpha : float or "auto", default="auto"
        The strength of the penalty. With a `dictionary`, "auto" is ``0.05 ‖x‖₂`` times the median
        norm of the atoms, for each row ``x``, so sparsity does not depend on the units of either.
        Without one, it is that of `ADMMDictionaryLearning`.
    n_components : int, optional
        The number of atoms to learn when there is no `dictionary`. By default, the smallest of
        ``4 n_features``, ``n_samples / 10`` and 256.
    positive : bool, default=False
        Whether to require ``c ≥ 0``.
    missing : {"error", "ignore"}, default="error"
        With "ignore", NaN marks a missing entry, and a row is coded as if those columns were absent
        from X and the dictionary. `predict` then fills them in.
    sparse_output : bool, default=False
        Whether to return codes in CSR format, of the type that scikit-learn's
        ``sparse_interface`` setting names.
    n_jobs : int, optional
        The number of threads. By default, as many as BLAS is allowed.
    %(solver_parameters)s

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The atoms.
    alpha_ : float
        The strength with which they were learnt. Only set when there is no `dictionary`.
    %(solver_attributes)s

    Notes
    -----
    `transform` changes no state. The solver's attributes describe the worst of a few rows coded
    in `fit`; `encode` gives them for any rows.

    With `warm_start`, `fit` and `fit_transform` start from the atoms that they last learnt or,
    given a `dictionary`, from the codes that they last found. For `transform`, use ``encode(X,
    init=codes)``.
    """

    dictionary: Any = None
    _: KW_ONLY
    alpha: float | str = "auto"
    n_components: int | None = None
    positive: bool = False
    missing: str = "error"
    sparse_output: bool = False
    n_jobs: int | None = None

    _rules: ClassVar = {
        **RULES,
        "alpha": make_number_rule(0).allow_choices("auto"),
        "n_components": make_integer_rule(1).allow_choices(None),
        "sparse_output": FLAG,
        "missing": MISSING_RULE,
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the dictionary, or learn one from the rows of X. `y` is ignored."""
        with self._begin_atomic_fit():
            X = self._fit_atoms(X)
            rows = X[get_spaced_indices(X.shape[0], _ROWS_CODED_IN_FIT)]
            self._fit_codes(rows, self._keeps_codes(), warn=False)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the codes of X. The solver's attributes then describe all its rows."""
        with self._begin_atomic_fit():
            return self._fit_codes(self._fit_atoms(X), self._keeps_codes(), warn=True)

    def _fit_atoms(self, X: Any) -> Any:
        """Set ``components_``, and return the validated X."""
        X = self._check_rows(X, reset=True)
        self.__dict__.pop("alpha_", None)
        if self.dictionary is None:
            learner = self._fit_learner(X)
            self.components_, self.alpha_ = learner.components_, learner.alpha_
        else:
            self.components_ = self._check_dictionary(ColumnIndex.from_estimator(self)).copy()
        return X

    def _keeps_codes(self) -> bool:
        return self.warm_start and self.dictionary is not None

    def _fit_learner(self, X: Any) -> ADMMDictionaryLearning:
        n_samples, n_features = X.shape
        default_count = min(4 * n_features, n_samples // _MIN_ROWS_PER_ATOM, _MAX_DEFAULT_ATOMS)
        n_atoms = self.n_components or max(default_count, 1)
        shared = "alpha", "missing", "n_jobs", "warm_start", "verbose"
        learner = ADMMDictionaryLearning(
            n_atoms,
            positive_code=self.positive,
            batch_size=512,
            tol=1e-2,
            random_state=0,
            **{name: getattr(self, name) for name in shared},
        )
        if hasattr(self, "components_"):
            learner.components_ = self.components_
        rows = np.random.default_rng(0).permutation(n_samples)[: _MAX_ROWS_PER_ATOM * n_atoms]
        return learner.fit(X[rows])

    def _check_dictionary(self, columns: ColumnIndex | None = None) -> np.ndarray:
        """Return `dictionary` as an array, in the order of `columns` if those have labels."""
        atoms = self.dictionary
        if columns is not None and columns.labels is not None:
            require_numeric(atoms, "dictionary")
            atoms = columns.align_matrix(atoms, "dictionary")
        atoms = check_matrix(atoms, "dictionary")
        if self.n_components not in (None, atoms.shape[0]):
            raise ValueError(
                f"n_components={self.n_components}, but dictionary has {atoms.shape[0]} atoms. "
                "Leave n_components unset when you pass a dictionary."
            )
        if sparse.issparse(atoms):
            description = f"A dictionary of shape {atoms.shape}"
            require_working_memory(atoms.shape[0] * atoms.shape[1], description, "Use fewer atoms")
            return atoms.toarray()
        return atoms

    def _uses_dictionary_unfitted(self) -> bool:
        return self.dictionary is not None and not hasattr(self, "components_")

    def _get_atoms(self) -> np.ndarray:
        if self._uses_dictionary_unfitted():
            return self._check_dictionary()
        return super()._get_atoms()

    def _check_signals(self, X: Any) -> tuple[Any, np.ndarray]:
        if self._uses_dictionary_unfitted():
            fitted = copy(self)
            return fitted._fit_atoms(X), fitted.components_
        return super()._check_signals(X)

    def _solve_codes(self, X: Any, atoms: np.ndarray, init: Any) -> Encoding:
        def encode_rows(X: Any, init: Any, alpha: float) -> Encoding:
            settings, n_threads = self._get_coding_settings(), self._get_thread_count()
            coder, trace = Coder(atoms, alpha, self.positive, settings), Trace(settings.verbose)
            return coder.encode(
                X, init, n_threads=n_threads, as_sparse=self.sparse_output, trace=trace
            )

        require_allocation(
            X.shape[0] * (6 + len(atoms) * (not self.sparse_output) * X.dtype.itemsize / 8),
            f"Coding {X.shape[0]:,} rows with {len(atoms):,} atoms",
            "Pass fewer rows at a time, or set sparse_output=True",
        )
        if not isinstance(self.alpha, str):
            return encode_rows(X, init, self.alpha)
        if hasattr(self, "alpha_"):
            return encode_rows(X, init, self.alpha_)
        # The code of x at alpha ‖x‖ is ‖x‖ times that of x / ‖x‖ at alpha.
        X = X.astype(np.float64)
        if sparse.issparse(X):
            X.sum_duplicates()
        norms, atom_norm = row_norms(X), _compute_median_norms(atoms, np.ones(X.shape[1]))
        if (is_incomplete := np.isnan(norms)).any():
            rows = X[is_incomplete]
            ratios = _compute_median_norms(atoms, ~np.isnan(rows)) / atom_norm
            norms[is_incomplete] = row_norms(np.nan_to_num(rows)) * ratios
        norms[norms == 0] = 1
        init = None if init is None else _scale_rows(init, 1 / norms)
        result = encode_rows(_scale_rows(X, 1 / norms), init, _RELATIVE_ALPHA * float(atom_norm))
        return result._replace(
            codes=_scale_rows(result.codes, norms),
            objectives=norms**2 * result.objectives,
            dual_gaps=norms**2 * result.dual_gaps,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags


def _compute_median_norms(atoms: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Return the median non-zero norm of the atoms, on the columns of each row of `is_observed`."""
    norms = np.sqrt(is_observed @ np.square(atoms, dtype=np.float64).T)
    if norms.all():
        return np.median(norms, axis=-1)
    return np.ma.filled(np.ma.median(np.ma.masked_equal(norms, 0), axis=-1), 1.0)


def _scale_rows(matrix: Any, scales: np.ndarray) -> Any:
    if sparse.issparse(matrix):
        return sparse.diags_array(scales, format="csr") @ matrix
    return scales[:, None] * matrix
