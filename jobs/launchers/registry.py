"""The launchers that rankpin knows, and finding the one to use here."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.programs import messages_of
from rankpin.jobs.launchers import flux, hydra, openmpi, pals, srun
from rankpin.jobs.launchers.exports import Export, numactl_lines
from rankpin.jobs.launchers.launcher import Launcher
from rankpin.jobs.launchers.mpi import Mpi
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan

# By preference. Flux often runs inside a Slurm job, so it comes first.
_KNOWN: tuple[type[Launcher], ...] = (
    flux.Flux,
    srun.Srun,
    openmpi.OpenMpi,
    hydra.Hydra,
    pals.Pals,
)
LAUNCHERS = {launcher.kind: launcher for launcher in _KNOWN}
FORMATS = {name: exporter for each in _KNOWN for name, exporter in each.exports}
FORMATS["numactl"] = numactl_lines

# Every MPI's launcher takes its nodes from these schedulers.
_SCHEDULERS_HOSTS = ("SLURM_JOB_ID", "PBS_NODEFILE", "LSB_HOSTS", "LSB_MCPU_HOSTS", "PE_HOSTFILE")


def export(name: str, plan: Plan, node: Node, nodes: int = 1) -> Export:
    """`plan`, which was made for `node`, repeated on each of `nodes` nodes."""
    if name not in FORMATS:
        raise RankpinError(unknown("format", name, FORMATS))
    return FORMATS[name](plan, node, nodes)


def find_launcher(mpi: Mpi | None = None, kind: str | None = None, nodes: int = 1) -> Launcher:
    """The scheduler's launcher inside an allocation, else the first that belongs to `mpi`.

    Several `nodes` with no allocation or host list can only come from Slurm, so it is asked.
    """
    if kind is not None and kind not in LAUNCHERS:
        raise RankpinError(unknown("launcher", kind, LAUNCHERS))
    for wanted in [[LAUNCHERS[kind]]] if kind else _by_preference(mpi, nodes):
        for launcher, path in _installed(wanted):
            return launcher(path, mpi)
    if kind:
        raise RankpinError(f"the launcher {kind} is not on PATH; load its module or choose another")
    raise RankpinError(
        f"found no launcher{f' for {mpi.name}' if mpi else ''}: load an MPI module, start inside"
        " a Slurm or Flux allocation, or `pip install mpich`"
    )


def reachable_nodes(launcher: Launcher) -> int | None:
    """How many nodes `launcher` can reach from here, or None if only it can tell."""
    slurm_nodes = os.environ.get("SLURM_JOB_NUM_NODES", "")
    if slurm_nodes.isdecimal() and launcher.job_variable in ("", srun.Srun.job_variable):
        return int(slurm_nodes)
    return None if launcher.job_variable or _has_hosts() else 1


def _by_preference(mpi: Mpi | None, nodes: int) -> Iterator[list[type[Launcher]]]:
    yield from ([each] for each in _KNOWN if os.environ.get(each.job_variable))
    if nodes > 1 and not _has_hosts():
        yield [srun.Srun]
    yield [each for each in _KNOWN if (mpi in each.starts if mpi else each.starts)]


def _has_hosts() -> bool:
    names = [*_SCHEDULERS_HOSTS, *(name for each in _KNOWN for name in each.host_lists)]
    return any(name in os.environ for name in names)


@functools.cache
def _version_banner(program: str) -> str:
    return messages_of([program, "--version"])


def _installed(wanted: Sequence[type[Launcher]]) -> Iterator[tuple[type[Launcher], str]]:
    """Those of `wanted`, as mpi4py looks for a library: beside Python, then along PATH."""
    programs = dict.fromkeys(program for launcher in wanted for program in launcher.programs)
    beside_python = [os.path.dirname(sys.executable)] if sys.prefix != "/usr" else []
    for folder in [*beside_python, *os.get_exec_path()]:
        for path in filter(None, (shutil.which(program, path=folder) for program in programs)):
            for launcher in wanted:
                if not launcher.banner or re.search(launcher.banner, _version_banner(path)):
                    yield launcher, path
