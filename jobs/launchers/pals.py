"""HPE's PALS, the `mpiexec` of Cray systems without Slurm."""

from rankpin.jobs.launchers.exports import (
    Export,
    colon_list,
    cpu_sets,
    first_touch_suffices,
    omissions,
)
from rankpin.jobs.launchers.launcher import MPIEXEC, Launcher
from rankpin.jobs.launchers.mpi import CRAY_MPICH, MPICH
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan


def _export(plan: Plan, node: Node, nodes: int) -> Export:
    count = len(plan.ranks)
    text = f"-n {count * nodes} --ppn {count} --cpu-bind=list:{colon_list(cpu_sets(plan))}"
    if bound := all(rank.memory.policy == "bind" for rank in plan.ranks):
        text += f" --mem-bind=list:{colon_list([rank.memory.nodes for rank in plan.ranks])}"
    return Export(text + "\n", tuple(omissions(plan, bound or first_touch_suffices(plan, node))))


class Pals(Launcher):
    kind = "pals"
    programs = MPIEXEC
    env = local_rank.PALS
    banner = r"^mpi(exec|run) version \d"
    starts = (CRAY_MPICH, MPICH)
    exports = (("pals", _export),)

    def flags(self, shape: JobShape) -> list[str]:
        return ["-n", str(shape.ranks), "--ppn", str(shape.ranks_per_node), "--cpu-bind", "none"]
