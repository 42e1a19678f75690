"""Where a running process really is, as the kernel and the GPU driver report it."""

import dataclasses
import os
import re
import socket
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from rankpin.common import procfs
from rankpin.common.formats import Json
from rankpin.common.idlist import parse_ids
from rankpin.mapper.binding.apply import DENIED_VARIABLE
from rankpin.mapper.binding.assignment import Assignment, assignment
from rankpin.mapper.binding.driver import visible_gpus
from rankpin.mapper.binding.local_rank import SLURM, LocalRank, find_local_rank
from rankpin.mapper.locality import gpu_distance
from rankpin.mapper.node import Node
from rankpin.mapper.topology.live import live_node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.variables import GPU_FILTERS

GPU_VARIABLES = sorted({"CUDA_DEVICE_ORDER"}.union(*GPU_FILTERS.values()))

AskDriver = Callable[[Mapping[str, str]], list[str] | None]

# The kernel's words in numa_maps, where they are not the names of mempolicy.MODES.
_POLICY_NAMES = {"prefer": "preferred", "prefer (many)": "preferred-many"}
_MAPPING = re.compile(r"\w+ (prefer \(many\)|weighted interleave|\w+)(?:=[\w|]+)?(?::([\d,-]+))?")


@dataclass(frozen=True)
class Thread:
    id: int
    cpus: tuple[int, ...]


@dataclass(frozen=True)
class VisibleGpu:
    pci: str
    distance: str | None  # from the process's CPUs: "local", "package", "remote", or unknown


@dataclass(frozen=True)
class Observation:
    host: str
    pid: int
    command: str
    launcher: str
    rank: int  # among all the launcher's ranks
    ranks: int | None
    local_rank: int
    local_ranks: int
    threads: tuple[Thread, ...]
    cores: tuple[int, ...]  # those that its threads may run on, each by its first CPU
    policy: str | None  # None where the kernel has no NUMA support
    nodes: tuple[int, ...]  # those that the policy names
    pages_kib: tuple[int, ...]  # private memory on each NUMA node, by OS number
    gpu_variables: Mapping[str, str]
    gpus: tuple[VisibleGpu, ...]
    gpu_source: str  # "driver", or "variables" where no driver answered
    planned: Assignment | None
    denied: str | None  # why the planned memory policy was not set

    @property
    def cpus(self) -> tuple[int, ...]:
        """Those that any thread may run on."""
        return tuple(sorted({cpu for thread in self.threads for cpu in thread.cpus}))

    def to_json(self) -> Json:
        planned = self.planned and self.planned.to_json()
        return {**dataclasses.asdict(self), "cpus": self.cpus, "planned": planned}

    @classmethod
    def from_json(cls, document: Json) -> Self:
        values = {field.name: document[field.name] for field in dataclasses.fields(cls)}
        values |= {
            "threads": tuple(Thread(t["id"], tuple(t["cpus"])) for t in document["threads"]),
            "cores": tuple(document["cores"]),
            "nodes": tuple(document["nodes"]),
            "pages_kib": tuple(document["pages_kib"]),
            "gpus": tuple(VisibleGpu(gpu["pci"], gpu["distance"]) for gpu in document["gpus"]),
            "planned": document["planned"] and Assignment.from_json(document["planned"]),
        }
        return cls(**values)


def observe(
    pid: int | None = None,
    node: Node | None = None,
    ask_driver: AskDriver = visible_gpus,
) -> Observation:
    """Look at this process, or at another of this user's. `node` is this one, if already read."""
    node = node or live_node()
    environ = dict(os.environ) if pid is None else procfs.environment(pid)
    pid = pid or os.getpid()
    local = find_local_rank(pid, environ)
    masks = {thread: procfs.affinity(thread) for thread in procfs.threads(pid)}
    policy, nodes, pages = read_numa_maps(procfs.read(pid, "numa_maps"))
    cpus = set[int]().union(*masks.values())
    addresses = ask_driver(environ)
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
        threads=tuple(Thread(id, tuple(sorted(cpus))) for id, cpus in masks.items() if cpus),
        cores=tuple(sorted({node.core_of[c].cpus[0] if c in node.core_of else c for c in cpus})),
        policy=policy,
        nodes=nodes,
        pages_kib=pages,
        gpu_variables={name: environ[name] for name in GPU_VARIABLES if name in environ},
        gpus=_gpus(node, addresses, environ, cpus),
        gpu_source="variables" if addresses is None else "driver",
        planned=assignment(environ),
        denied=environ.get(DENIED_VARIABLE),
    )


def read_numa_maps(text: str) -> tuple[str | None, tuple[int, ...], tuple[int, ...]]:
    """The policy, its nodes, and the KiB of private memory on each node.

    A mapping with no policy of its own shows the process's, so the commonest is taken for it.
    Files' pages are left out: they lie wherever their first reader put them.
    """
    policies: Counter[tuple[str, str]] = Counter()
    pages: Counter[int] = Counter()
    for line in text.splitlines():
        if mapping := _MAPPING.match(line):
            policies[mapping[1], mapping[2] or ""] += 1
        size = re.search(r" kernelpagesize_kB=(\d+)", line)
        if size and " anon=" in line and (" file=" not in line or " huge " in line):
            for node, count in re.findall(r" N(\d+)=(\d+)", line):
                pages[int(node)] += int(count) * int(size[1])
    if not policies:
        return None, (), ()
    [((policy, listed), _)] = policies.most_common(1)
    by_node = tuple(pages[node] for node in range(max(pages, default=-1) + 1))
    return _POLICY_NAMES.get(policy, policy), parse_ids(listed), by_node


def _gpus(
    node: Node, addresses: list[str] | None, environ: Mapping[str, str], cpus: set[int]
) -> tuple[VisibleGpu, ...]:
    if addresses is None:
        named = narrow(node, environ=environ).gpus
        return tuple(VisibleGpu(gpu.pci, gpu_distance(node, gpu, cpus)) for gpu in named)
    distances = {gpu.pci: gpu_distance(node, gpu, cpus) for gpu in node.gpus}
    return tuple(VisibleGpu(address, distances.get(address)) for address in addresses)


def _host(local: LocalRank, environ: Mapping[str, str]) -> str:
    """Slurm's name for the node if it has one, which an MPI's launcher may have copied wrongly."""
    variables = environ if local.launcher is SLURM else procfs.environment(local.daemon)
    return variables.get("SLURMD_NODENAME") or socket.gethostname()
