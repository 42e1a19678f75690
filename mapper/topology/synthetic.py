"""hwloc's synthetic strings, such as `package:2 numa:2 l3:2 core:8 pu:2`. Needs no hwloc."""

import math
import re
from dataclasses import dataclass

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.idlist import MAX_ID
from rankpin.mapper.node import MAX_CPUS, MAX_NUMA_NODES
from rankpin.mapper.topology.survey import FoundCore, FoundMemory, Survey

_MAX_LEVELS = 64
_MAX_LOOPS = 8
_MAX_LENGTH = 256_000  # room to list every CPU
_ITEM = re.compile(
    r"\s*(?:\[(?P<attached>\w+)(?:\((?P<its>[^()]*)\))?\]"
    r"|(?:(?P<kind>[a-z]\w*):)?(?P<count>\d{1,9})(?!\d)(?:\((?P<attributes>[^()]*)\))?)",
    re.ASCII,
)
_START = re.compile(r"\s*+(\([^()]*+\)\s*+)?(\[n[uo]|[a-z]\w*+:\d|\d++ [\d ]++$)", re.IGNORECASE)
_CACHE = re.compile(r"(l[1-5])([diu]?)(?:cache)?")
_NAMES = {
    "package": "package",
    "socket": "package",
    "numanode": "numa",
    "node": "numa",
    **{name: name for name in ("die", "group", "tile", "module", "core", "pu", "machine")},
}
# With bare numbers, hwloc names the levels itself: these come in as there are more of them.
_BY_IMPORTANCE = ("pu", "numa", "package", "core", "l2", "l1", "l3", "l1i")
_TOP_DOWN = ("package", "numa", "l3", "l2", "l1", "l1i", "core", "pu")
_UNITS = {"": 1} | {
    f"{prefix}{suffix}": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("b", 1000), ("ib", 1024))
}


@dataclass
class _Level:
    kind: str
    width: int  # its objects in the whole node
    attributes: dict[str, str]


def is_synthetic(text: str) -> bool:
    return bool(_START.match(text)) and "\n" not in text.strip()


def read_synthetic(text: str) -> Survey:
    if len(text) > _MAX_LENGTH:
        raise RankpinError(f"it is longer than the limit of {_MAX_LENGTH:,} characters")
    levels = _levels(text.strip().lower())
    total = levels[-1].width
    cpus = _indexes(levels[-1], levels)
    span = {level.kind: total // level.width for level in levels}

    def enclosing(kind: str, position: int) -> int | None:
        return position // span[kind] if kind in span else None

    threads = span.get("core", 1)
    cores = [
        FoundCore(
            cpus[first : first + threads],
            enclosing("package", first) or 0,
            enclosing("l3", first),
            enclosing("l2", first),
        )
        for first in range(0, total, threads)
    ]
    return Survey(cores=cores, memories=_memories(levels, cpus))


def _levels(text: str) -> list[_Level]:
    levels: list[_Level] = []
    position = text.find(")") + 1 if text.startswith("(") else 0
    width = 1
    while position < len(text):
        item = _ITEM.match(text, position)
        if not item:
            raise RankpinError(f"expected TYPE:COUNT at {text[position:].strip()[:30]!r}")
        width *= int(item["count"] or 1)
        if not 0 < width <= MAX_CPUS or len(levels) == _MAX_LEVELS:
            raise RankpinError(f"the limits are 1 to {MAX_CPUS} CPUs and {_MAX_LEVELS} levels")
        words = (item["attributes"] or item["its"] or "").split()
        attributes = {key: value for key, _, value in (word.partition("=") for word in words)}
        levels.append(_Level(_kind(item["attached"] or item["kind"] or ""), width, attributes))
        position = item.end()
    bare = [level for level in levels if not level.kind]
    if bare and all(level.kind in ("", "numa", "pu") for level in levels):
        given = {level.kind for level in levels}
        names = [name for name in _BY_IMPORTANCE if name not in given][: len(bare)]
        for level, name in zip(bare[::-1], sorted(names, key=_TOP_DOWN.index)[::-1], strict=False):
            level.kind = name
    elif bare and bare[-1] is levels[-1]:
        bare[-1].kind = "pu"
    if not levels or levels[-1].kind != "pu":
        raise RankpinError("it must end with the hardware threads of a core, as in `core:8 pu:2`")
    return levels


def _kind(name: str) -> str:
    if cache := _CACHE.fullmatch(name):
        return f"{cache[1]}i" if cache[2] == "i" else cache[1]
    word = name.rstrip("0123456789")
    kinds = [kind for full, kind in _NAMES.items() if len(word) > 1 and full.startswith(word)]
    if name and not kinds:
        raise RankpinError(unknown("type", name, [*dict.fromkeys(_NAMES.values()), "l3", "l2"]))
    return kinds[0] if name else ""


def _indexes(level: _Level, levels: list[_Level]) -> list[int]:
    """OS numbers in tree order, from a list, from `STEP*COUNT` loops, or from names of levels."""
    text, total = level.attributes.get("indexes", ""), level.width
    indexes = list(range(total))
    if re.fullmatch(r"\d{1,9}(,\d{1,9})*", text):
        indexes = [int(word) for word in text.split(",")]
    elif text:
        if text.count(":") >= _MAX_LOOPS:
            raise RankpinError(f"indexes= has more loops than the limit of {_MAX_LOOPS}")
        loops = [_loop(word, text, total, levels) for word in text.split(":")]
        if (covered := math.prod(count for _, count in loops)) < total:
            loops.append((1, total // covered))
        indexes, weight = [0] * total, 1
        for step, count in loops:
            indexes = [number + (i // step % count) * weight for i, number in enumerate(indexes)]
            weight *= count
    if len(indexes) != total or len(set(indexes)) != total or max(indexes) > MAX_ID:
        raise RankpinError(f"indexes= must give {total} different numbers up to {MAX_ID}")
    return indexes


def _loop(word: str, loops: str, total: int, levels: list[_Level]) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d{0,8})\*([1-9]\d{0,8})", word):
        return int(match[1]), int(match[2])
    widths = {level.kind: level.width for level in levels if level.width <= total}
    named = [_kind(name) for name in loops.split(":") if "*" not in name]
    if _kind(word) not in widths:
        raise RankpinError(f"indexes= names {word!r}, which is not a level above it")
    width = widths[_kind(word)]
    outer = max((widths[k] for k in named if widths.get(k, width) < width), default=1)
    return total // width, width // outer


def _memories(levels: list[_Level], cpus: list[int]) -> list[FoundMemory]:
    tiers = [level for level in levels if level.kind == "numa"]
    count = sum(tier.width for tier in tiers)
    if count > MAX_NUMA_NODES:
        raise RankpinError(f"it has more NUMA nodes than the limit of {MAX_NUMA_NODES}")
    # hwloc numbers an object's memories after those of everything inside it.
    spans = sorted(
        (first + span, span, order, _size(tier.attributes.get("memory", "1gib")))
        for order, tier in enumerate(tiers)
        for span in [len(cpus) // tier.width]
        for first in range(0, len(cpus), span)
    )
    attributes = {key: value for tier in tiers for key, value in tier.attributes.items()}
    indexes = _indexes(_Level("numa", count, attributes), levels) if tiers else []
    return [
        FoundMemory(index, frozenset(cpus[end - span : end]), size)
        for index, (end, span, _, size) in zip(indexes, spans, strict=True)
    ]


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,18})([a-z]*)", text)
    if not match or match[2] not in _UNITS:
        raise RankpinError(f"expected a size such as 64GB, not {text[:30]!r}")
    return int(match[1]) * int(_UNITS[match[2]])
