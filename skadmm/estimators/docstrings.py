"""Shared docstring fragments, which replace ``%(name)s`` in the estimators' docstrings."""

import re
from inspect import cleandoc

_FRAGMENTS = {
    "penalty_weights_parameter": """
    penalty_weights : array-like of shape (n_features,) or dict, optional
        A factor on each feature's penalty, 1 by default: 0 leaves it unpenalised and ``inf``
        excludes it. A dict or Series gives the exceptions by column label or index.
    """,
    "positive_parameter": """
    positive : bool, default=False
        Whether to require ``w ≥ 0``.
    """,
    "group_parameters": """
    groups : int, sequence, dict or callable, optional
        A block size; one label for each column; lists of column indices or names; a dict of
        such lists; or a function from column name to label. By default each column is a group.
    group_weights : array-like of shape (n_groups,) or dict, optional
        In the order of ``groups_``, or by label. The default is the square root of the group's
        size; 0 leaves a group unpenalised and ``inf`` excludes it.
    """,
    "overlap_parameter": """
    overlap : {"sum", "latent"}, optional
        What groups that share columns mean; they need one or the other. "sum" is the objective
        as written, so the zeros are a union of groups. "latent" writes ``w`` as a sum of one
        vector for each group and penalises those, so the non-zeros are a union of groups.
    """,
    "class_weight_parameter": """
    class_weight : dict or "balanced", optional
        A factor on the sample weights of each class. "balanced" gives all the classes the same
        total weight.
    """,
    "classification_attributes": """
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients, with exact zeros. For two classes, they are those of the second.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts. Those of a multinomial model sum to zero.
    """,
    "column_weights_parameter": """
    weights : array-like of shape (n_columns,) or dict, optional
        ``v``, 1 by default: 0 leaves a column unpenalised and ``inf`` excludes it from the model.
        An array follows `columns`; a dict or Series gives the exceptions by label or index in X.
    """,
    "penalty_term_parameters": """
    strength : float, default=1.0
        A factor on this term, in addition to the estimator's ``alpha``.
    columns : sequence, slice or callable, optional
        The labels or indices of the columns of X that the term acts on, or a predicate on the
        label. By default, all of them.
    """,
    "penalty_parameter": """
    penalty : term, list or dict of terms, optional
        Instances from `skadmm.penalties`, which add up; None means ``L1Penalty()``. A column that
        no term acts on is unpenalised. Their parameters are nested, as in ``penalty__strength``,
        ``penalty__0__strength`` and ``penalty__smooth__strength``.
    """,
    "constraint_parameters": """
    bounds : pair, dict or scipy.optimize.Bounds, optional
        ``(lower, upper)``, each a number, one number for each feature, a Series or dict by
        column, or None for no bound. Or a dict from column to ``(lower, upper)``.
    constraints : constraint or list of constraints, optional
        Each is an instance from `skadmm.constraints`, a ``scipy.optimize.LinearConstraint``, or a
        tuple ``(A, lb, ub)`` whose ``A`` is a dict, Series or DataFrame keyed by column. Matrices
        may be sparse, and their rows dependent. ``lb == ub`` makes an equality.
    """,
    "offset_parameter": """
    offset_column : str or int, optional
        The label or index of a column of X whose coefficient is fixed at 1, such as the logarithm
        of an exposure. Penalties, `bounds` and `standardize` do not act on it.
    """,
    "group_attributes": """
    groups_, active_groups_ : ndarray
        With a `GroupPenalty`: the labels of all its groups, and of those that the model uses.
        With several, pairs of the term's name and a label.
    """,
    "precompute_parameter": """
    precompute : bool, "auto" or array-like, default=False
        Accepted for scikit-learn compatibility. The solver decides when to form a Gram matrix.
    """,
    "compatibility_parameters": """
    copy_X : bool, default=True
        Accepted for scikit-learn compatibility. X is never modified.
    selection : {"cyclic", "random"}, default="cyclic"
        Accepted for scikit-learn compatibility. ADMM updates all coordinates at once.
    random_state : int, RandomState or Generator, optional
        Accepted for scikit-learn compatibility. The solver is deterministic.
    """,
    "regression_attributes": """
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients, with exact zeros.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept.
    alpha_ : float
        The value of `alpha`; for "auto", 1% of `compute_alpha_max`.
    """,
    "linear_parameters": """
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    standardize : bool, default=False
        Whether to penalise the coefficients of columns scaled to unit variance. X is not
        copied, and the coefficients are reported in its own units.
    """,
    "solver_parameters": """
    rho : float or "auto", default="auto"
        The starting ADMM penalty, on the problem scaled to a unit diagonal. It changes the
        speed, never the optimum.
    adaptive_rho : bool, default=True
        Whether to rebalance `rho` from the residuals. False gives textbook ADMM.
    relaxation : float, default=1.7
        Over-relaxation, in (0, 2).
    polish : bool, default=True
        Whether to solve exactly on the active set that ADMM identified.
    tol : float, default=1e-6
        The relative error allowed in the objective. With 0, exactly `max_iter` iterations run.
    max_iter : int, default=100000
        The maximum number of ADMM iterations.
    warm_start : bool, default=False
        Whether to start from the previous solution.
    verbose : int, default=0
        Print each convergence check of a fit, or show a progress bar on longer work.
    """,
    "solver_attributes": """
    n_iter_ : int or ndarray
        The number of ADMM iterations.
    converged_ : bool
        Whether `tol` was met.
    dual_gap_ : float or ndarray
        An upper bound on the objective's distance from the optimum.
    rho_ : float
        The last ADMM penalty.
    history_ : History
        Residuals, rho and objective at each convergence check.
    %(feature_attributes)s
    """,
    "graphical_parameters": """
    assume_centered : bool, default=False
        Whether to take the mean of X as zero.
    penalty_weights : array-like of shape (n_features, n_features), optional
        ``v``, symmetric and 1 by default: 0 leaves a pair unpenalised and ``inf`` excludes its
        edge. The diagonal is ignored, and a DataFrame is aligned by label.
    standardize : bool, default=False
        Whether to penalise the precision of columns scaled to unit variance, so that the graph
        does not depend on their units. Results are reported in the units of X.
    rho : float or "auto", default="auto"
        The starting ADMM penalty. It changes the speed, never the optimum.
    adaptive_rho : bool, default=True
        Whether `rho` and the scaling of the features follow the iterate. False gives textbook ADMM.
    relaxation : float, default=1.7
        Over-relaxation, in (0, 2).
    polish : bool, default=True
        Whether to take Newton steps on the support.
    tol : float, default=1e-6
        The duality gap allowed, divided by the number of features.
    max_iter : int, default=10000
        The maximum number of ADMM iterations on each connected component.
    verbose : int, default=0
        Print each convergence check of a fit, or show a progress bar on longer work.
    mode, enet_tol, eps
        Accepted for scikit-learn compatibility. They configure its coordinate descent.
    """,
    "graphical_attributes": """
    precision_ : ndarray of shape (n_features, n_features)
        Symmetric and positive definite, with exact zeros.
    covariance_ : ndarray of shape (n_features, n_features)
        Its inverse.
    location_ : ndarray of shape (n_features,)
        The mean.
    objective_ : float
        The objective at `precision_`.
    costs_ : list of (float, float)
        At each check, the objective plus scikit-learn's ``2 n_features log 2π``, and the gap.
    %(solver_attributes)s
    """,
    "alternating_attributes": """
    n_iter_ : int
        The number of sweeps.
    converged_ : bool
        Whether `tol` was met.
    history_ : History
        The objective after each sweep, with the residuals and rho of its last step.
    %(feature_attributes)s
    """,
    "feature_attributes": """
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had any.
    """,
    "grid_parameters": """
    alphas : int or array-like, default=100
        The alphas to try, or how many to space geometrically below the one at which the first
        feature enters.
    eps : float, default=1e-3
        The ratio of the smallest alpha to the largest, when `alphas` is a count.
    """,
    "search_parameters": """
    %(grid_parameters)s
    cv : int, splitter or iterable of splits, optional
        As in ``GridSearchCV``; five folds by default.
    rule : {"best", "1se"}, default="best"
        Take the best mean score, or the largest alpha within one standard error of it.
    max_features : int, optional
        Stop the path on all the rows before it has more non-zero columns than this.
    relaxed_lasso : bool, default=False
        Also search ``gamma · w + (1 − gamma) · refit`` for gamma in 0, ¼, ½, ¾ and 1, where the
        refit minimises the loss alone on the support of ``w``.
    early_stopping : bool, default=False
        Stop descending once five consecutive alphas score clearly worse than the best.
    n_jobs : int, optional
        Folds to run at once through joblib, by default on threads.
    """,
    "search_attributes": """
    alpha_ : float
        The alpha that `rule` chose.
    alpha_best_, alpha_1se_ : float
        What each rule would choose.
    cv_results_ : dict of ndarray
        For each alpha: ``param_alpha``, ``mean_test_score``, ``std_test_score``,
        ``sem_test_score`` (the standard error) and ``split0_test_score`` onwards.
    n_nonzero_ : ndarray of int
        For each alpha of `cv_results_`, the number of non-zero columns: on all the rows if
        `max_features` is set, and otherwise the median over the folds.
    scoring_name_ : str
        The name of the score.
    relaxed_gamma_ : float
        The weight of the penalised solution in `coef_`; 1 unless `relaxed_lasso`.
    %(best_estimator_attributes)s
    """,
    "best_estimator_attributes": """
    best_estimator_ : estimator
        The model fitted to all the data at `alpha_`.
    coef_, intercept_ : ndarray
        Its coefficients. All its other fitted attributes are here too.
    """,
    "ratio_search_attributes": """
    l1_ratio_ : float
        The best weight of the L1 term; `cv_results_` describes its path.
    alphas_ : ndarray of shape (n_alphas,) or (n_ratios, n_alphas)
        The grid of each ratio, in descending order.
    mse_path_ : ndarray of shape (n_alphas, n_splits) or (n_ratios, n_alphas, n_splits)
        Held-out mean squared errors.
    """,
}
_FRAGMENTS["search_precompute_parameter"] = _FRAGMENTS["precompute_parameter"].replace(
    "=False", '="auto"'
)
_FRAGMENTS["stateless_solver_parameters"] = re.sub(
    r"    warm_start : .*\n.*\n", "", _FRAGMENTS["solver_parameters"]
)


def expand_placeholders(docstring: str | None) -> str | None:
    """Return `docstring` with its placeholders filled."""
    return docstring and re.sub(r"%\((\w+)\)s", _expand_match, cleandoc(docstring))


def _expand_match(match: re.Match) -> str:
    return re.sub(match.re, _expand_match, cleandoc(_FRAGMENTS[match[1]]))
