"""`rankpin lint`."""

from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.options import SiteFlag
from rankpin.cli.output import JsonFlag, print_json
from rankpin.cli.script import ComputeNodeFlag
from rankpin.jobs.slurm.lint.findings import RULES, Report
from rankpin.jobs.slurm.lint.linter import lint_file
from rankpin.jobs.slurm.lint.target import target_of
from rankpin.mapper.topology.loading import load_node


def command(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A job script.", readable=False)],
    topology: ComputeNodeFlag = None,
    site: SiteFlag = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help=f"Leave out one of {', '.join(RULES)}; repeatable."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Find binding mistakes in a job script, without running it; exit 1 if there are any."""
    node = None if topology is None and site is None else load_node(topology, site=site)
    report = lint_file(script, target_of(node, site), ignore or ())
    if json:
        print_json(report.to_json())
    else:
        _show(script, report)
    raise typer.Exit(int(bool(report.findings)))


def _show(script: Path, report: Report) -> None:
    for finding in report.findings:
        _say(f"{script}:{finding.line}: {finding.rule}: {finding.message}")
        for correction in finding.corrections:
            for sign, lines in (("-", correction.old), ("+", correction.new)):
                for number, line in enumerate(lines.splitlines(), correction.line):
                    _say(f"{number:>6} {sign} {line}")
        print()
    for number, what in report.unevaluated:
        _say(f"{script}:{number}: could not evaluate {what}")
    count, launches = len(report.findings), report.launches
    mistakes = f"{count or 'No'} mistake{'s' * (count != 1)}"
    print(f"{mistakes} found in {launches} launch{'es' * (launches != 1)}.")


def _say(line: str) -> None:
    """A script's text may hold anything, a terminal's control codes included."""
    print("".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line))
