"""What the forward pass's back ends share: ranking, sources, scratch memory and launches."""

import abc
import ctypes
import math
from collections.abc import Iterator, Mapping
from typing import Any

from rankpin.kernels.fused_attention import cost, params, varlen
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import UNBOUNDED, Problem
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div

_COMBINED_COLUMNS = 4  # by one thread
_SMALLEST_SCALE = 1e-30  # stands in for zero, by which a masked score could not be multiplied

Strides = tuple[int, int, int]  # in bytes: of the batch, a head and a token


class ForwardBackend(abc.ABC):
    NAME: str  # as profilers show it
    HEADER: str
    KERNEL: str
    # By the largest head dim that they serve, with the share of the tensor cores' rate that each
    # reaches on long sequences on an H100.
    TILINGS: Mapping[int, Mapping[Configuration, float]]

    @abc.abstractmethod
    def serves(self, problem: Problem, device: Device) -> bool: ...

    @abc.abstractmethod
    def params(
        self, config: Configuration, call: Arguments, problem: params.ForwardProblem
    ) -> ctypes.Structure: ...

    @abc.abstractmethod
    def schedule_of(self, launch: KernelLaunch) -> Any:
        """The main launch's `TileSchedule`, to be changed in place."""

    @abc.abstractmethod
    def replace_kv(self, launch: KernelLaunch, k: Strides, v: Strides, extent: int) -> None:
        """Give the main launch of a decode other strides, for up to `extent` keys."""

    def grid_size(self, problem: Problem, resident_blocks: int, jobs: int) -> int:
        return min(resident_blocks, jobs)

    def tilings(self, dim: int) -> Mapping[Configuration, float]:
        return self.TILINGS[min(most for most in self.TILINGS if most >= dim)]

    def best(self, problem: Problem, device: Device) -> Configuration:
        return self.ranked(problem, device)[0]

    def ranked(self, problem: Problem, device: Device) -> list[Configuration]:
        return cost.ranked_forward(problem.shape, self.tilings(problem.shape.dim), device)

    def sources(self, config: Configuration, problem: Problem, device: Device) -> list[Source]:
        shape = problem.shape
        combine = [_combine_source(config, problem)] if config.splits > 1 else []
        return [self._main_source(config, problem), *combine, *varlen.sources(shape)]

    def scratch_bytes(self, config: Configuration, problem: Problem, device: Device) -> int:
        shape = problem.shape
        return params.table_bytes(config.grid(shape)) + shape.rows * _partial_bytes(config, problem)

    def launches(
        self, config: Configuration, problem: Problem, call: Arguments, device: Device, scratch: int
    ) -> Iterator[KernelLaunch]:
        shape, grid = problem.shape, config.grid(problem.shape)
        kernel = load(self._main_source(config, problem), device)
        table, partials = scratch, scratch + params.table_bytes(grid)
        row_bytes = _partial_bytes(config, problem)
        mirror = params.ForwardProblem(
            *map(params.Tensor.of, (call.q, call.k, call.v, call.out, call.lse)),
            params.Tensor.in_scratch(partials, shape, shape.heads, shape.queries, row_bytes),
            params.TileSchedule.of(grid, kernel.resident_blocks, table),
            shape.heads,
            shape.group,
            params.FastDivisor.of(ceil_div(shape.group, config.pack)),
            max(abs(call.scale) * math.log2(math.e), _SMALLEST_SCALE),
        )
        yield from varlen.launches(call, grid, device, table)
        blocks = self.grid_size(problem, kernel.resident_blocks, mirror.schedule.jobs)
        yield KernelLaunch(kernel, blocks, self.params(config, call, mirror))
        if config.splits > 1:
            combine = load(_combine_source(config, problem), device)
            threads = shape.rows * shape.dim // _COMBINED_COLUMNS * _combine_lanes(config)
            yield KernelLaunch(combine, ceil_div(threads, combine.threads), mirror)

    def _main_source(self, config: Configuration, problem: Problem) -> Source:
        shape = problem.shape
        is_local = shape.band[0] != UNBOUNDED
        traits = template(
            "attention::ForwardTraits",
            *(problem.dtype.name, shape.dim, config.pack, config.splits > 1),
            *(problem.negative_scale, is_local, shape.packed, config.rows, config.keys),
        )
        return Source(self.NAME, self.HEADER, template(self.KERNEL, traits, config.stages))


def _partial_bytes(config: Configuration, problem: Problem) -> int:
    """Of one row: each split's accumulator, row_max and row_sum, padded to 16 bytes."""
    return config.splits * (4 * problem.shape.dim + 16) if config.splits > 1 else 0


def _combine_lanes(config: Configuration) -> int:
    """Threads that share the splits of one chunk of the output."""
    return 8 if config.splits > 8 else 1


def _combine_source(config: Configuration, problem: Problem) -> Source:
    arguments = problem.dtype.name, problem.shape.dim, _combine_lanes(config)
    kernel = template("attention::Combine", *arguments)
    return Source("attention_combine", "attention/combine.cuh", kernel)
