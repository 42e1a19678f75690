"""A shape's configurations, ranked by an estimate of their time."""

import dataclasses
from collections.abc import Iterator, Mapping

from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.schedule import Schedule
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.rounding import ceil_div

# Of one SM of an H100. Only their ratios matter, and those hold well enough on other GPUs.
_FLOPS_PER_SECOND = 7e12
_BYTES_PER_SECOND = 45e9
_TILE_SECONDS, _ROW_SECONDS = 0.7e-6, 3e-9
_COMBINE_SECONDS = 3e-6

_MAX_PACK = 64
_MAX_SPLIT_WAVES = 4  # bounds the partial results, whatever the shape


def ranked(
    shape: Shape, tilings: Mapping[Configuration, float], device: Device
) -> list[Configuration]:
    """`tilings` gives the share of the tensor cores' rate that each reaches."""
    times = {
        configuration: seconds(shape, configuration, efficiency, device)
        for tiling, efficiency in tilings.items()
        for configuration in _variants(shape, tiling, device)
    }
    return sorted(times, key=times.__getitem__)


def _variants(shape: Shape, tiling: Configuration, device: Device) -> Iterator[Configuration]:
    """The tiling with each worthwhile GQA packing and number of KV splits."""
    whole_group = 1 << (shape.group - 1).bit_length()
    blocks = max(1, ceil_div(shape.keys, tiling.keys))
    for pack in sorted({1, min(whole_group, _MAX_PACK, tiling.rows)}):
        m_blocks = ceil_div(shape.queries * pack, tiling.rows)
        tiles = shape.batch * shape.kv_heads * ceil_div(shape.group, pack) * m_blocks
        filling = (waves * device.sms // tiles for waves in range(1, _MAX_SPLIT_WAVES + 1))
        wanted = {1, *(splits for splits in filling if splits)}
        for splits in sorted({ceil_div(blocks, ceil_div(blocks, splits)) for splits in wanted}):
            yield dataclasses.replace(tiling, pack=pack, splits=splits)


def seconds(shape: Shape, configuration: Configuration, efficiency: float, device: Device) -> float:
    rows, keys = configuration.rows, configuration.keys
    schedule = Schedule.of(shape, configuration, device.sms)
    tiles = schedule.jobs + schedule.paired_jobs
    block_bytes = 4 * keys * shape.dim
    block = max(
        rows * block_bytes / (_FLOPS_PER_SECOND * efficiency), block_bytes / _BYTES_PER_SECOND
    )
    overhead = _TILE_SECONDS + rows * _ROW_SECONDS
    longest = schedule.blocks_per_split * block + overhead
    busy = ceil_div(tiles, device.sms) * longest
    if shape.causal and schedule.splits == 1:
        overhang = (min(rows / configuration.pack, shape.queries) + keys) / 2
        mean = (shape.scores / shape.queries + overhang) / keys * block + overhead
        busy = min(busy, max(longest, (tiles / device.sms + 0.25) * mean))
    streaming = 2 * shape.elements / device.memory_bytes_per_second
    partials = 8 * shape.rows * shape.dim * schedule.splits / device.memory_bytes_per_second
    combining = _COMBINE_SECONDS + partials if schedule.splits > 1 else 0
    return max(busy, streaming + busy / 20) + combining
