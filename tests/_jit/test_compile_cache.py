"""The compile cache, on a copy of `skadmm._jit` in a temporary package with one kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skadmm

CALLEE = """
from skadmm._jit import inner_kernel

@inner_kernel
def get_factor():
    return 2
"""
KERNELS = """
import inspect
from typing import NamedTuple
import llvmlite.binding, numpy as np
from numba import types
from numba.extending import get_cython_function_address
from skadmm._jit import kernel
from skadmm.callee import get_factor

address = get_cython_function_address("scipy.linalg.cython_blas", "dasum")
llvmlite.binding.add_symbol("test_dasum", address)
dasum = types.ExternalFunction("test_dasum", types.float64(*[types.voidptr] * 3))

class Vector(NamedTuple):
    values: np.ndarray
    counts: np.ndarray

class Reversed:
    class Vector(NamedTuple):
        counts: np.ndarray
        values: np.ndarray

@kernel
def scale(x):
    return get_factor() * x

@kernel
def compute_l1_norm(v):
    return dasum(v.counts[:1].ctypes, v.values.ctypes, v.counts[1:].ctypes)

def report(function, *arguments):
    dispatcher = inspect.getclosurevars(function).nonlocals["dispatcher"]
    print(*map(function, arguments), "hits", sum(dispatcher.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "skadmm"
    directory.mkdir()
    source = Path(skadmm.__file__).with_name("_jit")
    shutil.copytree(source, directory / "_jit", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in {"__init__": "", "callee": CALLEE, "kernels": KERNELS}.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def start_script(package, script, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    command = [sys.executable, "-B", "-c", f"from skadmm.kernels import *\n{script}"]
    return subprocess.Popen(
        command, cwd=package.parent, env=environment, stdout=subprocess.PIPE, text=True
    )


def get_output(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output.strip()


def run_script(package, script, **variables):
    return get_output(start_script(package, script, **variables))


def list_cache_files(package):
    return sorted((package / "__pycache__").iterdir())


def test_editing_a_callee_recompiles_and_deletes_stale_files(package):
    assert run_script(package, "report(scale, 1, 1.5)") == "2 3.0 hits 0"
    (package / "callee.py").write_text(CALLEE.replace("2", "3"))
    assert run_script(package, "report(scale, 1)") == "3 hits 0"
    assert len(list_cache_files(package)) == 1


def test_code_is_not_saved_after_its_source_changed(package):
    script = "open('skadmm/callee.py', 'a').write('# edit'); report(scale, 1)"
    assert run_script(package, script) == "2 hits 0"
    assert not list_cache_files(package)


def test_concurrent_cold_processes_keep_every_signature(package):
    processes = [start_script(package, f"report(scale, {x})") for x in (1, 1.5, 1j)]
    assert [*map(get_output, processes)] == ["2 hits 0", "3.0 hits 0", "2j hits 0"]
    assert run_script(package, "report(scale, 1j, 1.5, 1)") == "2j 3.0 2 hits 3"


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own[:300] + bytes(500) + own[800:],
        lambda own, other: other,
    ],
    ids=["truncated", "zeroed", "other signature"],
)
def test_corrupt_file_is_a_miss_and_is_replaced(package, corrupt):
    run_script(package, "report(scale, 1, 1.5)")
    first, second = list_cache_files(package)
    first.write_bytes(corrupt(first.read_bytes(), second.read_bytes()))
    assert run_script(package, "report(scale, 1.5, 1)") == "3.0 2 hits 1"
    assert run_script(package, "report(scale, 1.5, 1)") == "3.0 2 hits 2"


@pytest.mark.skipif(sys.platform == "win32", reason="requires setrlimit")
def test_failed_write_is_ignored(package):
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_script(package, f"{script}; report(scale, 1)") == "2 hits 0"
    assert not list_cache_files(package)


def test_works_without_a_cache_directory(package):
    # This locator accepts only IPython cells, so Numba finds no directory, as if all are read-only.
    locator = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    assert run_script(package, "report(scale, 1)", **locator) == "2 hits 0"


def test_named_tuples_and_external_symbols_are_cached_across_processes(package):
    script = """
values, counts = np.array([1.0, -2.0]), np.array([2, 1], np.int32)
vectors = [Vector(values, counts), Reversed.Vector(counts, values)]
"""
    assert run_script(package, script + "report(compute_l1_norm, *vectors)") == "3.0 3.0 hits 0"
    # Another compilation order gives Numba's types other internal codes.
    script += "scale(1j); report(compute_l1_norm, *vectors[::-1])"
    assert run_script(package, script) == "3.0 3.0 hits 2"
