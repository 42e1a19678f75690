"""What lint reports: mistakes with their corrections, and what it could not evaluate."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from rankpin.common import formats
from rankpin.common.formats import Json
from rankpin.jobs.lint.bash.sources import Edit, Sources, line_at
from rankpin.jobs.lint.rules.verdicts import Unevaluated, Verdict


@dataclass(frozen=True)
class Correction:
    file: str | None  # a wrapper or a sourced file; None for the script itself
    line: int
    old: str  # whole lines, from `line` on
    new: str  # empty to delete them


@dataclass(frozen=True)
class Diagnostic:
    line: int
    rule: str
    message: str
    corrections: tuple[Correction, ...]


@dataclass(frozen=True)
class LintResult:
    launches: int
    findings: tuple[Diagnostic, ...]
    unevaluated: tuple[tuple[int, str], ...]  # line, and what

    def to_json(self) -> Json:
        unevaluated = [{"line": line, "message": text} for line, text in self.unevaluated]
        return formats.OUTPUT.stamp(asdict(self) | {"unevaluated": unevaluated})


def collect(sources: Sources, launches: int, results: Iterable[Verdict]) -> LintResult:
    """In order of lines. A mistake that a loop repeats is reported once."""
    findings: dict[tuple[int, str], Diagnostic] = {}
    unevaluated: dict[tuple[int, str], None] = {}
    for result in sorted(results, key=lambda result: result.position):
        line = line_at(sources.script, result.position)
        if isinstance(result, Unevaluated):
            unevaluated[line, result.message] = None
        elif (line, result.rule) not in findings:
            corrections = _corrections(sources, result.edits)
            findings[line, result.rule] = Diagnostic(line, result.rule, result.message, corrections)
    return LintResult(launches, tuple(findings.values()), tuple(unevaluated))


def _corrections(sources: Sources, edits: Iterable[Edit]) -> tuple[Correction, ...]:
    """All of them, or none if one cannot be traced back to what the user wrote."""
    placed = [sources.respelled(edit.span, edit.text) for edit in edits]
    if None in placed:
        return ()
    # By their ends: all empty ranges are equal, wherever they are.
    distinct = {(span.start, span.stop, text) for span, text in filter(None, placed)}
    ordered = [Edit(range(start, stop), text) for start, stop, text in sorted(distinct)]
    by_line = itertools.groupby(ordered, key=lambda edit: sources.line_of(edit.span.start))
    corrections = (_correction(sources.text, *place, list(group)) for place, group in by_line)
    return tuple(each for each in corrections if each.new != each.old)


def _correction(text: str, file: str | None, line: int, edits: Sequence[Edit]) -> Correction:
    start = text.rfind("\n", 0, edits[0].span.start) + 1
    end = f"{text}\n".index("\n", edits[-1].span.stop)
    new = old = text[start:end]
    for edit in reversed(edits):
        before, after = new[: edit.span.start - start], new[edit.span.stop - start :]
        new = (before + edit.text if edit.text else before.removesuffix(" ")) + after
    emptied = new.partition(" #")[0].split() in ([], ["#SBATCH"], ["\\"])
    return Correction(file, line, old, "" if emptied else new)
