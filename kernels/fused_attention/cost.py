"""A shape's configurations, ranked by an estimate of their time."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rankpin.kernels.fused_attention.configuration import (
    BackwardConfiguration,
    BackwardKernel,
    Configuration,
)
from rankpin.kernels.fused_attention.grid import TileGrid
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.rounding import ceil_div

# Of one SM of an H100. Only their ratios matter, and those hold well enough on other GPUs.
_FLOPS_PER_SECOND = 7e12
_BYTES_PER_SECOND = 45e9
_TILE_SECONDS, _ROW_SECONDS = 0.7e-6, 3e-9
_REDUCTION_SECONDS = 3e-6

_MAX_PACK = 64
# These bound the partial results, whatever the shape. A GQA group makes few and long tiles of dK.
_MAX_SPLIT_WAVES, _MAX_BACKWARD_SPLIT_WAVES = 4, 8


class BackwardTilings(NamedTuple):
    """Rows and columns, with the share of the tensor cores' rate that they reach."""

    dq: Mapping[tuple[int, int], float]
    dkv: Mapping[tuple[int, int], float]
    fused: Mapping[tuple[int, int], float] = {}


def ranked_forward(
    shape: Shape, tilings: Mapping[Configuration, float], device: Device
) -> list[Configuration]:
    """`tilings` gives the share of the tensor cores' rate that each reaches."""
    shape = shape.unpacked
    seconds = {
        config: _forward_seconds(shape, config, efficiency, device)
        for tiling, efficiency in tilings.items()
        for config in _packings_and_splits(shape, tiling, device)
    }
    return sorted(seconds, key=seconds.__getitem__)


def ranked_backward(
    shape: Shape, tilings: BackwardTilings, device: Device, portable: bool
) -> list[BackwardConfiguration]:
    shape = shape.unpacked
    dq = _backward_choices(shape, tilings.dq, device, transposed=False)
    dkv = _backward_choices(shape, tilings.dkv, device)
    seconds = {
        BackwardConfiguration(*q, *kv, portable): dq[q] + dkv[kv]
        for q, kv in itertools.product(dq, dkv)
    }
    for choice, busy in _backward_choices(shape, tilings.fused, device, fused=True).items():
        seconds[BackwardConfiguration.of_fused(*choice)] = busy + _dq_sums_seconds(shape, device)
    return sorted(seconds, key=seconds.__getitem__)


def _packings_and_splits(
    shape: Shape, tiling: Configuration, device: Device
) -> Iterator[Configuration]:
    whole_group = 1 << (shape.group - 1).bit_length()
    for pack in sorted({1, min(whole_group, _MAX_PACK, tiling.rows)}):
        packed = dataclasses.replace(tiling, pack=pack)
        grid = packed.grid(shape)
        for splits in _useful_splits(grid.tiles, grid.most_blocks, _MAX_SPLIT_WAVES, device):
            yield dataclasses.replace(packed, splits=splits)


def _useful_splits(tiles: int, steps: int, most_waves: int, device: Device) -> list[int]:
    """Those that fill a few waves, with no split left empty."""
    filling = (waves * device.sms // max(tiles, 1) for waves in range(1, most_waves + 1))
    wanted = {1, *(splits for splits in filling if splits)}
    return sorted({ceil_div(steps, ceil_div(steps, splits)) for splits in wanted})


def _forward_seconds(
    shape: Shape, config: Configuration, efficiency: float, device: Device
) -> float:
    step = _step_seconds(2, config.rows, config.keys, shape.dim, efficiency)
    overhead = _TILE_SECONDS + config.rows * _ROW_SECONDS
    busy = _makespan(config.grid(shape), 1, step, overhead, device)
    streaming = 2 * shape.elements / device.memory_bytes_per_second
    reduction = _reduction_seconds(shape.rows * shape.dim, config.splits, device)
    return max(busy, streaming + busy / 20) + reduction


def _backward_choices(
    shape: Shape,
    tilings: Mapping[tuple[int, int], float],
    device: Device,
    transposed: bool = True,
    fused: bool = False,
) -> dict[tuple[int, int, int], float]:
    """The seconds that one kernel takes with each choice of rows, columns and splits."""
    seconds = {}
    for (rows, columns), efficiency in tilings.items():
        kernel = BackwardKernel(transposed, rows, columns)
        grid = kernel.grid(shape)
        heads_per_tile = shape.heads // grid.heads
        dim = shape.dq_sums_dim if fused else shape.dim  # adding up dQ sets the pace
        step = _step_seconds(2 + kernel.gradients + fused, rows, columns, dim, efficiency)
        overhead = 2 * (_TILE_SECONDS + rows * _ROW_SECONDS)
        elements = kernel.gradients * shape.batch * grid.heads * grid.rows * shape.dim
        steps = heads_per_tile * grid.most_blocks
        for splits in _useful_splits(grid.tiles, steps, _MAX_BACKWARD_SPLIT_WAVES, device):
            split = dataclasses.replace(grid, splits=splits)
            busy = _makespan(split, heads_per_tile, step, overhead, device)
            seconds[rows, columns, splits] = busy + _reduction_seconds(elements, splits, device)
    return seconds


def _step_seconds(gemms: int, rows: int, columns: int, dim: int, efficiency: float) -> float:
    """A tile against one block, for which it loads two operands."""
    flops, loaded_bytes = 2 * gemms * rows * columns * dim, 4 * columns * dim
    return max(flops / (_FLOPS_PER_SECOND * efficiency), loaded_bytes / _BYTES_PER_SECOND)


def _makespan(
    grid: TileGrid, heads_per_tile: int, step: float, overhead: float, device: Device
) -> float:
    longest = ceil_div(heads_per_tile * grid.most_blocks, grid.splits) * step + overhead
    in_waves = ceil_div(grid.tiles, device.sms) * longest
    if not grid.shape.is_masked:
        return in_waves
    mean = heads_per_tile * grid.mean_blocks / grid.splits * step + overhead
    return min(in_waves, max(longest, (grid.tiles / device.sms + 0.25) * mean))


def _dq_sums_seconds(shape: Shape, device: Device) -> float:
    """One kernel reads O and dO and clears the sums, and another reads them and writes dQ."""
    sums_bytes = 4 * shape.rows * shape.dq_sums_dim
    passes = 2
    if 2 * sums_bytes > device.l2_bytes:
        # Under a mask, a GQA group's tiles differ in length, and so reach each head far apart.
        passes += shape.group if shape.is_masked else 1
    moved_bytes = 6 * shape.rows * shape.dim + passes * sums_bytes
    return _REDUCTION_SECONDS + moved_bytes / device.memory_bytes_per_second


def _reduction_seconds(elements: int, splits: int, device: Device) -> float:
    """Each split is written and read in fp32."""
    if splits == 1:
        return 0
    return _REDUCTION_SECONDS + 8 * elements * splits / device.memory_bytes_per_second
