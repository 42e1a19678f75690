"""Lists of CPUs, NUMA nodes or GPUs with an entry for each local rank, as launchers write them."""

import re
from collections.abc import Callable

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import MAX_ID, parse_ids
from rankpin.mapper.request import MAX_RANKS

Ids = frozenset[int]


def ids(text: str) -> Ids | None:
    try:
        return frozenset(parse_ids(text)) or None
    except RankpinError:
        return None


def mask(text: str) -> Ids | None:
    if len(text) > MAX_ID // 4 or not re.fullmatch(r"(0x)?[0-9a-f]+", text, re.IGNORECASE):
        return None
    return frozenset(bit for bit, on in enumerate(bin(int(text, 16))[:1:-1]) if on == "1") or None


def per_rank(value: str) -> tuple[str, list[Ids] | None]:
    """The kind of list in a value such as `verbose,mask_cpu:f,f0`, and its entries if readable."""
    found = re.search(r"\b(map|mask|list|user)(_\w+)?[:=](.*)", value)
    if not found:
        return "", None
    style, rest = found[1], re.sub(r",(v|q|verbose|quiet|prefer|sort)\b", "", found[3])
    read, separator = _STYLES[style]
    entries: list[Ids] = []
    for item in rest.rstrip(separator).split(separator)[:MAX_RANKS]:
        entry, _, times = item.partition("*")
        if (members := read(entry)) is None or not re.fullmatch(r"[0-9]{0,4}", times):
            return style + (found[2] or ""), None
        entries += [members] * min(int(times or 1), MAX_RANKS - len(entries))
    return style + (found[2] or ""), entries or None


def _single(text: str) -> Ids | None:
    return ids(text) if text.isdecimal() else None


_STYLES: dict[str, tuple[Callable[[str], Ids | None], str]] = {
    "map": (_single, ","),
    "mask": (mask, ","),
    "list": (ids, ":"),  # PALS
    "user": (lambda text: ids(text.replace("+", ",")), ","),  # Hydra
}
