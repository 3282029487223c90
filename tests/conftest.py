import gc
import os
import signal

import matplotlib.pyplot as plt
import pytest

plt.switch_backend("agg")
# A background job inherits an ignored SIGINT, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Test processes inherit this. Idle BLAS threads would otherwise spin on each other's cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
gc.set_threshold(200_000)  # compiling allocates many objects that stay alive


def pytest_collection_finish():
    gc.freeze()  # so that no collection traverses the thousands of test items


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
