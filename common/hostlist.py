"""Host names, folded as Slurm folds them: `n[01-04,09],login`."""

import re
from collections.abc import Iterable

from rankpin.common.idlist import format_ids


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
