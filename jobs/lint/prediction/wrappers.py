"""Follows a command through its wrappers, to the program that it ends up as."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rankpin.common.getopt import Grammar, ParsedOption, count, names, pairs
from rankpin.jobs.lint.bash.interpreter import Argument, Invocation, Shell, parsed
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variable, Variables
from rankpin.jobs.lint.prediction.command_line import span_of, spelled
from rankpin.jobs.lint.prediction.gpus import filters_in
from rankpin.jobs.lint.prediction.header import Flag
from rankpin.jobs.lint.prediction.utilities import is_utility
from rankpin.jobs.lint.prediction.workers import WorkerLauncher, worker_launcher
from rankpin.mapper.binding.thread_flags import OwnThreads, own_threads

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_ENV = Grammar(pairs("u:unset C:chdir"), names("i v ignore-environment debug"))
BINDERS = {
    "numactl": Grammar(
        pairs("C:physcpubind N:cpunodebind m:membind p:preferred P:preferred-many i:interleave")
        | {"cpubind": "cpunodebind"},
        names("a all b balancing l localalloc"),
    ),
    "taskset": Grammar({"c": "cpu-list"}, names("a all-tasks cpu-list")),
}
_CONTAINER = Grammar(
    pairs("e:cleanenv C:containall B:bind H:home o:overlay W:workdir S:scratch"),
    values=dict.fromkeys(
        names("bind env env-file home mount no-mount overlay pwd cwd scratch workdir"), 1
    ),
)
CONTAINER_PREFIXES = {"apptainer": "APPTAINERENV_", "singularity": "SINGULARITYENV_"}
_SCRIPT = re.compile(r".*\.(ba)?sh")
# These move the program in ways that are not followed.
_MOVING = re.compile(r"likwid-pin|omplace|dplace|flux|hwloc-bind|mpibind")
_MOVING_SCRIPT = re.compile(r"bind|affinity|numa|(\b|_)pin")


@dataclass(frozen=True)
class Program:
    argv: Sequence[Argument]
    environment: Variables
    rebinding: tuple[Flag, ...] = ()  # the options of numactl and taskset
    binder: range | None = None  # where the first of the two stands, with its options
    opaque: str = ""  # a wrapper that could not be followed
    moved: bool = False  # and that one is there to bind the program
    launcher: WorkerLauncher | None = None
    # GPU variables that were set for it but do not reach it, and the option that drops them.
    dropped: Mapping[str, Variable] = field(default_factory=dict)
    dropped_by: str = ""

    def latest(self, names: Collection[str]) -> Flag | None:
        return next((each for each in reversed(self.rebinding) if each.name in names), None)

    @property
    def exec_arguments(self) -> list[str]:
        """Those of `rankpin exec`, if the program is started through it."""
        words = [argument.text for argument in self.argv]
        for index, (name, command) in enumerate(itertools.pairwise(words)):
            if os.path.basename(name) in ("rankpin", "rankpin.cli") and command == "exec":
                return words[index + 2 :]
        return []

    @property
    def is_utility(self) -> bool:
        return not self.argv or is_utility(self.argv[0].text)

    @property
    def thread_flag(self) -> OwnThreads | None:
        return own_threads([argument.text for argument in self.argv])

    @property
    def threads(self) -> int | None:
        """By its own flags, or else the outermost level of OMP_NUM_THREADS."""
        if (own := self.thread_flag) and own.count:
            return own.count
        return count((self.environment.value("OMP_NUM_THREADS") or "").partition(",")[0].strip())


def runs_in_shell(text: str) -> bool:
    """Whether the script `text` is one that we can read."""
    first = text.partition("\n")[0]
    interpreter = [os.path.basename(word) for word in first[2:].split()]
    return not first.startswith("#!") or any(name in _SHELLS for name in interpreter)


def enter_script(call: Invocation, start: Callable[[Invocation], None]) -> bool:
    """If `call` starts a shell script that can be read, follow it."""
    arguments = [argument.text for argument in call.argv]
    inline = False
    if interpreted := os.path.basename(arguments[0]) in _SHELLS:
        del arguments[0]
        while arguments and arguments[0].startswith("-"):
            inline |= bool(re.fullmatch(r"-\w*c\w*", arguments.pop(0)))
    if not arguments:
        return False
    context, parent = call.shell.context, call.shell
    first = arguments.pop(0) if inline else arguments[0]
    text = first if inline else context.read(first)
    on_path = not interpreted and "/" not in first and not first.endswith(".sh")
    if text is None or on_path or not runs_in_shell(text):
        return False
    if inline:
        offset = context.sources.add_quoted(text, parent.site, inline=True)
    else:
        offset = context.offset_of(first, text, parent.site)
    variables, functions = Variables(call.environment), dict(parent.functions)
    shell = Shell(context, start, variables, arguments or ["sh"], functions, offset, parent.site)
    shell.follow(parsed(text))
    return True


def without_env(call: Invocation) -> Invocation:
    """What `env NAME=value PROGRAM` starts."""
    options, end = _ENV.parse([argument.text for argument in call.argv[1:]])
    environment, argv = Variables(call.environment), list(call.argv[1 + end :])
    for option in options:
        if option.name in ("i", "ignore-environment"):
            environment = Variables(dict.fromkeys(environment, Variable()))
        if option.name == "unset":
            environment.unset(option.value)
    while argv and "=" in argv[0].text:
        setting = argv.pop(0)
        name, _, value = setting.text.partition("=")
        environment.export(name, value, setting.word if setting.alone else None)
    return replace(call, argv=argv, variables=environment)


def follow(call: Invocation, rebinding: tuple[Flag, ...] = ()) -> Program:
    """Words before a known wrapper are skipped: they are a profiler, a timer or a container."""
    program = Program(call.argv, call.environment, rebinding)
    for index, argument in enumerate(call.argv):
        inner, name = replace(call, argv=call.argv[index:]), os.path.basename(argument.text)
        if name.startswith("rankpin"):
            break
        if name == "env":
            return _through_filter(inner, without_env(inner), "env -i", rebinding)
        if name in CONTAINER_PREFIXES and call.argv[index + 1 :]:
            return _through_filter(inner, _in_container(inner), f"{name} --cleanenv", rebinding)
        if name in BINDERS:
            return _through_binder(name, inner, rebinding)
        if launcher := worker_launcher(call.argv, index):
            return replace(program, launcher=launcher)
        started: list[Invocation] = []
        written = index == 0 or name in _SHELLS or argument.text.endswith(".sh")
        if written and enter_script(inner, started.append):
            return _main_among(started, inner, rebinding)
        if _MOVING.fullmatch(name):
            return replace(program, opaque=name, moved=True)
        if _SCRIPT.fullmatch(name) or (index == 0 and name == UNKNOWN and call.argv[1:]):
            spelling = argument.word.text if argument.word else argument.text
            return replace(program, opaque=spelling, moved=bool(_MOVING_SCRIPT.search(name)))
    return program


def unknown_variable(arguments: Sequence[Argument], variables: Variables) -> str:
    """The first that these words use and whose value is unknown, as `$NAME`; empty if none."""
    pending = [argument.word.text for argument in arguments if argument.word]
    seen = set()
    while pending:
        for name in re.findall(r"(?<!\\)\$\{?(\w+)", pending.pop(0)):
            variable = variables.get(name, Variable({0: UNKNOWN}))
            if name not in seen and UNKNOWN in "".join(variable.items.values()):
                seen.add(name)
                if not variable.origin or variables.value(name) == UNKNOWN:
                    return f"${name}"
                pending.append(variable.origin.text)
    return ""


def _in_container(call: Invocation) -> Invocation:
    """What `apptainer exec OPTIONS IMAGE PROGRAM` starts."""
    words = [argument.text for argument in call.argv]
    start = next((i for i, word in enumerate(words) if word in ("exec", "run")), 0) + 1
    options, end = _CONTAINER.parse(words[start:])
    given = {option.name for option in options}
    environment = Variables(call.environment)
    if given & {"cleanenv", "containall", "compat"} and "env-file" not in given:
        environment = Variables(dict.fromkeys(environment, Variable()))
    for name, variable in call.environment.items():
        if name.startswith(tuple(CONTAINER_PREFIXES.values())) and variable.items:
            environment[name.partition("_")[2]] = variable
    for option in options:
        for setting in re.split(r",(?=\w+=)", option.value) if option.name == "env" else ():
            environment.export(*setting.partition("=")[::2])
    return replace(call, argv=call.argv[start + end + 1 :], variables=environment)


def _through_filter(
    outer: Invocation, inner: Invocation, option: str, rebinding: tuple[Flag, ...]
) -> Program:
    """Follow a wrapper that may empty the environment."""
    program = follow(inner, rebinding)
    lost = filters_in(outer.environment)
    if not lost or filters_in(inner.environment) or filters_in(program.environment):
        return program
    own_words = " ".join(each.text for each in outer.argv[: len(outer.argv) - len(inner.argv)])
    dropped = {name: outer.environment[name] for name in lost if name not in own_words}
    return replace(program, dropped=dropped, dropped_by=option)


def _through_binder(name: str, call: Invocation, rebinding: tuple[Flag, ...]) -> Program:
    options, end = BINDERS[name].parse([argument.text for argument in call.argv[1:]])
    if name == "taskset" and call.argv[1 + end :]:
        listed = any(option.name == "cpu-list" for option in options)
        end += 1
        options = [ParsedOption("cpu-list" if listed else "mask", call.argv[end].text, range(end))]
    settings = (spelled(option, call) for option in options)
    program = follow(replace(call, argv=call.argv[1 + end :]), (*rebinding, *settings))
    return replace(program, binder=span_of(call.argv[: 1 + end], call.shell.variables))


def _main_among(
    started: Sequence[Invocation], wrapper: Invocation, rebinding: tuple[Flag, ...]
) -> Program:
    """A wrapper's real program is what it execs, else what it was handed, else its last."""
    handed = {argument.text for argument in wrapper.argv[1:2]}
    candidates = (
        [call for call in started if call.final]
        or [call for call in started if handed & {argument.text for argument in call.argv}]
        or [call for call in started if not is_utility(call.argv[0].text)][-1:]
        or started[-1:]
    )
    if not candidates:
        return Program((), wrapper.environment, rebinding)
    first, *others = (follow(call, rebinding) for call in candidates)
    environment = Variables(first.environment)
    for other in others:
        theirs = other.environment
        environment.merge([{}, {name: theirs.get(name) for name in (*environment, *theirs)}])
        if _values(other) != _values(first):
            return replace(first, opaque=wrapper.argv[0].text, moved=True)
    if UNKNOWN in first.opaque and (
        name := unknown_variable(wrapper.argv, wrapper.shell.variables)
    ):
        first = replace(first, opaque=first.opaque.replace(UNKNOWN, name, 1))
    return replace(first, environment=environment)


def _values(program: Program) -> list[tuple[str, str]]:
    return [(setting.name, setting.value) for setting in program.rebinding]
