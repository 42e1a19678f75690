"""`rankpin lint`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.options import SiteFlag
from rankpin.cli.output import JsonFlag, print_json
from rankpin.cli.script import ComputeNodeFlag
from rankpin.common.formatting import counted, printable
from rankpin.jobs.lint.linter import lint_file
from rankpin.jobs.lint.prediction.machine import machine_of
from rankpin.jobs.lint.result import Correction, LintResult
from rankpin.jobs.lint.rules.verdicts import RULES
from rankpin.mapper.topology.loading import load_node


def command(
    script: Annotated[
        Path,
        typer.Argument(
            metavar="SCRIPT", help="A job script, or - for standard input.", readable=False
        ),
    ],
    topology: ComputeNodeFlag = None,
    site: SiteFlag = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help=f"Leave out one of {', '.join(RULES)}; repeatable."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Find binding mistakes in a job script, without running it; exit 1 if there are any.

    Example: rankpin lint job.sh --site lumi-g
    """
    node = None if topology is None and site is None else load_node(topology, site=site)
    report = lint_file(script, machine_of(node, site), ignore or ())
    if json:
        print_json(report.to_json())
    else:
        _show(script, report)
    raise typer.Exit(int(bool(report.findings)))


def _show(script: Path, report: LintResult) -> None:
    # Several mistakes in one list of masks have one correction.
    for corrections, findings in itertools.groupby(report.findings, lambda f: f.corrections):
        for finding in findings:
            _say(f"{script}:{finding.line}: {finding.rule}: {finding.message}")
        for file, group in itertools.groupby(corrections, lambda each: each.file):
            if file:
                _say(f"  in {file}:")
            for correction in group:
                _show_correction(correction)
        print()
    for number, what in report.unevaluated:
        _say(f"{script}:{number}: could not evaluate {what}")
    launches = counted(report.launches, "launch", "launches")
    print(f"Found {counted(len(report.findings), 'mistake')} in {launches}.")


def _show_correction(correction: Correction) -> None:
    old, new = correction.old.splitlines(), correction.new.splitlines()
    for sign, lines, others in (("-", old, new), ("+", new, old)):
        for number, line in enumerate(lines, correction.line):
            if line not in others:
                _say(f"{number:>6} {sign} {line}")


def _say(line: str) -> None:
    print(printable(line.expandtabs()))
