"""All that a report says, worked out once for the table, the JSON and the page."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.formatting import counted, printable
from rankpin.common.grouping import flat, grouped
from rankpin.jobs.report import summary
from rankpin.jobs.report.conclusion import Conclusion, on_hardware, on_placement, why_no_placement
from rankpin.jobs.report.labels import Labels
from rankpin.jobs.report.placements import PlacementCase, compare_placements
from rankpin.jobs.report.ranking import Ranking, rank_problems, rank_search
from rankpin.jobs.report.rows import Row
from rankpin.jobs.report.stragglers import RankSpeeds, Straggler, find_rank_speeds, name_stragglers
from rankpin.jobs.report.summary import Summary
from rankpin.jobs.sweep.folder import PointResult, Sweep
from rankpin.jobs.sweep.records import Mismatch, Record
from rankpin.jobs.sweep.search_state import is_cut_off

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
    def __init__(self, sweep: Sweep, figure: str | None = None) -> None:
        """`figure` names one of the commands' further figures, to report by."""
        self.sweep = sweep
        self.rows = [_row(result, sweep) for result in sweep.results]
        if figure is not None:
            self.rows = _by_figure(self.rows, figure)
        self.labels = Labels(row.parameters for row in self.rows)

    @property
    def records(self) -> Iterator[Record]:
        return (record for row in self.rows for record in row.records)

    @cached_property
    def cases(self) -> list[PlacementCase]:
        if self.sweep.search:  # only its finalists were measured side by side, and enough
            final = self.sweep.search.final
            return compare_placements(
                r for r in self.rows if r.records and r.records[0].repeat in final
            )
        return compare_placements(self.rows)

    @cached_property
    def rankings(self) -> list[Ranking]:
        search = self.sweep.search
        return rank_search(self.rows, search) if search else rank_problems(self.rows)

    @cached_property
    def contested(self) -> list[Ranking]:
        """The problems that have several configurations."""
        return [ranking for ranking in self.rankings if len(ranking.rows) > 1]

    @cached_property
    def summary(self) -> Summary:
        if self.sweep.search:
            found = summary.of_search(self.sweep, self.rows, self.rankings, self.labels)
        elif self.contested:
            found = summary.of_problems(self.contested, self.labels)
        elif not self.stragglers and (noise := summary.of_noise(self.rows, self.labels)):
            found = noise
        else:
            hardware = on_hardware(self.rows, self.rank_speeds, self.stragglers)
            found = Summary("unknown", hardware.headline, hardware.details)
        caveats = list(summary.caveats(self.rows, self.labels))
        if found.verdict in ("best", "tie"):
            caveats += summary.noisy_best(self.contested, self.labels)
        if found.command and (self.contested or self.rankings)[0].best.needs_preparation:
            caveats.append("The command needs the inputs and the set-up step that its runs had.")
        return replace(found, details=(*found.details, *caveats))

    @cached_property
    def conclusion(self) -> Conclusion:
        if not self.cases:
            found = on_hardware(self.rows, self.rank_speeds, self.stragglers)
            return replace(found, details=(*found.details, why_no_placement(self.rows)))
        found = on_placement(self.cases, self.labels)
        # The case in which placement matters most may be a slow one, which is no advice.
        problem = self.cases[0].best.point.problem
        best = next(
            (each.best for each in self.rankings if each.best.point.problem == problem), None
        )
        return replace(found, command=best.command) if found.command and best else found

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
        failed = ((row, row.result.failure) for row in self.rows)
        return [(row, record) for row, record in failed if record and not is_cut_off(record)]

    @cached_property
    def software(self) -> dict[str, list[str]]:
        return software_of(self.records)

    @cached_property
    def gpu_names(self) -> list[str]:
        return gpu_names_of(self.records)

    @cached_property
    def implementations(self) -> list[str]:
        return list(filter(None, dict.fromkeys(each.implementation for each in self.records)))

    @property
    def progress(self) -> str:
        statuses = grouped(self.rows, lambda row: row.result.status)
        tally = ", ".join(f"{len(rows):,} {status}" for status, rows in statuses.items())
        if self.sweep.search:
            runs = counted(self.sweep.runs, "run")
            return f"{counted(len(self.rows), 'candidate')}, {runs}"
        repeats = counted(self.sweep.repeats, "repeat")
        return f"{counted(len(self.rows), 'point')} of {repeats}: {tally}"


def software_of(records: Iterable[Record]) -> dict[str, list[str]]:
    """Every version seen of each library, and of the Spack lock."""
    seen = dict.fromkeys(item for record in records for item in _versions(record))
    names = grouped(seen, lambda item: item[0])
    return {name: [version for _, version in items] for name, items in names.items()}


def gpu_names_of(records: Iterable[Record]) -> list[str]:
    return sorted({rank.gpu.name for each in records for rank in each.ranks if rank.gpu})


def _row(result: PointResult, sweep: Sweep) -> Row:
    try:
        return Row.of(
            result, sweep.search.final_repeats_of(result.point.id) if sweep.search else ()
        )
    except (ArithmeticError, TypeError, ValueError) as error:
        pattern = sweep.folder.path / "records" / f"{result.point.id}.*.json"
        raise RankpinError(
            f"the samples in {pattern} are damaged; delete those files and run the sweep again"
        ) from error


def _by_figure(rows: list[Row], name: str) -> list[Row]:
    figures = [{str(row.parameters.get("run.figure", "")): row, **row.further} for row in rows]
    if not (known := [each for each in dict.fromkeys(flat(figures)) if each]):
        raise RankpinError("this sweep has no named `figures`; drop --figure")
    if name not in known:
        raise RankpinError(unknown("figure", name, known))
    return [each[name] for each in figures if name in each]


def _faults(row: Row) -> list[BindingFault]:
    found = dict.fromkeys(each for record in row.result.records for each in record.mismatches)
    intended = all(each.kind in _PLANNABLE for each in found)
    return [BindingFault(each, row, intended) for each in found]


def _versions(record: Record) -> Iterator[tuple[str, str]]:
    yield from record.versions.items()
    if (origin := record.provenance) and origin.sha256:
        yield f"SHA-256 of {origin.program}", origin.sha256[:12]
    if record.spack and (lock := record.spack.get("lock_hash")):
        yield "Spack lock", lock
