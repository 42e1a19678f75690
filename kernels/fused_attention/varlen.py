"""The launch that turns cumulative offsets into a kernel's table of tiles."""

from rankpin.kernels.fused_attention import params
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.grid import TileGrid
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load

_SOURCE = Source(
    "attention_prepare_varlen", "attention/prepare_varlen.cuh", "attention::PrepareVarlen"
)


def sources(shape: Shape) -> list[Source]:
    return [_SOURCE] if shape.packed else []


def launches(call: Arguments, grid: TileGrid, device: Device, table: int) -> list[KernelLaunch]:
    if not call.cu_seqlens:
        return []
    prepare = params.PrepareVarlen.of(grid, call.cu_seqlens, table)
    return [KernelLaunch(load(_SOURCE, device), 1, prepare)]
