"""
A classifier with shape constraints
===================================

Each level of a one-hot encoding gets its own coefficient, so rare levels are noisy. Here the risk
is known to rise with the band of a debt ratio, and to be constant over runs of adjacent hours.
A monotone constraint and a fused penalty state both facts, and an L1 penalty drops the noise.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss

from skadmm import ADMMClassifier, ADMMPathCV
from skadmm.constraints import MonotoneConstraint
from skadmm.penalties import FusedPenalty, L1Penalty, L2Penalty

rng = np.random.default_rng(0)
sizes = {"band": 12, "hour": 24, "noise": 20}
bands, hours, noise = ([f"{name}_{i}" for i in range(size)] for name, size in sizes.items())
truth = np.concatenate([np.linspace(-1.5, 1.5, 12), np.repeat([1, -1, 0], 8), np.zeros(20)])
encodings = [np.eye(size)[rng.integers(size, size=5000)] for size in (12, 24)]
X = pd.DataFrame(
    np.hstack([*encodings, rng.normal(size=(5000, 20))]), columns=bands + hours + noise
)
y = rng.random(5000) < expit(X @ truth)

structured = ADMMClassifier(
    penalty={
        "smooth": FusedPenalty(columns=hours),
        "sparse": L1Penalty(columns=noise, strength=5),
        "ridge": L2Penalty(columns=bands + hours, strength=0.05),
    },
    constraints=MonotoneConstraint(bands),
)
_, axes = plt.subplots(1, 2, sharey=True, layout="constrained")
curves = {"truth": truth}
for name, model in {"L1 only": ADMMClassifier(), "structured": structured}.items():
    search = ADMMPathCV(model, alphas=np.geomspace(0.05, 0.001, 10)).fit(X[:500], y[:500])
    print(f"{name}: held-out log loss {log_loss(y[500:], search.predict_proba(X[500:])):.3f}")
    curves[name] = search.coef_[0]
for ax, label, columns in zip(axes, ("band", "hour"), (bands, hours), strict=True):
    for name, coef in curves.items():
        ax.plot(pd.Series(coef, X.columns)[columns].to_numpy(), drawstyle="steps-mid", label=name)
    ax.set_xlabel(label)
axes[0].set_ylabel("coefficient")
axes[0].legend()
plt.show()
