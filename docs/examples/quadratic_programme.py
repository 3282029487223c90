"""
A quadratic programme with inequality constraints
=================================================

The least risky portfolio that reaches a given return, with no short sales, at most 10% in one
asset and at most 30% in one sector. All the constraints are rows of ``lower ≤ Ax ≤ upper``.
Each point on the frontier starts from the one before.
"""

import matplotlib.pyplot as plt
import numpy as np

from skadmm import solve
from skadmm.functions import Box, Quadratic

rng = np.random.default_rng(0)
n_assets, n_sectors = 60, 5
sectors = np.eye(n_sectors).repeat(n_assets // n_sectors, axis=1)
exposures = 0.1 * sectors * rng.uniform(0.5, 2, n_assets)
covariance = exposures.T @ exposures + np.diag(rng.uniform(0.1, 0.3, n_assets) ** 2)
returns = 0.3 * np.sqrt(covariance.diagonal()) + 0.01 * rng.standard_normal(n_assets)

# The row of returns is in percent, which gives it about the length of the others.
A = np.vstack([np.eye(n_assets), sectors, np.ones(n_assets), 100 * returns])
upper = np.r_[np.full(n_assets, 0.1), np.full(n_sectors, 0.3), 1, np.inf]

targets, risks, portfolios, result = np.linspace(6.5, 9.5, 13), [], [], None
for target in targets:
    lower = np.r_[np.zeros(n_assets + n_sectors), 1, target]
    result = solve(Quadratic(covariance), Box(lower, upper), A=A, warm_start=result)
    portfolios.append(result.z[:n_assets])  # z = Ax, and z keeps its bounds exactly
    risks.append(100 * np.sqrt(2 * result.objective))
    held = np.count_nonzero(portfolios[-1])
    print(f"return {target:.2f}%: risk {risks[-1]:.2f}%, {held} assets, {result.n_iter} iterations")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(risks, targets, "o-")
left.set(xlabel="standard deviation (%)", ylabel="return (%)", title="Efficient frontier")
right.stackplot(targets, sectors @ np.transpose(portfolios))
right.set(xlabel="return (%)", ylabel="share", title="Sectors")
plt.show()
