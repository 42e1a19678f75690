"""The arguments of `rankpin exec`, checked and with their values read, without Typer."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from rankpin.common.errors import RankpinError, unknown
from rankpin.jobs.config.settings import Config, load_config
from rankpin.jobs.exec.scan import scan
from rankpin.mapper.binding.decide import whole_node
from rankpin.mapper.binding.library_config import library_files
from rankpin.mapper.node import Node
from rankpin.mapper.request import MAX_RANKS, OPTIONS, Group, Request, flag

_PLANNER_FLAGS = {flag(name): name for name in OPTIONS}
_PLANNER_FLAGS |= {option.short: name for name, option in OPTIONS.items() if option.short}


@dataclass(frozen=True)
class ExecArgs:
    program: Sequence[str]
    request: Request
    topology: str | None = None
    strict: bool = False
    slots: int | None = None

    def __post_init__(self) -> None:
        if not all(self.programs):
            raise RankpinError("there is no program to run; give one after --")
        if self.program and self.request.groups and self.program not in self.programs:
            raise RankpinError(f"every --group has its own program, so none runs {self.program[0]}")
        if self.slots and self.request.groups:
            raise RankpinError("--slots are all alike, so they take no --group; drop one")

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self | None:
        """None if there is no program or an unknown flag, for which Typer has the message."""
        return cls.from_flags(*scan(arguments))

    @classmethod
    def from_flags(
        cls, flags: Sequence[tuple[str, str]], program: Sequence[str], config: Config | None = None
    ) -> Self | None:
        given = dict(flags)
        if any(given.get(switch, "yes") != "yes" for switch in ("--strict", "--no-defaults")):
            return None
        if given.pop("--no-defaults", None) or config is None:
            config = Config()
        topology, strict = given.pop("--topology", None), given.pop("--strict", None)
        grouped, slots = given.pop("--group", None), given.pop("--slots", None)
        if not (program or grouped) or given.keys() - _PLANNER_FLAGS:
            return None
        options = {_PLANNER_FLAGS[name]: value for name, value in flags if name in given}
        groups = [value for name, value in flags if name == "--group"]
        request = with_groups(config.request(options), groups)
        count = None if slots is None else _count("--slots", slots)
        return cls(program, request, topology, bool(strict), count)

    @property
    def programs(self) -> list[Sequence[str]]:
        """That of each group, or else the only one."""
        return [group.program or self.program for group in self.request.groups] or [self.program]

    def program_of(self, rank: int) -> Sequence[str]:
        group = self.request.group_of(rank)
        return group.program if group and group.program else self.program or self.programs[0]

    @property
    def options(self) -> list[str]:
        """The flags that `parse` reads back as these arguments."""
        options = self.request.to_arguments()
        if self.topology:
            options.append(f"--topology={self.topology}")
        if self.strict:
            options.append("--strict")
        if self.slots:
            options.append(f"--slots={self.slots}")
        if load_config().placement:
            options.append("--no-defaults")  # the request has them already, or overrides them
        return options

    def node(self, environ: Mapping[str, str]) -> Node:
        return whole_node(self.topology or self.request.inherited_topology(environ))

    def files(self, environ: Mapping[str, str]) -> list[str]:
        """Those that the binding may be read from, whether or not they exist."""
        named = (self.topology, environ.get("MPIBIND_TOPOFILE"), environ.get("MPIBIND_RESTRICT"))
        return [*filter(None, named), *library_files(environ)]


def with_groups(request: Request, texts: Sequence[str] | None) -> Request:
    """`request` with a group for each value of --group: COUNT [OPTION]... [-- PROGRAM]."""
    groups = []
    for text in texts or ():
        try:
            group = _group(text)
            group.request_within(request)
        except RankpinError as error:
            raise RankpinError(f"--group {text!r}: {error}") from None
        groups.append(group)
    return replace(request, groups=tuple(groups))


def _group(text: str) -> Group:
    try:
        count, *words = shlex.split(text) or [""]
    except ValueError as error:
        raise RankpinError(str(error).lower()) from None
    flags, program = scan(words)
    for given, _ in flags:
        if given not in _PLANNER_FLAGS:
            raise RankpinError(unknown("option", given, _PLANNER_FLAGS))
    options = {_PLANNER_FLAGS[given]: value for given, value in flags}
    return Group(_count("its first word, the ranks on each node,", count), options, tuple(program))


def _count(what: str, text: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 0 < int(text) <= MAX_RANKS):
        raise RankpinError(f"{what} must be a whole number from 1 to {MAX_RANKS}, not {text!r}")
    return int(text)
