"""YAML in which every value knows its line, and stays text until its reader asks for a type.

YAML's own typing would turn `1:30:00` into 5400, `off` into False and `0x0` into 0.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # after aliases are expanded

# Text copied from a web page has no-break spaces where YAML needs plain ones: at the ends of a
# line and beside its punctuation. Those within a value are the user's.
_SEPARATING_SPACE = re.compile(
    r"^[ \xa0-]++|[:,\[{][ \xa0]++|(?<![ \xa0])[ \xa0]++(?=[#,\]}]|$)", re.MULTILINE
)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULL = "tag:yaml.org,2002:null"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class Value:
    """Text, a list or a mapping. An empty value is empty text."""

    content: str | list[Value] | dict[str, Value]
    source: str
    line: int
    key: str = ""
    is_null: bool = False  # written as nothing, `null` or `~`, without quotes
    comment: str = ""  # that stands where an empty value's text would

    @property
    def is_empty(self) -> bool:
        return self.is_null or not self.content

    def error(self, problem: str) -> RankpinError:
        subject = f"{self.key}: " if self.key else ""
        place = f"{self.source}, line {self.line}" if self.line else self.source  # or else a flag
        return RankpinError(f"{place}: {subject}{problem}")

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self.error("expected a single value")
        return self.content

    def number(self) -> float:
        try:
            number = float(self.text())
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self.error(f"expected a number, not {self.content!r}")
        return number

    def integer(self, minimum: int = 0) -> int:
        number = self.number()
        if not number.is_integer() or number < minimum:
            raise self.error(f"expected a whole number from {minimum} up, not {self.content!r}")
        return int(number)

    def boolean(self) -> bool:
        return _BOOLEANS[self.choice(_BOOLEANS)]

    def choice(self, options: Collection[str]) -> str:
        """One of the lower-case `options`, however it was capitalised."""
        word = self.text().strip().lower()
        if word not in options:
            raise self.error(unknown("value", self.text(), options))
        return word

    def items(self) -> list[Value]:
        """The items of a list. Anything else is a list of one."""
        return self.content if isinstance(self.content, list) else [self]

    def mapping(
        self, keys: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, Value]:
        """The entries of a mapping, whose keys must be among `keys` if those are given."""
        if not isinstance(self.content, dict):
            raise self.error("expected entries of the form `key: value`")
        for key, value in self.content.items():
            if keys is not None and key not in keys:
                raise Value("", self.source, value.line).error(unknown("key", key, keys))
        for key in required:
            if key not in self.content:
                raise self.error(f"the key {key!r} is missing")
        return self.content

    def options(self, keys: Collection[str]) -> dict[str, Value]:
        """As `mapping`, where a key may also be spelt as its flag: `--gpu-local` is `gpu_local`."""
        entries: dict[str, Value] = {}
        for spelling, value in self.mapping().items():
            key = spelling.lstrip("-").replace("-", "_")
            if key in entries:
                raise value.error(f"repeats line {entries[key].line}; keep one of the two")
            entries[key] = value
        return Value(entries, self.source, self.line, self.key).mapping(keys)


def load(path: Path, *, allow_empty: bool = False) -> Value:
    return parse(read_text(path, MAX_BYTES), str(path), allow_empty=allow_empty)


def parse(text: str, source: str, *, allow_empty: bool = False) -> Value:
    text = _SEPARATING_SPACE.sub(lambda space: space[0].replace("\xa0", " "), text)
    try:
        _refuse_deep_nesting(text, source)
        nodes = yaml.compose_all(text, Loader=_Loader)
        documents = [node for node in nodes if node.value != ""]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        tabbed = any("\t" in row for row in text.split("\n")[line : line + 1])
        hint = "; indent with spaces, not tabs" if tabbed else ""
        raise Value("", source, line + 1).error(f"not YAML: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise RankpinError(f"{source} is not a YAML text file") from error
    if allow_empty and not documents:
        return Value("", source, 1, is_null=True)
    if len(documents) != 1:
        raise RankpinError(f"{source} must hold one YAML document, but has {len(documents)}")
    return _Converter(source, text.split("\n")).convert(
        documents[0], documents[0].start_mark.line + 1
    )


def _refuse_deep_nesting(text: str, source: str) -> None:
    """Composing recurses, and libyaml's composer would overflow the C stack."""
    depth = 0
    for event in yaml.parse(text, Loader=_Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise RankpinError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels")


@dataclass
class _Converter:
    source: str
    lines: list[str]
    converted: int = 0

    def convert(self, node: yaml.Node, line: int, key: str = "", depth: int = 0) -> Value:
        self.converted += 1
        if self.converted > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values and {MAX_DEPTH} levels"
            raise RankpinError(f"{self.source} expands past the limits of {limits}")
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(i, i.start_mark.line + 1, key, depth + 1) for i in node.value]
            if node.flow_style:
                self._refuse_digit_groups(node.value, key)
            return Value(items, self.source, line, key)
        if isinstance(node, yaml.MappingNode):
            return Value(self._entries(node, depth + 1), self.source, line, key)
        is_null = node.tag == _NULL
        comment = self._comment_after(node) if is_null and not node.value else ""
        return Value(node.value, self.source, line, key, is_null, comment)

    def _text_after(self, node: yaml.Node, characters: int = 200) -> str:
        line, column = node.end_mark.line, node.end_mark.column
        return "".join(row[column : column + characters] for row in self.lines[line : line + 1])

    def _comment_after(self, node: yaml.Node) -> str:
        below = self.lines[node.end_mark.line + 1 : node.end_mark.line + 2]
        text = self._text_after(node).strip() or "".join(row[:200] for row in below).strip()
        return text if text.startswith("#") else ""

    def _refuse_digit_groups(self, items: list[yaml.Node], key: str) -> None:
        """`[1,000]` is two values to YAML. `[64,128]` is two to its writer as well."""
        pairs = list(itertools.pairwise(items))
        tight = [self._text_after(item, 2)[1:].isdigit() for item, _ in pairs]
        group = r"0\d\d" if all(tight) else r"0\d\d|\d00"
        for (first, second), joined in zip(pairs, tight, strict=True):
            if joined and re.fullmatch(
                rf"[1-9]\d{{0,2}},({group})(\D.*)?", typed := f"{first.value},{second.value}"
            ):
                raise Value("", self.source, first.start_mark.line + 1, key).error(
                    f"YAML reads {typed} as two values; drop the comma, or put a space after it"
                )

    def _refuse_split_value(self, node: yaml.MappingNode) -> None:
        """`{UCX_TLS: rc,sm}` is to YAML the value `rc` and a key `sm`."""
        for (owner, before), (key, value) in itertools.pairwise(node.value):
            has_colon = self._text_after(key).lstrip().startswith(":")
            if (
                value.value == ""
                and not has_colon
                and isinstance(before.value, str)
                and before.value
            ):
                raise Value("", self.source, key.start_mark.line + 1, str(owner.value)).error(
                    f"within {{ }} a comma ends the value, which leaves {key.value!r} over;"
                    " put the value in quotes, or a list in [ ]"
                )

    def _entries(self, node: yaml.MappingNode, depth: int) -> dict[str, Value]:
        entries: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        if node.flow_style:
            self._refuse_split_value(node)
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            key = self.convert(key_node, line, depth=depth).text()
            value = self.convert(value_node, line, key, depth)
            if key == "<<":
                for base in value.items():
                    merged = base.mapping() | merged
            elif key in entries:
                raise value.error(f"repeats line {entries[key].line}; keep one of the two")
            else:
                entries[key] = value
        return merged | entries
