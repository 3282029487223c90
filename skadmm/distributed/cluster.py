"""Sites on the workers of a Dask cluster."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import dask
from distributed import (
    Client,
    Future,
    KilledWorker,
    futures_of,
    get_client,
    get_worker,
    wait,
    worker_client,
)

from skadmm.distributed.blocks import Block, is_dask
from skadmm.linalg.memory import reuse_freed_memory
from skadmm.linalg.threads import single_threaded_blas

_POLL_INTERVAL = 0.5  # seconds between liveness checks of the workers


@contextmanager
def open_default_client() -> Iterator[Client | None]:
    """Yield the default client, or None. Inside a task, secede from the worker's thread pool."""
    try:
        get_worker()
    except ValueError:
        try:
            client = get_client()
        except ValueError:
            client = None
        yield client
    else:
        with worker_client() as client:
            yield client


class ClusterSites:
    """Pins all the tasks of a block to the worker that stores its X.

    Otherwise the scheduler would balance the load by transferring rows. It never reschedules a
    task that is pinned to a dead worker, so this class reassigns blocks and counts failures.
    """

    def __init__(self, client: Client, blocks: Mapping[str, Block]):
        self.n_rounds = 0
        self._client, self._names = client, list(blocks)
        self._blocks = dict(enumerate(blocks.values()))
        self._builders: Mapping[int, Callable[[Block], Any]] = {}
        self._workers: dict[int, str] = {}
        self._states: dict[int, Any] = {}  # a block of futures, or the future of its site
        self._chunk_futures: list[Future] = []  # released once the sites are built

    def __len__(self) -> int:
        return len(self._blocks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Release explicitly, because a traceback can keep the futures referenced.
        _release_futures([*self._chunk_futures, *futures_of(list(self._states.values()))])

    def build_sites(self, builders: Mapping[int, Callable[[Block], Any]]) -> None:
        """Replace each block by the result of its builder, and drop the blocks that have none."""
        self._builders = builders
        self._blocks = {index: self._blocks[index] for index in builders}
        self._workers = {index: self._workers[index] for index in builders.keys() & self._workers}
        self._states = self._submit_tasks({index: builders[index] for index in self._workers})
        _release_futures(self._chunk_futures)

    def run_round[Response](self, requests: Sequence[Callable[[Any], Response]]) -> list[Response]:
        """Run one request per block, and retry the blocks of workers that die."""
        self.n_rounds += 1
        pending = dict(zip(self._blocks, requests, strict=True))
        responses: dict[int, Response] = {}
        failure_counts: Counter[int] = Counter()
        while pending:
            # Retry one block at a time, so that a further failure identifies its cause.
            batch = [index for index in pending if failure_counts[index]][:1] or list(pending)
            responses |= self._run_batch({index: pending[index] for index in batch})
            for index in batch:
                if index in responses:
                    del pending[index]
                elif index not in self._workers:
                    failure_counts[index] += 1
                    self._check_failure_count(index, failure_counts[index])
        return [responses[index] for index in self._blocks]

    def _check_failure_count(self, index: int, failure_count: int) -> None:
        limit = dask.config.get("distributed.scheduler.allowed-failures")
        if failure_count > limit:
            raise RuntimeError(
                f"{failure_count} workers died while processing {self._names[index]}, and "
                f"distributed.scheduler.allowed-failures is {limit}. Check the workers' logs; "
                "if they ran out of memory, use smaller chunks."
            )

    def _run_batch(self, requests: Mapping[int, Callable[[Any], Any]]) -> dict[int, Any]:
        """Return the responses by block index, or no responses if a worker dies."""
        while unassigned := [index for index in requests if index not in self._workers]:
            self._assign_workers(unassigned)
        futures = self._submit_tasks(requests)
        try:
            return self._client.sync(self._gather_responses, futures)
        finally:
            _release_futures(list(futures.values()))

    def _submit_tasks(self, functions: Mapping[int, Callable[[Any], Any]]) -> dict[int, Future]:
        """Apply each function to its block on that block's worker, with one message per worker."""
        indices_by_worker = defaultdict(list)
        for index in functions:
            indices_by_worker[self._workers[index]].append(index)
        futures: dict[int, Future] = {}
        for worker, indices in indices_by_worker.items():
            arguments = [functions[i] for i in indices], [self._states[i] for i in indices]
            # Later rounds have priority, so that a new site is used before it can be spilled.
            tasks = self._client.map(
                run_consensus_task, *arguments, workers=[worker], pure=False, priority=self.n_rounds
            )
            futures.update(zip(indices, tasks, strict=True))
        return futures

    def _assign_workers(self, indices: list[int]) -> None:
        """Compute these blocks without restrictions, and pin each to the worker that has its X."""
        chunks = [chunk for index in indices for chunk in self._blocks[index] if is_dask(chunk)]
        futures = {future.key: future for future in futures_of(self._client.persist(chunks))}
        self._chunk_futures += futures.values()
        wait(list(futures.values()))
        workers_by_key, killed = self._client.who_has(list(futures.values())), {}
        for index in indices:
            block = [futures[part.key] if is_dask(part) else part for part in self._blocks[index]]
            try:
                for future in futures_of(block):
                    if future.status in ("error", "cancelled"):
                        future.result()
            except Exception as error:
                if isinstance(error, KilledWorker) and len(indices) > 1:
                    killed[index] = block
                    continue
                error.add_note(f"Raised while computing {self._names[index]}.")
                raise
            if workers := workers_by_key.get(block[0].key):  # empty if its worker has just died
                _release_futures(futures_of([self._states.get(index)]))
                self._workers[index], self._states[index] = workers[0], block
                if self._builders:
                    self._states |= self._submit_tasks({index: self._builders[index]})
        # The scheduler fails every task queued on a dead worker, so rerun those one at a time.
        _release_futures(futures_of(list(killed.values())))
        for index in killed:
            self._client.sync(asyncio.sleep, 0)  # the event loop must drop the failed keys first
            self._assign_workers([index])

    async def _gather_responses(self, futures: dict[int, Future]) -> dict[int, Any]:
        """Return the results or, if a worker dies, unassign its blocks and return no results."""

        async def gather_results() -> dict[int, Any]:
            await wait(list(futures.values()))  # unlike gather, cancelling this logs no errors
            return await self._client.gather(futures, asynchronous=True)

        task = asyncio.ensure_future(gather_results())
        while not (await asyncio.wait([task], timeout=_POLL_INTERVAL))[0]:
            alive = await self._client.nthreads()
            if any(worker not in alive for worker in self._workers.values()):
                task.cancel()
                self._workers = {i: w for i, w in self._workers.items() if w in alive}
                return {}
        return task.result()


def run_consensus_task[Response](function: Callable[[Any], Response], state: Any) -> Response:
    """Run a request on a worker. The dashboard shows this function's name."""
    with single_threaded_blas(), reuse_freed_memory():
        return function(state)


def _release_futures(futures: list[Future]) -> None:
    while futures:
        futures.pop().release()
