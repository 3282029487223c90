"""
Sparse text regression
======================

Predict a rating from the words and word pairs of generated reviews. The tf-idf matrix stays
sparse throughout, though the model has an intercept.
"""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skadmm import ADMMLassoCV

rng = np.random.default_rng(0)
sentiment = {"superb": 2, "moving": 1, "clever": 1, "slow": -1, "dull": -1, "awful": -2}
filler = np.array([f"word{rank}" for rank in range(5000)])

reviews, ratings = [], []
for _ in range(2000):
    opinions = rng.choice(list(sentiment), rng.integers(1, 4), replace=False)
    words = filler[(len(filler) ** rng.random(30)).astype(int) - 1]  # Zipf's law
    reviews.append(" ".join(rng.permutation([*opinions, *words])))
    ratings.append(5 + sum(sentiment[word] for word in opinions) + rng.normal(0, 0.5))
train, test, train_ratings, test_ratings = train_test_split(reviews, ratings, random_state=0)

model = ADMMLassoCV(alphas=30, eps=0.01, rule="1se")
pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), model).fit(train, train_ratings)

print(f"held-out R² {pipeline.score(test, test_ratings):.3f}")
print(f"{model.get_support().sum()} of {model.n_features_in_} terms kept:")
kept = model.coef_[model.get_support()]
for term, coef in zip(pipeline.get_feature_names_out(), kept, strict=True):
    print(f"  {term:16s}{coef:7.2f}")
