"""A node as a picture, with each GPU and NIC in the L3, domain or package it is attached to."""

import colorsys
from collections import defaultdict
from collections.abc import Hashable, Iterable

from rankpin.common.formatting import numbered
from rankpin.common.grouping import grouped
from rankpin.common.idlist import format_ids
from rankpin.mapper.drawing.svg import Box, chip, document, flow, panel, text
from rankpin.mapper.node import Core, Gpu, Node, describe_memory
from rankpin.mapper.placement import Plan
from rankpin.mapper.topology.intel import as_cards, as_tiles

_WIDTH = 1040
_CORES_IN_A_ROW = 16
_MAX_STRIPES = 8
_MAX_LEGEND = 32
_IDLE, _OFF_LIMITS = "#ffffff", "#e4e7eb"


def draw(node: Node, plan: Plan | None = None) -> str:
    """An SVG document of `node`, coloured by the ranks of `plan` if there is one."""
    return _Picture(node, plan or Plan(())).document()


def _colour(rank: int) -> str:
    """Hues a golden angle apart, so that neighbouring ranks differ however many there are."""
    lightness = (0.74, 0.84, 0.66)[rank // 5 % 3]
    parts = colorsys.hls_to_rgb((0.58 + rank * 0.381966) % 1, lightness, 0.72)
    return "#" + "".join(f"{round(255 * part):02x}" for part in parts)


class _Picture:
    def __init__(self, node: Node, plan: Plan) -> None:
        self.node, self.plan = node, plan
        self.users: dict[Hashable, list[int]] = defaultdict(list)
        for rank in plan.ranks:
            for thing in (*rank.cpus, *((gpu.pci, gpu.index) for gpu in rank.gpus), *rank.nics):
                self.users[thing].append(rank.rank)
        self.cell = 8 + 6 * len(str(max(min(core.cpus) for core in node.core_of.values())))
        self.cores = sorted(node.cores + node.off_limits, key=lambda core: core.cpus[0])
        self.packages = dict(sorted(grouped(self.cores, lambda core: core.package).items()))
        self.devices: dict[Hashable, list[Box]] = defaultdict(list)
        for gpu in self.gpus():
            tip = f"{gpu.model or gpu.vendor} {gpu.pci}"
            self.add(f"GPU {gpu.index}", (gpu.pci, gpu.index), gpu.cpus, tip)
        for nic in node.nics:
            label = nic.name + " (down)" * (not nic.up)
            self.add(label, nic.name, nic.cpus, f"{nic.fabric} {nic.pci}")

    def gpus(self) -> Iterable[Gpu]:
        """As the plan counts them, which for Intel's may be cards or tiles."""
        forms = (self.node.gpus, as_tiles(self.node.gpus), as_cards(self.node.gpus))
        return max(forms, key=lambda form: sum((g.pci, g.index) in self.users for g in form))

    def add(self, label: str, key: Hashable, cpus: frozenset[int], tip: str) -> None:
        """File a device under the smallest part of the node that holds all the CPUs near it."""
        near = {(c.package, c.numa, c.l3) for c in map(self.node.core_of.get, cpus) if c}
        depth = next(depth for depth in (3, 2, 1, 0) if len({p[:depth] for p in near}) <= 1)
        place = min((p[:depth] for p in near), default=())
        ranks = self.users.get(key, [])
        self.devices[place].append(chip(label, _fills(ranks), _tip(tip, ranks)))

    def document(self) -> str:
        node = self.node
        title = ", ".join(filter(None, (node.name, node.cpu_model))) or "Node"
        columns = 1 if len(self.packages) == 1 else 2
        packages = [self.package(*each, _WIDTH / columns - 20) for each in self.packages.items()]
        owners = {core.numa for core in self.cores}
        apart = [
            chip(f"NUMA {numa.index}: {describe_memory(numa)}", [_IDLE], "memory without CPUs")
            for numa in node.numa
            if numa.index not in owners and (numa.kind != "hbm" or not numa.cpus)
        ]
        parts = [
            text(title[:100], 14),
            flow(packages, _WIDTH),
            flow(self.devices[()] + apart, _WIDTH),
        ]
        body = flow(parts)
        return document(flow([body, flow(self.legend(), max(body.width, 400))]), title)

    def package(self, index: int, cores: list[Core], width: float) -> Box:
        groups = grouped(cores, lambda core: core.numa).values()
        domains = flow([self.domain(group, width - 12) for group in groups], width)
        devices = flow(self.devices[index,], max(domains.width, 200))
        return panel(f"Package {index}", flow([domains, devices]), "#f5f7fa")

    def domain(self, cores: list[Core], width: float) -> Box:
        numa = self.node.numa_node(cores[0].numa)
        place = (cores[0].package, numa.index)
        caches = [self.l3(each, width) for each in grouped(cores, lambda core: core.l3).values()]
        inside = flow(caches, width)
        beside = [n for n in self.node.numa if n.kind == "hbm" and cores[0].cpus[0] in n.cpus]
        title = "; ".join(f"NUMA {each.index}: {describe_memory(each)}" for each in (numa, *beside))
        devices = flow(self.devices[place], max(inside.width, 200))
        return panel(title, flow([inside, devices]), "#fffdf5")

    def l3(self, cores: list[Core], width: float) -> Box:
        first = cores[0]
        width = min(width - 12, _CORES_IN_A_ROW * (self.cell + 2))
        grid = flow(list(map(self.core, cores)), width, gap=2)
        devices = flow(self.devices[first.package, first.numa, first.l3], max(grid.width, 200))
        content = flow([grid, devices])
        return content if first.l3 is None else panel(f"L3 {first.l3}", content, "#fff")

    def core(self, core: Core) -> Box:
        ranks = sorted({rank for cpu in core.cpus for rank in self.users.get(cpu, ())})
        usable = core.cpus[0] in self.node.cpus
        fills = _fills(ranks) if usable else [_OFF_LIMITS]
        tip = _tip(numbered("CPU", core.cpus) + ", slow" * core.little, ranks)
        return chip(str(core.cpus[0]), fills, tip, self.cell, faint=not usable)

    def legend(self) -> list[Box]:
        ranks = self.plan.ranks
        keys = [
            chip(f"rank {rank.rank}", [_colour(rank.rank)], f"CPUs {format_ids(rank.cpus)}")
            for rank in ranks[:_MAX_LEGEND]
        ]
        if len(ranks) > _MAX_LEGEND:
            keys.append(text(f"and {len(ranks) - _MAX_LEGEND} more"))
        if ranks:
            keys.append(chip("idle", [_IDLE], "no rank uses it"))
        if self.node.off_limits:
            keys.append(chip("off limits", [_OFF_LIMITS], "reserved or not allowed", faint=True))
        return keys


def _fills(ranks: list[int]) -> list[str]:
    return list(map(_colour, ranks[:_MAX_STRIPES])) or [_IDLE]


def _tip(subject: str, ranks: list[int]) -> str:
    return f"{subject}: {numbered('rank', ranks)}" if ranks else subject
