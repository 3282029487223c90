"""
Claim counts with exposure and monotone age bands
=================================================

Synthetic motor policies are observed for up to a year, and their claim frequency falls with the
driver's age. The logarithm of the exposure is an offset. A constraint keeps the age relativities
decreasing, a fused penalty merges bands that do not differ, and L1 selects the other factors.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skadmm import ADMMPathCV, ADMMRegressor
from skadmm.constraints import MonotoneConstraint, SumConstraint
from skadmm.penalties import FusedPenalty, L1Penalty

rng = np.random.default_rng(0)
policy_count, ages = 20_000, np.arange(20, 80, 5)
bands = [f"age_{age}" for age in ages]
factors = ["urban", "sports_car", "garage", "diesel", "leased", "red"]
age_effects = np.exp(-(ages - 20) / 10)

band_indices, exposure = (
    rng.integers(len(ages), size=policy_count),
    rng.uniform(0.1, 1, policy_count),
)
X = pd.DataFrame(np.eye(len(ages))[band_indices], columns=bands)
X[factors] = rng.binomial(1, 0.3, (policy_count, len(factors)))
X["log_exposure"] = np.log(exposure)
frequency = 0.08 * np.exp(age_effects[band_indices] + 0.4 * X["urban"] + 0.6 * X["sports_car"])
claims = rng.poisson(exposure * frequency)

model = ADMMRegressor(
    loss="poisson",
    offset_column="log_exposure",
    penalty=[FusedPenalty(columns=bands), L1Penalty(columns=factors)],
    # The sum separates the level of the bands from the intercept.
    constraints=[MonotoneConstraint(bands, increasing=False), SumConstraint(0, 0, bands)],
)
search = ADMMPathCV(model, alphas=15).fit(X, claims)
relativities = pd.Series(np.exp(search.coef_), X.columns)
print(relativities[factors].round(2).to_string())
print(f"Predicted claims: {search.predict(X).sum():.0f}; observed: {claims.sum()}")

observed = np.log(np.bincount(band_indices, claims) / np.bincount(band_indices, exposure))
plt.plot(ages, np.exp(observed - observed.mean()), "o", label="observed")
plt.plot(ages, np.exp(age_effects - age_effects.mean()), ":", label="true")
plt.step(ages, relativities[bands], where="mid", label="fitted")
plt.xlabel("Age band")
plt.ylabel("Relative claim frequency")
plt.legend()
plt.show()
