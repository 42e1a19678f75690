"""Sampling one rank from outside, within a small budget of CPU time."""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rankpin.common import procfs
from rankpin.common.cgroups import cpu_quota
from rankpin.common.grouping import flat
from rankpin.jobs.check.budget import Budget
from rankpin.jobs.check.gpu_monitor import GpuLoad, GpuMonitor, gpu_use
from rankpin.jobs.check.phases import Phases
from rankpin.jobs.check.process_tree import Process, ProcessTree, Program, program_of
from rankpin.jobs.check.run_queue import BUSY, ThreadTimer
from rankpin.jobs.check.worlds import infer_lone_world
from rankpin.mapper.binding.apply import DENIED_VARIABLE
from rankpin.mapper.binding.assignment import assignment
from rankpin.mapper.binding.driver import opened_gpus, visible_gpus
from rankpin.mapper.binding.observe import (
    Observation,
    Throttling,
    gpu_variables,
)
from rankpin.mapper.binding.pages import MemoryUse, memory_of
from rankpin.mapper.node import Node
from rankpin.mapper.topology.narrowing import narrow

SHORTEST_PAUSE = 0.02  # seconds
_LONGEST_PAUSE = 2.0
_FIRST_GPU_POLL_SECONDS = 0.5  # a brief program is spared the start of NVML
_MAPPED_PROCESSES = 4  # the largest, whose pages are counted

# Each of these changes its binding or variables and then becomes the program.
_PREFIX_COMMANDS = {"env", "taskset", "numactl", "hwloc-bind", "nice", "stdbuf", "rankpin"}


@dataclass(frozen=True)
class _Maps:
    """What is dear to read: it has a budget of its own."""

    memory: MemoryUse
    opened_gpus: tuple[str, ...]
    lone_world: str | None


class RankSampler:
    """Follows the process tree at `rank.pid`. A plan that `rank` has outlasts its variable."""

    def __init__(
        self, rank: Observation, node: Node, *, bound: bool = False, ignored: Collection[int] = ()
    ) -> None:
        """With `bound`, the caller has just bound that process, so all below it is the program."""
        self.latest = self._identity = rank
        self.running = True
        self.budget, self._maps_budget = Budget(0.003, 0.01), Budget(0.001, 0.005)
        self._node, self._bound = node, bound
        self._tree, self._timer = ProcessTree(rank.pid, ignored), ThreadTimer()
        self._phases = Phases()
        self._maps: dict[str, _Maps] = {}  # the last that were read, by program
        self._previous: tuple[Observation, float] | None = None
        self._variables: dict[str, dict[str, str]] = {}  # the last that were readable, by program
        self._quota = cpu_quota(rank.pid)
        self._first_periods = self._periods()

    def summary(self) -> Observation:
        """The sample that stands for the run so far; if there is none, the rank unobserved."""
        return self._phases.representative() or self._identity

    def sample(self, gpus: Mapping[str, GpuLoad]) -> bool:
        """Take one, and say whether it counts, which it does if the previous one bears it out.

        While MPI starts, hwloc hops over every CPU to ask what it is; that is no binding.
        """
        now, maps_cost = time.monotonic(), self._maps_budget.spent
        with self.budget.spending():
            seen = self._observe(gpus, now)
            previous, self._previous = self._previous, (seen, now) if seen else None
            counts = False
            if seen and previous and _agree(seen, previous[0]):
                self._phases.add(seen, now - previous[1])
                self.latest, counts = seen, True
        self.budget.spent -= self._maps_budget.spent - maps_cost
        return counts

    def follow(self, report: Callable[[Mapping[str, bool]], None] = lambda _: None) -> None:
        """Sample ever more rarely until the rank ends.

        After each sample that counts, `report` is told which of the node's GPUs are in use.
        """
        # A program that is seen from its start may be brief, and changes most at first.
        self.budget, self._maps_budget = Budget(0.003, 0.07), Budget(0.001, 0.03)
        monitor, pause, counted = None, SHORTEST_PAUSE, False
        first_poll = time.monotonic() + _FIRST_GPU_POLL_SECONDS
        while self.running:
            time.sleep(max(pause if counted else SHORTEST_PAUSE, self.budget.delay()))
            if time.monotonic() >= first_poll:
                monitor = monitor or GpuMonitor(self._node)
                monitor.poll()
            if counted := self.sample(monitor.loads if monitor else {}):
                pause = min(1.3 * pause, _LONGEST_PAUSE)
                report(monitor.in_use if monitor else {})

    def _observe(self, gpus: Mapping[str, GpuLoad], now: float) -> Observation | None:
        tree = self._tree.read()
        if self._identity.pid not in tree:
            self.running = procfs.is_running(self._identity.pid)  # it may be amid an exec
            return None
        threads, seconds = self._timer.read(flat(each.threads for each in tree.values()), now)
        busy = {
            process.pid
            for process in tree.values()
            if sum(threads[id].runnable for id in process.threads if id in threads) >= BUSY
        }
        program = program_of(tree, busy, self._bound)
        main = program.main
        if main.name in _PREFIX_COMMANDS and main.pid not in busy:
            return None
        seen = replace(
            self._planned(program),
            observed=True,
            pid=main.pid,
            command=main.name,
            processes=tuple(process.pid for process in program.processes),
            seconds=seconds,
            throttling=self._throttling(),
        )
        ids = flat(process.threads for process in program.processes)
        seen = seen.with_threads((threads[id] for id in sorted(ids) if id in threads), self._node)
        maps = self._read_maps(program, seen)
        if maps is None or not seen.threads:
            return None
        seen = replace(seen, **maps.memory._asdict())
        seen = self._with_gpus(seen, program, maps.opened_gpus)
        use = tuple(gpu_use(gpus, tree, [gpu.pci for gpu in seen.gpus]))
        return replace(seen, gpu_use=use, lone_world=maps.lone_world)

    def _planned(self, program: Program) -> Observation:
        if self._bound or program.binder is None:
            return self._identity
        environ = program.binder.environ or {}
        return replace(
            self._identity, planned=assignment(environ), denied=environ.get(DENIED_VARIABLE)
        )

    def _read_maps(self, program: Program, seen: Observation) -> _Maps | None:
        """The last reading will do until the budget allows another. None if the program ended."""
        if seen.command in self._maps and self._maps_budget.delay():
            return self._maps[seen.command]
        with self._maps_budget.spending():
            largest = [process.pid for process in program.processes[:_MAPPED_PROCESSES]]
            pids = list(dict.fromkeys([program.main.pid, *largest]))
            readings = list(map(memory_of, pids))
            by_node = itertools.zip_longest(*(each.pages_kib for each in readings), fillvalue=0)
            opened = opened_gpus(set[str]().union(*map(procfs.open_files, pids)))
            lone_world = infer_lone_world(seen)
            if not procfs.read(seen.pid, "cmdline"):
                return None
        memory = readings[0]._replace(pages_kib=tuple(map(sum, by_node)))
        self._maps[seen.command] = _Maps(memory, tuple(opened), lone_world)
        return self._maps[seen.command]

    def _with_gpus(
        self, seen: Observation, program: Program, opened: tuple[str, ...]
    ) -> Observation:
        """A script may start copies of its program on a GPU each, so those of all copies count."""
        main = program.main
        if main.environ is not None:
            self._variables[main.name] = main.environ
        environ = self._variables.get(main.name)
        copies = {
            frozenset(gpu_variables(process.environ).items()): process.environ
            for process in program.processes
            if _is_copy(process, main) and process.environ is not None
        }
        seen = seen.with_gpus(environ, self._ask_driver(environ, opened), self._node)
        if len(copies) < 2:
            return seen
        others = (seen.with_gpus(e, visible_gpus(e), self._node).gpus for e in copies.values())
        return replace(seen, gpus=tuple(dict.fromkeys(flat([seen.gpus, *others]))))

    def _ask_driver(
        self, environ: dict[str, str] | None, opened: tuple[str, ...]
    ) -> list[str] | None:
        if environ is None:
            return list(opened) or None
        if opened:  # starting the driver is slow, and needless if it opened what the variables name
            named = [gpu.pci for gpu in narrow(self._node, environ=environ).gpus]
            if set(named) == set(opened):
                return named
        # In another device cgroup the same variables name other GPUs; what it holds open is true.
        visible = visible_gpus(environ)
        return list(opened) if opened and not set(visible or ()) <= set(opened) else visible

    def _periods(self) -> tuple[int, int]:
        """How many of the quota's periods have passed, and in how many the cgroup was stopped."""
        counts: dict[str, str] = {}
        if self._quota:
            with contextlib.suppress(OSError):
                words = Path(self._quota[1], "cpu.stat").read_text().split()
                counts = dict(zip(words[::2], words[1::2], strict=False))
        return int(counts.get("nr_periods", 0)), int(counts.get("nr_throttled", 0))

    def _throttling(self) -> Throttling | None:
        if self._quota is None:
            return None
        (periods, stopped), (first_periods, first_stopped) = self._periods(), self._first_periods
        share = (stopped - first_stopped) / max(1, periods - first_periods)
        return Throttling(self._quota[0], round(share, 3))


def _is_copy(process: Process, main: Process) -> bool:
    return process.name == main.name and process.parent == main.parent


def _agree(seen: Observation, previous: Observation) -> bool:
    masks = {thread.id: thread.cpus for thread in previous.threads}
    steady = all(masks.get(thread.id, thread.cpus) == thread.cpus for thread in seen.threads)
    return steady and (seen.pid != previous.pid or seen.gpu_variables == previous.gpu_variables)
