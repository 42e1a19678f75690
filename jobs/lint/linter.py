"""Follows a job script, and puts each launch that it meets to the rules."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import read_text
from rankpin.jobs.lint.bash.context import MAX_BYTES, ExhaustedError, World
from rankpin.jobs.lint.bash.interpreter import Invocation, Shell
from rankpin.jobs.lint.bash.sources import Sources, line_at
from rankpin.jobs.lint.bash.syntax import ShellSyntaxError, parse
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.findings import RULES, Gap, Mistake, Report, report
from rankpin.jobs.lint.header import Header, read_header
from rankpin.jobs.lint.launch import LAUNCHER, Launch
from rankpin.jobs.lint.placing import cpu_list, place
from rankpin.jobs.lint.process import enter_script, runs_in_shell, without_env
from rankpin.jobs.lint.rules import cpus, gpu_choice, gpu_isolation, steps
from rankpin.jobs.lint.target import Target

_PREFIXES = ("command", "nice", "nohup", "stdbuf", "time", "timeout")
_OTHER_LAUNCHERS = ("aprun", "flux", "ibrun", "jsrun", "lrun", "torchrun")


def lint_file(path: Path, target: Target, ignored: Collection[str] = ()) -> Report:
    for rule in ignored:
        if rule not in RULES:
            raise RankpinError(unknown("rule", rule, RULES))
    text = read_text(Path("/dev/stdin") if path == Path("-") else path, MAX_BYTES)
    if not text.strip() or "\0" in text or not runs_in_shell(text.lstrip()):
        raise RankpinError(f"{path} is not a script for sh or bash; give the file for sbatch")
    try:
        found = lint(text, target, path.parent)
    except RankpinError as error:
        raise RankpinError(f"{path}, {error}") from error
    return replace(found, findings=tuple(f for f in found.findings if f.rule not in ignored))


def lint(text: str, target: Target, folder: Path) -> Report:
    """Wrappers and sourced files are looked for in `folder`. Nothing is run or written."""
    try:
        script = parse(text)
    except ShellSyntaxError as error:
        raise RankpinError(f"line {line_at(text, error.position)}: {error}") from error
    header = read_header(text)
    linter = _Linter(header, target, list(header.remarks))
    variables = header.variables(target)
    for name in ("PWD", "SLURM_SUBMIT_DIR"):
        variables.export(name, str(folder.absolute()))
    sources = Sources(text)
    shell = Shell(World(folder, sources), linter.start, variables, arguments=[UNKNOWN, UNKNOWN])
    try:
        shell.follow(script)
    except (ExhaustedError, RecursionError, ShellSyntaxError):
        linter.results.append(Gap(shell.site, "the script from here on, which is too involved"))
    if not linter.launches:
        linter.results.append(Gap(0, "any binding, since no srun, mpiexec or mpirun was found"))
    return report(sources, len(linter.launches), linter.results)


@dataclass
class _Linter:
    header: Header
    target: Target
    results: list[Mistake | Gap]
    launches: set[int] = field(default_factory=set)  # their positions

    def start(self, call: Invocation) -> None:
        names = [os.path.basename(argument.text) for argument in call.argv]
        site = call.shell.site
        if not names:
            return
        if LAUNCHER.fullmatch(names[0]):
            launch = Launch.of(call, self.header, self.target)
            if launch.program:
                self.launches.add(site)
                self.results += self._judge(launch)
        elif names[0] == "env":
            self.start(without_env(call))
        elif names[0] in _PREFIXES:
            inner = (i for i, name in enumerate(names) if LAUNCHER.fullmatch(name) or name == "env")
            self.start(replace(call, argv=call.argv[next(inner, len(names)) :]))
        elif names[0] in ("source", "."):
            name = call.argv[1].word.text if names[1:] and call.argv[1].word else "a sourced file"
            self.results.append(Gap(site, f"what {name} sets, since it could not be read"))
        elif names[0] in _OTHER_LAUNCHERS:
            self.results.append(Gap(site, f"the binding of {names[0]}"))
        elif not enter_script(call, self.start) and names[0] == UNKNOWN and call.argv[0].word:
            self.results.append(Gap(site, f"the command {call.argv[0].word.text}"))

    def _judge(self, launch: Launch) -> Iterator[Mistake | Gap]:
        node, position = self.target.node, launch.position
        if ":" in (argument.text for argument in launch.program) or "multi-prog" in launch.flags:
            yield Gap(position, "a launch of several programs")
            return
        ranks = place(launch)
        yield from launch.gaps()
        yield from steps.check_step(launch, ranks)
        yield from gpu_isolation.check_isolation(launch, ranks)
        if not launch.ranks or not ranks:
            assumed = f"; took it to be {len(ranks)}, as in the list" if ranks else ""
            yield Gap(position, f"the number of ranks on a node{assumed}")
        yield from steps.check_threads(launch, ranks)
        if all(rank.process.is_rankpin for rank in ranks):
            return
        yield from gpu_choice.check_choice(launch, ranks)
        kind, entries = cpu_list(launch)
        if wrapper := next((rank.process.opaque for rank in ranks if rank.process.opaque), ""):
            yield Gap(position, f"what {wrapper} does to each rank")
        if kind and not entries and UNKNOWN not in launch.value("cpu-bind"):
            yield Gap(position, f"the {kind} list, which has an entry that is not valid")
        elif not node:
            yield Gap(position, "cores, GPUs and memory; give a node with --topology or --site")
        elif all(rank.cpus is not None for rank in ranks):
            yield from cpus.check_cpus(launch, node, ranks)
        elif not kind and not wrapper:
            yield Gap(position, "which cores each rank gets; `rankpin check` shows them in a job")
