"""
Wide data, from frame to reported features
==========================================

A simulated study has 200 patients, 600 correlated gene expressions and three clinical columns.
The outcome depends on three genes and on the stage. The analysis estimates how well a sparse
model predicts, and then which of its features deserve to be reported.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from skadmm import ADMMLogisticRegression, ADMMPathCV, ADMMStabilitySelection, GroupedPipeline
from skadmm.plot import plot_coefficients, plot_cv, plot_path, plot_stability

rng, patient_count = np.random.default_rng(0), 200
pathways = rng.normal(size=(patient_count, 60)).repeat(10, axis=1)
genes = 0.6 * pathways + 0.8 * rng.normal(size=pathways.shape)
frame = pd.DataFrame(genes * rng.uniform(1, 50, 600), columns=[f"gene_{j}" for j in range(600)])
frame = frame.assign(
    stage=rng.choice(["I", "II", "III"], patient_count),
    hospital=rng.choice(list("ABCD"), patient_count),
    age=rng.uniform(30, 80, patient_count),
)
stage_effect = frame["stage"].map({"I": -2.5, "II": 0.0, "III": 2.5})
log_odds = genes[:, [7, 150, 420]] @ [2.0, -2.0, 1.5] + stage_effect
relapsed = log_odds + rng.logistic(size=patient_count) > 0

# %%
# Encode, and hold out rows
# -------------------------
# The levels of a category and the splines of age enter or leave as groups. ``standardize=True``
# stops the genes' units from deciding the selection. The test rows take no part in any choice.

encoder = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["stage", "hospital"]),
    (SplineTransformer(n_knots=3), ["age"]),
    remainder="passthrough",
    verbose_feature_names_out=False,
)
classifier = ADMMLogisticRegression(standardize=True)
train, test, y_train, y_test = train_test_split(frame, relapsed, stratify=relapsed, random_state=0)

# %%
# Predict
# -------
# The cross-validated score chose alpha, so it is optimistic: report that of the test rows.

model = GroupedPipeline(encoder, ADMMPathCV(classifier, alphas=30, eps=0.03)).fit(train, y_train)
print(f"test ROC AUC: {roc_auc_score(y_test, model.decision_function(test)):.2f}")
print(f"the model uses {len(model.active_groups_)} of {frame.shape[1]} columns")

_, (left, right) = plt.subplots(1, 2, figsize=(13, 4), layout="constrained")
plot_cv(model, ax=left)
plot_path(model, max_labels=6, ax=right)
plot_coefficients(model, max_features=15)

# %%
# Report
# ------
# The alpha that predicts best keeps many irrelevant genes. Stability selection keeps those that
# most halves of the rows agree on, and bounds the expected number of false ones. A feature that
# it omits may still matter: the bound is on false selections only.

selector = ADMMStabilitySelection(classifier, n_subsamples=50, random_state=0)
stable = GroupedPipeline(encoder, selector).fit(frame, relapsed)
probabilities = pd.Series(stable.estimator_.selection_probabilities_, stable.feature_groups_)
print(probabilities.groupby(level=0).max()[stable.active_groups_].to_string())
print(f"expected false selections: at most {stable.estimator_.expected_false_selections_:.2f}")
plot_stability(stable, max_features=12)
plt.show()
