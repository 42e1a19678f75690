"""The tuner's winners: one small JSON file each, so that ranks never contend for a file."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import cache_directory, cached_versions, write_atomically
from rankpin.kernels.runtime.compiler import compiler_version, source_digest
from rankpin.kernels.runtime.device import Device

Configuration = TypeVar("Configuration")


@dataclass(frozen=True)
class TuningKey:
    """All that a winner depends on."""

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
    return path


def stored_winner(key: TuningKey, legal: Iterable[Configuration]) -> Configuration | None:
    """None if there is no entry, or a damaged one, or one that names no legal configuration."""
    for stored in cached_versions("tuning", key.file_name):
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            entry = json.loads(stored)
            if formats.TUNING_ENTRY.reads(entry["format"]):
                named = entry["configuration"]
                return next((each for each in legal if vars(each) == named), None)
    return None
