"""The tables that the terminal and the page share, as text."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.common.formatting import change, printable
from rankpin.jobs.report.compare import Comparison
from rankpin.jobs.report.labels import Labels, interval
from rankpin.jobs.report.placements import PlacementCase
from rankpin.jobs.report.report import BindingFault, SweepReport
from rankpin.jobs.report.rows import Row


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
    def cells(row: Row) -> list[str]:
        config, status = row.point.config, row.result.status
        return [
            report.labels.workload(row.parameters),
            str(config.nodes),
            str(config.ranks),
            str(config.threads or ""),
            printable(row.placement),
            row.figure_text,
            row.spread_text,
            f"{len(row.records)} of {report.sweep.repeats}" if status == "partial" else status,
        ]

    headers = ("workload", "nodes", "ranks", "threads", "placement", "figure", "spread", "status")
    right = ("nodes", "ranks", "threads", "figure", "spread")
    return Table(headers, [cells(row) for row in report.rows], right).without_empty_columns()


def placements_table(report: SweepReport, most: int) -> Table:
    def cells(case: PlacementCase) -> list[str]:
        pair = printable(f"{case.best.placement} over {case.baseline.placement}")
        verdict = "faster" if case.beaten else "noise" if case.has_intervals else "unknown"
        label = report.labels.case(case.best.parameters)
        return [label, pair, change(case.gain.ratio), interval(case.gain), verdict]

    headers = ("case", "placements", "gain", "95% interval", "verdict")
    rows = [cells(each) for each in report.cases[:most]]
    return Table(headers, rows, ("gain", "95% interval"), len(report.cases) - len(rows))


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
    rows = [
        [
            report.labels.point(row.parameters),
            record.status,
            printable(" ".join((record.error or "").split())),
            printable(record.log or ""),
        ]
        for row, record in report.failures
    ]
    return Table(("failed point", "status", "error", "log"), rows).without_empty_columns()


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
