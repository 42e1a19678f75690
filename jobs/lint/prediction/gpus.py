"""The GPUs that a rank gets: from Slurm, then through the visibility variables."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.jobs.lint.bash.variables import Variables
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.variables import GPU_FILTERS

GPU_VARIABLES = tuple(dict.fromkeys(itertools.chain(GPU_FILTERS["amd"], *GPU_FILTERS.values())))
_OUTER = GPU_FILTERS["amd"][0]  # ROCr applies this one, and HIP counts among what it leaves


def filters_in(environment: Variables) -> dict[str, str]:
    """An empty one is meant to hide the GPUs, unless it was meant to hold a rank."""
    found = {}
    for name in GPU_VARIABLES:
        value = environment.value(name)
        origin = environment[name].origin if value == "" else None
        if value or (origin and ("RANK" in origin.text or "LOCALID" in origin.text)):
            found[name] = value or ""
    return found


def filtered(
    node: Node, gpus: Sequence[Gpu], filters: Mapping[str, str], hierarchy: str | None
) -> tuple[Gpu, ...]:
    """Those of `gpus`, which are all that the rank can open, that `filters` leave."""
    if not all(filters.values()):
        return ()
    if _OUTER in filters and len(filters) > 1:
        gpus = filtered(node, gpus, {_OUTER: filters[_OUTER]}, None)
        filters = {name: value for name, value in filters.items() if name != _OUTER}
    if tuple(gpus) != node.gpus:
        gpus = [replace(gpu, selector=str(position)) for position, gpu in enumerate(gpus)]
    environ = {**filters, "ZE_FLAT_DEVICE_HIERARCHY": hierarchy} if hierarchy else filters
    try:
        return narrow(replace(node, gpus=tuple(gpus)), environ=environ).gpus
    except RankpinError:
        return ()
