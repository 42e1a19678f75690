"""A shell's variables, whose values may be unknown in whole or in part."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rankpin.jobs.lint.bash.tree import Word

# Stands in a value for text that only running the script would give. No real value holds a NUL.
UNKNOWN = "\0"
MAX_LENGTH = 1 << 17  # Linux's limit on one argument; longer values become unknown


@dataclass(frozen=True)
class Variable:
    items: Mapping[int, str] = field(default_factory=dict)  # a scalar is item 0; unset has none
    exported: bool = False
    origin: Word | None = None  # the assignment, if the sources spell it out


class Variables(dict[str, Variable]):
    """A name that is absent was never mentioned, so the job may have inherited any value."""

    def value(self, name: str) -> str | None:
        return self[name].items.get(0) if name in self else None

    def assign(self, name: str, value: str, index: int = 0, origin: Word | None = None) -> None:
        old = self.get(name, Variable())
        items = {**old.items, index: value if len(value) <= MAX_LENGTH else UNKNOWN}
        self[name] = replace(old, items=items, origin=origin)

    def export(self, name: str, value: str | None = None, origin: Word | None = None) -> None:
        if value is not None:
            self.assign(name, value, origin=origin)
        self[name] = replace(self.get(name, Variable()), exported=True)

    def unset(self, name: str) -> None:
        self[name] = Variable()

    def restore(self, saved: Mapping[str, Variable | None]) -> None:
        for name, variable in saved.items():
            if variable:
                self[name] = variable
            else:
                self.pop(name, None)

    def for_child(self) -> Variables:
        """What a program inherits."""
        return Variables({n: v if v.exported else Variable() for n, v in self.items()})

    def merge(self, other: Variables) -> None:
        """Keep only what also holds in `other`, the outcome of another way through the script."""
        for name in self.keys() | other.keys():
            ours, theirs = self.get(name, Variable()), other.get(name, Variable())
            if ours.items != theirs.items:
                self[name] = Variable({0: UNKNOWN}, ours.exported or theirs.exported)
