"""
Trends with gaps and uneven spacing
===================================

One noisy signal, observed at uneven times and with a gap, is fitted by pieces of degree 0 to 3.
The penalty selects the knots, and the weight is the one with the least estimated error.
"""

import matplotlib.pyplot as plt
import numpy as np

from skadmm.restoration import trend_filter

rng = np.random.default_rng(0)
t = np.cumsum(rng.uniform(0.2, 1.8, 600))
truth = np.sin(3000 / (t + 200)) * (1 + t / 600)
y = truth + 0.25 * rng.standard_normal(len(t))
y[380:440] = np.nan

_, axes = plt.subplots(2, 2, figsize=(10, 6), sharex=True, sharey=True, layout="constrained")
for order, ax in enumerate(axes.flat):
    trend = trend_filter(y, order=order, positions=t)
    ax.plot(t, y, ".", color="0.75", markersize=3)
    ax.plot(t, truth, "k:", label="truth")
    ax.plot(t, trend, label="trend")
    ax.set_title(f"order {order}: error {np.sqrt(np.mean((trend - truth) ** 2)):.3f}")
axes[0, 0].legend()
plt.show()
