"""Evidence against overlap: each bound process claims its CPUs and GPUs in a table on its node.

A claim names its process by id and start time, so it lapses however the process ends, and a reused
id does not revive it. This is on the warm path, so it imports nothing new.
"""

import marshal
import os
import sys
import time

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.apply import Binding

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Always on the node and the same for every job, unlike $TMPDIR and RANKPIN_CACHE.
FOLDERS = ("/dev/shm", "/tmp")
_LAYOUT = 1  # of a Claim; a release with another keeps a table of its own
_LONGEST_PAUSE = 0.2  # seconds between looks for a free slot


class Claim:
    def __init__(
        self,
        pid: int,
        started: str,
        daemon: int,
        cache: str,
        node: str,
        lineage: list[str],
        cpus: int,
        gpus: list[str],
    ) -> None:
        self.pid, self.started = pid, started
        self.daemon = daemon  # its launcher's, or 0
        self.cache, self.node = cache, node  # RANKPIN_CACHE, and Slurm's name for the node
        self.lineage, self.gpus = lineage, gpus  # as in Binding
        self.cpus = cpus  # a bit for each

    def fields(self) -> tuple[object, ...]:
        owner = (self.pid, self.started, self.daemon, self.cache, self.node)
        return (*owner, self.lineage, self.cpus, self.gpus)

    def conflicts_with(self, other: "Claim") -> bool:
        """Whether they share a CPU or a GPU, and no plan intended that."""
        if not self.cpus & other.cpus and set(self.gpus).isdisjoint(other.gpus):
            return False
        # Several slurmd may run on one host, each for a node that has all its CPUs.
        if self.cache != other.cache or (self.node and other.node and self.node != other.node):
            return False
        for ours, theirs in zip(self.lineage, other.lineage, strict=False):
            if ours != theirs:  # different ranks of one plan may share
                return ours.partition(":")[0] != theirs.partition(":")[0]
        return len(self.lineage) == len(other.lineage)  # or one was bound inside the other


def claim(binding: Binding, daemon: int, environ: dict[str, str]) -> list[str]:
    """Claim `binding` for this process. Returns the warnings, or under `strict` raises them."""
    if sys.platform != "linux":
        return []
    try:
        with _Table(environ, daemon) as table:
            ours = table.claim_for(binding)
            other = table.overlapping(ours)
            if not (other and binding.strict):
                table.add(ours)
    except OSError as error:
        problem = f"{_cannot_claim(error)}, so an overlap between ranks would go unnoticed"
        if not (binding.reports or binding.strict):
            return []
    else:
        if other is None:
            return []
        problem = _describe(ours, other)
    if binding.strict:
        raise RankpinError(problem)
    return [problem]


def claim_free(
    slots: list[Binding], environ: dict[str, str], warn: "Callable[[str], None]"
) -> Binding:
    """Claim the first of `slots` that overlaps nothing, waiting until there is one."""
    pause, warned = 0.01, False
    while True:
        others = []
        try:
            with _Table(environ, daemon=0) as table:
                for slot in slots:
                    ours = table.claim_for(slot)
                    if (other := table.overlapping(ours)) is None:
                        table.add(ours)
                        return slot
                    others.append(other)
        except OSError as error:
            raise RankpinError(f"{_cannot_claim(error)}, which --slots needs") from error
        if not warned and all(
            other.lineage != slots[at].lineage for at, other in enumerate(others)
        ):
            warn(f"waiting for {_name(others[0].pid)}, which is no task of these slots, to end")
            warned = True
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class _Table:
    """This user's claims on this node, locked for the length of a `with` block."""

    def __init__(self, environ: dict[str, str], daemon: int) -> None:
        self.pid, self.daemon = os.getpid(), daemon
        self.started = procfs.start_time(self.pid)
        self.scope = environ.get("RANKPIN_CACHE", ""), environ.get("SLURMD_NODENAME", "")

    def __enter__(self) -> "_Table":
        self.file = _open_table()
        try:
            os.lockf(self.file, os.F_LOCK, 0)
            stored = marshal.loads(os.read(self.file, os.fstat(self.file).st_size))
            self.claims = [Claim(*fields) for fields in stored]
        except (EOFError, ValueError, TypeError):  # new, or its last writer was killed
            self.claims = []
        except OSError:
            os.close(self.file)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.file)

    def claim_for(self, binding: Binding) -> Claim:
        lineage, cpus = binding.lineage, sum(1 << cpu for cpu in binding.cpus)
        for earlier in self.claims:
            if earlier.pid == self.pid and earlier.started == self.started:
                lineage = earlier.lineage  # bound again, it is still the rank that it was
        return Claim(self.pid, self.started, self.daemon, *self.scope, lineage, cpus, binding.gpus)

    def overlapping(self, ours: Claim) -> Claim | None:
        """The first claim of a live process, other than an ancestor, that conflicts with `ours`."""
        for other in list(filter(ours.conflicts_with, self.claims)):
            if procfs.start_time(other.pid) != other.started:
                self.claims.remove(other)
            elif not _descends_from(self.pid, other.pid):
                return other
        return None

    def add(self, ours: Claim) -> None:
        others = [other for other in self.claims if other.pid != self.pid and _exists(other.pid)]
        os.pwrite(self.file, marshal.dumps([each.fields() for each in (*others, ours)]), 0)


def _open_table() -> int:
    # Process ids mean nothing outside their namespace.
    link = "/proc/self/ns/pid"
    namespace = os.readlink(link).strip("pid:[]") if os.path.islink(link) else ""
    name = f"rankpin-claims{_LAYOUT}-{os.getuid()}-{namespace}"
    for folder in FOLDERS[:-1]:
        try:
            return _open_own(f"{folder}/{name}")
        except OSError:
            continue  # in containers that map every user to root, it may be another's
    return _open_own(f"{FOLDERS[-1]}/{name}")


def _open_own(path: str) -> int:
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if os.fstat(file).st_uid != os.geteuid():  # anyone can create this name first
        os.close(file)
        raise PermissionError(0, "it is another user's", path)
    return file


def _descends_from(pid: int, ancestor: int) -> bool:
    while pid and pid != ancestor:
        pid = procfs.parent(pid)
    return pid == ancestor


def _exists(pid: int) -> bool:
    """Quicker than comparing start times, and enough to keep the table short."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _cannot_claim(error: OSError) -> str:
    return f"cannot write the table of claims {error.filename or ''} ({error.strerror})"


def _name(pid: int) -> str:
    return f"process {pid} ({ascii(procfs.name(pid))[1:-1]})"


def _describe(ours: Claim, other: Claim) -> str:
    from rankpin.common.formatting import listed, numbered

    shared = [f"GPU {gpu}" for gpu in ours.gpus if gpu in other.gpus]
    if both := ours.cpus & other.cpus:
        shared.insert(0, numbered("CPU", (c for c in range(both.bit_length()) if both >> c & 1)))
    rank, theirs = (each.lineage[-1].partition(":")[2] for each in (ours, other))
    overlap = (
        f"local rank {rank} overlaps {_name(other.pid)}, which rankpin bound as local rank"
        f" {theirs}, on {listed(shared)} of {os.uname().nodename}"
    )
    if ours.daemon and ours.daemon == other.daemon and rank != theirs:
        return (
            f"{overlap}; ranks of one launch need the same flags and variables, so describe"
            " unlike ranks with --group"
        )
    return (
        f"{overlap}; keep separate runs apart with --slots, or with --cpus and --gpus. If these are"
        " ranks of one job, start them together with --group, or if its launcher miscounts them,"
        " set RANKPIN_LOCAL_RANK and RANKPIN_LOCAL_SIZE"
    )
