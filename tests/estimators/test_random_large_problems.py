"""Seeded problems large enough for the routes that depend on size, checked by duality."""

import numpy as np
import pytest
from random_problems import (
    choose_option,
    create_generator,
    draw_log_uniform,
    get_seeds,
    warnings_as_errors,
)
from random_problems.duality import LogLoss, Penalty, Problem, SquaredLoss
from reference import make_correlated
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone

import skadmm

pytestmark = warnings_as_errors

SHAPES = {"tall": (4000, 400), "square": (600, 600), "wide": (300, 3000), "text": (1500, 6000)}
DEFECTS = (
    "none",
    "ill-conditioned",
    "large means",
    "uneven scales",
    "extreme units",
    "near copies",
    "outliers",
)


def draw_word_counts(rng, n_documents, n_words):
    frequencies = 1 / np.arange(10, n_words + 10)
    words = rng.choice(n_words, (n_documents, 40), p=frequencies / frequencies.sum()).ravel()
    documents = np.arange(n_documents).repeat(40)
    values = rng.uniform(0.05, 0.25, len(words))
    return sparse.csr_array((values, (documents, words)), (n_documents, n_words))


def draw_features(rng, shape, defect):
    n, p = SHAPES[shape]
    is_text = shape == "text"
    if is_text:
        X = draw_word_counts(rng, n, p)
    else:
        correlation = (
            choose_option(rng, 0.99, 0.9999)
            if defect == "ill-conditioned"
            else choose_option(rng, 0, 0.6)
        )
        X = make_correlated(n, p, correlation, seed=rng)[0]
    if defect == "ill-conditioned" and is_text:  # words that come in phrases
        X = X + X[:, np.roll(np.arange(p), 1)]
    elif defect == "large means" and is_text:
        X = sparse.hstack([100 + 0.1 * rng.normal(size=(n, 3)), X[:, 3:]], format="csr")
    elif defect == "large means":
        X += draw_log_uniform(rng, 10, 1e7) * rng.random(p)
    elif defect == "uneven scales":
        X = X @ sparse.diags_array(draw_log_uniform(rng, 1e-2, 1e2, p))
    elif defect == "extreme units":  # whose squares are beyond float32
        X = X @ sparse.diags_array(
            rng.choice([1e-20, 1, 1e20], choose_option(rng, 1, p)) * np.ones(p)
        )
    elif defect == "outliers":  # in the first rows, which a sample would take for typical
        X = (
            sparse.diags_array(
                np.where(np.arange(n) < choose_option(rng, 1, 20), choose_option(rng, 30, 1e4), 1.0)
            )
            @ X
        )
    elif defect == "near copies":
        X = X[:, np.arange(p) % (p - p // 10)] + choose_option(rng, 0, 1e-7, 1e-4) * X
    X = X.astype(choose_option(rng, np.float64, np.float64, np.float32))
    return (
        X.asformat(choose_option(rng, "csr", "csc"))
        if is_text
        else np.asarray(X, order=choose_option(rng, *"CF"))
    )


def draw_scores(rng, X, n_outputs):
    """Return noisy linear functions of a few or of many columns, with unit variance."""
    is_used = rng.random((X.shape[1], 1)) < choose_option(rng, 0.02, 0.1, 0.5)
    scores = X @ (is_used * rng.normal(size=(X.shape[1], n_outputs)))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return scores + choose_option(rng, 0.01, 0.3, 1) * rng.normal(size=scores.shape)


def draw_lasso(rng, p):
    weights, positive = choose_option(rng, None, None, rng.uniform(0.3, 3, p)), rng.random() < 0.15
    penalty = Penalty(np.arange(p), 1.0 if weights is None else weights, positive=positive)
    return skadmm.ADMMLasso(penalty_weights=weights, positive=positive), penalty, 1


def draw_elastic_net(rng, p):
    ratio = choose_option(rng, 0.1, 0.5, 0.95)
    return skadmm.ADMMElasticNet(l1_ratio=ratio), Penalty(np.arange(p), ratio, ridge=1 - ratio), 1


def draw_groups(rng, p):
    groups, ratio = np.arange(p) // choose_option(rng, 3, 10, 40), choose_option(rng, 0, 0, 0.5)
    groups = choose_option(rng, groups, rng.permutation(groups))
    penalty = Penalty(groups, ratio, (1 - ratio) * np.sqrt(np.bincount(groups)))
    return {"groups": groups, "l1_ratio": ratio}, penalty


def draw_group_lasso(rng, p):
    options, penalty = draw_groups(rng, p)
    return skadmm.ADMMGroupLasso(**options), penalty, 1


def draw_multi_task(rng, p):
    return (
        skadmm.ADMMMultiTaskLasso(),
        Penalty(np.arange(p), strengths=1.0),
        choose_option(rng, 2, 5),
    )


def draw_logistic(rng, p):
    ratio = choose_option(rng, 1, 1, 0.5)
    plain = {"l1_ratio": ratio}, Penalty(np.arange(p), ratio, ridge=1 - ratio)
    options, penalty = choose_option(rng, plain, plain, draw_groups(rng, p))
    return skadmm.ADMMLogisticRegression(**options), penalty, choose_option(rng, 2, 2, 3)


MODELS = {
    "lasso": draw_lasso,
    "elastic_net": draw_elastic_net,
    "group_lasso": draw_group_lasso,
    "multi_task": draw_multi_task,
    "logistic": draw_logistic,
}


def assert_certified(problem, alpha, solution, precise_solution):
    """Require a gap within `tol`. Short of that, let a more precise fit supply the dual point."""
    value = problem.compute_objective(alpha, *solution)
    required_bound = value * (1 - 1.001e-6) - problem.compute_rounding_bound(*solution)
    if problem.compute_lower_bound(alpha, *solution) < required_bound:
        bound = problem.compute_lower_bound(alpha, *precise_solution())
        assert bound >= required_bound, f"the relative gap is {1 - bound / value:.2e}"


def clone_with_low_tol(model):
    return clone(model).set_params(tol=1e-10, polish=True)


@pytest.mark.parametrize("seed", get_seeds(4))
@pytest.mark.parametrize("name", MODELS)
def test_linear_model(name, seed):
    rng = create_generator(name, seed)
    X = draw_features(rng, list(SHAPES)[seed % len(SHAPES)], choose_option(rng, *DEFECTS))
    n, p = X.shape
    model, penalty, n_outputs = MODELS[name](rng, p)
    scores = draw_scores(rng, X, n_outputs)
    weights = choose_option(rng, None, None, rng.exponential(size=n) * (rng.random(n) < 0.9))
    normalized_weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    if name == "logistic":
        y = scores.argmax(axis=1)
        loss = LogLoss(y, normalized_weights)
    else:
        y = (scores.squeeze() + choose_option(rng, 0, 3, 1000)) * draw_log_uniform(rng, 1e-3, 1e3)
        loss = SquaredLoss(y, normalized_weights)
    scaling = {"fit_intercept": rng.random() < 0.85, "standardize": rng.random() < 0.25}
    problem = Problem(X, loss, penalty, **scaling)
    model.set_params(**scaling, polish=rng.random() < 0.85, warm_start=True)
    alphas = problem.compute_alpha_max() * choose_option(
        rng, 0.1, 0.03, 0.01, 0.003
    ) ** np.linspace(0.2, 1, 5)

    def check_solution(alpha, *solution):
        def precise_solution():
            precise = (
                clone_with_low_tol(model).set_params(alpha=alpha).fit(X.astype(float), y, weights)
            )
            return precise.coef_, precise.intercept_

        assert_certified(problem, alpha, solution, precise_solution)

    # Little working memory, in MiB, forces the matrix-free solver where a model has one.
    has_low_memory = name in ("lasso", "elastic_net") and rng.random() < 0.2
    with config_context(working_memory=1 if has_low_memory else None):
        if rng.random() < 0.25:
            path = model.path(X, y, alphas=alphas, sample_weight=weights)
            for index, alpha in enumerate(alphas):
                check_solution(alpha, path.coefs[..., index], path.intercepts[..., index])
        else:
            for alpha in alphas[[-1, -2]]:  # cold, and then warm
                assert model.set_params(alpha=alpha).fit(X, y, weights).converged_
                check_solution(alpha, model.coef_, model.intercept_)


@pytest.mark.parametrize("seed", get_seeds(3))
def test_sparse_coder(seed):
    rng = np.random.default_rng(seed)
    n_atoms, n_features = [(256, 64), (100, 300), (1000, 100), (300, 300)][seed % 4]
    atoms = make_correlated(n_features, n_atoms, choose_option(rng, 0, 0.6, 0.99), seed=rng)[0].T
    atoms += choose_option(rng, 0, 0, 3)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    atoms *= choose_option(rng, 1, 1, draw_log_uniform(rng, 0.1, 10, (n_atoms, 1)))
    codes = rng.normal(size=(300, n_atoms)) * (rng.random((300, n_atoms)) < 8 / n_atoms)
    signals = (codes @ atoms + 0.03 * rng.normal(size=(300, n_features))) * draw_log_uniform(
        rng, 1, 1e3
    )
    dtype = choose_option(rng, np.float64, np.float64, np.float32)
    atoms, signals = atoms.astype(dtype), signals.astype(dtype)
    alpha = float(np.median(abs(signals @ atoms.T).max(axis=1))) * choose_option(
        rng, 0.3, 0.1, 0.02
    )
    coder = skadmm.ADMMSparseCoder(
        atoms, alpha=alpha, positive=rng.random() < 0.25, polish=rng.random() < 0.85
    )
    result = coder.encode(signals)
    assert result.converged.all()

    precise = clone_with_low_tol(coder).set_params(dictionary=atoms.astype(float))
    penalty = Penalty(np.arange(n_atoms), 1.0, positive=coder.positive)
    for row in rng.choice(len(signals), 40, replace=False):
        signal = signals[[row]].astype(float)
        problem = Problem(atoms.T, SquaredLoss(signal.T, np.ones(n_features)), penalty)
        solution = result.codes[row], 0
        assert_certified(problem, alpha, solution, lambda x=signal: (precise.transform(x), 0))
