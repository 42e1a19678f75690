"""The network switches above nodes, where Slurm has a tree topology."""

import os
import re

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.hostlist import parse_hosts
from rankpin.common.programs import output_of

_SWITCH = re.compile(r"^SwitchName=(\S+) Level=(\d+) .*?\bNodes=(\S+)", re.MULTILINE)


def switches_above(nodelist: str | None, nodes: int) -> list[tuple[str, ...]]:
    """For the first `nodes` of `nodelist` or of this job, their switches from the top down.

    Empty where those nodes are not known. A `nodelist` that Slurm's tree lacks is an error.
    """
    listed = nodelist or os.environ.get("SLURM_JOB_NODELIST")
    hosts = parse_hosts(listed)[:nodes] if listed else []
    if len(hosts) < nodes:
        if nodelist:
            raise RankpinError(f"--nodelist has {counted(len(hosts), 'node')}, not {nodes}")
        return []
    levels: dict[int, dict[str, str]] = {}
    for name, level, below in _SWITCH.findall(output_of(["scontrol", "show", "topology"]) or ""):
        for host in parse_hosts(below):
            levels.setdefault(int(level), {}).setdefault(host, name)
    if absent := [host for host in hosts if host not in levels.get(0, {})]:
        if nodelist:
            raise RankpinError(f"`scontrol show topology` has no switch above {absent[0]}")
        return []
    top_down = [levels[level] for level in sorted(levels, reverse=True)]
    return [tuple(level.get(host, "") for level in top_down) for host in hosts]
