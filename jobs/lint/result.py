"""What lint reports: where ranks would run, what is wrong there, and what it could not tell."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass

from rankpin.common import formats
from rankpin.common.formats import Json
from rankpin.jobs.lint.bash.sources import Edit, Sources, line_at
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.rules.idle import Launches
from rankpin.jobs.lint.rules.verdicts import Advice, Assumption, Unevaluated, Verdict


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
class Remark:
    line: int
    message: str


@dataclass(frozen=True)
class RankPlacement:
    """None is unknown."""

    cpus: tuple[int, ...] | None
    threads: int | None
    gpus: tuple[int, ...] | None


@dataclass(frozen=True)
class LaunchPlacement:
    line: int
    ranks: tuple[RankPlacement, ...] | None  # of one node; None if their number is unknown


@dataclass(frozen=True)
class LintResult:
    launches: int
    findings: tuple[Diagnostic, ...]
    advice: tuple[Diagnostic, ...]
    assumptions: tuple[Remark, ...]
    unevaluated: tuple[Remark, ...]
    placements: tuple[LaunchPlacement, ...]

    def to_json(self) -> Json:
        return formats.OUTPUT.stamp(asdict(self))


def collect(
    sources: Sources, launches: Launches, verdicts: Iterable[Verdict], ignored: Collection[str]
) -> LintResult:
    """In order of lines. A mistake is given once for its line, and advice once for its rule."""
    findings: dict[tuple[int, str], Diagnostic] = {}
    advice: dict[str, Diagnostic] = {}
    assumptions: dict[str, Remark] = {}
    unevaluated: dict[Remark, None] = {}
    for verdict in sorted(verdicts, key=lambda verdict: verdict.position):
        line = line_at(sources.script, verdict.position)
        remark = Remark(line, verdict.message.replace(UNKNOWN, "…"))
        if isinstance(verdict, Unevaluated):
            unevaluated[remark] = None
        elif isinstance(verdict, Assumption):
            assumptions.setdefault(remark.message, remark)
        elif verdict.rule not in ignored and (line, verdict.rule) not in findings:
            corrections = _corrections(sources, verdict.edits)
            diagnostic = Diagnostic(line, verdict.rule, remark.message, corrections)
            if isinstance(verdict, Advice):
                advice.setdefault(verdict.rule, diagnostic)
            else:
                findings[line, verdict.rule] = diagnostic
    placements = (
        LaunchPlacement(line_at(sources.script, step.position), tuple(map(_placed, ranks)) or None)
        for step, ranks in launches
    )
    started = {
        step.position
        for step, ranks in launches
        if step.launchers or any(r.program.launcher for r in ranks)
    }
    return LintResult(
        len(started),
        tuple(findings.values()),
        tuple(advice.values()),
        tuple(assumptions.values()),
        tuple(unevaluated),
        tuple(dict.fromkeys(placements)),
    )


def _placed(rank: PredictedRank) -> RankPlacement:
    cpus = None if rank.cpus is None else tuple(sorted(rank.cpus))
    gpus = None if rank.gpus is None else tuple(dict.fromkeys(gpu.index for gpu in rank.gpus))
    return RankPlacement(cpus, rank.threads, gpus)


def _corrections(sources: Sources, edits: Sequence[Edit]) -> tuple[Correction, ...]:
    """All of them, or none if one cannot be traced back to what the user wrote."""
    placed = [sources.respelled(edit.span, edit.text) for edit in edits]
    if None in placed or any(UNKNOWN in edit.text for edit in edits):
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
        if not edit.text and before.endswith(("'", '"')) and before[-2:-1].isspace():
            after = after.removeprefix(" ")
        new = (before + edit.text if edit.text else before.removesuffix(" ")) + after
    emptied = new.partition(" #")[0].split() in ([], ["#SBATCH"], ["\\"])
    return Correction(file, line, old, "" if emptied else new)
