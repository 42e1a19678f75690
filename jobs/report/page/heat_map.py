"""A point's ranks by node, coloured by their speed beside the median rank's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.common.formatting import change, printable
from rankpin.common.grouping import grouped
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.stragglers import RankSlot, RankSpeeds

SHADES = 4  # on each side of the median
SHADE_STEP = 0.025

_MOST_MAPS = 4
_MOST_CELLS = 20_000  # after which no further map is begun
_MOST_SPELT_OUT = 32  # nodes, or ranks on one, beyond which cells are too small for numbers


class Cell(NamedTuple):
    shade: int
    text: str
    title: str
    slow: bool


@dataclass(frozen=True)
class HeatMap:
    caption: str
    columns: range  # local ranks
    nodes: Sequence[tuple[str, Sequence[Cell | None]]]

    @property
    def dense(self) -> bool:
        return max(len(self.nodes), len(self.columns)) > _MOST_SPELT_OUT


def heat_maps(rank_speeds: Sequence[RankSpeeds], labels: Labels) -> list[HeatMap]:
    """The most telling point of each workload: the one that lags most, or else the widest."""

    def interest(speeds: RankSpeeds) -> tuple[float, int, bool]:
        lag = 1 - min((speeds.relative[slot].ratio for slot in speeds.slow), default=1)
        return lag, len(speeds.relative), speeds.row.placement == "auto"

    workloads = grouped(rank_speeds, lambda speeds: speeds.row.point.workload).values()
    best = sorted((max(each, key=interest) for each in workloads), key=interest, reverse=True)
    maps, cells = [], 0
    for speeds in best[:_MOST_MAPS]:
        if cells < _MOST_CELLS:
            maps.append(_heat_map(speeds, labels))
            cells += len(speeds.relative)
    return maps


def _heat_map(speeds: RankSpeeds, labels: Labels) -> HeatMap:
    columns = range(1 + max(local for _, local in speeds.relative))
    hosts = sorted({host for host, _ in speeds.relative}, key=_natural)
    nodes = [(printable(host), [_cell(speeds, (host, n)) for n in columns]) for host in hosts]
    return HeatMap(labels.point(speeds.row.parameters), columns, nodes)


def _natural(host: str) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", host)]


def _cell(speeds: RankSpeeds, slot: RankSlot) -> Cell | None:
    if slot not in speeds.relative:
        return None
    ratio, rank = speeds.relative[slot].ratio, speeds.ranks[slot]
    shade = max(-SHADES, min(int((ratio - 1) / SHADE_STEP), SHADES))
    title = printable(f"rank {rank.rank} on {rank.host}: {change(ratio)}")
    return Cell(shade, change(ratio), title, slot in speeds.slow)
