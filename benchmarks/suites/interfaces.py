"""Every estimator and function, through the calls and the containers that the other suites omit.

A name begins with the kind of call. Searches and pipelines compare time alone, with everyone at
their defaults. Where no library offers a call, the peer is the plain NumPy for it.
"""

from functools import partial

import cvxpy as cp
import numpy as np
import osqp
import skglm
import spams
from scipy import optimize, sparse
from skimage.restoration import denoise_tv_chambolle
from sklearn import decomposition, linear_model
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skadmm
from benchmarks import datasets, machine, regression
from benchmarks.datasets import grey_image, hide, low_rank, noisy, patches
from benchmarks.race import Case, Peer, decades
from benchmarks.regression import UNLIMITED
from benchmarks.suites import (
    coder,
    completion,
    group,
    images,
    lasso,
    logistic,
    multi_task,
    path,
    quantile,
    structured,
    trend,
)
from skadmm import functions, restoration

FORMS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32": np.float32,
    "DataFrame": lasso.data_frame,
    "CSR": sparse.csr_matrix,
    "CSC": sparse.csc_matrix,
}


def data(form, n_samples, n_features, n_classes=0, **options):
    """Return X in one of the `FORMS`, and y, from a seed that no other suite uses."""
    if form in ("CSR", "CSC"):
        X, y = datasets.text(n_samples, n_features, seed=1)
    else:
        options.setdefault("informative", min(n_features // 4, 40))
        X, y = datasets.gaussian(n_samples, n_features, seed=1, **options)
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
    return FORMS[form](X), y


def given(*arguments, **options):
    """Return `data` as the other suites take it: a function of nothing."""
    return partial(data, *arguments, **options)


def weights(count):
    return np.random.default_rng(1).lognormal(size=count)


def top_alpha(X, y):
    return regression.Regression(X, y, 1.0).alpha


def weighted_text(X, y, fraction):
    problem = regression.Regression(X, y, fraction, 0.7, weights(len(y)))
    model = skadmm.ADMMElasticNet(problem.alpha, l1_ratio=problem.l1_ratio)
    peers = [regression.sklearn_peer(problem), *regression.adelie_peers(problem)]
    return Case(partial(regression.fit, model, problem), peers, problem.objective)


def grouped(form, n_samples, n_features, size, fraction):
    X, y = data(form, n_samples, n_features, group_size=size)
    return group.build(X, y, np.arange(n_features) // size, fraction)


def tasks(form, n_samples, n_features, n_tasks):
    return multi_task.with_tasks(data(form, n_samples, n_features)[0], n_tasks, 20)


def signals(count, side, name="flower"):
    return patches(grey_image(name), count, (side, side), seed=2)


FITS = {
    "lasso, DataFrame 150x40": partial(lasso.build, given("DataFrame", 150, 40), 0.05),
    "lasso, DataFrame 250x4000": partial(lasso.build, given("DataFrame", 250, 4000), 0.1),
    "lasso, float32 30000x120": partial(
        lasso.build, given("F", 30_000, 120), 0.02, convert=np.float32
    ),
    "lasso, 200 targets F 600x150": partial(lasso.build, given("F", 600, 150, n_targets=200), 0.05),
    "lasso, 20 targets 150x2500": partial(lasso.build, given("C", 150, 2500, n_targets=20), 0.2),
    "elastic net, weighted F 3000x1200": partial(
        lasso.build, given("F", 3000, 1200), 0.02, l1_ratio=0.3, weighted=True
    ),
    "elastic net, weighted CSR 8000x30000": lambda: weighted_text(*data("CSR", 8000, 30_000), 0.03),
    "group, F 2500x900 by 3": partial(grouped, "F", 2500, 900, 3, 0.03),
    "group, CSC 3000x8000 by 4": partial(grouped, "CSC", 3000, 8000, 4, 0.1),
    "logistic, DataFrame 800x25": partial(logistic.build, given("DataFrame", 800, 25, 2), 0.02),
    "logistic, F 6000x700": partial(logistic.build, given("F", 6000, 700, 2), 0.03),
    "logistic, 4 classes CSR 1500x6000": partial(logistic.build, given("CSR", 1500, 6000, 4), 0.2),
    "multi-task, F 1500x600 by 40": partial(
        multi_task.build, partial(tasks, "F", 1500, 600, 40), 0.05
    ),
    "quantile, float32 3000x30": partial(quantile.build, given("float32", 3000, 30), 0.3, 0.02),
    "fused, F 120x360": partial(structured.fused, given("F", 120, 360), 0.05),
    "generalized, 900x120": partial(
        structured.generalized,
        partial(structured.runs, 900, 120),
        partial(structured.differences, 120, 2),
        0.1,
    ),
    "constrained, F 400x60": partial(structured.constrained, given("F", 400, 60), "simplex", 0),
}


def path_of_tasks(X, Y):
    X, Y = X - X.mean(axis=0), Y - Y.mean(axis=0)
    model = skadmm.ADMMMultiTaskLasso(fit_intercept=False)
    alphas = model.path(X, Y, alphas=1).alphas * np.geomspace(1, 0.01, 50)

    def by_sklearn(tol):
        return linear_model.lasso_path(X, Y, alphas=alphas, tol=tol, max_iter=UNLIMITED)[1]

    def objective(coefs):
        losses = np.sum((Y.T[..., None] - X @ coefs) ** 2, axis=(0, 1)) / (2 * len(Y))
        return losses + alphas * np.linalg.norm(coefs, axis=0).sum(axis=0)

    peer = Peer("sklearn", by_sklearn, decades(3, 10), killable=True)
    return Case(lambda: model.path(X, Y, alphas=alphas).coefs, [peer], objective)


PATHS = {
    "lasso, CSC 2500x12000": partial(path.build, given("CSC", 2500, 12_000), 0.03),
    "elastic net, weighted F 1200x350": lambda: path.build(
        given("F", 1200, 350), 0.001, skadmm.ADMMElasticNet, l1_ratio=0.5, weights=weights(1200)
    ),
    "group, 350x1500 by 6": lambda: path.build(
        given("C", 350, 1500, group_size=6),
        0.05,
        skadmm.ADMMGroupLasso,
        groups=np.arange(1500) // 6,
    ),
    "multi-task, 250x700 by 8": lambda: path_of_tasks(*tasks("C", 250, 700, 8)),
}


def fits(ours, reference, X, y=None, name="sklearn", **arguments):
    """Race two estimators' fits, with no regard to accuracy."""
    peer = Peer(name, partial(reference.fit, X, y, **arguments))
    return Case(partial(ours.fit, X, y, **arguments), [peer])


def lasso_cv(X, y, weighted=False, **options):
    models = skadmm.ADMMLassoCV(**options), linear_model.LassoCV(**options)
    return fits(*models, X, y, sample_weight=weights(len(y)) if weighted else None)


def elastic_net_cv(X, y, **options):
    return fits(skadmm.ADMMElasticNetCV(**options), linear_model.ElasticNetCV(**options), X, y)


def group_cv(X, y, size):
    """No peer has a search along a group path that runs, so skglm gets warm starts by hand."""
    ours = skadmm.ADMMGroupLassoCV(groups=size, alphas=30, eps=0.01)
    alphas, scale = ours.fit(X, y).alphas_, np.full(X.shape[1] // size, np.sqrt(size))

    def by_skglm():
        for test in np.array_split(np.arange(len(y)), 5):
            model = skglm.GroupLasso(size, weights=scale, warm_start=True)
            train = np.asfortranarray(np.delete(X, test, axis=0)), np.delete(y, test)
            for model.alpha in alphas:
                model.fit(*train).predict(X[test])

    warm_up = partial(skglm.GroupLasso(size, alphas[-1], weights=scale).fit, X, y)
    return Case(partial(ours.fit, X, y), [Peer("skglm", by_skglm, warm_up=warm_up)])


def make_l1_logistic(**options):
    return linear_model.LogisticRegression(l1_ratio=1, **options)


def compute_fold_alphas(alphas, y):
    """Return scikit-learn's alphas for a fold that trains on four fifths of the rows."""
    return 0.8 * len(y) * alphas


def logistic_cv(X, y, scoring):
    alphas = top_alpha(X, y) * np.geomspace(1, 0.01, 20)
    ours = skadmm.ADMMPathCV(skadmm.ADMMLogisticRegression(), alphas=alphas, scoring=scoring)
    reference = linear_model.LogisticRegressionCV(
        alphas=compute_fold_alphas(alphas, y), l1_ratios=[1], scoring=scoring
    )
    return fits(ours, reference, X, y)


def multi_task_cv(X, Y):
    ours = skadmm.ADMMPathCV(skadmm.ADMMMultiTaskLasso(), alphas=30, eps=0.01)
    return fits(ours, linear_model.MultiTaskLassoCV(alphas=30, eps=0.01), X, Y)


def quantile_cv(X, y):
    grid, scoring = {"alpha": np.geomspace(0.3, 0.003, 8)}, "neg_mean_absolute_error"
    ours = skadmm.ADMMPathCV(skadmm.ADMMQuantileRegressor(), alphas=grid["alpha"], scoring=scoring)
    return fits(ours, GridSearchCV(linear_model.QuantileRegressor(), grid, scoring=scoring), X, y)


SEARCHES = {
    "lasso, DataFrame 300x20": lambda: lasso_cv(*data("DataFrame", 300, 20)),
    "lasso, weighted F 40000x60": lambda: lasso_cv(*data("F", 40_000, 60), weighted=True),
    "lasso, float32 4000x350, n_jobs=2": lambda: lasso_cv(*data("float32", 4000, 350), n_jobs=2),
    "lasso, CSR 1200x5000": lambda: lasso_cv(*data("CSR", 1200, 5000), alphas=30, eps=0.03),
    "elastic net, 3 ratios 2500x150": lambda: elastic_net_cv(
        *data("C", 2500, 150), l1_ratio=[0.2, 0.6, 0.95]
    ),
    "group, 500x240 by 4": lambda: group_cv(*data("C", 500, 240, group_size=4), 4),
    "logistic accuracy, DataFrame 1500x80": lambda: logistic_cv(
        *data("DataFrame", 1500, 80, 2), "accuracy"
    ),
    "logistic log loss, CSR 1500x6000": lambda: logistic_cv(
        *data("CSR", 1500, 6000, 2), "neg_log_loss"
    ),
    "multi-task, 700x160 by 6": lambda: multi_task_cv(*tasks("C", 700, 160, 6)),
    "quantile, 400x15": lambda: quantile_cv(*data("C", 400, 15)),
}


def linear_method(method, X, y):
    """Race a method of two linear models that hold the same coefficients."""
    if y.dtype.kind == "i":
        ours = skadmm.ADMMLogisticRegression(0.2 * top_alpha(X, y == 0)).fit(X, y)
        reference = linear_model.LogisticRegression()
    else:
        ours, reference = skadmm.ADMMLasso(0.1 * top_alpha(X, y)).fit(X, y), linear_model.Lasso()
    vars(reference).update(
        {name: value for name, value in vars(ours).items() if name.endswith("_")}
    )
    if method == "transform":
        reference = SelectFromModel(reference, prefit=True).fit(X, y)
    arguments = (X, y) if method == "score" else (X,)
    ours, reference = (partial(getattr(model, method), *arguments) for model in (ours, reference))
    return same_answer(ours, Peer("sklearn", reference))


def same_answer(ours, peer):
    """Race two calls whose answers must agree: the objective is 1 + (relative distance)²."""
    expected = peer.run()

    def objective(answer):
        return 1 + np.sum(abs(answer - expected)) ** 2 / np.sum(abs(expected)) ** 2

    return Case(ours, [peer], objective)


def imputation(n_rows, n_columns):
    X = hide(low_rank((n_rows, n_columns), 8, 0.3, seed=1), 0.6)
    model = skadmm.ADMMMatrixCompletion(12.0, center=False).fit(X[:400])
    peer = Peer("NumPy", lambda: np.where(np.isnan(X), completion.estimate(model, X), X))
    return same_answer(partial(model.transform, X), peer)


def recommender(n_users, n_items):
    X = datasets.ratings(n_users, n_items, 40 * n_users, seed=1).tocsr()
    return skadmm.ADMMMatrixFactorization(random_state=0).fit(X[:1500]), X


def new_users(model, X):
    basis = np.column_stack([model.components_.T, np.ones(X.shape[1])])
    penalties = np.append(np.full(model.n_components, model.alpha_), model.bias_alpha)

    def by_numpy():
        misfit = np.where((stars := X.toarray()) > 0, stars, np.nan) - model.item_biases_
        return completion.ridge_rows(misfit - model.mean_, basis, penalties)[:, :-1]

    return same_answer(partial(model.transform, X), Peer("NumPy", by_numpy))


def all_entries(model, X):
    users, items = np.ogrid[: len(model.user_biases_), : X.shape[1]]

    def by_numpy():
        biases = model.mean_ + model.user_biases_[:, None] + model.item_biases_
        return model.user_factors_ @ model.components_ + biases

    return same_answer(partial(model.predict_entries, users, items), Peer("NumPy", by_numpy))


def learned_codes(X, n_atoms, alpha):
    model = skadmm.ADMMDictionaryLearning(n_atoms, alpha=alpha, random_state=0, tol=0, max_iter=5)
    atoms = model.fit(X[:1000]).components_

    def by_spams():
        return spams.lasso(X.T, atoms.T, lambda1=alpha, numThreads=machine.threads()).T.toarray()

    return same_answer(partial(model.transform, X), Peer("spams", by_spams))


METHODS = {
    "predict, lasso, 10 rows": lambda: linear_method("predict", *data("C", 10, 200)),
    "predict, lasso, 8000x1500": lambda: linear_method("predict", *data("C", 8000, 1500)),
    "predict, lasso, DataFrame 200x1000": lambda: linear_method(
        "predict", *data("DataFrame", 200, 1000)
    ),
    "predict, logistic, CSR 15000x40000": lambda: linear_method(
        "predict", *data("CSR", 15_000, 40_000, 2)
    ),
    "predict_proba, float32 60000x50": lambda: linear_method(
        "predict_proba", *data("float32", 60_000, 50, 2)
    ),
    "predict_proba, 5 classes F 20000x100": lambda: linear_method(
        "predict_proba", *data("F", 20_000, 100, 5)
    ),
    "score, lasso, 500x80": lambda: linear_method("score", *data("C", 500, 80)),
    "score, logistic, DataFrame 5000x60": lambda: linear_method(
        "score", *data("DataFrame", 5000, 60, 2)
    ),
    "transform, lasso, 5000x900": lambda: linear_method("transform", *data("C", 5000, 900)),
    "transform, coder, float32 4000x36x120": lambda: coder.build(
        np.float32(signals(4000, 6)), np.float32(signals(120, 6, "china")), 0.08
    ),
    "transform, dictionary, 6000x49x100": lambda: learned_codes(signals(6000, 7), 100, 0.1),
    "transform, completion, 8000x120": partial(imputation, 8000, 120),
    "transform, factorization, CSR 6000x700": lambda: new_users(*recommender(6000, 700)),
    "predict_entries, all of 1500x900": lambda: all_entries(*recommender(1500, 900)),
}


def selection_pipeline(X, y):
    alpha = 0.1 * top_alpha(X, y)
    selectors = skadmm.ADMMLasso(alpha), SelectFromModel(linear_model.Lasso(alpha))
    steps = [(StandardScaler(), selector, linear_model.Ridge()) for selector in selectors]
    return fits(*(make_pipeline(*s).set_output(transform="pandas") for s in steps), X, y)


def text_pipeline(X, y):
    alpha = 0.1 * top_alpha(X, y)
    models = skadmm.ADMMLogisticRegression(alpha), make_l1_logistic(alpha=alpha * len(y))
    return fits(*(make_pipeline(TfidfTransformer(), model) for model in models), X, y)


def grid_search(X, y, n_jobs):
    alphas = top_alpha(X, y) * np.geomspace(0.5, 0.02, 6)
    if y.dtype.kind == "i":
        ours = skadmm.ADMMLogisticRegression()
        reference = make_l1_logistic(), {"alpha": compute_fold_alphas(alphas, y)}
    else:
        ours, reference = skadmm.ADMMElasticNet(), (linear_model.ElasticNet(), {"alpha": alphas})
    search = partial(GridSearchCV, n_jobs=n_jobs, error_score="raise")
    return fits(search(ours, {"alpha": alphas}), search(*reference), X, y)


def online_dictionary(X, n_atoms):
    """One pass of `partial_fit`, in the same batches."""

    def learn(learner):
        model = learner(n_atoms, alpha=0.1, random_state=0)
        for batch in np.split(X, len(X) // 250):
            model.partial_fit(batch)

    peer = Peer("sklearn", partial(learn, decomposition.MiniBatchDictionaryLearning))
    return Case(partial(learn, skadmm.ADMMDictionaryLearning), [peer])


COMPOSITES = {
    "Pipeline, selector, DataFrame 3000x200": lambda: selection_pipeline(
        *data("DataFrame", 3000, 200)
    ),
    "Pipeline, logistic, CSR 6000x25000": lambda: text_pipeline(*data("CSR", 6000, 25_000, 2)),
    "GridSearchCV, logistic, 2500x120": lambda: grid_search(*data("C", 2500, 120, 2), 1),
    "GridSearchCV, logistic, 2500x120, n_jobs=2": lambda: grid_search(*data("C", 2500, 120, 2), 2),
    "GridSearchCV, elastic net, CSC 2000x7000, n_jobs=2": lambda: grid_search(
        *data("CSC", 2000, 7000), 2
    ),
    "partial_fit, dictionary, 1000x36x50": lambda: online_dictionary(signals(1000, 6), 50),
}


def split_lasso(X, y):
    weight = 0.05 * np.abs(y @ X).max()

    def by_sklearn(tol):
        return linear_model.Lasso(weight / len(y), fit_intercept=False, tol=tol).fit(X, y).coef_

    return Case(
        lambda: skadmm.solve(functions.LeastSquares(X, y), functions.L1(weight)).z,
        [Peer("sklearn", by_sklearn, decades(2, 8))],
        lambda w: np.sum((X @ w - y) ** 2) / 2 + weight * np.abs(w).sum(),
    )


def split_least_squares(X, y):
    """Non-negative least squares."""

    def ours():
        return skadmm.douglas_rachford(functions.LeastSquares(X, y), functions.Box(0, np.inf)).z

    peer = Peer("scipy", lambda: optimize.nnls(X, y)[0])
    return Case(ours, [peer], lambda w: np.sum((X @ w - y) ** 2))


def split_programme(size, n_rows):
    rng = np.random.default_rng(1)
    root, A = rng.normal(size=(size, size)), rng.normal(size=(n_rows, size))
    P, q, ones = root.T @ root, 30 * rng.normal(size=size), np.ones(n_rows)

    def by_osqp(tol):
        solver = osqp.OSQP()
        matrices = sparse.csc_matrix(np.triu(P)), q, sparse.csc_matrix(A)
        solver.setup(*matrices, -ones, ones, eps_abs=tol, eps_rel=tol, verbose=False)
        return solver.solve().x

    def objective(x):
        x = x / max(np.abs(A @ x).max(), 1)  # made feasible
        return x @ P @ x / 2 + q @ x

    return Case(
        lambda: skadmm.solve(functions.Quadratic(P, q), functions.Box(-1, 1), A=A, tol=1e-7).x,
        [Peer("osqp", by_osqp, decades(4, 9))],
        objective,
    )


def denoised_rows(shape, count, first_chambolle):
    X = noisy(patches(grey_image("china"), count, (1, *shape)[-2:]), 0.02)
    model = restoration.ADMMTVDenoiser(0.02, image_shape=shape).fit(X)

    def by_chambolle(n_iter):
        rows = X.reshape(-1, *shape)
        return np.array([denoise_tv_chambolle(row, 0.02, 0, n_iter) for row in rows])

    def objective(U):
        variation = sum(images.total_variation(np.atleast_2d(u)) for u in U.reshape(-1, *shape))
        return np.sum((U.reshape(X.shape) - X) ** 2) / 2 + 0.02 * variation

    peer = Peer("scikit-image", by_chambolle, images.counts(first_chambolle))
    return Case(partial(model.transform, X), [peer], objective, match_ours=True)


def inpainting(side, weight=0.03):
    image = noisy(grey_image("china")[150 : 150 + side, 200 : 200 + side], 0.03)
    missing = np.isnan(hide(image, 0.6))

    def by_cvxpy(tol):
        u = cp.Variable(image.shape)
        down = cp.vstack([cp.diff(u, axis=0), np.zeros((1, side))])
        across = cp.hstack([cp.diff(u, axis=1), np.zeros((side, 1))])
        steps = cp.vstack([down.flatten("C"), across.flatten("C")])
        cost = cp.sum_squares((u - image)[~missing]) / 2 + weight * cp.sum(cp.norm(steps, axis=0))
        cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, tol_gap_rel=tol, tol_feas=tol)
        return u.value

    return Case(
        partial(restoration.inpaint_tv, image, missing, weight),
        [Peer("cvxpy-clarabel", by_cvxpy, decades(4, 7))],
        lambda u: np.sum((u - image)[~missing] ** 2) / 2 + weight * images.total_variation(u),
        match_ours=True,
    )


def scan(side):
    """No peer solves this problem, so only the time is shown."""
    kspace, mask = datasets.undersampled(grey_image("flower")[100 : 100 + side, 200 : 200 + side])
    return Case(partial(restoration.reconstruct_mri, np.complex64(kspace), mask, 0.01), [])


FUNCTIONS = {
    "solve, lasso 300x800": lambda: split_lasso(*data("C", 300, 800)),
    "solve, quadratic programme 120, 200 rows": partial(split_programme, 120, 200),
    "douglas_rachford, NNLS 900x350": lambda: split_least_squares(*data("C", 900, 350)),
    "ADMMTVDenoiser, 40 signals of 200": partial(denoised_rows, (200,), 40, 200),
    "ADMMTVDenoiser, 20 images of 28x28": partial(denoised_rows, (28, 28), 20, 300),
    "inpaint_tv, 70x70": partial(inpainting, 70),
    "reconstruct_mri, complex64 160x160": partial(scan, 160),
    "trend_filter, 700, order 2": partial(trend.doppler, 700, 2, 3.0),
}

CASES = {
    prefix + name: build
    for prefix, cases in [
        ("fit, ", FITS),
        ("path, ", PATHS),
        ("CV, ", SEARCHES),
        ("", METHODS | COMPOSITES | FUNCTIONS),
    ]
    for name, build in cases.items()
}
