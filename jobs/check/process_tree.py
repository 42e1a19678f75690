"""A rank's processes, and which of them are its program."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from rankpin.common import procfs
from rankpin.mapper.binding.apply import PLAN_VARIABLE


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    resident_pages: int
    threads: list[int]
    environ: dict[str, str] | None  # None if unreadable, or overwritten as by setproctitle


@dataclass(frozen=True)
class Program:
    main: Process  # its name, variables and memory policy stand for the rank's
    processes: list[Process]  # the largest first
    binder: Process | None  # the nearest at or above `main` that still has rankpin's plan


class ProcessTree:
    """All that descends from `root`. A process that was once seen stays when it is orphaned."""

    def __init__(self, root: int, ignored: Collection[int] = ()) -> None:
        self._known = [root]
        self._ignored = ignored

    def read(self) -> dict[int, Process]:
        tree: dict[int, Process] = {}
        queue = list(self._known)
        for pid in queue:
            if pid not in tree and pid not in self._ignored and (process := _read(pid)):
                tree[pid] = process
                queue += procfs.children(pid)
        self._known = list(tree)
        return tree


def program_of(tree: Mapping[int, Process], busy: Collection[int], bound: bool) -> Program:
    """Leave out wrappers that only wait for a child, and helpers beside the program.

    A script that runs `numactl app | tee log` keeps all CPUs, but that says nothing of the rank.
    `busy` are the processes that use a CPU. With `bound`, the tree's root had a plan.
    """

    def lineage(process: Process) -> Iterator[Process]:
        yield process
        while process.parent in tree:
            yield (process := tree[process.parent])

    def binder(process: Process) -> Process | None:
        return next((p for p in lineage(process) if PLAN_VARIABLE in (p.environ or ())), None)

    # A container's runtime has threads of its own, but is smaller than what it runs.
    wrappers = {
        parent.pid
        for child in tree.values()
        if (parent := tree.get(child.parent)) and parent.pid not in busy
        if len(parent.threads) == 1 or parent.resident_pages < child.resident_pages
    }
    planned = {pid for pid, process in tree.items() if bound or binder(process)}
    main = max(
        (process for process in tree.values() if process.pid not in wrappers),
        key=lambda process: (process.pid in planned, process.pid in busy, process.resident_pages),
    )

    def belongs(process: Process) -> bool:
        alike = process.name == main.name
        if main.pid in planned:
            return process.pid in planned and (alike or process.pid not in wrappers)
        related = alike or process.pid in busy or main in lineage(process)
        return related and process.pid not in wrappers

    members = sorted(filter(belongs, tree.values()), key=lambda process: -process.resident_pages)
    return Program(main, members, binder(main))


def _read(pid: int) -> Process | None:
    """None once it has begun to exit. Its variables vanish then, so they are read first."""
    environ = _environment(pid)
    before, _, after = procfs.read(pid, "stat").rpartition(") ")
    fields = after.split()
    if not fields or fields[20] == "0":  # no address space
        return None
    name = before.partition("(")[2]
    return Process(pid, int(fields[1]), name, int(fields[21]), procfs.threads(pid), environ)


def _environment(pid: int) -> dict[str, str] | None:
    """Unlike procfs.environment, this tells an empty one from one that cannot be had."""
    try:
        *entries, rest = procfs.read_or_raise(pid, "environ").split("\0")
    except OSError:
        return None
    if rest or not all("=" in entry for entry in entries):
        return None  # a process title has taken its place
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}
