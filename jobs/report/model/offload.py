"""The differential model: a CPU series against a GPU series of the same operation.

Times are for one problem. Where several ranks each solve their own, a call's time is shared out.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rankpin.common.grouping import grouped
from rankpin.jobs.report.model.law import Law
from rankpin.jobs.report.roofline import call_seconds, highest_ceilings, least_seconds
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.series import Series
from rankpin.jobs.report.statistics import Contrast, Speedup, estimate_speedups
from rankpin.kernels.workloads.catalog import kind_named

REACH = 8  # how many times past the measured sizes the laws are followed


# Timed with the call; added at the measured rate of the link; or left out.
Transfers = Literal["measured", "estimated", "excluded"]


class Times(NamedTuple):
    cpu: float
    gpu: float

    @property
    def saved(self) -> float:
        return self.cpu - self.gpu


class _Saving(NamedTuple):
    size: float
    work: float
    seconds: float


@dataclass(frozen=True)
class Step:
    size: float
    flops: float
    seconds: Times
    speedup: Speedup
    least: Times | None  # that the two rooflines allow

    @property
    def predicted(self) -> float | None:
        return self.least.cpu / self.least.gpu if self.least else None


@dataclass(frozen=True)
class Crossing:
    """Where the GPU takes the lead for good, among the sizes looked at."""

    verdict: Literal["from", "always", "never"]
    size: float  # for "always" the smallest size looked at, for "never" the largest


@dataclass(frozen=True)
class Offload:
    cpu: Series
    gpu: Series
    transfers: Transfers
    steps: tuple[Step, ...]  # at the sizes that both series have
    measured: Crossing | None
    by_rooflines: Crossing | None
    by_laws: Crossing | None  # None too if the measurements contradict it
    saving: Law | None  # the CPU's law less the GPU's


def find_offloads(
    curves: Sequence[Series], laws: Mapping[Series, Law], link: float | None
) -> list[Offload]:
    """Each GPU series against the CPU series most like it. `link` is in bytes a second."""
    offloads = []
    for compared in grouped(_sized(curves), _problem).values():
        cpus, gpus = _by_device(compared)
        fed = {each.fixed.get("dtype") for each in gpus if each.first.metric.link_bytes}
        for gpu in gpus if cpus else ():
            cpu = max(cpus, key=lambda each: _likeness(each, gpu))
            estimate = None if gpu.fixed.get("dtype") in fed else link
            offloads.append(_offload(cpu, gpu, laws, estimate))
    found = [each for each in offloads if each.steps or each.by_laws]
    return sorted(found, key=lambda each: each.transfers == "excluded")


def obstacles(curves: Sequence[Series]) -> list[str]:
    """Where a CPU and a GPU series of one operation solve different problems, what differs."""
    found = []
    for alike in grouped(_sized(curves), lambda each: each.axes).values():
        differences = (
            [name for name in _problem_keys(cpu) if cpu.fixed.get(name) != gpu.fixed.get(name)]
            for cpu, gpu in itertools.product(*_by_device(alike))
        )
        fewest: list[str] = min(differences, key=len, default=[])
        found += fewest
    return list(dict.fromkeys(found))


def link_rate(rows: Sequence[Row]) -> float | None:
    """The best that one rank was measured to copy between host and GPU."""
    ceilings = highest_ceilings(rows)
    copies = [row for row in rows if row.parameters["kind"] == "copy" and row.positive]
    rates = [row.figure / row.point.config.ranks for row in copies]
    return (ceilings and ceilings.link_bytes_per_second) or max(rates, default=None)


def _sized(curves: Sequence[Series]) -> list[Series]:
    return [each for each in curves if each.axes == (kind_named(each.fixed["kind"]).size_axis,)]


def _by_device(curves: Sequence[Series]) -> tuple[list[Series], list[Series]]:
    devices = grouped(curves, lambda each: each.first.device)
    return devices.get("cpu", []), devices.get("gpu", [])


def _problem_keys(series: Series) -> list[str]:
    keys = kind_named(series.fixed["kind"]).keys
    return [*(name for name in keys if name not in ("device", "dtype")), "nodes"]


def _problem(series: Series) -> tuple[object, ...]:
    return series.axes, *map(series.fixed.get, _problem_keys(series))


def _likeness(cpu: Series, gpu: Series) -> tuple[bool, int, float]:
    """The same type if there is one, then the most settings in common, then the fastest."""
    shared = len(cpu.fixed.items() & gpu.fixed.items())
    fastest = max(row.figure for row in cpu.rows.values())
    return cpu.fixed.get("dtype") == gpu.fixed.get("dtype"), shared, fastest


def _offload(cpu: Series, gpu: Series, laws: Mapping[Series, Law], link: float | None) -> Offload:
    transfers: Transfers = "estimated" if link else "excluded"
    if gpu.first.metric.link_bytes:
        transfers = "measured"
    steps = tuple(_steps(cpu, gpu, link))
    measured = _crossing([_Saving(s.size, s.flops, s.seconds.saved) for s in steps])
    predicted = _crossing([_Saving(s.size, s.flops, s.least.saved) for s in steps if s.least])
    saving = by_laws = None
    if cpu in laws and gpu in laws and transfers != "estimated":
        saving = laws[cpu].scaled(1 / _ranks(cpu.first)) - laws[gpu].scaled(1 / _ranks(gpu.first))
        by_laws = _crossing_of_law(saving, [size for (size,) in (*cpu.rows, *gpu.rows)])
        # Least squares can miss small times many times over, and so put the crossing anywhere.
        if any((saving(s.size) > 0) != (s.seconds.saved > 0) for s in steps[:1] + steps[-1:]):
            by_laws = None
    return Offload(cpu, gpu, transfers, steps, measured, predicted, by_laws, saving)


def _ranks(row: Row) -> int:
    return row.point.config.ranks


def _steps(cpu: Series, gpu: Series, link: float | None) -> Iterator[Step]:
    def per_problem(row: Row, call: float) -> float:
        copying = row.metric.bytes / link if link and row.device == "gpu" else 0
        return (call + copying) / _ranks(row)

    def repeats(row: Row) -> list[float]:
        return [math.log(per_problem(row, call_seconds(row, each))) for each in row.figures]

    pairs = {size: (row, gpu.rows[size]) for size, row in cpu.rows.items() if size in gpu.rows}
    speedups = estimate_speedups(
        [Contrast.between(repeats(g), repeats(c)) for c, g in pairs.values()]
    )
    roofs = [roof for series in (cpu, gpu) if (roof := highest_ceilings(series.rows.values()))]
    for ((size,), pair), speedup in zip(pairs.items(), speedups, strict=True):
        seconds = Times(*(math.exp(statistics.fmean(repeats(row))) for row in pair))
        least = None
        if len(roofs) == len(pair):
            roofed = zip(pair, roofs, strict=True)
            least = Times(*(per_problem(r, least_seconds(r.metric, roof)) for r, roof in roofed))
        yield Step(size, pair[0].metric.flops, seconds, speedup, least)


def _crossing(savings: Sequence[_Saving]) -> Crossing | None:
    if not savings:
        return None
    losses = [index for index, saving in enumerate(savings) if saving.seconds <= 0]
    if not losses:
        return Crossing("always", savings[0].size)
    if losses[-1] == len(savings) - 1:
        return Crossing("never", savings[-1].size)
    # Between two sizes, times are taken as linear in the work, and work as a power of the size.
    loss, win = savings[losses[-1] : losses[-1] + 2]
    work = loss.work + (win.work - loss.work) * loss.seconds / (loss.seconds - win.seconds)
    share = math.log(work / loss.work, win.work / loss.work)
    return Crossing("from", loss.size * math.pow(win.size / loss.size, share))


def _crossing_of_law(saving: Law, sizes: Sequence[float]) -> Crossing | None:
    tried = np.geomspace(min(sizes), max(sizes) * REACH, 2000).tolist()
    return _crossing([_Saving(size, size, saving(size)) for size in tried])
