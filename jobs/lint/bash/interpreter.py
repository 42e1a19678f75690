"""Follows a script's control flow. Where a condition is unknown, both ways are followed."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rankpin.jobs.lint.bash import tree
from rankpin.jobs.lint.bash.assignments import DECLARERS, assign, assigned_name, declare
from rankpin.jobs.lint.bash.context import Context
from rankpin.jobs.lint.bash.expansion import MAX_ITEMS, Expander
from rankpin.jobs.lint.bash.syntax import ShellSyntaxError, parse
from rankpin.jobs.lint.bash.tree import NOTHING, Command, Word
from rankpin.jobs.lint.bash.utilities import FILTERS, holds
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables

Status = bool | None  # whether a command succeeds; None if only running it would tell


@dataclass(frozen=True)
class Argument:
    text: str
    word: Word | None = None  # what it was expanded from, if the sources spell that out
    alone: bool = False  # the word gave no other argument, so rewriting it changes only this


@dataclass(frozen=True)
class Invocation:
    """A program that the script would start."""

    argv: Sequence[Argument]
    variables: Variables  # its parent's, exported or not
    shell: Shell
    final: bool  # started by exec

    @functools.cached_property
    def environment(self) -> Variables:
        return self.variables.for_child()


class _ControlFlow(Exception):
    """exit, return, break or continue."""


@dataclass
class Shell:
    context: Context
    start: Callable[[Invocation], None]
    variables: Variables
    arguments: list[str]  # from $0 on
    functions: dict[str, tuple[Command, int | None]] = field(default_factory=dict)  # and offsets
    offset: int | None = 0  # among the sources, of the text being followed; 0 is the job script
    site: int = 0  # the offset in the job script of the latest command
    stdin: str = UNKNOWN
    stdout: list[str] = field(default_factory=list)
    shadowed: Variables = field(default_factory=Variables)  # by the running function's locals

    def follow(self, command: Command) -> Status:
        """As a whole script."""
        try:
            return self._run(command)
        except _ControlFlow:
            return None

    def _fork(self, **changes: object) -> Shell:
        self.context.spend(len(self.variables) // 1000)
        child = replace(self, variables=Variables(self.variables), functions=dict(self.functions))
        vars(child).update(changes)
        return child

    def _run(self, command: Command) -> Status:
        self.context.spend(1)
        status: Status = True
        match command:
            case tree.Simple():
                return self._simple(command)
            case tree.Block(commands, isolated=True):
                return self._fork().follow(tree.Block(commands))
            case tree.Block(commands, redirected=redirected):
                for each in commands:
                    status = self._run(each)
                if redirected:
                    self.stdout.append(UNKNOWN)
            case tree.Pipeline(commands):
                text = self.stdin
                for each in commands:
                    stage = self._fork(stdin=text, stdout=[])
                    status, text = stage.follow(each), "".join(stage.stdout)
                self.stdout.append(text)
            case tree.Not(inner):
                return _negated(self._run(inner))
            case tree.Chain(first, rest):
                status = self._run(first)
                for operator, each in rest:
                    taken = status if operator == "&&" else _negated(status)
                    status = status if taken is False else self._branch(taken, each, NOTHING)
            case tree.If(condition, then, otherwise):
                return self._branch(self._run(condition), then, otherwise)
            case tree.For() | tree.While():
                self._loop(command)
            case tree.Case():
                return self._case(command)
            case tree.Function(name, body):
                self.functions[name] = (body, self.offset)
            case tree.Arithmetic(expression):
                value = self._expander.number(expression)
                return None if value is None else bool(value)
        return status

    def _branch(self, taken: Status, then: Command, otherwise: Command) -> Status:
        if taken is not None:
            return self._run(then if taken else otherwise)
        return self._any_of([then, otherwise])

    def _any_of(self, ways: Sequence[Command]) -> Status:
        """Follow each way, and keep what is true after all those that come back."""
        outcomes, left = [], _ControlFlow()
        for way in ways:
            shell = replace(self, stdout=[])
            with self.variables.trial() as changes:
                try:
                    shell._run(way)
                    outcomes.append((changes, shell.arguments))
                except _ControlFlow as leaving:
                    left = leaving
            if shell.stdout:
                self.stdout.append(UNKNOWN)
        if not outcomes:
            raise left
        self.variables.merge([changes for changes, _ in outcomes])
        first, *others = (arguments for _, arguments in outcomes)
        self.arguments = first if all(each == first for each in others) else [first[0], UNKNOWN]
        return None

    def _case(self, case: tree.Case) -> Status:
        subject = self._expander.string(case.subject.text)
        for position, (words, body) in enumerate(case.arms):
            patterns = [self._expander.string(word.text) for word in words]
            if UNKNOWN in subject + "".join(patterns):
                return self._any_of([*(body for _, body in case.arms[position:]), NOTHING])
            if any(fnmatch.fnmatchcase(subject, pattern) for pattern in patterns):
                return self._run(body)
        return True

    def _loop(self, loop: tree.For | tree.While) -> None:
        if isinstance(loop, tree.For):
            for value in [text for word in loop.words for text in self._expander.fields(word.text)]:
                self.variables.assign(loop.name, value)
                if not self._iterate(loop.body, None if UNKNOWN in value else True):
                    return
            return
        for _ in range(MAX_ITEMS):
            before, taken = (dict(self.variables), self.arguments), self._run(loop.condition)
            if taken is False or not self._iterate(loop.body, taken):
                return
            self._run(loop.step)
            if taken is None or before == (self.variables, self.arguments):
                return

    def _iterate(self, body: Command, taken: Status) -> bool:
        """Whether the loop goes on."""
        try:
            self._branch(taken, body, NOTHING)
        except _ControlFlow as leaving:
            if leaving.args not in (("break",), ("continue",)):
                raise
            return leaving.args == ("continue",)
        return True

    @property
    def _expander(self) -> Expander:
        return Expander(
            self.variables, self.arguments, self._capture, self.context.spend, self._assume
        )

    def _assume(self, name: str, default: str) -> bool:
        """Whether to take the default of a parameter that the job may have been given."""
        if name.isdecimal() and self.arguments is not self.context.job_arguments:
            return False
        self.context.defaults.setdefault(name, (self.site, default))
        return True

    def _capture(self, text: str) -> str:
        shell = self._fork(stdout=[], offset=None)
        shell.follow(parsed(text))
        return "".join(shell.stdout)

    def _simple(self, command: tree.Simple) -> Status:
        if self.offset == 0 and command.words:
            self.site = command.words[0].start
        assignments = list(itertools.takewhile(assigned_name, command.words))
        words = command.words[len(assignments) :]
        if words and words[0].text in DECLARERS:
            declare(self._expander, words, self.offset, self.shadowed)
            return True
        if words and words[0].text == "[[":
            return holds([self._expander.string(word.text) for word in words[1:]], patterns=True)
        argv = []
        for word in words:
            fields = self._expander.fields(word.text)
            argv += [Argument(f, word.placed(self.offset), len(fields) == 1) for f in fields]
        # Before a command, assignments are for that command alone.
        names = map(assigned_name, assignments if argv else ())
        before = {name: self.variables.get(name) for name in names}
        for word in assignments:
            assign(self._expander, word, self.offset)
        for name in before:
            self.variables.export(name)
        status = self._redirected(command.redirects, argv) if argv else True
        self.variables.restore(before)
        return status

    def _redirected(self, redirects: Sequence[tree.Redirect], argv: Sequence[Argument]) -> Status:
        streams, file = (self.stdin, self.stdout), None
        for redirect in redirects:
            if redirect.operator in ("<<", "<<-"):
                verbatim = re.search(r"""['"\\]""", redirect.target.text)
                expand = str if verbatim else self._expander.document
                self.stdin = expand(redirect.document)
            elif redirect.operator in ("<<<", "<"):
                text = self._expander.string(redirect.target.text)
                self.stdin = f"{text}\n" if redirect.operator == "<<<" else UNKNOWN
            elif redirect.operator in (">", ">>", ">|", "&>", "&>>", "1>", "1>>", ">&"):
                file, self.stdout = redirect, []
        try:
            return self._execute(argv)
        finally:
            if file:
                name = self._expander.string(file.target.text)
                self.context.write(name, "".join(self.stdout), append=">>" in file.operator)
            self.stdin, self.stdout = streams

    def _execute(self, argv: Sequence[Argument], final: bool = False) -> Status:
        name, *rest = (argument.text for argument in argv)
        if name in self.functions:
            return self._call(*self.functions[name], rest)
        match [name, *rest]:
            case ["exit" | "return" | "break" | "continue", *_]:
                raise _ControlFlow(name)
            case ["exec", "--", _, *_] | ["exec", _, *_]:
                self._execute(argv[2:] if rest[0] == "--" else argv[1:], final=True)
                raise _ControlFlow("exit")
            case ["source" | ".", path, *more] if (text := self.context.read(path)) is not None:
                offset = self.context.offset_of(path, text, self.site)
                return self._call(parsed(text), offset, more or self.arguments[1:])
            case ["eval", *_]:
                return self._call(parsed(" ".join(rest)), None, self.arguments[1:])
            case ["[", *words, "]"] | ["test", *words]:
                return holds(words, patterns=False)
            case ["unset", *names]:
                for each in [] if "-f" in names else names:
                    self.variables.unset(each)
            case ["set", "--", *values]:
                self.arguments = [self.arguments[0], *values]
            case ["shift", *counts] if self.arguments[1:] != [UNKNOWN]:
                count = self._expander.number(counts[0]) if counts else 1
                kept = [UNKNOWN] if count is None else self.arguments[1 + count :]
                self.arguments = [self.arguments[0], *kept]
            case ["let", *expressions]:
                self._expander.number(",".join(expressions))
            case ["printf", "-v", variable, *values]:
                self.variables.assign(variable, FILTERS["printf"](values, ""))
            case ["read" | "mapfile" | "readarray" | "getopts", *names]:
                for each in filter(str.isidentifier, names):
                    self.variables.unset(each)
                    self.variables.assign(each, UNKNOWN)
                return None
            case ["which", program] | ["command", "-v", program]:
                self.stdout.append(f"{UNKNOWN}/{program}\n")
                return None
            case ["true" | "false" | ":" | "set" | "exec", *_]:
                return name != "false"
            case _ if name in FILTERS:
                self.stdout.append(FILTERS[name](rest, self.stdin))
            case _:
                self.context.spend(len(self.variables) // 1000)
                self.stdout.append(UNKNOWN)
                self.start(Invocation(argv, Variables(self.variables), self, final))
                return None
        return True

    def _call(self, body: Command, offset: int | None, arguments: Sequence[str]) -> Status:
        caller = (self.arguments, self.offset, self.shadowed)
        self.arguments, self.offset = [self.arguments[0], *arguments], offset
        self.shadowed = Variables()
        try:
            return self._run(body)
        except _ControlFlow as leaving:
            if leaving.args != ("return",):
                raise
            return None
        finally:
            self.variables.restore(self.shadowed)
            self.arguments, self.offset, self.shadowed = caller


def parsed(text: str) -> Command:
    """The commands of a wrapper or a substitution; one unknown program if they are beyond us."""
    with contextlib.suppress(ShellSyntaxError):
        return parse(text)
    return tree.Simple([Word(UNKNOWN, 0)], [])


def _negated(status: Status) -> Status:
    return None if status is None else not status
