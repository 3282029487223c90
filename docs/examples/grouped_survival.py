"""
Survival with grouped features
==============================

A synthetic cohort has 20 pathways of 5 correlated genes each, and two of the pathways change the
hazard. A group penalty selects whole pathways, while age and treatment stay unpenalised.
Cross-validation chooses alpha by the held-out deviance.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skadmm import ADMMCoxRegression, ADMMPathCV
from skadmm.penalties import GroupPenalty, L1Penalty

rng = np.random.default_rng(0)
pathways = {f"pathway_{i}": [f"gene_{i}_{j}" for j in range(5)] for i in range(20)}
genes = [gene for members in pathways.values() for gene in members]
expression = rng.normal(size=(2000, 100)) + 0.5 * rng.normal(size=(2000, 20)).repeat(5, axis=1)
X = pd.DataFrame(expression, columns=genes)
X = X.assign(age=rng.normal(60, 10, 2000), treated=rng.integers(2, size=2000))
log_hazards = 0.03 * (X.age - 60) - 0.7 * X.treated + X[genes[:10]] @ rng.choice([-0.3, 0.3], 10)
event_months, follow_up_months = (
    36 * rng.exponential(np.exp(-log_hazards)),
    rng.uniform(12, 96, 2000),
)
months = np.ceil(np.minimum(event_months, follow_up_months))
y = np.column_stack([event_months <= follow_up_months, months])

for penalty in L1Penalty(columns=genes), GroupPenalty(pathways, columns=genes):
    search = ADMMPathCV(ADMMCoxRegression(penalty=penalty), alphas=15, eps=0.1, rule="1se")
    search.fit(X[:400], y[:400])
    print(f"{type(penalty).__name__}: held-out concordance {search.score(X[400:], y[400:]):.3f}")
print("Selected:", *search.active_groups_)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.bar(range(100), search.coef_[:100])
left.set(xlabel="gene", ylabel="log hazard ratio")
patients = pd.DataFrame(0.0, ["untreated", "treated"], X.columns).assign(age=60, treated=[0, 1])
times = np.arange(73)
right.step(times, search.predict_survival(patients, times).T, where="post", label=patients.index)
right.set(xlabel="months", ylabel="survival at age 60", ylim=(0, 1))
right.legend()
plt.show()
