"""The thread policy: BLAS runs on one thread, and large work is split over Python threads.

NumPy and SciPy each bundle a BLAS, and two thread pools that busy-wait on the same cores can
make a fit a hundred times slower. Explicit partitioning avoids that, and also parallelises work
outside BLAS, such as column gathers and sparse products.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from queue import SimpleQueue

import joblib
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before threadpoolctl lists the libraries)
from sklearn import get_config, set_config
from threadpoolctl import LibController, ThreadpoolController

_FLOPS_PER_THREAD = 4e6  # about 100 µs, against 30 µs to wake a thread

type _Accessors = tuple[Callable[[], int], Callable[[int], None]]


class _BlasLimit:
    """A process-wide limit of one BLAS thread, which lasts while it has any holder."""

    def __init__(self, accessors: list[_Accessors]):
        self.accessors = dict(enumerate(accessors))
        self.lock = threading.RLock()
        self.holders: set[object] = set()
        self.saved_counts: dict[int, int] = {}  # by key of `accessors`

    def restore_counts(self) -> None:
        """Give each library the thread count that it had before the limit."""
        for index, count in self.saved_counts.items():
            self.accessors[index][1](count)
        self.saved_counts.clear()


class _ThreadLocalBlasLimit(_BlasLimit, threading.local):
    """The limit for MKL and OpenMP, whose thread counts apply to the calling thread only."""


def _get_accessors(library: LibController) -> _Accessors:
    """Return the getter and the setter of the thread count of `library`."""
    if library.internal_api != "openblas" or library.threading_layer == "openmp":
        return library.get_num_threads, library.set_num_threads
    # threadpoolctl's setter does nothing while another thread is inside threadpool_limits.
    name = next(name for name in library.check_symbols if hasattr(library.dynlib, name))
    return library.dynlib[name], library.dynlib[name.replace("_get_", "_set_")]


def _create_limit(controller: ThreadpoolController) -> _BlasLimit:
    """Return the limit for the BLAS of NumPy and SciPy."""
    libraries = (
        controller.select(prefix="libscipy_openblas")  # other packages keep their copies limited
        or controller.select(user_api="blas")
        # Accelerate has no controller. joblib and threadpool_limits also set OpenMP's count.
        or controller.select(user_api="openmp")
    ).lib_controllers
    is_thread_local = all(
        library.internal_api in ("mkl", "openmp")
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
        for library in libraries
    )
    accessors = [_get_accessors(library) for library in libraries]
    return _ThreadLocalBlasLimit(accessors) if is_thread_local else _BlasLimit(accessors)


_limit = _create_limit(ThreadpoolController())
_get_cpu_count = cache(joblib.cpu_count)  # it reads the affinity mask and the cgroup quota
#: The exceptions raised so far in the enclosing `thread_map`, or None outside one.
_region_errors: ContextVar[list[BaseException] | None] = ContextVar("region_errors", default=None)
_idle_workers: list[SimpleQueue] = []  # the task queue of each


def _reset_after_fork() -> None:
    """Discard the parent's state: its threads do not exist in the child."""
    _limit.lock, _limit.holders = threading.RLock(), set()
    _limit.restore_counts()
    _idle_workers.clear()
    _region_errors.set(None)
    _get_cpu_count.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread. Safe to nest, and to enter from several threads at once."""
    limit, holder = _limit, object()
    try:
        with limit.lock:
            limit.holders.add(holder)
            for index, (get_count, set_count) in limit.accessors.items():
                if (count := get_count()) > 1:
                    limit.saved_counts.setdefault(index, count)
                    set_count(1)
        yield
    finally:
        with limit.lock:
            limit.holders.discard(holder)
            if not limit.holders:
                limit.restore_counts()


def get_max_thread_count() -> int:
    """Return the thread count that the user or joblib set for BLAS, capped at the CPU count."""
    if _region_errors.get() is not None:
        return 1
    count = _get_cpu_count()
    with _limit.lock:
        for index, (get_count, _) in _limit.accessors.items():
            count = min(count, _limit.saved_counts.get(index) or get_count())
    return count


def raise_if_cancelled() -> None:
    """Abort an item of `thread_map` if another has failed or the user has pressed Ctrl-C.

    Only the main thread receives signals, so a long item must call this periodically.
    """
    if _region_errors.get():
        raise CancelledError


def choose_thread_count(flops: float) -> int:
    """Return the thread count for `flops` operations. Each call is also a cancellation point."""
    raise_if_cancelled()
    useful_count = int(flops / _FLOPS_PER_THREAD)
    return min(get_max_thread_count(), useful_count) if useful_count > 1 else 1


def split_range(length: int, n_parts: int) -> list[slice]:
    """Partition ``range(length)`` into at most `n_parts` slices of nearly equal length."""
    n_parts = max(min(n_parts, length), 1)
    return [slice(length * i // n_parts, length * (i + 1) // n_parts) for i in range(n_parts)]


def _run_task(future: Future, task: Callable[[], None]) -> None:
    if future.set_running_or_notify_cancel():
        task()
        future.set_result(None)


def _run_worker(queue: SimpleQueue) -> None:
    while True:
        _run_task(*queue.get())


def _submit_task(task: Callable[[], None]) -> Future:
    """Run `task` on an idle or a new daemon thread, in a copy of the caller's context.

    `task` must not raise. ``ThreadPoolExecutor`` rejects tasks once the main thread has exited.
    """
    try:
        queue = _idle_workers.pop()
    except IndexError:
        queue = SimpleQueue()
        threading.Thread(target=_run_worker, args=(queue,), name="skadmm", daemon=True).start()
    future: Future = Future()
    future.add_done_callback(lambda _: _idle_workers.append(queue))
    queue.put((future, partial(copy_context().run, task)))
    return future


def thread_map[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], n_threads: int
) -> list[Output]:
    """Apply `function` to each item on up to `n_threads` threads, including the caller's.

    An exception or Ctrl-C cancels the pending items, and propagates when the running ones have
    ended or reached `raise_if_cancelled`.
    Inside `function`, prefer ``np.dot`` to ``@``, which holds the GIL when its result is small.
    """
    n_threads = min(n_threads, len(items))
    if n_threads <= 1:
        return [function(item) for item in items]
    pending, results, config = deque(enumerate(items)), {}, get_config()
    errors: list[BaseException] = []
    futures: list[Future] = []

    def process_items() -> None:
        _region_errors.set(errors)
        while not errors:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            results[index] = function(item)

    def process_items_in_worker() -> None:
        try:
            set_config(**config)  # scikit-learn's configuration is thread-local
            with single_threaded_blas():
                process_items()
        except BaseException as error:
            errors.append(error)

    def join_workers() -> None:
        for future in futures:
            if not future.cancel():
                future.result()

    try:
        for _ in range(n_threads - 1):
            futures.append(_submit_task(process_items_in_worker))
        copy_context().run(process_items)
        join_workers()
    except BaseException as error:
        errors.append(error)
        join_workers()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def sum_over_parts(term: Callable[[slice], np.ndarray], length: int, flops: float) -> np.ndarray:
    """Sum `term` over a partition of ``range(length)``, with one slice for each thread."""
    n_threads = choose_thread_count(flops)
    if n_threads == 1:
        return term(slice(0, length))
    total, *others = thread_map(term, split_range(length, n_threads), n_threads)
    for other in others:
        total += other
    return total
