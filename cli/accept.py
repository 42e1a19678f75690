"""`rankpin accept`."""

import datetime
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from rankpin.cli.job_options import AccountFlag, DirectiveFlag, ModuleFlag, PartitionFlag, job_flag
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.cli.run import LauncherArgFlag, LauncherFlag
from rankpin.cli.stopping import stoppable
from rankpin.common import values
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.grouping import grouped
from rankpin.common.hostlist import format_hosts
from rankpin.common.yamlfile import Value
from rankpin.jobs.accept import exports
from rankpin.jobs.accept.dispatch import JOB_NAME
from rankpin.jobs.accept.page import to_html
from rankpin.jobs.accept.results import AcceptFolder
from rankpin.jobs.accept.run import AcceptanceRun, settings_for
from rankpin.jobs.accept.settings import LEVELS, LINK_MODES
from rankpin.jobs.accept.verdicts import Acceptance, Criteria

_MOST_REASONS = 4  # of a node, at the terminal
_MOST_NOTES = 12


def _flag(panel: str, metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **limits)


def command(
    nodes: Annotated[
        int | None,
        _flag(
            "Nodes",
            "N",
            "This many (default: the allocation's, or this one).",
            "-N",
            "--nodes",
            min=1,
        ),
    ] = None,
    nodelist: Annotated[
        str | None, _flag("Nodes", "LIST", "These, such as gpu[001-064].", "-w", "--nodelist")
    ] = None,
    gpus_per_node: Annotated[
        int | None, _flag("Nodes", "N", "The GPUs that each must have; 0 leaves GPUs out.", min=0)
    ] = None,
    level: Annotated[
        str | None, _flag("Tests", "WORD", "quick (the default), standard or burn.")
    ] = None,
    duration: Annotated[
        str | None, _flag("Tests", "TIME", "Of the burn, such as 8h (default: the level's).")
    ] = None,
    links: Annotated[
        str | None,
        _flag("Tests", "WORD", "nodes (the default: two rounds), pairs (every pair) or none."),
    ] = None,
    timeout: Annotated[
        str | None,
        _flag("Tests", "TIME", "After which a test has hung (default 2m; 5m past quick)."),
    ] = None,
    retry: Annotated[
        bool, _flag("Tests", "", "Test again the nodes that did not pass.", "--retry")
    ] = False,
    require: Annotated[
        list[str] | None, _flag("Limits", "RULE", "Such as 'bandwidth >= 300 GB/s'; repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None, _flag("Limits", "DIR", "An earlier run, whose figures must be matched.")
    ] = None,
    tolerance: Annotated[
        str | None,
        _flag("Limits", "PERCENT", "How far under the fleet or the baseline a figure may be."),
    ] = None,
    waive: Annotated[
        list[str] | None,
        _flag("Limits", "TEXT", "Only note a failure with these words; repeatable."),
    ] = None,
    site: Annotated[
        str | None, _flag("Limits", "NAME", "A known machine, whose parts each node must have.")
    ] = None,
    topology: Annotated[
        Path | None, _flag("Limits", "FILE", "The same, from any file that `rankpin topo` reads.")
    ] = None,
    account: AccountFlag = None,
    partition: PartitionFlag = None,
    directive: DirectiveFlag = None,
    module: ModuleFlag = None,
    queue_timeout: Annotated[
        str | None, job_flag("TIME", "After which a waiting node is untested (default 1h).")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="To keep or resume (default: a new one in results/)."
        ),
    ] = None,
    launcher: LauncherFlag = None,
    launcher_arg: LauncherArgFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Test nodes and their GPUs, and give each a verdict; exit 1 unless all pass.

    It tests this node or this allocation's, or else submits a Slurm job for each node.

    Example: rankpin accept --nodelist 'gpu[001-064]' --level standard --out results/new-nodes
    """
    given = {
        "level": level and values.choice(*LEVELS)(Value(level, "--level", 0)),
        "duration": _seconds("--duration", duration),
        "links": links and values.choice(*LINK_MODES)(Value(links, "--links", 0)),
        "timeout": _seconds("--timeout", timeout),
        "queue_timeout": _seconds("--queue-timeout", queue_timeout),
        "launcher": launcher,
        "launcher_arguments": launcher_arg and tuple(launcher_arg),
        "account": account,
        "partition": partition,
        "directives": directive and tuple(directive),
        "modules": module and tuple(module),
        "gpus_per_node": gpus_per_node,
        "site": site,
        "topology": topology and str(topology.absolute()),
        "requirements": require and tuple(require),
        "waivers": waive and tuple(filter(str.strip, waive)),
        "baseline": baseline and str(baseline.absolute()),
        "tolerance": tolerance and _share(tolerance),
    }
    now = datetime.datetime.now()
    folder = AcceptFolder(out or Path("results", f"accept-{now:%Y%m%d-%H%M%S}-{os.getpid()}"))
    given = {name: value for name, value in given.items() if value not in (None, "", [])}
    criteria = Criteria.of(settings_for(folder, given, nodes, nodelist))
    quoted = shlex.quote(str(folder.path))
    with stoppable(f"--out {quoted} resumes, and takes over any jobs named {JOB_NAME}"):
        acceptance = AcceptanceRun(folder, criteria, warn).run(retry)
    if as_json:
        print_json(exports.to_json(acceptance))
    else:
        _show(acceptance)
    write_atomically(folder.path / "junit.xml", exports.to_junit(acceptance))
    write_atomically(folder.path / "report.html", to_html(acceptance))
    warn(f"wrote {folder.path / 'report.html'} and junit.xml")
    raise typer.Exit(1 if acceptance.rejected else 0)


def _seconds(flag: str, text: str | None) -> float | None:
    return None if text is None else values.duration(Value(text, flag, 0))


def _share(text: str) -> float:
    percent = Value(text.strip().removesuffix("%"), "--tolerance", 0).number()
    if not 1 <= percent < 100:
        raise RankpinError(f"--tolerance is a percentage from 1 to 99, such as 10%, not {text!r}")
    return percent / 100


def _show(acceptance: Acceptance) -> None:
    print(acceptance.headline, end="\n\n")
    rows = []
    for node in acceptance.rejected:
        reasons = node.reasons[:_MOST_REASONS]
        if more := len(node.reasons) - len(reasons):
            reasons.append(f"and {more} more, on the page")
        rows.append((node.host, node.verdict, "\n".join(reasons)))
    if rows:
        print_table(("node", "verdict", "reasons"), rows)
        print()
    if (fleet := exports.fleet_table(acceptance)).rows:
        print_table(fleet.headers, fleet.rows, right=fleet.right)
        print()
    noted = [(note, node.host) for node in acceptance.nodes for note in node.notes]
    notes = [
        f"{format_hosts(host for _, host in alike)}: {note}"
        for note, alike in grouped(noted, lambda pair: pair[0]).items()
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"And {len(notes) - _MOST_NOTES:,} more notes, on the page."]
    for note in (*acceptance.notes, *notes):
        print(note)
    if acceptance.rejected and acceptance.settings.on_slurm:
        print(f"To avoid these nodes: --exclude={acceptance.exclude}")
        if acceptance.drain_commands:
            print(
                "An administrator can drain those that failed:",
                *acceptance.drain_commands,
                sep="\n  ",
            )
