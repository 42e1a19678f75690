"""What a placement gave up, in words. These are a plan's notes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted, numbered
from rankpin.common.grouping import flat, grouped
from rankpin.common.idlist import format_ids
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.layout import Layout, Share
from rankpin.mapper.planner.network import works
from rankpin.mapper.request import Request


def compromises(layout: Layout, shares: Sequence[Share], request: Request) -> Iterator[str]:
    if request.policy == "remote":
        yield (
            "this placement is bad on purpose, for comparison"
            if len(layout.node.numa) > 1
            else "nothing is remote on a node with one NUMA domain, so this is the usual placement"
        )
    yield from _cores(layout, shares, request)
    if request.gpus_per_rank != 0:
        yield from _gpus(layout, shares, request)


def dead_nics(node: Node, ranks: Sequence[Rank]) -> Iterator[str]:
    chosen = {name for rank in ranks for name in rank.nics}
    if down := [nic.name for nic in node.nics if nic.name in chosen and not nic.up]:
        yield f"down, so left out of the NIC variables: {', '.join(down)}"
    if any(nic.name in chosen and nic.up and not works(nic) for nic in node.nics):
        yield "no NIC variable is set for a NIC whose driver name is unknown"


def nearness(layout: Layout, gpu: Gpu, cpus: Sequence[int]) -> str:
    """How close `cpus` come to `gpu`: at its `home`, in its `domain` or `package`, or `remote`."""
    home, cores = layout.home(gpu), [layout.position[cpu] for cpu in cpus]
    if not home.cores.isdisjoint(cores):
        return "home"
    if any(layout.domain_of(core) in home.domains for core in cores):
        return "domain"
    return "package" if any(layout.package_of(c) in home.packages for c in cores) else "remote"


def _cores(layout: Layout, shares: Sequence[Share], request: Request) -> Iterator[str]:
    held = [{layout.position[cpu] for cpu in share.cpus} for share in shares]
    users = Counter(flat(held))
    if idle := [core.cpus[0] for index, core in enumerate(layout.cores) if index not in users]:
        why = _why_idle(layout, set(users), request)
        yield f"{counted(len(idle), 'idle core')} ({numbered('CPU', idle)}): {why}"
    if sharing := [rank for rank, cores in enumerate(held) if any(users[c] > 1 for c in cores)]:
        supply = f"{counted(len(shares), 'rank')} on {counted(len(users), 'core')}"
        yield f"ranks {format_ids(sharing)} share cores: {supply}"
    if straddling := [rank for rank, cores in enumerate(held) if _straddles(layout, cores)]:
        yield f"parts of several packages for {numbered('rank', straddling)}"
    if crowded := [rank for rank, share in enumerate(shares) if share.threads > len(share.cpus)]:
        yield f"more threads than CPUs for {numbered('rank', crowded)}"
    fast = [sum(not layout.cores[core].little for core in cores) for cores in held]
    if any(core.little for core in layout.cores) and max(fast) and not min(fast):
        yield f"only slow cores for {numbered('rank', (r for r, n in enumerate(fast) if not n))}"


def _straddles(layout: Layout, cores: set[int]) -> bool:
    packages = set(map(layout.package_of, cores))
    return len(packages) > 1 and len(cores) < sum(len(layout.packages[p]) for p in packages)


def _why_idle(layout: Layout, used: set[int], request: Request) -> str:
    if request.policy != "auto":
        return f"the {request.policy} policy leaves them"
    if request.cores_per_rank or request.equal:
        return "-c needs no more" if request.cores_per_rank else "--equal keeps the ranks alike"
    packages = set(map(layout.package_of, used))
    if used.issuperset(flat(layout.packages[package] for package in packages)):
        return "a rank spans packages only when it holds them whole and the smallest rank gains"
    return "they would spread a rank over more domains without helping the smallest"


def _gpus(layout: Layout, shares: Sequence[Share], request: Request) -> Iterator[str]:
    gpus = layout.node.gpus
    pairs = [(rank, gpu) for rank, share in enumerate(shares) for gpu in share.gpus]
    users = Counter(gpu for _, gpu in pairs)
    if unused := [gpu.index for gpu in gpus if gpu not in users]:
        yield f"no rank is placed for {numbered('GPU', unused)}"
    if gpus and (without := [rank for rank, share in enumerate(shares) if not share.gpus]):
        yield f"no GPU for {numbered('rank', without)}"
    if (most := max(users.values(), default=0)) > 1:
        shared = (gpu.index for gpu, count in users.items() if count > 1)
        yield f"up to {most} ranks on one GPU, for {numbered('GPU', shared)}"
    if unplaced := [gpu.index for gpu in users if gpu.pci and not layout.home(gpu).domains]:
        yield f"the topology names no CPU near {numbered('GPU', unplaced)}"
    if request.policy == "remote":
        return
    pairs = [(rank, gpu) for rank, gpu in pairs if layout.home(gpu).domains]
    by_nearness = grouped(pairs, lambda pair: nearness(layout, pair[1], shares[pair[0]].cpus))
    for kind, where in (("package", "in another NUMA domain"), ("remote", "on another package")):
        if far := by_nearness.get(kind):
            ranks, theirs = numbered("rank", (r for r, _ in far)), {g.index for _, g in far}
            yield f"remote GPU: {ranks} {where} than {numbered('GPU', theirs)}"
