"""Why each rank is where it is. What the whole plan gave up is in its notes."""

from collections import Counter
from collections.abc import Iterator

from rankpin.common.formatting import counted, numbered
from rankpin.common.grouping import grouped
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.placement import Plan, Rank
from rankpin.mapper.planner.compromises import nearness
from rankpin.mapper.planner.node_index import GpuLocality, Share, domains_of
from rankpin.mapper.planner.planning import place
from rankpin.mapper.planner.policy import policy_for
from rankpin.mapper.request import Request

_PATHS = {
    "PIX": "behind the same PCIe switch as",
    "PXB": "behind the same PCIe switches as",
    "PHB": "on the same PCIe host bridge as",
}
_MEMORY_POLICIES = {
    "preferred": "preferred, so that it spills rather than kills the job",
    "first-touch": "by first touch, since preferring one domain would pile all pages there",
    "bind": "and no other, as asked",
    "interleave": "interleaved, as asked",
}


def explain(node: Node, request: Request, placed: Plan) -> list[list[str]]:
    """A few sentences for each rank of `placed`, which is the plan for `request` on `node`."""
    explainer = _Explainer(node, request)
    pairs = zip(placed.ranks, explainer.shares, strict=True)
    return [list(explainer.reasons(rank, share)) for rank, share in pairs]


class _Explainer:
    def __init__(self, node: Node, request: Request) -> None:
        self.request, self.policy = request, policy_for(request)
        self.index, self.shares = place(node, self.policy)
        self.node = self.index.node
        self.users = Counter(core for share in self.shares for core in self.cores(share))
        self.gpu_users = Counter(gpu for share in self.shares for gpu in share.gpus)
        sizes = enumerate(len(self.cores(share)) for share in self.shares)
        flexible = (size for rank, size in sizes if not request.of_rank(rank).cores_per_rank)
        self.smallest = min(flexible, default=0)
        self.l3_sizes = Counter(map(self.index.l3_of, range(len(self.index.cores))))
        self.gpu_domains = domains_of(map(self.index.locality, self.gpu_users))

    def cores(self, share: Share) -> set[int]:
        return {self.index.position[cpu] for cpu in share.cpus}

    def reasons(self, rank: Rank, share: Share) -> Iterator[str]:
        for locality, gpus in grouped(share.gpus, self.index.locality).items():
            yield self.beside(locality, gpus, share)
        if not share.gpus:
            yield f"has no GPU, so it takes its share of {self.where(share)}"
        yield self.size(share, self.request.of_rank(rank.rank))
        own = domains_of(self.index.localities(share.gpus))
        borrowed = set(self.node.domains_of(share.cpus)) - own - self.gpu_domains
        if own and borrowed and self.policy.follows_rules:
            yield f"uses {numbered('NUMA domain', borrowed)}, where no GPU is in use, to be larger"
        yield self.memory(rank)
        for nic in (nic for nic in self.node.nics if nic.name in rank.nics):
            paths = [(self.node.pcie_distance(gpu, nic), gpu.index) for gpu in share.gpus]
            on_bus = (f"{_PATHS[path]} GPU {gpu}" for path, gpu in paths if path in _PATHS)
            nearest = f"the nearest, in {numbered('NUMA domain', self.node.domains_of(nic.cpus))}"
            state = "" if nic.up else ", but down"
            yield f"NIC {nic.name} is {next(on_bus, nearest)}{state}"

    def where(self, share: Share) -> str:
        domains, packages = self.node.domains_of(share.cpus), self.node.packages_of(share.cpus)
        return f"{numbered('NUMA domain', domains)} in {numbered('package', packages)}"

    def beside(self, locality: GpuLocality, gpus: list[Gpu], share: Share) -> str:
        names = numbered("GPU", (gpu.index for gpu in gpus))
        if (users := self.gpu_users[gpus[0]]) > 1:
            names += f" (shared by {users} ranks)"
        if not locality.domains:
            return f"has {names}, whose place is unknown"
        domains = numbered("NUMA domain", locality.domains)
        caches = {self.index.l3_of(core) for core in locality.cores}
        whole = sum(len(self.index.domains.get(domain, ())) for domain in locality.domains)
        attached = (
            f"an L3 of {domains}" if len(caches) == 1 and len(locality.cores) < whole else domains
        )
        distance = nearness(self.index, gpus[0], share.cpus)
        if distance == "local":
            return f"sits beside {names}, attached to {attached}"
        if not self.policy.follows_rules:
            cause = f"the {self.request.policy} policy says so"
        elif not locality.cores:
            cause = "no core there can be used"
        elif any(nearness(self.index, gpu, share.cpus) == "local" for gpu in share.gpus):
            cause = "it sits beside its other GPUs"
        else:
            cause = "other ranks fill that place"
        return f"has {names}, attached to {attached}, but sits in {self.where(share)}: {cause}"

    def size(self, share: Share, request: Request) -> str:
        cores = self.cores(share)
        held = Counter(map(self.index.l3_of, cores))
        text = f"has {counted(len(cores), 'core')}"
        if all(l3 is not None for _, l3 in held):
            whole = all(count == self.l3_sizes[cache] for cache, count in held.items())
            text += f" in {counted(len(held), 'whole L3' if whole else 'L3')}"
        if (most := max(self.users[core] for core in cores)) > 1:
            return f"{text}, shared by {most} ranks"
        if not self.policy.follows_rules:
            return f"{text}, by the {self.request.policy} policy"
        if request.cores_per_rank:
            return f"{text}, as asked"
        if len(cores) == self.smallest:
            return f"{text}: the most that every rank can have, by the placement rules"
        return f"{text}: more than the smallest rank's {self.smallest}, at no cost to that one"

    def memory(self, rank: Rank) -> str:
        policy, nodes = rank.memory.policy, rank.memory.nodes
        if policy == "none":
            return "leaves memory to the kernel"
        if self.policy.avoids_locality:
            whose = "the farthest"
        elif self.request.of_rank(rank.rank).memory == "hbm":
            whose = "the nearest HBM"
        elif set(nodes) <= set(self.node.domains_of(rank.cpus)):
            whose = "its own"
        else:
            whose = "the nearest, as it has cores without memory to use"
        source = numbered("NUMA node", nodes)
        return f"takes memory from {source} ({whose}), {_MEMORY_POLICIES[policy]}"
