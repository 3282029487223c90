"""Run R packages as peers, each in a persistent process that does its own timing."""

import atexit
import os
import select
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.race import Timed

SETUP_TIMEOUT = 60.0  # seconds

rscripts = ["Rscript"]  # a package runs in the first of these installations that has it
versions: dict[str, str] = {}
_loaded_workspaces: dict[Path, Workspace] = {}  # by the directory of each server


@cache
def find_rscript(package: str) -> Path | None:
    """Return the executable of an installation that has `package`, and record its version."""
    for rscript in filter(None, map(shutil.which, rscripts)):
        command = [rscript, "-e", f'cat(format(packageVersion("{package}")))']
        if version := subprocess.run(command, capture_output=True, text=True, check=False).stdout:
            versions[package] = version
            return Path(rscript).absolute()
    return None


@cache
def _start_server(package: str) -> tuple[subprocess.Popen, Path]:
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    command = [find_rscript(package), Path(__file__).with_name("r_server.R"), package]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen(
        command, cwd=directory, env=os.environ | {"TMPDIR": directory}, text=True, **pipes
    )
    atexit.register(server.kill)
    return server, Path(directory)


class Workspace:
    """Vectors and matrices, dense or sparse, that `package` sees as variables of the same names."""

    def __init__(self, package: str, **arrays):
        self._package, self._arrays = package, arrays

    def time_call(self, call: str, result: str, timeout: float) -> Timed:
        """Time ``model <- call``. The answer is the R expression `result`, flattened by column."""
        if _loaded_workspaces.get(directory := _start_server(self._package)[1]) is not self:
            self._send_arrays(directory)
        try:
            seconds = float(self._evaluate(f"time_call({call}, {result})", timeout))
        except TimeoutError:
            return Timed(None, timeout)
        return Timed(np.fromfile(directory / "result"), seconds)

    def _send_arrays(self, directory: Path) -> None:
        for name, array in self._arrays.items():
            parts = {"values": array}
            if is_sparse := sparse.issparse(array):
                array = array.tocsc()
                parts = {"values": array.data, "indices": array.indices, "indptr": array.indptr}
            for filename, part in parts.items():
                np.ravel(part, order="F").astype(float).tofile(directory / filename)
            shape = ", ".join(map(str, np.shape(array)))
            self._evaluate(f'load_array("{name}", c({shape}), {int(is_sparse)})', SETUP_TIMEOUT)
        _loaded_workspaces[directory] = self

    def _evaluate(self, call: str, timeout: float) -> str:
        server, _ = _start_server(self._package)
        print(call, file=server.stdin, flush=True)
        if not select.select([server.stdout], [], [], timeout)[0]:
            server.kill()
            server.wait()
            _start_server.cache_clear()
            raise TimeoutError(f"R did not finish {call} in {timeout} s")
        response = server.stdout.readline().strip() or "error: R exited"
        if response.startswith("error:"):
            raise RuntimeError(response)
        return response
