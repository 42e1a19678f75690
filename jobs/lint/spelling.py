"""Where a script spells something out, and how a correction can give each rank its own value."""

import re
from collections.abc import Iterator, Mapping, Sequence

from rankpin.common.grouping import grouped
from rankpin.jobs.lint.bash.interpreter import Argument
from rankpin.jobs.lint.bash.variables import Variables
from rankpin.jobs.lint.findings import Edit


def span_of(arguments: Sequence[Argument], variables: Variables) -> range | None:
    """Where these consecutive arguments stand: in the command, or in one variable's assignment."""
    first, last = arguments[0], arguments[-1]
    if first.word and last.word and first.alone and last.alone:
        return range(first.word.start, last.word.end) or None
    words = r"\s+".join(re.escape(argument.text) for argument in arguments)
    pattern = re.compile(rf"""(?<=[\s"'(]){words}(?=[\s"')])""")
    spans = [
        range(origin.start + found.start(), origin.start + found.end())
        for origin in filter(None, (variable.origin for variable in variables.values()))
        for found in pattern.finditer(origin.text)
    ]
    return spans[0] if len(spans) == 1 else None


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
