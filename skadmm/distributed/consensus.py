"""The estimator that fits one linear model to data partitioned by rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skadmm.distributed.backends import Backend, open_backend
from skadmm.distributed.blocks import (
    SitePredictions,
    convert_pydata_sparse,
    is_dask,
    is_site_list,
    make_blocks,
    split_rows,
)
from skadmm.distributed.fitting import SiteProblem
from skadmm.distributed.reader import BlockReader
from skadmm.distributed.scoring import score_on_sites
from skadmm.distributed.search import SiteData
from skadmm.estimators.constructor import define_parameters
from skadmm.estimators.linear import LinearModel
from skadmm.estimators.parameters import FLAG, RULES, Rule, make_integer_rule
from skadmm.estimators.selector import LinearPredictor
from skadmm.selection.wrapper import DelegationMixin


class _PartitionedTransformMixin:
    """Not a TransformerMixin, whose ``set_output`` wrapper would load Dask output into memory."""

    def transform(self: Any, X: Any) -> Any:
        """Select the columns that the model uses, lazily for Dask input and per site for a list."""
        if is_site_list(X):
            return [self.transform(site) for site in X]
        if not is_dask(X):
            return LinearPredictor.transform(self, convert_pydata_sparse(X))
        from skadmm.distributed.chunks import make_zero_row, select_columns

        sample_output = self.transform(make_zero_row(X))
        return select_columns(X, self.get_support(indices=True), sample_output)

    def fit_transform(self: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit, and return ``transform(X)``."""
        return self.fit(X, y, sample_weight).transform(X)


@define_parameters
class ADMMConsensus(_PartitionedTransformMixin, DelegationMixin, LinearPredictor):
    """Fit one model to rows that are partitioned over Dask workers or sites.

    Minimises the objective of `estimator` on all the rows together, written as::

        Σₖ lossₖ(wₖ) + alpha penalty(w)   subject to   wₖ = w for every site k

    Rows are not transferred, and the result does not depend on the partitioning.

    Parameters
    ----------
    estimator : linear model
        The model and the solver's options. Its loss must be squared error or log loss, and its
        penalties separable: L1, ridge, disjoint or latent groups, and bounds at zero.
    share_gram : bool or "auto", default="auto"
        Whether each site may send its Gram matrix (for a classifier, its Hessian), which takes
        far fewer rounds. "auto" does so for up to 1000 coefficients, or 300 in a classifier.
        With False, a round moves only vectors the size of the coefficients.
    min_rows : int, default=3
        A site in a list raises a ValueError if it has fewer rows than this, or if a column or
        a class singles out fewer: its messages would disclose them. 1 disables the check.
    n_blocks : int, default=4
        The number of sites to split in-memory data into. Dask chunks, and the items of a list,
        are sites already.
    n_jobs : int, optional
        The number of joblib threads that run the sites when there is no cluster.

    Attributes
    ----------
    estimator_ : estimator
        A fitted copy of `estimator`. It is a plain model, which needs neither Dask nor this class.
    coef_, intercept_, alpha_, classes_
        Those of ``estimator_``.
    n_rounds_ : int
        The number of communication rounds, including those before the solve.
        ``history_.round`` has this count at each convergence check.
    %(solver_attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skadmm import ADMMLasso
    >>> from skadmm.distributed import ADMMConsensus
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ADMMConsensus(ADMMLasso(alpha=1.0), share_gram=False)
    >>> model.fit([X[:100], X[100:]], [y[:100], y[100:]]).get_support(indices=True)
    array([2, 3, 8])
    """

    _rules: ClassVar[Mapping[str, Rule]] = RULES | {
        "estimator": Rule(
            lambda value: isinstance(value, LinearModel),
            "a linear model of skadmm, such as ADMMLasso",
        ),
        "share_gram": FLAG.allow_choices("auto"),
        "min_rows": make_integer_rule(1),
        "n_blocks": make_integer_rule(1),
    }

    estimator: Any
    _: KW_ONLY
    share_gram: bool | str = "auto"
    min_rows: int = 3
    n_blocks: int = 4
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the objective.

        Parameters
        ----------
        X : Dask array or DataFrame, list of tables, or one table
            Each chunk of rows, or each item of the list, is a site. A table is an array, a
            sparse matrix or a data frame. Dask input runs on the default client, if any.
        y : Dask array or Series, list of arrays, or array-like
            The targets: a list if X is one.
        sample_weight : like `y`, optional

        Returns
        -------
        self
        """
        with self._begin_atomic_fit():
            estimator = clone(self.estimator)
            settings = estimator._validate_settings()
            initial_coef = getattr(self, "coef_", None) if estimator.warm_start else None
            with self._open_sites(estimator, X, y, sample_weight) as (backend, readers):
                problem = SiteProblem(estimator, backend, readers, self.share_gram)
                fits = problem.fit(initial_coef, settings)
            self._store_fit(estimator, backend.n_rounds)
            self._warn_if_unconverged(fits, settings)
        return self

    def _store_fit(self, estimator: Any, round_count: int) -> None:
        self._clear_fitted_attributes()
        self._copy_fitted_attributes(estimator)
        self.estimator_, self.n_rounds_ = estimator, round_count

    @contextmanager
    def _open_sites(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any, is_split: bool = True
    ) -> Iterator[tuple[Backend, list[BlockReader]]]:
        """Yield the backend and a reader for each block. One table is a block unless `is_split`."""
        blocks = {"X": (X, y, sample_weight)}
        if _is_partitioned(X):
            blocks = make_blocks(X, y, sample_weight)
        elif is_split:
            data = estimator._check_data(convert_pydata_sparse(X), y, sample_weight)
            blocks = split_rows(data, self.n_blocks)
        min_rows = self.min_rows if is_site_list(X) else 1
        classes = getattr(estimator, "classes_", None) if hasattr(estimator, "coef_") else None
        with open_backend(blocks, self.n_jobs) as backend:
            yield backend, [BlockReader(estimator, name, min_rows, classes) for name in blocks]

    @contextmanager
    def _open_search(
        self, search: Any, X: Any, y: Any, sample_weight: Any, split_params: dict, _: dict
    ) -> Iterator[SiteData]:
        """Yield the data of `search`, an ``ADMMPathCV`` over this estimator."""
        self._validate_settings()
        (estimator := clone(self.estimator))._validate_settings()
        with self._open_sites(estimator, X, y, sample_weight) as (backend, readers):
            yield SiteData(search, backend, readers, split_params)

    def _apply_method(self, method: str, X: Any, *_: Any) -> Any:
        """Apply a method of ``estimator_`` to each block of X."""
        check_is_fitted(self)
        function = getattr(self.estimator_, method)
        if is_site_list(X):
            return SitePredictions(self._apply_method(method, site) for site in X)
        if not is_dask(X):
            return function(convert_pydata_sparse(X))
        from skadmm.distributed.chunks import map_chunks

        return map_chunks(function, X)

    def predict(self, X: Any) -> Any:
        """Predict with ``estimator_``. The other prediction methods return the same containers.

        Parameters
        ----------
        X : Dask array or DataFrame, list of tables, or one table

        Returns
        -------
        lazy Dask array, list of ndarray, or ndarray
            A Dask DataFrame that results from a shuffle has no defined row order, so it gives
            a Dask Series or DataFrame with its index.
        """
        return self._apply_method("predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the estimator's R², D² or accuracy over all the rows. Only sums leave the sites.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        check_is_fitted(self)
        if not _is_partitioned(X):
            return self.estimator_.score(convert_pydata_sparse(X), y, sample_weight)
        scoring = "accuracy"
        if not is_classifier(self):
            scoring = "d2" if self.estimator_._get_power() else "r2"
        return self._compute_named_score(scoring, X, y, sample_weight)

    def _compute_named_score(self, scoring: str, X: Any, y: Any, sample_weight: Any) -> float:
        """Return a score that is a sum over the rows, as ``ADMMPathCV`` computes it in a fold."""
        model = self.estimator_
        coefs, intercepts = np.atleast_2d(model.coef_).astype(float), np.ravel(model.intercept_)
        fits = SimpleNamespace(coefs=coefs[None], intercepts=intercepts[None])
        with self._open_sites(model, X, y, sample_weight, is_split=False) as (backend, readers):
            return score_on_sites(backend, readers, scoring, fits).item()


def _is_partitioned(X: Any) -> bool:
    return is_dask(X) or is_site_list(X)
