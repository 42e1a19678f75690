"""Follows a job script, and puts each launch that it meets to the rules."""

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text
from rankpin.jobs.lint.bash.context import MAX_BYTES, Context, ExhaustedError
from rankpin.jobs.lint.bash.interpreter import Invocation, Shell
from rankpin.jobs.lint.bash.sources import Sources, line_at
from rankpin.jobs.lint.bash.syntax import ShellSyntaxError, parse
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.command_line import launchers_called
from rankpin.jobs.lint.prediction.header import Header, read_header
from rankpin.jobs.lint.prediction.job import BatchJob
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.lint.prediction.ranks import PredictedRank, predict
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.prediction.utilities import is_utility
from rankpin.jobs.lint.prediction.workers import worker_launcher
from rankpin.jobs.lint.prediction.wrappers import enter_script, runs_in_shell, without_env
from rankpin.jobs.lint.result import LintResult, collect
from rankpin.jobs.lint.rules.directives import check_header
from rankpin.jobs.lint.rules.idle import Launches, check_use
from rankpin.jobs.lint.rules.launch import check_launch
from rankpin.jobs.lint.rules.together import JudgedLaunch, weighed
from rankpin.jobs.lint.rules.verdicts import Assumption, Unevaluated, Verdict

_PREFIXES = ("command", "nice", "nohup", "stdbuf", "time", "timeout")
_OTHER_LAUNCHERS = ("aprun", "flux", "ibrun", "jsrun", "lrun", "parallel", "rankpin", "ssh")


@dataclass(frozen=True)
class Submission:
    """A script, and what `sbatch OPTIONS SCRIPT ARGUMENTS` adds to it."""

    text: str
    folder: Path  # where wrappers and sourced files are looked for
    options: Sequence[str] = ()
    arguments: Sequence[str] | None = None  # None is unknown
    variables: Mapping[str, str] = field(default_factory=dict)
    edited: Mapping[str, str] = field(default_factory=dict)  # files, as --fix would leave them

    @property
    def header(self) -> Header:
        return read_header(self.text, self.options)


def read_script(path: Path) -> str:
    text = read_text(Path("/dev/stdin") if path == Path("-") else path, MAX_BYTES)
    if not text.strip() or "\0" in text or not runs_in_shell(text.lstrip()):
        raise RankpinError(f"{path} is not a script for sh or bash; give the file for sbatch")
    return text


def lint(submission: Submission, machine: Machine, ignored: Collection[str] = ()) -> LintResult:
    """Nothing is run or written."""
    text, folder = submission.text, submission.folder
    try:
        script = parse(text)
    except ShellSyntaxError as error:
        raise RankpinError(f"line {line_at(text, error.position)}: {error}") from error
    header = submission.header
    if header.value("core-spec") == "0":
        machine = machine.without_reserved_cores()
    job = BatchJob(header, machine)
    linter = _Linter(job)
    variables = job.variables()
    here = dict.fromkeys(("PWD", "SLURM_SUBMIT_DIR"), str(folder.absolute()))
    for name, value in {**here, **submission.variables}.items():
        variables.export(name, value)
    arguments = [UNKNOWN, *([UNKNOWN] if submission.arguments is None else submission.arguments)]
    context = Context(folder, Sources(text), job_arguments=arguments, edited=submission.edited)
    shell = Shell(context, linter.start, variables, arguments)
    try:
        shell.follow(script)
        linter.finish()
    except (ExhaustedError, RecursionError, ShellSyntaxError):
        what = "the script from here on, which is too involved"
        linter.verdicts.append(Unevaluated(shell.site, what))
    for name, (position, default) in context.defaults.items():
        if default and UNKNOWN not in default:
            linter.verdicts.append(Assumption(position, f"the default ${name}={default}"))
    first_launch = min((each.step.position for each in linter.judged), default=None)
    verdicts = [*check_header(header, first_launch), *weighed(linter.judged), *linter.verdicts]
    return collect(context.sources, linter.launches, verdicts, ignored)


@dataclass
class _Linter:
    job: BatchJob
    verdicts: list[Verdict] = field(default_factory=list)  # other than those of launches
    judged: list[JudgedLaunch] = field(default_factory=list)
    outcomes: set[Hashable] = field(default_factory=set)  # of those
    last_program: tuple[Invocation, int] | None = None  # of the batch shell, with its position
    sees_all: bool = True  # no command so far may have started ranks out of sight, or at once

    @property
    def launches(self) -> Launches:
        return [(each.step, each.ranks) for each in self.judged]

    def start(self, call: Invocation) -> None:
        names = [os.path.basename(argument.text) for argument in call.argv]
        site = call.shell.site
        if not names:
            return
        if launchers_called(names[0]):
            self._judge(JobStep.of(call, site, self.job))
        elif names[0] == "env":
            self.start(without_env(call))
        elif names[0] in _PREFIXES:
            inner = (i for i, name in enumerate(names) if launchers_called(name) or name == "env")
            if index := next(inner, 0):
                self.start(replace(call, argv=call.argv[index:]))
            else:
                self._run_directly(call)
        elif names[0] in ("source", "."):
            name = call.argv[1].word.text if names[1:] and call.argv[1].word else "a sourced file"
            self.verdicts.append(Unevaluated(site, f"what {name} sets, since it could not be read"))
        elif names[0] in _OTHER_LAUNCHERS:
            self._lose_sight(site, f"the binding of {names[0]}")
        elif names[0] == "wait":
            self.sees_all = False
        elif enter_script(call, self.start) or is_utility(names[0]):
            return
        elif names[0] == UNKNOWN and call.argv[0].word:
            self._lose_sight(site, f"the command {call.argv[0].word.text}")
        elif script := next((name for name in names[:2] if name.endswith(".sh")), None):
            self._lose_sight(site, f"what {script} starts, since it could not be read")
        else:
            self._run_directly(call)

    def finish(self) -> None:
        if not self.launches and self.last_program and self.sees_all and self.job.is_described:
            self._judge(JobStep.of(*self.last_program, self.job))
        if not self.launches:
            what = "any binding, since no srun, mpiexec or mpirun was found"
            self.verdicts.append(Unevaluated(0, what))
        real = [each for each in self.launches if not all(r.program.is_utility for r in each[1])]
        unknown = any(not ranks for _, ranks in self.launches)
        if real and self.sees_all and not unknown:
            self.verdicts += check_use(real)

    def _run_directly(self, call: Invocation) -> None:
        """One that starts workers is a launch. Of the others, the last is the job's program."""
        if any(worker_launcher(call.argv, index) for index in range(len(call.argv))):
            self._judge(JobStep.of(call, call.shell.site, self.job))
        elif any(launchers_called(argument.text) for argument in call.argv):
            self._lose_sight(call.shell.site, f"the launch inside {call.argv[0].text}")
        else:
            self.last_program = (call, call.shell.site)

    def _lose_sight(self, position: int, what: str) -> None:
        self.sees_all = False
        self.verdicts.append(Unevaluated(position, what))

    def _judge(self, step: JobStep) -> None:
        if not step.program:
            return
        if ":" in (argument.text for argument in step.program) or "multi-prog" in step.flags:
            self._pass_over(step, "a launch of several programs")
        elif any(step.value(name) not in ("", "0") for name in ("het-group", "pack-group")):
            self._pass_over(step, "a launch in a later part of a heterogeneous job")
        else:
            ranks = predict(step)
            if (outcome := _outcome(step, ranks)) not in self.outcomes:
                self.outcomes.add(outcome)
                self.judged.append(JudgedLaunch(step, ranks, list(check_launch(step, ranks))))

    def _pass_over(self, step: JobStep, what: str) -> None:
        self.judged.append(JudgedLaunch(step, [], [Unevaluated(step.position, what)]))


def _outcome(step: JobStep, ranks: Sequence[PredictedRank]) -> Hashable:
    """Equal for the rounds of a loop that differ only in the program's input."""
    places = ((r.cpus, r.memory, r.gpus, r.gpu_choice, r.threads) for r in ranks)
    programs = {(r.program.is_utility, r.program.opaque, r.program.dropped_by) for r in ranks}
    command = (step.position, step.call.argv[0].word, step.hides_options)
    return (*command, tuple(step.options.items()), tuple(places), frozenset(programs))
