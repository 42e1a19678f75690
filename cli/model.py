"""`rankpin model`."""

from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.output import JsonFlag, warn
from rankpin.cli.report import (
    json_by_lines,
    protect_manifest,
    read_report,
    show_headline,
    show_table,
)
from rankpin.common.errors import RankpinError
from rankpin.common.formatting import listed, number, percent, printable, quantity
from rankpin.jobs.report.model.experiment import LEAST_VALUES, metric_name
from rankpin.jobs.report.model.extrap import HOW_TO_INSTALL, find_extrap
from rankpin.jobs.report.model.model import CLOSE, Model
from rankpin.jobs.report.model.offload import Crossing, Offload
from rankpin.jobs.report.series import Series
from rankpin.jobs.report.tables import Table

_TRANSFERS = {
    "measured": "transfers included",
    "estimated": "transfers estimated from the link's measured rate",
    "excluded": "without transfers",
}


def command(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The --out folders of sweeps.")
    ],
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write JSON Lines (default: DIR/extrap.jsonl)."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Export series for Extra-P, fit scaling laws with it, and say when offloading pays.

    Example: rankpin model results/offload
    """
    for folder in folders if export else ():
        protect_manifest(export, folder)
    model = Model([row for folder in folders for row in read_report(folder).rows])
    exports = _export(model, export, folders[0])
    if short := len(model.series) - len(model.fittable):
        warn(f"no law for {short:,} series: Extra-P needs {LEAST_VALUES} values of a parameter")
    if program := find_extrap():
        model.fit(program)
    elif model.fittable:
        warn(f"Extra-P is missing, so no law was fitted; {HOW_TO_INSTALL}")
    offloads = model.offloads()
    if keys := model.obstacles_to_offloads():
        warn(
            f"CPU and GPU series that differ in {listed(keys)} are not compared;"
            " give both the same values in the sweep file"
        )
    if as_json:
        print(json_by_lines(model.to_json(offloads, exports)), end="")
        return
    show_headline(f"Extra-P fitted a law to {len(model.laws):,} of {len(model.series):,} series")
    show_table(_laws_table(model))
    for offload in offloads:
        _show_offload(offload, model)


def _export(model: Model, chosen: Path | None, folder: Path) -> list[Path]:
    try:
        paths = model.export(chosen or folder / "extrap.jsonl")
    except RankpinError as error:
        if chosen:
            raise
        warn(f"{error}; name another file with --export")  # the sweep may be someone else's
        return []
    warn(f"wrote {listed(list(map(str, paths)))}")
    return paths


def _laws_table(model: Model) -> Table:
    def cells(series: Series) -> list[str]:
        median, worst, holds_from = model.quality(series)
        law = printable(f"{metric_name(series)} = {model.laws[series]}")
        holds = f"{series.axes[0]} ≥ {holds_from:,}" if holds_from else ""
        return [model.callpaths[series], law, percent(median), percent(worst), holds]

    headers = ("series", "law", "median error", "worst", f"within {CLOSE:.0%}")
    rows = [cells(series) for series in model.series if series in model.laws]
    return Table(headers, rows, headers[2:4]).without_empty_columns()


def _show_offload(offload: Offload, model: Model) -> None:
    axis = offload.gpu.axes[0]
    print()
    if offload.measured:
        verdict = _pays(offload.measured, axis)
    else:
        verdict = f"{_pays(offload.by_laws, axis)} by the laws (the series share no size)"
    show_headline(f"Offloading {verdict}, {_TRANSFERS[offload.transfers]}")
    for device, series in (("CPU", offload.cpu), ("GPU", offload.gpu)):
        ran = f" ({printable(series.implementation)})" if series.implementation else ""
        print(f"{device}: {model.labels.point(series.fixed)}{ran}")
    if offload.by_rooflines:
        print(f"By the two rooflines it {_pays(offload.by_rooflines, axis)}.")
    if offload.saving and offload.by_laws:
        print(f"By the two laws it {_pays(offload.by_laws, axis)}, and saves {offload.saving} s.")
    elif offload.saving:
        print(f"The two laws differ by {offload.saving} s, but fit too loosely to show a crossing.")
    rows = [
        [
            f"{step.size:,}",
            quantity(step.seconds.cpu, "s"),
            quantity(step.seconds.gpu, "s"),
            f"{number(step.speedup.ratio)}×",
            " to ".join(map(number, step.speedup.interval or ())),
            f"{number(step.predicted)}×" if step.predicted else "",
        ]
        for step in offload.steps
    ]
    headers = (axis, "CPU", "GPU", "speed-up", "95% interval", "by rooflines")
    show_table(Table(headers, rows, headers).without_empty_columns())


def _pays(crossing: Crossing | None, axis: str) -> str:
    assert crossing
    return {
        "from": f"pays from {axis} ≈ {crossing.size:,.0f}",
        "always": f"pays already at {axis} = {crossing.size:,.0f}",
        "never": f"does not pay at {axis} = {crossing.size:,.0f}",
    }[crossing.verdict]
