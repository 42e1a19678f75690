"""The tables that the terminal and the page share, as text."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rankpin.common.formatting import change, number, percent, printable
from rankpin.jobs.report.compare import Comparison
from rankpin.jobs.report.labels import Labels, interval
from rankpin.jobs.report.placements import PlacementCase
from rankpin.jobs.report.ranking import Ranking
from rankpin.jobs.report.report import BindingFault, SweepReport
from rankpin.jobs.report.rows import Row
from rankpin.jobs.sweep.search_state import CUT_OFF, is_cut_off


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    right: Sequence[str] = ()  # the columns of numbers
    left_out: int = 0

    def first(self, count: int) -> "Table":
        return Table(self.headers, self.rows[:count], self.right, max(0, len(self.rows) - count))

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.headers)) if any(row[i] for row in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return Table([self.headers[i] for i in kept], rows, self.right, self.left_out)


def points_table(report: SweepReport) -> Table:
    """Problem by problem, each from its fastest configuration, then the points without a figure."""
    ranked = {row: ranking for ranking in report.rankings for row in ranking.rows}
    rows = [*ranked, *(row for row in report.rows if row not in ranked)]
    further = list(dict.fromkeys(name for row in rows for name in row.further))
    labels, said = report.labels, _said_above(report)

    def cells(row: Row) -> list[str]:
        ranking = ranked.get(row)
        contested = ranking is not None and len(ranking.rows) > 1
        return [
            labels.problem(row.point, said),
            labels.configuration(row.point),
            row.figure_text,
            row.spread_text,
            *(row.further[name].figure_text if name in row.further else "" for name in further),
            _lag(row, ranking) if ranking and contested else "",
            str(len(row.records) or "") if report.sweep.search else "",
            _status(row, ranking if contested else None, report),
        ]

    numbers = ("figure", "spread", *(f"{printable(name)} " for name in further), "speed", "runs")
    table = Table(("problem", "configuration", *numbers, "status"), list(map(cells, rows)), numbers)
    return table.without_empty_columns()


def best_table(report: SweepReport, most: int) -> Table:
    """A line for each problem, where there are several and the line says more than its point."""
    rankings = report.rankings
    scaled = any(ranking.efficiency for ranking in rankings)
    if len(rankings) < 2 or not (report.contested or scaled):
        return Table((), [])

    def cells(index: int, ranking: Ranking) -> list[str]:
        best, tied = ranking.best, len(ranking.standing_as("tied"))
        hours = ranking.node_hours if ranking.efficiency else None
        return [
            str(index),
            report.labels.problem(best.point),
            report.labels.configuration(best.point),
            best.figure_text,
            percent(ranking.efficiency) if ranking.efficiency else "",
            number(hours) if hours else "",
            "unclear" if ranking.in_doubt else str(tied or ""),
        ]

    numbers = ("figure", "efficiency", "node-hours")
    rows = [cells(index, ranking) for index, ranking in enumerate(rankings[:most], 1)]
    headers = ("#", "problem", "fastest configuration", *numbers, "ties")
    return Table(headers, rows, ("#", *numbers), len(rankings) - len(rows)).without_empty_columns()


def _said_above(report: SweepReport) -> Collection[str]:
    """What all points share, where the summary or the table of the best has named it."""
    return report.labels.shared if report.contested else ()


def _lag(row: Row, ranking: Ranking) -> str:
    best = ranking.best
    return (
        change(row.speed_beside(best)) if row is not best and best.positive and row.positive else ""
    )


def _status(row: Row, ranking: Ranking | None, report: SweepReport) -> str:
    status, search = row.result.status, report.sweep.search
    words: list[str] = [ranking.standing(row)] if ranking else []
    if words == ["unclear"] and row.noisy:
        words = ["too noisy"]
    if status == "partial":
        words.append(f"{len(row.records)} of {report.sweep.repeats}")
    elif search and (failure := row.result.failure):
        words.append(CUT_OFF if is_cut_off(failure) else "set aside")
    elif status != "ok" or not ranking:
        words.append("not run" if search and status == "pending" else status)
    if search and row.point.id in search.baselines:
        words.append("baseline")
    if row.oversubscribed:
        words.append("oversubscribed")
    return ", ".join(words)


def placements_table(report: SweepReport, most: int) -> Table:
    def cells(case: PlacementCase) -> list[str]:
        pair = printable(f"{case.best.placement} over {case.baseline.placement}")
        verdict = "faster" if case.beaten else "noise" if case.has_intervals else "unknown"
        label = report.labels.case(case.best.parameters, _said_above(report))
        if case.noisy:
            verdict = "too noisy"
        if case.oversubscribed:
            verdict += ", oversubscribed"
        return [
            label,
            pair,
            change(case.gain.ratio),
            "" if case.noisy else interval(case.gain),
            verdict,
        ]

    headers = ("case", "placements", "gain", "95% interval", "verdict")
    rows = [cells(each) for each in report.cases[:most]]
    return Table(
        headers, rows, ("gain", "95% interval"), len(report.cases) - len(rows)
    ).without_empty_columns()


def stragglers_table(report: SweepReport) -> Table:
    rows = [
        [
            each.name,
            change(each.speed.ratio),
            str(each.points),
            report.labels.point(each.row.parameters),
            each.symptoms,
        ]
        for each in report.stragglers
    ]
    headers = ("straggler", "speed", "points", "slowest at", "symptoms")
    return Table(headers, rows, ("speed", "points")).without_empty_columns()


def faults_table(faults: Sequence[BindingFault]) -> Table:
    rows = [[printable(each.row.placement), each.text, str(each.points)] for each in faults]
    return Table(("placement", "binding mismatch", "points"), rows, ("points",))


def failures_table(report: SweepReport) -> Table:
    search = report.sweep.search
    rows = [
        [
            report.labels.configuration(row.point)
            if search
            else report.labels.point(row.parameters),
            "" if search else record.status,
            printable(" ".join((record.error or "").split())),
            printable(record.log or ""),
        ]
        for row, record in report.failures
    ]
    return Table(
        ("set aside" if search else "failed point", "status", "error", "log"), rows
    ).without_empty_columns()


def changes_table(comparison: Comparison, labels: Labels) -> Table:
    rows = [
        [
            labels.point(each.before.parameters),
            each.before.figure_text,
            each.after.figure_text,
            change(each.speedup.ratio) if each.speedup else "",
            interval(each.speedup) if each.speedup else "",
            each.verdict,
        ]
        for each in comparison.changes
    ]
    headers = ("point", "A", "B", "speed", "95% interval", "verdict")
    return Table(headers, rows, headers[1:5])
