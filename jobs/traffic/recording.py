"""Building the recorder, and starting ranks with it."""

import hashlib
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rankpin.common.errors import RankpinError
from rankpin.common.files import cache_directory, write_atomically
from rankpin.common.programs import messages_of
from rankpin.jobs.traffic.wrappers import wrappers

NOTHING_RECORDED = (
    "no traffic was recorded: the program must link its MPI dynamically, start as one MPI world,"
    " send between its ranks and reach MPI_Finalize"
)
# A rank without the library must not start, or the others would wait for it in MPI_Finalize.
_PRELOAD = (
    ': <"$0" && export LD_PRELOAD="$0${LD_PRELOAD:+:$LD_PRELOAD}" RANKPIN_TRAFFIC="$1"'
    ' && shift && exec "$@"'
)


@dataclass(frozen=True)
class Recording:
    """Rank 0 writes `draft`, so that a run that records nothing leaves an older `file` alone."""

    file: Path
    library: Path

    @classmethod
    def into(cls, file: Path) -> Self:
        file = file.absolute()
        if (file.exists() and not file.is_file()) or not os.access(file.parent, os.W_OK):
            raise RankpinError(
                f"cannot write {file}; name a file in a folder that rank 0 can write"
            )
        return cls(file, _library())

    @property
    def draft(self) -> Path:
        return self.file.with_name(f"{self.file.name}.part")

    @property
    def wrapper(self) -> tuple[str, ...]:
        """What goes before each rank's command."""
        return ("bash", "-c", _PRELOAD, str(self.library), str(self.draft))

    def begin(self) -> None:
        self.draft.unlink(missing_ok=True)

    def end(self) -> bool:
        """Keep the recording, and say whether there is one."""
        try:
            self.draft.replace(self.file)
        except FileNotFoundError:
            return False
        return True


def _library() -> Path:
    """The recorder, compiled once for each machine type."""
    source = Path(__file__).with_name("recorder.c").read_text() + "\n".join([*wrappers(), ""])
    folder = cache_directory("traffic")
    if sys.platform != "linux" or not folder or {" ", ":"} & {*str(folder.absolute())}:
        raise RankpinError(
            "recording needs Linux, and a cache whose path has no space or colon; set RANKPIN_CACHE"
        )
    digest = hashlib.sha256(f"{source}{os.confstr('CS_GNU_LIBC_VERSION')}".encode()).hexdigest()
    library = folder.absolute() / f"recorder-{os.uname().machine}-{digest[:16]}.so"
    if not library.exists():
        write_atomically(library, _compiled(source))
    return library


def _compiled(source: str) -> bytes:
    # On a Cray, cc is a wrapper that would link an MPI.
    compiler = next(filter(None, map(shutil.which, ("gcc", "clang", "cc"))), None)
    if not compiler:
        raise RankpinError("recording needs a C compiler, but gcc, clang and cc are not on PATH")
    with tempfile.TemporaryDirectory(prefix="rankpin-recorder-") as folder:
        code, library = Path(folder, "recorder.c"), Path(folder, "recorder.so")
        code.write_text(source)
        flags = ["-std=gnu11", "-O1", "-fPIC", "-shared", "-pthread"]
        messages = messages_of([compiler, *flags, code, "-o", library, "-ldl"])
        if not library.exists():
            raise RankpinError(f"{compiler} cannot compile the traffic recorder: {messages[-500:]}")
        return library.read_bytes()
