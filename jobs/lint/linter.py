"""Follows a job script, and puts each launch that it meets to the rules."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import read_text
from rankpin.jobs.lint.bash.context import MAX_BYTES, Context, ExhaustedError
from rankpin.jobs.lint.bash.interpreter import Invocation, Shell
from rankpin.jobs.lint.bash.sources import Sources, line_at
from rankpin.jobs.lint.bash.syntax import ShellSyntaxError, parse
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.header import VARIABLES, Header, read_header
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.lint.prediction.ranks import predict
from rankpin.jobs.lint.prediction.step import JobStep, launchers_called
from rankpin.jobs.lint.prediction.wrappers import enter_script, runs_in_shell, without_env
from rankpin.jobs.lint.result import LintResult, collect
from rankpin.jobs.lint.rules import cpus, directives, gpu_choice, gpu_isolation, steps
from rankpin.jobs.lint.rules.verdicts import RULES, Unevaluated, Verdict

_PREFIXES = ("command", "nice", "nohup", "stdbuf", "time", "timeout")
_OTHER_LAUNCHERS = ("aprun", "flux", "ibrun", "jsrun", "lrun", "torchrun")


def lint_file(path: Path, machine: Machine, ignored: Collection[str] = ()) -> LintResult:
    for rule in ignored:
        if rule not in RULES:
            raise RankpinError(unknown("rule", rule, RULES))
    text = read_text(Path("/dev/stdin") if path == Path("-") else path, MAX_BYTES)
    if not text.strip() or "\0" in text or not runs_in_shell(text.lstrip()):
        raise RankpinError(f"{path} is not a script for sh or bash; give the file for sbatch")
    try:
        found = lint(text, machine, path.parent)
    except RankpinError as error:
        raise RankpinError(f"{path}, {error}") from error
    return replace(found, findings=tuple(f for f in found.findings if f.rule not in ignored))


def lint(text: str, machine: Machine, folder: Path) -> LintResult:
    """Wrappers and sourced files are looked for in `folder`. Nothing is run or written."""
    try:
        script = parse(text)
    except ShellSyntaxError as error:
        raise RankpinError(f"line {line_at(text, error.position)}: {error}") from error
    header = read_header(text)
    linter = _Linter(header, machine, list(directives.check_header(header)))
    variables = header.variables(machine)
    for name in ("PWD", "SLURM_SUBMIT_DIR"):
        variables.export(name, str(folder.absolute()))
    sources = Sources(text)
    shell = Shell(Context(folder, sources), linter.start, variables, arguments=[UNKNOWN, UNKNOWN])
    try:
        shell.follow(script)
    except (ExhaustedError, RecursionError, ShellSyntaxError):
        linter.results.append(
            Unevaluated(shell.site, "the script from here on, which is too involved")
        )
    if not linter.launches:
        linter.results.append(
            Unevaluated(0, "any binding, since no srun, mpiexec or mpirun was found")
        )
    return collect(sources, len(linter.launches), linter.results)


@dataclass
class _Linter:
    header: Header
    machine: Machine
    results: list[Verdict]
    launches: set[int] = field(default_factory=set)  # their positions

    def start(self, call: Invocation) -> None:
        names = [os.path.basename(argument.text) for argument in call.argv]
        site = call.shell.site
        if not names:
            return
        if launchers_called(names[0]):
            step = JobStep.of(call, self.header, self.machine)
            if step.program:
                self.launches.add(site)
                self.results += self._judge(step)
        elif names[0] == "env":
            self.start(without_env(call))
        elif names[0] in _PREFIXES:
            inner = (i for i, name in enumerate(names) if launchers_called(name) or name == "env")
            self.start(replace(call, argv=call.argv[next(inner, len(names)) :]))
        elif names[0] in ("source", "."):
            name = call.argv[1].word.text if names[1:] and call.argv[1].word else "a sourced file"
            self.results.append(Unevaluated(site, f"what {name} sets, since it could not be read"))
        elif names[0] in _OTHER_LAUNCHERS:
            self.results.append(Unevaluated(site, f"the binding of {names[0]}"))
        elif not enter_script(call, self.start) and names[0] == UNKNOWN and call.argv[0].word:
            self.results.append(Unevaluated(site, f"the command {call.argv[0].word.text}"))

    def _judge(self, step: JobStep) -> Iterator[Verdict]:
        node, position = self.machine.node, step.position
        if ":" in (argument.text for argument in step.program) or "multi-prog" in step.flags:
            yield Unevaluated(position, "a launch of several programs")
            return
        ranks = predict(step)
        yield from _unknown_options(step)
        yield from steps.check_step(step, ranks)
        yield from gpu_isolation.check_isolation(step, ranks)
        if not step.ranks or not ranks:
            assumed = f"; took it to be {len(ranks)}, as in the list" if ranks else ""
            yield Unevaluated(position, f"the number of ranks on a node{assumed}")
        yield from steps.check_threads(step, ranks)
        if all(rank.program.is_rankpin for rank in ranks):
            return
        yield from gpu_choice.check_choice(step, ranks)
        kind, entries = step.cpu_list
        if wrapper := next((rank.program.opaque for rank in ranks if rank.program.opaque), ""):
            yield Unevaluated(position, f"what {wrapper} does to each rank")
        if kind and not entries and UNKNOWN not in step.value("cpu-bind"):
            yield Unevaluated(position, f"the {kind} list, which has an entry that is not valid")
        elif not node:
            yield Unevaluated(
                position, "cores, GPUs and memory; give a node with --topology or --site"
            )
        elif all(rank.cpus is not None for rank in ranks):
            yield from cpus.check_cpus(step, node, ranks)
        elif not kind and not wrapper:
            yield Unevaluated(
                position, "which cores each rank gets; `rankpin check` shows them in a job"
            )


def _unknown_options(step: JobStep) -> Iterator[Unevaluated]:
    if step.hides_options:
        word = step.program[0].word if step.program else None
        yield Unevaluated(
            step.position, f"any options in {word.text if word else 'an unknown word'}"
        )
    for name in (*VARIABLES, "depth", "bind-to", "map-by"):
        if UNKNOWN in step.value(name) and name not in ("nodes", "ntasks"):
            yield Unevaluated(step.position, f"the value of --{name}")
