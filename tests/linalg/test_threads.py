"""The BLAS limit and the worker threads, under concurrency, forks and interrupts."""

import _thread
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import joblib
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_correlated
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController, threadpool_limits

from skadmm import ADMMLassoCV
from skadmm.linalg import threads
from skadmm.linalg.threads import get_max_thread_count, single_threaded_blas, thread_map

TIMEOUT = 60
BLAS = ThreadpoolController().select(prefix="libscipy_openblas")

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
requires_openblas = pytest.mark.skipif(not BLAS, reason="requires the OpenBLAS of a wheel")
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpool_limits(2):
        yield


def get_blas_counts():
    return {library.num_threads for library in BLAS.lib_controllers}


@contextmanager
def hold_in_other_thread(context):
    """Keep another thread inside `context` until the block ends or the yielded event is set."""
    entered, released = threading.Event(), threading.Event()

    def hold_context():
        with context:
            entered.set()
            released.wait(TIMEOUT)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(hold_context)
        try:
            assert entered.wait(TIMEOUT)
            yield released
        finally:
            released.set()
        future.result()


def run_in_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(TIMEOUT)
    child.kill()
    assert child.exitcode == 0


def map_on_two_threads(function):
    """Call `function` once on each of two threads, which must run at the same time."""
    barrier = threading.Barrier(2)

    def call_function(_):
        barrier.wait(TIMEOUT)
        return function()

    return thread_map(call_function, range(2), 2)


@requires_openblas
def test_limit_lasts_until_the_last_holder_exits():
    with hold_in_other_thread(single_threaded_blas()):
        (later := single_threaded_blas()).__enter__()
    assert get_blas_counts() == {1}
    assert get_max_thread_count() == min(2, joblib.cpu_count())
    later.__exit__(None, None, None)
    assert get_blas_counts() == {2}


@requires_openblas
def test_limit_applies_inside_threadpool_limits_of_another_thread():
    with threadpool_limits(3):
        with hold_in_other_thread(single_threaded_blas()):
            assert get_blas_counts() == {1}
        assert get_blas_counts() == {3}


def test_thread_local_limit_is_set_and_restored_in_each_thread(monkeypatch):
    state = threading.local()
    mkl = SimpleNamespace(
        internal_api="mkl",
        get_num_threads=lambda: getattr(state, "count", 4),
        set_num_threads=lambda count: setattr(state, "count", count),
    )
    controller = SimpleNamespace(select=lambda **_: SimpleNamespace(lib_controllers=[mkl]))
    monkeypatch.setattr(threads, "_limit", threads._create_limit(controller))
    with hold_in_other_thread(single_threaded_blas()):
        with single_threaded_blas():
            assert map_on_two_threads(mkl.get_num_threads) == [1, 1]
        assert mkl.get_num_threads() == 4


@pytest.mark.parametrize(("cpu_count", "user_limit"), [(3, 8), (8, 2), (8, 1)])
@pytest.mark.parametrize("visible_apis", [["blas", "openmp"], ["openmp"], []], ids=str)
def test_thread_count_respects_cpu_count_and_user_limit(
    monkeypatch, visible_apis, cpu_count, user_limit
):
    controller = ThreadpoolController().select(user_api=visible_apis)
    monkeypatch.setattr(threads, "_limit", threads._create_limit(controller))
    monkeypatch.setattr(threads, "_get_cpu_count", lambda: cpu_count)
    with threadpool_limits(user_limit), single_threaded_blas():
        assert get_max_thread_count() == (min(cpu_count, user_limit) if controller else cpu_count)


@requires_openblas
@requires_fork
def test_child_forked_during_a_fit_has_all_its_threads():
    def check_child():
        assert get_blas_counts() == {2}
        with single_threaded_blas():
            assert map_on_two_threads(get_blas_counts) == [{1}, {1}]
        assert get_blas_counts() == {2}

    map_on_two_threads(int)  # leaves an idle worker, which the child does not inherit
    with hold_in_other_thread(single_threaded_blas()):
        run_in_forked_child(check_child)
    with single_threaded_blas():
        run_in_forked_child(check_child)


@requires_fork
def test_child_forked_during_a_compilation_can_compile():
    def check_child():
        assert numba.njit(lambda x: x + 1)(1) == 2

    with hold_in_other_thread(numba.core.compiler_lock.global_compiler_lock) as released:
        threading.Timer(0.2, released.set).start()
        run_in_forked_child(check_child)


def test_thread_map_works_after_the_main_thread_exits():
    script = """
import threading
from skadmm.linalg.threads import thread_map

def map_after_main_thread():
    threading.main_thread().join()
    print(sorted(thread_map(threading.Barrier(2).wait, [60, 60], 2)))

threading.Thread(target=map_after_main_thread).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[0, 1]"


def test_workers_inherit_the_configuration_and_do_not_nest():
    def get_state():
        return get_config()["working_memory"], np.geterr()["over"], get_max_thread_count()

    expected_count = get_max_thread_count()
    with config_context(working_memory=7), np.errstate(over="raise"):
        assert map_on_two_threads(get_state) == [(7, "raise", 1)] * 2
    assert get_max_thread_count() == expected_count


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_error_cancels_pending_items_and_waits_for_running_ones(error):
    started, finished = [], []

    def process_item(index):
        started.append(index)
        try:
            if index == 5:
                _thread.interrupt_main() if error is KeyboardInterrupt else 1 / 0
            time.sleep(0.01)
        finally:
            finished.append(index)

    with pytest.raises(error):
        thread_map(process_item, range(1000), 3)
    assert len(started) < 1000
    assert len(started) - len(finished) <= 1  # the interrupt can precede the caller's try
    assert thread_map(abs, range(-50, 0), 3) == list(range(50, 0, -1))


@pytest.mark.skipif(sys.platform == "win32", reason="requires pthread_kill")
@pytest.mark.parametrize("caller_is_busy", [False, True])
def test_ctrl_c_aborts_running_items_at_a_cancellation_point(caller_is_busy):
    completed = []

    def run_long_item():
        is_caller = threading.current_thread() is threading.main_thread()
        if not is_caller:
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        elif not caller_is_busy:
            return
        for _ in range(1000):
            threads.choose_thread_count(1.0)
            time.sleep(0.01)
        completed.append(is_caller)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            map_on_two_threads(run_long_item)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert not completed


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_verbose_search_on_the_multiprocessing_backend():
    X, y = make_correlated(60, 5)
    search = ADMMLassoCV(alphas=5, cv=2, n_jobs=2, verbose=1)
    expected = search.fit(X, y).mse_path_
    with joblib.parallel_config(backend="multiprocessing"):
        assert_allclose(search.fit(X, y).mse_path_, expected)
