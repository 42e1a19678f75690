"""What a placement gave up, in words. These are a plan's notes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted, numbered
from rankpin.common.grouping import flat, grouped
from rankpin.common.idlist import format_ids
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.network import works
from rankpin.mapper.planner.node_index import NodeIndex, Share
from rankpin.mapper.planner.policy import Policy


def compromises(index: NodeIndex, shares: Sequence[Share], policy: Policy) -> Iterator[str]:
    yield from _cores(index, shares, policy)
    if any(policy.request.of_rank(rank).gpus_per_rank != 0 for rank in range(len(shares))):
        yield from _gpus(index, shares, policy)


def dead_nics(node: Node, ranks: Sequence[Rank]) -> Iterator[str]:
    chosen = {name for rank in ranks for name in rank.nics}
    if down := [nic.name for nic in node.nics if nic.name in chosen and not nic.up]:
        yield f"down, so left out of the NIC variables: {', '.join(down)}"
    if any(nic.name in chosen and nic.up and not works(nic) for nic in node.nics):
        yield "no NIC variable is set for a NIC whose driver name is unknown"


def nearness(index: NodeIndex, gpu: Gpu, cpus: Sequence[int]) -> str:
    """How close `cpus` come to `gpu`: `local` to it, in its `domain` or `package`, or `remote`."""
    locality, cores = index.locality(gpu), [index.position[cpu] for cpu in cpus]
    if not locality.cores.isdisjoint(cores):
        return "local"
    if any(index.domain_of(core) in locality.domains for core in cores):
        return "domain"
    return "package" if any(index.package_of(c) in locality.packages for c in cores) else "remote"


def _cores(index: NodeIndex, shares: Sequence[Share], policy: Policy) -> Iterator[str]:
    held = [{index.position[cpu] for cpu in share.cpus} for share in shares]
    users = Counter(flat(held))
    if idle := [core.cpus[0] for at, core in enumerate(index.cores) if at not in users]:
        why = _why_idle(index, set(users), policy)
        yield f"{counted(len(idle), 'idle core')} ({numbered('CPU', idle)}): {why}"
    if sharing := [rank for rank, cores in enumerate(held) if any(users[c] > 1 for c in cores)]:
        supply = f"{counted(len(shares), 'rank')} on {counted(len(users), 'core')}"
        yield f"ranks {format_ids(sharing)} share cores: {supply}"
    if straddling := [rank for rank, cores in enumerate(held) if straddles(index, cores)]:
        yield f"parts of several packages for {numbered('rank', straddling)}"
    if oversubscribed := [
        rank for rank, share in enumerate(shares) if share.threads > len(share.cpus)
    ]:
        yield f"more threads than CPUs for {numbered('rank', oversubscribed)}"
    fast = [sum(not index.cores[core].little for core in cores) for cores in held]
    if any(core.little for core in index.cores) and max(fast) and not min(fast):
        yield f"only slow cores for {numbered('rank', (r for r, n in enumerate(fast) if not n))}"


def straddles(index: NodeIndex, cores: set[int]) -> bool:
    packages = set(map(index.package_of, cores))
    return len(packages) > 1 and len(cores) < sum(len(index.packages[p]) for p in packages)


def _why_idle(index: NodeIndex, used: set[int], policy: Policy) -> str:
    request = policy.request
    if not policy.follows_rules:
        return f"the {request.policy} policy leaves them"
    if request.groups:
        return "no group needs them, or can take them within the rules"
    if request.cores_per_rank or request.equal:
        return "-c needs no more" if request.cores_per_rank else "--equal keeps the ranks alike"
    packages = set(map(index.package_of, used))
    if used.issuperset(flat(index.packages[package] for package in packages)):
        return "a rank spans packages only when it holds them whole and the smallest rank gains"
    return "they would spread a rank over more domains without helping the smallest"


def _gpus(index: NodeIndex, shares: Sequence[Share], policy: Policy) -> Iterator[str]:
    gpus = index.node.gpus
    pairs = [(rank, gpu) for rank, share in enumerate(shares) for gpu in share.gpus]
    users = Counter(gpu for _, gpu in pairs)
    if unused := [gpu.index for gpu in gpus if gpu not in users]:
        yield f"no rank is placed for {numbered('GPU', unused)}"
    wanting = (r for r in range(len(shares)) if policy.request.of_rank(r).gpus_per_rank != 0)
    if gpus and (without := [rank for rank in wanting if not shares[rank].gpus]):
        yield f"no GPU for {numbered('rank', without)}"
    if shared := [gpu for gpu, count in users.items() if count > 1]:
        where = numbered("GPU", (gpu.index for gpu in shared))
        yield f"up to {max(users.values())} ranks on one GPU, for {where}"
    takes_mps = any(gpu.vendor == "nvidia" for gpu in shared)
    if takes_mps and not policy.request.mps:
        yield "ranks on one GPU take turns; with --mps their kernels run side by side"
    elif policy.request.mps and not takes_mps:
        yield "--mps does nothing here, since no NVIDIA GPU is shared"
    if unplaced := [gpu.index for gpu in users if gpu.pci and not index.locality(gpu).domains]:
        yield f"the topology names no CPU near {numbered('GPU', unplaced)}"
    if policy.avoids_locality:
        return
    pairs = [(rank, gpu) for rank, gpu in pairs if index.locality(gpu).domains]
    by_nearness = grouped(pairs, lambda pair: nearness(index, pair[1], shares[pair[0]].cpus))
    for kind, where in (("package", "in another NUMA domain"), ("remote", "on another package")):
        if far := by_nearness.get(kind):
            ranks, theirs = numbered("rank", (r for r, _ in far)), {g.index for _, g in far}
            yield f"remote GPU: {ranks} {where} than {numbered('GPU', theirs)}"
