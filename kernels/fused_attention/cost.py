"""An estimate of a configuration's time, good enough to rank them."""

from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.schedule import Schedule
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.device import Device

# Of one SM of an H100. Only their ratios matter, and those hold well enough on other GPUs.
_FLOPS_PER_SECOND = 7e12
_BYTES_PER_SECOND = 45e9
_TILE_SECONDS, _ROW_SECONDS = 0.7e-6, 3e-9
_MERGE_SECONDS = 3e-6


def seconds(shape: Shape, configuration: Configuration, efficiency: float, device: Device) -> float:
    rows, keys = configuration.rows, configuration.keys
    schedule = Schedule.of(shape, configuration, device.sms)
    tiles = schedule.jobs + schedule.pairs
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
    merging = _MERGE_SECONDS + partials if schedule.splits > 1 else 0
    return max(busy, streaming + busy / 20) + merging
