"""`rankpin order`: which ranks should share a node."""

import math
import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from rankpin.cli.options import (
    NodesFlag,
    RanksPerNodeFlag,
    SiteFlag,
    SvgFlag,
    TopologyFlag,
    with_planner_flags,
)
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import write_atomically
from rankpin.common.formatting import change, counted, number, percent
from rankpin.common.grouping import even_sizes, flat
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.shape import JobShape, plan_for
from rankpin.jobs.slurm.switches import switches_above
from rankpin.mapper.drawing import traffic as drawing
from rankpin.mapper.ordering.graph import Graph
from rankpin.mapper.ordering.grid import Grid, coordinates_of
from rankpin.mapper.ordering.matrix_market import read_traffic
from rankpin.mapper.ordering.order import Machine, Ordering, local_paths, order_ranks
from rankpin.mapper.request import Request
from rankpin.mapper.topology.loading import load_node

_TEXT_CELLS = 16
_BYTES = ("B", "kB", "MB", "GB", "TB", "PB")


def _grid(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Grid")


@with_planner_flags
def command(
    request: Request,
    traffic: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Bytes between ranks, as a Matrix Market file."),
    ] = None,
    grid: Annotated[str | None, _grid("AxBx...", "A process grid, such as 16x16x8.")] = None,
    periodic: Annotated[
        bool, typer.Option("--periodic", help="Every axis wraps around.", rich_help_panel="Grid")
    ] = False,
    periodic_axes: Annotated[str | None, _grid("LIST", "Which do, such as yes,yes,no.")] = None,
    weights: Annotated[str | None, _grid("LIST", "Each axis's traffic, such as 1,1,4.")] = None,
    fastest: Annotated[
        str | None, _grid("last|first", "The axis of consecutive ranks (default: last, as in MPI).")
    ] = None,
    nodes: NodesFlag = None,
    ranks_per_node: RanksPerNodeFlag = None,
    nodelist: Annotated[
        str | None,
        typer.Option(metavar="HOSTS", help="The nodes, for their switches (default: this job's)."),
    ] = None,
    topology: TopologyFlag = None,
    site: SiteFlag = None,
    export_format: Annotated[
        str | None, typer.Option("--format", metavar="cray", help="Print MPICH_RANK_ORDER.")
    ] = None,
    svg: SvgFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Choose which ranks share a node, a package and a GPU, from their traffic.

    Example: rankpin order --grid 16x16x8 --site lumi-g --json > order.json
    """
    if (traffic is None) == (grid is None):
        raise RankpinError("give either --grid, such as 16x16x8, or --traffic FILE")
    if export_format not in (None, "cray"):
        raise RankpinError(unknown("format", export_format or "", ["cray"]))
    if export_format and as_json:
        raise RankpinError("--format prints another tool's input; drop --json")
    if fastest not in (None, "last", "first"):
        raise RankpinError(unknown("value of --fastest", fastest or "", ["last", "first"]))
    if traffic:
        if periodic or periodic_axes or weights or fastest:
            raise RankpinError("--periodic, --weights and --fastest describe a --grid; drop them")
        graph, coordinates = read_traffic(traffic), None
    else:
        wraps = periodic_axes or ("yes" if periodic else "no")
        declared = Grid.parse(grid or "", wraps, weights or "1", fastest != "first")
        graph, coordinates = declared.graph(), coordinates_of(declared.ranks())

    if topology is None and site is None:
        topology, site = load_config().node(request.inherited_topology(os.environ), None)
    node = load_node(topology, site=site)
    if topology is None and site is None:
        warn("the packages and GPUs are this machine's; if nodes differ, give --site or --topology")
    if nodes is None and ranks_per_node is None:
        ranks_per_node = len(plan_for(node, request, None).ranks)
    if nodes and not nodes <= graph.size <= nodes * (ranks_per_node or graph.size):
        raise RankpinError(
            f"the {counted(graph.size, 'rank')} do not fit -N {nodes}; drop -N or --ranks-per-node"
        )
    shape = JobShape.of(nodes, graph.size, ranks_per_node, lambda: 1)
    sizes = even_sizes(shape.ranks, shape.nodes)
    paths = {size: local_paths(node, plan_for(node, request, size)) for size in set(sizes)}
    machine = Machine([paths[size] for size in sizes], switches_above(nodelist, shape.nodes))
    ordering = order_ranks(graph, machine, coordinates)

    slots = {
        "The launcher's order": np.arange(graph.size),
        "This order": np.argsort(flat(ordering.order.nodes)),
    }
    if svg:
        write_atomically(svg, drawing.as_svg(graph, sizes, list(slots.items())))
    if as_json:
        print_json(_document(graph, ordering, "bytes" if traffic else "weight"))
    elif export_format:
        print(ordering.order.for_cray(), end="")
    else:
        print(f"{counted(shape.ranks, 'rank')} on {counted(shape.nodes, 'node')}\n")
        _print_traffic(graph, ordering, in_bytes=bool(traffic))
        _print_matrices({k: drawing.as_text(graph, v, _TEXT_CELLS) for k, v in slots.items()})
        print("\nTo apply it, save the output of --json and give run or script --rank-order FILE.")
    if ordering.order.is_block:
        warn("the launcher's order is as good as any found, so it is kept")


def _document(graph: Graph, ordering: Ordering, unit: str) -> dict[str, object]:
    between = {
        level.lower().replace(" ", "_"): {"before": before, "after": after}
        for level, (before, after) in ordering.traffic.items()
    }
    traffic = {"unit": unit, "total": graph.total, "between": between}
    return {"format": None, "traffic": traffic} | ordering.order.to_json()


def _print_traffic(graph: Graph, ordering: Ordering, in_bytes: bool) -> None:
    power = min(int(math.log10(max(1, graph.total))) // 3, len(_BYTES) - 1)
    divisor, unit = 1000**power, _BYTES[power]

    def amount(value: float) -> str:
        text = f"{number(value / divisor)} {unit}" if in_bytes else f"{value:,.10g}"
        return f"{text} ({percent(value / (graph.total or 1))})"

    rows, above = [], None
    for level, (before, after) in ordering.traffic.items():
        if level in ("nodes", "switches", "packages") or (before, after) != above:
            ratio = change(after / before) if before and after != before else "-"
            rows.append((level, amount(before), amount(after), ratio))
        above = before, after
    headers = ("Traffic between", "The launcher's order", "This order", "Change")
    print_table(headers, rows, right=headers[1:])


def _print_matrices(matrices: dict[str, list[str]]) -> None:
    width = 2 * _TEXT_CELLS + 6
    print("\n" + "".join(title.ljust(width) for title in matrices).rstrip())
    for rows in zip(*matrices.values(), strict=True):
        print("".join(f"│{row}│".ljust(width) for row in rows).rstrip())
