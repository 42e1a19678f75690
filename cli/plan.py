"""`rankpin plan`: where each rank would go."""

import os
import textwrap
from typing import Annotated

import typer

from rankpin.cli.options import (
    GroupFlag,
    NodesFlag,
    RanksFlag,
    RanksPerNodeFlag,
    SiteFlag,
    SvgFlag,
    TopologyFlag,
    with_planner_flags,
)
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.common.cgroups import cpu_quota
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import folded
from rankpin.common.idlist import format_ids
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.exec.arguments import with_groups
from rankpin.jobs.launchers.registry import FORMATS, export
from rankpin.jobs.shape import JobShape, node_request, plan_for
from rankpin.mapper.binding.quota import within_quota
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan
from rankpin.mapper.request import Request
from rankpin.mapper.topology.loading import load_node

_WIDTH = 100


@with_planner_flags
def command(
    request: Request,
    topology: TopologyFlag = None,
    site: SiteFlag = None,
    nodes: NodesFlag = None,
    ranks: RanksFlag = None,
    ranks_per_node: RanksPerNodeFlag = None,
    group: GroupFlag = None,
    explained: Annotated[
        bool, typer.Option("--explain", help="Say why, and list each rank's variables.")
    ] = False,
    export_format: Annotated[
        str | None,
        typer.Option("--format", metavar="TOOL", help=f"Print it for: {', '.join(FORMATS)}."),
    ] = None,
    svg: SvgFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show where each rank of a node would go. Nothing is started.

    Example: rankpin plan --site lumi-g -n 8 --explain
    """
    if export_format and (as_json or explained):
        raise RankpinError("--format prints another tool's input; drop --json and --explain")
    request = with_groups(request, group)
    if topology is None and site is None:
        topology, site = load_config().node(request.inherited_topology(os.environ), None)
    node = load_node(topology, site=site)
    shape = JobShape.for_request(
        request, nodes, ranks, ranks_per_node, lambda: len(plan_for(node, request, None).ranks)
    )
    if not shape.is_even:
        uneven = f"{shape.ranks} ranks do not divide by {shape.nodes} nodes"
        if export_format:
            raise RankpinError(f"--format needs -n to be a multiple of -N, but {uneven}")
        node = node.noting(f"{uneven}; this is a node with {shape.ranks_per_node}")
    placed = plan_for(node, request, shape.ranks_per_node)
    if topology is None and site is None and (quota := cpu_quota()):
        placed = within_quota(placed, request, quota[0])
    exported = export(export_format, placed, node, shape.nodes) if export_format else None
    if svg:
        from rankpin.mapper.drawing.picture import draw

        write_atomically(svg, draw(node, placed))
    reasons: list[list[str]] = []
    if explained:
        from rankpin.mapper.planner.explaining import explain

        reasons = explain(node, node_request(request, shape.ranks_per_node), placed)
    if as_json:
        document = placed.to_json()
        for entry, why in zip(document["ranks"], reasons, strict=False):
            entry["why"] = why
        print_json(document)
    elif exported:
        print(exported.text, end="")
        for note in placed.notes + exported.notes:
            warn(note)
    else:
        print_plan(node, placed)
        _print_reasons(placed, reasons)


def print_plan(node: Node, placed: Plan) -> None:
    rows = [
        (
            rank.rank,
            folded(rank.cpus, 24),
            len({node.core_of[cpu] for cpu in rank.cpus}),
            rank.threads,
            f"{rank.memory.policy} {format_ids(rank.memory.nodes)}",
            format_ids(gpu.index for gpu in rank.gpus) or "-",
            " ".join(rank.nics) or "-",
        )
        for rank in placed.ranks
    ]
    headers = ("Rank", "CPUs", "Cores", "Threads", "Memory", "GPUs", "NICs")
    print_table(headers, rows, right=("Rank", "Cores", "Threads"))


def _print_reasons(placed: Plan, reasons: list[list[str]]) -> None:
    if not reasons:
        for note in placed.notes:
            warn(note)
        return
    for rank, why in zip(placed.ranks, reasons, strict=True):
        settings = [f"{name}={value}" for name, value in rank.env.items()]
        unset = [f"unsets {' '.join(rank.unset)}"] if rank.unset else []
        _print_list(f"Rank {rank.rank}", [*why, f"sets {' '.join(settings) or 'nothing'}", *unset])
    _print_list("Given up, or unknown", list(placed.notes) or ["nothing"])


def _print_list(title: str, items: list[str]) -> None:
    print(f"\n{title}")
    for item in items:
        print(textwrap.fill(item, _WIDTH, initial_indent="  - ", subsequent_indent="    "))
