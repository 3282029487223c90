"""Oversized requests are refused before any work, and freed memory is reused."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import skadmm
from skadmm.distributed import ADMMConsensus
from skadmm.linalg.memory import require_allocation
from skadmm.restoration import ADMMTVDenoiser, trend_filter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")

X = np.random.default_rng(0).normal(size=(1000, 3))
y, LABELS, TARGETS = X[:, 0], np.arange(1000) // 2, np.ones((1000, 500))
WIDE, WIDER = (sparse.csr_array((1000, width)) for width in (10**6, 10**8))
LASSO, TALL = skadmm.ADMMLasso(), sparse.eye_array(10**6, 3, format="csr")


@pytest.fixture(autouse=True)
def limit_address_space():
    import resource

    with open("/proc/self/statm") as file:
        used_bytes = int(file.read().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**31, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def transform_many_rows():
    coder = skadmm.ADMMSparseCoder(X, alpha=1.0)
    return coder.transform(TALL)


def transform_many_users():
    model = skadmm.ADMMMatrixFactorization(300, alpha=1.0, max_iter=1, tol=0)
    return model.fit(X[:4]).transform(TALL)


REQUESTS = {
    "100,000,000 columns": lambda: LASSO.fit(WIDER, y),
    "100,000,000 alphas": lambda: skadmm.ADMMLassoCV(alphas=10**8).fit(X, y),
    "1,000,000 values of l1_ratio and 1,000 alphas": lambda: skadmm.ADMMElasticNetCV(
        l1_ratio=np.linspace(0.1, 1, 10**6), alphas=1000
    ).fit(X, y),
    "1,000 alphas": lambda: skadmm.ADMMFusedLasso().path(WIDE, y, alphas=1000),
    "groups with 1,000,000,000": lambda: skadmm.ADMMGroupLasso(groups=[range(10**9)]).fit(X, y),
    "500 outputs on shape": lambda: skadmm.ADMMClassifier(loss="hinge").fit(WIDE, LABELS),
    "500 outputs on 1,000,000 columns": lambda: ADMMConsensus(LASSO).fit(WIDE, TARGETS),
    "n_blocks=1,000": lambda: ADMMConsensus(LASSO, n_blocks=1000).fit(WIDE, y),
    "1,000,000 halves": lambda: skadmm.ADMMStabilitySelection(LASSO, n_subsamples=10**6).fit(X, y),
    "penalty_matrix of shape .100000000": lambda: skadmm.ADMMGeneralizedLasso(
        penalty_matrix=sparse.coo_array((10**8, 3))
    ).fit(X, y),
    "1,000,000 rows with 1,000 atoms": transform_many_rows,
    "1,000,000 users": transform_many_users,
    "shape .100000000,": lambda: trend_filter(np.broadcast_to(1.0, 10**8), 1.0),
    "shape .30000000,": lambda: ADMMTVDenoiser(1.0).fit(sparse.eye_array(1, 3 * 10**7)),
    "50,000 free columns": lambda: skadmm.ADMMQuantileRegressor(0).fit(
        sparse.eye_array(50_000), np.arange(50_000.0)
    ),
    "A size beyond int64": lambda: require_allocation(1e30, "A size beyond int64", "Lower it"),
}


@pytest.mark.parametrize("description", REQUESTS)
def test_an_oversized_request_is_refused_with_its_size(description):
    with pytest.raises(MemoryError, match=rf"{description}.* needs (about )?[\d,]+ MiB"):
        REQUESTS[description]()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests glibc's allocator")
def test_freed_memory_is_reused_only_inside_the_context():
    script = """
import ctypes, numpy
from skadmm.linalg.memory import reuse_freed_memory
(sbrk := ctypes.CDLL(None).sbrk).restype = ctypes.c_size_t
with reuse_freed_memory():
    print(numpy.empty(2**19).ctypes.data < sbrk(0))
print(numpy.empty(2**20 - 2**10).ctypes.data < sbrk(0))
"""
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["True", "False"]  # whether each array is in the heap
