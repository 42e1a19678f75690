"""Mistakes in a script's #SBATCH lines."""

import re
from collections.abc import Iterator, Sequence

from rankpin.common.errors import RankpinError
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.syntax import data_spans
from rankpin.jobs.lint.prediction.header import DIRECTIVE, Header, settings_of
from rankpin.jobs.lint.rules.verdicts import Mistake, Unevaluated, Verdict

# The comments at the top of a second script in the same file.
_INNER_HEADER = re.compile(r"#!/.*+(?:\n[ \t]*+(?:#.*+)?$)*+", re.MULTILINE)
# A line that a workflow tool replaces, as in Jinja, str.format or envsubst.
_PLACEHOLDER = re.compile(r"(?m)\{[{%]|^[ \t]*(\{\w.*\}|\$\{?\w+\}?|[@%<_]+\w+[@%>_]+)[ \t]*$")


def check_header(header: Header, first_launch: int | None) -> Iterator[Verdict]:
    if header.heterogeneous is not None:
        yield Unevaluated(header.heterogeneous, "the later parts of a heterogeneous job")
    text, end = header.script, header.end
    inner = [range(*each.span()) for each in _INNER_HEADER.finditer(text, end)] + data_spans(text)
    quoted = {line.start() for s in inner for line in DIRECTIVE.finditer(text, s.start, s.stop)}
    late = [line for line in DIRECTIVE.finditer(text, end) if line.start() not in quoted]
    if not late:
        return
    meant = [line for line in late if first_launch is None or line.start() < first_launch]
    message = "sbatch ignores #SBATCH lines that follow the first command"
    mistake = Mistake("late-directive", late[0].start(), message, _moved_up(header, meant))
    if not meant:
        yield mistake.unless("these are notes")
    elif _PLACEHOLDER.search(text, end, late[0].start()):
        yield mistake.unless("this is a template")
    else:
        yield mistake


def _moved_up(header: Header, lines: Sequence[re.Match[str]]) -> list[Edit]:
    """None where that would override another directive, or make sbatch refuse the script."""
    values = {name: flag.value for name, flag in header.settings.items()}
    try:
        flags = [flag for line in lines for flag in settings_of(line)]
    except RankpinError:
        return []
    if any("$" in f.value or values.setdefault(f.name, f.value) != f.value for f in flags):
        return []
    moved = Edit(range(header.end, header.end), "".join(f"\n{line[0]}" for line in lines))
    return [moved, *(Edit(range(*line.span()), "") for line in lines)] if lines else []
