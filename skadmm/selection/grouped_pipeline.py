"""A transformer and a group-penalised model, whose groups are the transformer's input columns."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skadmm._pickling import set_public_module
from skadmm.estimators.base import ADMMEstimator, estimator_has
from skadmm.estimators.column_subset import ColumnSubset
from skadmm.estimators.columns import is_data_frame
from skadmm.estimators.constructor import define_parameters
from skadmm.selection.feature_groups import get_feature_groups
from skadmm.selection.nested import find_estimator
from skadmm.selection.wrapper import DelegationMixin


@define_parameters
class GroupedPipeline(DelegationMixin, ADMMEstimator):
    """Fit a transformer, then a model that keeps or drops each of its input columns whole.

    The groups are computed by `get_feature_groups` in each fit, so the folds of a search may
    have different levels. The transformer's output may be dense or sparse.

    Parameters
    ----------
    transformer : estimator
        A ``ColumnTransformer``, an encoder or a pipeline of transformers.
    estimator : estimator
        A model with ``groups=None`` or a ``GroupPenalty()``, or a search around one. Every
        nested ``groups`` parameter that is None is set. ``offset_column`` may name a column of X
        that the transformer passes through.

    Attributes
    ----------
    transformer_, estimator_ : estimator
        Fitted clones.
    feature_groups_ : ndarray of shape (n_features_out,)
        The group of each transformed column.
    active_groups_ : ndarray
        The groups that the model uses.
    """

    transformer: Any
    estimator: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the transformer and the estimator.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
            For the estimator, and for the transformer if its ``fit`` has that parameter.
        **params
            For the estimator, such as the row ``groups`` of a search.

        Returns
        -------
        self
        """
        transformer, estimator = clone(self.transformer), clone(self.estimator)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)
            weights, params = routed.transformer.fit_transform, routed.estimator.fit
        else:
            params |= weights
            weights = weights if has_fit_parameter(transformer, "sample_weight") else {}
        encoded = transformer.fit_transform(X, y, **weights)
        groups = get_feature_groups(transformer)
        labels = np.fromiter(encoded.columns, object) if is_data_frame(encoded) else None
        _assign_groups(estimator, groups, ColumnSubset(len(groups), labels))
        _resolve_offset_column(estimator, groups, labels)
        estimator.fit(encoded, y, **params)

        self._clear_fitted_attributes()
        self.transformer_, self.estimator_, self.feature_groups_ = transformer, estimator, groups
        for name in "n_features_in_", "feature_names_in_", "classes_":
            if hasattr(step := estimator if name == "classes_" else transformer, name):
                setattr(self, name, getattr(step, name))
        if hasattr(estimator, "selection_probabilities_"):
            self.active_groups_ = np.unique(groups[estimator.get_support()])
        with suppress(NotFittedError):  # as with GridSearchCV(refit=False)
            self.active_groups_ = find_estimator(estimator, "active_groups_")[0].active_groups_
        return self

    def _apply_method(self, method: str, X: Any, *arguments: Any, **options: Any) -> Any:
        check_is_fitted(self)
        function = getattr(self.estimator_, method)
        return function(self.transformer_.transform(X), *arguments, **options)

    @available_if(estimator_has("score"))
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Transform X, and call the estimator's ``score``."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self._apply_method("score", X, y, **weights)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata to the transformer and the estimator."""
        mapping = MethodMapping().add(caller="fit", callee="fit_transform")
        router = MetadataRouter(self).add(transformer=self.transformer, method_mapping=mapping)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="score", callee="score")
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self.estimator)
        tags.input_tags.sparse = get_tags(self.transformer).input_tags.sparse
        tags.transformer_tags = None
        return tags


set_public_module(GroupedPipeline, "skadmm")


def _assign_groups(estimator: Any, groups: np.ndarray, columns: ColumnSubset) -> None:
    """Set each nested ``groups`` parameter that is None, for the columns that its term acts on."""
    params = estimator.get_params()
    names = [name for name in params if name.split("__")[-1] == "groups" and params[name] is None]
    if not names:
        raise ValueError(
            "estimator needs a groups parameter that is None, as in ADMMGroupLasso() or "
            f"ADMMClassifier(penalty=GroupPenalty()); got {estimator!r}."
        )
    for name in names:
        parameter = name.removesuffix("groups") + "columns"
        subset = columns.select_subset(params.get(parameter), parameter)
        estimator.set_params(**{name: groups[subset.expand_indices(np.arange(subset.count))]})


def _resolve_offset_column(estimator: Any, groups: np.ndarray, labels: np.ndarray | None) -> None:
    """Replace an ``offset_column`` that names an input column by the index of its only output."""
    for name, key in estimator.get_params().items():
        if name.split("__")[-1] == "offset_column" and isinstance(key, str):
            indices = np.flatnonzero(groups == key)
            if len(indices) == 1 and (labels is None or key not in labels):
                estimator.set_params(**{name: int(indices[0])})
