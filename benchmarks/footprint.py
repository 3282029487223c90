"""Measure what skadmm costs besides solving: compiling, starting, memory and pickle size.

Every measurement runs in a fresh process. The memory figures need Linux.
"""

import argparse
import ctypes
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks import machine
from benchmarks.race import PAUSE
from benchmarks.report import duration, markdown, size

FIRST_FIT = """
import time
start = time.perf_counter()
import numpy as np
from {module} import {name}
X = np.random.default_rng(0).standard_normal((100, 20))
{name}(alpha=0.1).fit(X, X[:, 0] - X[:, 1])
print(time.perf_counter() - start)
"""


def first_fit(module, name, **environment):
    """Return the seconds that a new process takes to import an estimator and fit it."""
    command = [sys.executable, "-c", FIRST_FIT.format(module=module, name=name)]
    return float(subprocess.check_output(command, env=os.environ | environment))


def startup():
    with tempfile.TemporaryDirectory() as cache:
        cold, *later = (first_fit("skadmm", "ADMMLasso", NUMBA_CACHE_DIR=cache) for _ in range(4))
    warm, peer = min(later), min(first_fit("sklearn.linear_model", "Lasso") for _ in range(3))
    return [
        ["compiling, once per install", duration(cold - warm)],
        ["import and first small fit", f"{duration(warm)}; scikit-learn: {duration(peer)}"],
    ]


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_memory(call):
    """Return the answer of a call, and the most bytes that it added to the resident memory."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory, unseen
    before = _resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # forget earlier peaks
    return call(), _resident("VmHWM") - before


def against_one_pass(fit, X, y):
    """Return the time of a fit, and that as a multiple of one pass over X, as table cells."""
    seconds = min(timeit.repeat(fit, number=1, repeat=2))
    time.sleep(PAUSE)
    one_pass = min(timeit.repeat(lambda: X.T @ y, number=1, repeat=5))
    time.sleep(PAUSE)
    return [duration(seconds), f"{seconds / one_pass:.1f}"]


def large_problem(shape, dtype, per_row):
    """Return X (CSR, if it has `per_row` entries in a row), y and a strong alpha."""
    rng = np.random.default_rng(0)
    if per_row:
        count = shape[0] * per_row
        columns = (shape[1] ** rng.random(count)).astype(np.int32) - 1  # Zipf's law
        rows = np.arange(0, count + 1, per_row, dtype=np.int32)
        X = sparse.csr_array((rng.random(count, dtype), columns, rows), shape)
        X.sum_duplicates()
    else:
        X = rng.random(shape, dtype)
        X -= 0.5
    coef = np.zeros(shape[1], dtype)
    coef[:200:10] = 1
    y = X @ coef + 0.1 * rng.standard_normal(shape[0], dtype)
    return X, y, (0.01 if per_row else 0.2) * float(np.abs(X.T @ (y - y.mean())).max()) / len(y)


def measure_fit(shape, dtype, per_row):
    """Return a table line for one large, easy fit."""
    from skadmm import ADMMLasso

    X, y, alpha = large_problem(shape, dtype, per_row)
    ADMMLasso(alpha).fit(X[:500, :500].copy(), y[:500])  # load the kernels
    model, extra = peak_memory(lambda: ADMMLasso(alpha).fit(X, y))
    stored = sum(part.nbytes for part in ((X.data, X.indices, X.indptr) if per_row else (X,)))
    return [
        f"{'CSR' if per_row else 'dense'} {np.dtype(dtype)} {shape[0]}x{shape[1]}",
        size(stored),
        size(extra),
        str(np.count_nonzero(model.coef_)),
        f"{size(len(pickle.dumps(model)))} ({size(model.coef_.nbytes)})",
        *against_one_pass(lambda: ADMMLasso(alpha).fit(X, y), X, y),
    ]


def memory():
    problems = [
        ((5_000, 20_000), np.float64, 0),
        ((5_000, 20_000), np.float32, 0),
        ((500_000, 200), np.float64, 0),
        ((100_000, 1_000_000), np.float64, 100),
    ]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return [pool.submit(measure_fit, *problem).result() for problem in problems]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("part", nargs="?", choices=["startup", "memory"], help="default: both")
    part = parser.parse_args().part
    if part != "memory":
        print(markdown(["start-up", "time"], startup()), end="\n\n", flush=True)
    if part != "startup":
        header = ["X", "size", "peak memory beyond it", "non-zeros", "pickle (coef_)", "fit"]
        print(markdown([*header, "passes over X"], memory()), end="\n\n")
    print(machine.describe())


if __name__ == "__main__":
    main()
