"""Open MPI's `mpirun`."""

import os
import re
from collections.abc import Mapping

from rankpin.common.getopt import count
from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.dialect import Dialect, Options, mpiexec_grammar
from rankpin.jobs.launchers.exports import Export, first_touch_suffices, omissions
from rankpin.jobs.launchers.hosts import known_hosts
from rankpin.jobs.launchers.launcher import MPIEXEC, Launcher
from rankpin.jobs.launchers.mpi import OPEN_MPI
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan


def _rankfile(plan: Plan, node: Node, nodes: int) -> Export:
    # Open MPI numbers the cores that it can see in hwloc's order, whatever the kernel calls them.
    slot = {cpu: index for index, core in enumerate(node.cores) for cpu in core.cpus}
    slots = [format_ids(slot[cpu] for cpu in rank.cpus) for rank in plan.ranks]
    # A relative host is an error outside an allocation.
    hosts = ["localhost"] if nodes == 1 else [f"+n{index}" for index in range(nodes)]
    lines = [
        f"rank {index * len(slots) + local}={host} slot={cores}\n"
        for index, host in enumerate(hosts)
        for local, cores in enumerate(slots)
    ]
    notes = list(omissions(plan, first_touch_suffices(plan, node)))
    if nodes > 1:
        notes.append("+n0, +n1, ... are the hosts of the allocation, or of mpirun's --hostfile")
    if node.off_limits:
        notes.append(
            f"slots count the {len(node.cores)} usable cores only, as Open MPI does where a"
            " cgroup hides the others; confirm with --report-bindings"
        )
    return Export("".join(lines), tuple(notes))


class OpenMpiDialect(Dialect):
    grammar = mpiexec_grammar(
        "N:ntasks-per-node npernode:ntasks-per-node H:host machinefile:hostfile wd:wdir"
        " rf:rankfile",
        "bind-to map-by rank-by rankfile x path prefix cpu-set cpu-list output-filename timeout",
        **dict.fromkeys(("mca", "gmca", "prtemca", "pmixmca"), 2),
    )
    cpu_option = "bind-to"

    def ranks_per_node(self, options: Options) -> int | None:
        mapped = re.match(r"ppr:(\d+):node", options.get("map-by", ""))
        return count(mapped[1]) if mapped else super().ranks_per_node(options)

    def cpus_per_rank(self, options: Options) -> int | None:
        elements = re.search(r"pe=(\d+)", options.get("map-by", ""), re.IGNORECASE)
        return count(elements[1]) if elements else None


class OpenMpi(Launcher):
    kind = "openmpi"
    programs = (*MPIEXEC, "mpiexec.openmpi")
    env = local_rank.OPEN_MPI
    banner = "Open ?(MPI|RTE)|Spectrum"
    starts = (OPEN_MPI,)
    host_lists = ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile")
    exports = (("rankfile", _rankfile),)
    dialect = OpenMpiDialect()

    def flags(self, shape: JobShape) -> list[str]:
        if shape.fills_in_order:
            mapping = [f"ppr:{shape.ranks_per_node}:node:oversubscribe"]
        else:  # round the hosts, but numbered host by host
            mapping = ["node:oversubscribe", "--rank-by", "slot"]
        return ["-n", str(shape.ranks), "--map-by", *mapping, "--bind-to", "none"]

    def arguments(self, shape: JobShape) -> list[str]:
        arguments = super().arguments(shape)
        if not shape.fills_in_order:
            hosts, extra = known_hosts(OpenMpiDialect.grammar, self.extra, self.host_lists)
            if len(hosts) > shape.nodes:
                arguments = [*self.flags(shape), "--host", ",".join(hosts[: shape.nodes]), *extra]
        if self.typed_name == self.path:
            # Called by its path, Open MPI puts its own folder first on the ranks' PATH.
            arguments += ["env", f"PATH={os.environ.get('PATH', os.defpath)}"]
        return arguments

    def variables(self) -> Mapping[str, str | None]:
        if os.geteuid() != 0:
            return {}
        # Containers and CI run as root, and whoever ran rankpin there has already chosen to.
        return {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
