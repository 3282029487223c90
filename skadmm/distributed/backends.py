"""Select where the sites run: on a Dask cluster, or in threads of this process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

from joblib import Parallel, delayed

from skadmm.distributed.blocks import Block, is_dask
from skadmm.problems.consensus.site import Sites


class Backend(Sites, Protocol):
    """Runs requests on blocks and, after `build_sites`, on the sites built from them."""

    def build_sites(self, builders: Mapping[int, Callable[[Block], Any]]) -> None:
        """Replace each block by the result of its builder, and drop the blocks that have none."""


class LocalSites:
    """Sites in this process. They run in threads, so their factorisations stay cached."""

    def __init__(self, parallel: Parallel, blocks: Sequence[Block]):
        self.n_rounds = 0
        self._parallel, self._states = parallel, list(blocks)

    def __len__(self) -> int:
        return len(self._states)

    def build_sites(self, builders: Mapping[int, Callable[[Block], Any]]) -> None:
        self._states = self._parallel(delayed(builders[i])(self._states[i]) for i in builders)

    def run_round[Response](self, requests: Sequence[Callable[[Any], Response]]) -> list[Response]:
        self.n_rounds += 1
        pairs = zip(requests, self._states, strict=True)
        return self._parallel(delayed(request)(state) for request, state in pairs)


@contextmanager
def open_backend(named_blocks: Mapping[str, Block], n_jobs: int | None) -> Iterator[Backend]:
    """Yield a backend for the blocks. Dask chunks use the default client, if there is one."""
    blocks = list(named_blocks.values())
    with ExitStack() as stack:
        is_lazy = [is_dask(X) for X, _, _ in blocks]
        if any(is_lazy):
            import dask

            from skadmm.distributed.cluster import ClusterSites, open_default_client

            if not all(is_lazy):
                raise ValueError("X mixes Dask and in-memory sites. Pass them all in one form.")
            if client := stack.enter_context(open_default_client()):
                yield stack.enter_context(ClusterSites(client, named_blocks))
                return
            blocks = dask.compute(*blocks)
        parallel = Parallel(n_jobs, prefer="threads", require="sharedmem")
        yield LocalSites(stack.enter_context(parallel), blocks)
