"""All that `rankpin model` says of one or more sweeps."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.model import experiment, extrap
from rankpin.jobs.report.model.law import Law
from rankpin.jobs.report.model.offload import Offload, find_offloads, link_rate, obstacles
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.series import Series, curves, locate

CLOSE = 0.25


class Quality(NamedTuple):
    """How far a law misses the measurements, as a share of them."""

    median_error: float
    worst_error: float
    holds_from: float | None  # from here up, a law of one parameter is within CLOSE


class Model:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._families = locate(rows)
        self.labels = Labels(row.parameters for row in rows)
        self.series = experiment.choose_series(self._families)
        if not self.series:
            raise RankpinError(
                "no two measured points differ in just one number, so there is nothing to model;"
                f" sweep {experiment.LEAST_VALUES} or more sizes, or counts of nodes or ranks"
            )
        self.callpaths = experiment.name_callpaths(self.series, self.labels)
        self.fittable = list(filter(experiment.can_be_fitted, self.series))
        self.laws: dict[Series, Law] = {}

    def export(self, path: Path) -> list[Path]:
        """Series on other coordinates than the first file's go to NAME.2.jsonl and so on."""
        paths = []
        for number, grid in enumerate(experiment.by_grid(self.series), 1):
            paths.append(path.with_suffix(f".{number}{path.suffix}") if number > 1 else path)
            write_atomically(paths[-1], experiment.json_lines({s: self.callpaths[s] for s in grid}))
        return paths

    def fit(self, program: str) -> None:
        self.laws = extrap.fit(program, self.fittable)

    def quality(self, series: Series) -> Quality:
        law = self.laws[series]
        errors = {
            place: abs(law(*place) / experiment.value(row, row.figure) - 1)
            for place, row in series.rows.items()
        }
        close = list(itertools.takewhile(lambda place: errors[place] <= CLOSE, reversed(errors)))
        holds_from = close[-1][0] if close and len(series.axes) == 1 else None
        return Quality(statistics.median(errors.values()), max(errors.values()), holds_from)

    def offloads(self) -> list[Offload]:
        fitted = {tuple(series.rows.values()): series for series in self.laws}
        lines = [fitted.get(tuple(each.rows.values()), each) for each in curves(self._families)]
        return find_offloads(lines, self.laws, link_rate(self._rows))

    def obstacles_to_offloads(self) -> list[str]:
        return obstacles(curves(self._families))

    def to_json(self, offloads: Sequence[Offload], exports: Sequence[Path]) -> dict[str, Any]:
        return {
            "format": formats.OUTPUT.version,
            "exports": list(map(str, exports)),
            "series": [self._series_to_json(series) for series in self.series],
            "offloads": [self._offload_to_json(offload) for offload in offloads],
        }

    def _series_to_json(self, series: Series) -> dict[str, Any]:
        law = self.laws.get(series)
        return {
            "callpath": self.callpaths[series],
            "metric": experiment.metric_name(series),
            "parameters": series.axes,
            "points": [row.point.id for row in series.rows.values()],
            "law": law and law.to_json(),
            **(self.quality(series)._asdict() if law else dict.fromkeys(Quality._fields)),
        }

    def _offload_to_json(self, offload: Offload) -> dict[str, Any]:
        crossings = {
            "measured": offload.measured,
            "rooflines": offload.by_rooflines,
            "laws": offload.by_laws,
        }
        return {
            "cpu": self.labels.point(offload.cpu.fixed),
            "gpu": self.labels.point(offload.gpu.fixed),
            "implementations": [offload.cpu.implementation, offload.gpu.implementation],
            "parameter": offload.gpu.axes[0],
            "transfers": offload.transfers,
            "pays": {name: each and asdict(each) for name, each in crossings.items()},
            "saving": offload.saving and offload.saving.to_json(),
            "sizes": [
                {
                    "size": step.size,
                    "cpu_seconds": step.seconds.cpu,
                    "gpu_seconds": step.seconds.gpu,
                    **step.speedup.to_json(),
                    "roofline_speedup": step.predicted,
                }
                for step in offload.steps
            ],
        }
