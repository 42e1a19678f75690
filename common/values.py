"""Counts, sizes, times and choices in a YAML file, in the spellings that people use."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from rankpin.common.errors import RankpinError
from rankpin.common.yamlfile import Value

MAX_COUNT = 10**7
MAX_SIZE = 1 << 44
MAX_SECONDS = 30 * 86400

_NUMBER = r"(\d[\d_]*\.?\d*|\.\d+)(e[+-]?\d+)?"
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_TIME_UNITS = {"": 1, "ms": 1e-3} | {
    name: seconds
    for seconds, names in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}

_Item = TypeVar("_Item")


def axis(value: Value, parse: Callable[[Value], _Item]) -> tuple[_Item, ...]:
    """The distinct values of a list. A single value is a list of one."""
    if not value.items():
        raise value.error("the list is empty; give at least one value")
    return tuple(dict.fromkeys(map(parse, value.items())))


def count(value: Value) -> int:
    if isinstance(value.content, str) and re.fullmatch(r"\d+(\s*[,\s]\s*\d+)+", value.content):
        raise value.error(f"write one number without separators, or a list: [{value.content}]")
    if (number := value.integer(minimum=1)) > MAX_COUNT:
        raise value.error(f"{value.content} is past the limit of {MAX_COUNT:,}")
    return number


def size(value: Value) -> int:
    """Bytes. K, M and G alone are powers of 1024, as in Slurm."""
    amount = scaled(value.text(), _SIZE_UNITS)
    if amount is None or not 1 <= amount <= MAX_SIZE:
        raise value.error(f"expected a size such as 8, 64KiB or 1GB, not {value.content!r}")
    return round(amount)


def duration(value: Value) -> float:
    """Seconds."""
    try:
        return parse_duration(value.text())
    except RankpinError as error:
        raise value.error(str(error)) from None


def parse_duration(text: str) -> float:
    text = text.strip()
    seconds = clock_seconds(text) if ":" in text else scaled(text, _TIME_UNITS)
    if not seconds or seconds > MAX_SECONDS:
        raise RankpinError(f"expected a time such as 90s, 5m or 1:30:00, not {text!r}")
    return seconds


def clock_seconds(text: str) -> float | None:
    """A time as Slurm reads it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if not (found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)):
        return None
    days, fields = found[1], found[2].split(":")
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(int(f) * u for f, u in zip(fields, units, strict=False))


def choice(*names: str, **aliases: str) -> Callable[[Value], str]:
    """A reader of one of `names`, in any case, with `_` for `-`, or under an alias."""

    def parse(value: Value) -> str:
        word = value.text().strip().lower()
        spellings = {name.replace("-", ""): name for name in names} | aliases
        return spellings.get(re.sub("[-_]", "", word)) or value.choice(names)

    return parse


def text(value: Value) -> str:
    if "\0" in value.text():
        raise value.error("text cannot hold a NUL character")
    return value.text()


def scaled(text: str, units: Mapping[str, float]) -> float | None:
    found = re.fullmatch(rf"({_NUMBER})\s*(?P<unit>[a-z]*)", text.strip().lower())
    if not found or found["unit"] not in units:
        return None
    return float(found[1].replace("_", "")) * units[found["unit"]]
