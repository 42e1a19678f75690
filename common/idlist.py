"""Lists of CPU, NUMA node or GPU numbers, written as the kernel writes them: `0-3,8`."""

import re
from collections.abc import Iterable

from rankpin.common.errors import RankpinError

MAX_ID = 65_535

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


def parse_ids(text: str) -> tuple[int, ...]:
    """The numbers in `text`, ascending. As with taskset, `0-6:2` is every second one."""
    tidy = re.sub(r" ?[-–] ?", "-", " ".join(text.replace(",", " ").split()))
    ids: list[int] = []
    for item in set(tidy.split()):
        match = _RANGE.fullmatch(item)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise RankpinError(f"expected a list such as 0-3,8, not {text[:60]!r}")
        last = int(match[2] or match[1])
        if last > MAX_ID:
            raise RankpinError(f"{last} is past the limit of {MAX_ID}")
        ids += range(int(match[1]), last + 1, int(match[3] or 1))
        if len(ids) > 16 * MAX_ID:
            raise RankpinError("the list repeats itself too often; give each number once")
    return tuple(sorted(set(ids)))


def format_ids(ids: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(set(ids)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in runs)
