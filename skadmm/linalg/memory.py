"""The budget for the solver's own square matrices, and the early refusal of oversized work."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn import get_config

# Until it has seen one large block freed, glibc returns every mid-size temporary to the system,
# and the page faults that follow cost a third of a fit. This block is never touched.
np.empty(2**22 - 2**10)

_MIN_CHECKED_SIZE = 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's mallopt


def fits_in_working_memory(n_values: float) -> bool:
    """Return whether `n_values` float64 values fit in scikit-learn's ``working_memory``."""
    return bool(8 * n_values <= get_config()["working_memory"] * 2**20)


def require_working_memory(n_values: float, task: str, remedy: str, copy_count: int = 0) -> None:
    """Raise a MemoryError if `n_values` float64 values exceed ``working_memory``.

    Also raise one if the system cannot allocate the peak, which is `copy_count` times that.
    """
    if not fits_in_working_memory(n_values):
        raise MemoryError(
            f"{task} needs {8 * n_values / 2**20:,.0f} MiB, but scikit-learn's working_memory is "
            f"{get_config()['working_memory']:,} MiB. {remedy}, or raise the limit with "
            "sklearn.set_config(working_memory=...)."
        )
    require_allocation(copy_count * n_values, task, remedy)


def require_allocation(n_values: float, task: str, remedy: str) -> None:
    """Raise a MemoryError if the process cannot allocate `n_values` float64 values."""
    try:
        if n_values > _MIN_CHECKED_SIZE:
            np.empty(int(min(n_values, 2**56)))  # reserves address space, and touches no page
    except MemoryError:
        raise MemoryError(
            f"{task} needs about {8 * n_values / 2**20:,.0f} MiB at its peak, "
            f"which this process cannot allocate. {remedy}."
        ) from None


@contextmanager
def reuse_freed_memory() -> Iterator[None]:
    """Let glibc reuse freed blocks of up to 8 MiB, where the environment has disabled that.

    Dask's workers set ``MALLOC_TRIM_THRESHOLD_``. Every temporary above 128 KiB then gets new
    pages, whose faults double the time of a pass over the rows.
    """
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_applicable = trim_threshold.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ
    if not (is_applicable and platform.libc_ver()[0] == "glibc"):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, 2**24)
    mallopt(_M_MMAP_THRESHOLD, 2**23)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(trim_threshold))
        mallopt(_M_MMAP_THRESHOLD, 2**17)
