"""`rankpin exec` with a sampler beside it: python -m THIS FOLDER [OPTION]... -- PROGRAM.

The program still takes the rank's own process. A detached one samples it, and keeps the rank's
report in FOLDER up to date, since the launcher may kill it as soon as the program ends.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from rankpin.common import procfs
from rankpin.common.errors import RankpinError, warn
from rankpin.common.files import write_atomically
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.sampler import RankSampler
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.exec.execute import become, bind_rank
from rankpin.mapper.binding.driver import visible_gpus
from rankpin.mapper.binding.observe import identify

_REWRITE_AFTER = 0.1  # of the time run so far, to spare a file system that all ranks share


def read_reports(folder: Path) -> list[NodeReport]:
    return [NodeReport.decode(file.read_text()) for file in folder.glob("*.report")]


def _main(folder: Path, arguments: list[str]) -> None:
    launchers_cpus = procfs.affinity(0)
    args, bound = ExecArgs.parse(arguments), bind_rank(arguments, warn)
    assert args is not None
    assert bound is not None
    path, program, environ = bound
    node = args.node(environ)
    rank = replace(identify(os.getpid(), environ), command=os.path.basename(path))
    job = NodeReport.of_job(rank.host, node, launchers_cpus, environ)
    file = folder / f"{rank.host}-{rank.pid}.report"
    write_atomically(file, job.having([rank], {}).encode())
    visible_gpus(environ)  # slow, but remembered: better now than while a brief program runs
    started, _closed_by_exec = os.pipe()
    if _detach(keeping=[started]):
        os.read(started, 1)  # what runs before the exec is not the program
        with contextlib.suppress(RankpinError):  # the run is over, and its folder has gone
            _keep_reporting(RankSampler(rank, node, bound=True), job, file)
        os._exit(0)
    become(path, program, environ)


def _keep_reporting(sampler: RankSampler, job: NodeReport, file: Path) -> None:
    start = due = time.monotonic()

    def write(gpus_in_use: Mapping[str, bool]) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _REWRITE_AFTER * (now - start)
            with sampler.budget.spending():
                write_atomically(file, job.having([sampler.summary()], gpus_in_use).encode())

    sampler.follow(write)


def _detach(keeping: Collection[int]) -> bool:
    """Fork a process that is no child of the program's and holds none of its files. True in it."""
    if child := os.fork():
        os.waitpid(child, 0)
        return False
    if os.fork():
        os._exit(0)
    os.setsid()
    for checkpoint_signal in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(checkpoint_signal, signal.SIG_IGN)
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, procfs.listing(os.getpid(), "fd"))).difference(keeping):
        os.dup2(null, descriptor)
    return True


if __name__ == "__main__":
    try:
        _main(Path(sys.argv[1]), sys.argv[2:])
    except RankpinError as error:
        warn(f"error: {error}")
        sys.exit(2)
