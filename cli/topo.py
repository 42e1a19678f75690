"""`rankpin topo`: show, draw or save a node."""

import json
import textwrap
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.options import SiteFlag, SvgFlag, TopologyFlag
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import folded, numbered, printable
from rankpin.common.grouping import grouped
from rankpin.common.idlist import format_ids
from rankpin.mapper.node import PCIE_DISTANCES, Gpu, Node, describe_memory, summarise
from rankpin.mapper.topology.loading import load_node, read_node
from rankpin.mapper.topology.sites import known_sites

_SLURM = "Capture a compute node through Slurm"


def command(
    topology: TopologyFlag = None,
    site: SiteFlag = None,
    partition: Annotated[
        str | None,
        typer.Option("-p", "--partition", help="From this partition.", rich_help_panel=_SLURM),
    ] = None,
    account: Annotated[
        str | None,
        typer.Option("-A", "--account", help="The account to charge.", rich_help_panel=_SLURM),
    ] = None,
    directives: Annotated[
        list[str] | None,
        typer.Option(
            "--directive",
            metavar="OPTION",
            help="Another salloc option, such as --directive=--gpus-per-node=4.",
            rich_help_panel=_SLURM,
        ),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save it, for --topology to read.")
    ] = None,
    svg: SvgFlag = None,
    sites: Annotated[bool, typer.Option("--sites", help="List the known sites.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show, draw or save a node: its cores, memory, GPUs and NICs.

    Example: rankpin topo --site lumi-g --svg node.svg
    """
    if sites:
        _print_sites(as_json)
        return
    if partition is None:
        if account or directives:
            raise RankpinError("--account and --directive are for --partition; give that too")
        node = load_node(topology, site=site)
    elif topology or site:
        raise RankpinError("--partition, --topology and --site each name a node; give only one")
    else:
        from rankpin.jobs.slurm.capture import capture

        node = read_node(capture(partition, account, directives or ()), f"partition {partition}")
    if save:
        write_atomically(save, json.dumps(node.to_json(), indent=1) + "\n")
    if svg:
        from rankpin.mapper.drawing.picture import draw

        write_atomically(svg, draw(node))
    if as_json:
        print_json(node.to_json())
    else:
        _print_node(node)


def _print_sites(as_json: bool) -> None:
    nodes = {name: load_node(file) for name, file in known_sites().items()}
    if as_json:
        print_json(
            {
                "format": formats.OUTPUT.version,
                "sites": {name: node.to_json() for name, node in nodes.items()},
            }
        )
    else:
        rows = [(name, summarise(node), node.source) for name, node in nodes.items()]
        print_table(("Site", "Node", "Source"), rows)


def _print_node(node: Node) -> None:
    lines = [", ".join(filter(None, (node.name, node.cpu_model))), summarise(node)]
    if slow := [cpu for core in node.cores if core.little for cpu in core.cpus]:
        lines.append(f"Slow cores: {numbered('CPU', slow)}")
    if node.off_limits:
        lines.append(f"Off limits: {numbered('CPU', node.core_of.keys() - node.cpus)}")
    for line in filter(None, [*lines, f"Source: {node.source}"]):
        print(textwrap.fill(printable(line), 100, subsequent_indent="  "))
    print()
    headers = ("NUMA", "Package", "Memory", "Cores", "L3s × cores", "CPUs")
    print_table(headers, _numa_rows(node), right=("NUMA", "Cores"))
    if node.gpus:
        print()
        rows = [
            (g.index, g.model or g.vendor, g.pci, *_place(node, g.cpus), _nearest_nics(node, g))
            for g in node.gpus
        ]
        print_table(("GPU", "Model", "PCI", "NUMA", "Near CPUs", "NICs"), rows, right=["GPU"])
    if node.nics:
        print()
        nic_rows = [
            (n.name, n.fabric + " (down)" * (not n.up), n.pci or "-", *_place(node, n.cpus))
            for n in node.nics
        ]
        print_table(("NIC", "Fabric", "PCI", "NUMA", "Near CPUs"), nic_rows)
    for note in node.notes:
        warn(note)


def _numa_rows(node: Node) -> list[tuple[object, ...]]:
    domains = grouped(node.cores, lambda core: core.numa)
    rows: list[tuple[object, ...]] = []
    for numa in node.numa:
        cores = domains.get(numa.index, [])
        caches = Counter(Counter(core.l3 for core in cores if core.l3 is not None).values())
        rows.append(
            (
                numa.index,
                format_ids(node.packages_of(numa.cpus)) or "-",
                describe_memory(numa)
                + " (off limits)" * (not numa.allowed and numa.kind != "none"),
                len(cores) or "-",
                ", ".join(f"{count} × {size}" for size, count in caches.items()) or "-",
                folded(numa.cpus & node.cpus, 32) or "-",
            )
        )
    return rows


def _place(node: Node, cpus: frozenset[int]) -> tuple[str, str]:
    return format_ids(node.domains_of(cpus)) or "?", folded(cpus, 24) or "?"


def _nearest_nics(node: Node, gpu: Gpu) -> str:
    domains = node.domains_of(gpu.cpus)
    by_distance = grouped(
        node.nics,
        lambda nic: (
            PCIE_DISTANCES.index(node.pcie_distance(gpu, nic)),
            node.remoteness(domains, node.domains_of(nic.cpus)),
        ),
    )
    if not by_distance:
        return "-"
    best = min(by_distance)
    return f"{' '.join(nic.name for nic in by_distance[best])} ({PCIE_DISTANCES[best[0]]})"
