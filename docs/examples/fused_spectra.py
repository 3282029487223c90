"""
Fused lasso on spectra
======================

Neighbouring wavelengths carry almost the same information, so the lasso picks a few of them at
random. The fused lasso selects whole bands, and gives each band one coefficient. Here two bands
of a generated spectrum determine the response, and cross-validation chooses each model's alpha.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter1d

from skadmm import ADMMFusedLasso, ADMMLasso, ADMMPathCV

rng = np.random.default_rng(0)
wavelengths = np.arange(1100, 1700, 2)
X = gaussian_filter1d(rng.normal(size=(400, len(wavelengths))), sigma=3)
X += 0.05 * rng.normal(size=X.shape)
truth = 1.0 * (np.abs(wavelengths - 1230) < 30) - 0.6 * (np.abs(wavelengths - 1520) < 45)
y = X @ truth + 2 * rng.normal(size=len(X))
train, test = slice(80), slice(80, None)

figure, axes = plt.subplots(2, sharex=True, layout="constrained")
for ax, model in zip(axes, [ADMMLasso(), ADMMFusedLasso(l1_ratio=0.1)], strict=True):
    search = ADMMPathCV(model, alphas=15, cv=3).fit(X[train], y[train])
    ax.step(wavelengths, truth, color="0.7", where="mid", label="truth")
    ax.step(wavelengths, search.coef_, where="mid", label="estimate")
    ax.set_ylabel("coefficient")
    ax.set_title(
        f"{type(model).__name__}: {len(np.unique(search.coef_))} distinct values, "
        f"test R² = {search.score(X[test], y[test]):.2f}"
    )
axes[0].legend()
axes[1].set_xlabel("wavelength (nm)")
plt.show()
