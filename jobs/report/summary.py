"""What a report leads with: the fastest configuration, or the noise that hides it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from rankpin.common.formatting import change, counted, listed, percent
from rankpin.jobs.report.labels import Labels, interval
from rankpin.jobs.report.ranking import Ranking
from rankpin.jobs.report.rows import Row
from rankpin.jobs.sweep.folder import Sweep
from rankpin.jobs.sweep.search_state import is_cut_off

_BASELINES = ("the default plan", "unbound ranks")
_WHY_UNCONFIRMED = {
    None: "The search is unfinished",
    "out-of-time": "The budget ran out",
    "finished": "No candidate kept giving a figure above zero, which ratios need",
}


@dataclass(frozen=True)
class Summary:
    verdict: Literal["best", "tie", "noise", "unknown"]
    headline: str
    details: tuple[str, ...] = ()
    command: str | None = None  # where there is one problem, and its best is known


def of_problems(rankings: Sequence[Ranking], labels: Labels) -> Summary:
    """`rankings` are those with several configurations."""
    if len(rankings) == 1:
        return _of_one_problem(rankings[0], labels)
    problems = counted(len(rankings), "problem")
    if noisy := [ranking for ranking in rankings if ranking.in_doubt]:
        headline = f"{_obstacle(noisy)} in {len(noisy):,} of {problems}"
        where = labels.problem(noisy[0].best.point)
        return Summary("noise", headline, (f"On {where}: {_doubt(noisy[0], labels)}",))
    if not any(ranking.standing_as("slower") for ranking in rankings):
        return Summary("tie", f"No configuration is faster beyond noise in any of {problems}")
    leading = [
        [labels.configuration(row.point) for row in (ranking.best, *ranking.standing_as("tied"))]
        for ranking in rankings
    ]
    everywhere = [name for name in leading[0] if all(name in names for names in leading)]
    if not everywhere:
        return Summary("best", f"The fastest configuration differs among the {problems}")
    name = max(everywhere, key=[names[0] for names in leading].count)
    ties = "" if all(names == [name] for names in leading) else ", or tied,"
    each = "both problems" if len(rankings) == 2 else f"all {problems}"
    return Summary("best", f"The fastest configuration{ties} in {each} is {name}")


def of_search(
    sweep: Sweep, rows: Sequence[Row], rankings: Sequence[Ranking], labels: Labels
) -> Summary:
    assert sweep.search
    effort = tuple(_effort(sweep, rows, labels))
    if not rankings:
        return Summary("unknown", "No candidate has given a figure", effort)
    (ranking,) = rankings
    state, best = sweep.search, ranking.best
    by_id = {row.point.id: row for row in rows}
    baselines = {by_id[each]: name for each, name in zip(state.baselines, _BASELINES, strict=False)}
    fastest = f"{labels.configuration(best.point)}: {best.figure_text}"
    if len(best.records) < 2 or best.records[0].repeat not in state.final:
        cause = _WHY_UNCONFIRMED[state.ended]
        return Summary("unknown", f"{cause}; the fastest so far is {fastest}", effort, best.command)
    gains = [_against(ranking, row, name) for row, name in baselines.items() if row is not best]
    details = (*gains, *_ties(ranking, labels), *effort)
    if ranking.in_doubt:
        details = (_doubt(ranking, labels), f"The highest ranked is {fastest}.", *details)
        return Summary("noise", _obstacle([ranking]), details, best.command)
    default = by_id[state.baselines[0]]
    if best is default:
        headline = f"No candidate beat the default plan, {fastest}"
    elif default in ranking.speedups and not ranking.speedups[default].faster:
        headline = f"No candidate beat the default plan beyond noise; the fastest was {fastest}"
    else:
        return Summary("best", f"The fastest configuration is {fastest}", details, best.command)
    return Summary("tie", headline, details, best.command)


def of_noise(rows: Sequence[Row], labels: Labels) -> Summary | None:
    """For a sweep with nothing to rank, whose figures are themselves its claim."""
    if not (noisy := [row for row in rows if row.noisy]):
        return None
    worst = max(noisy, key=lambda row: row.spread or 0)
    headline = f"Noise is too large to rely on {len(noisy):,} of {counted(len(rows), 'point')}"
    spread = f"The repeats of {labels.point(worst.parameters)} differ by {worst.spread_text}."
    return Summary("noise", headline, (spread,))


def noisy_best(rankings: Sequence[Ranking], labels: Labels) -> list[str]:
    """A winner can be clear although its figure is not."""
    return [
        f"On {labels.problem(best.point)}, the best's repeats differ by {best.spread_text},"
        " too much to rely on its figure."
        for best in (ranking.best for ranking in rankings)
        if best.noisy
    ][:1]


def caveats(rows: Sequence[Row], labels: Labels) -> Iterator[str]:
    names = [labels.configuration(row.point) for row in rows if row.oversubscribed]
    if names:
        named = listed([f"[{name}]" for name in dict.fromkeys(names)], most=3)
        yield f"Oversubscribed, with more threads than CPUs: {named}."
    for row in rows:
        if len({each.provenance.sha256 for each in row.records if each.provenance}) > 1:
            yield f"The program changed between the repeats of {labels.point(row.parameters)}."
            return


def _of_one_problem(ranking: Ranking, labels: Labels) -> Summary:
    best = ranking.best
    if ranking.in_doubt:
        doubt = f"On {labels.problem(best.point)}: {_doubt(ranking, labels)}"
        return Summary("noise", _obstacle([ranking]), (doubt,))
    details = []
    if beaten := [row for row in ranking.standing_as("slower") if row in ranking.speedups]:
        details.append(_against(ranking, beaten[0], f"[{labels.configuration(beaten[0].point)}]"))
    details += _ties(ranking, labels)
    if unclear := [row for row in ranking.standing_as("unclear") if row.noisy]:
        worst = max(unclear, key=lambda row: row.spread or 0)
        details.append(
            f"Too noisy to put a figure on, though behind in every repeat:"
            f" {_names(unclear, labels)}, with a spread of up to {worst.spread_text}."
        )
    details.append(
        f"Compared {len(ranking.rows):,} configurations of {labels.problem(best.point)}."
    )
    fastest = f"{labels.configuration(best.point)}: {best.figure_text}"
    if len(ranking.standing_as("tied")) == len(ranking.rows) - 1:
        headline = f"No configuration is faster beyond noise; the highest ranked is {fastest}"
        return Summary("tie", headline, tuple(details), best.command)
    return Summary("best", f"The fastest configuration is {fastest}", tuple(details), best.command)


def _obstacle(rankings: Sequence[Ranking]) -> str:
    intervals = (each.speedups.get(row) for each in rankings for row in each.in_doubt)
    if any(each.best.noisy for each in rankings) or any(s and s.interval for s in intervals):
        return "Noise is too large to tell the fastest configuration"
    return "Too few repeats to tell the fastest configuration"


def _doubt(ranking: Ranking, labels: Labels) -> str:
    best, rival = ranking.best, ranking.in_doubt[0]
    figures = " and ".join(
        f"[{labels.configuration(row.point)}] gave {f'{row.figure_text} {row.spread_text}'.strip()}"
        for row in (best, rival)
    )
    if min(len(best.figures), len(rival.figures)) < 2 and not best.noisy:
        return f"{figures}, but one run cannot show the noise between runs."
    return f"{figures}."


def _against(ranking: Ranking, row: Row, name: str) -> str:
    if (gain := ranking.speedups.get(row)) is None:
        return f"There is no gain to state over {name}, which gave no figure to compare."
    bounds = f"95% confidence interval {interval(gain)}"
    if gain.faster:
        return (
            f"It is {percent(gain.ratio - 1)} faster than {name} at {row.figure_text} ({bounds})."
        )
    return f"Beside {name} at {row.figure_text}, its {change(gain.ratio)} is noise ({bounds})."


def _ties(ranking: Ranking, labels: Labels) -> list[str]:
    tied = ranking.standing_as("tied")
    return [f"Tied with it, within noise: {_names(tied, labels)}."] if tied else []


def _names(rows: Sequence[Row], labels: Labels) -> str:
    return listed([f"[{labels.configuration(row.point)}]" for row in rows])


def _effort(sweep: Sweep, rows: Sequence[Row], labels: Labels) -> Iterator[str]:
    failures = [row.result.failure for row in rows if row.result.failure]
    cut_off = sum(map(is_cut_off, failures))
    counts = {
        "set aside after failing": len(failures) - cut_off,
        "cut off as far too slow": cut_off,
        "not run": sum(not row.result.records for row in rows),
    }
    fates = listed([f"{count:,} {fate}" for fate, count in counts.items() if count])
    program = f" for {labels.problem(rows[0].point)}" if rows else ""
    raced = f"Raced {counted(len(rows), 'candidate')}{program} in {counted(sweep.runs, 'run')}"
    yield f"{raced}: {fates}." if fates else f"{raced}."
    if sweep.search and sweep.search.ended == "out-of-time":
        yield "The budget cut the search short."
