"""ADMMConsensus without a cluster: the numerics, lists of sites, and the estimator's contract."""

import pickle
import subprocess
import sys
from contextlib import nullcontext

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from objectives import Objective
from reference import make_small_regression
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skadmm import (
    ADMMClassifier,
    ADMMElasticNet,
    ADMMFusedLasso,
    ADMMGroupLasso,
    ADMMLasso,
    ADMMLogisticRegression,
    ADMMMultiTaskLasso,
    ADMMQuantileRegressor,
    ADMMRegressor,
)
from skadmm.distributed import ADMMConsensus
from skadmm.distributed.backends import LocalSites
from skadmm.linalg.secant import Secants
from skadmm.penalties import GroupPenalty, L1Penalty, L2Penalty

BOTH_MODES = pytest.mark.parametrize("share_gram", [True, False], ids=["gram", "vectors"])


def make_heterogeneous_sites(n_sites=5, n_samples=300, n_features=12, n_classes=0):
    """Return X, y, and the row indices that split them into sites of different distributions."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_samples, n_features))
    X[:, 1:] += 0.5 * X[:, :-1]
    split_indices = np.sort(rng.choice(np.arange(1, n_samples), n_sites - 1, replace=False))
    for site in np.split(X, split_indices):
        site *= rng.lognormal(sigma=0.5, size=n_features)
        site += rng.normal(size=n_features)
    signal = X[:, ::4] @ rng.normal(size=len(X.T[::4]))
    y = 3 + signal + 0.5 * signal.std() * rng.normal(size=n_samples)
    if n_classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1] ** 0.7))
    return X, y, split_indices


def fit_sites(estimator, X, y, split_indices, sample_weight=None, **options):
    weights = None if sample_weight is None else np.split(sample_weight, split_indices)
    model = ADMMConsensus(estimator, min_rows=1, **options)
    return model.fit(np.split(X, split_indices), np.split(y, split_indices), weights)


def assert_same_model(model, reference, atol=1e-5):
    assert model.converged_
    assert_allclose(model.coef_, reference.coef_, atol=atol, strict=True)
    assert_allclose(model.intercept_, reference.intercept_, atol=10 * atol, strict=True)
    assert_array_equal(model.coef_ == 0, reference.coef_ == 0)


@parametrize_with_checks(
    [
        ADMMConsensus(ADMMLasso(0.01)),  # the checks cannot lower a nested alpha themselves
        ADMMConsensus(ADMMLogisticRegression()),
        ADMMConsensus(ADMMLasso(0.01, tol=1e-10), share_gram=False, n_blocks=2),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@BOTH_MODES
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (ADMMLasso(), 0),
        (ADMMElasticNet(), 0),
        (ADMMGroupLasso(groups=4), 0),
        (ADMMLogisticRegression(), 2),
        (ADMMLogisticRegression(), 3),
    ],
)
def test_the_gap_is_a_bound_at_any_tol(estimator, n_classes, polish, share_gram):
    X, y, split_indices = make_heterogeneous_sites(n_samples=150, n_classes=n_classes)
    weights = np.random.default_rng(0).uniform(size=len(y))
    estimator = clone(estimator).set_params(alpha=0.03, polish=polish)
    objective = Objective(estimator, X, y, weights)
    optimum = objective.optimum()
    for tol in (1e-2, 1e-6):
        model = fit_sites(
            estimator.set_params(tol=tol), X, y, split_indices, weights, share_gram=share_gram
        )
        value = objective(model.coef_, model.intercept_)
        assert model.converged_
        assert value - optimum <= model.dual_gap_ + 1e-8 * optimum
        assert model.dual_gap_ <= tol * value


@BOTH_MODES
@pytest.mark.parametrize("polish", [True, False])
def test_a_ridge_does_not_hide_an_error_in_the_intercepts(polish, share_gram):
    X, y = np.zeros((15, 1)), np.repeat([0, 1, 2], [1, 1, 13])
    estimator = ADMMLogisticRegression(l1_ratio=0, polish=polish)
    model = fit_sites(estimator, X, y, [2, 8, 12], share_gram=share_gram)
    assert_allclose(model.predict_proba(X)[0], np.bincount(y) / 15, rtol=1e-4)


@pytest.mark.parametrize(("alpha", "seed"), [(0.1, 2), (0.1, 6), (0.1, 7), (1e-3, 2), (1e-3, 6)])
def test_unpenalised_columns_that_separate_a_rare_class(alpha, seed):
    rng, y = np.random.default_rng(seed), np.repeat(range(4), [6, 1, 1, 7])
    X = rng.normal(size=(15, 25)) * (rng.random((15, 25)) < 0.3)
    estimator = ADMMLogisticRegression(
        alpha, l1_ratio=0.5, penalty_weights=np.sign(np.arange(25) // 2)
    )
    model, objective = fit_sites(estimator, X, y, [4, 9]), Objective(estimator, X, y)
    objective.assert_near(objective.optimum(), model.coef_, model.intercept_)
    assert model.n_rounds_ < 100


OPTIONS = [
    ADMMLasso(0.05, fit_intercept=False),
    ADMMLasso(0.05, fit_intercept=False, standardize=True),
    ADMMLasso(0.05, positive=True),
    ADMMLasso(0.05, penalty_weights={0: np.inf, 1: 0, 2: 5}),
    ADMMLasso(0.05, penalty_weights={1: 0}, polish=False),
    ADMMLasso(0.0),
    ADMMLasso(1e-9),
    ADMMLasso(1e3),
    ADMMLasso(0.05, rho=1e-6, polish=False),
    ADMMLasso(0.05, rho=1e6),
    ADMMElasticNet(0.05, standardize=True),
    ADMMElasticNet(0.05, l1_ratio=0.0),
    ADMMGroupLasso(0.2, groups=list("abcabcabcddd"), l1_ratio=0.3, standardize=True),
    ADMMGroupLasso(0.2, groups=4, group_weights=[0, np.inf, 1]),
    ADMMLogisticRegression(0.0),
    ADMMLogisticRegression(fit_intercept=False),
    ADMMLogisticRegression(l1_ratio=0.5, class_weight="balanced", standardize=True),
    ADMMLogisticRegression(0.03, groups=3, class_weight={0: 3.0}, penalty_weights={2: 0}),
]


@BOTH_MODES
@pytest.mark.parametrize("estimator", OPTIONS, ids=repr)
def test_every_option_matches_the_in_memory_fit(estimator, share_gram):
    X, y, split_indices = make_heterogeneous_sites(
        n_classes=2 * isinstance(estimator, ADMMLogisticRegression)
    )
    weights = np.arange(len(y)) % 4
    model = fit_sites(estimator, X, y, split_indices, weights, share_gram=share_gram)
    assert_same_model(model, clone(estimator).set_params(polish=True).fit(X, y, weights), 1e-4)


OVERLAPPING_GROUPS = [[0, 1, 2, 3, 4], [4, 5, 6, 7, 8], [8, 9, 10, 11, 0], [1, 5, 9]]


@BOTH_MODES
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (ADMMMultiTaskLasso(0.1, penalty_weights={1: 0}), 0),
        (ADMMGroupLasso(0.3, groups=OVERLAPPING_GROUPS, overlap="latent"), 0),
        (ADMMGroupLasso(0.0, groups=4), 0),
        (ADMMRegressor("auto", penalty=L2Penalty()), 0),
        (ADMMRegressor("auto", penalty=[GroupPenalty(3), L2Penalty()], bounds=(None, 0)), 0),
        (ADMMClassifier(penalty=[L1Penalty(), L2Penalty()], bounds=(0, None)), 2),
        (ADMMClassifier(0.03, penalty=GroupPenalty(OVERLAPPING_GROUPS, overlap="latent")), 3),
    ],
    ids=repr,
)
def test_any_model_with_separable_terms(estimator, n_classes, polish, share_gram):
    X, y, split_indices = make_heterogeneous_sites(n_classes=n_classes)
    y = y if n_classes else np.column_stack([X[:, 1] - y / 9, y])
    reference = clone(estimator).set_params(tol=1e-10).fit(X, y)
    estimator = clone(reference).set_params(polish=polish, warm_start=True)
    model = fit_sites(estimator, X, y, split_indices, share_gram=share_gram)
    assert model.alpha_ == pytest.approx(reference.alpha_, rel=1e-5)
    assert_same_model(model, reference, 1e-4)
    assert_array_equal(*(getattr(fit, "active_groups_", []) for fit in (model, reference)))
    assert_same_model(model.fit(X, y), reference, 1e-4)


@BOTH_MODES
def test_history_and_verbose_end_with_the_gap(share_gram, capsys):
    X, y, split_indices = make_heterogeneous_sites()
    model = fit_sites(ADMMLasso(0.05, verbose=1), X, y, split_indices, share_gram=share_gram)
    assert capsys.readouterr().out.endswith(f"gap {model.dual_gap_:.2e}  converged\n")
    assert len({len(values) for values in model.history_.values()}) == 1
    assert model.history_.dual_gap[-1] == model.dual_gap_
    assert np.isfinite(model.history_.dual_gap).all()
    assert model.history_.polished.any()


@BOTH_MODES
def test_multinomial_groups_with_text_labels_that_sites_lack(share_gram):
    X, y, split_indices = make_heterogeneous_sites(n_classes=4)
    X, y = X[np.argsort(y)], np.array(["a", "bb", "c", "dddd"])[np.sort(y)]
    estimator = ADMMLogisticRegression(0.05, groups=2, penalty_weights={0: 2.0, 4: 0})
    model, reference = (
        fit_sites(estimator, X, y, split_indices, share_gram=share_gram),
        estimator.fit(X, y),
    )
    assert_same_model(model, reference, 1e-4)
    assert_array_equal(model.classes_, reference.classes_)
    assert_array_equal(model.active_groups_, reference.active_groups_)


@BOTH_MODES
@pytest.mark.parametrize("split_indices", [[], [20], [0, 1, 1, 3, 39, 40], range(1, 40)], ids=len)
def test_chunking_does_not_change_the_fit(split_indices, share_gram):
    X, y = make_small_regression()
    model = fit_sites(
        ADMMLasso(0.1), X[np.argsort(y)], np.sort(y), split_indices, share_gram=share_gram
    )
    assert_allclose(model.coef_, (1.9168, -2.8729, 0, 0, 0.8842, 0), atol=6e-5)
    assert_array_equal(model.get_support(indices=True), [0, 1, 4])
    assert model.intercept_ == pytest.approx(4.9344, abs=6e-5)


@BOTH_MODES
def test_the_intercept_is_unpenalised(share_gram):
    X, y = make_small_regression()
    model = fit_sites(ADMMLasso(1e6), X, y, [7], share_gram=share_gram)
    assert model.intercept_ == pytest.approx(y.mean(), rel=1e-14)
    labels = np.arange(40) >= 4
    model = fit_sites(ADMMLogisticRegression(1e6), X, labels, [4], share_gram=share_gram)
    assert model.intercept_ == pytest.approx(np.log(9), rel=1e-12)


@BOTH_MODES
def test_separable_classes(share_gram):
    for alpha in (0.1, 1e-12):
        model = ADMMConsensus(ADMMLogisticRegression(alpha), share_gram=share_gram)
        model.fit([[-1.0], [1.0]], [0, 1])
        assert_allclose(model.coef_, np.log(1 / alpha - 1), rtol=1e-5 if share_gram else 1e-4)
    X, _ = make_small_regression()
    model.set_params(estimator__alpha=0.0).fit(X, X[:, 0] > 0.5)  # there is no optimum
    assert_allclose(model.predict_proba(X)[:, 1], X[:, 0] > 0.5, atol=1e-12)


@BOTH_MODES
@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_matrix])
def test_units_offsets_and_degenerate_columns(convert, share_gram):
    X, y = make_small_regression()
    X = np.column_stack([X, np.full(40, 0.1), np.zeros(40), np.arange(40) < 13])
    reference = ADMMLasso(0.1, standardize=True).fit(X, y)
    scales = np.geomspace(1e-4, 1e4, 9)
    estimator = ADMMLasso(1e-7, standardize=True)
    model = ADMMConsensus(estimator, share_gram=share_gram).fit(
        convert((X + 1e7) * scales), 1e-6 * y
    )
    assert_allclose(1e6 * model.coef_ * scales, reference.coef_, atol=1e-5)
    assert not model.coef_[6:8].any()
    constant = fit_sites(estimator, X, np.full(40, 0.1), [13, 30], share_gram=share_gram)
    assert (constant.intercept_, constant.coef_.any()) == (0.1, False)


@BOTH_MODES
def test_sites_in_different_formats_and_with_zero_weight(share_gram):
    X, y = make_small_regression()
    split_indices, weights = [1, 10, 20, 30], np.arange(40.0)
    converters = (
        np.asarray,
        sparse.coo_array,
        sparse.csc_matrix,
        np.asfortranarray,
        np.ndarray.tolist,
    )
    sites = [
        convert(site) for convert, site in zip(converters, np.split(X, split_indices), strict=True)
    ]
    model = ADMMConsensus(ADMMLasso(0.1), share_gram=share_gram, min_rows=1, n_jobs=2)
    model.fit(sites, np.split(y, split_indices), np.split(weights, split_indices))
    assert_allclose(model.coef_, (1.8897, -2.8916, 0, 0, 0.8971, 0), atol=6e-5)
    assert_allclose(np.concatenate(model.predict(sites)), model.predict(X))
    score = model.score(sites, np.split(y, split_indices), np.split(weights, split_indices))
    assert score == pytest.approx(model.estimator_.score(X, y, weights))


@BOTH_MODES
def test_several_targets_in_single_precision(share_gram):
    X, y = make_small_regression()
    X, Y = (X + 1000).astype(np.float32), np.column_stack([y, X[:, 2] - y])
    model = fit_sites(ADMMLasso(0.1), X, Y, [15], share_gram=share_gram)
    assert_same_model(model, ADMMLasso(0.1).fit(X, Y), 1e-3)


@pytest.mark.parametrize("estimator", [ADMMLasso(0.002), ADMMLogisticRegression(0.001)], ids=repr)
def test_wide_sparse_sites_need_no_square_matrix(estimator):
    rng = np.random.default_rng(0)
    X = sparse.random_array((400, 3000), density=0.02, format="csr", rng=rng)
    y = X @ rng.normal(size=3000) > 0
    with config_context(working_memory=20):
        with pytest.raises(MemoryError, match="share_gram=False"):
            ADMMConsensus(estimator, share_gram=True).fit(X, y)
        model = ADMMConsensus(estimator).fit(X, y)
    assert_same_model(model, estimator.fit(X, y), 1e-3)


@pytest.mark.parametrize("n_sites", [2, 8, 32])
@pytest.mark.parametrize(
    "estimator",
    [
        ADMMLasso(0.05),
        ADMMElasticNet(0.05),
        ADMMGroupLasso(0.1, groups=4),
        ADMMLogisticRegression(),
    ],
    ids=repr,
)
def test_at_most_fifty_rounds_of_vectors(estimator, n_sites):
    n_classes = 2 * isinstance(estimator, ADMMLogisticRegression)
    X, y, split_indices = make_heterogeneous_sites(n_sites, 2000, 80, n_classes)
    model = fit_sites(estimator, X, y, split_indices, share_gram=False)
    assert model.n_rounds_ <= 50
    assert_same_model(model, clone(estimator).fit(X, y), 1e-4)


@pytest.mark.parametrize("estimator", [ADMMLasso(0.05), ADMMLogisticRegression()], ids=repr)
def test_a_round_transfers_only_vectors(estimator, monkeypatch):
    sizes, run_round = [], LocalSites.run_round

    def record_sizes(sites, requests):
        responses = run_round(sites, requests)
        sizes.append(max(len(pickle.dumps(message)) for message in [*requests, *responses]))
        return responses

    monkeypatch.setattr(LocalSites, "run_round", record_sizes)
    X, y, split_indices = make_heterogeneous_sites(2, 2000, 200, n_classes=2)
    model = fit_sites(estimator, X, y, split_indices, share_gram=False)
    assert len(sizes) == model.n_rounds_ >= model.history_.round[-1]
    assert max(sizes) < 3 * 8 * 201 + 1000


@pytest.mark.parametrize("estimator", [ADMMLasso(0.05), ADMMLogisticRegression()], ids=repr)
def test_sites_can_be_spilled_between_rounds(estimator, monkeypatch):
    X, y, split_indices = make_heterogeneous_sites(n_classes=2)
    expected, run_round = (
        fit_sites(estimator, X, y, split_indices, share_gram=False),
        LocalSites.run_round,
    )

    def spill_sites(sites, requests):
        sites._states = pickle.loads(pickle.dumps(sites._states))
        return run_round(sites, requests)

    monkeypatch.setattr(LocalSites, "run_round", spill_sites)
    assert_same_model(fit_sites(estimator, X, y, split_indices, share_gram=False), expected, 1e-12)


def test_secants_reproduce_a_quadratic_and_discard_a_stale_pair():
    rng = np.random.default_rng(0)
    root, secants = rng.normal(size=(30, 10)), Secants()
    hessian, steps = root.T @ root, rng.normal(size=(4, 10))
    secants.add_pair(steps.sum(axis=0), rng.normal(size=10))
    for step in steps:
        secants.add_pair(step, step @ hessian)
    shift, factor, gains = secants.estimate_hessian(np.ones(10, bool), np.ones(10))
    estimate = shift * np.eye(10) + factor.T * gains @ factor
    assert_allclose(steps @ estimate, steps @ hessian)
    assert np.linalg.eigvalsh(estimate).min() > 0


@BOTH_MODES
def test_iteration_limits_and_warm_starts(share_gram):
    X, y, split_indices = make_heterogeneous_sites()
    with pytest.warns(ConvergenceWarning, match="ADMMConsensus did not converge") as caught:
        model = fit_sites(
            ADMMLasso(0.05, max_iter=2, polish=False), X, y, split_indices, share_gram=share_gram
        )
    assert (len(caught), model.converged_, model.n_iter_) == (1, False, 2)
    model.set_params(estimator=ADMMLasso(0.05, tol=0, max_iter=17))
    assert model.fit(X, y).n_iter_ == 17
    model.set_params(estimator=ADMMLasso(0.05, warm_start=True, polish=False))
    cold = clone(model).fit(X, y)
    assert model.fit(X, y).fit(X, y).n_iter_ < cold.n_iter_
    assert_same_model(model.fit(X[:, :5], y), ADMMLasso(0.05).fit(X[:, :5], y))


def test_grid_search_leaves_sites_out():
    (X, y, _), split_indices = make_heterogeneous_sites(), [50, 120, 200, 260]
    sites, targets = np.split(X, split_indices), np.split(y, split_indices)
    grid = {"estimator__alpha": [0.01, 100.0]}
    search = GridSearchCV(ADMMConsensus(ADMMLasso()), grid, cv=KFold(5)).fit(sites, targets)
    assert search.best_params_ == {"estimator__alpha": 0.01}
    first = (
        ADMMLasso(0.01)
        .fit(X[split_indices[0] :], y[split_indices[0] :])
        .score(sites[0], targets[0])
    )
    assert search.cv_results_["split0_test_score"][0] == pytest.approx(first)


@BOTH_MODES
@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [
        (ADMMLogisticRegression("auto"), 2),
        (ADMMLogisticRegression("auto", standardize=True, class_weight="balanced"), 3),
        (ADMMLogisticRegression("auto", l1_ratio=0, fit_intercept=False), 2),
        (ADMMLogisticRegression("auto", groups=3, penalty_weights={0: 0, 4: np.inf}), 3),
        (ADMMLogisticRegression("auto", l1_ratio=0.5, penalty_weights={0: 0, 8: 0}), 2),
        (ADMMLasso("auto", positive=True), 0),
        (ADMMGroupLasso("auto", groups=4, group_weights=[0, 1, 1]), 0),
    ],
    ids=repr,
)
def test_automatic_alpha_is_that_of_the_pooled_rows(estimator, n_classes, share_gram):
    X, y, split_indices = make_heterogeneous_sites(n_classes=n_classes)
    y, weights = y if n_classes else np.column_stack([X[:, 1] - y / 9, y]), np.arange(300) % 4
    model = fit_sites(estimator, X, y, split_indices, weights, share_gram=share_gram)
    reference = clone(estimator).fit(X, y, weights)
    assert model.alpha_ == pytest.approx(reference.alpha_, rel=1e-5)
    assert model.estimator_.alpha == "auto"
    assert_same_model(model, reference, 1e-3)


@BOTH_MODES
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rounding_error_is_not_standardised(fit_intercept, share_gram):
    X, y = np.tile([[0.3], [0.1 + 0.2]], (4, 1)), np.tile([0.0, 1.0], 4)
    estimator = ADMMLasso(0.01, standardize=True, fit_intercept=fit_intercept)
    model = ADMMConsensus(estimator, share_gram=share_gram, min_rows=1)
    expected = 0 if fit_intercept else (0.3 * 0.5 - 0.01) / 0.3**2
    for sites, targets in [
        ([X[:4], X[4:]], [y[:4], y[4:]]),
        ([X[::2], X[1::2]], [y[::2], y[1::2]]),  # the sites differ only from each other
        ([X[::2], X[1::2].astype(np.float32)], [y[::2], y[1::2]]),
    ]:
        assert_allclose(model.fit(sites, targets).coef_, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("X_offset", "y_offset", "dtype"),
    [(0, 0, np.float32), (0, 1.7e9 + 10, np.float64), (1e6, 0, np.float64)],
)
def test_results_are_float32_only_if_it_can_represent_them(X_offset, y_offset, dtype):
    X, y = make_small_regression()
    X = (X + X_offset * np.array([3, 2, 0, 0, 0, 0])).astype(np.float32)  # these cancel in X @ w
    y = y + y_offset
    model = fit_sites(ADMMLasso(0.01), X, y, [15])
    assert model.coef_.dtype == dtype
    expected = ADMMLasso(0.01).fit(X.astype(float), y).predict(X.astype(float))
    assert_allclose(model.predict(X), expected, rtol=0, atol=1e-3)


def test_metadata_routing_passes_sample_weight():
    X, y, _ = make_heterogeneous_sites()
    weights, model = np.arange(300) % 4 + 0.5, ADMMConsensus(ADMMLasso(0.1))
    expected = [
        ADMMLasso(0.1)
        .fit(X[train], y[train], weights[train])
        .score(X[test], y[test], weights[test])
        for train, test in KFold(3).split(X)
    ]
    with config_context(enable_metadata_routing=True):
        for data in [(X, y, weights), [np.split(part, 6) for part in (X, y, weights)]]:
            params = {"sample_weight": data[2]}
            assert_allclose(cross_val_score(model, *data[:2], cv=KFold(3), params=params), expected)
        pipeline = make_pipeline(model, clone(model)).fit(X, y, sample_weight=weights)
    assert_same_model(pipeline[0], ADMMLasso(0.1).fit(X, y, weights))


def test_column_names():
    X, y = make_small_regression()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = ADMMConsensus(ADMMLasso(0.1, penalty_weights={"a": np.inf}))
    for data in [(frame, y), ([frame[:9], frame[9:]], [y[:9], y[9:]])]:
        assert_array_equal(model.fit(*data).feature_names_in_, frame.columns)
        assert "a" not in model.get_feature_names_out()
    with pytest.raises(ValueError, match="Site 1 differs from site 0 in the column names"):
        model.fit([frame, frame.iloc[:, ::-1]], [y, y])
    assert not hasattr(model.set_params(estimator=ADMMLasso()).fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("labels", [[1, 2, 3, 4, 5, 6], [0, 1, 2, 3, 4, 5]])
def test_sites_must_order_integer_labels_alike(labels):
    X, y = make_small_regression()
    frame = pd.DataFrame(X, columns=labels)
    with pytest.raises(ValueError, match="Site 1 differs from site 0 in the column names"):
        ADMMConsensus(ADMMLasso()).fit([frame, frame.iloc[:, ::-1]], [y, y])


def test_labelled_parameters_follow_integer_labels():
    X, y = make_small_regression()
    frame = pd.DataFrame(X, columns=[15, 14, 13, 12, 11, 10])
    reference = ADMMLasso(0.1, penalty_weights=[1, np.inf, 1, 1, 1, 1]).fit(X, y)
    for penalty_weights in ({14: np.inf}, pd.Series({10: 1, 14: np.inf})):
        model = ADMMConsensus(ADMMLasso(0.1, penalty_weights=penalty_weights))
        assert_same_model(model.fit([frame[:9], frame[9:]], [y[:9], y[9:]]), reference)
        assert_same_model(model.fit(frame, y), reference)
        with pytest.raises(ValueError, match="same order"):
            model.predict([frame.iloc[:, ::-1]])


def test_sites_must_order_target_columns_alike():
    X, y = make_small_regression()
    Y = pd.DataFrame({"u": y, "v": -y})
    with pytest.raises(ValueError, match="in the column names of y"):
        ADMMConsensus(ADMMLasso()).fit([X, X], [Y, Y[["v", "u"]]])


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error", "accuracy", "roc_auc"])
def test_a_scorer_cannot_read_a_site_as_a_row(scoring):
    is_classification = scoring in ("accuracy", "roc_auc")
    X, y, _ = make_heterogeneous_sites(n_classes=2 * is_classification)
    X, y = (part[np.random.default_rng(0).permutation(300)] for part in (X, y))
    model = ADMMConsensus(ADMMLogisticRegression() if is_classification else ADMMLasso(0.1))
    data = np.split(X, 6), np.split(y, 6)
    with pytest.raises(ValueError, match=r"list of 2 sites.*np\.concatenate"):
        cross_val_score(model, *data, cv=KFold(3), scoring=scoring, error_score="raise")
    expected = cross_val_score(model.estimator, X, y, cv=KFold(3))
    assert_allclose(cross_val_score(model, *data, cv=KFold(3)), expected, atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_matrix, sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize(("constant", "rows"), [(0, [199]), (1, [0, 1]), (-0.07, [2, 130])])
def test_a_column_that_singles_out_rows_is_rejected(convert, constant, rows):
    X, y, _ = make_heterogeneous_sites(n_samples=400)
    X[200:, 4], X[200:, 5] = constant, 1  # a constant column singles out no row
    X[200:, 4][rows] = 1 - constant
    model, targets = ADMMConsensus(ADMMLasso(0.1)), np.split(y, 2)
    with pytest.raises(ValueError, match=f"In site 1: column 4 of X singles out {len(rows)} row"):
        model.fit([convert(X[:200]), convert(X[200:])], targets)
    reference = ADMMLasso(0.1).fit(X, y)
    assert_same_model(model.fit(convert(X), y), reference)  # one table is pooled already
    model.set_params(min_rows=len(rows)).fit([convert(X[:200]), convert(X[200:])], targets)
    assert_same_model(model, reference)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_disclosure_check_agrees_with_counting_values(convert):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(100):
        row_count, min_rows = rng.integers(20, 300), rng.integers(2, 6)
        column = np.full(row_count, rng.choice([0, 1, -0.3, 1.7e9]))
        rows = rng.choice(row_count, rng.integers(7), replace=False)
        column[rows] += rng.choice([np.ones(len(rows)), rng.normal(size=len(rows))])
        X = np.column_stack([rng.normal(size=row_count), column]).astype(rng.choice(["f4", "f8"]))
        weights = rng.lognormal(sigma=rng.choice([0, 2]), size=row_count)
        minority_count = row_count - np.unique_counts(X[:, 1]).counts.max()
        outcomes.add(discloses := 0 < minority_count < min_rows)
        model = ADMMConsensus(ADMMLasso(), min_rows=min_rows)
        with pytest.raises(ValueError, match="column 1 of X") if discloses else nullcontext():
            model.fit([convert(X)], [X[:, 0]], [weights])
    assert outcomes == {True, False}


def test_other_ways_to_single_out_a_row_are_rejected():
    X, y = make_small_regression()
    regressor, classifier = ADMMConsensus(ADMMLasso()), ADMMConsensus(ADMMLogisticRegression())
    index = np.arange(40)
    frame = pd.DataFrame({"age": X[:, 0], "rare": index < 3})
    regressor.fit([frame, frame], [y, y])
    for call, data, message in [
        (regressor.fit, ([frame, frame], [y, y], [None, index]), "column 'rare' of X .* 2 row"),
        (regressor.fit, ([X, X[:2]], [y, y[:2]]), "the size of the site .* 2 row"),
        (regressor.score, ([frame, frame[:1]], [y, y[:1]]), "the size of the site .* 1 row"),
        (regressor.fit, ([X, X], [y, 9.0 * (index == 7)]), "column 0 of y .* 1 row"),
        (classifier.fit, ([X, X], [index % 2, np.minimum(index, 1)]), "class 0 of y .* 1 row"),
    ]:
        with pytest.raises(ValueError, match=f"In site 1: {message}.*min_rows=3"):
            call(*data)


@pytest.mark.parametrize("second_dtype", ["T", "U", object])
def test_string_dtype_labels(second_dtype):
    X, y = make_small_regression()
    labels = np.where(y > 5, "high", "low").astype("T")
    data = np.split(X, 2), [labels[:20], np.array(labels[20:].tolist(), second_dtype)]
    reference = ADMMLogisticRegression().fit(X, labels)
    for arguments in (data, (X, labels)):
        model = ADMMConsensus(ADMMLogisticRegression()).fit(*arguments)
        assert_same_model(model, reference, 1e-4)
        assert model.predict(X).tolist() == reference.predict(X).tolist()
        assert model.score(*data) == pytest.approx(np.mean(reference.predict(X) == labels))


@pytest.mark.parametrize("config", [{"prefer": "processes"}, {"backend": "loky"}], ids=str)
def test_sites_run_in_threads_under_any_joblib_configuration(config):
    X, y = make_small_regression()
    with joblib.parallel_config(**config):
        model = ADMMConsensus(ADMMLasso(0.1), n_jobs=2).fit(np.split(X, 2), np.split(y, 2))
    assert_same_model(model, ADMMLasso(0.1).fit(X, y))


X_VALID, Y_VALID = make_small_regression()
X_NAN = np.where(np.arange(40)[:, None] == 3, np.nan, X_VALID)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([X_VALID, X_NAN], [Y_VALID, Y_VALID]), "In site 1: Input X contains NaN"),
        (
            ([X_VALID, X_NAN], [Y_VALID, Y_VALID], [Y_VALID**2, 0 * Y_VALID]),
            "In site 1: Input X contains NaN",
        ),
        (([X_VALID, X_VALID], [X_NAN[:, 0], Y_VALID]), "In site 0: y must hold finite"),
        (([X_VALID, X_VALID], [Y_VALID, Y_VALID[1:]]), "In site 1: X and y have inconsistent"),
        (([X_VALID, X_VALID[:0]], [Y_VALID, Y_VALID]), "In site 1: X has no rows"),
        (
            ([X_VALID, X_VALID], [Y_VALID, Y_VALID], [None, -(Y_VALID**2)]),
            "In site 1: sample_weight has negative",
        ),
        (
            ([X_VALID, X_VALID[:, 1:]], [Y_VALID, Y_VALID]),
            "Site 1 differs from site 0 in the number of col",
        ),
        (([X_VALID, X_VALID], np.tile(Y_VALID, 2)), "y must be a list of 2 arrays"),
        (
            ([X_VALID] * 2, [Y_VALID] * 2, [1, np.ma.masked_equal(0 * Y_VALID, 0)]),
            "has masked entries",
        ),
        (([X_VALID], [Y_VALID], [0 * Y_VALID]), "sample_weight is all zero"),
    ],
)
def test_invalid_data_names_the_site_and_leaves_the_model_unfitted(data, message):
    model = ADMMConsensus(ADMMLasso())
    with pytest.raises(ValueError, match=message):
        model.fit(*data)
    with pytest.raises(NotFittedError):
        model.predict(X_VALID)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ADMMConsensus("lasso"), "'estimator' parameter"),
        (ADMMConsensus(ADMMLasso(-1.0)), "'alpha' parameter"),
        (ADMMConsensus(ADMMLasso(), min_rows=0), "'min_rows' parameter"),
        (ADMMConsensus(ADMMLasso(), share_gram="yes"), "'share_gram' parameter"),
        (ADMMConsensus(ADMMGroupLasso(groups=[[0, 1, 2, 3], [3, 4, 5]])), "overlap"),
        (ADMMConsensus(ADMMQuantileRegressor()), "smooth losses.*has loss 'quantile'"),
        (ADMMConsensus(ADMMFusedLasso()), "only separable penalties.*differences"),
        (ADMMConsensus(ADMMClassifier(bounds=(-1, 1))), "only separable penalties.*bounds"),
        (ADMMConsensus(ADMMLogisticRegression(class_weight={False: 0})), "only one class"),
    ],
)
def test_invalid_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X_VALID, Y_VALID > 5)


def test_fits_pickles_and_predicts_without_dask():
    model = ADMMConsensus(ADMMLasso(0.1)).fit(X_VALID, Y_VALID)
    assert type(model.estimator_) is ADMMLasso
    pickled = pickle.dumps((model, X_VALID, Y_VALID), protocol=0)
    modules = {line.rpartition(b"c")[2] for line in pickled.splitlines() if b"cskadmm" in line}
    assert modules == {b"skadmm", b"skadmm.distributed"}
    script = """
import pickle, sys
sys.modules["dask"] = sys.modules["distributed"] = None
model, X, y = pickle.load(sys.stdin.buffer)
print(model.score(X, y), model.fit([X[:9], X[9:]], [y[:9], y[9:]]).score(X, y))
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled)
    assert_allclose(np.array(output.split(), float), [model.score(X_VALID, Y_VALID)] * 2)
