"""Numbers and users' text, as people read them."""

import math
import re
from collections.abc import Iterable, Sequence

from rankpin.common.idlist import format_ids

_PREFIXES = dict(zip(range(-3, 7), ["n", "µ", "m", "", *"kMGTPE"], strict=True))
_PREFIXED_UNITS = {"s": range(-3, 1), "flop/s": range(7), "B/s": range(7), "launch/s": range(7)}


def number(value: float) -> str:
    """Three significant digits, with an exponent only for the very large and small."""
    if not 1e-3 <= abs(value) < 1e7:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 2 - _magnitude(value))}f}"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(float(f"{value:.3g}"))))


def prefixed(value: float, unit: str) -> tuple[float, str]:
    """A divisor and a unit that suit `value`. A user's own unit stays as it was written."""
    if unit not in _PREFIXED_UNITS or not value:
        return 1, printable(unit)
    powers = _PREFIXED_UNITS[unit]
    power = min(max(_magnitude(value) // 3, powers[0]), powers[-1])
    return 1000.0**power, _PREFIXES[power] + unit


def quantity(value: float, unit: str) -> str:
    divisor, unit = prefixed(value, unit)
    return f"{number(value / divisor)} {unit}".rstrip()


def byte_size(size: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size and size % 1024**power == 0:
            return f"{size // 1024**power} {unit}"
    return f"{size:,} B"


def percent(share: float) -> str:
    return f"{share:.1%}" if abs(share) < 0.9995 else f"{share:,.0%}"


def change(ratio: float) -> str:
    return ("−" if ratio < 1 else "+") + percent(abs(ratio - 1))


def counted(count: int, noun: str, plural: str = "") -> str:
    """As in `1 core` and `1,024 cores`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def numbered(noun: str, ids: Iterable[int]) -> str:
    """As in `GPU 3`, `GPUs 0-3` and `no GPU`."""
    distinct = set(ids)
    if not distinct:
        return f"no {noun}"
    return f"{noun if len(distinct) == 1 else noun + 's'} {format_ids(distinct)}"


def folded(ids: Iterable[int], width: int) -> str:
    """A list for a table's cell, in lines that end at a comma and never inside a number."""
    return "\n".join(re.findall(rf".{{1,{width - 1}}}(?:,|$)", format_ids(ids)))


def listed(names: Sequence[str], most: int = 4) -> str:
    """As in `a, b and c`, or `a, b, c and 3 more`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def printable(text: str) -> str:
    """With control characters spelt out, so that they cannot drive a terminal or break a page."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(text: str, width: int) -> str:
    """Cut in the middle, since what tells two labels apart is often at the end."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"
