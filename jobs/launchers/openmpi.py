"""Open MPI's `mpirun`."""

import collections
import os
import re
from collections.abc import Mapping, Sequence

from rankpin.common.getopt import count
from rankpin.common.idlist import format_ids
from rankpin.jobs.launchers.dialect import Dialect, Options, hwloc_objects, mpiexec_grammar
from rankpin.jobs.launchers.exports import Export, first_touch_suffices, omissions
from rankpin.jobs.launchers.hosts import known_hosts
from rankpin.jobs.launchers.launcher import MPIEXEC, Launcher
from rankpin.jobs.launchers.mpi import OPEN_MPI
from rankpin.jobs.launchers.ordering import host_file, local_ranks_variable
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank, reordered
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
    mentions = r"open-?mpi|OMPI_|hpc-?x"
    option_variables = (
        ("bind-to", "OMPI_MCA_hwloc_base_binding_policy"),
        ("map-by", "OMPI_MCA_rmaps_base_mapping_policy"),
    )

    def ranks_per_node(self, options: Options, node: Node | None) -> int | None:
        level, each = _mapping(options)
        if not each:
            return super().ranks_per_node(options, node)
        objects = hwloc_objects(node, level) if node else None
        if level == "node":
            return each
        return each * len(objects) if objects else None

    def spreads_over_nodes(self, options: Options) -> bool:
        by_node = _mapping(options) == ("node", None) or options.get("rank-by") == "node"
        return by_node or ":span" in options.get("map-by", "").lower()

    def cpus_per_rank(self, options: Options) -> int | None:
        elements = re.search(r"pe=(\d+)", options.get("map-by", ""), re.IGNORECASE)
        return count(elements[1]) if elements else None

    def bind(self, options: Options, node: Node, ranks: int, total: int) -> Sequence[Ids] | None:
        """Each rank is mapped to an object, and bound to the least used ones that meet it."""
        if any(name in options for name in ("rank-by", "rankfile", "cpu-set", "cpu-list")):
            return None
        unit = "hwthread" if "use-hwthread-cpus" in options else "core"
        default = unit if total <= 2 else "numa"
        level, each = _mapping(options)
        width = self.cpus_per_rank(options)
        binding = options.get("bind-to", "").lower().partition(":")[0]
        if not binding and width:
            binding = unit
        elif not binding:
            binding = default if each or level in ("", "slot", "node") else level
        if binding == "none":
            return [node.cpus] * ranks
        homes = [node.cpus] if level in ("slot", "node") else hwloc_objects(node, level or default)
        objects = hwloc_objects(node, binding)
        if not homes or not objects:
            return None
        uses = collections.Counter[Ids]()
        masks = []
        for rank in range(ranks):
            home = homes[rank // (each or 1) % len(homes)]
            taken = sorted((cpus for cpus in objects if cpus & home), key=uses.__getitem__)
            taken = taken[: width or 1]
            uses.update(taken)
            masks.append(frozenset[int]().union(*taken))
        overloaded = binding == unit and uses.total() > len(uses)
        return None if overloaded else masks

    def assumption(self, options: Options) -> str:
        is_default = "map-by" not in options and options.get("bind-to") != "none"
        return "Open MPI 4 and its default mapping" if is_default else ""

    def width_flags(self, options: Options, node: Node, cores: int) -> tuple[Options, int]:
        level, each = _mapping(options)
        mapping = "node" if level == "node" else "slot"
        if each:
            mapping = f"ppr:{each}:{level}"
        # -npernode is a mapping too, and mpirun takes only one.
        replaced = "ntasks-per-node" if "ntasks-per-node" in options else "map-by"
        flags = {replaced: f"--map-by {mapping}:PE={cores}"}
        if options.get("bind-to", "core") != "core":
            flags["bind-to"] = "--bind-to core"
        return flags, cores * len(node.cores[0].cpus)


def _mapping(options: Options) -> tuple[str, int | None]:
    """The level that ranks are mapped to, and with ppr, how many go to each object there."""
    words = options.get("map-by", "").lower().split(":")
    if words[0] == "ppr" and words[2:]:
        return words[2], count(words[1])
    per_node = count(options.get("ntasks-per-node"))
    return ("node", per_node) if per_node and not words[0] else (words[0], None)


class OpenMpi(Launcher):
    kind = "openmpi"
    programs = (*MPIEXEC, "mpiexec.openmpi")
    env = local_rank.OPEN_MPI
    banner = "Open ?(MPI|RTE)|Spectrum"
    starts = (OPEN_MPI,)
    host_lists = ("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile")
    exports = (("rankfile", _rankfile),)
    follows_orders = True
    dialect = OpenMpiDialect()

    def flags(self, shape: JobShape) -> list[str]:
        if shape.fills_in_order:
            mapping = [f"ppr:{shape.ranks_per_node}:node:oversubscribe"]
        else:  # round the hosts, but numbered host by host
            mapping = ["node:oversubscribe", "--rank-by", "slot"]
        return ["-n", str(shape.ranks), "--map-by", *mapping, "--bind-to", "none"]

    def arguments(self, shape: JobShape) -> list[str]:
        arguments = super().arguments(shape)
        if order := shape.order_across_nodes:
            hosts, extra = known_hosts(OpenMpiDialect.grammar, self.extra, self.host_lists)
            # A rankfile would bind the ranks too. Open MPI 4's seq knows this host only by name.
            here = os.uname().nodename.partition(".")[0]
            hosts = [here if host in ("localhost", "127.0.0.1") else host for host in hosts]
            mapping = ["--map-by", "seq:oversubscribe", "--hostfile", host_file(order, hosts)]
            arguments = ["-n", str(shape.ranks), *mapping, "--bind-to", "none", *extra]
        elif not shape.fills_in_order:
            hosts, extra = known_hosts(OpenMpiDialect.grammar, self.extra, self.host_lists)
            if len(hosts) > shape.nodes:
                arguments = [*self.flags(shape), "--host", ",".join(hosts[: shape.nodes]), *extra]
        if shape.order and local_ranks_variable(shape.order, self.env):
            arguments += ["-x", reordered.VARIABLE]
        if self.typed_name == self.path:
            # Called by its path, Open MPI puts its own folder first on the ranks' PATH.
            arguments += ["env", f"PATH={os.environ.get('PATH', os.defpath)}"]
        return arguments

    def variables(self) -> Mapping[str, str | None]:
        if os.geteuid() != 0:
            return {}
        # Containers and CI run as root, and whoever ran rankpin there has already chosen to.
        return {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
