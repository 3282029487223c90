"""The lasso on tf-idf matrices. A case's name ends with alpha as a fraction of its top value."""

from functools import partial

import skadmm
from benchmarks import regression
from benchmarks.datasets import load, present, text
from benchmarks.race import Case


def build(dataset, layout, fraction):
    X, y = dataset()
    problem = regression.Regression(X.asformat(layout), y, fraction)
    peers = [
        regression.skglm_peer(problem),
        regression.celer_peer(problem),
        regression.sklearn_peer(problem),
        *regression.adelie_peers(problem),
    ]
    return Case(
        lambda: regression.fit(skadmm.ADMMLasso(problem.alpha), problem), peers, problem.objective
    )


def cases(name, dataset, *settings):
    return {
        f"{name} {layout}, {fraction}": partial(build, dataset, layout, fraction)
        for layout, fraction in settings
    }


CASES = {
    **cases("text 2000x10000", partial(text, 2_000, 10_000), ("csr", 0.1), ("csc", 0.01)),
    **cases(
        "text 20000x50000",
        partial(text, 20_000, 50_000),
        ("csr", 0.1),
        ("csc", 0.02),
        ("csr", 0.002),
    ),
    **cases("text 5000x200000", partial(text, 5_000, 200_000, 200), ("csc", 0.1), ("csr", 0.005)),
}


def data_cases(directory):
    found = {}
    for name, file in present(directory, "reuters21578_counts", "imdb5000_bigram_counts"):
        found |= cases(name, partial(load, file), ("csc", 0.05), ("csr", 0.01))
    return found
