"""A report for programs: JSON and CSV."""

import csv
import io
import statistics
from dataclasses import asdict
from typing import Any

from rankpin.common import formats
from rankpin.jobs.report.placements import PlacementCase
from rankpin.jobs.report.ranking import Ranking
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.statistics import Speedup
from rankpin.jobs.report.stragglers import Straggler
from rankpin.jobs.sweep.records import RankRecord, Record

Json = dict[str, Any]

# What makes a spreadsheet read a cell as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")  # noqa: RUF001


def to_json(report: SweepReport) -> Json:
    """The points come as an iterator, so that each can be written out and let go."""
    return {
        "format": formats.OUTPUT.version,
        "name": report.sweep.name,
        "summary": asdict(report.summary),
        "best": [_best(ranking) for ranking in report.rankings],
        **_search(report),
        "finding": asdict(report.conclusion),
        "placements": [_case(case) for case in report.cases],
        "stragglers": [_straggler(straggler) for straggler in report.stragglers],
        "software": report.software,
        "points": map(_point, report.rows),
    }


def to_csv(report: SweepReport) -> str:
    """A line for each point."""
    lines = [(row, _summary(row)) for row in report.rows]
    names = list(dict.fromkeys(name for row in report.rows for name in row.parameters))
    own = ["id", *(lines[0][1] if lines else ()), "repeats"]
    further = list(dict.fromkeys(name for row in report.rows for name in row.further))
    own += [f"figure.{name}" for name in further]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["id", *(f"parameter.{n}" if n in own else n for n in names), *own[1:]])
    for row, summary in lines:
        cells = [row.point.id, *map(row.parameters.get, names), *summary.values(), len(row.records)]
        figures = {name: each.figure for name, each in row.further.items() if each.figures}
        cells += map(figures.get, further)
        writer.writerow(map(_inert, cells))
    return text.getvalue()


def _inert(cell: object) -> object:
    risky = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky else cell


def _summary(row: Row) -> Json:
    measured, failure = bool(row.records), row.result.failure
    return {
        "status": row.result.status,
        "figure": row.figure if measured else None,
        "figure_unit": row.metric.unit if measured else None,
        "higher_is_better": row.metric.higher_is_better if measured else None,
        "minimum": min(row.figures, default=None),
        "maximum": max(row.figures, default=None),
        "spread": row.spread,
        "implementation": row.records[0].implementation if measured else None,
        "error": failure and failure.error,
    }


def _point(row: Row) -> Json:
    return {
        "id": row.point.id,
        "parameters": row.parameters,
        **_summary(row),
        "oversubscribed": row.oversubscribed,
        "figures": {name: _further(each) for name, each in row.further.items()},
        "ceilings": (ceilings := row.ceilings) and vars(ceilings),
        "repeats": [_repeat(record, row) for record in row.result.records],
    }


def _further(row: Row) -> Json:
    summary = _summary(row)
    return {key: summary[key] for key in ("figure", "figure_unit", "higher_is_better", "spread")}


def _repeat(record: Record, row: Row) -> Json:
    samples = record.figures()
    return {
        "repeat": record.repeat,
        "status": record.status,
        "started": record.started,
        "figure": statistics.median(samples) if samples else None,
        "samples": samples,
        "ranks": [_rank(rank, row) for rank in record.ranks],
        "mismatches": [
            {"kind": each.kind, "host": each.host, "rank": each.rank, "message": each.message}
            for each in record.mismatches
        ],
        "unobserved": record.unobserved,
        "log": record.log,
    }


def _rank(rank: RankRecord, row: Row) -> Json:
    return {
        "rank": rank.rank,
        "host": rank.host,
        "figure": row.metric.figure(statistics.median(rank.samples)) if rank.samples else None,
        "cpus": rank.observed.cpus,
        "gpu": rank.gpu and rank.gpu.pci,
    }


def _best(ranking: Ranking) -> Json:
    best = ranking.best
    return {
        "point": best.point.id,
        "parameters": best.parameters,
        "figure": best.figure,
        "figure_unit": best.metric.unit,
        "command": best.command,
        "tied": [row.point.id for row in ranking.standing_as("tied")],
        "unclear": [row.point.id for row in ranking.in_doubt],
        "efficiency": ranking.efficiency,
        "node_hours": ranking.node_hours,
    }


def _search(report: SweepReport) -> Json:
    if not (state := report.sweep.search):
        return {}
    rows = {row.point.id: row for row in report.rows}
    baselines = [
        _baseline(name, rows[point], ranking)
        for ranking in report.rankings
        for name, point in zip(("default", "unbound"), state.baselines, strict=False)
    ]
    counts = {"candidates": len(report.rows), "runs": report.sweep.runs}
    return counts | {"ended": state.ended, "baselines": baselines}


def _baseline(name: str, row: Row, ranking: Ranking) -> Json:
    gain = Speedup(1, None) if row is ranking.best else ranking.speedups.get(row)
    return {
        "name": name,
        "point": row.point.id,
        "figure": row.figure if row.figures else None,
        **(gain.to_json() if gain else {"speedup": None, "interval": None}),
        "beyond_noise": bool(gain and gain.faster),
    }


def _case(case: PlacementCase) -> Json:
    return {
        "best": case.best.placement,
        "point": case.best.point.id,
        "baseline": case.baseline.placement,
        **case.gain.to_json(),
        "beyond_noise": case.gain.faster,
        "command": case.best.command,
        "against": [
            {"placement": row.placement, "point": row.point.id, **speedup.to_json()}
            for row, speedup in case.speedups.items()
        ],
    }


def _straggler(straggler: Straggler) -> Json:
    rank = straggler.rank
    return {
        "host": straggler.host,
        "rank": rank and rank.rank,
        "gpu": rank.gpu.pci if rank and rank.gpu else None,
        **straggler.speed.to_json(),
        "point": straggler.row.point.id,
        "points": straggler.points,
        "symptoms": straggler.symptoms,
    }
