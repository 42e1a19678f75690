"""What a node's ranks waste, with a plan or without: each finding says how much, and the remedy."""

import math
from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted, listed, numbered
from rankpin.common.grouping import flat, grouped
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.run_queue import BUSY, Overload, overloads, waiting_share
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import RankFinding

_NOTABLE = 0.25  # the least share of time or cores that is worth a piece of advice
_THROTTLED_PERIODS = 0.1


def mistakes(node: NodeReport) -> Iterator[RankFinding]:
    yield from _oversubscription(node)
    yield from _shared_gpus(node)


def advice(node: NodeReport, found: Sequence[RankFinding]) -> Iterator[RankFinding]:
    """What may be intended. `found` is what is wrong on this node, and needs no second word."""
    explained = {finding.pid for finding in found if finding.kind in ("oversubscribed", "overlap")}
    for seen in node.ranks:
        if seen.throttling and seen.throttling.periods >= _THROTTLED_PERIODS:
            yield _throttled(seen, seen.throttling.quota, seen.throttling.periods)
        elif seen.pid not in explained and _lost_time(seen) >= _NOTABLE:
            yield _contended(seen)
    if _has_all_ranks(node):
        yield from _idle_cores(node)
        if all(finding.kind != "shared-gpu" for finding in found):
            yield from _idle_gpus(node)


def _has_all_ranks(node: NodeReport) -> bool:
    """Hardware is idle only if no rank that went unseen could be using it."""
    expected = max((seen.local_ranks for seen in node.ranks), default=1)
    return len(node.ranks) >= expected and all(seen.observed for seen in node.ranks)


def _oversubscription(node: NodeReport) -> Iterator[RankFinding]:
    # Keyed by identity, since ranks in containers may give their threads the same ids.
    owners = {id(thread): place for place, seen in enumerate(node.ranks) for thread in seen.threads}
    reported: set[int] = set()
    for overload in overloads(flat(seen.threads for seen in node.ranks)):
        sharing = grouped(overload.threads, lambda thread: owners[id(thread)])
        for place in sorted(sharing.keys() - reported):
            seen, loss = node.ranks[place], waiting_share(sharing[place])
            others = {node.ranks[other].rank for other in sharing if other != place}
            company = f", with {numbered('rank', others)}," if others else ""
            message = (
                f"has{company} {overload.runnable:.1f} runnable threads on"
                f" {numbered('CPU', overload.cpus)}, and waits for a CPU {loss:.0%} of the time"
            )
            fix = _fewer_threads(seen, overload, len(sharing))
            yield RankFinding.of(seen, "oversubscribed", message, fix, loss)
        reported |= sharing.keys()


def _fewer_threads(seen: Observation, overload: Overload, ranks: int) -> str:
    room = len(overload.cpus) // ranks
    if not room:
        most = counted(len(overload.cpus), "rank")
        return f"run at most {most} there, or spread them with `rankpin exec --`"
    if len(overload.cpus) < len(seen.cpus):
        return f"it has {numbered('CPU', seen.cpus)}: unset OMP_PLACES and GOMP_CPU_AFFINITY"
    wanted = math.ceil(len(overload.threads) / ranks)
    workers = f"start at most {counted(room, 'worker')}"
    if len(seen.processes) == 1:
        workers = f"set OMP_NUM_THREADS={room} or the program's own flag"
    return f"{workers}, or give it more cores with -c {wanted}"


def _lost_time(seen: Observation) -> float:
    """Of a rank that computes. One that mostly sleeps loses nothing by a slow wake-up."""
    working = [thread for thread in seen.threads if thread.runnable >= 0.5]
    return waiting_share(working)


def _throttled(seen: Observation, quota: float, periods: float) -> RankFinding:
    loss, threads = waiting_share(seen.threads), max(1, math.floor(quota / seen.local_ranks))
    message = (
        f"is throttled by a cgroup quota of {quota:g} CPU{'' if quota == 1 else 's'} in"
        f" {periods:.0%} of its periods, and waits for a CPU {loss:.0%} of the time"
    )
    fix = f"set OMP_NUM_THREADS={threads}, or raise docker's --cpus or Kubernetes' limits.cpu"
    return RankFinding.of(seen, "throttled", message, fix, loss)


def _contended(seen: Observation) -> RankFinding:
    loss = _lost_time(seen)
    message = (
        f"waits for a CPU {loss:.0%} of the time, though its own threads fit on"
        f" {numbered('CPU', seen.cpus)}"
    )
    fix = "look with top for another process there, or ask for --exclusive"
    return RankFinding.of(seen, "contended", message, fix, loss)


def _idle_cores(node: NodeReport) -> Iterator[RankFinding]:
    allowed = set(flat(seen.cores for seen in node.ranks))
    total = len(allowed.union(node.cores))
    used = min(len(allowed), sum(map(_usable_cores, node.ranks)))
    loss, share = 1 - used / total, total // len(node.ranks)
    if loss < _NOTABLE:
        return
    message = f"leaves {total - used} of the job's {total} cores idle ({loss:.0%})"
    fixes = [f"start up to {total} ranks a node", "or ask for fewer cores"]
    if used < len(allowed):
        message += f", with {counted(used, 'thread')} at work"
        if share > 1:
            fixes.insert(0, f"set OMP_NUM_THREADS={share}")
    else:
        message += f": no rank may run on {numbered('CPU', set(node.cores) - allowed)}"
        if share * len(node.ranks) > used:
            fixes.insert(0, f"give each rank -c {share}")
    yield RankFinding("idle-cores", node.host, None, message, ", ".join(fixes), loss)


def _usable_cores(seen: Observation) -> int:
    """A rank that drives a GPU is expected to leave cores unused, so only its mask is judged."""
    if not seen.seconds or any(use.has_context for use in seen.gpu_use) or len(seen.gpus) == 1:
        return len(seen.cores)
    working = sum(thread.runnable >= BUSY for thread in seen.threads)
    return min(len(seen.cores), working or len(seen.threads))


def _shared_gpus(node: NodeReport) -> Iterator[RankFinding]:
    claimed = set(flat(seen.used_gpus for seen in node.ranks))
    idle = [gpu.pci for gpu in node.gpus if gpu.pci not in claimed and not gpu.in_use]
    if not idle or not _has_all_ranks(node):
        return
    partitioned = {gpu.pci for gpu in node.gpus if gpu.partitioned}

    def device(seen: Observation) -> tuple[str, str]:
        pci = seen.used_gpus[0]
        return pci, str(seen.gpu_variables) if pci in partitioned else ""

    single = [seen for seen in node.ranks if len(seen.used_gpus) == 1]
    for (pci, _), sharing in grouped(single, device).items():
        for seen in sharing if len(sharing) > 1 else ():
            others = numbered("rank", (other.rank for other in sharing if other is not seen))
            message = (
                f"shares GPU {pci} with {others} and so gets {1 / len(sharing):.0%} of it,"
                f" while {_gpus_idle(idle, node)}"
            )
            loss = 1 - 1 / len(sharing)
            yield RankFinding.of(seen, "shared-gpu", message, _own_gpu(seen), loss)


def _own_gpu(seen: Observation) -> str:
    if len(seen.gpus) > 1:
        return "have it select the device of its local rank, or hide the others with `rankpin exec`"
    names = [name for name in seen.gpu_variables if name != "CUDA_DEVICE_ORDER"]
    variable = names[0] if names else "the visibility variable"
    if seen.planned:
        return f"drop --gpus, and set {variable} neither before nor after `rankpin exec`"
    return f"leave {variable} as the job has it, and start the program through `rankpin exec --`"


def _idle_gpus(node: NodeReport) -> Iterator[RankFinding]:
    if any(seen.gpu_source == "unknown" for seen in node.ranks):
        return
    claimed = set(flat(seen.used_gpus for seen in node.ranks))
    idle = [
        gpu.pci
        for gpu in node.gpus
        if gpu.in_use is False or (gpu.in_use is None and gpu.pci not in claimed)
    ]
    if not idle:
        return
    loss = len(idle) / len(node.gpus)
    fix = f"start {counted(len(node.gpus), 'rank')} a node through `rankpin exec --`"
    if claimed.issuperset(idle) and len(idle) == len(node.gpus):
        fix = "no process has a context there, so see whether the program was built for CUDA"
    message = f"uses {1 - loss:.0%} of its GPUs: {_gpus_idle(idle, node)}"
    yield RankFinding("idle-gpus", node.host, None, message, f"{fix}, or ask for fewer", loss)


def _gpus_idle(idle: list[str], node: NodeReport) -> str:
    verb = "is" if len(idle) == 1 else "are"
    return f"{len(idle)} of the job's {len(node.gpus)} there {verb} idle ({listed(idle, 3)})"
