"""How a correction to a wrapper gives each rank its own value."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rankpin.common.grouping import grouped
from rankpin.jobs.lint.bash.sources import Edit


def for_each_rank(
    places: Sequence[tuple[range, str]], values: Sequence[str], local_rank: str
) -> Iterator[Edit]:
    """In a wrapper: have each rank's place read as its prefix, then its value."""
    for (span, prefix), ranks in grouped(range(len(places)), places.__getitem__).items():
        yield Edit(span, prefix + by_rank(values, ranks, local_rank))


def by_rank(values: Sequence[str], ranks: Sequence[int], local_rank: str) -> str:
    """A word that expands to `values[rank]` in each of `ranks`, in any POSIX shell."""
    number, kinds = re.sub(r"^\$(?=\w)", "", local_rank), len(set(values))
    forms: Mapping[str, Sequence[object]] = {
        values[ranks[0]]: [values[ranks[0]]] * len(values),
        local_rank: range(len(values)),
        f"$(({number} % {kinds}))": [rank % kinds for rank in range(len(values))],
        f"$(({len(values) - 1} - {number}))": range(len(values))[::-1],
    }
    for word, results in forms.items():
        if all(str(results[rank]) == values[rank] for rank in ranks):
            return word
    return f"$(set -- {' '.join(values)}; shift {local_rank}; echo $1)"
