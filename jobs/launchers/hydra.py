"""Hydra, the `mpiexec` of MPICH, MVAPICH and Intel MPI."""

import os
from collections.abc import Mapping, Sequence

from rankpin.common.errors import warn
from rankpin.common.getopt import count
from rankpin.common.programs import messages_of
from rankpin.jobs.launchers import rank_lists
from rankpin.jobs.launchers.dialect import Dialect, Options, hwloc_objects, mpiexec_grammar
from rankpin.jobs.launchers.exports import (
    CpuSets,
    Export,
    cpu_sets,
    first_touch_suffices,
    hydra_list,
    omissions,
)
from rankpin.jobs.launchers.hosts import known_hosts
from rankpin.jobs.launchers.launcher import MPIEXEC, Launcher
from rankpin.jobs.launchers.mpi import MPICH
from rankpin.jobs.launchers.ordering import enough_hosts, host_file, kept_file, node_of_each_rank
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank
from rankpin.mapper.binding.reordered import MAX_LENGTH
from rankpin.mapper.node import Node
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.placement import Plan
from rankpin.mapper.variables import MVAPICH_AFFINITY

_SRUN_AS_RSH = (
    "#!/bin/sh",
    "host=$1; shift; unset SLURM_NTASKS_PER_NODE",
    'exec srun -N1 -n1 -w "$host" --overlap --whole --cpu-bind=none --mpi=none sh -c "exec $*"',
)


def _export(plan: Plan, node: Node, nodes: int) -> Export:
    count = len(plan.ranks)
    text = f"-n {count * nodes} -ppn {count} -bind-to user:{hydra_list(cpu_sets(plan))}\n"
    return Export(text, tuple(omissions(plan, first_touch_suffices(plan, node))))


class HydraDialect(Dialect):
    grammar = mpiexec_grammar(
        "ppn:ntasks-per-node perhost:ntasks-per-node genv:env f:hostfile machinefile:hostfile",
        "bind-to map-by membind env envlist genvlist hosts path launcher bootstrap iface",
    )
    cpu_option = "bind-to"
    lists = (("user", lambda text: rank_lists.ids(text.replace("+", ",")), ","),)
    rank_variables = ("MV2_COMM_WORLD_LOCAL_RANK",)
    mentions = r"mpich|mvapich|hydra|intel-?mpi|\bimpi|I_MPI_"

    def bind(self, options: Options, node: Node, ranks: int, total: int) -> Sequence[Ids] | None:
        """Without -bind-to, MPICH binds nothing, but Intel MPI and MVAPICH have their own ways."""
        level, _, number = options.get("bind-to", "").partition(":")
        if level == "none":
            return [node.cpus] * ranks
        objects, width = hwloc_objects(node, level), count(number) or 1
        if not objects or "map-by" in options or (width > 1 and width * ranks > len(objects)):
            return None
        firsts = (rank * width % len(objects) for rank in range(ranks))
        return [frozenset[int]().union(*objects[first : first + width]) for first in firsts]

    def width_flags(self, options: Options, node: Node, cores: int) -> tuple[Options, int]:
        return {"bind-to": f"-bind-to core:{cores}"}, cores * len(node.cores[0].cpus)

    def cpu_flag(self, cpus: CpuSets, kind: str) -> str:
        return f"-bind-to user:{hydra_list(cpus)}"


class Hydra(Launcher):
    kind = "hydra"
    programs = (*MPIEXEC, "mpiexec.hydra")
    env = local_rank.HYDRA
    banner = r"HYDRA|Intel\(R\) MPI"
    starts = (MPICH,)
    host_lists = ("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE")
    exports = (("hydra", _export),)
    follows_orders = True
    dialect = HydraDialect()

    def flags(self, shape: JobShape) -> list[str]:
        # One rank at a time, round the hosts, also gives the right counts.
        per_node = shape.ranks_per_node if shape.fills_in_order else 1
        return ["-n", str(shape.ranks), "-ppn", str(per_node)]

    def arguments(self, shape: JobShape) -> list[str]:
        if order := shape.order_across_nodes:
            return ["-n", str(shape.ranks), *self._following(order)]
        if not shape.fills_in_order:
            hosts, extra = known_hosts(HydraDialect.grammar, self.extra, self.host_lists)
            if len(hosts) >= shape.nodes:
                slots = map("{}:{}".format, hosts, shape.counts)
                return ["-n", str(shape.ranks), "-hosts", ",".join(slots), *extra]
        return super().arguments(shape)

    def _following(self, order: RankOrder) -> list[str]:
        hosts, extra = known_hosts(HydraDialect.grammar, self.extra, self.host_lists)
        rank_map = ",".join(map(str, node_of_each_rank(order)))
        if len(rank_map) <= MAX_LENGTH and "-rankmap" in messages_of([self.path, "--help"]):
            slots = map("{}:{}".format, enough_hosts(order, hosts), map(len, order.nodes))
            return ["-f", kept_file(slots), "-rankmap", rank_map, *extra]
        warn(
            "without -rankmap, Hydra takes each run of ranks on a host for a node of its own, so"
            " they may not share memory; srun or a newer MPICH would"
        )
        arguments = ["-f", host_file(order, hosts), *extra]
        if "SLURM_JOB_ID" in os.environ and not {"-launcher", "-bootstrap"} & {*extra}:
            # Its own call of srun fails if a host is listed twice.
            remote_shell = kept_file(_SRUN_AS_RSH)
            os.chmod(remote_shell, 0o755)
            arguments += ["-launcher", "rsh", "-launcher-exec", remote_shell]
        return arguments

    def variables(self) -> Mapping[str, str | None]:
        intel = {"I_MPI_PIN": "off", "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT": "off"}
        return intel | dict.fromkeys(MVAPICH_AFFINITY, "0") | {"HYDRA_BINDING": None}
