"""Race skadmm against its peers on one case, at equal accuracy. Knows no model."""

import math
import multiprocessing
import os
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

OURS = "skadmm"
PAUSE = 0.12  # seconds; idle BLAS and OpenMP threads spin for about a tenth of a second
REPEAT_BUDGET = 0.2  # seconds of repeated calls for one contender
MAX_REPEATS = 20
CLEARLY_SLOWER = 1.5  # times the fastest accurate peer
FIRST_LIMIT = 0.3  # seconds allowed to a killable call at first, while no peer has passed
COLD_START = 0.04  # seconds that a first call, or one in a fork, may lose to cold caches

Objective = Callable[[Any], Any] | None


def decades(loosest: int, tightest: int) -> tuple[float, ...]:
    """Return the tolerances from ``10**-loosest`` to ``10**-tightest``."""
    return tuple(10.0**-k for k in range(loosest, tightest + 1))


class Timed(NamedTuple):
    """The answer of a peer that keeps its own clock, such as one in another process.

    It is None if the peer reached its time limit.
    """

    answer: Any
    seconds: float


@dataclass(frozen=True)
class Peer:
    """A rival of skadmm.

    Attributes
    ----------
    name : str
    run : callable
        The whole call to time. It takes one of `settings`, or nothing if there are none,
        and returns what the case's objective takes, or a `Timed` holding that.
    settings : sequence
        Tolerances, iteration counts or other settings, cheapest first.
    warm_up : callable, optional
        A cheap call that triggers whatever the peer compiles.
    killable : bool
        Try the settings in a fork that is killed at the time limit. Without it a call always
        runs to its end. Not for peers that use OpenMP threads, worker processes or sockets.
    ranked : bool
        If false, the peer gets a line of its own and stays out of the suite's summary.
    """

    name: str
    run: Callable[..., Any]
    settings: Sequence[Any] = ()
    warm_up: Callable[[], Any] | None = None
    killable: bool = False
    ranked: bool = True


@dataclass(frozen=True)
class Case:
    """One problem and everyone who solves it.

    Attributes
    ----------
    ours : callable
        The whole skadmm call, at its defaults.
    peers : sequence of Peer
    objective : callable, optional
        Maps an answer to its objective, or to an array of them (one per target, or per point on
        a path) that must all be accurate. It must not rely on any solver. With None, only time
        is compared.
    time_limit : float
        Seconds after which a peer's call counts as too slow.
    match_ours : bool
        Peers must reach skadmm's objective, not the best known. For non-convex problems.
    """

    ours: Callable[[], Any]
    peers: Sequence[Peer]
    objective: Objective = None
    time_limit: float = 4.0
    match_ours: bool = False


@dataclass
class Attempt:
    """One call. It has no objective if it failed or was killed."""

    seconds: float
    objective: list[float] | None = None
    failure: str | None = None


def relative_error(objective: Sequence[float] | None, best: Sequence[float] | None) -> float:
    """Return the largest relative excess of `objective` over `best`."""
    if objective is None or best is None or not np.isfinite(objective).all():
        return math.inf
    excess = np.subtract(objective, best) / np.maximum(np.abs(best), np.finfo(float).tiny)
    return float(np.max(excess, initial=0.0))


def race(
    case: Case, accuracy: float, only: Collection[str] = (), best: Sequence[float] | None = None
) -> dict[str, Any]:
    """Time the contenders named in `only` (default: all), given the `best` objective known."""
    contest = _Contest(case, accuracy, best)
    results = {}
    if not only or OURS in only:
        results[OURS] = contest.time_ours()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # loose tolerances make peers complain
        results |= contest.time_peers([p for p in case.peers if not only or p.name in only])
    return {"accuracy": accuracy, "best": contest.best, "results": results}


def _clock(call: Callable[[], Any]) -> Timed:
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    return answer if isinstance(answer, Timed) else Timed(answer, seconds)


def _best_time(call: Callable[[], Any]) -> float:
    time.sleep(PAUSE)
    times = [_clock(call).seconds]
    while sum(times) < REPEAT_BUDGET and len(times) < MAX_REPEATS:
        times.append(_clock(call).seconds)
    return min(times)


def _attempt(call: Callable[[], Any], objective: Objective, kill_after: float = 0.0) -> Attempt:
    try:
        signal.setitimer(signal.ITIMER_REAL, kill_after)  # the default action ends the process
        answer, seconds = _clock(call)
        signal.setitimer(signal.ITIMER_REAL, 0.0)
        values = [] if not objective else math.inf if answer is None else objective(answer)
    except Exception as error:
        return Attempt(0.0, failure=traceback.format_exception_only(error)[-1].strip())
    return Attempt(seconds, np.ravel(values).astype(float).tolist())


def _attempt_in_fork(call: Callable[[], Any], objective: Objective, limit: float) -> Attempt:
    """Attempt a call that may have to be killed, as compiled loops cannot be interrupted."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        sender.send(_attempt(call, objective, limit))
        os._exit(0)  # the exit handlers belong to the parent's thread and process pools

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGALRM:
            return Attempt(limit)
        return Attempt(0.0, failure=f"crashed with exit code {child.exitcode}")
    finally:
        child.join()


def _bind_settings(peer: Peer) -> list[Callable[[], Any]]:
    return [partial(peer.run, setting) for setting in peer.settings] or [peer.run]


class _Contest:
    """The attempts made on one case, and the best objective that any of them reached."""

    def __init__(self, case: Case, accuracy: float, best: Sequence[float] | None) -> None:
        self.case, self.accuracy, self.best = case, accuracy, best
        self.attempts: dict[str, dict[int, Attempt]] = {peer.name: {} for peer in case.peers}

    def time_ours(self) -> dict[str, Any]:
        attempt = _attempt(self.case.ours, self.case.objective)  # also the warm-up
        if attempt.failure is None:
            if self.case.match_ours:
                self.best = attempt.objective
            self._learn(attempt)
            attempt.seconds = min(attempt.seconds, _best_time(self.case.ours))
        return vars(attempt)

    def time_peers(self, peers: Sequence[Peer]) -> dict[str, Any]:
        for peer in peers:
            if peer.warm_up and (attempt := _attempt(peer.warm_up, None)).failure:
                self.attempts[peer.name][0] = attempt
        while self._advance(peers) or self._challenge_best():
            pass
        # Settled before any peer is timed again, so that cold times are compared with cold ones.
        timeout = {peer.name: self._get_timeout(peer) for peer in peers}
        return {peer.name: self._result(peer, timeout[peer.name]) for peer in peers}

    def _learn(self, attempt: Attempt) -> None:
        if attempt.objective is None or not np.isfinite(attempt.objective).all():
            return
        if self.best is None:
            self.best = attempt.objective
        elif not self.case.match_ours:
            self.best = np.minimum(self.best, attempt.objective).tolist()

    def _is_accurate(self, attempt: Attempt) -> bool:
        return relative_error(attempt.objective, self.best) <= self.accuracy

    def _find_passing_index(self, peer: Peer) -> int | None:
        attempts = self.attempts[peer.name]
        return min(
            (index for index in attempts if self._is_accurate(attempts[index])), default=None
        )

    def _leader(self) -> tuple[float, Peer | None]:
        """Return the time of the fastest accurate peer, and the peer."""
        passed = [
            (self.attempts[peer.name][index].seconds, peer)
            for peer in self.case.peers
            if peer.ranked and (index := self._find_passing_index(peer)) is not None
        ]
        return min(passed, key=lambda entry: entry[0], default=(math.inf, None))

    def _get_timeout(self, peer: Peer) -> float:
        """Return the time beyond which `peer` is too slow, or clearly not the fastest."""
        to_beat = self._leader()[0] if peer.ranked else math.inf
        return min(CLEARLY_SLOWER * to_beat + COLD_START, self.case.time_limit)

    def _try(self, peer: Peer, index: int, limit: float) -> None:
        call = _bind_settings(peer)[index]
        if peer.killable:
            attempt = _attempt_in_fork(call, self.case.objective, limit)
        else:
            attempt = _attempt(call, self.case.objective)
        self.attempts[peer.name][index] = attempt
        self._learn(attempt)

    def _next_step(self, peer: Peer) -> tuple[float, int] | None:
        """Return the peer's latest time and the index to try, or None if it has finished.

        This is asked afresh at each step, since a better objective can fail a setting that passed.
        """
        seconds = 0.0
        for index in range(len(_bind_settings(peer))):
            attempt = self.attempts[peer.name].get(index)
            if attempt is None:
                return seconds, index
            seconds = attempt.seconds
            if attempt.failure or self._is_accurate(attempt) or seconds >= self._get_timeout(peer):
                break
            if attempt.objective is None:  # killed at a limit that has since been raised
                return seconds, index
            if not np.isfinite(attempt.objective).all():  # out of iterations, or diverged
                break
        return None

    def _advance(self, peers: Sequence[Peer]) -> bool:
        """Take a step for the peer that is quickest so far, which spares us the slow ones."""
        steps = [(*step, peer) for peer in peers if (step := self._next_step(peer))]
        if not steps:
            return False
        seconds, index, peer = min(steps, key=lambda step: step[0])
        limit = self._get_timeout(peer)
        if len(steps) > 1 and self._leader()[1] is None:
            limit = min(limit, max(FIRST_LIMIT, 4 * seconds))
        self._try(peer, index, limit)
        return True

    def _challenge_best(self) -> bool:
        """Run the leader at a tighter setting, lest everyone agree on a poor objective."""
        seconds, leader = self._leader()
        if seconds > self.case.time_limit / 4 or self.case.match_ours:
            return False
        index = min(self._find_passing_index(leader) + 2, len(_bind_settings(leader)) - 1)
        if index in self.attempts[leader.name]:
            return False
        self._try(leader, index, self.case.time_limit)
        return True

    def _result(self, peer: Peer, timeout: float) -> dict[str, Any]:
        """Return the peer's loosest accurate attempt, or else the one where it gave up."""
        attempts = self.attempts[peer.name]
        index = self._find_passing_index(peer)
        if index is None:
            index = max(attempts)
        elif attempts[index].seconds < min(timeout, self.case.time_limit / 2):
            attempts[index].seconds = min(
                attempts[index].seconds, _best_time(_bind_settings(peer)[index])
            )
        return vars(attempts[index]) | {
            "setting": peer.settings[index] if peer.settings else None,
            "exhausted": index == len(_bind_settings(peer)) - 1
            and attempts[index].objective is not None,
            "ranked": peer.ranked,
        }
