"""Reading back what `rankpin plan --json` printed."""

import json
from pathlib import Path

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.files import read_text
from rankpin.mapper.placement import Plan, Rank

MAX_BYTES = 32 << 20

_POLICIES = ("preferred", "bind", "interleave", "first-touch", "none")


def load_plan(path: Path) -> Plan:
    text = read_text(path, MAX_BYTES)
    try:
        plan = Plan.from_json(json.loads(text))
        for rank in plan.ranks:
            _validate(rank)
    except (ValueError, RecursionError, RankpinError) as error:
        raise RankpinError(
            f"cannot use {path} as a plan ({error}); save one with `rankpin plan --json`"
        ) from error
    return plan


def _validate(rank: Rank) -> None:
    numbers = (rank.threads, *rank.cpus, *rank.memory.nodes)
    if not rank.cpus or not all(isinstance(number, int) and number >= 0 for number in numbers):
        raise RankpinError("each rank's CPUs, threads and NUMA nodes must be whole numbers")
    if rank.memory.policy not in _POLICIES:
        raise RankpinError(unknown("memory policy", str(rank.memory.policy), _POLICIES))
