"""Several sets of sites over one backend, so that all the folds read the same chunks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from skadmm.distributed.backends import Backend
from skadmm.distributed.blocks import Block


class _State(NamedTuple):
    block: Block
    site: Any


class SiteSubset:
    """A `Backend` over `backend`, which keeps its blocks and the sites of one subset at a time.

    Subsets with the same `root` rebuild their sites whenever another has replaced them.
    """

    def __init__(self, backend: Backend, root: Self | None = None):
        self.n_rounds, self.backend, self._root = 0, backend, self if root is None else root
        self._builders = self._active_builders = dict[int, Callable[[Block], Any]]()

    def __len__(self) -> int:
        return len(self._builders or self.backend)

    def build_sites(self, builders: Mapping[int, Callable[[Block], Any]]) -> None:
        self._builders = dict(builders)

    def run_round[Response](self, requests: Sequence[Callable[[Any], Response]]) -> list[Response]:
        self.n_rounds += 1
        backend, builders, indices = self.backend, self._builders, range(len(self.backend))
        if not builders:
            return backend.run_round([partial(_call_on_block, request) for request in requests])
        if self._root._active_builders is not builders:
            backend.build_sites({i: partial(_attach_site, builders.get(i)) for i in indices})
            self._root._active_builders = builders
        by_index = dict(zip(builders, requests, strict=True))
        responses = backend.run_round([partial(_call_on_site, by_index.get(i)) for i in indices])
        return [responses[index] for index in builders]


def _call_on_block(request: Callable[[Block], Any], state: Any) -> Any:
    return request(state.block if isinstance(state, _State) else state)


def _attach_site(builder: Callable[[Block], Any] | None, state: Any) -> _State:
    return _call_on_block(lambda block: _State(block, builder and builder(block)), state)


def _call_on_site(request: Callable[[Any], Any] | None, state: _State) -> Any:
    return request and request(state.site)
