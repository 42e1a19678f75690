"""How many nodes and ranks a job has, and the plan for one of its nodes."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import even_sizes
from rankpin.mapper.binding.decide import whole_node
from rankpin.mapper.node import Node
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.placement import Plan
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request
from rankpin.mapper.topology.narrowing import narrow


@dataclass(frozen=True)
class JobShape:
    """`ranks` in all, spread as evenly as they go over `nodes`, the fuller nodes first."""

    nodes: int
    ranks: int
    order: RankOrder | None = None  # which ranks share a node, if not consecutive ones

    @classmethod
    def of(
        cls, nodes: int | None, ranks: int | None, per_node: int | None, default: Callable[[], int]
    ) -> Self:
        """From -N, -n and --ranks-per-node, which beside -n is a maximum, as it is for Slurm.

        `default` gives a node's ranks where no count of ranks was given.
        """
        if ranks is None:
            nodes = nodes or 1
            return cls(nodes, nodes * (per_node or default()))
        if nodes is None:
            nodes = max(1, -(-ranks // per_node)) if per_node else 1
        if ranks < nodes:
            raise RankpinError(
                f"-n {ranks} is too few for {counted(nodes, 'node')}; give {nodes} or more"
            )
        if per_node and ranks > nodes * per_node:
            raise RankpinError(
                f"-n {ranks} is more than -N {nodes} × --ranks-per-node {per_node};"
                f" give -n {nodes * per_node} or -N {-(-ranks // per_node)}"
            )
        return cls(nodes, ranks)

    @classmethod
    def for_request(
        cls,
        request: Request,
        nodes: int | None,
        ranks: int | None,
        per_node: int | None,
        default: Callable[[], int],
        order: RankOrder | None = None,
    ) -> Self:
        """As `of`, but where `request` has groups, every node has exactly their ranks."""
        if order:
            if request.groups:
                raise RankpinError("a rank order would move ranks between groups; drop one of them")
            return cls.ordered(order, nodes, ranks, per_node)
        if not request.groups:
            return cls.of(nodes, ranks, per_node, default)
        grouped = sum(group.ranks for group in request.groups)
        shape = cls.of(nodes, ranks, per_node or grouped, default)
        if shape.ranks != shape.nodes * grouped:
            raise RankpinError(
                f"the groups have {counted(grouped, 'rank')} for each node, which does not make"
                f" {shape.ranks} on {counted(shape.nodes, 'node')}; drop -n and --ranks-per-node"
            )
        return shape

    @classmethod
    def ordered(
        cls, order: RankOrder, nodes: int | None, ranks: int | None, per_node: int | None
    ) -> Self:
        """The shape that `order` is for. Any count that is given must be that shape's."""
        shape = cls(len(order.nodes), order.ranks, order)
        if list(map(len, order.nodes)) != shape.counts:
            raise RankpinError("a rank order's nodes must be evenly filled, the fuller ones first")
        for flag, given, own in (
            ("-N", nodes, shape.nodes),
            ("-n", ranks, shape.ranks),
            ("--ranks-per-node", per_node, shape.ranks_per_node),
        ):
            if given not in (None, own):
                raise RankpinError(
                    f"the rank order is for {counted(shape.ranks, 'rank')} on"
                    f" {counted(shape.nodes, 'node')}, not for {flag} {given}; run `rankpin order`"
                    " for this shape"
                )
        return shape

    @property
    def order_across_nodes(self) -> RankOrder | None:
        """`order`, if a launcher's blocks of consecutive ranks would not follow it."""
        if not self.order:
            return None
        nodes = [node for node, _ in self.order.places]
        return None if nodes == sorted(nodes) and self.is_even else self.order

    @property
    def counts(self) -> list[int]:
        """The ranks of each node."""
        return even_sizes(self.ranks, self.nodes)

    @property
    def ranks_per_node(self) -> int:
        """On the fullest node."""
        return -(-self.ranks // self.nodes)

    @property
    def fills_in_order(self) -> bool:
        """Whether `counts` results from giving each node `ranks_per_node` until none are left."""
        return self.nodes * self.ranks_per_node - self.ranks <= 1

    @property
    def is_even(self) -> bool:
        return self.ranks % self.nodes == 0


def node_request(request: Request, ranks: int | None) -> Request:
    """`request` for a node of `ranks` ranks (None: the planner's default), as its ranks read it."""
    return replace(request.inheriting(os.environ), ranks=ranks)


def plan_for(node: Node, request: Request, ranks: int | None) -> Plan:
    return plan(node, node_request(request, ranks))


def plan_here(request: Request, ranks: int | None, topology: str | None = None) -> Plan:
    """The plan for ranks that this process would start, within its own CPUs and GPUs."""
    node = whole_node(topology or request.inherited_topology(os.environ))
    node = narrow(node, cpus=procfs.affinity(0) or None, environ=os.environ)
    return plan_for(node, request, ranks)
