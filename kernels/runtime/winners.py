"""The tuner's winners: one small JSON file each, so that ranks never contend for a file."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import cache_directory, cache_folders, write_atomically
from rankpin.kernels.runtime.compiler import compiler_version, source_digest
from rankpin.kernels.runtime.device import Device

Configuration = TypeVar("Configuration")


@dataclass(frozen=True)
class TuningKey:
    """A winner holds for a problem on a GPU. The compiler and source only say how fresh it is."""

    problem: str
    gpu: str
    compiler: str
    source: str

    @classmethod
    def of(cls, problem: str, device: Device, header: str) -> "TuningKey":
        gpu = f"{device.name}, {device.sms} SMs"
        return cls(problem, gpu, f"NVRTC {compiler_version()}", source_digest(header))

    @property
    def file_name(self) -> str:
        digest = hashlib.sha256("\0".join(dataclasses.astuple(self)).encode())
        return f"{digest.hexdigest()[:32]}.json"


def save_winner(key: TuningKey, configuration: Any, seconds: float) -> Path:
    if (folder := cache_directory("tuning")) is None:
        raise RankpinError("there is nowhere to store the result; set RANKPIN_CACHE to a folder")
    entry = {"configuration": dataclasses.asdict(configuration), "seconds": seconds}
    path = folder / key.file_name
    write_atomically(path, json.dumps(formats.TUNING_ENTRY.stamp(dataclasses.asdict(key) | entry)))
    _entries.cache_clear()
    return path


def has_winners() -> bool:
    return bool(_entries())


def is_tuned(problem: object) -> bool:
    """On any GPU. This much is quick to tell."""
    entries = _entries()
    return bool(entries) and str(problem) in entries


def stored_winner(key: TuningKey, legal: Sequence[Configuration]) -> Configuration | None:
    """A winner that was tuned with this source and compiler, or else the latest that is legal."""
    entries = [entry for entry in _entries().get(key.problem, []) if entry[0].gpu == key.gpu]
    for _, fields in sorted(entries, key=lambda entry: entry[0] != key):
        for configuration in legal:
            if fields.items() <= vars(configuration).items():
                return configuration
    return None


@functools.cache
def _entries() -> dict[str, list[tuple[TuningKey, dict[str, Any]]]]:
    """By problem, the latest first. Read once, so that a new shape touches no file."""
    found = []
    # A file in the writable folder hides one of the same name in a read-only cache.
    folders = reversed(cache_folders("tuning"))
    for path in {path.name: path for folder in folders for path in folder.glob("*.json")}.values():
        # A damaged entry counts as missing.
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            entry = json.loads(path.read_bytes())
            key = TuningKey(*(str(entry[field.name]) for field in dataclasses.fields(TuningKey)))
            if formats.TUNING_ENTRY.reads(entry["format"]):
                found.append((path.stat().st_mtime_ns, key, dict(entry["configuration"])))
    entries = collections.defaultdict(list)
    for _, key, fields in sorted(found, key=lambda each: -each[0]):
        entries[key.problem].append((key, fields))
    return entries
