"""The worst placement that still uses a core once: a baseline for what locality is worth."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from rankpin.mapper.planner.assign_gpus import assign_gpus
from rankpin.mapper.planner.auto_policy import in_rank_order, place_beside
from rankpin.mapper.planner.memory import ordinary_memory
from rankpin.mapper.planner.node_index import GpuLocality, NodeIndex, RankGpus, Share, domains_of
from rankpin.mapper.planner.policy import Policy
from rankpin.mapper.topology.narrowing import keep_cpus


class Remote(Policy):
    avoids_locality = True

    def place(self, index: NodeIndex, ranks: int) -> list[Share]:
        gpus = assign_gpus(index, self.request, ranks)
        return in_rank_order(index, self._far_from(index, gpus), self.request)

    def memory_domains(self, index: NodeIndex, share: Share) -> Collection[int]:
        """Far from the rank's GPUs first, and then from its cores."""
        node = index.node
        cores = node.domains_of(share.cpus)
        gpus = domains_of(index.localities(share.gpus))
        candidates = [numa.index for numa in ordinary_memory(node)]

        def remoteness(domain: int) -> tuple[tuple[int, bool], ...]:
            return node.remoteness(gpus or cores, [domain]), node.remoteness(cores, [domain])

        # Counted on from the rank's own domain, so that ties spread over the memory controllers.
        candidates.sort(key=lambda domain: (domain <= cores[0], domain))
        return [max(candidates, key=remoteness)] if candidates else cores

    def notes(self, index: NodeIndex) -> list[str]:
        if len(index.node.numa) > 1:
            return ["this placement is bad on purpose, for comparison"]
        return ["nothing is remote on a node with one NUMA domain, so this is the usual placement"]

    def _far_from(self, index: NodeIndex, gpus: Sequence[RankGpus]) -> list[Share]:
        """Plan as if each rank's GPUs were attached to the domains that are farthest from them."""
        node = index.node
        # Swapping with another GPU, where there is one, keeps the ranks as large as they would be.
        real = domains_of(at for own in gpus for at in index.localities(own))
        load: Counter[int] = Counter()
        opposite: dict[tuple[GpuLocality, ...], frozenset[int]] = {}
        for localities in dict.fromkeys(index.localities(own) for own in gpus if own):
            near = domains_of(localities)
            ranked = sorted(index.domains, key=lambda domain: (load[domain], domain not in real))
            ranked.sort(key=lambda domain: node.remoteness(near, [domain]), reverse=True)
            far = [domain for domain in ranked if domain not in near][: len(near)] or ranked
            load.update(far)
            opposite[localities] = frozenset().union(*(node.numa_node(d).cpus for d in far))
        moved = [
            tuple(replace(g, cpus=opposite[index.localities(own)]) for g in own) for own in gpus
        ]
        avoided = real - load.keys()  # or a rank would grow towards its GPU
        cores = [core for core in node.cores if core.numa not in avoided]
        if len(cores) >= len(gpus) * (self.request.cores_per_rank or 1):
            node = keep_cpus(node, {cpu for core in cores for cpu in core.cpus})
        shares = place_beside(NodeIndex(node), moved, self.request)
        return [replace(share, gpus=own) for share, own in zip(shares, gpus, strict=True)]


POLICY = Remote
