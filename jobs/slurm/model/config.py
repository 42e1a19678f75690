"""The settings of a Slurm cluster that decide where tasks run."""

from collections.abc import Collection
from dataclasses import dataclass

from rankpin.common.grouping import grouped
from rankpin.mapper.node import Core, Node


@dataclass(frozen=True)
class SlurmConfig:
    """None is unknown. The other defaults are those of slurm.conf."""

    version: tuple[int, ...] | None = None
    whole_nodes: Collection[str] | None = None  # partitions that never share a node; "*" is all
    shared_qos: Collection[str] = ()  # these share nodes all the same
    socket: str | None = None  # what Slurm calls a socket: package, numa or l3
    threads_per_core: int | None = None  # what a job gets without --threads-per-core; None is all
    cpus_are_cores: bool = False  # the node's CPUs= counts cores, not hardware threads
    block_default: bool | None = None  # CR_CORE_DEFAULT_DIST_BLOCK
    default_binding: str = ""  # TaskPluginParam, or the partition's CpuBind
    autobind: str = ""  # the binding of a step whose tasks do not fill its sockets or cores
    binds_tasks: bool = True  # task/affinity
    confines_gpus: bool | None = None  # ConstrainDevices
    cpus_per_gpu: int | None = None  # DefCpuPerGPU

    @property
    def is_recent(self) -> bool:
        """From 23.11, as an unknown version is taken to be."""
        return self.version is None or self.version >= (23, 11)

    @property
    def srun_inherits_cpus(self) -> bool:
        """Whether srun reads SLURM_CPUS_PER_TASK. 22.05 and 23.02 read SRUN_CPUS_PER_TASK."""
        return self.version is None or not (22, 5) <= self.version < (23, 11)

    def sockets(self, node: Node) -> list[list[Core]]:
        """In Slurm's order, with the reserved cores."""
        cores = sorted(
            node.cores + node.off_limits,
            key=lambda core: (core.package, core.numa, core.l3 or 0, core.cpus),
        )
        return list(grouped(cores, lambda core: getattr(core, self.socket or "package")).values())
