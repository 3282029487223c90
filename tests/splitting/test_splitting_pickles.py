"""Functions and results pickled by each release still open and work.

Run this file as a script, once for each release, to store that release's pickles.
"""

import inspect
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import skadmm
from skadmm import functions

DIRECTORY = Path(__file__).parents[1] / "pickles" / "splitting"
A = np.cos(np.arange(24.0) ** 2).reshape(4, 6)
V = np.array([3.0, -1.0, 0.2, 2.0, -4.0, 0.5])


def create_functions():
    return {
        "AffineSet": functions.AffineSet(A, V[:4]),
        "Box": functions.Box(-1, abs(V) / 2),
        "GroupNorm": functions.GroupNorm([2, 0, 2, 1, 0, 2], [1, 0, 2], l1=0.1, metric=abs(V)),
        "L1": functions.L1(abs(V) / 2, ridge=0.3, positive=True),
        "LeastSquares": functions.LeastSquares(A, V[:4]),
        "LeastSquares-sparse": functions.LeastSquares(sparse.csr_array(np.vstack([A, A**2])), 1.0),
        "NuclearNorm": functions.NuclearNorm(0.8),
        "Pinball": functions.Pinball(0.2, abs(V)),
        "Quadratic": functions.Quadratic(A.T @ A, V),
        "Stacked": functions.Stacked([(functions.L1(0.5), 2), (functions.Quadratic(2.0), 4)]),
        "TotalVariation1D": functions.TotalVariation1D(0.6),
    }


def compute_outputs(function):
    """Return a prox of `function`, its value there, and the same prox computed by `solve`."""
    v = V.reshape(2, 3) if isinstance(function, functions.NuclearNorm) else V
    x = function.prox(v, 1.0)
    return x, function(x), skadmm.solve(functions.LeastSquares(1, v), function, tol=1e-10).z


def solve_lasso(**options):
    return skadmm.solve(functions.LeastSquares(A.T, V), functions.L1(0.5), **options)


@pytest.fixture(params=sorted(DIRECTORY.glob("*.pickle")), ids=lambda path: path.stem)
def stored(request):
    """Map each name to the pickle of one object and its expected outputs."""
    return pickle.loads(request.param.read_bytes())


def test_every_public_function_is_covered():
    names = {type(function).__name__ for function in create_functions().values()}
    assert names == set(functions.__all__) - {"Function"}


@pytest.mark.parametrize("name", create_functions())
def test_stored_function_works(stored, name):
    if name not in stored:
        pytest.skip(f"{name} is newer than this release")
    function, expected_outputs = pickle.loads(stored[name])
    for instance in (function, pickle.loads(pickle.dumps(function))):
        for actual, expected in zip(compute_outputs(instance), expected_outputs, strict=True):
            assert_allclose(actual, expected, atol=1e-7)


def test_stored_result_prints_and_warm_starts(stored):
    result = pickle.loads(stored["Result"])
    assert isinstance(result, skadmm.Result)
    assert "converged=True" in repr(result)
    assert result.history.iteration[-1] == result.n_iter
    assert_allclose(result.z, solve_lasso().z, atol=1e-5)
    assert_allclose(solve_lasso(warm_start=result, tol=0, max_iter=1).z, result.z, atol=1e-5)


def test_new_pickles_name_only_public_modules():
    objects = [*create_functions().values(), solve_lasso()]
    for function in objects[:-1]:
        compute_outputs(function)  # fills any cached attributes
    strings = {arg for _, arg, _ in pickletools.genops(pickle.dumps(objects)) if type(arg) is str}
    assert {s for s in strings if s.startswith("skadmm")} == {"skadmm", "skadmm.functions"}
    for cls in map(type, objects):
        assert f"class {cls.__name__}" in inspect.getsource(cls)


if __name__ == "__main__":
    objects = {name: (f, compute_outputs(f)) for name, f in create_functions().items()}
    objects["Result"] = solve_lasso()
    with open(DIRECTORY / f"{skadmm.__version__}.pickle", "xb") as file:
        pickle.dump({name: pickle.dumps(value) for name, value in objects.items()}, file)
