"""Which repeats of which points are still to run. The records alone decide it."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from rankpin.jobs.sweep.folder import Folder, load
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Record


class RunTracker:
    """A point whose repeat failed is finished: a hang would cost its time limit each time."""

    def __init__(self, folder: Folder, points: Sequence[Point], repeats: int) -> None:
        self.folder, self.points, self.repeats = folder, points, repeats
        self.total = len(points) * repeats
        self.done = 0  # counts the repeats that a failure spared too
        self.failed: set[str] = set()
        self._retried: set[Path] = set()
        self._recorded: dict[str, set[int]] = {point.id: set() for point in points}

    def earlier_records(self) -> Iterator[Record]:
        """One for each command point that has a good one."""
        for point in self.points:
            if (
                point.workload.is_command
                and self._recorded[point.id]
                and point.id not in self.failed
            ):
                path = self.folder.record_path(point, min(self._recorded[point.id]))
                yield load(path, functools.partial(Record.from_json, point=point))

    def refresh(self, *, retry: bool = False) -> None:
        """Take in the records that others have written; to `retry`, all but the failures."""
        self._retried.clear()
        for name in self.folder.names_in("records"):
            point, _, repeat = name.removesuffix(".json").partition(".")
            if not (name.endswith(".json") and repeat.isdecimal() and point in self._recorded):
                continue
            if int(repeat) < self.repeats and int(repeat) not in self._recorded[point]:
                path = self.folder.path / "records" / name
                status = load(path, lambda record: str(record["status"]))
                if retry and status != "ok":
                    self._retried.add(path)
                else:
                    self._count(point, int(repeat), status)

    def add(self, record: Record) -> None:
        self.folder.write_record(record)
        self._count(record.point.id, record.repeat, record.status)

    def remove_retried(self) -> None:
        for path in self._retried:
            path.unlink(missing_ok=True)

    def needs(self, point: Point, repeat: int) -> bool:
        return point.id not in self.failed and repeat not in self._recorded[point.id]

    def left(self, point: str) -> int:
        return 0 if point in self.failed else self.repeats - len(self._recorded[point])

    def unfinished(self) -> list[Point]:
        return [point for point in self.points if self.left(point.id)]

    def _count(self, point: str, repeat: int, status: str) -> None:
        before = self.left(point)
        self._recorded[point].add(repeat)
        if status != "ok":
            self.failed.add(point)
        self.done += before - self.left(point)
