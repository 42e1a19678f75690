"""Follows a command through its wrappers, to the program that it ends up as."""

import itertools
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from rankpin.common.getopt import Grammar, ParsedOption, names, pairs
from rankpin.jobs.lint.bash.interpreter import Argument, Invocation, Shell, parsed
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.header import Flag
from rankpin.jobs.lint.prediction.step import span_of, spelled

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
# These move the program, or start several, in ways that are not followed.
_OPAQUE = re.compile(r"hwloc-bind|likwid-pin|mpibind|omplace|dplace|torchrun|flux|.*\.(ba)?sh")


@dataclass(frozen=True)
class Program:
    argv: Sequence[Argument]
    environment: Variables
    rebinding: tuple[Flag, ...] = ()  # the options of numactl and taskset
    binder: range | None = None  # where the first of the two stands, with its options
    opaque: str = ""  # a wrapper that could not be followed

    def latest(self, names: Collection[str]) -> Flag | None:
        return next((each for each in reversed(self.rebinding) if each.name in names), None)

    @property
    def is_rankpin(self) -> bool:
        words = [os.path.basename(argument.text) for argument in self.argv]
        pairs = set(itertools.pairwise(words))
        return bool(pairs & {("rankpin", "exec"), ("rankpin.cli", "exec")})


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
        if option.name == "unset":
            environment.unset(option.value)
    while argv and "=" in argv[0].text:
        setting = argv.pop(0)
        name, _, value = setting.text.partition("=")
        environment.export(name, value, setting.word if setting.alone else None)
    return replace(call, argv=argv, environment=environment)


def follow(call: Invocation, rebinding: tuple[Flag, ...] = ()) -> Program:
    """Words before a known wrapper are skipped: they are a profiler, a timer or a container."""
    program = Program(call.argv, call.environment, rebinding)
    for index, argument in enumerate(call.argv):
        inner, name = replace(call, argv=call.argv[index:]), os.path.basename(argument.text)
        if name.startswith("rankpin"):
            break
        if name == "env":
            return follow(without_env(inner), rebinding)
        if name in BINDERS:
            return _through_binder(name, inner, rebinding)
        started: list[Invocation] = []
        written = index == 0 or name in _SHELLS or argument.text.endswith(".sh")
        if written and enter_script(inner, started.append):
            return _main_among(started, inner, rebinding)
        if _OPAQUE.fullmatch(name) or (index == 0 and name == UNKNOWN and call.argv[1:]):
            spelling = name.replace(UNKNOWN, "") or "a wrapper"
            return replace(program, opaque=argument.word.text if argument.word else spelling)
    return program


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
        or started[-1:]
    )
    if not candidates:
        return Program((), wrapper.environment, rebinding)
    first, *others = (follow(call, rebinding) for call in candidates)
    environment = Variables(first.environment)
    for other in others:
        environment.merge(other.environment)
        if _values(other) != _values(first):
            return replace(first, opaque=wrapper.argv[0].text)
    return replace(first, environment=environment)


def _values(program: Program) -> list[tuple[str, str]]:
    return [(setting.name, setting.value) for setting in program.rebinding]
