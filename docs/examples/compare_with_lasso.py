"""
Beside scikit-learn's Lasso
===========================

Both minimise the same objective. On collinear columns, coordinate descent at its defaults stops
short of the optimum. LARS, which is exact, is the judge. The plots show the path and the
cross-validation curve.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LassoLars
from sklearn.preprocessing import PolynomialFeatures, scale

from skadmm import ADMMLasso, ADMMLassoCV
from skadmm.plot import plot_cv, plot_path

data = load_diabetes(scaled=False)
products = PolynomialFeatures(interaction_only=True, include_bias=False)
X, y = scale(products.fit_transform(data.data)), data.target

print(f"{'':8s}largest error in a coefficient\n{'alpha':>8s}{'ADMMLasso':>12s}{'Lasso':>12s}")
for alpha in 10, 1, 0.1, 0.01:
    exact, ours = LassoLars(alpha).fit(X, y).coef_, ADMMLasso(alpha).fit(X, y).coef_
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = Lasso(alpha).fit(X, y).coef_
    print(f"{alpha:8g}{np.abs(ours - exact).max():12.1e}{np.abs(theirs - exact).max():12.1e}")

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
names = products.get_feature_names_out(data.feature_names)
plot_path(ADMMLasso().path(X, y, eps=3e-3), feature_names=names, max_labels=6, ax=left)
plot_cv(ADMMLassoCV().fit(X, y), ax=right)
plt.show()
