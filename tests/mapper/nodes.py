"""Nodes for tests: real ones from ../shared, described ones, and seeded irregular ones."""

import functools
import random

import yaml

from rankpin.common.idlist import format_ids
from rankpin.mapper import load_node
from rankpin.mapper.node import Core, Gpu, Node, Numa
from rankpin.mapper.topology.loading import read_node
from rankpin.mapper.topology.narrowing import narrow
from tests.prerequisites import SHARED

CORPUS = SHARED / "topologies"


@functools.cache
def real(name):
    return load_node(CORPUS / f"{name}.xml")


@functools.cache
def site(name):
    return load_node(site=name)


def described(**keys):
    return read_node(yaml.safe_dump(keys).encode(), "test")


def nvidia(**where):
    return {"vendor": "nvidia", **where}


def cpus_of(plan):
    return [format_ids(rank.cpus) for rank in plan.ranks]


def gpus_of(plan):
    return [format_ids(gpu.index for gpu in rank.gpus) for rank in plan.ranks]


def memories_of(plan):
    return [f"{rank.memory.policy} {format_ids(rank.memory.nodes)}" for rank in plan.ranks]


def generated(seed):
    """Unequal L3s, scattered numbers, GPUs at any level, memoryless domains, part of it allowed."""
    dice = random.Random(seed)
    shape = [dice.choice(counts) for counts in ((1, 2, 2, 4), (1, 2, 4), (1, 2, 3))]
    packages, domains, l3s = shape
    size, ragged = dice.choice((1, 2, 3, 4, 8)), dice.random() < 0.3
    places = [
        (l3 // l3s // domains, l3 // l3s, l3)
        for l3 in range(packages * domains * l3s)
        for _ in range(size + ragged * dice.randrange(3))
    ]
    numbers = list(range(len(places)))
    if dice.random() < 0.3:
        dice.shuffle(numbers)
    threads = range(dice.choice((1, 2)))
    cores = [
        Core(tuple(number + thread * len(places) for thread in threads), *place)
        for number, place in zip(numbers, places, strict=True)
    ]

    def around(place, depth):
        near = (core for core, at in zip(cores, places, strict=True) if at[:depth] == place[:depth])
        return frozenset(cpu for core in near for cpu in core.cpus)

    numa = [
        Numa(
            place[1], around(place, 2), kind="none" if place[1] and dice.random() < 0.1 else "dram"
        )
        for place in dict.fromkeys(place[:2] for place in places)
    ]
    depths = dice.choice(([3], [2], [2], [1], [0], [0, 1, 2, 3]))
    count = dice.choice((0, 1, 2, 3, 4, 4, 6, 8, 8, 16))
    spots = [places[i * len(places) // count] for i in range(count)]
    spots = dice.choices(places, k=count) if dice.random() < 0.5 else dice.sample(spots, count)
    gpus = [
        Gpu(
            index, f"0000:{index:02x}:00.0", "nvidia", str(index), around(spot, dice.choice(depths))
        )
        for index, spot in enumerate(spots)
    ]
    node = Node(tuple(cores), tuple(numa), tuple(gpus))
    if dice.random() < 0.3:
        node = narrow(node, cpus=dice.sample(sorted(node.cpus), dice.randint(1, len(node.cpus))))
    return node
