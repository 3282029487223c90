"""Measure how time and memory grow with each size of a problem, and easy fits against one pass.

Each size in turn is multiplied by ten. Alpha stays the same fraction of its top value, and the
truth keeps its number of non-zeros. The memory figures need Linux with glibc.
"""

import argparse
import sys
import timeit
from functools import lru_cache, partial

import numpy as np
from scipy import ndimage, sparse
from scipy.optimize import LinearConstraint
from sklearn.base import is_classifier

import skadmm
from benchmarks import datasets, machine
from benchmarks.footprint import against_one_pass, large_problem, peak_memory
from benchmarks.race import REPEAT_BUDGET
from benchmarks.report import duration, markdown, size
from skadmm import restoration

GROWTH = 10


@lru_cache(4)
def table(rows, columns, per_row=0, targets=1):
    """Return a dense X and y, or a sparse one if it has about `per_row` non-zeros in a row."""
    if per_row:
        return large_problem((rows, columns), np.float64, per_row)[:2]
    return datasets.gaussian(rows, columns, informative=20, n_targets=targets)


def with_alpha(model, X, y, fraction):
    """Set alpha to a fraction of its top value; return y as the model takes it."""
    y = y > np.median(y) if is_classifier(model) else y
    model.alpha = fraction * model.path(X, y, alphas=1).alphas[0]
    return y


def linear(model, alphas=None, **sizes):
    X, y = table(**sizes)
    y = with_alpha(model, X, y, 0.05)
    if alphas is None:
        return partial(model.fit, X, y)
    return partial(model.path, X, y, alphas=alphas, eps=0.05)


def structured(make, rows, columns, alphas=None):
    """Take alpha from the lasso, as these models have only a bound on their top value."""
    model, lasso, (X, y) = make(columns), skadmm.ADMMLasso(), table(rows, columns)
    with_alpha(lasso, X, y, 0.05)
    if alphas is None:
        return partial(model.set_params(alpha=lasso.alpha).fit, X, y)
    return partial(model.path, X, y, alphas=lasso.alpha * np.geomspace(10, 1, alphas))


def fused(_):
    return skadmm.ADMMFusedLasso()


def generalized(columns):
    second = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(columns - 2, columns))
    return skadmm.ADMMGeneralizedLasso(penalty_matrix=second)


def constrained(columns):
    return skadmm.ADMMConstrainedLasso(constraints=LinearConstraint(np.ones(columns), 0, 0))


def overlapping(columns):
    groups = np.arange(0, columns - 5, 5)[:, None] + np.arange(10)
    return skadmm.ADMMGroupLasso(groups=groups.tolist(), overlap="sum")


def search(alphas, **sizes):
    return partial(skadmm.ADMMLassoCV(alphas=alphas, eps=0.005).fit, *table(**sizes))


def patches(name, count):
    return datasets.patches(datasets.grey_image(name), count, (8, 8))


def coder(signals, atoms):
    model = skadmm.ADMMSparseCoder(patches("flower", atoms), alpha=0.15)
    return partial(model.transform, patches("china", signals))


def dictionary(signals, atoms):
    model = skadmm.ADMMDictionaryLearning(atoms, alpha=0.15, tol=0, max_iter=10, random_state=0)
    return partial(model.fit, patches("china", signals))


def completion(rows, columns):
    X = datasets.hide(datasets.low_rank((rows, columns), 5, 0.1), 0.4)
    model = skadmm.ADMMMatrixCompletion(0.1 * np.linalg.norm(np.nan_to_num(X), 2))
    return partial(model.fit, X)


def factorization(rows, columns, per_row):
    X = datasets.ratings(rows, columns, rows * per_row).tocsr()
    return partial(skadmm.ADMMMatrixFactorization(tol=0, max_iter=10, random_state=0).fit, X)


def photograph(pixels):
    """Return more of the same picture, so that its detail for each pixel stays the same."""
    corner = datasets.grey_image("china")[150:270, 200:320]
    image = np.pad(corner, (0, round(pixels**0.5) - len(corner)), "symmetric")
    return datasets.noisy(image, 0.05)


def denoise(pixels):
    return partial(restoration.denoise_tv, photograph(pixels), 0.05)


def deblur(pixels):
    blurred = datasets.noisy(ndimage.uniform_filter(photograph(pixels), 5), 0.01)
    return partial(restoration.deblur_tv, blurred, np.full((5, 5), 1 / 25), 0.003)


def inpaint(pixels):
    image = datasets.hide(photograph(pixels), 0.6)
    return partial(restoration.inpaint_tv, image, np.isnan(image), 0.05)


def mri(pixels):
    kspace, mask = datasets.undersampled(photograph(pixels))
    return partial(restoration.reconstruct_mri, kspace, mask, 0.03)


def trend(points):
    wave = datasets.noisy(np.sin(np.arange(points) / 300), 0.1)
    return partial(restoration.trend_filter, wave, 30.0)


def denoiser(signals, points):
    X = datasets.noisy(np.tile(np.arange(points) // 50 % 2, (signals, 1)), 0.1)
    return partial(restoration.ADMMTVDenoiser(0.5).fit(X).transform, X)


DENSE = {"rows": 2000, "columns": 1000}
SPARSE = {"rows": 20_000, "columns": 50_000, "per_row": 30}
SMALL = {"rows": 1000, "columns": 200}
IMAGE = {"pixels": 160**2}
LINEAR = {
    "lasso": skadmm.ADMMLasso(),
    "group": skadmm.ADMMGroupLasso(groups=5),
    "logistic": skadmm.ADMMLogisticRegression(),
}
STRUCTURED = {make.__name__: make for make in (fused, generalized, constrained, overlapping)}

#: For each family, what builds the call to measure, and the usual sizes.
FAMILIES = {
    **{name: (partial(linear, model), DENSE) for name, model in LINEAR.items()},
    **{f"{name}, sparse": (partial(linear, model), SPARSE) for name, model in LINEAR.items()},
    **{
        f"{name} path": (partial(linear, model, **DENSE), {"alphas": 10})
        for name, model in LINEAR.items()
    },
    "lasso CV": (search, SMALL | {"alphas": 30}),
    "multi-task": (partial(linear, skadmm.ADMMMultiTaskLasso()), SMALL | {"targets": 4}),
    "quantile": (partial(linear, skadmm.ADMMQuantileRegressor()), {"rows": 2000, "columns": 40}),
    "quantile path": (partial(linear, skadmm.ADMMQuantileRegressor(), **SMALL), {"alphas": 4}),
    **{name: (partial(structured, make), SMALL) for name, make in STRUCTURED.items()},
    "fused path": (partial(structured, fused, **SMALL), {"alphas": 10}),
    "coder": (coder, {"signals": 3000, "atoms": 128}),
    "dictionary, 10 sweeps": (dictionary, {"signals": 2000, "atoms": 32}),
    "completion": (completion, {"rows": 300, "columns": 150}),
    "factorization, 10 sweeps": (factorization, {"rows": 3000, "columns": 3000, "per_row": 30}),
    **{build.__name__: (build, IMAGE) for build in (denoise, deblur, inpaint, mri)},
    "trend": (trend, {"points": 30_000}),
    "denoiser": (denoiser, {"signals": 30, "points": 1000}),
}


def measure(call):
    """Return the best time of a call, and its peak memory."""
    first, extra = peak_memory(lambda: timeit.timeit(call, number=1))
    repeats = min(int(3 * REPEAT_BUDGET / first), 3)
    return min([first, *timeit.repeat(call, number=1, repeat=repeats)]), extra


def growth(name):
    """Yield a table line for each size of a family."""
    build, usual = FAMILIES[name]
    call = build(**usual)
    call()  # load the kernels
    seconds, extra = measure(call)
    for axis, count in usual.items():
        more_seconds, more_extra = measure(build(**usual | {axis: GROWTH * count}))
        times = duration(seconds), duration(more_seconds), f"{more_seconds / seconds:.1f}"
        grown = f"{count:,} {axis.replace('per_row', 'non-zeros a row')}"
        yield [name, grown, *times, size(extra), size(more_extra)]


def easy_fits():
    """Yield a table line for each model on each large X."""
    wide, tall, text = (4000, 12_000), (240_000, 200), (100_000, 1_000_000)
    for shape, per_row in (wide, 0), (tall, 0), (text, 100):
        X, y, _ = large_problem(shape, np.float64, per_row)
        for layout in ("CSR", "CSC") if per_row else "CF":
            X = X.asformat(layout.lower()) if per_row else np.asarray(X, order=layout)
            for name, model in LINEAR.items():
                fit = partial(model.fit, X, with_alpha(model, X, y, 0.02 if per_row else 0.3))
                cells = against_one_pass(fit, X, y)
                support = str(np.count_nonzero(model.coef_))
                yield [name, f"{layout} {shape[0]}x{shape[1]}", support, *cells]


def show(header, lines):
    """Print a table, and each line on standard error as soon as it is measured."""
    done = []
    for line in lines:
        print(*line, sep=" | ", file=sys.stderr)
        done.append(line)
    print(markdown(header, done), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("part", nargs="?", choices=["growth", "passes"], help="default: both")
    parser.add_argument(
        "--family", action="append", metavar="SUBSTRING", help=f"of {'; '.join(FAMILIES)}"
    )
    arguments = parser.parse_args()
    names = [name for name in FAMILIES if any(part in name for part in arguments.family or [""])]
    if not names:
        parser.error("no family matches; --help names them")
    if arguments.part != "passes":
        header = ["family", "usual size", "time", "at ten times", "growth"]
        lines = (line for name in names for line in growth(name))
        show([*header, "extra memory", "at ten times"], lines)
    if arguments.part == "passes" or not (arguments.part or arguments.family):
        show(["model", "X", "non-zeros", "fit", "passes over X"], easy_fits())
    print(machine.describe())


if __name__ == "__main__":
    main()
