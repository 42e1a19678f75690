"""Checking as a rank's own program. Reports meet through MPI, or else node by node in files."""

import contextlib
import ctypes
import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rankpin.common import procfs
from rankpin.common.files import cache_directory, write_atomically
from rankpin.jobs.check.gpu_monitor import GpuMonitor
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.verdict import Verdict, judge
from rankpin.jobs.check.worlds import separate_worlds, should_share_a_world
from rankpin.jobs.launchers.mpi import mpi4py_banner, mpi_of_mpi4py
from rankpin.mapper.binding.allocation import siblings
from rankpin.mapper.binding.local_rank import LocalRank, find_local_rank
from rankpin.mapper.binding.observe import Observation, observe
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan

PATIENCE_SECONDS = 120.0  # for ranks that are running
LATE_START_SECONDS = 3.0  # for ranks that have yet to appear

# Run in a child, since an MPI that cannot start ends its process.
_GATHER = """
import json, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
print("\\n" + json.dumps([world.size, world.gather(sys.stdin.read())]))
"""


def check_as_rank(node: Node, plan: Plan | None, use_mpi: bool) -> Verdict | None:
    """The verdict, on the one rank that is to print it."""
    _start_openmp_team()
    seen = observe(node)
    gpus = GpuMonitor(node)
    gpus.poll()
    # No rank has opened its GPU, so NVML can only tell which of them others are using.
    taken = {pci: True for pci, in_use in gpus.in_use.items() if in_use}
    job = NodeReport.around(seen, node)
    if use_mpi and should_share_a_world(seen) and _has_mpi4py():
        size, gathered = _gather(job.having([seen], taken))
        if size == seen.ranks:
            return _judged([NodeReport.decode(word) for word in gathered or ()], size, plan)
        seen = replace(seen, lone_world=_world_problem(seen, size))
    local = find_local_rank(os.getpid(), dict(os.environ))
    return _judged(_meet_on_node(job.having([seen], taken), local), local.size, plan)


def _judged(reports: list[NodeReport], expected: int, plan: Plan | None) -> Verdict | None:
    return replace(judge(reports, expected, plan), self_reported=True) if reports else None


def _start_openmp_team() -> None:
    """Where threads are to be pinned, have a real OpenMP runtime show where they go."""
    if os.environ.get("OMP_PLACES") or os.environ.get("OMP_PROC_BIND"):
        with contextlib.suppress(OSError):
            ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).sched_yield, None, 0, 0)


def _has_mpi4py() -> bool:
    return importlib.util.find_spec("mpi4py") is not None and bool(mpi4py_banner())


def _gather(report: NodeReport) -> tuple[int, list[str] | None]:
    """The size of this rank's world (0 if MPI did not start), and on its rank 0 every report."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _GATHER],
            input=report.encode(),
            capture_output=True,
            text=True,
            errors="replace",
            close_fds=False,  # one of them is the launcher's PMI socket
            timeout=PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return 0, None
    answer = re.search(r"^\[\d+, .*\]$", child.stdout, re.MULTILINE)
    size, gathered = json.loads(answer[0]) if answer else (0, None)
    return size, gathered


def _world_problem(seen: Observation, size: int) -> str:
    mpi = mpi_of_mpi4py()
    outcome = f"made a world of {size}, not {seen.ranks}" if size else "failed to start"
    evidence = f"mpi4py's {mpi.name if mpi else 'MPI'} {outcome}"
    return f"{separate_worlds(seen, mpi, evidence)} (--no-mpi skips this test)"


def _meet_on_node(own: NodeReport, local: LocalRank) -> list[NodeReport]:
    """Local rank 0 takes the others' files. A rank whose file nobody takes speaks for itself."""
    folder = cache_directory("checks") if local.size > 1 and local.daemon else None
    if folder is None:
        return [own]
    files = [folder / f"{os.uname().nodename}-{local.daemon}-{i}.report" for i in range(local.size)]
    if local.index == 0:
        return [own, *_collect(files[1:], local)]
    write_atomically(files[local.index], own.encode())
    if any(not files[local.index].exists() for _ in _while_others_run(local)):
        return []
    files[local.index].unlink(missing_ok=True)
    return [own]


def _collect(files: list[Path], local: LocalRank) -> list[NodeReport]:
    reports: dict[Path, NodeReport] = {}
    for _ in _while_others_run(local):
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                if file not in reports:
                    report = NodeReport.decode(file.read_text())
                    if procfs.name(report.ranks[0].pid):  # else a killed check left it
                        reports[file] = report
                        file.unlink()
        if len(reports) == len(files):
            break
    return list(reports.values())


def _while_others_run(local: LocalRank) -> Iterator[None]:
    start = time.monotonic()
    while (waited := time.monotonic() - start) < PATIENCE_SECONDS:
        alone = waited > LATE_START_SECONDS and not siblings(local, dict(os.environ))
        yield
        if alone:
            return
        time.sleep(0.02 + waited / 20)
