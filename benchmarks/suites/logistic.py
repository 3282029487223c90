"""Logistic regression. A case's name ends with alpha as a fraction of its top value."""

from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.preprocessing import scale

import skadmm
from benchmarks.classification import Classification, peers
from benchmarks.datasets import gaussian, load, present, text
from benchmarks.race import Case


def build(dataset, fraction, **options):
    X, y = dataset()
    problem = Classification(X, np.unique(y, return_inverse=True)[1], fraction, **options)
    return Case(
        lambda: problem.fit(
            skadmm.ADMMLogisticRegression(problem.alpha, l1_ratio=problem.l1_ratio)
        ),
        peers(problem),
        problem.objective,
        time_limit=3.0,
    )


def standardised(loader):
    X, y = loader(return_X_y=True)
    return scale(X), y


def dense(n_samples, n_features, correlation=0.5, n_classes=2):
    if n_classes == 2:
        X, y = gaussian(n_samples, n_features, correlation)
        return X, y > np.median(y)
    X, scores = gaussian(n_samples, n_features, correlation, informative=10, n_targets=n_classes)
    return X, scores.argmax(axis=1)


def documents(n_documents, n_terms, layout):
    X, y = text(n_documents, n_terms)
    return X.asformat(layout), y > np.median(y)


cancer, wine = partial(standardised, load_breast_cancer), partial(standardised, load_wine)

CASES = {
    "small breast cancer, 0.1": partial(build, cancer, 0.1),
    "small breast cancer, 0.01": partial(build, cancer, 0.01),
    "small 200x100, 0.05": partial(build, partial(dense, 200, 100), 0.05),
    "tall 50000x100, 0.01": partial(build, partial(dense, 50_000, 100), 0.01),
    "tall 10000x500, 0.1": partial(build, partial(dense, 10_000, 500), 0.1),
    "collinear 2000x500, 0.01": partial(build, partial(dense, 2_000, 500, 0.99), 0.01),
    "wide 200x5000, 0.1": partial(build, partial(dense, 200, 5_000), 0.1),
    "wide 500x10000, 0.02": partial(build, partial(dense, 500, 10_000), 0.02),
    "wide 500x10000 no intercept, 0.1": partial(
        build, partial(dense, 500, 10_000), 0.1, fit_intercept=False
    ),
    "elastic net 500x5000, 0.05": partial(build, partial(dense, 500, 5_000), 0.05, l1_ratio=0.5),
    "text 2000x10000 csr, 0.1": partial(build, partial(documents, 2_000, 10_000, "csr"), 0.1),
    "text 20000x50000 csc, 0.05": partial(build, partial(documents, 20_000, 50_000, "csc"), 0.05),
    "text 20000x50000 csr, 0.01": partial(build, partial(documents, 20_000, 50_000, "csr"), 0.01),
    "3 classes wine, 0.02": partial(build, wine, 0.02),
    "5 classes 2000x100, 0.05": partial(build, partial(dense, 2_000, 100, n_classes=5), 0.05),
}


def data_cases(directory):
    names = "spambase", "golub_leukemia", "reuters21578_counts", "imdb5000_counts"
    return {
        f"{name}, 0.02": partial(build, partial(load, file), 0.02)
        for name, file in present(directory, *names)
    }
