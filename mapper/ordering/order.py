"""From traffic to a rank order: nodes first, then their switches, then the inside of each node."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rankpin.common.grouping import cut, flat
from rankpin.mapper.node import Node
from rankpin.mapper.ordering import kahip
from rankpin.mapper.ordering.balance import rebalance
from rankpin.mapper.ordering.bisection import fill_tree
from rankpin.mapper.ordering.graph import Graph, Ints, labels
from rankpin.mapper.ordering.grid import Coordinates, best_bricks, find_grid
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.ordering.swaps import refine
from rankpin.mapper.placement import Plan

# Beyond this many ranks, a recorded grid's bricks are not compared with KaHIP's partition.
_SMALL = 4096

Path = tuple[Hashable, ...]  # what holds a node or a local rank, at each level from the top down


@dataclass(frozen=True)
class Machine:
    """Where ranks can go. A slot is a local rank of a node; slots are numbered node by node."""

    nodes: Sequence[Sequence[Path]]  # each node's local ranks, as from `local_paths`
    switches: Sequence[Path] = ()  # above each node, where known

    @property
    def sizes(self) -> list[int]:
        return [len(node) for node in self.nodes]


@dataclass(frozen=True)
class Ordering:
    order: RankOrder
    # The traffic between nodes, leaf switches, packages and so on: before, and after.
    traffic: Mapping[str, tuple[float, float]]


LOCAL_LEVELS = ("packages", "NUMA domains", "GPU cards", "GPUs")


def local_paths(node: Node, plan: Plan) -> list[Path]:
    """For each rank of `plan`, its place at each of LOCAL_LEVELS."""
    # The ranks of neighbouring GPUs may have different domains, so the GPUs' own ones count.
    local_cpus = {(gpu.pci, gpu.index): gpu.cpus for gpu in node.gpus}
    paths: list[Path] = []
    for rank in plan.ranks:
        near = flat(local_cpus.get((gpu.pci, gpu.index), ()) for gpu in rank.gpus) or rank.cpus
        cards = tuple(gpu.pci for gpu in rank.gpus)
        paths.append((node.packages_of(rank.cpus), node.domains_of(near), cards, rank.gpus))
    return paths


def order_ranks(graph: Graph, machine: Machine, grid: Coordinates | None = None) -> Ordering:
    """Without a `grid`, one is looked for in the graph, and KaHIP is asked where there is none."""
    launchers = np.arange(graph.size)
    coordinates = grid or find_grid(graph)
    parts = min(_candidates(graph, machine.sizes, coordinates, bool(grid)), key=graph.cut)
    parts = _on_nodes(graph, parts, machine)
    levels = _slot_levels(machine)
    tree = [levels[name] for name in ("nodes", *LOCAL_LEVELS)]
    slots = np.lexsort(tree[::-1])
    start = np.argsort(parts, kind="stable")[slots]
    ordered = np.empty_like(launchers)
    ordered[slots] = fill_tree(graph, start, [groups[slots] for groups in tree], coordinates)

    def traffic(occupants: Ints) -> list[float]:
        return [graph.cut(groups[np.argsort(occupants)]) for groups in levels.values()]

    before, after = traffic(launchers), traffic(ordered)
    if before <= after:
        ordered, after = launchers, before
    order = RankOrder(tuple(map(tuple, cut(ordered.tolist(), machine.sizes))))
    return Ordering(order, dict(zip(levels, zip(before, after, strict=True), strict=True)))


def _candidates(
    graph: Graph, sizes: list[int], coordinates: Coordinates, declared: bool
) -> Iterator[Ints]:
    """Ways to fill every node exactly. The launcher's comes first, so that it wins a tie."""
    block = labels(sizes)
    yield block
    if max(sizes) == 1 or not graph.cut(block):
        return
    if coordinates:
        if min(sizes) == max(sizes):
            yield refine(graph, best_bricks(graph, coordinates, sizes[0]))
        halved = fill_tree(graph, np.arange(graph.size), [block * 0, block], coordinates)
        yield refine(graph, block[np.argsort(halved)])
        if declared or graph.size > _SMALL or not kahip.find_kaffpa():
            return
    for parts in kahip.partitions(graph, len(sizes)):
        # The fullest parts go to the fullest nodes, which come first.
        by_size = np.argsort(-np.bincount(parts, minlength=len(sizes)), kind="stable")
        yield refine(graph, rebalance(graph, np.argsort(by_size)[parts], np.array(sizes)))


def _on_nodes(graph: Graph, parts: Ints, machine: Machine) -> Ints:
    """Each rank's node. Parts that exchange much share a switch, or else are consecutive."""
    sizes = np.array(machine.sizes)
    nodes = np.arange(len(sizes))
    if not machine.switches and np.array_equal(parts, labels(sizes)):
        return parts
    levels = _levels(machine.switches) if machine.switches else [nodes]
    by_switch = np.lexsort(levels[::-1])
    tree = [nodes * 0, *(groups[by_switch] for groups in levels)]
    wanted = fill_tree(graph.quotient(parts), by_switch, tree)
    # A part can only go to a node of its own size, so each size keeps its order along the tree.
    node_of = np.empty_like(nodes)
    for size in set(machine.sizes):
        node_of[wanted[sizes[wanted] == size]] = by_switch[sizes[by_switch] == size]
    return node_of[parts]


def _slot_levels(machine: Machine) -> dict[str, Ints]:
    """Each slot's group at every level, in the order of their priority."""
    nodes = labels(machine.sizes)
    levels = {"nodes": nodes}
    if machine.switches:
        levels["switches"] = _levels(machine.switches)[-1][nodes]
    inside = {paths: _levels(paths) for paths in set(map(tuple, machine.nodes))}
    local = np.concatenate([inside[tuple(paths)] for paths in machine.nodes], axis=1)
    return levels | dict(zip(LOCAL_LEVELS, nodes * max(machine.sizes) + local, strict=True))


def _levels(paths: Sequence[Path]) -> list[Ints]:
    """For each level, a number for each path's group, counted in order of appearance."""
    levels = []
    for depth in range(1, len(paths[0]) + 1):
        numbers: dict[Path, int] = {}
        levels.append(np.array([numbers.setdefault(path[:depth], len(numbers)) for path in paths]))
    return levels
