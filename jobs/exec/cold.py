"""What `rankpin exec` does when its binding is not cached: parse, without Typer, and plan."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.allocation import Allocation
from rankpin.mapper.binding.apply import Binding
from rankpin.mapper.binding.assignment import assignment
from rankpin.mapper.binding.decide import decide, whole_node
from rankpin.mapper.binding.local_rank import LocalRank
from rankpin.mapper.binding.program import links_openmp
from rankpin.mapper.node import Node
from rankpin.mapper.request import OPTIONS, Request, flag, parse_arguments

_TAKES_A_VALUE = {"--topology": True, "--strict": False} | {
    spelling: bool(option.metavar)
    for name, option in OPTIONS.items()
    for spelling in filter(None, (flag(name), option.short))
}


@dataclass(frozen=True)
class Call:
    options: list[str]
    program: list[str]
    request: Request
    topology: str | None
    strict: bool

    @classmethod
    def of(cls, program: list[str], request: Request, topology: str | None, strict: bool) -> Self:
        """With the options that `parse` reads back as these."""
        node = [f"--topology={topology}"] if topology else []
        options = [*request.to_arguments(), *node, *["--strict"] * strict]
        return cls(options, program, request, topology, strict)

    def node(self, environ: Mapping[str, str]) -> Node:
        mpibinds = environ.get("MPIBIND_TOPOFILE") if self.request.policy == "mpibind" else None
        return whole_node(self.topology or mpibinds)

    def request_for(self, executable: str) -> Request:
        """Unless the user has said, threads are pinned only if `executable` links OpenMP."""
        pinned = self.request.pin_threads == "auto" and links_openmp(executable)
        return replace(self.request, pin_threads="yes") if pinned else self.request

    def files(self, environ: Mapping[str, str]) -> list[str]:
        """Those that the plan may be read from."""
        named = (self.topology, environ.get("MPIBIND_TOPOFILE"), environ.get("MPIBIND_RESTRICT"))
        return [name for name in named if name and os.path.exists(name)]


def parse(arguments: list[str]) -> Call | None:
    """None if there is no program or an unknown flag, for which Typer has the words."""
    end = 0
    while end < len(arguments) and arguments[end].startswith("-") and arguments[end] != "--":
        word = arguments[end]
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if name not in _TAKES_A_VALUE or (word != name and not _TAKES_A_VALUE[name]):
            return None
        end += 2 if word == name and _TAKES_A_VALUE[name] else 1
    program = arguments[end + (arguments[end : end + 1] == ["--"]) :]
    if not program:
        return None
    request, others = parse_arguments(arguments[:end])
    topology, words = None, iter(others)
    for word in words:
        if word.startswith("--topology"):
            topology = word.partition("=")[2] if "=" in word else next(words)
    return Call(arguments[:end], program, request, topology, "--strict" in others)


def code() -> list[str]:
    """The folders of the code that planned, whose times change with any upgrade or checkout."""
    packages = [module for name, module in sys.modules.items() if name.startswith("rankpin.")]
    return [folder for package in packages for folder in vars(package).get("__path__", ())]


def plan_binding(
    call: Call, path: str, local: LocalRank, allocation: Allocation, environ: dict[str, str]
) -> Binding:
    if local.size > 1 and (earlier := assignment(environ)) and earlier.is_for(local):
        raise RankpinError("this rank was already bound by rankpin; drop the second `rankpin exec`")
    request = call.request_for(path)
    return decide(call.node(environ), request, local, allocation, environ, strict=call.strict)
