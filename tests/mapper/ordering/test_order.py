import itertools
import math

import numpy as np
import pytest

from rankpin.common.grouping import even_sizes, flat
from rankpin.mapper import RankpinError, plan
from rankpin.mapper.ordering import kahip
from rankpin.mapper.ordering.balance import rebalance
from rankpin.mapper.ordering.graph import Graph, labels
from rankpin.mapper.ordering.grid import Grid, coordinates_of, find_grid
from rankpin.mapper.ordering.order import Machine, local_paths, order_ranks
from rankpin.mapper.ordering.swaps import refine
from tests.jobs.ranks import install
from tests.mapper.nodes import described, site

TWO_PACKAGES = described(cores=128, packages=2)


def machine(ranks, per_node, node=TWO_PACKAGES, switches=()):
    sizes = even_sizes(ranks, -(-ranks // per_node))
    paths = {size: local_paths(node, plan(node, ranks=size)) for size in set(sizes)}
    return Machine([paths[size] for size in sizes], switches)


def grid(shape, periodic="no", weights="1", last_fastest=True):
    return Grid.parse(shape, periodic, weights, last_fastest)


def ordered(declared, per_node, **options):
    graph = declared.graph()
    places = machine(graph.size, per_node, **options)
    return order_ranks(graph, places, coordinates_of(declared.ranks()))


def shuffled(graph):
    names = np.random.default_rng(0).permutation(graph.size)
    return Graph.of(graph.size, names[graph.sources], names[graph.targets], graph.weights / 2)


def random_graph(seed, size):
    dice = np.random.default_rng(seed)
    edges = int(size * dice.choice([0.5, 2, 6]))
    return Graph.of(size, *dice.integers(size, size=(2, edges)), dice.integers(1, 99, edges) * 1.0)


def between_nodes(graph, order):
    """Counted edge by edge."""
    node = {rank: index for index, ranks in enumerate(order.nodes) for rank in ranks}
    edges = zip(graph.sources, graph.targets, graph.weights, strict=True)
    return sum(weight for one, other, weight in edges if node[one] < node[other])


@pytest.mark.parametrize(
    ("shape", "per_node", "nodes", "packages"),
    [
        ("8x8x8", 64, (448, 192), 320),
        ("12x12x12", 48, (1872, 1008), 1440),
        ("16x16x16", 64, (4608, 2304), 3328),
    ],
)
def test_a_stencil_gets_the_best_bricks_and_then_half_bricks(shape, per_node, nodes, packages):
    traffic = ordered(grid(shape), per_node).traffic
    assert (traffic["nodes"], traffic["packages"][1]) == (nodes, packages)


@pytest.mark.parametrize("seed", range(20))
def test_any_grid_is_as_good_as_its_best_bricks(seed):
    dice = np.random.default_rng(seed)
    axes = dice.integers(1, 5)
    shape = dice.choice([1, 2, 3, 4, 6], axes).tolist()
    periodic, weights = (dice.random(axes) < 0.5).tolist(), dice.integers(1, 6, axes).tolist()
    declared, ranks = Grid(shape, periodic, weights, seed % 2 == 0), math.prod(shape)
    per_node = int(dice.choice([size for size in range(1, 33) if ranks % size == 0]))

    def cut(brick):
        return sum(
            weight * ranks // length * (length // side - (0 if wraps else 1))
            for side, length, wraps, weight in zip(brick, shape, periodic, weights, strict=True)
            if side < length
        )

    sides = ([side for side in range(1, 7) if length % side == 0] for length in shape)
    bricks = (brick for brick in itertools.product(*sides) if math.prod(brick) == per_node)
    order = ordered(declared, per_node).order
    assert between_nodes(declared.graph(), order) <= min(map(cut, bricks))


def test_ranks_are_numbered_as_mpi_numbers_them_unless_the_first_axis_is_fastest():
    assert ordered(grid("2x3", weights="9,1"), 2).order.nodes == ((0, 3), (1, 4), (2, 5))
    assert ordered(grid("2x3", weights="9,1", last_fastest=False), 2).order.is_block


def test_a_grid_that_has_no_good_bricks_is_still_cut_well():
    before, after = ordered(grid("37x41"), 64).traffic["nodes"]
    assert after < 1.15 * 2 * 37 * 41 / 8 < before / 2  # squares of 8 × 8 would cut a quarter


@pytest.mark.parametrize(
    ("shape", "periodic"),
    [("7", "no"), ("9", "yes"), ("6x5", "no"), ("3x4x5", "yes"), ("2x6x3x5", "no,yes,no,no")],
)
def test_a_grid_is_found_under_any_numbering(shape, periodic):
    graph = shuffled(grid(shape, periodic).graph())
    coordinates = np.array(find_grid(graph))
    assert np.prod(coordinates.max(axis=1) + 1) == graph.size
    assert {*(coordinates[:, graph.sources] != coordinates[:, graph.targets]).sum(axis=0)} == {1}


def test_a_recorded_grid_with_a_light_gather_needs_no_partitioner(monkeypatch):
    monkeypatch.setattr(kahip, "find_kaffpa", lambda: None)
    halo, everyone = shuffled(grid("8x8x8", weights="1e6").graph()), np.arange(512)
    senders, receivers = np.append(halo.sources, everyone), np.append(halo.targets, 0 * everyone)
    graph = Graph.of(512, senders, receivers, np.append(halo.weights / 2, np.ones(512)))
    assert order_ranks(graph, machine(512, 64)).traffic["nodes"][1] == 192e6 + 448
    with pytest.raises(RankpinError, match=r"rankpin\[order\]"):
        order_ranks(random_graph(0, 64), machine(64, 8))


def test_a_partitioner_that_crashes_is_reported_with_its_signal(monkeypatch, tmp_path):
    install(tmp_path, "kaffpa", "#!/bin/sh\nkill -ILL $$")
    monkeypatch.setattr(kahip, "find_kaffpa", lambda: str(tmp_path / "kaffpa"))
    with pytest.raises(RankpinError, match="kaffpa was killed by signal 4"):
        order_ranks(random_graph(0, 64), machine(64, 8))


@pytest.mark.needs("module:kahip")
@pytest.mark.parametrize("seed", range(8))
def test_any_traffic_fills_every_node_exactly_and_is_never_made_worse(seed):
    ranks, per_node = [(7, 3), (40, 8), (61, 16), (24, 2)][seed % 4]
    graph, places = random_graph(seed, ranks), machine(ranks, per_node)
    ordering = order_ranks(graph, places)
    assert list(map(len, ordering.order.nodes)) == places.sizes
    assert sorted(flat(ordering.order.nodes)) == list(range(ranks))
    before, after = ordering.traffic["nodes"]
    assert between_nodes(graph, ordering.order) == after <= before
    assert order_ranks(graph, places) == ordering


@pytest.mark.needs("module:kahip")
def test_hidden_groups_with_terabytes_of_traffic_are_found():
    group = np.random.default_rng(1).permutation(labels([8] * 6))
    senders, receivers = np.indices((48, 48)).reshape(2, -1)
    amounts = np.where(group[senders] == group[receivers], 1e13, 3.0)
    order = order_ranks(Graph.of(48, senders, receivers, amounts), machine(48, 8)).order
    assert all(len({*group[list(ranks)]}) == 1 for ranks in order.nodes)


@pytest.mark.parametrize("seed", range(20))
def test_rebalancing_reaches_any_sizes_and_refinement_keeps_them(seed):
    dice, graph = np.random.default_rng(seed), random_graph(seed, 60)
    sizes = np.array(even_sizes(60, dice.integers(2, 20)))
    parts = rebalance(graph, dice.integers(len(sizes) - 1, size=60), sizes)
    refined = refine(graph, parts)
    assert np.bincount(parts).tolist() == np.bincount(refined).tolist() == sizes.tolist()
    assert graph.cut(refined) < graph.cut(parts)


@pytest.mark.parametrize(("shape", "per_node"), [("64", 8), ("4x2x2", 4), ("1", 1), ("5", 1)])
def test_the_launchers_order_is_kept_when_it_is_as_good(shape, per_node):
    assert ordered(grid(shape), per_node).order.is_block


def test_heavy_partners_get_the_two_gpus_of_one_card():
    # On Aurora two consecutive GPUs are the tiles of one card, and six share a package.
    [ranks] = ordered(grid("2x6", weights="100,1"), 12, node=site("aurora")).order.nodes
    assert all(ranks[local] + 6 == ranks[local + 1] for local in range(0, 12, 2))
    assert {rank % 6 for rank in ranks[:6]} in ({0, 1, 2}, {3, 4, 5})


def test_neighbouring_nodes_go_under_one_switch():
    switches = [("top", leaf) for leaf in "ababbaab"]
    ordering = ordered(grid("32"), 4, switches=switches)
    assert ordering.traffic["nodes"] == (7, 7)
    assert ordering.traffic["switches"] == (5, 1)
