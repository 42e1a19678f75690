"""Unlike ranks on one node: each group has its own options, and all are placed together.

Groups that need the same of their cores form a batch, which the default policy places. The main
batch keeps its best `floor` cores a rank, the others are placed on what remains, and the main batch
then takes all that they leave. Floors are tried from the highest down, and judged by the rules.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import cut, flat, grouped
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.planner.assign_gpus import assign_gpus
from rankpin.mapper.planner.auto_policy import in_rank_order, place_beside
from rankpin.mapper.planner.compromises import nearness, straddles
from rankpin.mapper.planner.node_index import NodeIndex, RankGpus, Share, cores_of
from rankpin.mapper.planner.resources import usable, with_gpus
from rankpin.mapper.request import Request
from rankpin.mapper.topology.narrowing import keep_cpus

Shares = dict[int, Share]  # by local rank


@dataclass(frozen=True, eq=False)
class _Batch:
    node: Node  # as far as its ranks may use it
    request: Request
    gpus: dict[int, RankGpus]  # by local rank

    @property
    def has_gpus(self) -> bool:
        return any(self.gpus.values())

    def place(self, taken: set[int], cores: int | None) -> Shares:
        """On CPUs that are not `taken`, if it has any. `cores` a rank, or as many as fit."""
        free = self.node.cpus - taken
        if cores and not free:
            raise RankpinError("no core is left")
        index = NodeIndex(keep_cpus(self.node, free or self.node.cpus))
        request = replace(self.request, cores_per_rank=cores)
        shares = place_beside(index, list(self.gpus.values()), request)
        return dict(zip(self.gpus, shares, strict=True))


def place_groups(node: Node, request: Request) -> tuple[NodeIndex, list[Share]]:
    """The part of the node that some group may use, and each rank's share in rank order."""
    if request.policy != "auto":
        raise RankpinError(f"--group needs rankpin's own policy, not {request.policy}; drop one")
    requests = [group.request_within(request) for group in request.groups]
    counts = [group.ranks for group in request.groups]
    if request.ranks not in (None, sum(counts)):
        raise RankpinError(
            f"the groups have {counted(sum(counts), 'rank')} for each node, but this node runs"
            f" {request.ranks}; start {sum(counts)} on every node, or change --group"
        )
    nodes = [usable(node, each) for each in requests]
    members = cut(list(range(sum(counts))), counts)
    gpus = _assign_gpus(nodes, requests, members)

    def needs(group: int) -> tuple[object, ...]:
        own = requests[group]
        sizes = (own.cores_per_rank, own.equal, own.smt, own.threads_per_rank)
        return nodes[group].cpus, bool(gpus[members[group][0]]), sizes

    batches = [
        _Batch(nodes[alike[0]], requests[alike[0]], {r: gpus[r] for g in alike for r in members[g]})
        for alike in grouped(range(len(requests)), needs).values()
    ]
    whole = with_gpus(node, replace(request, gpus=None))
    whole = replace(whole, gpus=tuple(g for g in whole.gpus if any(g in n.gpus for n in nodes)))
    index = NodeIndex(keep_cpus(whole, {cpu for each in nodes for cpu in each.cpus}))
    shares = _Search(index, batches).best()
    return index, flat(
        in_rank_order(index, [shares[rank] for rank in ranks], own)
        for ranks, own in zip(members, requests, strict=True)
    )


def _assign_gpus(
    nodes: Sequence[Node], requests: Sequence[Request], members: Sequence[list[int]]
) -> dict[int, RankGpus]:
    """Groups that name or count their GPUs choose first. The others share what those leave."""
    alike = grouped(range(len(nodes)), lambda g: (nodes[g].gpus, requests[g].gpus_per_rank))
    assigned: dict[int, RankGpus] = {}
    for (offered, each), groups in sorted(alike.items(), key=lambda e: (len(e[0][0]), not e[0][1])):
        ranks, request = flat(members[group] for group in groups), requests[groups[0]]
        taken = set(flat(assigned.values()))
        free: tuple[Gpu, ...] = tuple(gpu for gpu in offered if gpu not in taken)
        if request.all_gpus_visible and offered and each in (None, 1):
            assigned |= {rank: (offered[rank % len(offered)],) for rank in ranks}
            continue
        if each and each * len(ranks) > len(free):
            raise RankpinError(
                f"--group: --gpus-per-rank {each} for {counted(len(ranks), 'rank')} needs"
                f" {counted(each * len(ranks), 'GPU')}, but there are {len(free)} to be had"
            )
        index = NodeIndex(replace(nodes[groups[0]], gpus=free or offered))
        lists = assign_gpus(index, request, len(ranks))
        lists.sort(key=lambda gpus: sorted((gpu.index, gpu.part or 0) for gpu in gpus))
        assigned |= zip(ranks, lists, strict=True)
    return assigned


class _Search:
    def __init__(self, index: NodeIndex, batches: list[_Batch]) -> None:
        self.index = index
        self.flexible = [batch for batch in batches if not batch.request.cores_per_rank]
        self.main = max(
            self.flexible, key=lambda b: (len(b.node.cpus), b.has_gpus, len(b.gpus)), default=None
        )
        # Those with the least choice go first.
        self.others = sorted(
            (batch for batch in batches if batch is not self.main),
            key=lambda b: (len(b.node.cpus), not b.has_gpus, -(b.request.cores_per_rank or 0)),
        )

    def best(self) -> Shares:
        alone = self.main.place(set(), None) if self.main else {}
        preferences = [self._by_preference(share) for share in alone.values()]
        fixed = sum(len(b.gpus) * (b.request.cores_per_rank or 0) for b in self.others)
        flexible = sum(len(batch.gpus) for batch in self.flexible)
        highest = (len(self.index.cores) - fixed) // flexible if flexible else 0
        found: list[tuple[tuple[int, ...], int, Shares]] = []
        for floor in range(max(highest, 0), -1, -1):
            kept = self._cpus_of(flat(cores[:floor] for cores in preferences))
            for shares in self._candidates(kept, floor):
                found.append((self._cost(shares), len(found), shares))
            if found:
                *faults, smallest, _, _ = min(found)[0]
                if not any(faults) and -smallest >= floor:
                    break  # no lower floor can do better
        return self._compacted(min(found)[2])

    def _candidates(self, kept: set[int], floor: int) -> Iterator[Shares]:
        shares: Shares = {}
        for batch in self.others:
            exactly, taken = batch.request.cores_per_rank, kept | self._held(shares)
            try:
                shares |= batch.place(taken, exactly or floor or 1)
            except RankpinError as error:
                if floor:
                    return
                if exactly:
                    raise RankpinError(
                        f"--group: {error}" if not taken else _no_room(batch, exactly, taken)
                    ) from error
                shares |= batch.place(taken, None)  # more ranks than cores
        if self.main:
            shares |= self.main.place(self._held(shares), None)
        yield shares
        for batch in self.others:
            if batch in self.flexible:  # it may grow into what is still idle
                rest = {rank: share for rank, share in shares.items() if rank not in batch.gpus}
                shares = rest | batch.place(self._held(rest), None)
                yield shares

    def _cost(self, shares: Shares) -> tuple[int, ...]:
        """Rules 3 to 6, in their order."""
        index = self.index
        cores = {rank: self._cores(share) for rank, share in shares.items()}
        users = Counter(flat(cores.values()))
        distances = Counter(
            nearness(index, gpu, share.cpus)
            for share in shares.values()
            for gpu in share.gpus
            if index.locality(gpu).cores
        )
        sizes = [len(cores[rank]) for batch in self.flexible for rank in batch.gpus]
        return (
            users.total() - len(users),
            *(distances[kind] for kind in ("remote", "package", "domain")),
            sum(straddles(index, own) for own in cores.values()),
            -min(sizes, default=0),
            len(index.cores) - len(users),
            sum(len(set(map(index.l3_of, own))) for own in cores.values()),
        )

    def _compacted(self, shares: Shares) -> Shares:
        """Cores that differ in nothing are exchanged, so that each rank's are neighbours."""
        index = self.index
        owner = {core: rank for rank, share in shares.items() for core in self._cores(share)}
        localities = index.localities(index.node.gpus)
        batches = [*self.others, *self.flexible]

        def kind(core: int) -> tuple[object, ...]:
            cpus = index.cores[core].cpus
            allowed = [tuple(cpu in batch.node.cpus for cpu in cpus) for batch in batches]
            near = [core in locality.cores for locality in localities]
            return index.l3_of(core), index.cores[core].little, *allowed, *near

        moved: dict[int, int] = {}
        for alike in grouped(sorted(owner), kind).values():
            for old, new in zip(flat(grouped(alike, owner.get).values()), alike, strict=True):
                moved.update(zip(index.cores[old].cpus, index.cores[new].cpus, strict=True))
        return {
            rank: replace(share, cpus=tuple(sorted(moved[cpu] for cpu in share.cpus)))
            for rank, share in shares.items()
        }

    def _by_preference(self, share: Share) -> list[int]:
        """Its cores beside its GPUs, then those that the fewest other batches may use."""
        local = cores_of(self.index.localities(share.gpus))

        def cost(core: int) -> tuple[bool, int, int]:
            cpu = self.index.cores[core].cpus[0]
            return core not in local, sum(cpu in batch.node.cpus for batch in self.others), core

        return sorted(self._cores(share), key=cost)

    def _cores(self, share: Share) -> set[int]:
        return {self.index.position[cpu] for cpu in share.cpus}

    def _held(self, shares: Shares) -> set[int]:
        return self._cpus_of(flat(map(self._cores, shares.values())))

    def _cpus_of(self, cores: Sequence[int]) -> set[int]:
        return {cpu for core in cores for cpu in self.index.cores[core].cpus}


def _no_room(batch: _Batch, each: int, taken: set[int]) -> str:
    left = sum(taken.isdisjoint(core.cpus) for core in batch.node.cores)
    return (
        f"--group: -c {each} for {counted(len(batch.gpus), 'rank')} needs"
        f" {counted(each * len(batch.gpus), 'core')}, but the other groups leave {left}; lower -c"
    )
