"""Filling in the page."""

from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import printable
from rankpin.jobs.report import tables
from rankpin.jobs.report.page import charts, heat_map
from rankpin.jobs.report.page.facts import facts_of
from rankpin.jobs.report.page.node_picture import node_chart
from rankpin.jobs.report.page.roofline_plot import roofline_chart
from rankpin.jobs.report.page.scaling_plot import panels, scaling_chart
from rankpin.jobs.report.page.speed_plot import placement_chart, ranking_chart
from rankpin.jobs.report.page.template import fill
from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.report.roofline import find_rooflines
from rankpin.jobs.report.series import curves, locate
from rankpin.jobs.report.stragglers import LEAST_LAG, suspect_note

MOST_SCALING_PLOTS = 6
MOST_ROOFLINES = 4
MOST_LINES = 200  # of each table but that of the points


def to_html(report: SweepReport) -> str:
    return fill(
        Path(__file__).with_name("page.html.j2"),
        report=report,
        heat_maps=heat_map.heat_maps(report.rank_speeds, report.labels),
        shades=heat_map.SHADES,
        shade_step=heat_map.SHADE_STEP,
        least_lag=LEAST_LAG,
        suspect_note=suspect_note(report.rank_speeds),
        facts=facts_of(report),
        **_plots(report),
        **_tables(report),
        **_node(report),
    )


def _plots(report: SweepReport) -> dict[str, object]:
    scaling, rooflines = panels(curves(locate(report.rows))), find_rooflines(report.rows)
    labels = report.labels
    if report.sweep.search:  # most of its points ran once, and differ in more than one way
        scaling = []
    with charts.styled():
        return {
            "ranking": ranking_chart(report.contested, labels),
            "placement": report.cases
            and not report.sweep.search
            and placement_chart(report.cases, labels),
            "scaling": [scaling_chart(each, labels) for each in scaling[:MOST_SCALING_PLOTS]],
            "scaling_total": len(scaling),
            "rooflines": [roofline_chart(each) for each in rooflines[:MOST_ROOFLINES]],
            "fed": any(each.ceilings.link_bytes_per_second for each in rooflines),
            "rooflines_total": len(rooflines),
        }


def _tables(report: SweepReport) -> dict[str, tables.Table]:
    short = {
        "stragglers": tables.stragglers_table(report),
        "faults": tables.faults_table([each for each in report.faults if not each.intended]),
        "intended": tables.faults_table([each for each in report.faults if each.intended]),
        "failures": tables.failures_table(report),
    }
    cut = {name: table.first(MOST_LINES) for name, table in short.items()}
    cases = tables.placements_table(report, MOST_LINES)
    best = tables.best_table(report, MOST_LINES)
    numbered = enumerate((ranking.best for ranking in report.rankings[: len(best.rows)]), 1)
    commands = [[str(n), printable(r.command)] for n, r in numbered if r.point.workload.is_command]
    cut["commands"] = tables.Table(("#", "command"), commands)
    return cut | {"best": best, "cases": cases, "points": tables.points_table(report)}


def _node(report: SweepReport) -> dict[str, object]:
    try:
        return {"node": node_chart(report), "node_error": ""}
    except RankpinError as error:  # the rest of the page is still worth having
        return {"node": None, "node_error": str(error)}
