"""Hydra, the `mpiexec` of MPICH, MVAPICH and Intel MPI."""

from collections.abc import Mapping

from rankpin.jobs.launchers.exports import (
    Export,
    cpu_sets,
    first_touch_suffices,
    hydra_list,
    omissions,
)
from rankpin.jobs.launchers.launcher import MPIEXEC, Launcher
from rankpin.jobs.launchers.mpi import MPICH
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan


def _export(plan: Plan, node: Node, nodes: int) -> Export:
    count = len(plan.ranks)
    text = f"-n {count * nodes} -ppn {count} -bind-to user:{hydra_list(cpu_sets(plan))}\n"
    return Export(text, tuple(omissions(plan, first_touch_suffices(plan, node))))


class Hydra(Launcher):
    kind = "hydra"
    programs = (*MPIEXEC, "mpiexec.hydra")
    env = local_rank.HYDRA
    banner = r"HYDRA|Intel\(R\) MPI"
    starts = (MPICH,)
    host_lists = ("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE")
    exports = (("hydra", _export),)

    def flags(self, shape: JobShape) -> list[str]:
        return ["-n", str(shape.ranks), "-ppn", str(shape.ranks_per_node)]

    def variables(self) -> Mapping[str, str | None]:
        intel = {"I_MPI_PIN": "off", "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT": "off"}
        return intel | {"HYDRA_BINDING": None}
