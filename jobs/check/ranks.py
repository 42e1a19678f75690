"""Finding the process at the root of each rank, by ancestry: a rank may clear its variables."""

import contextlib
from collections.abc import Collection, Iterable

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.assignment import Assignment, assignment
from rankpin.mapper.binding.local_rank import (
    ALONE,
    LAUNCHER_ENVS,
    SLOTS,
    LauncherEnv,
    LocalRank,
    find_launcher,
    find_local_rank,
)
from rankpin.mapper.binding.observe import Observation, identify

# With these a launcher starts ranks elsewhere. They are no ranks, and nor is what runs them.
_REMOTE_STARTERS = ("srun", "ssh", "rsh", "qrsh", "blaunch", "pbs_tmrsh")
_TASKS = {launcher.name: launcher for launcher in (ALONE, SLOTS)}


def ranks_of_processes(pids: Iterable[int]) -> list[Observation]:
    """The ranks at or below each of `pids`; where there is none, that process itself."""
    found: dict[int, Observation] = {}
    for pid in pids:
        if not procfs.name(pid):
            raise RankpinError(f"there is no process {pid} on this node; --job reaches other nodes")
        if not procfs.read(pid, "maps"):
            raise RankpinError(f"cannot read process {pid}: it has ended or is another user's")
        found |= {rank.pid: rank for rank in ranks_from(pid) or [lone_process(pid)]}
    return outermost(found.values())


def lone_process(pid: int) -> Observation:
    return identify(pid, procfs.environment(pid), LocalRank(ALONE, 0, 1, 0))


def outermost(ranks: Collection[Observation]) -> list[Observation]:
    """Without those that are only a part of another's process tree."""
    inner = {pid for rank in ranks for pid in procfs.descendants(rank.pid)}
    return [rank for rank in ranks if rank.pid not in inner]


def ranks_from(
    pid: int, known: Observation | None = None, ignored: Collection[int] = ()
) -> list[Observation]:
    """The innermost ranks at or below `pid`, which is rank `known` if its variables name none."""
    own = _by_variables(pid, None) or known
    inner = _ranks_below(pid, own, ignored)
    if inner or own is None or launches_ranks(pid, ignored):
        return inner
    return [own]


def launches_ranks(pid: int, ignored: Collection[int] = ()) -> bool:
    """Whether it is, or runs, a launcher whose ranks are not below it or have yet to start."""
    tree = [each for each in (pid, *procfs.descendants(pid)) if each not in ignored]
    return _launcher_named(pid) is not None or "srun" in map(procfs.name, tree)


def _ranks_below(
    parent: int, enclosing: Observation | None, ignored: Collection[int]
) -> list[Observation]:
    found, nameless = [], []
    for child in sorted(set(procfs.children(parent)).difference(ignored)):
        if rank := _by_variables(child, enclosing):
            found += ranks_from(child, rank, ignored)
        elif inner := _ranks_below(child, enclosing, ignored):
            found += inner
        elif procfs.is_running(child) and procfs.name(child) not in _REMOTE_STARTERS:
            nameless.append(child)
    if launcher := _launcher_named(parent):
        nameless = [child for child in nameless if not launches_ranks(child, ignored)]
        found += _by_order(nameless, found, launcher, parent)
    return found


def _by_variables(pid: int, enclosing: Observation | None) -> Observation | None:
    """None unless its variables make it a rank, and another than the one that it descends from."""
    environ = procfs.environment(pid)
    launcher, daemon = find_launcher(pid, environ)
    with contextlib.suppress(RankpinError):  # variables that contradict each other name no rank
        if (task := _as_task(pid, environ)) and (
            launcher is ALONE or _plan_at_start(pid, daemon) != task.planned
        ):
            return None if enclosing and enclosing.planned == task.planned else task
        if launcher is ALONE:
            return None
        local = find_local_rank(pid, environ)
        place = (local.launcher.name, local.index)
        if enclosing is None or place != (enclosing.launcher, enclosing.local_rank):
            return identify(pid, environ, local)
    return None


def _as_task(pid: int, environ: dict[str, str]) -> Observation | None:
    """If its plan is that of a slot, or of a process that was bound with no launcher."""
    planned = assignment(environ)
    launcher = planned and _TASKS.get(planned.launcher)
    if not (planned and launcher):
        return None
    local = LocalRank(launcher, planned.rank.rank, planned.local_ranks, procfs.parent(pid))
    return identify(pid, environ, local)


def _plan_at_start(pid: int, daemon: int) -> Assignment | None:
    """That of the rank's first process, which `daemon` started and `pid` descends from."""
    while daemon and (parent := procfs.parent(pid)) not in (daemon, 0):
        pid = parent
    return assignment(procfs.environment(pid))


def _launcher_named(pid: int) -> LauncherEnv | None:
    name = procfs.name(pid)
    return next((env for env in LAUNCHER_ENVS if name.startswith(env.daemons)), None)


def _by_order(
    pids: list[int], siblings: list[Observation], launcher: LauncherEnv, daemon: int
) -> list[Observation]:
    """A daemon starts its ranks in order, so its other children take the places that are left."""
    size = siblings[0].local_ranks if siblings else len(pids)
    left = sorted(set(range(size)) - {rank.local_rank for rank in siblings})
    return [
        identify(pid, {}, LocalRank(launcher, index, size, daemon))
        for pid, index in zip(pids, left, strict=False)
    ]
