"""The GEMM's back end for any GPU from sm_80 on, and for fp64: `cp.async` and `mma.sync`."""

import ctypes
import dataclasses
import functools
import math
from collections.abc import Iterator
from ctypes import c_int, c_int64
from dataclasses import dataclass

from rankpin.kernels.matmul import split_k
from rankpin.kernels.matmul.params import Output, TileSchedule
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, Problem
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div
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
        ("data", Address),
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
    _fields_ = (("a", _Lines), ("b", _Lines), ("output", Output), ("schedule", TileSchedule))


@dataclass(frozen=True)
class PortableConfig:
    tile_m: int
    tile_n: int
    warps_m: int
    warps_n: int
    blocks_per_sm: int
    stages: int
    splits: int = 1

    cluster_m = cluster_n = 1

    def __str__(self) -> str:
        split = f" split {self.splits}" if self.splits > 1 else ""
        return f"{self.tile_m}x{self.tile_n} warps {self.warps_m}x{self.warps_n}{split}"

    def kernel_problem(self, problem: Problem) -> Problem:
        return split_k.partial_problem(problem, self.splits)

    def schedule(self, problem: Problem, device: Device) -> tuple[TileSchedule, int]:
        """The schedule, and the blocks to launch: one for each tile."""
        rows, columns = self.grid(problem)
        tiles = rows * columns * problem.batch * self.splits
        square = round(math.sqrt(device.sms * self.blocks_per_sm * self.tile_n / self.tile_m))
        order = rows, columns, min(square, rows), False
        k_tiles = ceil_div(problem.k_tiles, self.splits)
        return TileSchedule(*order, self.splits, k_tiles, problem.k_tiles, tiles), tiles

    def grid(self, problem: Problem) -> tuple[int, int]:
        return ceil_div(problem.m, self.tile_m), ceil_div(problem.n, self.tile_n)


def serves(problem: Problem, device: Device) -> bool:
    return device.capability >= 80 and problem.dtype.size in _SHAPES


def best(problem: Problem, device: Device) -> PortableConfig:
    return ranked(problem, device)[0]


def ranked(problem: Problem, device: Device) -> list[PortableConfig]:
    def cost(config: PortableConfig) -> float:
        """Waves times k-tiles, each of which is copied in, read as fragments and multiplied."""
        tiles = problem.batch * math.prod(config.grid(problem)) * config.splits
        m, n = config.tile_m, config.tile_n
        step = m * n + 16 * (m * (1 + config.warps_n) + n * (1 + config.warps_m))
        k_tiles = ceil_div(problem.k_tiles, config.splits) + config.stages
        return ceil_div(tiles, device.sms) * k_tiles * step * (1.1 if config.splits > 1 else 1)

    return sorted(_configurations(problem, device), key=cost)


def choosable(problem: Problem, device: Device) -> list[PortableConfig]:
    tilings = _tilings(problem.dtype.size, device)
    return [*tilings, *(dataclasses.replace(tiling, splits=2) for tiling in tilings)]


def sources(config: PortableConfig, problem: Problem, device: Device) -> list[Source]:
    problem = config.kernel_problem(problem)
    kernel = template(
        "gemm::Sm80Gemm",
        *(problem.dtype.name, problem.result.name, problem.a.major, problem.b.major),
        *(config.tile_m, config.tile_n, config.warps_m, config.warps_n),
        *(config.stages, config.blocks_per_sm),
    )
    return [Source("rankpin_sm80_gemm", HEADER, kernel)]


def scratch_bytes(config: PortableConfig, problem: Problem, device: Device) -> int:
    return 0


def launches(
    config: PortableConfig, problem: Problem, product: Product, device: Device, scratch: int
) -> list[KernelLaunch]:
    schedule, tiles = config.schedule(problem, device)
    params = _Params(
        _Lines.of(product.a, problem.a.major),
        _Lines.of(product.b, problem.b.major),
        Output.of(product),
        schedule,
    )
    return [KernelLaunch(load(sources(config, problem, device)[0], device), tiles, params)]


def _configurations(problem: Problem, device: Device) -> Iterator[PortableConfig]:
    for tiling in _tilings(problem.dtype.size, device):
        tiles = problem.batch * math.prod(tiling.grid(problem))
        for splits in split_k.useful_splits(problem, tiles, device.sms * tiling.blocks_per_sm):
            yield tiling if splits == 1 else dataclasses.replace(tiling, splits=splits)


@functools.cache
def _tilings(element_size: int, device: Device) -> list[PortableConfig]:
    tilings = []
    for shape in _SHAPES[element_size]:
        tile_m, tile_n, _, _, blocks = shape
        free = (device.shared_bytes + _RESERVED_SHARED_BYTES) // blocks - _RESERVED_SHARED_BYTES
        stages = min(_STAGES[-1], free // ((tile_m + tile_n) * ROW_BYTES))
        if stages in _STAGES:
            tilings.append(PortableConfig(*shape, stages))
    return tilings
