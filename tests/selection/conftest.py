"""Seeded data, and one linear model of each kind."""

import numpy as np
import pytest

import skadmm
from skadmm.constraints import SumConstraint
from skadmm.penalties import GroupPenalty, MCPPenalty, SlopePenalty

MODELS = {
    "lasso": skadmm.ADMMLasso(standardize=True),
    "positive": skadmm.ADMMElasticNet(positive=True),
    "groups": skadmm.ADMMGroupLasso(groups=2),
    "latent": skadmm.ADMMGroupLasso(
        groups=[[0, 1], [1, 2], *([j] for j in range(3, 12))], overlap="latent"
    ),
    "fused": skadmm.ADMMFusedLasso(),
    "constrained": skadmm.ADMMRegressor(constraints=SumConstraint(0, 0, columns=[2, 3, 4])),
    "slope": skadmm.ADMMRegressor(penalty=SlopePenalty()),
    "mcp": skadmm.ADMMRegressor(penalty=MCPPenalty()),
    "multi_task": skadmm.ADMMMultiTaskLasso(),
    "huber": skadmm.ADMMRegressor(loss="huber"),
    "quantile": skadmm.ADMMQuantileRegressor(quantile=[0.4, 0.6]),
    "poisson": skadmm.ADMMRegressor(loss="poisson", offset_column=11),
    "multinomial": skadmm.ADMMClassifier(penalty=GroupPenalty(1)),
    "hinge": skadmm.ADMMClassifier(loss="hinge"),
    "cox": skadmm.ADMMCoxRegression(),
}


@pytest.fixture(params=MODELS)
def model_and_data(request):
    """Return a model, X and y. Columns 0 and 1 carry the signal."""
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(120, 12)), rng.normal(size=(2, 120))
    X[:, 11] *= 0.1
    signal = X[:, 0] + X[:, 1]
    y = signal + 0.7 * noise[0]
    targets = {
        "multi_task": np.c_[y, noise[1] - signal],
        "poisson": rng.poisson(np.exp(0.6 * signal + X[:, 11])),
        "multinomial": np.digitize(y, [-0.7, 0.7]),
        "hinge": y > 0,
        "cox": np.c_[noise[1] < 1, rng.exponential(np.exp(-signal))],
    }
    return MODELS[request.param], X, targets.get(request.param, y)


@pytest.fixture
def wide_data():
    """Return 80 rows of 400 columns, of which the first four are relevant."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(80, 400))
    return X, X[:, :4] @ [2, -2, 1.5, 1.5] + rng.normal(size=80)
