"""A launcher's command line, taken apart, with the place of each option in the script."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rankpin.common.getopt import ParsedOption
from rankpin.jobs.launchers.dialect import Dialect, UnboundDialect
from rankpin.jobs.launchers.launcher import Launcher
from rankpin.jobs.launchers.registry import LAUNCHERS
from rankpin.jobs.lint.bash.interpreter import Argument, Invocation
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.header import Flag
from rankpin.jobs.lint.prediction.job import VARIABLES, BatchJob

COMMENT = re.compile(r"(?m)^[ \t]*#.*")
PLACING_OPTIONS = (
    *VARIABLES,
    *("exact", "exclusive", "gres", "ntasks-per-core", "ntasks-per-socket"),
    *("depth", "bind-to", "map-by", "rank-by"),
)
_PROGRAM_VARIABLE = re.compile(
    r'"?\$\{?(\w+_)?(exe|exec|executable|bin|binary|app|application|prog|program|python)\d?\}?"?',
    re.IGNORECASE,
)


def launchers_called(program: str) -> list[type[Launcher]]:
    """Those that lint can read. Several answer to mpiexec, with or without a suffix."""
    name = os.path.basename(program).partition(".")[0]
    return [each for each in LAUNCHERS.values() if each.dialect and name in each.programs]


@dataclass(frozen=True)
class CommandLine:
    dialect: Dialect
    flags: Mapping[str, Flag]
    variables: Sequence[str]  # NAME=value, as options give them to the ranks
    program: Sequence[Argument]
    hidden: Sequence[Argument] = ()  # unknown words that stand where options may


def read_command_line(call: Invocation, job: BatchJob) -> CommandLine:
    if not (launchers := launchers_called(call.argv[0].text)):
        return CommandLine(UnboundDialect(), {}, (), call.argv)
    dialect = _dialect_of(call, launchers, job)
    options: list[ParsedOption] = []
    hidden, end = [], 0
    words = [argument.text for argument in call.argv[1:]]
    while True:
        more, length = dialect.grammar.parse(words[end:])
        for option in more:
            shifted = range(end + option.words.start, end + option.words.stop)
            options.append(replace(option, words=shifted))
        end += length
        if not words[end + 1 :] or not _may_be_options(call.argv[1 + end]):
            break
        if not _is_harmless(call.argv[1 + end], call.variables, dialect):
            hidden.append(call.argv[1 + end])
        end += 1
    hidden += [call.argv[1 + each.words.start] for each in options if UNKNOWN in each.name]
    flags = {option.name: spelled(option, call) for option in options}
    given = [option.value for option in options if option.name in ("x", "env", "export")]
    variables = [item for text in given for item in re.split(r",(?=\w+=)", text)]
    return CommandLine(dialect, flags, variables, call.argv[1 + end :], hidden)


def _dialect_of(call: Invocation, launchers: Sequence[type[Launcher]], job: BatchJob) -> Dialect:
    """By the options; where they fit several, by the site or by the names that the script uses."""
    words = [argument.text for argument in call.argv[1:]]
    clues = f"{call.argv[0].text} {COMMENT.sub('', job.header.script)}"
    scores = {
        dialect: (
            dialect.recognised(words),
            launcher.kind == job.machine.mpiexec,
            bool(dialect.mentions and re.search(dialect.mentions, clues, re.IGNORECASE)),
        )
        for launcher in launchers
        if (dialect := launcher.dialect)
    }
    return max(scores, key=scores.__getitem__)


def _may_be_options(argument: Argument) -> bool:
    if argument.word and _PROGRAM_VARIABLE.fullmatch(argument.word.text):
        return False
    return argument.text.startswith(UNKNOWN) and "/" not in argument.text


def _is_harmless(argument: Argument, variables: Variables, dialect: Dialect) -> bool:
    """Whether it is a variable that, on every way here, holds only options that place nothing."""
    name = re.fullmatch(
        r'"?\$\{?(\w+)(\[[@*]\])?\}?"?', argument.word.text if argument.word else ""
    )
    possible = variables[name[1]].possible if name and name[1] in variables else None
    for words in map(str.split, possible or [UNKNOWN]):
        options, end = dialect.grammar.parse(words)
        placing = (*PLACING_OPTIONS, "export", "env", "x")
        if end < len(words) or any(
            UNKNOWN in each.name or each.name in placing for each in options
        ):
            return False
    return True


def spelled(option: ParsedOption, call: Invocation) -> Flag:
    """An option of `call`, with its place."""
    arguments = call.argv[1 + option.words.start : 1 + option.words.stop]
    return Flag(option.name, option.value, span_of(arguments, call.shell.variables))


def span_of(arguments: Sequence[Argument], variables: Variables) -> range | None:
    """Where these consecutive arguments stand: in the command, or in one variable's assignment."""
    first, last = arguments[0], arguments[-1]
    if first.word and last.word and first.alone and last.alone:
        return range(first.word.start, last.word.end) or None
    words = r"\s+".join(re.escape(argument.text) for argument in arguments)
    pattern = re.compile(rf"""(?<=[\s"'(]){words}(?=[\s"')])""")
    spans = [
        range(origin.start + found.start(), origin.start + found.end())
        for origin in filter(None, (variable.origin for variable in variables.values()))
        for found in pattern.finditer(origin.text)
    ]
    return spans[0] if len(spans) == 1 else None
