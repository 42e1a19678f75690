"""The portable kernel's configurations, and how to launch one."""

import ctypes
import math
from collections.abc import Iterator
from ctypes import c_int, c_int64, c_uint64
from dataclasses import dataclass

from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.params import Output, Schedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.rounding import ceil_div
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import Launch, load
from rankpin.kernels.runtime.views import View

HEADER = "gemm/sm80_gemm.cuh"

# By element size: tile M and N, warps along M and N, and blocks that share an SM.
_SHAPES = {
    2: [
        (128, 256, 2, 4, 1),
        (128, 128, 2, 2, 2),
        (128, 128, 2, 4, 1),
        (64, 128, 2, 2, 2),
        (64, 64, 2, 2, 2),
    ],
    8: [(128, 128, 2, 4, 1), (128, 64, 2, 2, 2), (64, 64, 2, 2, 3), (32, 32, 2, 2, 4)],
}
_STAGES = range(3, 5)
_RESERVED_SHARED_BYTES = 1024  # by the driver, for each block


class _Lines(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("batch_bytes", c_int64),
        ("line_bytes", c_int64),
        ("count", c_int),
        ("length", c_int),
    )

    @classmethod
    def of(cls, view: View, major: Major) -> "_Lines":
        across, along = (1, 2) if major is Major.K else (2, 1)
        line_bytes = view.strides[across] if view.shape[across] > 1 else 0
        return cls(view.pointer, view.strides[0], line_bytes, view.shape[across], view.shape[along])


class _Params(ctypes.Structure):
    _fields_ = (("a", _Lines), ("b", _Lines), ("output", Output), ("schedule", Schedule))


@dataclass(frozen=True)
class PortableConfig:
    tile_m: int
    tile_n: int
    warps_m: int
    warps_n: int
    blocks_per_sm: int
    stages: int
    splits: int = 1

    def __str__(self) -> str:
        split = f" split {self.splits}" * (self.splits > 1)
        return f"{self.tile_m}x{self.tile_n} warps {self.warps_m}x{self.warps_n}{split}"

    def seen(self, problem: Problem) -> Problem:
        """The problem as the kernel has it."""
        return split_k.first_half(problem, self.splits)

    def grid(self, problem: Problem) -> tuple[int, int]:
        return ceil_div(problem.m, self.tile_m), ceil_div(problem.n, self.tile_n)

    def source(self, problem: Problem, device: Device) -> Source:
        kernel = template(
            "gemm::Sm80Gemm",
            *(problem.dtype.name, problem.result.name, problem.a.major, problem.b.major),
            *(self.tile_m, self.tile_n, self.warps_m, self.warps_n),
            *(self.stages, self.blocks_per_sm),
        )
        return Source("rankpin_sm80_gemm", HEADER, kernel)


def launch(config: PortableConfig, product: Product, problem: Problem, device: Device) -> Launch:
    rows, columns = config.grid(problem)
    units = rows * columns * problem.batch * config.splits
    band = round(math.sqrt(device.sms * config.blocks_per_sm * config.tile_n / config.tile_m))
    steps = ceil_div(problem.steps, config.splits)
    params = _Params(
        _Lines.of(product.a, problem.a.major),
        _Lines.of(product.b, problem.b.major),
        Output.of(product),
        Schedule(rows, columns, min(band, rows), False, config.splits, steps, problem.steps, units),
    )
    return Launch(load(config.source(problem, device), device), units, params)


def configurations(problem: Problem, device: Device) -> Iterator[PortableConfig]:
    for shape in _SHAPES.get(problem.dtype.size, []):
        tile_m, tile_n, _, _, blocks = shape
        room = (device.shared_bytes + _RESERVED_SHARED_BYTES) // blocks - _RESERVED_SHARED_BYTES
        stages = min(_STAGES[-1], room // ((tile_m + tile_n) * ROW_BYTES))
        if stages in _STAGES:
            tiles = problem.batch * math.prod(PortableConfig(*shape, stages).grid(problem))
            for splits in split_k.useful_splits(problem, tiles, device.sms * blocks):
                yield PortableConfig(*shape, stages, splits)
