"""The batch job that runs a problem's best configuration as it was measured."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.formatting import counted, printable
from rankpin.common.shell import shell_words
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.report.ranking import Ranking
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.report.rows import Row
from rankpin.jobs.slurm.batch import Job
from rankpin.jobs.slurm.compose import ScriptSpec
from rankpin.jobs.sweep.file.command_line import unknown_names
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.user_command import (
    COUNTS,
    UserCommand,
    filled,
    from_anywhere,
    input_links,
    parameter_names,
)

_MOST_LISTED = 40


def choose_problem(report: SweepReport, choice: str | None) -> Ranking:
    """`choice` is a problem's number in the report, or words that only its name has."""
    rankings, folder = report.rankings, report.sweep.folder.path
    if not rankings:
        raise RankpinError(f"{folder} has no configuration that has run and never failed")
    names = [report.labels.problem(ranking.best.point) for ranking in rankings]
    if choice is None:
        chosen = list(range(len(names)))
    elif choice.isdecimal():
        chosen = [index for index in range(len(names)) if str(index + 1) == choice]
    else:
        wanted = set(choice.replace(",", " ").split())
        chosen = [i for i, name in enumerate(names) if wanted <= {*name.replace(",", " ").split()}]
    if len(chosen) == 1:
        return rankings[chosen[0]]
    lines = [
        f"\n  {i + 1}. {names[i]}: {report.labels.configuration(rankings[i].best.point)}"
        for i in (chosen or range(len(names)))[:_MOST_LISTED]
    ]
    lack = "" if choice is None else f"{choice!r} picks {len(chosen) or 'none'} of them; "
    raise RankpinError(
        f"{folder} has {counted(len(names), 'problem')}; {lack}choose one with --problem NUMBER:"
        + "".join(lines)
    )


def doubts(report: SweepReport, ranking: Ranking, program: Sequence[str]) -> Iterator[str]:
    search = report.sweep.search
    if ranking.in_doubt:
        yield "noise leaves it unclear whether this configuration is the fastest; see the report"
    if search and search.ended != "finished":
        yield "the search did not finish, so this is only the fastest configuration so far"
    elif not search and any(row.result.status in ("pending", "partial") for row in report.rows):
        yield "the sweep is unfinished, so this is only the fastest configuration so far"
    yield from _program_doubts(ranking.best.point, program)


def _program_doubts(point: Point, program: Sequence[str]) -> Iterator[str]:
    """Where a `program` in place of the measured one would not get the winner's values."""
    options = dict(point.workload.options)
    known = [*parameter_names(options), *COUNTS, "task"]
    for name in dict.fromkeys(unknown_names(program, known)):
        yield f"{{{name}}} stays as it is: {unknown('placeholder', name, known)}"
    for name in point.workload.tuned if program else ():
        value = str(options[name])
        if not any(f"{{{name}}}" in word or value == word.split("=")[-1] for word in program):
            yield f"the best had {name}={value}, but this command has no {{{name}}}"


def script_spec(report: SweepReport, best: Row, given: Job, program: Sequence[str]) -> ScriptSpec:
    """`given` has the user's choices, which win over the sweep's. So does a `program`."""
    point, record = best.point, best.records[0]
    command = UserCommand.of(point) if point.workload.is_command else None
    if not (program or command):
        raise RankpinError(f"{point.workload.kind} is built in; name your own program after --")
    words = [filled(word, point, best.threads) for word in program] or best.program
    preamble = [f"# The best of {printable(report.sweep.name)}: {best.figure_text}"]
    if command and not program:
        start = record.provenance.directory if record.provenance else os.getcwd()
        preamble += _surroundings(command, start)
        if command.fresh_directory:
            words[0] = from_anywhere(words[0], start)
    if variables := point.config.variables | best.unbound_variables:
        preamble.append(f"export {shell_words(f'{n}={value}' for n, value in variables.items())}")
    if command and command.setup and not program:
        first = from_anywhere(command.setup[0], start)
        preamble.append(f"{shell_words([first, *command.setup[1:]])} || exit")
    job = _merged(report.sweep.job or Job(), given)
    job = replace(job, preamble=tuple(preamble))
    options = point.config.planner_arguments
    args = ExecArgs.parse([*(options or ()), "--", *words])
    if args is None:
        raise RankpinError(f"this rankpin does not know the options {options}; upgrade it")
    node = report.sweep.folder.read_node(record.node) if record.node else None
    spec = ScriptSpec(job, args, node, point.config.nodes, point.config.ranks)
    spec = replace(spec, order=point.config.shape().order)
    return replace(spec, launcher_args=_srun_arguments(record), bound=options is not None)


def _srun_arguments(record: Record) -> tuple[str, ...]:
    if not record.launch or os.path.basename(record.launch[0]) != "srun":
        return ()
    pairs = (option.partition("=") for option in record.run_options)
    return tuple(value for name, _, value in pairs if name == "--launcher-arg")


def _surroundings(command: UserCommand, start: str) -> Iterator[str]:
    yield f"cd {shell_words([start])} || exit"
    if command.fresh_directory:
        yield 'mkdir -p "run-$SLURM_JOB_ID" && cd "run-$SLURM_JOB_ID" || exit'
        for name, source in input_links(command, start).items():
            if folder := os.path.dirname(name):
                yield f"mkdir -p -- {shell_words([folder])}"
            yield f"ln -sfn -- {shell_words([source, name])} || exit"


def _merged(swept: Job, given: Job) -> Job:
    chosen = {field.name: value for field in fields(Job) if (value := getattr(given, field.name))}
    directives = (*swept.directives, *given.directives)
    return replace(swept, **{**chosen, "directives": directives})
