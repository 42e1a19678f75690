"""The time that threads spend on a CPU and waiting for one, from the scheduler's own counters."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.common import procfs
from rankpin.common.grouping import grouped
from rankpin.mapper.binding.observe import Thread

BUSY = 0.05  # a thread that is runnable for less of the time is a sleeping helper

_WINDOW_SECONDS = 5.0
# The kernel adds a wait to the counter only when it ends, so shorter windows mean little.
_SHORTEST_SECONDS = 0.25
_SPARE_THREADS = 0.5  # runnable on average, beyond one for each CPU, that raise no alarm
_FAIR_SHARE = 0.1


class _Counters(NamedTuple):
    time: float
    running: float
    waiting: float


class ThreadTimer:
    """Gives each thread's shares of the last few seconds, or of its life if that is shorter."""

    def __init__(self) -> None:
        self._history: dict[int, list[_Counters]] = {}
        self._previous: float | None = None
        self._names: dict[int, str] = {}

    def read(self, threads: Iterable[int], now: float) -> tuple[dict[int, Thread], float]:
        """The threads that still exist, and the window's length: 0 if there is none yet."""
        masks = {id: cpus for id in threads if (cpus := tuple(sorted(procfs.affinity(id))))}
        readings = ((id, _read_counters(id, now)) for id in masks)
        self._history = {id: self._extended(id, last) for id, last in readings if last}
        self._names = {id: name for id, name in self._names.items() if id in masks}
        self._previous = now
        window = max((now - past[0].time for past in self._history.values()), default=0.0)
        if window < _SHORTEST_SECONDS:
            return {id: Thread(id, cpus) for id, cpus in masks.items()}, 0.0
        return {id: self._timed(id, cpus) for id, cpus in masks.items()}, round(window, 2)

    def _extended(self, id: int, counters: _Counters) -> list[_Counters]:
        past = self._history.get(id, [])
        if not past and self._previous is not None:  # it started since the last sample
            past.append(_Counters(self._previous, 0.0, 0.0))
        past.append(counters)
        while len(past) > 2 and counters.time - past[1].time >= _WINDOW_SECONDS:
            del past[0]
        return past

    def _timed(self, id: int, cpus: tuple[int, ...]) -> Thread:
        if id not in self._history:  # it has yet to run
            return Thread(id, cpus)
        first, last = self._history[id][0], self._history[id][-1]
        seconds = last.time - first.time
        running = min(max(last.running - first.running, 0) / seconds, 1.0)
        waiting = min(max(last.waiting - first.waiting, 0) / seconds, 1.0 - running)
        if id not in self._names:
            self._names[id] = procfs.name(id)
        return Thread(id, cpus, self._names[id], round(running, 4), round(waiting, 4))


def _read_counters(thread: int, now: float) -> _Counters | None:
    """None where the kernel keeps no such statistics: it then has no file, or one of zeros."""
    fields = procfs.read(thread, "schedstat").split()
    if not fields or fields[2] == "0":
        return None
    return _Counters(now, int(fields[0]) / 1e9, int(fields[1]) / 1e9)


@dataclass(frozen=True)
class Overload:
    """More runnable threads than the CPUs that they are confined to."""

    cpus: tuple[int, ...]
    threads: Sequence[Thread]

    @property
    def runnable(self) -> float:
        return sum(thread.runnable for thread in self.threads)


def overloads(threads: Iterable[Thread]) -> Iterator[Overload]:
    """Of threads of one node. Waiting alone proves nothing, since anyone may hold the CPU."""
    by_mask = grouped((thread for thread in threads if thread.runnable >= BUSY), lambda t: t.cpus)
    waited = {mask for mask, alike in by_mask.items() if any(t.waiting >= BUSY for t in alike)}
    by_first_cpu = grouped(by_mask, lambda mask: mask[0])
    union = tuple(sorted(set[int]().union(*waited)))
    for cpus in sorted({*waited, union} if waited else (), key=lambda mask: (len(mask), mask)):
        allowed = set(cpus)
        masks = [m for cpu in cpus for m in by_first_cpu.get(cpu, ()) if allowed.issuperset(m)]
        confined = [thread for mask in masks for thread in by_mask[mask]]
        # On a loaded node a helper that wakes briefly also waits long, but it hardly runs.
        least = _FAIR_SHARE * sum(thread.running for thread in confined) / len(confined)
        overload = Overload(cpus, [thread for thread in confined if thread.running >= least])
        if overload.runnable > len(cpus) + _SPARE_THREADS:
            yield overload


def waiting_share(threads: Sequence[Thread]) -> float:
    """Of the time that they wanted a CPU."""
    runnable = sum(thread.runnable for thread in threads)
    return sum(thread.waiting for thread in threads) / runnable if runnable >= BUSY else 0.0
