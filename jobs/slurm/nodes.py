"""The state of the cluster's nodes, from sinfo."""

import re
from dataclasses import dataclass

from rankpin.common.grouping import grouped
from rankpin.jobs.slurm.queue import slurm


@dataclass(frozen=True)
class SlurmNode:
    state: str  # such as idle, mixed, drained, or down* where it does not respond
    reason: str  # the administrator's
    gpus: int
    partitions: tuple[str, ...]
    in_default_partition: bool

    @property
    def is_down(self) -> bool:
        return self.state.endswith("*") or self.state.startswith(("down", "inval", "future"))

    @property
    def takes_jobs(self) -> bool:
        return not (self.is_down or self.state.startswith(("drain", "fail")))

    @property
    def condition(self) -> str:
        state = self.state.replace("*", " and not responding")
        return state if self.reason in ("", "none") else f"{state} ({self.reason})"


def slurm_nodes() -> dict[str, SlurmNode]:
    answer = slurm("sinfo", "--noheader", "--Node", "--all", "--format=%N|%P|%T|%G|%E")
    rows = (line.split("|", 4) for line in answer.splitlines() if line.count("|") >= 4)
    nodes = {}
    for host, listings in grouped(rows, lambda row: row[0]).items():
        _, _, state, resources, reason = listings[0]
        gpus = sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)", resources)))
        marked = [listing[1] for listing in listings]
        partitions = tuple(name.removesuffix("*") for name in marked)
        is_default = any(name.endswith("*") for name in marked)
        nodes[host] = SlurmNode(state, reason.strip(), gpus, partitions, is_default)
    return nodes
