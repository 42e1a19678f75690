"""The GEMM's back end for large fp64 products on sm_90: the Hopper kernel, with `mma.sync`.

The portable kernel's configurations stay legal, behind its own, for the tuner to try.
"""

import dataclasses
import math
from typing import Any

from rankpin.kernels.matmul import hopper, portable
from rankpin.kernels.matmul.hopper_config import HopperConfig, stream_k_share
from rankpin.kernels.matmul.problem import Problem
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import FP64
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.rounding import ceil_div

HEADER = hopper.HEADER
Config = HopperConfig | portable.PortableConfig

# With the share of the tensor cores' rate that each keeps up on an H100, at its power limit.
_TILINGS = {
    HopperConfig(128, 128, 2, 1): 0.96,
    HopperConfig(128, 128): 0.955,
    HopperConfig(128, 64): 0.945,
    HopperConfig(128, 32): 0.9,
}
_EFFICIENCIES = {
    dataclasses.replace(tiling, stream_k=stream_k): efficiency
    for stream_k in (False, True)
    for tiling, efficiency in _TILINGS.items()
}
# For each element of a tile.
_K_TILE_CYCLES, _EPILOGUE_CYCLES, _FIXUP_CYCLES = 0.125, 0.45, 0.4
_MIN_SIDE, _MIN_ELEMENTS = 128, 512 * 512  # of the result
_MIN_ELEMENTS_PER_K = 64  # a deeper product needs the portable kernel's split-K


def serves(problem: Problem, device: Device) -> bool:
    elements = problem.batch * problem.m * problem.n
    least = max(_MIN_ELEMENTS, _MIN_ELEMENTS_PER_K * problem.k)
    is_large = min(problem.m, problem.n) >= _MIN_SIDE and elements >= least
    return device.capability == 90 and problem.dtype is FP64 and is_large


def choosable(problem: Problem, device: Device) -> list[Config]:
    return [*_EFFICIENCIES]


def best(problem: Problem, device: Device) -> Config:
    return min(_EFFICIENCIES, key=lambda config: _cycles(config, problem, device))


def ranked(problem: Problem, device: Device) -> list[Config]:
    own = sorted(_EFFICIENCIES, key=lambda config: _cycles(config, problem, device))
    return [*own, *portable.ranked(problem, device)]


def _cycles(config: HopperConfig, problem: Problem, device: Device) -> float:
    tiles = problem.batch * math.prod(config.grid(problem))
    resident = device.resident_clusters(config.cluster_blocks)
    waves = ceil_div(tiles, resident)
    k_tiles, fixups = waves * problem.k_tiles, 0
    if config.stream_k and (rest := tiles % resident):
        share = stream_k_share(rest, problem.k_tiles, resident)
        k_tiles, fixups = k_tiles - problem.k_tiles + share, ceil_div(problem.k_tiles, share)
    cycles = k_tiles * _K_TILE_CYCLES / _EFFICIENCIES[config] + waves * _EPILOGUE_CYCLES
    return config.tile_m * config.tile_n * (cycles + fixups * _FIXUP_CYCLES)


def sources(config: Config, problem: Problem, device: Device) -> list[Source]:
    return [*_backend(config).sources(config, problem, device)]


def scratch_bytes(config: Config, problem: Problem, device: Device) -> int:
    return int(_backend(config).scratch_bytes(config, problem, device))


def launches(
    config: Config, problem: Problem, product: Product, device: Device, scratch: int
) -> list[KernelLaunch]:
    return [*_backend(config).launches(config, problem, product, device, scratch)]


def _backend(config: Config) -> Any:
    return hopper if isinstance(config, HopperConfig) else portable
