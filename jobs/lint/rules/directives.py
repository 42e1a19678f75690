"""Mistakes in a script's #SBATCH lines."""

import re
from collections.abc import Iterator

from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.prediction.header import DIRECTIVE, Header
from rankpin.jobs.lint.rules.verdicts import Mistake, Unevaluated, Verdict

# The comments at the top of another script, which this one writes or submits.
_INNER_HEADER = re.compile(r"(?:#!/|<<).*+(?:\n[ \t]*+(?:#.*+)?$)*+", re.MULTILINE)


def check_header(header: Header) -> Iterator[Verdict]:
    if header.heterogeneous is not None:
        yield Unevaluated(header.heterogeneous, "the later parts of a heterogeneous job")
    text, end = header.script, header.end
    headers = _INNER_HEADER.finditer(text, end)
    inner = {line.start() for each in headers for line in DIRECTIVE.finditer(text, *each.span())}
    if late := [line for line in DIRECTIVE.finditer(text, end) if line.start() not in inner]:
        moved = "".join(f"\n{line[0]}" for line in late)
        edits = [Edit(range(end, end), moved), *(Edit(range(*line.span()), "") for line in late)]
        message = "sbatch ignores #SBATCH lines that follow the first command"
        yield Mistake("late-directive", late[0].start(), message, edits)
