"""A point's records, reduced to one figure and its spread."""

import math
import os
import shlex
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from rankpin.common.formatting import percent, quantity
from rankpin.common.grouping import grouped
from rankpin.jobs.report.statistics import moments
from rankpin.jobs.sweep.folder import PointResult
from rankpin.jobs.sweep.points import Point, Scalar
from rankpin.jobs.sweep.records import RankRecord, Record
from rankpin.jobs.sweep.user_command import UserCommand, further_figures, is_inside
from rankpin.kernels.workloads.metric import Ceilings, Metric

NOISY = 0.1  # a spread at which few repeats say little of a point's speed

_NO_METRIC = Metric("", higher_is_better=True)


@dataclass(frozen=True, eq=False)
class Row:
    result: PointResult
    parameters: Mapping[str, Scalar]
    records: tuple[Record, ...]  # the repeats that count
    figures: tuple[float, ...]  # one for each of them
    metric: Metric
    figure: float  # their geometric mean, or plain mean unless all are positive; NaN for none

    @classmethod
    def of(cls, result: PointResult, final: Collection[int] = ()) -> Self:
        """Where a search has measured the point afresh, only those `final` repeats count."""
        measured = result.measured
        records = tuple([each for each in measured if each.repeat in final] or measured)
        figures = tuple(record.figure for record in records)
        if not all(map(math.isfinite, figures)):
            raise ValueError("a figure is not finite")
        metric = (records and records[0].metric) or _NO_METRIC
        return cls(result, result.point.parameters, records, figures, metric, _centre(figures))

    @property
    def point(self) -> Point:
        return self.result.point

    @property
    def placement(self) -> str:
        return self.point.config.placement.name

    @property
    def positive(self) -> bool:
        """Whether it has figures that ratios can be taken of. A user's own may be zero or less."""
        return bool(self.figures) and min(self.figures) > 0

    def score(self, figure: float) -> float:
        return score(figure, self.metric)

    def speed_beside(self, other: "Row") -> float:
        ratio = self.figure / other.figure
        return ratio if self.metric.higher_is_better else 1 / ratio

    @property
    def slowness(self) -> float:
        """Sorts rows from the fastest."""
        return -self.figure if self.metric.higher_is_better else self.figure

    @property
    def scores(self) -> list[float]:
        return [self.score(figure) for figure in self.figures]

    @cached_property
    def spread(self) -> float | None:
        """The standard deviation between repeats, as a share of the figure."""
        if len(self.figures) < 2 or not self.figure:
            return None
        _, squares = moments([figure / self.figure for figure in self.figures])
        spread = math.sqrt(squares / (len(self.figures) - 1))
        return spread if math.isfinite(spread) else None

    @property
    def noisy(self) -> bool:
        return (self.spread or 0) > NOISY

    @cached_property
    def oversubscribed(self) -> bool:
        """Whether a rank, or a node's ranks together, had more threads than CPUs to run on."""
        ranks = self.records[0].ranks if self.records else ()
        groups = [[rank] for rank in ranks] + list(grouped(ranks, lambda rank: rank.host).values())
        return any(sum(map(self._threads_of, group)) > _cpus_of(group) for group in groups)

    @property
    def threads(self) -> int | None:
        """Of each rank, unless they differ or are not known."""
        counts = {rank.threads for record in self.records[:1] for rank in record.ranks}
        return self.point.config.stated_threads or (counts.pop() if len(counts) == 1 else None)

    @cached_property
    def further(self) -> dict[str, "Row"]:
        """The same point by each of its further figures."""
        rows = {}
        for name in further_figures(self.parameters):
            records = tuple(record.by_figure(name) for record in self.result.records)
            row = Row.of(replace(self.result, records=records))
            rows[name] = replace(row, parameters={**self.parameters, "run.figure": name})
        return rows

    @property
    def program(self) -> list[str]:
        if not self.point.workload.is_command:
            return ["PROGRAM"]
        words = UserCommand.of(self.point, self.threads).words
        if not any("{threads}" in word for word in words):
            return words
        # The ranks had unlike counts. shlex has quoted every word that has braces.
        return ["sh", "-c", f"exec {shlex.join(words)}".replace("{threads}", "'$OMP_NUM_THREADS'")]

    @property
    def needs_preparation(self) -> bool:
        """Whether its program found more than the working directory has."""
        command = UserCommand.of(self.point) if self.point.workload.is_command else None
        elsewhere = command and any(n != s or not is_inside(s) for n, s in command.inputs.items())
        return bool(command and (command.setup or elsewhere))

    @property
    def unbound_variables(self) -> dict[str, str]:
        """What unbound ranks were given in place of a plan."""
        config = self.point.config
        stated = config.planner_arguments is not None or "OMP_NUM_THREADS" in dict(config.env)
        return {} if stated or not self.threads else {"OMP_NUM_THREADS": str(self.threads)}

    @property
    def command(self) -> str:
        """Starts the program the way that this point's ranks were started."""
        config, record = self.point.config, self.records[0]
        launch = list(record.launch)
        if config.planner_arguments is not None:
            counts = ["-N", str(config.nodes), "-n", str(config.ranks)]
            options = [*record.run_options, *config.planner_arguments]
            if order := config.placement.rank_order:
                options += ["--rank-order", order.path]
            launch = ["rankpin", "run", *counts, *options, "--"]
        # A thread variable of the reader's shell would win over the flag, as it did not in the run.
        overridden = {name: value for name, value in config.variables.items() if name in os.environ}
        variables = overridden | dict(config.env) | self.unbound_variables
        assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return " ".join([*assignments, shlex.join([*launch, *self.program])])

    @property
    def ceilings(self) -> Ceilings | None:
        return next((record.ceilings for record in self.records if record.ceilings), None)

    @property
    def device(self) -> str:
        """Of a built-in workload that has flops."""
        return str(self.parameters.get("device", "gpu"))

    @property
    def figure_text(self) -> str:
        return quantity(self.figure, self.metric.unit) if self.figures else ""

    @property
    def spread_text(self) -> str:
        return "" if (spread := self.spread) is None else f"±{percent(spread)}"

    def apart_from(self, *names: str) -> Hashable:
        """Equal for rows that differ only in the named parameters."""
        return frozenset(item for item in self.parameters.items() if item[0] not in names)

    def _threads_of(self, rank: RankRecord) -> int:
        planned = rank.planned.threads if rank.planned else 1
        return rank.threads or self.point.config.stated_threads or planned


def score(figure: float, metric: Metric) -> float:
    """The logarithm of a speed, up to a constant."""
    return math.log(figure) if metric.higher_is_better else -math.log(figure)


def _cpus_of(ranks: Collection[RankRecord]) -> int:
    return len({cpu for rank in ranks for cpu in (rank.planned or rank.observed).cpus})


def _centre(figures: tuple[float, ...]) -> float:
    if len(set(figures)) < 2:
        return figures[0] if figures else math.nan
    if min(figures) > 0:
        return math.exp(sum(map(math.log, figures)) / len(figures))
    return sum(figure / len(figures) for figure in figures)
