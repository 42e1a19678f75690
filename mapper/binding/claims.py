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

    # The process's id and start time, its launcher's daemon, RANKPIN_CACHE, the Slurm node's name,
    # the binding's lineage, a mask of its CPUs, and its GPUs.
    Claim = tuple[int, str, int, str, str, list[str], int, list[str]]

# Always on the node and the same for every job, unlike $TMPDIR and RANKPIN_CACHE.
FOLDERS = ("/dev/shm", "/tmp")
_LAYOUT = 1  # of a Claim; a release with another keeps a table of its own
_LONGEST_PAUSE = 0.2  # seconds between looks for a free slot


def claim(binding: Binding, daemon: int, environ: dict[str, str]) -> list[str]:
    """Claim `binding` for this process. Returns the warnings, or under `strict` raises them."""
    if sys.platform != "linux":
        return []
    try:
        with _Table(environ, daemon) as table:
            other = table.overlapping(binding)
            if not (other and binding.strict):
                table.add(binding)
    except OSError as error:
        problem = f"{_cannot_claim(error)}, so an overlap between ranks would go unnoticed"
        if not (binding.reports or binding.strict):
            return []
    else:
        if other is None:
            return []
        problem = _describe(binding, daemon, other)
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
                    if (other := table.overlapping(slot)) is None:
                        table.add(slot)
                        return slot
                    others.append(other)
        except OSError as error:
            raise RankpinError(f"{_cannot_claim(error)}, which --slots needs") from error
        if not warned and all(other[5] != slots[at].lineage for at, other in enumerate(others)):
            warn(f"waiting for {_name(others[0][0])}, which is no task of these slots, to end")
            warned = True
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class _Table:
    """This user's claims on this node, locked for the length of a `with` block."""

    def __init__(self, environ: dict[str, str], daemon: int) -> None:
        self.pid, self.daemon = os.getpid(), daemon
        self.started = procfs.start_time(self.pid)
        self.cache = environ.get("RANKPIN_CACHE", "")
        self.node = environ.get("SLURMD_NODENAME", "")

    def __enter__(self) -> "_Table":
        self.file = _open_table()
        try:
            os.lockf(self.file, os.F_LOCK, 0)
            claims: list[Claim] = marshal.loads(os.read(self.file, os.fstat(self.file).st_size))
        except (EOFError, ValueError, TypeError):  # new, or its last writer was killed
            claims = []
        except OSError:
            os.close(self.file)
            raise
        self.own = [claim for claim in claims if claim[:2] == (self.pid, self.started)]
        self.claims = [claim for claim in claims if claim[0] != self.pid and _exists(claim[0])]
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.file)

    def overlapping(self, binding: Binding) -> "Claim | None":
        """A live claim that shares a CPU or a GPU with `binding`, where no plan intended that."""
        lineage, mask, gpus = self._lineage(binding), _mask(binding.cpus), set(binding.gpus)
        for claim in self.claims.copy():
            pid, started, _, cache, node, their_lineage, their_mask, their_gpus = claim
            if not mask & their_mask and gpus.isdisjoint(their_gpus):
                continue
            # Several slurmd may run on one host, each for a node that has all its CPUs.
            elsewhere = node and self.node and node != self.node
            if elsewhere or cache != self.cache or _intended(lineage, their_lineage):
                continue
            if procfs.start_time(pid) != started:
                self.claims.remove(claim)
            elif not _descends_from(self.pid, pid):
                return claim
        return None

    def add(self, binding: Binding) -> None:
        who = (self.pid, self.started, self.daemon, self.cache, self.node)
        claim = (*who, self._lineage(binding), _mask(binding.cpus), binding.gpus)
        os.pwrite(self.file, marshal.dumps([*self.claims, claim]), 0)

    def _lineage(self, binding: Binding) -> list[str]:
        """A process that binds itself again is still the rank that it was."""
        return self.own[0][5] if self.own else binding.lineage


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


def _intended(ours: list[str], theirs: list[str]) -> bool:
    """Whether they are different ranks of one plan, or one was bound inside the other."""
    for our_step, their_step in zip(ours, theirs, strict=False):
        if our_step != their_step:
            return our_step.partition(":")[0] == their_step.partition(":")[0]
    return len(ours) != len(theirs)


def _descends_from(pid: int, ancestor: int) -> bool:
    while pid and pid != ancestor:
        pid = procfs.parent(pid)
    return pid == ancestor


def _exists(pid: int) -> bool:
    """A quick first test, which keeps the table short."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _mask(cpus: list[int]) -> int:
    return sum(1 << cpu for cpu in cpus)


def _cannot_claim(error: OSError) -> str:
    return f"cannot write the table of claims {error.filename or ''} ({error.strerror})"


def _name(pid: int) -> str:
    return f"process {pid} ({ascii(procfs.name(pid))[1:-1]})"


def _describe(binding: Binding, daemon: int, other: "Claim") -> str:
    from rankpin.common.formatting import listed, numbered

    pid, _, their_daemon, _, _, lineage, mask, gpus = other
    shared = [f"GPU {gpu}" for gpu in binding.gpus if gpu in gpus]
    if cpus := [cpu for cpu in binding.cpus if mask >> cpu & 1]:
        shared.insert(0, numbered("CPU", cpus))
    ours, theirs = (each[-1].partition(":")[2] for each in (binding.lineage, lineage))
    overlap = (
        f"local rank {ours} overlaps {_name(pid)}, which rankpin bound as local rank {theirs},"
        f" on {listed(shared)} of {os.uname().nodename}"
    )
    if daemon and daemon == their_daemon and ours != theirs:
        return (
            f"{overlap}; ranks of one launch need the same flags and variables, so describe"
            " unlike ranks with --group"
        )
    return (
        f"{overlap}; keep separate runs apart with --slots, or with --cpus and --gpus. If these are"
        " ranks of one job, start them together with --group, or if its launcher miscounts them,"
        " set RANKPIN_LOCAL_RANK and RANKPIN_LOCAL_SIZE"
    )
