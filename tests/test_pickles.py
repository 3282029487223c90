"""Models stored by each release still open and give the same output.

Run this file as a script, once for each release, to store that release's models.
"""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_small_regression
from sklearn.base import clone

import skadmm
from skadmm import constraints, penalties
from skadmm.distributed import ADMMConsensus
from skadmm.restoration import ADMMTVDenoiser

DIRECTORY = Path(__file__).parent / "pickles"
X, Y = make_small_regression(noise=1)


def compute_output(model):
    if hasattr(model, "mahalanobis"):
        return model.mahalanobis(X)
    return model.predict(X) if hasattr(model, "predict") else model.transform(X)


def fit_models():
    """Yield every public estimator, fitted."""
    lasso = skadmm.ADMMLasso(0.1)
    penalty = [
        penalties.ElasticNetPenalty(),
        penalties.FusedPenalty(),
        penalties.GeneralizedPenalty(np.ones((1, X.shape[1]))),
        penalties.GroupPenalty(2),
        penalties.L1Penalty(),
        penalties.L2Penalty(),
        penalties.MCPPenalty(columns=[0]),
        penalties.SCADPenalty(columns=[1]),
        penalties.SlopePenalty(columns=[2, 3]),
    ]
    limits = [constraints.MonotoneConstraint([0, 1]), constraints.SumConstraint(0, 5)]
    for model in (
        skadmm.ADMMPathCV(lasso, alphas=5),
        ADMMConsensus(lasso),
        ADMMTVDenoiser(),
        skadmm.ADMMRegressor(0.01, loss="huber", penalty=penalty, constraints=limits),
    ):
        yield model.fit(X, Y)
    for name in skadmm.__all__:
        if name.startswith("ADMM") and name != "ADMMPathCV":
            is_wrapper = name in ("ADMMPathIC", "ADMMStabilitySelection")
            arguments = [[[0.6, 0.8]]] if name == "ADMMConvolutionalCoder" else [lasso] * is_wrapper
            model = getattr(skadmm, name)(*arguments)
            small = {"alpha": 0.1, "alphas": 5, "n_components": 3, "random_state": 0}
            model.set_params(**{key: small[key] for key in small.keys() & model.get_params()})
            targets = {
                "ADMMClassifier": Y > 5,
                "ADMMCoxRegression": np.column_stack([Y > 5, Y]),
                "ADMMLogisticRegression": Y > 5,
                "ADMMMultiTaskLasso": np.column_stack([Y, -Y]),
            }
            yield model.fit(X, targets.get(name, Y))


@pytest.mark.parametrize("file", sorted(DIRECTORY.glob("*.pickle")), ids=lambda file: file.stem)
def test_stored_models_open(file):
    for model, expected in pickle.loads(file.read_bytes()):
        assert_allclose(compute_output(model), expected, atol=1e-5, err_msg=type(model).__name__)
        assert repr(clone(model)).startswith(type(model).__name__)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_a_pickle_names_only_public_classes():
    words = {
        word
        for _, word, _ in pickletools.genops(pickle.dumps(list(fit_models())))
        if isinstance(word, str)
    }
    modules = {word for word in words if word.startswith(("skadmm", "sklearn", "scipy", "numba"))}
    submodules = "constraints", "distributed", "penalties", "restoration"
    assert modules == {"skadmm", *(f"skadmm.{name}" for name in submodules)}


def test_missing_parameters_take_their_defaults():
    model = skadmm.ADMMLasso(0.1).fit(X, Y)
    del model.standardize, model.tol
    assert pickle.loads(pickle.dumps(model)).get_params() == skadmm.ADMMLasso(0.1).get_params()


@pytest.mark.filterwarnings("error")
def test_only_a_newer_pickle_warns():
    model = skadmm.ADMMLasso()
    state = model.__getstate__()
    assert state["_skadmm_version"] == skadmm.__version__
    model.__setstate__(state | {"_skadmm_version": "0.1.0"})
    assert vars(model) == vars(skadmm.ADMMLasso())
    with pytest.warns(UserWarning, match=r"pickled by skadmm 10\.0\.0"):
        model.__setstate__(state | {"_skadmm_version": "10.0.0"})


if __name__ == "__main__":
    stored = [(model, compute_output(model)) for model in fit_models()]
    with open(DIRECTORY / f"{skadmm.__version__}.pickle", "xb") as file:
        pickle.dump(stored, file)
