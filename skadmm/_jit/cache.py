"""An on-disk cache of compiled kernels that cannot return stale or mismatched code.

Numba's own cache tracks only the file that defines a function, and numbers its data files through
an index that concurrent processes overwrite. Here each file is named by a hash of its inputs.
"""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import is_jitted

_HASH_LENGTH = 16  # bytes


def _compute_hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_HASH_LENGTH]


def _hash_sources() -> str:
    """Hash every module of the package, since a kernel can inline code or constants from any."""
    # An editor's lock file, such as .#name.py, is not a module and may be a dangling link.
    paths = sorted(Path(__file__).parents[1].rglob("[!.]*.py"), key=str)
    return _compute_hash(b"\0".join(path.read_bytes() for path in paths)).hex()


_SOURCE_HASH = _hash_sources()


def _describe_key(key: Any) -> Any:
    """Return `key` in a form whose repr is the same in every process."""
    if not isinstance(key, tuple | types.BaseTuple):
        return key
    items: Any = key  # the repr of a NamedTuple type omits the module of its class
    return getattr(key, "instance_class", None), [*map(_describe_key, items)]


class _HashedCacheFile(IndexDataCacheFile):
    """One file for each key and no index. A file holds a checksum, the key and the code."""

    def _get_path(self, key: Any) -> Path:
        inputs = _describe_key(key), self._source_stamp, numba.__version__, np.__version__
        name = f"{_compute_hash(repr(inputs).encode()).hex()}.{_SOURCE_HASH[:16]}.nbc"
        return Path(self._index_path).with_suffix(f".{name}")

    def load(self, key: Any) -> Any:
        contents = self._get_path(key).read_bytes()
        checksum, payload = contents[:_HASH_LENGTH], contents[_HASH_LENGTH:]
        if checksum != _compute_hash(payload):
            return None
        stored_key, data = pickle.loads(payload)
        return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        if _hash_sources() != _SOURCE_HASH:  # the code may come from either version
            return
        path, payload = self._get_path(key), self._dump((key, data))
        for stale_path in path.parent.glob("*.nb[ci]*"):
            if _SOURCE_HASH[:16] not in stale_path.name:
                with suppress(OSError):
                    stale_path.unlink()
        with self._open_for_write(str(path)) as file:  # atomic
            file.write(_compute_hash(payload) + payload)


class _KernelCache(FunctionCache):
    def __init__(self, function: Any):
        super().__init__(function)
        self._cache_file = _HashedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def _guard_against_spurious_io_errors(self) -> Any:
        """Treat any failed load as a miss, and ignore any failed save."""
        return suppress(Exception)


def enable_cache(dispatcher: Any) -> None:
    """Cache the machine code of a Numba `dispatcher`, if any cache directory is writable."""
    if is_jitted(dispatcher):  # false under NUMBA_DISABLE_JIT
        with suppress(RuntimeError):
            dispatcher._cache = _KernelCache(dispatcher.py_func)  # type: ignore[attr-defined]
