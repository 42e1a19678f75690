"""The machine that a script is judged for: a node, and what is known of its Slurm."""

import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

from rankpin.common.grouping import flat
from rankpin.jobs.slurm.model.config import SlurmConfig
from rankpin.jobs.slurm.model.partition import Partition, describe_partition
from rankpin.mapper.node import Node
from rankpin.mapper.topology.loading import load_node
from rankpin.mapper.topology.sites import site_file

# For each setting that may be unknown: the value that a prediction does not take it to have.
_ALTERNATIVES: dict[str, tuple[Any, str]] = {
    "version": ((23, 2), "Slurm is 22.05 or 23.02"),
    "block_default": (True, "the site distributes tasks in blocks"),
    "socket": ("numa", "Slurm takes each NUMA domain for a socket"),
    "confines_gpus": (False, "cgroups do not confine devices"),
}


@dataclass(frozen=True)
class Machine:
    """sites.toml explains the fields that it sets."""

    node: Node | None = None
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    per_task_gpus: bool = False
    foreign_pinning: str = ""
    mpiexec: str = ""
    partition: Partition | None = None  # where the Slurm at hand was asked
    guessed_numbering: bool = False  # Slurm gave the node's shape, but not its CPUs' numbers

    def without_reserved_cores(self) -> "Machine":
        """As --core-spec=0 leaves it."""
        if not self.node:
            return self
        cores = flat(self.slurm.sockets(self.node))
        return replace(self, node=replace(self.node, cores=tuple(cores), off_limits=()))

    def alternatives(self) -> Iterator[tuple[str, "Machine"]]:
        """The other machines that this one may be, each with its condition; the nearest first."""
        unknown = [name for name in _ALTERNATIVES if getattr(self.slurm, name) is None]
        for size in range(1, len(unknown) + 1):
            for names in itertools.combinations(unknown, size):
                slurm = replace(self.slurm, **{name: _ALTERNATIVES[name][0] for name in names})
                condition = " and ".join(_ALTERNATIVES[name][1] for name in names)
                yield condition, replace(self, slurm=slurm)


def site_machine(site: str) -> Machine:
    sites = tomllib.loads(resources.files(__package__).joinpath("sites.toml").read_text())
    facts = sites.get(site_file(site).name.partition(".")[0], {})
    settings = facts.pop("slurm", {}).items()
    slurm = SlurmConfig(**{k: tuple(v) if isinstance(v, list) else v for k, v in settings})  # type: ignore[arg-type]
    return Machine(load_node(site=site), slurm, **facts)


def find_machine(
    topology: str | None, site: str | None, partition: str | None, features: str | None
) -> Machine:
    """What the flags say, and what the Slurm at hand adds if it has such nodes."""
    machine = Machine()
    if topology is not None:
        machine = Machine(load_node(topology, site=site))
    elif site is not None:
        machine = site_machine(site)
    found = describe_partition(partition, features)
    if not found:
        return machine
    if not machine.node:
        node = found.own_node()
        machine = Machine(node or found.guessed_node(), guessed_numbering=node is None)
    assert machine.node is not None
    if not found.has_shape_of(machine.node):
        return machine
    slurm = found.config_for(machine.node)
    # A site may set these two in its users' environment, where Slurm's configuration is silent.
    slurm = replace(
        slurm,
        threads_per_core=machine.slurm.threads_per_core,
        default_binding=slurm.default_binding or machine.slurm.default_binding,
        shared_qos=machine.slurm.shared_qos,
        whole_nodes=slurm.whole_nodes or machine.slurm.whole_nodes or (),
    )
    return replace(machine, node=found.without_reserved(machine.node), slurm=slurm, partition=found)
