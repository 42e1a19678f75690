"""The machine that a script is judged for."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from importlib import resources

from rankpin.mapper.node import Node
from rankpin.mapper.topology.sites import site_file


@dataclass(frozen=True)
class Machine:
    """sites.toml explains the fields."""

    node: Node | None = None
    whole_nodes: Collection[str] = ()
    threads_per_core: int | None = None
    socket: str = "package"
    per_task_gpus: bool = False
    recent_slurm: bool = False


def machine_of(node: Node | None, site: str | None) -> Machine:
    sites = tomllib.loads(resources.files(__package__).joinpath("sites.toml").read_text())
    return Machine(node, **sites.get(site_file(site).name.partition(".")[0] if site else "", {}))
