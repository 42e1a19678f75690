"""Reading another program's options, as that program would."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ParsedOption:
    name: str  # the long name, without dashes
    value: str  # empty for a switch
    words: range  # where it stands among the arguments


@dataclass(frozen=True)
class Grammar:
    """Options that take a value unless they are listed here as switches, or the other way round."""

    aliases: Mapping[str, str]  # as written, without dashes -> long name
    switches: frozenset[str] = frozenset()  # these take a value only after `=`
    values: Mapping[str, int] = field(default_factory=dict)  # if given, all others are switches
    getopt: bool = True  # -c4 and -lK; otherwise one dash is as good as two

    def parse(self, arguments: Sequence[str]) -> tuple[list[ParsedOption], int]:
        """The options that `arguments` begin with, and the index of the first word after them."""
        options: list[ParsedOption] = []
        start = 0
        while start < len(arguments) and arguments[start].startswith("-"):
            if arguments[start] == "--":
                return options, start + 1
            *switches, (name, value) = self._split(arguments[start])
            end = start + 1 + (self._arity(name) if value is None else 0)
            following = " ".join(arguments[start + 1 : end])
            if name == "env" and value is None and "=" not in following:  # Hydra: -genv NAME VALUE
                following, end = "=".join(arguments[start + 1 : end + 1]), end + 1
            words = range(start, min(end, len(arguments)))
            options += [ParsedOption(switch, "", words) for switch, _ in switches]
            options.append(ParsedOption(name, value or following, words))
            start = words.stop
        return options, start

    def _split(self, word: str) -> list[tuple[str, str | None]]:
        if word.startswith("--") or not self.getopt or len(word) == 1:
            name, joined, value = word.lstrip("-").partition("=")
            return [(self._long_name(name), value if joined else None)]
        name, rest = self.aliases.get(word[1], word[1]), word[2:]
        if rest[:1].isalpha() and not self._arity(name):
            return [(name, None), *self._split(f"-{rest}"[:64])]
        return [(name, rest or None)]

    def _long_name(self, written: str) -> str:
        known = {*self.aliases.values(), *self.switches, *self.values}
        if written in self.aliases or written in known or not self.getopt:
            return self.aliases.get(written, written)
        longer = [name for name in known if name.startswith(written)]
        return longer[0] if len(longer) == 1 and len(written) > 5 else written

    def _arity(self, name: str) -> int:
        return self.values.get(name, 0) if self.values else int(name not in self.switches)


def count(text: str | None) -> int | None:
    return int(text) or None if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())
