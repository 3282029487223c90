"""
A network of stocks
===================

Sixty simulated stocks in six sectors have direct links to a few others. The links spread into
correlations between other pairs, and the graphical lasso recovers the direct ones from
two years of daily returns.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

from skadmm import ADMMGraphicalLasso

rng = np.random.default_rng(0)
sectors, ranks = np.divmod(np.arange(60), 10)
links = np.zeros((60, 60), bool)
for stock in range(60):  # the next stock of the sector, and for some the first of the next sector
    links[stock, 10 * sectors[stock] + (ranks[stock] + 1) % 10] = True
    links[stock, (stock + 10) % 60] = ranks[stock] == 0
links |= links.T
precision = np.diag(links.sum(axis=1) + 0.25) - links
returns = rng.multivariate_normal(np.zeros(60), np.linalg.inv(precision), 500, method="cholesky")
returns *= rng.uniform(0.005, 0.04, 60)  # volatilities

model = ADMMGraphicalLasso(alpha=0.3, standardize=True).fit(returns)
scales = np.sqrt(model.precision_.diagonal())
partial_correlations = -model.precision_ / np.outer(scales, scales)

centres = np.exp(2j * np.pi * sectors / 6)
points = centres * (1 - 0.36 * np.exp(2j * np.pi * ranks / 10))
points = np.column_stack([points.real, points.imag])
correlations = np.corrcoef(returns.T)
panels = {
    "true links": 0.3 * links,
    "correlations above 0.3": 0.5 * correlations * (correlations > 0.3),
    "graphical lasso: partial correlations": partial_correlations,
}
_, axes = plt.subplots(1, 3, figsize=(12, 4.4), layout="constrained")
for ax, (title, strengths) in zip(axes, panels.items(), strict=True):
    pairs = np.argwhere(np.triu(strengths, 1))
    widths, is_true = 6 * np.abs(strengths[*pairs.T]), links[*pairs.T]
    colors = np.where(is_true, "0.2", "tab:red")
    ax.add_collection(LineCollection(points[pairs], linewidths=widths, colors=colors))
    ax.scatter(*points.T, c=sectors, cmap="viridis", edgecolors="0.2", zorder=2)
    ax.set(title=f"{title}\n{is_true.sum()} direct, {(~is_true).sum()} indirect (red)", aspect=1)
    ax.set_axis_off()
plt.show()
