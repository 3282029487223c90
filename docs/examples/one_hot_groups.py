"""
Group lasso on one-hot and spline columns
=========================================

A categorical feature should enter or leave a model whole. So should the splines of a numeric one.
``GroupedPipeline`` groups the columns that a transformer creates by their source.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from skadmm import ADMMGroupLassoCV, GroupedPipeline
from skadmm.plot import plot_coefficients

rng, n_houses = np.random.default_rng(0), 500
houses = pd.DataFrame(
    {
        "district": rng.choice(list("ABCDEFGH"), n_houses),
        "heating": rng.choice(["gas", "oil", "pump"], n_houses),
        "door": rng.choice(["red", "green", "blue", "black"], n_houses),
        "weekday": rng.choice(["mon", "tue", "wed", "thu", "fri"], n_houses),
        "area": rng.uniform(40, 200, n_houses),
        "number": rng.integers(1, 100, n_houses),
    }
)
price = (
    2 * houses["area"]
    + houses["district"].map(dict(zip("ABCDEFGH", rng.normal(0, 80, 8), strict=True)))
    + 50 * (houses["heating"] == "pump")
    + rng.normal(0, 30, n_houses)
)

encoder = ColumnTransformer(
    [("levels", OneHotEncoder(), ["district", "heating", "door", "weekday"])],
    remainder=SplineTransformer(n_knots=4),
    verbose_feature_names_out=False,
)
model = GroupedPipeline(encoder, ADMMGroupLassoCV(rule="1se")).fit(houses, price)

print("kept:   ", *model.active_groups_)
print("dropped:", *np.setdiff1d(houses.columns, model.active_groups_))
plot_coefficients(model)
plt.show()
