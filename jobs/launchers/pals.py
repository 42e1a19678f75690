"""HPE's PALS, the `mpiexec` of Cray systems without Slurm."""

from collections.abc import Sequence

from rankpin.common.errors import RankpinError
from rankpin.common.getopt import count
from rankpin.jobs.launchers import rank_lists
from rankpin.jobs.launchers.dialect import Dialect, Options, mpiexec_grammar
from rankpin.jobs.launchers.exports import (
    CpuSets,
    Export,
    colon_list,
    cpu_sets,
    first_touch_suffices,
    omissions,
)
from rankpin.jobs.launchers.launcher import MPIEXEC, Launcher
from rankpin.jobs.launchers.mpi import CRAY_MPICH, MPICH
from rankpin.jobs.launchers.rank_lists import Ids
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


class PalsDialect(Dialect):
    grammar = mpiexec_grammar(
        "ppn:ntasks-per-node d:depth genv:env",
        "depth cpu-bind mem-bind gpu-bind env envlist hosts path pmi",
    )
    lists = (("list", rank_lists.ids, ":"),)
    mentions = r"PALS_|cray-pals"
    rank_variables = ("PMI_LOCAL_RANK",)
    size_variables = ("PMI_LOCAL_SIZE",)

    def cpus_per_rank(self, options: Options) -> int | None:
        return count(options.get("depth"))

    def bind(self, options: Options, node: Node, ranks: int, total: int) -> Sequence[Ids] | None:
        if "none" in options.get("cpu-bind", ""):
            return [node.cpus] * ranks
        depth = self.cpus_per_rank(options)
        by_depth = "depth" in options.get("cpu-bind", "").split(",")
        if not by_depth or not depth or depth * ranks > len(node.core_of):
            return None
        return [frozenset(range(rank * depth, (rank + 1) * depth)) for rank in range(ranks)]

    def width_flags(self, options: Options, node: Node, cores: int) -> tuple[Options, int]:
        return {"depth": f"--depth={cores}"}, cores

    def cpu_flag(self, cpus: CpuSets, kind: str) -> str:
        return f"--cpu-bind=list:{colon_list(cpus)}"

    def memory_flag(self, domains: CpuSets, preferred: bool) -> str:
        return f"--mem-bind=list:{colon_list(domains)}"


class Pals(Launcher):
    kind = "pals"
    programs = MPIEXEC
    env = local_rank.PALS
    banner = r"^mpi(exec|run) version \d"
    starts = (CRAY_MPICH, MPICH)
    exports = (("pals", _export),)
    dialect = PalsDialect()

    def flags(self, shape: JobShape) -> list[str]:
        if not shape.fills_in_order:
            raise RankpinError(
                f"PALS fills each node in turn, so it cannot spread {shape.ranks} ranks evenly over"
                f" {shape.nodes} nodes; make -n a multiple of -N"
            )
        return ["-n", str(shape.ranks), "--ppn", str(shape.ranks_per_node), "--cpu-bind", "none"]
