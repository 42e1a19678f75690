"""Checking an application from outside. As a module, reports a Slurm job's ranks on this node."""

import os
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.check.verdict import RankReport
from rankpin.jobs.check.worlds import infer_lone_world
from rankpin.mapper.binding.apply import PLAN_VARIABLE
from rankpin.mapper.binding.decide import whole_node
from rankpin.mapper.binding.driver import opened_gpus, visible_gpus
from rankpin.mapper.binding.local_rank import ALONE, find_launcher
from rankpin.mapper.binding.observe import AskDriver, observe
from rankpin.mapper.node import Node

_LINE_LENGTH = 800  # srun passes on lines this short whole


def report_on(pid: int, node: Node, ask_driver: AskDriver = visible_gpus) -> RankReport:
    def gpus(environ: Mapping[str, str]) -> list[str] | None:
        # In another device cgroup the same variables name other GPUs; what it holds open is true.
        visible, opened = ask_driver(environ), opened_gpus(procfs.open_files(pid))
        return opened if opened and not set(visible or ()) <= set(opened) else visible

    seen = observe(pid, node, gpus)
    return RankReport(seen, infer_lone_world(seen))


def application(pids: Iterable[int]) -> int:
    """Of one rank's processes, the one that matters: not its wrapper script, nor a helper."""

    def weight(pid: int) -> tuple[bool, int]:
        resident = procfs.status(pid, "VmRSS").removesuffix("kB")
        return PLAN_VARIABLE in procfs.environment(pid), int(resident or 0)

    return max(pids, key=weight)


def ranks_among(pids: Iterable[int]) -> list[int]:
    """One process for each rank, leaving out tasks that only launch other ranks."""
    groups: defaultdict[tuple[str | None, ...], list[int]] = defaultdict(list)
    daemons = set()
    for pid in pids:
        environ = procfs.environment(pid)
        launcher, daemon = find_launcher(pid, environ)
        if launcher is not ALONE:
            names = ("SLURMD_NODENAME", "SLURM_STEP_ID", "PMIX_NAMESPACE", launcher.rank)
            groups[launcher.name, *map(environ.get, names)].append(pid)
            daemons.add(daemon)
    return [
        application(group)
        for group in groups.values()
        if daemons.isdisjoint(group) and "srun" not in map(procfs.name, group)
    ]


def reports_on_processes(pids: Iterable[int], node: Node) -> list[RankReport]:
    """The ranks at or below each of `pids`; where there is none, that process itself."""
    chosen = set()
    for pid in pids:
        if not procfs.name(pid):
            raise RankpinError(f"there is no process {pid} on this node; --job reaches other nodes")
        if not procfs.read(pid, "maps"):
            raise RankpinError(f"cannot read process {pid}: it has ended or is another user's")
        chosen.update(ranks_among([pid, *procfs.descendants(pid)]) or [pid])
    return [report_on(pid, node) for pid in chosen]


def _report_job_on_this_node(topology: str | None) -> None:
    def of_another_step(pid: int) -> bool:
        theirs = procfs.environment(pid)
        job, step = (theirs.get(n) == os.environ[n] for n in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        return job and not step

    node = whole_node(topology)
    for pid in ranks_among(filter(of_another_step, procfs.processes())):
        report = report_on(pid, node)
        if report.seen.host == os.environ["SLURMD_NODENAME"] and report.seen.threads:
            text = report.encode().replace(" ", "\\u0020")
            print(*textwrap.wrap(text, _LINE_LENGTH, break_on_hyphens=False), ";", sep="\n")


if __name__ == "__main__":
    try:
        _report_job_on_this_node(sys.argv[1] or None)
    except RankpinError as error:
        sys.exit(str(error))
