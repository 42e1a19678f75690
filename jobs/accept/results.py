"""What was measured, and the folder that keeps it. Verdicts are made from these files alone.

accept.json                    the settings
hosts/HOST/result.json         a NodeResult, beside the sweep records that it sums up
links/STAGE.A+B/result.json    a PairResult, likewise
report.html, junit.xml         the verdicts of the latest run
"""

import shutil
import statistics
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from rankpin.common.errors import RankpinError
from rankpin.jobs.accept.inventory import Inventory
from rankpin.jobs.accept.settings import AcceptSettings
from rankpin.jobs.sweep.folder import Folder, load, store

UNFINISHED = "its tests did not finish; the same command resumes them"

_SETTINGS, _RESULT = "accept.json", "result.json"


@dataclass(frozen=True, slots=True)
class Rate:
    test: str
    part: str  # such as "GPU 3"; empty for the node as a whole
    model: str  # of the GPU or CPU
    group: str  # figures of one test and group should be equal
    values: list[float]  # one for each repeat

    @property
    def value(self) -> float:
        return self.values[0] if len(self.values) == 1 else statistics.median(self.values)


@dataclass(frozen=True)
class FailedTest:
    test: str
    status: str  # of its record
    error: str
    log: str | None


@dataclass(frozen=True)
class NodeResult:
    host: str
    error: str | None = None  # why its tests did not finish
    started: str = ""  # ISO 8601, UTC
    before: Inventory | None = None
    after: Inventory | None = None
    figures: list[Rate] = field(default_factory=list)
    failures: list[FailedTest] = field(default_factory=list)
    burns: dict[str, dict[str, Any]] = field(default_factory=dict)  # evidence, by PCI address
    notes: list[str] = field(default_factory=list)
    verified: list[str] = field(default_factory=list)  # the tests whose results were all right

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            document["host"],
            document["error"],
            document["started"],
            document["before"] and Inventory.from_json(document["before"]),
            document["after"] and Inventory.from_json(document["after"]),
            [Rate(**figure) for figure in document["figures"]],
            [FailedTest(**failure) for failure in document["failures"]],
            document["burns"],
            document["notes"],
            document.get("verified", []),
        )


@dataclass(frozen=True)
class Pair:
    stage: str  # the round, or "alone"
    hosts: tuple[str, str]


@dataclass(frozen=True)
class PairResult:
    pair: Pair
    rate: float | None  # bytes a second, one way, between the slowest two NICs
    error: str | None = None

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        first, second = document["pair"]["hosts"]
        pair = Pair(document["pair"]["stage"], (first, second))
        return cls(pair, document["rate"], document["error"])


@dataclass(frozen=True)
class AcceptFolder:
    path: Path

    def of_node(self, host: str) -> Folder:
        return Folder(self.path / "hosts" / host)

    def of_pair(self, pair: Pair) -> Folder:
        return Folder(self.path / "links" / f"{pair.stage}.{'+'.join(pair.hosts)}")

    def create(self) -> None:
        try:
            (self.path / "locks").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RankpinError(f"cannot create {self.path}: {error.strerror}") from error

    def read_settings(self) -> AcceptSettings | None:
        if not self.path.is_dir() or _SETTINGS not in Folder(self.path).names_in("."):
            return None
        return load(self.path / _SETTINGS, _settings)

    def write_settings(self, settings: AcceptSettings) -> None:
        store(self.path / _SETTINGS, {"settings": asdict(settings)})

    def read_node(self, host: str) -> NodeResult:
        if not _has_result(folder := self.of_node(host)):
            return NodeResult(host, UNFINISHED)
        return load(folder.path / _RESULT, NodeResult.from_json)

    def write_node(self, result: NodeResult) -> None:
        _write(self.of_node(result.host), asdict(result))

    def read_pair(self, pair: Pair) -> PairResult | None:
        return _read_pair(self.of_pair(pair))

    def read_pairs(self) -> list[PairResult]:
        names = sorted(Folder(self.path).names_in("links"))
        folders = (self.path / "links" / name for name in names if "+" in name)
        return [result for path in folders if (result := _read_pair(Folder(path)))]

    def write_pair(self, result: PairResult) -> None:
        _write(self.of_pair(result.pair), asdict(result))

    def set_aside(self, folder: Folder) -> None:
        """Make room for a retest. What failed is kept, since a fault may not show twice."""
        earlier = self.path / "earlier" / folder.path.name
        try:
            earlier.mkdir(parents=True, exist_ok=True)
            shutil.move(folder.path, earlier / str(len(list(earlier.iterdir())) + 1))
        except OSError as error:
            raise RankpinError(f"cannot write {earlier}: {error.strerror}") from error


def _settings(document: Mapping[str, Any]) -> AcceptSettings:
    stored = document["settings"].items()
    return AcceptSettings(**{name: tuple(v) if isinstance(v, list) else v for name, v in stored})  # type: ignore[arg-type]


def _has_result(folder: Folder) -> bool:
    return _RESULT in folder.names_in(".")


def _read_pair(folder: Folder) -> PairResult | None:
    return load(folder.path / _RESULT, PairResult.from_json) if _has_result(folder) else None


def _write(folder: Folder, document: Mapping[str, Any]) -> None:
    folder.create()
    store(folder.path / _RESULT, document)
