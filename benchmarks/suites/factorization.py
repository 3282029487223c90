"""Ratings: the time to reach skadmm's root mean squared error on a held-out fifth.

scikit-surprise's SVD runs at its defaults, which are tuned for ratings, and with its data already
in its own format. The cases with no peer show how the time grows with the number of ratings.
"""

from functools import partial

import numpy as np
import pandas as pd
import surprise
from scipy import sparse

import skadmm
from benchmarks.datasets import present, ratings
from benchmarks.race import Case, Peer

ACCURACY = 0.0


def build(stars, *, with_peer=True):
    is_test = np.random.default_rng(0).random(stars.nnz) < 0.2
    (users, items, values), (test_users, test_items, test_values) = (
        (stars.row[part], stars.col[part], stars.data[part]) for part in (~is_test, is_test)
    )
    train = sparse.csr_array((values, (users, items)), stars.shape)

    def error(model):
        if isinstance(model, surprise.SVD):
            predictions = [
                model.predict(*pair).est for pair in zip(test_users, test_items, strict=True)
            ]
        else:
            predictions = model.predict_entries(test_users, test_items)
        return np.sqrt(np.mean((predictions - test_values) ** 2))

    peers = []
    if with_peer:
        table = pd.DataFrame({"user": users, "item": items, "rating": values})
        reader = surprise.Reader(rating_scale=(values.min(), values.max()))
        trainset = surprise.Dataset.load_from_df(table, reader).build_full_trainset()
        peers.append(Peer("surprise", lambda: surprise.SVD(random_state=0).fit(trainset)))
    ours = skadmm.ADMMMatrixFactorization(random_state=0)
    return Case(partial(ours.fit, train), peers, error, match_ours=True)


def generated(n_train, **options):
    """Give each user 100 ratings, once repeated pairs are dropped and a fifth is held out."""
    return build(ratings(n_train // 100, n_train // 200, int(1.3 * n_train)), **options)


def from_file(file):
    with np.load(file) as arrays:
        parts = arrays["data"].astype(float), arrays["indices"], arrays["indptr"]
        return build(sparse.csc_array(parts, tuple(arrays["shape"])).tocoo())


CASES = {
    "100,000 generated": partial(generated, 100_000),
    "1,000,000 generated": partial(generated, 1_000_000, with_peer=False),
    "10,000,000 generated": partial(generated, 10_000_000, with_peer=False),
}


def data_cases(directory):
    return {name: partial(from_file, file) for name, file in present(directory, "movielens_small")}
