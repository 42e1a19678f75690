"""Lists of CPUs, NUMA nodes or GPUs with an entry for each local rank, as launchers write them."""

import re
from collections.abc import Callable, Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import MAX_ID, parse_ids
from rankpin.mapper.request import MAX_RANKS

Ids = frozenset[int]
# The word that introduces a list, the reader of one entry, and what separates entries.
ListSyntax = tuple[str, Callable[[str], Ids | None], str]


def ids(text: str) -> Ids | None:
    try:
        return frozenset(parse_ids(text)) or None
    except RankpinError:
        return None


def mask(text: str) -> Ids | None:
    if len(text) > MAX_ID // 4 or not re.fullmatch(r"(0x)?[0-9a-f]+", text, re.IGNORECASE):
        return None
    return frozenset(bit for bit, on in enumerate(bin(int(text, 16))[:1:-1]) if on == "1") or None


def parse(value: str, syntaxes: Sequence[ListSyntax]) -> tuple[str, list[Ids] | None]:
    """The kind of list in a value such as `verbose,mask_cpu:f,f0`, and its entries if readable."""
    styles = {word: (read, separator) for word, read, separator in syntaxes}
    found = re.search(rf"\b({'|'.join(styles)})(_\w+)?[:=](.*)", value) if styles else None
    if not found:
        return "", None
    style, rest = found[1], re.sub(r",(v|q|verbose|quiet|prefer|sort)\b", "", found[3])
    read, separator = styles[style]
    entries: list[Ids] = []
    for item in rest.rstrip(separator).split(separator)[:MAX_RANKS]:
        entry, _, times = item.partition("*")
        if (members := read(entry)) is None or not re.fullmatch(r"[0-9]{0,4}", times):
            return style + (found[2] or ""), None
        entries += [members] * min(int(times or 1), MAX_RANKS - len(entries))
    return style + (found[2] or ""), entries or None


def single(text: str) -> Ids | None:
    return ids(text) if text.isdecimal() else None
