"""
Log-contrast regression
=======================

Counts of microbes tell only their proportions, because the depth of sequencing is arbitrary. A
regression on the logarithms is free of that depth exactly when its coefficients sum to zero.
The constrained lasso imposes this, and its predictions survive a change of depth.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import LinearConstraint

from skadmm import ADMMConstrainedLasso, ADMMLasso

rng = np.random.default_rng(0)
n_samples, n_taxa = 80, 120
abundances = rng.lognormal(size=(n_samples, n_taxa))
X = np.log(abundances / abundances.sum(axis=1, keepdims=True))
truth = np.zeros(n_taxa)
truth[:6] = 2.0, -0.5, -0.5, -0.4, -0.3, -0.3
y = X @ truth + 0.3 * rng.normal(size=n_samples)

sum_to_zero = LinearConstraint(np.ones(n_taxa), 0, 0)
contrast = ADMMConstrainedLasso(alpha=0.1, constraints=sum_to_zero)
for model in (ADMMLasso(alpha=0.1), contrast):
    model.fit(X, y)
    shift = np.abs(model.predict(X + np.log(1000)) - model.predict(X)).max()
    print(f"{type(model).__name__}: taxa {model.get_support(indices=True)}")
    print(f"  a thousand times the depth moves its predictions by {shift:.1e}")

path = contrast.path(X, y, alphas=40, eps=0.02)
plt.semilogx(path.alphas, path.coefs[6:].T, color="0.8")
plt.semilogx(path.alphas, path.coefs[:6].T)
plt.xlabel("alpha")
plt.ylabel("coefficient")
plt.title("The coefficients sum to zero along the whole path")
plt.show()
