"""Phrases that notes, errors, tables and pictures share."""

import re
from collections.abc import Iterable

from rankpin.mapper.idlist import format_ids
from rankpin.mapper.node import Numa

_KINDS = {"dram": "DRAM", "hbm": "HBM", "gpu": "GPU memory", "expansion": "expansion memory"}
_KINDS["none"] = "no memory"


def counted(count: int, noun: str) -> str:
    """As in `1 core` and `8 cores`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(noun: str, ids: Iterable[int]) -> str:
    """As in `GPU 3` and `GPUs 0-3`."""
    distinct = set(ids)
    return f"{noun}{'s' * (len(distinct) > 1)} {format_ids(distinct)}" if distinct else f"no {noun}"


def folded(ids: Iterable[int], width: int) -> str:
    """A list for a table's cell, in lines that end at a comma and never inside a number."""
    return "\n".join(re.findall(rf".{{1,{width - 1}}}(?:,|$)", format_ids(ids)))


def memory_words(numa: Numa) -> str:
    """As in `125 GiB DRAM`."""
    size = f"{numa.size / 2**30:.{0 if numa.size >= 10 << 30 else 1}f} GiB " if numa.size else ""
    return size + _KINDS[numa.kind]
