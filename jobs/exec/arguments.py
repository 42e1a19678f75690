"""The arguments of `rankpin exec`, checked and with their values read, without Typer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from rankpin.jobs.config.settings import Config, load_config
from rankpin.jobs.exec.scan import scan
from rankpin.mapper.binding.decide import whole_node
from rankpin.mapper.node import Node
from rankpin.mapper.request import OPTIONS, Request, flag

_PLANNER_FLAGS = {flag(name): name for name in OPTIONS}
_PLANNER_FLAGS |= {option.short: name for name, option in OPTIONS.items() if option.short}


@dataclass(frozen=True)
class ExecArgs:
    program: Sequence[str]
    request: Request
    topology: str | None = None
    strict: bool = False

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Self | None:
        """None if there is no program or an unknown flag, for which Typer has the message."""
        return cls.from_flags(*scan(arguments))

    @classmethod
    def from_flags(
        cls, flags: Sequence[tuple[str, str]], program: Sequence[str], config: Config | None = None
    ) -> Self | None:
        given = dict(flags)
        no_defaults = given.pop("--no-defaults", None)
        defaults = config.placement if config and not no_defaults else {}
        topology, strict = given.pop("--topology", None), given.pop("--strict", None)
        if not program or given.keys() - _PLANNER_FLAGS or strict not in (None, "yes"):
            return None
        options = {_PLANNER_FLAGS[name]: value for name, value in flags if name in given}
        return cls(program, Request.from_options(defaults | options), topology, bool(strict))

    @property
    def options(self) -> list[str]:
        """The flags that `parse` reads back as these arguments."""
        options = self.request.to_arguments()
        if self.topology:
            options.append(f"--topology={self.topology}")
        if self.strict:
            options.append("--strict")
        if load_config().placement:
            options.append("--no-defaults")  # the request has them already, or overrides them
        return options

    def node(self, environ: Mapping[str, str]) -> Node:
        return whole_node(self.topology or self.request.inherited_topology(environ))

    def files(self, environ: Mapping[str, str]) -> list[str]:
        """Those that the plan may be read from."""
        named = (self.topology, environ.get("MPIBIND_TOPOFILE"), environ.get("MPIBIND_RESTRICT"))
        return [name for name in named if name and os.path.exists(name)]
