"""Which program a command's run really started, so that resuming never mixes two."""

import functools
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Provenance, Record
from rankpin.jobs.sweep.user_command import UserCommand


def provenance_of(point: Point) -> Provenance:
    program = UserCommand.of(point).words[0]
    path = shutil.which(program, path=dict(point.config.env).get("PATH"))
    try:
        status = os.stat(path or "")
        digest = _digest(os.path.abspath(path or ""), status.st_ctime_ns)
    except OSError:
        digest = None  # the set-up step makes it, or only the job's modules have it
    return Provenance(os.getcwd(), program, digest)


def check_resumption(earlier: Iterable[Record], points: Iterable[Point]) -> Iterator[str]:
    """Refuse to add runs of another program to the `earlier` records. Yields lesser doubts."""
    commands = [point for point in points if point.workload.is_command]
    now = {_program_of(point): point for point in commands}
    directories = set()
    for record in earlier:
        point = record.status == "ok" and now.get(_program_of(record.point))
        if not point:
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


def _program_of(point: Point) -> tuple[str, str | None] | None:
    if not point.workload.is_command:
        return None
    return UserCommand.of(point).words[0], dict(point.config.env).get("PATH")


@functools.cache
def _digest(path: str, changed: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
