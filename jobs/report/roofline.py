"""Rooflines: the speed that measured ceilings allow one rank, and the speed that it reached."""

from collections.abc import Iterable
from dataclasses import dataclass

from rankpin.common.grouping import grouped
from rankpin.jobs.report.rows import Row
from rankpin.kernels.workloads.metric import Ceilings, Metric


@dataclass(frozen=True)
class Roofline:
    """Points that ran on the same share of a node, in the same type."""

    ceilings: Ceilings
    rows: tuple[Row, ...]


def find_rooflines(rows: Iterable[Row]) -> list[Roofline]:
    def share(row: Row) -> tuple[object, ...]:
        config = row.point.config
        return row.device, row.parameters.get("dtype"), config.ranks_per_node, config.threads

    computing = (row for row in rows if row.positive and row.metric.flops and row.metric.bytes)
    groups = grouped(computing, share).values()
    return [Roofline(roof, tuple(group)) for group in groups if (roof := highest_ceilings(group))]


def highest_ceilings(rows: Iterable[Row]) -> Ceilings | None:
    """The best under any placement, so that a poor one shows as falling short."""
    measured = [ceilings for row in rows if (ceilings := row.ceilings)]
    if not measured:
        return None
    return Ceilings(
        max(each.flops_per_second for each in measured),
        max(each.bytes_per_second for each in measured),
        max(each.link_bytes_per_second or 0 for each in measured) or None,
    )


def least_seconds(metric: Metric, ceilings: Ceilings) -> float:
    """Of one call. Its copies come before and after its arithmetic, so their times add."""
    compute = metric.flops / ceilings.flops_per_second
    memory = metric.bytes / ceilings.bytes_per_second
    link = ceilings.link_bytes_per_second
    return max(compute, memory) + (metric.link_bytes / link if link else 0)


def call_seconds(row: Row, figure: float) -> float:
    """How long one call took the slowest rank, for a workload whose figure is a rate of work."""
    return row.point.config.ranks * (row.metric.work or 0) / figure
