"""Slurm's host lists, such as `gpu[001-064,070],login1`, without asking Slurm."""

import itertools
import math
import re
from collections.abc import Iterable

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import format_ids

MAX_HOSTS = 100_000

_ITEM = r"(?:[\w.-]|\[[^\]]*\])+"
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)


def parse_hosts(text: str) -> list[str]:
    """The distinct hosts, in the order given."""
    items = re.findall(_ITEM, text, re.ASCII)
    if not items or re.sub(_ITEM, "", text, flags=re.ASCII).replace(",", "").strip():
        raise _refusal(text)
    hosts: list[str] = []
    for item in items:
        parts = re.split(r"\[(.*?)\]", item, flags=re.DOTALL)
        choices = [_numbers(part) if i % 2 else [part] for i, part in enumerate(parts)]
        _require_few(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, itertools.product(*choices))
    if not all(host[0].isalnum() for host in hosts):
        raise _refusal(text)
    return list(dict.fromkeys(hosts))


def format_hosts(hosts: Iterable[str]) -> str:
    numbered = [re.fullmatch(r"(.*?)([0-9]{0,9})", host, re.DOTALL) for host in sorted(set(hosts))]
    parts = [(found[1], found[2]) for found in numbered if found]
    padded = {(stem, len(digits)) for stem, digits in parts if digits.startswith("0")}
    series: dict[tuple[str, int], list[int]] = {}
    for stem, digits in parts:
        if digits:
            width = len(digits) if (stem, len(digits)) in padded else 1
            series.setdefault((stem, width), []).append(int(digits))
    words = [stem for stem, digits in parts if not digits]
    for (stem, width), numbers in series.items():
        listed = _zero_padded(format_ids(numbers), width)
        words.append(f"{stem}[{listed}]" if len(numbers) > 1 else stem + listed)
    return ",".join(sorted(words))


def _zero_padded(ids: str, width: int) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(width), ids)


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for item in ranges.split(","):
        found = _RANGE.fullmatch(re.sub(r"\s", "", item).replace("–", "-"))
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise _refusal(f"[{ranges}]")
        span = range(int(found[1]), int(found[2] or found[1]) + 1)
        _require_few(len(numbers) + len(span))
        numbers += (str(number).zfill(len(found[1])) for number in span)
    return numbers


def _require_few(count: int) -> None:
    if count > MAX_HOSTS:
        raise RankpinError(f"the host list is past the limit of {MAX_HOSTS:,} hosts")


def _refusal(text: str) -> RankpinError:
    return RankpinError(f"expected a host list such as gpu[001-064],gpu070, not {text[:60]!r}")
