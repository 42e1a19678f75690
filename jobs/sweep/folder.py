"""A sweep's folder: plain JSON files, each published by a rename and written by one process.

sweep.json                 the name, the repeats and the points of the latest sweep file
records/ID.REPEAT.json     one for each finished repeat of a point
logs/ID.REPEAT.log         what its ranks printed, if anything
nodes/HASH.json            the nodes that records name
runs/ID.REPEAT/            where a command ran, if it asked for a fresh directory
jobs/, locks/, launches/   work in progress, which means nothing once it has ended
"""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.jobs.slurm.batch import Job
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Outcome, Record, from_fields
from rankpin.jobs.sweep.search_state import SearchState
from rankpin.mapper.node import Node

Status = Outcome | Literal["partial", "pending"]
Kind = Literal["sweep", "search"]
_Read = TypeVar("_Read")

_JOB_KEYS = ("account", "partition", "gpus_per_node", "directives", "modules", "spack_environment")


@dataclass(frozen=True)
class PointResult:
    """A point with the records that it has so far, in the order of their repeats."""

    point: Point
    status: Status  # a failed repeat decides it; "partial" has some good repeats, but not all
    records: tuple[Record, ...]

    @property
    def measured(self) -> list[Record]:
        return [record for record in self.records if record.status == "ok"]

    @property
    def failure(self) -> Record | None:
        return next((record for record in self.records if record.status != "ok"), None)


@dataclass(frozen=True)
class Sweep:
    folder: "Folder"
    name: str
    repeats: int
    results: tuple[PointResult, ...]  # in the order of the sweep file
    job: Job | None = None  # what its jobs ask Slurm for
    search: SearchState | None = None

    @property
    def runs(self) -> int:
        return sum(len(result.records) for result in self.results)


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "sweep.json"

    def create(self) -> None:
        try:
            for name in ("records", "logs", "nodes", "jobs", "locks", "launches"):
                (self.path / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RankpinError(f"cannot create {self.path}: {error.strerror}") from error

    def refuse_foreign_manifest(self, kind: Kind) -> None:
        """`--out` must not overwrite a sweep file named sweep.json, or the other kind's list."""
        with contextlib.suppress(OSError, ValueError):  # a damaged list is written afresh
            text = self.manifest.read_bytes()
            if not text.lstrip(b"{ \r\n\t").startswith(b'"format"'):
                raise RankpinError(
                    f"{self.manifest} is not a sweep's list of points, and would be overwritten;"
                    " choose another --out, or delete it"
                )
            if (held := "search" if "search" in json.loads(text) else "sweep") != kind:
                raise RankpinError(
                    f"{self.path} holds a {held}, which this {kind} would replace;"
                    " choose another --out"
                )

    def write_manifest(
        self,
        name: str,
        repeats: int,
        points: Sequence[Point],
        job: Job | None = None,
        search: SearchState | None = None,
    ) -> None:
        document: dict[str, Any] = {"name": name, "repeats": repeats}
        if job:
            document["slurm"] = {key: getattr(job, key) for key in _JOB_KEYS}
        if search:
            document["search"] = asdict(search)
        store(self.manifest, document | {"points": [point.to_json() for point in points]})

    def run_directory(self, point: Point, repeat: int) -> Path:
        return self.path / "runs" / f"{point.id}.{repeat}"

    def new_job_path(self) -> Path:
        return self.path / "jobs" / os.urandom(4).hex()

    def task_path(self, name: str) -> Path:
        return self.path / "jobs" / f"{name}.json"

    def record_path(self, point: Point, repeat: int) -> Path:
        return self.path / "records" / _record_name(point, repeat)

    def write_record(self, record: Record) -> None:
        store(self.record_path(record.point, record.repeat), record.to_json())

    def write_log(self, point: Point, repeat: int, text: bytes) -> str:
        """Returns the log's path within the folder."""
        name = f"logs/{point.id}.{repeat}.log"
        write_atomically(self.path / name, text)
        return name

    def write_node(self, node: Node) -> str:
        """Store `node` where `rankpin topo --topology` can read it, and return its name."""
        document = node.to_json()
        name = hashlib.sha256(json.dumps(document).encode()).hexdigest()[:16]
        if not os.path.exists(path := self.path / "nodes" / f"{name}.json"):
            store(path, document)
        return name

    def read_node(self, name: str) -> Node:
        return load(self.path / "nodes" / f"{name}.json", Node.from_json)

    def sweep(self, name: str, points: Sequence[Point], repeats: int) -> Sweep:
        present = self.names_in("records")
        results = tuple(self._result(point, repeats, present) for point in points)
        return Sweep(self, name, repeats, results)

    def names_in(self, subfolder: str) -> set[str]:
        """One listing spares a parallel file system a look-up for every pending repeat."""
        try:
            return set(os.listdir(self.path / subfolder))
        except FileNotFoundError:
            return set()
        except OSError as error:
            raise RankpinError(f"cannot read {self.path}: {error.strerror}") from error

    def _result(self, point: Point, repeats: int, present: set[str]) -> PointResult:
        names = (_record_name(point, repeat) for repeat in range(repeats))
        build = functools.partial(Record.from_json, point=point)
        records = tuple(load(f"{self.path}/records/{n}", build) for n in names if n in present)
        if failures := [record.status for record in records if record.status != "ok"]:
            return PointResult(point, failures[0], records)
        if len(records) == repeats:
            return PointResult(point, "ok", records)
        return PointResult(point, "partial" if records else "pending", records)


def _record_name(point: Point, repeat: int) -> str:
    return f"{point.id}.{repeat}.json"


def read_sweep(path: Path) -> Sweep:
    """All that a folder holds now. Safe while the sweep runs."""
    folder = Folder(path)
    if not os.path.isfile(folder.manifest):
        raise RankpinError(f"{path} holds no sweep; give the --out folder of a sweep or search")

    def build(document: Mapping[str, Any]) -> Sweep:
        points = [Point.from_json(point) for point in document["points"]]
        sweep = folder.sweep(document["name"], points, document["repeats"])
        if slurm := document.get("slurm"):
            sweep = replace(sweep, job=Job(**{key: slurm[key] for key in _JOB_KEYS}))
        if search := document.get("search"):
            # A candidate needs only the repeats that the race gave it.
            results = [
                replace(r, status="ok") if r.status == "partial" else r for r in sweep.results
            ]
            sweep = replace(sweep, results=tuple(results), search=from_fields(SearchState, search))
        return sweep

    return load(folder.manifest, build)


def store(path: Path, document: Mapping[str, Any]) -> None:
    text = json.dumps(formats.RESULTS.stamp(document), separators=(",", ":"), allow_nan=False)
    write_atomically(path, text + "\n")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def load(path: Path | str, build: Callable[[dict[str, Any]], _Read]) -> _Read:
    """Unbuffered, and from a plain string if need be: a report loads files by the ten thousand."""
    try:
        with open(path, "rb", buffering=0) as file:
            document = _DECODER.decode(file.read().decode("utf-8-sig"))
        if document["format"] > formats.RESULTS.version:
            raise RankpinError(
                f"{path} has format {document['format']}, from a newer rankpin; upgrade to read it"
            )
        return build(document)
    except OSError as error:
        raise RankpinError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RankpinError(f"{path} is damaged; delete it and run the sweep again") from error
