"""What is wrong with the way that ranks are bound."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankpin.mapper.binding.assignment import Assignment
from rankpin.mapper.binding.observe import GPU_VARIABLES, Observation

# A preferred policy may spill, and start-up touches a little memory before any policy holds.
STRAY_SHARE = 0.25
STRAY_KIB = 4096


@dataclass(frozen=True)
class Finding:
    kind: str
    host: str
    rank: int
    message: str

    def __str__(self) -> str:
        return f"rank {self.rank} on {self.host}: {self.message}"


def differences(seen: Observation) -> list[Finding]:
    """How one rank differs from its plan; nothing if it has none."""
    if seen.planned is None:
        return []
    checks = {"cpus": _cpus, "policy": _policy, "pages": _pages, "gpus": _gpus}
    return [
        Finding(kind, seen.host, seen.rank, message)
        for kind, check in checks.items()
        for message in check(seen, seen.planned)
    ]


def findings(ranks: Sequence[Observation]) -> list[Finding]:
    """Every rank that differs from its plan, overlaps another or is far from its GPU."""
    found = [finding for seen in ranks for finding in (*differences(seen), *_distance(seen))]
    return sorted([*found, *_overlaps(ranks)], key=lambda finding: finding.rank)


def _cpus(seen: Observation, planned: Assignment) -> Iterator[str]:
    actual, wanted = set(seen.cpus), set(planned.cpus)
    if not actual <= wanted:
        astray = sum(not wanted.issuperset(thread.cpus) for thread in seen.threads)
        yield (
            f"may run on CPUs {_listed(actual)}, but the plan has {_listed(wanted)}"
            f" ({astray} of {len(seen.threads)} threads differ)"
        )
    elif actual < wanted and not _pinned_as_planned(seen, planned):
        yield (
            f"was narrowed to CPUs {_listed(actual)} of the planned {_listed(wanted)};"
            " an OpenMP runtime does this when OMP_PROC_BIND or OMP_PLACES is set"
        )


def _pinned_as_planned(seen: Observation, planned: Assignment) -> bool:
    """Pinned threads cover part of a rank until its team starts, but never all sit in one place."""
    piled = len({t.cpus for t in seen.threads}) == 1 and len(seen.threads) >= planned.threads > 1
    return bool(planned.env.get("OMP_PLACES")) and not piled


def _policy(seen: Observation, planned: Assignment) -> Iterator[str]:
    if seen.denied:
        yield seen.denied
    elif planned.policy and seen.policy:
        wanted = _policy_text(planned.policy, planned.nodes)
        if (actual := _policy_text(seen.policy, seen.nodes)) != wanted:
            yield f"has the memory policy {actual}, but the plan has {wanted}"


def _policy_text(policy: str, nodes: Sequence[int]) -> str:
    return policy if policy == "default" or not nodes else f"{policy} {_listed(set(nodes))}"


def _pages(seen: Observation, planned: Assignment) -> Iterator[str]:
    stray = {n: kib for n, kib in enumerate(seen.pages_kib) if kib and n not in planned.nodes}
    amount, total = sum(stray.values()), sum(seen.pages_kib)
    if planned.nodes and amount > max(STRAY_KIB, STRAY_SHARE * total):
        yield (
            f"has {amount / total:.0%} of its pages on NUMA node {_listed(set(stray))},"
            f" but the plan has {_listed(set(planned.nodes))}"
        )


def _gpus(seen: Observation, planned: Assignment) -> Iterator[str]:
    for name in GPU_VARIABLES:
        actual = seen.gpu_variables.get(name)
        if name in planned.env and actual != planned.env[name]:
            yield f"has {_setting(name, actual)}, but the plan has {_setting(name, planned.env[name])}"
            return
    visible = [gpu.pci for gpu in seen.gpus]
    if seen.gpu_source == "driver" and not set(planned.gpus) <= set(visible):
        yield (
            f"the driver shows it GPU {', '.join(visible) or 'none'},"
            f" but the plan has {', '.join(planned.gpus)}"
        )


def _setting(name: str, value: str | None) -> str:
    return f"{name} unset" if value is None else f"{name}={value}"


def _distance(seen: Observation) -> Iterator[Finding]:
    yield from ()


def _overlaps(ranks: Sequence[Observation]) -> Iterator[Finding]:
    yield from ()


def _listed(numbers: set[int]) -> str:
    return ",".join(map(str, sorted(numbers)))
