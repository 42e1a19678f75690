"""`rankpin plan`: where each rank would go."""

import os
import textwrap
from dataclasses import replace
from typing import Annotated

import typer

from rankpin.cli.options import SiteFlag, SvgFlag, TopologyFlag, with_planner_flags
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.formatting import counted, folded
from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.exports import FORMATS, export
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request
from rankpin.mapper.topology.loading import load_node

_WIDTH = 100


@with_planner_flags
def command(
    request: Request,
    topology: TopologyFlag = None,
    site: SiteFlag = None,
    nodes: Annotated[int, typer.Option("-N", "--nodes", min=1, max=1 << 20, help="Nodes.")] = 1,
    ranks: Annotated[
        int | None,
        typer.Option("-n", "--ranks", "--ntasks", help="Ranks in all (default: one for each GPU)."),
    ] = None,
    ranks_per_node: Annotated[
        int | None,
        typer.Option("--ranks-per-node", "--ntasks-per-node", min=1, help="Ranks on a node."),
    ] = None,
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
    per_node, notes = _ranks_on_a_node(nodes, ranks, ranks_per_node)
    request = replace(request.inheriting(os.environ), ranks=per_node)
    if request.policy == "mpibind" and topology is None and site is None:
        topology = os.environ.get("MPIBIND_TOPOFILE") or None
    node = load_node(topology, site=site)
    if export_format and notes:
        raise RankpinError(f"--format needs -n to be a multiple of -N, not {ranks} on {nodes}")
    placed = plan(node.noting(*notes), request)
    exported = export(export_format, placed, node, nodes) if export_format else None
    if svg:
        from rankpin.mapper.drawing.picture import draw

        write_atomically(svg, draw(node, placed))
    reasons: list[list[str]] = []
    if explained:
        from rankpin.mapper.planner.explaining import explain

        reasons = explain(node, request, placed)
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
        unset = [f"unsets {' '.join(rank.unset)}"] * bool(rank.unset)
        _print_list(f"Rank {rank.rank}", [*why, f"sets {' '.join(settings) or 'nothing'}", *unset])
    _print_list("Given up, or unknown", list(placed.notes) or ["nothing"])


def _print_list(title: str, items: list[str]) -> None:
    print(f"\n{title}")
    for item in items:
        print(textwrap.fill(item, _WIDTH, initial_indent="  - ", subsequent_indent="    "))


def _ranks_on_a_node(
    nodes: int, ranks: int | None, per_node: int | None
) -> tuple[int | None, list[str]]:
    if ranks is None:
        return per_node, []
    if per_node is not None:
        if nodes > 1 and ranks != nodes * per_node:
            raise RankpinError(
                f"-n {ranks} is not -N {nodes} × --ranks-per-node {per_node};"
                f" give -n {nodes * per_node}, or drop one of them"
            )
        return min(per_node, ranks), []
    if ranks < nodes:
        raise RankpinError(
            f"-n {ranks} is too few for {counted(nodes, 'node')}; give {nodes} or more"
        )
    fullest = -(-ranks // nodes)
    uneven = f"{ranks} ranks do not divide by {nodes} nodes; this is a node with {fullest}"
    return fullest, [uneven] * bool(ranks % nodes)
