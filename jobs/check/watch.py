"""`rankpin exec` with an observer: python -m THIS FOLDER [OPTION]... -- PROGRAM.

The program still takes the rank's own process. A detached one samples it, ever more rarely, and
keeps in FOLDER the sample that shows it at its fullest.
"""

import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rankpin.common import procfs
from rankpin.common.errors import RankpinError, warn
from rankpin.common.files import write_atomically
from rankpin.jobs.check.running import application, report_on
from rankpin.jobs.check.verdict import RankReport
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.exec.execute import become, bind_rank
from rankpin.mapper.binding.driver import visible_gpus
from rankpin.mapper.binding.observe import GPU_VARIABLES, Observation, observe
from rankpin.mapper.node import Node

FIRST_PAUSE, LONGEST_PAUSE = 0.02, 2.0  # seconds
# Reading numa_maps walks the program's page tables, so sampling gets at most this share of time.
DUTY = 0.02


def read_reports(folder: Path) -> list[RankReport]:
    return [RankReport.decode(file.read_text()) for file in folder.glob("*.json")]


def _main(folder: Path, arguments: list[str]) -> None:
    args, rank = ExecArgs.parse(arguments), bind_rank(arguments, warn)
    assert args is not None
    assert rank is not None
    path, program, environ = rank
    node = args.node(environ)
    os.environ.clear()
    os.environ.update(environ)
    # Stands for a program that ends before its first sample. These pages are not the program's.
    seen = observe(None, node, ask_driver_once)
    seen = replace(seen, command=os.path.basename(path), pages_kib=())
    file = folder / f"{seen.rank}.json"
    write_atomically(file, RankReport(seen).encode())
    if _detach():
        with contextlib.suppress(RankpinError):  # the run is over, and its folder has gone
            for report in fuller_samples(seen, node):
                write_atomically(file, report.encode())
        os._exit(0)
    become(path, program, environ)


def _detach() -> bool:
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
    for descriptor in map(int, procfs.listing(os.getpid(), "fd")):
        os.dup2(null, descriptor)
    return True


def fuller_samples(kept: Observation, node: Node) -> Iterator[RankReport]:
    """Until the process of `kept` ends, each sample that shows its rank better than the last."""
    pid, pause = kept.pid, FIRST_PAUSE
    while procfs.is_running(pid):
        time.sleep(pause)
        started = time.thread_time()
        report = report_on(application([pid, *procfs.descendants(pid)]), node, ask_driver_once)
        cost = time.thread_time() - started
        if _fuller(report.seen, kept) and _steady(report.seen):
            kept = report.seen
            yield report
        pause = max(min(pause * 1.3, LONGEST_PAUSE), cost / DUTY)


def _fuller(seen: Observation, kept: Observation) -> bool:
    """A later sample wins, unless it shows the program not yet started or already winding down."""
    grown = sum(seen.pages_kib) > 1.1 * sum(kept.pages_kib)
    started = seen.planned is not None or kept.planned is None
    return started and (len(seen.threads) >= len(kept.threads) or grown)


def _steady(seen: Observation) -> bool:
    """While MPI starts, hwloc hops over every CPU to ask what it is; that is no binding."""
    time.sleep(FIRST_PAUSE)
    masks = [(procfs.affinity(thread.id), set(thread.cpus)) for thread in seen.threads]
    return bool(procfs.environment(seen.pid)) and all(now == then for now, then in masks if now)


def ask_driver_once(environ: Mapping[str, str]) -> list[str] | None:
    return _visible_gpus(tuple((n, environ[n]) for n in GPU_VARIABLES if n in environ))


@functools.cache
def _visible_gpus(variables: tuple[tuple[str, str], ...]) -> list[str] | None:
    return visible_gpus(dict(variables))


if __name__ == "__main__":
    try:
        _main(Path(sys.argv[1]), sys.argv[2:])
    except RankpinError as error:
        warn(f"error: {error}")
        sys.exit(2)
