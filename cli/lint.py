"""`rankpin lint`."""

import contextlib
import itertools
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.options import SiteFlag
from rankpin.cli.output import JsonFlag, print_json, print_table
from rankpin.cli.script import ComputeNodeFlag
from rankpin.common.errors import RankpinError, unknown
from rankpin.common.formatting import counted, folded, listed, printable
from rankpin.common.idlist import format_ids
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.lint.fixing import repair
from rankpin.jobs.lint.linter import Submission, lint, read_script
from rankpin.jobs.lint.prediction.machine import Machine, find_machine
from rankpin.jobs.lint.result import Correction, Diagnostic, LaunchPlacement, LintResult
from rankpin.jobs.lint.rules.verdicts import RULES
from rankpin.jobs.slurm.options import SBATCH
from rankpin.mapper.node import Node


def command(
    script: Annotated[
        Path,
        typer.Argument(
            metavar="SCRIPT", help="A job script, or - for standard input.", readable=False
        ),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENT...]", help="The script's own.")
    ] = None,
    topology: ComputeNodeFlag = None,
    site: SiteFlag = None,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTIONS", help="Options on sbatch's command line; repeatable."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A variable that the job inherits; repeatable."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the CPUs, threads and GPUs of each rank.")
    ] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Correct the mistakes, keeping SCRIPT.orig.")
    ] = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help=f"Leave out one of {', '.join(RULES)}; repeatable."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Predict where a job script puts its ranks, without running it; exit 1 on a mistake.

    Example: rankpin lint job.sh --site lumi-g --explain
    """
    for rule in ignore or ():
        if rule not in RULES:
            raise RankpinError(unknown("rule", rule, RULES))
    if fix and not script.is_file() and (script == Path("-") or script.exists()):
        raise RankpinError("--fix changes the script in place; give the name of a plain file")
    submission = Submission(
        read_script(script), script.parent, _options(sbatch or ()), arguments, _variables(env or ())
    )
    with _naming(script):
        header = submission.header
    partition = header.value("partition")
    machine = find_machine(
        *load_config().node(topology, site, partition), partition, header.value("constraint")
    )
    with _naming(script):
        fixed = repair(script, submission, machine, ignore or ()) if fix else None
        result = fixed.result if fixed else lint(submission, machine, ignore or ())
    originals = list(map(str, fixed.write())) if fixed else []
    if json:
        print_json(
            result.to_json() | ({"diff": fixed.diff, "originals": originals} if fixed else {})
        )
    else:
        if fixed and originals:
            for line in fixed.diff.split("\n"):
                _say(line)
            _say(f"Kept {listed(originals, len(originals))}.")
        _show(script, machine, result, explain)
    raise typer.Exit(1 if result.findings else 0)


@contextlib.contextmanager
def _naming(script: Path) -> Iterator[None]:
    try:
        yield
    except RankpinError as error:
        raise RankpinError(f"{script}, {error}") from error


def _options(texts: Sequence[str]) -> list[str]:
    try:
        words = [word for text in texts for word in shlex.split(text)]
    except ValueError as error:
        raise RankpinError(f"--sbatch has an unmatched quote: {error}") from error
    if stray := words[SBATCH.parse(words)[1] :]:
        raise RankpinError(f"{stray[0]!r} is no option of sbatch; write as in --sbatch='-N 2 -c 8'")
    return words


def _variables(settings: Sequence[str]) -> dict[str, str]:
    variables = {}
    for setting in settings:
        name, joined, variables[name] = setting.partition("=")
        if not joined or not name.isidentifier():
            raise RankpinError(f"--env takes NAME=VALUE, not {setting!r}")
    return variables


def _show(script: Path, machine: Machine, result: LintResult, explain: bool) -> None:
    if partition := machine.partition:
        _say(f"Judged for partition {partition.name} of this cluster's Slurm {partition.version}.")
    for placement in result.placements if explain else ():
        _show_placement(script, placement, machine.node)
    _show_diagnostics(script, result.findings, "")
    _show_diagnostics(script, result.advice, "advice: ")
    for remark in result.assumptions:
        _say(f"{script}:{remark.line}: assumed {remark.message}")
    for remark in result.unevaluated:
        _say(f"{script}:{remark.line}: could not evaluate {remark.message}")
    found = counted(len(result.findings), "mistake")
    advice = f", and {counted(len(result.advice), 'piece')} of advice" if result.advice else ""
    print(f"Found {found} in {counted(result.launches, 'launch', 'launches')}{advice}.")


def _show_placement(script: Path, placement: LaunchPlacement, node: Node | None) -> None:
    if not placement.ranks:
        _say(f"{script}:{placement.line}: an unknown number of ranks")
        print()
        return
    _say(f"{script}:{placement.line}: {counted(len(placement.ranks), 'rank')} on a node")
    rows = []
    for rank, equal in itertools.groupby(enumerate(placement.ranks), lambda each: each[1]):
        cpus = "?" if rank.cpus is None else folded(rank.cpus, 48)
        numa = format_ids(node.domains_of(rank.cpus)) if node and rank.cpus else "?"
        gpus = "?" if rank.gpus is None else format_ids(rank.gpus) or "none"
        rows.append(
            (format_ids(index for index, _ in equal), cpus, numa, rank.threads or "?", gpus)
        )
    print_table(("Rank", "CPUs", "NUMA", "Threads", "GPUs"), rows, right=("Rank", "Threads"))
    print()


def _show_diagnostics(script: Path, diagnostics: Sequence[Diagnostic], label: str) -> None:
    # Several mistakes in one list of masks have one correction.
    for corrections, group in itertools.groupby(diagnostics, lambda each: each.corrections):
        for each in group:
            _say(f"{script}:{each.line}: {label}{each.rule}: {each.message}")
        for file, in_file in itertools.groupby(corrections, lambda each: each.file):
            if file:
                _say(f"  in {file}:")
            for correction in in_file:
                _show_correction(correction)
        print()


def _show_correction(correction: Correction) -> None:
    old, new = correction.old.splitlines(), correction.new.splitlines()
    for sign, lines, others in (("-", old, new), ("+", new, old)):
        for number, line in enumerate(lines, correction.line):
            if line not in others:
                _say(f"{number:>6} {sign} {line}")


def _say(line: str) -> None:
    print(printable(line.expandtabs()))
