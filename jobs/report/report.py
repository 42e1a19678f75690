"""All that a report says, worked out once for the table, the JSON and the page."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted, printable
from rankpin.common.grouping import grouped
from rankpin.jobs.report.conclusion import Conclusion, on_hardware, on_placement
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.placements import PlacementCase, compare_placements
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.stragglers import RankSpeeds, Straggler, find_rank_speeds, name_stragglers
from rankpin.jobs.sweep.folder import PointResult, Sweep
from rankpin.jobs.sweep.records import Mismatch, Record

_PLANNABLE = ("overlap", "distance")  # every other kind of mismatch is a departure from the plan


@dataclass(frozen=True)
class BindingFault:
    """A binding mismatch, with the first point that showed it."""

    mismatch: Mismatch
    row: Row
    intended: bool  # the plan itself had ranks share cores or sit far from their GPU
    points: int = 1

    @property
    def text(self) -> str:
        return printable(
            f"rank {self.mismatch.rank} on {self.mismatch.host} {self.mismatch.message}"
        )


class SweepReport:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.rows = [_row(result, sweep) for result in sweep.results]
        self.labels = Labels(self.rows)

    @property
    def records(self) -> Iterator[Record]:
        return (record for row in self.rows for record in row.records)

    @cached_property
    def cases(self) -> list[PlacementCase]:
        return compare_placements(self.rows)

    @cached_property
    def conclusion(self) -> Conclusion:
        if self.cases:
            return on_placement(self.cases, self.labels)
        return on_hardware(self.rows, self.rank_speeds, self.stragglers)

    @cached_property
    def rank_speeds(self) -> list[RankSpeeds]:
        return find_rank_speeds(self.rows)

    @cached_property
    def stragglers(self) -> list[Straggler]:
        return name_stragglers(self.rank_speeds)

    @cached_property
    def faults(self) -> list[BindingFault]:
        """Each once for a placement."""
        seen = (fault for row in self.rows for fault in _faults(row))
        alike = grouped(seen, lambda fault: (fault.mismatch, fault.row.placement, fault.intended))
        return [replace(faults[0], points=len(faults)) for faults in alike.values()]

    @property
    def any_bound(self) -> bool:
        return any(rank.planned for record in self.records for rank in record.ranks)

    @cached_property
    def failures(self) -> list[tuple[Row, Record]]:
        return [(row, failure) for row in self.rows if (failure := row.result.failure)]

    @cached_property
    def software(self) -> dict[str, list[str]]:
        """Every version seen of each library, and of the Spack lock."""
        seen = dict.fromkeys(item for record in self.records for item in _versions(record))
        names = grouped(seen, lambda item: item[0])
        return {name: [version for _, version in items] for name, items in names.items()}

    @cached_property
    def gpu_names(self) -> list[str]:
        return sorted({rank.gpu.name for each in self.records for rank in each.ranks if rank.gpu})

    @cached_property
    def implementations(self) -> list[str]:
        return list(filter(None, dict.fromkeys(each.implementation for each in self.records)))

    @property
    def progress(self) -> str:
        statuses = grouped(self.rows, lambda row: row.result.status)
        tally = ", ".join(f"{len(rows):,} {status}" for status, rows in statuses.items())
        repeats = counted(self.sweep.repeats, "repeat")
        return f"{counted(len(self.rows), 'point')} of {repeats}: {tally}"


def _row(result: PointResult, sweep: Sweep) -> Row:
    try:
        return Row.of(result)
    except (ArithmeticError, TypeError, ValueError) as error:
        pattern = sweep.folder.path / "records" / f"{result.point.id}.*.json"
        raise RankpinError(
            f"the samples in {pattern} are damaged; delete those files and run the sweep again"
        ) from error


def _faults(row: Row) -> list[BindingFault]:
    found = dict.fromkeys(each for record in row.result.records for each in record.mismatches)
    intended = all(each.kind in _PLANNABLE for each in found)
    return [BindingFault(each, row, intended) for each in found]


def _versions(record: Record) -> Iterator[tuple[str, str]]:
    yield from record.versions.items()
    if record.spack and (lock := record.spack.get("lock_hash")):
        yield "Spack lock", lock
