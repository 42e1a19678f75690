"""What is wrong with the way that ranks are bound."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from rankpin.common.formatting import numbered
from rankpin.common.idlist import format_ids
from rankpin.mapper.binding.assignment import kernel_policy
from rankpin.mapper.binding.observe import GPU_VARIABLES, Observation
from rankpin.mapper.locality import is_far
from rankpin.mapper.placement import Rank

# A preferred policy may spill, and start-up touches a little memory before any policy holds.
STRAY_SHARE = 0.25
STRAY_KIB = 4096


_FIXES = {
    "cpus": "look for a taskset, numactl, OMP_PLACES or pinning flag after `rankpin exec`",
    "policy": "look for a numactl after `rankpin exec`; `rankpin doctor` tests the permission",
    "pages": "see whether that NUMA node is full; `--memory bind` forbids the spill",
    "gpus": "pass rankpin's variables on; `env -i` and a container's --cleanenv drop them",
}


@dataclass(frozen=True)
class RankFinding:
    """About a rank; with no `rank` about a node, and with no `host` either about the job."""

    kind: str
    host: str | None
    rank: int | None
    message: str
    fix: str = ""
    loss: float | None = None  # the share of its time or hardware, where that was measured
    pid: int | None = None  # ranks of different steps may have the same number

    @classmethod
    def of(
        cls, seen: Observation, kind: str, message: str, fix: str = "", loss: float | None = None
    ) -> Self:
        return cls(kind, seen.host, seen.rank, message, fix, loss, seen.pid)

    def __str__(self) -> str:
        subject = f"rank {self.rank} on {self.host}" if self.rank is not None else self.host
        return f"{subject or 'the job'} {self.message}"


def differences(seen: Observation) -> list[RankFinding]:
    """How one rank differs from its plan; nothing if it has none, or was not observed."""
    if seen.planned is None or not seen.observed:
        return []
    checks = {"cpus": _cpus, "policy": _policy, "pages": _pages, "gpus": _gpus}
    return [
        RankFinding.of(seen, kind, message, _FIXES[kind])
        for kind, check in checks.items()
        for message in check(seen, seen.planned.rank)
    ]


def findings(ranks: Sequence[Observation]) -> list[RankFinding]:
    """Every rank that differs from its plan, overlaps another or is far from its GPU."""
    found = [finding for seen in ranks for finding in (*differences(seen), *_distance(seen))]
    return sorted([*found, *_overlaps(ranks)], key=lambda finding: finding.rank or 0)


def _cpus(seen: Observation, planned: Rank) -> Iterator[str]:
    actual, wanted = set(seen.cpus), set(planned.cpus)
    if not actual <= wanted:
        astray = sum(not wanted.issuperset(thread.cpus) for thread in seen.threads)
        yield (
            f"may run on CPUs {format_ids(actual)}, but the plan has {format_ids(wanted)}"
            f" ({astray} of {len(seen.threads)} threads differ)"
        )
    elif actual and actual < wanted and not (_is_inner(seen) or _pinned_as_planned(seen, planned)):
        yield (
            f"was narrowed to CPUs {format_ids(actual)} of the planned {format_ids(wanted)};"
            " an OpenMP runtime does this when OMP_PROC_BIND or OMP_PLACES is set"
        )


def _is_inner(seen: Observation) -> bool:
    """A launcher inside a bound process hands its plan to every rank, and may divide its CPUs."""
    return seen.local_ranks > 1 and bool(seen.planned and seen.planned.launcher != seen.launcher)


def _pinned_as_planned(seen: Observation, planned: Rank) -> bool:
    """Pinned threads cover part of a rank until its team starts, but never all sit in one place."""
    piled = len({t.cpus for t in seen.threads}) == 1 and len(seen.threads) >= planned.threads > 1
    return "OMP_PLACES" in planned.env and not piled


def _policy(seen: Observation, planned: Rank) -> Iterator[str]:
    policy = kernel_policy(planned.memory)
    if seen.denied:
        yield f"is not bound in full: {seen.denied}"
    elif policy and seen.policy and (seen.policy, seen.nodes) != (policy, planned.memory.nodes):
        actual = f"{seen.policy} {format_ids(seen.nodes)}".strip()
        wanted = f"{policy} {format_ids(planned.memory.nodes)}"
        yield f"has the memory policy {actual}, but the plan has {wanted}"


def _pages(seen: Observation, planned: Rank) -> Iterator[str]:
    nodes = planned.memory.nodes
    stray = {node: kib for node, kib in enumerate(seen.pages_kib) if kib and node not in nodes}
    amount, total = sum(stray.values()), sum(seen.pages_kib)
    if nodes and amount > max(STRAY_KIB, STRAY_SHARE * total):
        yield (
            f"has {amount / total:.0%} of its pages on NUMA node {format_ids(stray)},"
            f" but the plan has {format_ids(nodes)}"
        )


def _gpus(seen: Observation, planned: Rank) -> Iterator[str]:
    def setting(name: str, value: str | None) -> str:
        return f"{name} unset" if value is None else f"{name}={value}"

    names = sorted(GPU_VARIABLES, key=lambda name: name == "CUDA_DEVICE_ORDER")  # the least telling
    for name in names if seen.gpu_source in ("driver", "variables") else ():
        actual, wanted = seen.gpu_variables.get(name), planned.env.get(name)
        if name in (*planned.env, *planned.unset) and actual != wanted:
            yield f"has {setting(name, actual)}, but the plan has {setting(name, wanted)}"
            return
    visible, addresses = [gpu.pci for gpu in seen.gpus], [gpu.pci for gpu in planned.gpus]
    if seen.gpu_source in ("driver", "files") and not set(filter(None, addresses)) <= set(visible):
        shown = f"GPU {', '.join(visible)}" if visible else "no GPU"
        yield f"is shown {shown} by the driver, but the plan has {', '.join(addresses)}"


def _distance(seen: Observation) -> Iterator[RankFinding]:
    gpus = [gpu for gpu in seen.gpus if gpu.pci in seen.used_gpus]
    if seen.planned and not any(use.has_context for use in seen.gpu_use):
        gpus = [gpu for gpu in gpus if gpu.pci in (own.pci for own in seen.planned.rank.gpus)]
    if is_far([gpu.distance for gpu in gpus], local_domain_full=seen.planned is not None):
        where = "another package" if gpus[0].distance == "remote" else "another NUMA domain"
        message = f"is far from its GPU {gpus[0].pci}: CPUs {format_ids(seen.cpus)} are on {where}"
        yield RankFinding.of(seen, "distance", message, _rebinding(seen))


def _overlaps(ranks: Sequence[Observation]) -> Iterator[RankFinding]:
    users: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for position, seen in enumerate(ranks):
        for core in seen.cores:
            users[seen.host, core].add(position)
    for position, seen in enumerate(ranks):
        shared = [core for core in seen.cores if len(users[seen.host, core]) > 1]
        others = set[int]().union(*(users[seen.host, core] for core in shared)) - {position}
        if others:
            named = numbered("rank", {ranks[other].rank for other in others})
            message = f"overlaps {named} on the cores of CPUs {format_ids(shared)}"
            yield RankFinding.of(seen, "overlap", message, _rebinding(seen))


def _rebinding(seen: Observation) -> str:
    if seen.planned:
        return ""  # the plan chose it, or another finding says who left the plan
    return "start the program through `rankpin exec --`, with the launcher's own binding off"
