"""Survival targets, and the statistics that are computed from their sorted risk sets."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skadmm._jit import kernel
from skadmm.estimators.validation import check_targets, require_targets
from skadmm.losses.cox import CoxLoss, RiskSets, sort_risk_sets

DEVIANCE_SCORES = {"neg_efron_deviance": "efron", "neg_breslow_deviance": "breslow"}


def check_survival_targets(estimator: Any, y: Any, n_samples: int) -> np.ndarray:
    """Return a float64 array with the columns (event, time)."""
    require_targets(estimator, y)
    if isinstance(y, np.ndarray) and y.dtype.names:
        y = np.column_stack([y[name] for name in y.dtype.names])
    y = check_targets(estimator, y, n_samples)
    if y.shape[1:] != (2,):
        raise ValueError(
            f"y must have two columns or fields, the event indicator and then the time; got shape "
            f"{y.shape}. Pass np.column_stack([event, time])."
        )
    if (is_invalid := (y[:, 0] != 0) & (y[:, 0] != 1)).any():
        raise ValueError(
            "The first column of y must be 1 for an event and 0 for a censored row; got "
            f"{y[is_invalid.argmax(), 0]:g} in row {is_invalid.argmax()}. Put the time second."
        )
    return y


def estimate_baseline(
    risk_sets: RiskSets, times: np.ndarray, predictor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending event times, and the log of Breslow's cumulative hazard at each."""
    order, starts, weights, term_weights, _ = risk_sets
    log_risks = np.logaddexp.accumulate(predictor[order] + np.log(weights))
    blocks = np.flatnonzero(term_weights[starts[:-1]])[::-1]
    last_rows = starts[blocks + 1] - 1
    log_hazards = np.log(term_weights[last_rows] * np.diff(starts)[blocks]) - log_risks[last_rows]
    return times[order[last_rows]], np.logaddexp.accumulate(log_hazards)


def score_deviances(
    coefs: np.ndarray, X: Any, y: np.ndarray, weights: np.ndarray, ties: str
) -> np.ndarray:
    """Return minus the mean deviance of each row of `coefs`; NaN if no pair is comparable."""
    loss = CoxLoss(sort_risk_sets(y, weights, ties), weights)
    if not loss.expand(np.zeros((1, len(y)))).value:
        return np.full(len(coefs), np.nan)
    support = np.flatnonzero(coefs.any(axis=0))
    columns = X[:, support]
    return np.array([-2 * loss.expand((columns @ coef)[None]).value for coef in coefs[:, support]])


def compute_concordance(risk_sets: RiskSets, predictor: np.ndarray) -> float:
    """Return Harrell's concordance index; 0.5, with a warning, if no pair is comparable."""
    order, starts, weights, term_weights, _ = risk_sets
    values, ranks = np.unique(predictor[order], return_inverse=True)
    tree = np.zeros(len(values) + 1)
    concordant, comparable = _count_pairs(starts, weights, term_weights, ranks, tree)
    if comparable:
        return concordant / comparable
    warnings.warn(
        "The concordance is undefined, because no row of y outlives an event. Returning 0.5.",
        UndefinedMetricWarning,
        stacklevel=3,
    )
    return 0.5


@kernel
def _count_pairs(
    starts: np.ndarray, weights: np.ndarray, term_weights: np.ndarray, ranks: np.ndarray,
    tree: np.ndarray,
) -> tuple[float, float]:  # fmt: skip
    """Compare each event with its block's prefix, whose weights by rank are a Fenwick `tree`."""
    concordant = comparable = prefix_weight = 0.0
    for block in range(len(starts) - 1):
        rows = range(starts[block], starts[block + 1])
        for i in rows:
            if term_weights[i]:
                comparable += weights[i] * prefix_weight
                for node in (ranks[i], ranks[i] + 1):  # the mean of < and ≤ halves the ties
                    while node:
                        concordant += weights[i] * tree[node] / 2
                        node &= node - 1
        for i in rows:
            prefix_weight, node = prefix_weight + weights[i], ranks[i] + 1
            while node < len(tree):
                tree[node] += weights[i]
                node += node & -node
    return concordant, comparable
