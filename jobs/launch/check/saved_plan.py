"""Reading back what `rankpin plan --json` printed."""

import json
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text
from rankpin.mapper.placement import Plan, Rank

MAX_BYTES = 32 << 20


def load_plan(path: Path) -> Plan:
    text = read_text(path, MAX_BYTES)
    try:
        plan = Plan.from_json(json.loads(text))
        if not all(map(_well_formed, plan.ranks)):
            raise RankpinError("each rank's CPUs, threads and NUMA nodes must be whole numbers")
    except (ValueError, RecursionError, RankpinError) as error:
        raise RankpinError(
            f"cannot use {path} as a plan ({error}); save one with `rankpin plan --json`"
        ) from error
    return plan


def _well_formed(rank: Rank) -> bool:
    numbers = (rank.threads, *rank.cpus, *rank.memory.nodes)
    return bool(rank.cpus) and all(isinstance(number, int) for number in numbers)
