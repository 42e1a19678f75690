"""One launch's scratch folder. Ranks never write records, so a stray one can spoil nothing.

spec.json            what to run
started              the ranks are up, and the first point's time limit runs
suspended            a rank was stopped and continued, so its timing is void
INDEX.RANK.json      results of the spec's point INDEX, from rank RANK on
"""

import contextlib
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.jobs.sweep.folder import load, store
from rankpin.jobs.sweep.points import Method, Point, RunConfig
from rankpin.jobs.sweep.ranks.abort import Fatal
from rankpin.jobs.sweep.ranks.rank_result import RankResult


@dataclass(frozen=True)
class LaunchSpec:
    """One repeat of points that have the same configuration."""

    points: tuple[Point, ...]
    repeat: int
    method: Method
    ceilings: bool = True  # measure the roofline's in the first repeat
    start_seconds: float | None = None  # for the ranks to come up, instead of the usual limit
    directory: str | None = None  # where a command runs, if not where the ranks start

    @property
    def config(self) -> RunConfig:
        return self.points[0].config

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "points": [point.to_json() for point in self.points],
            "method": asdict(self.method),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "LaunchSpec":
        points = tuple(map(Point.from_json, document["points"]))
        plain = {key: document[key] for key in ("repeat", "ceilings", "directory")}
        return cls(points, method=Method(**document["method"]), **plain)


@dataclass(frozen=True)
class LaunchFolder:
    path: Path

    def write_spec(self, spec: LaunchSpec) -> None:
        store(self.path / "spec.json", spec.to_json())

    def read_spec(self) -> LaunchSpec:
        with _fatal("; is the --out folder on a file system that every node shares?"):
            return load(self.path / "spec.json", LaunchSpec.from_json)

    def mark_started(self) -> None:
        with _fatal():
            write_atomically(self.path / "started", "")

    def has_started(self) -> bool:
        return "started" in self._names()

    def watch_for_suspension(self) -> None:
        signal.signal(signal.SIGCONT, lambda *_: self.mark_suspended())

    def mark_suspended(self) -> None:
        with contextlib.suppress(OSError):  # the launch is over
            (self.path / "suspended").touch()

    def was_suspended(self) -> bool:
        return "suspended" in self._names()

    def write_results(self, index: int, results: Sequence[RankResult]) -> None:
        """Only rank 0 describes its node and its software."""
        brief = [replace(a, node=None, versions={}) if a.seen.rank else a for a in results]
        with _fatal():
            path = self.path / f"{index}.{results[0].seen.rank}.json"
            store(path, {"results": [result.to_json() for result in brief]})

    def read_results(self, index: int, files: int) -> list[RankResult] | None:
        """In rank order, once that many files are there."""
        names = [name for name in self._names() if name.startswith(f"{index}.")]
        if len(names) < files:
            return None
        parts = (load(self.path / name, _results) for name in names)
        return sorted((a for part in parts for a in part), key=lambda result: result.seen.rank)

    def _names(self) -> list[str]:
        """NFS may go on denying a name that it once missed, but a new listing is current."""
        try:
            return os.listdir(self.path)
        except OSError as error:
            raise RankpinError(f"cannot read {self.path}: {error.strerror}") from error


@contextlib.contextmanager
def _fatal(hint: str = "") -> Iterator[None]:
    try:
        yield
    except RankpinError as error:
        raise Fatal(f"{error}{hint}") from error


def _results(document: Mapping[str, Any]) -> list[RankResult]:
    return list(map(RankResult.from_json, document["results"]))
