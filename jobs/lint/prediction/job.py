"""The job that a script's header asks for: its nodes, its share of one, and its variables."""

import functools
import math
import re
from dataclasses import dataclass

from rankpin.common.getopt import count
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.header import Header
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.slurm.model.allocation import Allocation, allocate_job
from rankpin.jobs.slurm.model.request import TaskRequest
from rankpin.jobs.slurm.options import gpu_count, gpus_on_node

# Options that reach srun through the environment, from sbatch or from the script itself.
VARIABLES = {
    name: "SLURM_" + name.upper().replace("-", "_")
    for name in (
        *("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "threads-per-core"),
        *("gpus", "gpus-per-node", "gpus-per-task", "tres-per-task", "gres-flags", "cpus-per-gpu"),
        *("cpu-bind", "mem-bind", "gpu-bind", "tres-bind", "distribution", "hint", "overcommit"),
    )
} | {"nodes": "SLURM_JOB_NUM_NODES"}


@dataclass(frozen=True)
class BatchJob:
    header: Header
    machine: Machine
    presumed_whole: bool = False  # a launch fits only where the site gives whole nodes unasked

    @property
    def is_described(self) -> bool:
        """Without directives, any option may have been on sbatch's command line."""
        return bool(self.header.settings)

    @functools.cached_property
    def options(self) -> dict[str, str]:
        return {name: flag.value for name, flag in self.header.settings.items()}

    @property
    def is_exclusive(self) -> bool:
        slurm = self.machine.slurm
        whole, partitions = slurm.whole_nodes or (), self.options.get("partition", "").split(",")
        by_site = "*" in whole or all(partition in whole for partition in partitions)
        if self.presumed_whole or (by_site and self.options.get("qos") not in slurm.shared_qos):
            return True
        return self.options.get("exclusive") in ("", "topo")  # =user and =mcs still share

    @property
    def has_whole_nodes(self) -> bool:
        return self.is_exclusive or bool(self.allocation and self.allocation.is_whole_node)

    @property
    def may_share_nodes(self) -> bool:
        return self.is_described and not self.has_whole_nodes

    @property
    def counts_only_nodes(self) -> bool:
        """As is usual at sites that never share a node."""
        sizes = ("cpus-per-task", "cpus-per-gpu")
        return "nodes" in self.options and not (self.tasks_per_node or self.options.keys() & sizes)

    @property
    def cpus_per_task(self) -> int | None:
        return count(self.options.get("cpus-per-task"))

    @functools.cached_property
    def nodes(self) -> int | None:
        """The fewest that will do."""
        if not self.is_described or "nodes" in self.options:
            return count(self.options.get("nodes", "").partition("-")[0])
        total, node = count(self.options.get("ntasks")) or 1, self.machine.node
        if per_node := count(self.options.get("ntasks-per-node")):
            return math.ceil(total / per_node)
        per_task = gpu_count(self.options.get("gpus-per-task")) or 0
        gpus = gpu_count(self.options.get("gpus")) or total * per_task
        if not node:
            return 1 if total == 1 and gpus <= 1 else None
        whole = allocate_job(node, self.machine.slurm, self._request(1, None), exclusive=True)
        capacity = whole.cpu_count // (self.cpus_per_task or 1) if whole else 1
        return max(math.ceil(total / capacity), math.ceil(gpus / (len(node.gpus) or 1)))

    @functools.cached_property
    def tasks_per_node(self) -> int | None:
        """On the fullest node; None if the header gives no count of tasks."""
        total, per_node = (count(self.options.get(n)) for n in ("ntasks", "ntasks-per-node"))
        if total and self.nodes:
            return math.ceil(total / self.nodes)
        if per_node or total:
            return per_node
        gpus = gpus_on_node(self.options | {"gpus-per-task": ""}, self.nodes, 1)
        if gpus and (per_gpu := count(self.options.get("ntasks-per-gpu"))):
            return gpus * per_gpu
        per_task = gpu_count(self.options.get("gpus-per-task"))
        return max(1, gpus // per_task) if gpus and per_task else None

    @property
    def gpus_per_node(self) -> int | None:
        return gpus_on_node(self.options, self.nodes, self.tasks_per_node or 1)

    @functools.cached_property
    def allocation(self) -> Allocation | None:
        """On a node that is empty. None if there is no node, or the job does not fit it."""
        if not (node := self.machine.node):
            return None
        request = self._request(self.tasks_per_node or 1, self.gpus_per_node)
        whole = self.is_exclusive or not self.is_described
        return allocate_job(node, self.machine.slurm, request, whole)

    @property
    def slots_per_node(self) -> int | None:
        """SLURM_TASKS_PER_NODE, which is how many ranks an MPI's launcher puts on a node."""
        if self.tasks_per_node or not self.is_described or not self.allocation:
            return self.tasks_per_node
        return self.allocation.cpu_count // (self.cpus_per_task or 1)

    def variables(self) -> Variables:
        """Those that the batch shell starts with."""
        given = dict(self.options)
        if self.nodes:
            given["nodes"] = str(self.nodes)
            if "ntasks" not in given and self.tasks_per_node:
                given["ntasks"] = str(self.nodes * self.tasks_per_node)
        if re.fullmatch(r"nomultithread|(compute|memory)_bound", given.get("hint", "")):
            given.setdefault("threads-per-core", "1")
        variables = Variables()
        for name, variable in VARIABLES.items():
            if name in given:
                variables.export(variable, given[name] or "1")
            elif self.is_described and name != "nodes":
                variables.unset(variable)
        known = {
            "SLURM_NNODES": given.get("nodes"),
            "SLURM_NPROCS": given.get("ntasks"),
            "SLURM_GPUS_ON_NODE": self.gpus_per_node,
            **dict.fromkeys(("SLURM_LOCALID", "SLURM_PROCID", "SLURM_NODEID"), "0"),
        }
        if (nodes := self.nodes) and (tasks := self.tasks_per_node):
            even = count(given["ntasks"]) == nodes * tasks
            repeat = f"(x{nodes})" if nodes > 1 else ""
            known["SLURM_TASKS_PER_NODE"] = f"{tasks}{repeat}" if even else None
        if self.is_described and (job := self.allocation):
            # Whether idle hardware threads are counted differs between versions.
            known["SLURM_CPUS_ON_NODE"] = (
                job.cpu_count if job.cpu_count == len(job.cpus) else UNKNOWN
            )
        for name, value in known.items():
            if value:
                variables.export(name, str(value))
        return variables

    def _request(self, tasks: int, gpus: int | None) -> TaskRequest:
        return TaskRequest.of(self.options, tasks, gpus)
