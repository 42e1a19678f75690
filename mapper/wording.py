"""Phrases that notes, errors, tables and pictures share."""

from collections.abc import Iterable

from rankpin.mapper.idlist import format_ids


def counted(count: int, noun: str) -> str:
    """As in `1 core` and `8 cores`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(noun: str, ids: Iterable[int]) -> str:
    """As in `GPU 3` and `GPUs 0-3`."""
    distinct = set(ids)
    return f"{noun}{'s' * (len(distinct) > 1)} {format_ids(distinct)}" if distinct else f"no {noun}"


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.{0 if size >= 10 << 30 else 1}f} GiB"
