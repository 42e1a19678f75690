"""Which program and inputs a command's run really had, so that resuming never mixes two."""

import contextlib
import functools
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.grouping import grouped
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Provenance, Record
from rankpin.jobs.sweep.user_command import UserCommand

_HEAD_BYTES = 16 << 20  # an input may be a mesh of many gigabytes


def provenance_of(point: Point) -> Provenance:
    program = UserCommand.of(point).words[0]
    path = shutil.which(program, path=dict(point.config.env).get("PATH"))
    try:
        status = os.stat(path or "")
        digest = _digest(os.path.abspath(path or ""), status.st_ctime_ns)
    except OSError:
        digest = None  # the set-up step makes it, or only the job's modules have it
    return Provenance(os.getcwd(), program, digest)


def input_fingerprints(point: Point) -> dict[str, str]:
    """By path. A folder or a glob has none, since it may well hold the sweep's own files."""
    sources = UserCommand.of(point).inputs.values()
    return {source: found for source in sources if (found := _fingerprint(source))}


def check_resumption(earlier: Iterable[Record], points: Iterable[Point]) -> Iterator[str]:
    """Refuse to add runs of another program or input to `earlier`. Yields lesser doubts."""
    earlier = [record for record in earlier if record.status == "ok"]
    commands = [point for point in points if point.workload.is_command]
    _refuse_changed_inputs(earlier, commands)
    now = {_program_of(point): point for point in commands}
    directories = set()
    for record in earlier:
        if not (point := now.get(_program_of(record.point))):
            continue
        if (then := record.provenance) is None:
            if "{threads}" in str(record.point.parameters["command"]):
                raise RankpinError(
                    "this folder's runs were made by a rankpin that left {threads} unfilled;"
                    " choose another --out"
                )
            continue
        digest = provenance_of(point).sha256
        if digest and then.sha256 and digest != then.sha256:
            raise RankpinError(
                f"{then.program} is not the program that this folder's earlier runs started from"
                f" {then.directory}; resume with that one, or choose another --out"
            )
        directories.add(then.directory)
    for directory in sorted(directories - {os.getcwd()}):
        yield (
            f"warning: earlier runs started in {directory}, and the rest start in {os.getcwd()},"
            " where the command's files may be others"
        )


def _refuse_changed_inputs(earlier: Sequence[Record], points: Sequence[Point]) -> None:
    seen = grouped({item for record in earlier for item in record.inputs.items()}, lambda i: i[0])
    if not seen:
        return
    wanted = {source for point in points for source in UserCommand.of(point).inputs.values()}
    for source in sorted(wanted & seen.keys()):
        (_, then), *others = seen[source]  # there are others if the runs themselves rewrite it
        if not others and _fingerprint(source) not in (None, then):
            raise RankpinError(
                f"the input {source!r} has changed since this folder's earlier runs;"
                " resume with the old one, or choose another --out"
            )


def _fingerprint(source: str) -> str | None:
    path = os.path.abspath(os.path.expanduser(source))
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            return f"{status.st_size}:{_head_digest(path, status.st_ctime_ns)}"
    return None


@functools.cache
def _head_digest(path: str, changed: int) -> str:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read(_HEAD_BYTES)).hexdigest()


def _program_of(point: Point) -> tuple[str, str | None] | None:
    if not point.workload.is_command:
        return None
    return UserCommand.of(point).words[0], dict(point.config.env).get("PATH")


@functools.cache
def _digest(path: str, changed: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
