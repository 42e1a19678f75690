"""A shell's variables, whose values may be unknown in whole or in part."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rankpin.jobs.lint.bash.tree import Word

# Stands in a value for text that only running the script would give. No real value holds a NUL.
UNKNOWN = "\0"
_MAX_POSSIBLE = 16
MAX_LENGTH = 1 << 17  # Linux's limit on one argument; longer values become unknown


@dataclass(frozen=True)
class Variable:
    items: Mapping[int, str] = field(default_factory=dict)  # a scalar is item 0; unset has none
    exported: bool = False
    origin: Word | None = None  # the assignment, if the sources spell it out
    # Where branches left it unknown: the few values that it may have, an array's joined by spaces.
    possible: frozenset[str] | None = None


Changes = dict[str, Variable | None]


class Variables(dict[str, Variable]):
    """A name that is absent was never mentioned, so the job may have inherited any value."""

    _undo: dict[str, Variable | None] | None = None  # earlier values, within `trial`

    def __setitem__(self, name: str, variable: Variable) -> None:
        if self._undo is not None:
            self._undo.setdefault(name, self.get(name))
        super().__setitem__(name, variable)

    @contextlib.contextmanager
    def trial(self) -> Iterator[Changes]:
        """Undo all changes at the end, and leave them in the result. Costs only what changed."""
        outer, undo, changes = self._undo, Changes(), Changes()
        self._undo = undo
        try:
            yield changes
        finally:
            changes.update((name, self.get(name)) for name in undo)
            self._undo = None
            self.restore(undo)
            self._undo = outer

    def value(self, name: str) -> str | None:
        return self[name].items.get(0) if name in self else None

    def assign(self, name: str, value: str, index: int = 0, origin: Word | None = None) -> None:
        old = self.get(name, Variable())
        items = {**old.items, index: value if len(value) <= MAX_LENGTH else UNKNOWN}
        self[name] = Variable(items, old.exported, origin)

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

    def merge(self, outcomes: Sequence[Mapping[str, Variable | None]]) -> None:
        """Take the changes of several ways through the script, and keep what holds after all."""
        for name in {name for changes in outcomes for name in changes}:
            ends = [changes.get(name, self.get(name)) for changes in outcomes]
            first, *others = variables = [end or Variable() for end in ends]
            if all(other.items == first.items for other in others):
                self.restore({name: ends[0]})
                continue
            possible = frozenset().union(*map(_possible, variables))
            exported = any(variable.exported for variable in variables)
            known = possible if len(possible) <= _MAX_POSSIBLE else None
            self[name] = Variable({0: UNKNOWN}, exported, possible=known)


def _possible(variable: Variable) -> frozenset[str]:
    return variable.possible or frozenset({" ".join(variable.items.values())})
