"""
One model from thirty sites
===========================

Thirty clinics each hold a few dozen to a few hundred patients, from populations that differ in
their means, spreads and rate of disease. None may send a row. By exchanging only vectors the
size of the coefficients, they reach the model that pooling their rows would have given, which
predicts better than what any clinic can fit alone.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit
from sklearn.metrics import log_loss

from skadmm import ADMMLogisticRegression
from skadmm.distributed import ADMMConsensus

rng = np.random.default_rng(0)
n_sites, n_features = 30, 40
effects = np.where(np.arange(n_features) < 10, 0.6 * rng.normal(size=n_features), 0.0)


def draw_patients(count, mean, spread):
    X = mean + spread * rng.normal(size=(count, n_features))
    return X, rng.random(count) < expit(X @ effects)


populations = [
    (0.5 * rng.normal(size=n_features), rng.lognormal(sigma=0.3, size=n_features))
    for _ in range(n_sites)
]
sizes = np.geomspace(40, 400, n_sites).astype(int)
X_sites, y_sites = zip(
    *map(draw_patients, sizes, *zip(*populations, strict=True), strict=True), strict=True
)
future_patients = [draw_patients(2000, *population) for population in populations]

# %%
# The consensus model is the pooled model. A site on its own has fewer rows, so it is given the
# stronger penalty that suits them.


def make_classifier(n_patients, **options):
    return ADMMLogisticRegression(alpha=0.4 / np.sqrt(n_patients), **options)


consensus = ADMMConsensus(make_classifier(sizes.sum()), share_gram=False).fit(X_sites, y_sites)
pooled = make_classifier(sizes.sum()).fit(np.vstack(X_sites), np.concatenate(y_sites))
local_models = [make_classifier(len(y)).fit(X, y) for X, y in zip(X_sites, y_sites, strict=True)]
print(f"{consensus.n_rounds_} rounds")
print(f"largest difference from pooling: {np.abs(consensus.coef_ - pooled.coef_).max():.0e}")

# %%
# By default a polish takes over from consensus ADMM after a few rounds. Without it, the
# residuals show the sites' copies of the coefficients coming to agree.

unpolished = ADMMConsensus(make_classifier(sizes.sum(), polish=False), share_gram=False)
history = unpolished.fit(X_sites, y_sites).history_

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for label, models, style in [
    ("the site alone", local_models, {"marker": "^", "color": "tab:orange"}),
    ("pooled rows", [pooled] * n_sites, {"s": 90, "facecolors": "none", "edgecolors": "black"}),
    ("consensus", [consensus] * n_sites, {"s": 20, "color": "tab:blue"}),
]:
    losses = [
        log_loss(y, model.predict_proba(X))
        for model, (X, y) in zip(models, future_patients, strict=True)
    ]
    print(f"mean log loss, {label}: {np.mean(losses):.4f}")
    left.scatter(sizes, losses, label=label, **style)
left.set(title="Error on each site's future patients", xlabel="patients at the site")
left.set(xscale="log", ylabel="log loss")
left.set_xticks([50, 100, 200, 400], ["50", "100", "200", "400"])
left.set_xticks([], minor=True)
left.legend()

right.semilogy(history.round, history.primal_residual, ".-", label="primal: the sites disagree")
right.semilogy(history.round, history.dual_residual, ".-", label="dual: the consensus moves")
right.axvline(consensus.n_rounds_, color="grey", linestyle=":", label="done, with the polish")
right.set(title="Residuals without the polish", xlabel="round", ylabel="relative residual")
right.legend()
plt.show()
