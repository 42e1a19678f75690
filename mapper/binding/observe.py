"""Where a running process really is, as the kernel and the GPU driver report it."""

import dataclasses
import functools
import os
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from rankpin.common import procfs
from rankpin.common.formats import Json
from rankpin.mapper.binding.apply import DENIED_VARIABLE
from rankpin.mapper.binding.assignment import Assignment, assignment
from rankpin.mapper.binding.driver import visible_gpus
from rankpin.mapper.binding.local_rank import SLURM, LocalRank, find_local_rank
from rankpin.mapper.binding.pages import memory_of
from rankpin.mapper.locality import gpu_distance
from rankpin.mapper.node import Node
from rankpin.mapper.topology.live import live_node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.variables import GPU_FILTERS

GPU_VARIABLES = sorted({"CUDA_DEVICE_ORDER"}.union(*GPU_FILTERS.values()))

AskDriver = Callable[[Mapping[str, str]], list[str] | None]


@dataclass(frozen=True)
class Thread:
    id: int
    cpus: tuple[int, ...]
    name: str = ""
    running: float = 0.0  # the share of the time that it spent on a CPU
    waiting: float = 0.0  # the share that it spent in a run queue

    @property
    def runnable(self) -> float:
        return self.running + self.waiting


@dataclass(frozen=True)
class VisibleGpu:
    pci: str
    distance: str | None  # from the process's CPUs: "local", "package", "remote", or unknown


@dataclass(frozen=True)
class GpuUse:
    """What NVML says of a rank's GPU. Under MIG it withholds some figures."""

    pci: str
    utilization: float | None  # of the whole GPU, from 0 to 1
    memory_bytes: int | None  # the rank's own if it has a context there, else all that is in use
    has_context: bool


@dataclass(frozen=True)
class Throttling:
    quota: float  # in CPUs
    periods: float  # the share of the quota's periods in which the cgroup was stopped


@dataclass(frozen=True)
class Observation:
    """One rank. If it was not `observed`, only its identity and its plan are known."""

    host: str
    pid: int
    command: str
    launcher: str
    rank: int  # among all the launcher's ranks
    ranks: int | None
    local_rank: int
    local_ranks: int
    step: str | None = None  # Slurm's
    observed: bool = True
    planned: Assignment | None = None
    denied: str | None = None  # why the planned memory policy was not set
    lone_world: str | None = None  # why it is not in one MPI world with the other ranks

    processes: tuple[int, ...] = ()
    threads: tuple[Thread, ...] = ()  # of all those processes
    cores: tuple[int, ...] = ()  # those that its threads may run on, each by its first CPU
    seconds: float = 0.0  # over which the threads were timed, if they were
    throttling: Throttling | None = None

    policy: str | None = None  # None where the kernel has no NUMA support
    nodes: tuple[int, ...] = ()  # those that the policy names
    pages_kib: tuple[int, ...] = ()  # private memory on each NUMA node, by OS number

    gpu_variables: Mapping[str, str] = field(default_factory=dict)
    gpus: tuple[VisibleGpu, ...] = ()
    # "driver", or "variables" where no driver answered. Where its variables cannot be read,
    # "files" if it holds GPUs open, and otherwise "unknown".
    gpu_source: str = "unknown"
    gpu_use: tuple[GpuUse, ...] = ()

    @functools.cached_property
    def cpus(self) -> tuple[int, ...]:
        """Those that any thread may run on."""
        return tuple(sorted(set[int]().union(*{thread.cpus for thread in self.threads})))

    @property
    def used_gpus(self) -> list[str]:
        """Those on which it has a context or, where none is known, all that it can see."""
        return [use.pci for use in self.gpu_use if use.has_context] or [g.pci for g in self.gpus]

    def with_threads(self, threads: Iterable[Thread], node: Node) -> Self:
        seen = replace(self, threads=tuple(threads))
        return replace(seen, cores=cores_of(node, seen.cpus))

    def with_gpus(
        self, environ: Mapping[str, str] | None, addresses: list[str] | None, node: Node
    ) -> Self:
        """Given its variables and the driver's answer, either of which may be unknown."""
        if addresses is not None:
            source = "files" if environ is None else "driver"
            distances = {gpu.pci: gpu_distance(node, gpu, self.cpus) for gpu in node.gpus}
            gpus = [VisibleGpu(address, distances.get(address)) for address in addresses]
        elif environ is not None:
            source, named = "variables", narrow(node, environ=environ).gpus
            gpus = [VisibleGpu(gpu.pci, gpu_distance(node, gpu, self.cpus)) for gpu in named]
        else:
            source, gpus = "unknown", []
        variables = gpu_variables(environ or {})
        return replace(self, gpu_variables=variables, gpus=tuple(gpus), gpu_source=source)

    def to_json(self) -> Json:
        # Not dataclasses.asdict, whose deep copies cost more than taking the sample did.
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)} | {
            "cpus": self.cpus,
            "planned": self.planned and self.planned.to_json(),
            "threads": list(map(vars, self.threads)),
            "throttling": self.throttling and vars(self.throttling),
            "gpus": list(map(vars, self.gpus)),
            "gpu_use": list(map(vars, self.gpu_use)),
        }

    @classmethod
    def from_json(cls, document: Json) -> Self:
        values = {each.name: document[each.name] for each in dataclasses.fields(cls)}
        values |= {key: tuple(values[key]) for key in ("processes", "cores", "nodes", "pages_kib")}
        values |= {
            "planned": values["planned"] and Assignment.from_json(values["planned"]),
            "threads": tuple(Thread(**t | {"cpus": tuple(t["cpus"])}) for t in values["threads"]),
            "throttling": values["throttling"] and Throttling(**values["throttling"]),
            "gpus": tuple(VisibleGpu(**gpu) for gpu in values["gpus"]),
            "gpu_use": tuple(GpuUse(**use) for use in values["gpu_use"]),
        }
        return cls(**values)


def identify(pid: int, environ: dict[str, str], local: LocalRank | None = None) -> Observation:
    """Which rank a process with these variables is, and its plan. Nothing is observed yet."""
    local = local or find_local_rank(pid, environ)
    ranks = environ.get(local.launcher.world_size, "")
    rank = environ.get(local.launcher.world_rank, "")
    return Observation(
        host=_host(local, environ),
        pid=pid,
        command=procfs.name(pid),
        launcher=local.launcher.name,
        rank=int(rank) if rank.isdecimal() else local.index,
        ranks=int(ranks) if ranks.isdecimal() else None,
        local_rank=local.index,
        local_ranks=local.size,
        step=environ.get("SLURM_STEP_ID"),
        observed=False,
        planned=assignment(environ),
        denied=environ.get(DENIED_VARIABLE),
    )


def observe(node: Node | None = None, ask_driver: AskDriver = visible_gpus) -> Observation:
    """This process as it is now. `node` is this one, if already read."""
    node, pid, environ = node or live_node(), os.getpid(), dict(os.environ)
    masks = {thread: tuple(sorted(procfs.affinity(thread))) for thread in procfs.threads(pid)}
    policy, nodes, pages = memory_of(pid)
    seen = replace(identify(pid, environ), observed=True, processes=(pid,))
    seen = replace(seen, policy=policy, nodes=nodes, pages_kib=pages)
    seen = seen.with_threads((Thread(id, cpus) for id, cpus in masks.items() if cpus), node)
    return seen.with_gpus(environ, ask_driver(environ), node)


def cores_of(node: Node, cpus: Iterable[int]) -> tuple[int, ...]:
    """Each by its first CPU."""
    known = node.core_of
    return tuple(sorted({known[cpu].cpus[0] if cpu in known else cpu for cpu in cpus}))


def gpu_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in GPU_VARIABLES if name in environ}


def _host(local: LocalRank, environ: Mapping[str, str]) -> str:
    """Slurm's name for the node if it has one, which an MPI's launcher may have copied wrongly."""
    variables = environ if local.launcher is SLURM else procfs.environment(local.daemon)
    return variables.get("SLURMD_NODENAME") or socket.gethostname()
