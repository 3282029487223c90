"""Run adelie, which needs NumPy 1, in a persistent process of another environment.

This file is both ends of the pipe: imported, it is the client, and run, it is the server.
"""

import os
import pickle
import subprocess
import sys
import time
from functools import cache

import numpy as np
from scipy import sparse

PROTOCOL = 4  # arrays pickled with protocol 5 by NumPy 2 do not load in NumPy 1

python: str | None = None  # the interpreter that has adelie
versions: dict[str, str] = {}


@cache
def _server() -> subprocess.Popen:
    if python is None:
        raise RuntimeError("adelie needs --adelie-python")
    # -P keeps this directory off the path. The server ends when its input closes.
    server = subprocess.Popen(
        [python, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    versions["adelie"] = pickle.load(server.stdout)
    return server


def request(**message):
    """Send `data` to keep, or the settings of a fit on it. A fit returns (answer, seconds)."""
    server = _server()
    pickle.dump(message, server.stdin, PROTOCOL)
    server.stdin.flush()
    reply = pickle.load(server.stdout)
    if isinstance(reply, str):
        raise RuntimeError(reply)
    return reply


def _fit(adelie, X, y, weights, alphas, n_threads, **settings):
    """Return coefficients and intercepts, with a column for each target or alpha."""
    if sparse.issparse(X):
        matrix = adelie.matrix.sparse(sparse.csc_matrix(X), n_threads=n_threads)
    else:
        matrix = adelie.matrix.dense(np.asfortranarray(X), n_threads=n_threads)
    states = [
        adelie.grpnet(
            matrix,
            adelie.glm.gaussian(np.ascontiguousarray(target), weights=weights, dtype=X.dtype.type),
            lmda_path=alphas,
            n_threads=n_threads,
            early_exit=False,
            progress_bar=False,
            **settings,
        )
        for target in y.reshape(len(y), -1).T
    ]
    if any(len(state.intercepts) < len(alphas) for state in states):
        return None  # out of iterations
    return (
        np.hstack([state.betas.toarray().T for state in states]),
        np.hstack([state.intercepts for state in states]),
    )


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever adelie prints must not end up among the replies
    import adelie

    adelie.logger.logger.disabled = True
    reply, data = adelie.__version__, {}
    while True:
        pickle.dump(reply, replies, PROTOCOL)
        replies.flush()
        try:
            message = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        if "data" in message:
            reply, data = None, message["data"]
            continue
        start = time.perf_counter()
        try:
            reply = _fit(adelie, **data, **message), time.perf_counter() - start
        except Exception as error:
            reply = repr(error)


if __name__ == "__main__":
    _serve()
