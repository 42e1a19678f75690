"""The commands of a script."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    text: str  # as written, quotes and all
    start: int  # its offset in the text that it was read from

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def span(self) -> range:
        return range(self.start, self.end)

    def placed(self, offset: int | None) -> Word | None:
        """Among the sources, given the offset there of the text that it was read from."""
        return None if offset is None else Word(self.text, offset + self.start)


@dataclass
class Redirect:
    operator: str
    target: Word
    document: str = ""  # follows on later lines, if the operator is <<


@dataclass(frozen=True)
class Simple:
    words: list[Word]
    redirects: list[Redirect]


@dataclass(frozen=True)
class Block:
    commands: list[Command]
    isolated: bool = False  # a subshell, whose variables are its own
    redirected: bool = False


@dataclass(frozen=True)
class Pipeline:
    commands: list[Command]


@dataclass(frozen=True)
class Not:
    command: Command


@dataclass(frozen=True)
class Chain:
    """`first && a || b`."""

    first: Command
    rest: list[tuple[str, Command]]


@dataclass(frozen=True)
class If:
    condition: Command
    then: Command
    otherwise: Command


@dataclass(frozen=True)
class For:
    name: str
    words: list[Word]
    body: Command


@dataclass(frozen=True)
class While:
    condition: Command
    body: Command
    step: Command


@dataclass(frozen=True)
class Case:
    subject: Word
    arms: list[tuple[list[Word], Command]]


@dataclass(frozen=True)
class Function:
    name: str
    body: Command


@dataclass(frozen=True)
class Arithmetic:
    expression: str


Command = Simple | Block | Pipeline | Not | Chain | If | For | While | Case | Function | Arithmetic
NOTHING = Block([])
