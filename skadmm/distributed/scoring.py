"""Scores of the pooled rows, from sums over each block."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from skadmm.distributed.blocks import Block, convert_pydata_sparse
from skadmm.distributed.disclosure import check_row_count
from skadmm.distributed.reader import BlockReader, read_blocks
from skadmm.problems.consensus.scaling import Moments, Rows
from skadmm.problems.consensus.site import Sites
from skadmm.selection.path_scores import average_scores, finish_scores


def score_on_sites(
    sites: Sites, readers: Sequence[BlockReader], scoring: str | None, fits: Any
) -> np.ndarray:
    """Return the score of each alpha in ``fits.coefs`` and ``fits.intercepts``.

    `scoring` is a name that `average_scores` accepts, None for minus the loss, or "d2" for the
    fraction of a log-link model's deviance that is explained.
    """
    responses = read_blocks(sites, readers, partial(_average_block_scores, scoring, fits))
    block_averages, moments = zip(*responses.values(), strict=True)
    averages = np.average(block_averages, axis=0, weights=[part.weight for part in moments])
    _, means, variances = Moments.pool(moments)
    if scoring != "d2":
        return finish_scores(scoring, averages, variances)
    null = SimpleNamespace(coefs=0 * fits.coefs[:1], intercepts=np.log(means + 1e-300)[None])
    return finish_scores("r2", averages, -score_on_sites(sites, readers, None, null))


def _average_block_scores(
    scoring: str | None, fits: Any, reader: BlockReader, block: Block
) -> tuple[np.ndarray, Moments] | None:
    """Return the mean score terms of the reader's rows, and the weight and moments of their y."""
    if hasattr(reader.estimator, "coef_"):  # the columns must be those of the fit
        reader.estimator._check_features(convert_pydata_sparse(block[0]))
    estimator, (X, y, weights) = reader.validate_block(block)
    if (classes := reader.classes) is None:
        y = y.reshape(len(y), fits.coefs.shape[1])
    else:
        is_unseen = ~np.isin(y, classes)
        if is_unseen.any() and scoring != "accuracy":
            raise ValueError(f"y has the label {y[is_unseen][0]}, but the classes are {classes}.")
        y, estimator.classes_ = np.where(is_unseen, -1, reader.encode_labels(y)), classes
        if reader.class_factors is not None and scoring is None:
            weights = weights * reader.class_factors[y]
    X, y, weights = Rows(X, y, weights).drop_zero_weights()
    if not len(y):
        return None
    check_row_count(len(y), reader.min_rows)
    # Only R² and D² need the moments of y, so no other score discloses them.
    targets = y.reshape(len(y), -1) * float(scoring in ("r2", "d2"))
    moments = Moments.from_rows(Rows(targets, np.empty(len(y)), weights))
    term = estimator._get_loss_scoring() if scoring in (None, "d2") else scoring
    return average_scores(term, fits, X, y, weights), moments
