"""Learning the atoms of a sparse code."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skadmm.estimators.alternating import ALTERNATING_RULES, AlternatingEstimator
from skadmm.estimators.coding import CodingTransformer
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.missing import MISSING_RULE
from skadmm.estimators.parameters import FLAG, make_integer_rule, make_number_rule
from skadmm.estimators.progress import open_progress_bar
from skadmm.estimators.validation import get_result_dtype
from skadmm.linalg.memory import require_working_memory
from skadmm.problems.coding import Coder, Encoding
from skadmm.problems.matrix.alternating import (
    AlternatingResult,
    Sweep,
    get_subproblem_settings,
    minimize_alternating,
)
from skadmm.problems.matrix.dictionary import (
    DictionaryLearner,
    Statistics,
    SweepState,
    choose_dictionary_alpha,
)
from skadmm.solver import Settings, Trace

_MIN_ROWS_PER_ATOM = 5  # with fewer, the optimal atoms approach single rows of X


@define_parameters
class ADMMDictionaryLearning(CodingTransformer, AlternatingEstimator):
    """Atoms in which the rows of X have sparse codes.

    Minimises, over the codes ``C`` and the atoms in the rows of ``D``::

        ½ ‖X − CD‖² + alpha ‖C‖₁   subject to ‖dₖ‖₂ ≤ 1

    as scikit-learn's ``DictionaryLearning`` does. The problem is not convex, so the atoms depend
    on `random_state`. An atom that no row uses is replaced by a large residual.

    Parameters
    ----------
    n_components : int, optional
        The number of atoms. By default n_features, but in `fit` at most ``n_samples / 5``.
    alpha : float or "auto", default="auto"
        The strength of the penalty, in `fit` and in `transform`. A row whose norm is below it
        codes as zero. "auto" is the typical norm of a centred row over ``√max(n_features, 100)``.
    positive_code, positive_dict : bool, default=False
        Whether to require ``C ≥ 0``, and ``D ≥ 0``.
    missing : {"error", "ignore"}, default="error"
        With "ignore", NaN marks a missing entry, and the loss is over the others, in `fit` and in
        `transform`. `predict` then fills them in.
    batch_size : int, optional
        Update the atoms after each batch of at most this many rows. From some thousands of rows, a
        size of 256 to 1024 is far faster than the default, which codes all rows for each update.
    random_state : int or RandomState, optional
        Seeds the initial atoms and the batches.
    n_jobs : int, optional
        The number of threads. By default, as many as BLAS is allowed.
    rho, adaptive_rho, relaxation, polish
        The options of ADMM, as in `ADMMSparseCoder`.
    tol : float, default=1e-4
        Stop when the last three sweeps over X lowered the objective by at most this fraction
        each, on average. With 0, exactly `max_iter` sweeps run.
    max_iter : int, default=1000
        The maximum number of sweeps.
    warm_start : bool, default=False
        Whether to start from the previous atoms.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The atoms.
    alpha_ : float
        The strength used in `fit`.
    objective_ : float
        The objective in the last sweep. With `batch_size`, each batch counts as it was coded.
    rho_ : float
        The last ADMM penalty of the step on the atoms.
    %(alternating_attributes)s
    """

    _rules: ClassVar = {
        **ALTERNATING_RULES,
        "n_components": make_integer_rule(1).allow_choices(None),
        "alpha": make_number_rule(0).allow_choices("auto"),
        "batch_size": make_integer_rule(1).allow_choices(None),
        "positive_code": FLAG,
        "positive_dict": FLAG,
        "missing": MISSING_RULE,
    }

    n_components: int | None = None
    _: KW_ONLY
    alpha: float | str = "auto"
    positive_code: bool = False
    positive_dict: bool = False
    missing: str = "error"
    batch_size: int | None = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the atoms.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            X = self._check_rows(X, reset=True)
            n_samples, n_features = X.shape
            n_atoms = self.n_components or max(min(n_features, n_samples // _MIN_ROWS_PER_ATOM), 1)
            is_warm = self.warm_start and self._has_compatible_atoms(X)
            self.__dict__.pop("alpha_", None)
            result = self._learn_atoms(X, settings, n_atoms, is_warm, None, self.batch_size)
            self._warn_unconverged(result, settings)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one sweep over more rows, in batches of `batch_size` or else as one batch.

        With ``alpha="auto"``, the rows of the first call set ``alpha_``.

        One sweep cannot test convergence, so ``converged_`` is False, with no warning.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        with self._begin_atomic_fit() as settings:
            is_warm = hasattr(self, "components_")
            X = self._check_rows(X, reset=not is_warm)
            if is_warm and not self._has_compatible_atoms(X):
                raise ValueError(
                    f"n_components={self.n_components}, but {len(self.components_)} atoms have "
                    "been learned so far. Call fit to start again."
                )
            previous = Statistics(*self._statistics) if is_warm else None
            n_atoms, batch_size = self.n_components or X.shape[1], self.batch_size or X.shape[0]
            settings = settings._replace(max_iter=1)
            self._learn_atoms(X, settings, n_atoms, is_warm, previous, batch_size)
        return self

    def _has_compatible_atoms(self, X: Any) -> bool:
        if not hasattr(self, "components_"):
            return False
        return self.components_.shape == (self.n_components or len(self.components_), X.shape[1])

    def _learn_atoms(
        self,
        X: Any,
        settings: Settings,
        n_atoms: int,
        is_warm: bool,
        previous: Statistics | None,
        batch_size: int | None,
    ) -> AlternatingResult:
        n_samples, n_features = X.shape
        n_atoms = len(self.components_) if is_warm else int(n_atoms)
        n_codes = min(batch_size or n_samples, n_samples)
        require_working_memory(
            n_atoms * (n_codes + 4 * n_atoms + 4 * n_features),
            f"Learning {n_atoms:,} atoms of {n_features:,} features from {n_codes:,} rows at once",
            "Set a smaller n_components or batch_size",
            copy_count=3,
        )
        if not isinstance(self.alpha, str):
            self.alpha_ = float(self.alpha)
        elif not hasattr(self, "alpha_"):  # partial_fit keeps the alpha of its first call
            self.alpha_ = choose_dictionary_alpha(X)
        with open_progress_bar(settings.max_iter * n_samples, "row", settings.verbose) as progress:
            learner = DictionaryLearner(
                self.alpha_,
                self.positive_code,
                self.positive_dict,
                get_subproblem_settings(settings),
                self._get_thread_count(),
                check_random_state(self.random_state),
                progress,
            )
            if is_warm:
                atoms = self.components_.astype(np.float64)
            else:
                atoms = learner.initialize_atoms(X, n_atoms)
            run_sweep: Callable[..., Sweep] = partial(learner.run_sweep, X)
            if batch_size is not None:
                run_sweep = partial(learner.run_online_sweep, X, batch_size)
            result = minimize_alternating(
                run_sweep,
                (SweepState(None, previous), atoms),
                settings,
                extrapolate=batch_size is None,
                propose_restart=partial(learner.propose_restart, X),
            )
        self.components_ = result.sweep.second.astype(get_result_dtype(X))
        self._statistics: tuple = tuple(result.sweep.first.statistics)  # as plain arrays
        self._store_diagnostics(result)
        return result

    def _get_coding_settings(self) -> Settings:
        defaults = Settings()  # this estimator's own tol and max_iter count sweeps
        settings = self._validate_settings()
        return settings._replace(tol=defaults.tol, max_iter=defaults.max_iter, verbose=0)

    def _solve_codes(self, X: Any, atoms: np.ndarray, init: Any) -> Encoding:
        if isinstance(alpha := self.alpha, str):
            check_is_fitted(self, "alpha_")
            alpha = self.alpha_
        coder = Coder(atoms, alpha, self.positive_code, self._get_coding_settings())
        return coder.encode(X, init, n_threads=self._get_thread_count(), trace=Trace())
