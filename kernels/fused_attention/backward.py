"""What the backward pass's back ends share: ranking, sources, scratch memory and launches."""

import abc
import ctypes
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rankpin.kernels.fused_attention import cost, params, varlen
from rankpin.kernels.fused_attention.arguments import BackwardArguments
from rankpin.kernels.fused_attention.configuration import (
    BackwardConfiguration,
    BackwardKernel,
)
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div, round_up
from rankpin.kernels.runtime.views import View

_STATISTICS_BYTES = 8  # of a query: its lse and delta
_REDUCED_COLUMNS = 4  # by one thread


class Operands(NamedTuple):
    """As cuda/attention/backward.cuh names them."""

    a: tuple[View, View]
    b: tuple[View, View]
    gradients: tuple[View, ...]
    out: View

    @classmethod
    def of(cls, call: BackwardArguments, transposed: bool) -> "Operands":
        forward = call.forward
        queries, keys = (forward.q, call.d_out), (forward.k, forward.v)
        if transposed:
            return cls(keys, queries, (call.dk, call.dv), forward.out)
        return cls(queries, keys, (call.dq,), forward.out)


class BackwardBackend(abc.ABC):
    NAME: str  # as profilers show it, before the gradients
    HEADER: str
    PORTABLE: bool
    TILINGS: Mapping[int, cost.BackwardTilings]  # by the largest head dim that they serve

    @abc.abstractmethod
    def serves(self, problem: Problem, device: Device) -> bool: ...

    @abc.abstractmethod
    def instantiation(self, kernel: BackwardKernel, dim: int, traits: str) -> str: ...

    @abc.abstractmethod
    def params(
        self,
        kernel: BackwardKernel,
        shape: Shape,
        operands: Operands,
        problem: params.BackwardProblem,
    ) -> ctypes.Structure: ...

    def grid_size(self, problem: Problem, resident_blocks: int, jobs: int) -> int:
        return min(resident_blocks, jobs)

    def tilings(self, dim: int, device: Device) -> cost.BackwardTilings:
        return self.TILINGS[min(most for most in self.TILINGS if most >= dim)]

    def best(self, problem: Problem, device: Device) -> BackwardConfiguration:
        return self.ranked(problem, device)[0]

    def ranked(self, problem: Problem, device: Device) -> list[BackwardConfiguration]:
        tilings = self.tilings(problem.shape.dim, device)
        return cost.ranked_backward(problem.shape, tilings, device, self.PORTABLE)

    def sources(
        self, config: BackwardConfiguration, problem: Problem, device: Device
    ) -> list[Source]:
        main = [self._main_source(each, problem) for each in config.kernels]
        reduce = [_reduce_source(problem)] if max(config.q_splits, config.kv_splits) > 1 else []
        return [*main, *reduce, *varlen.sources(problem.shape)]

    def scratch_bytes(self, config: BackwardConfiguration, problem: Problem, device: Device) -> int:
        """The statistics, and then what one kernel at a time needs."""
        shape = problem.shape
        needs = (
            params.table_bytes(each.grid(shape)) + each.gradients * _partials(each, shape)
            for each in config.kernels
        )
        return _statistics_bytes(shape) + max(needs)

    def launches(
        self,
        config: BackwardConfiguration,
        problem: Problem,
        call: BackwardArguments,
        device: Device,
        scratch: int,
    ) -> Iterator[KernelLaunch]:
        for kernel in config.kernels:
            if kernel.grid(problem.shape).tiles:
                yield from self._launches_of(kernel, problem, call, device, scratch)

    def _launches_of(
        self,
        kernel: BackwardKernel,
        problem: Problem,
        call: BackwardArguments,
        device: Device,
        scratch: int,
    ) -> Iterator[KernelLaunch]:
        shape, grid = problem.shape, kernel.grid(problem.shape)
        operands, scale = Operands.of(call, kernel.transposed), call.forward.scale
        loaded = load(self._main_source(kernel, problem), device)
        table = scratch + _statistics_bytes(shape)
        partials = table + params.table_bytes(grid)

        targets, reductions = [], []
        for gradient in operands.gradients:
            target = params.Tensor.of(gradient)
            if kernel.splits > 1:
                row_bytes = 4 * shape.dim * kernel.splits
                partial = params.Tensor.in_scratch(
                    partials, shape, grid.heads, grid.rows, row_bytes
                )
                sizes = shape.batch, grid.heads, grid.rows, kernel.splits
                reductions.append(params.ReduceSplits(partial, target, *sizes))
                target, partials = partial, partials + _partials(kernel, shape)
            targets.append(target)

        mirror = params.BackwardProblem(
            tuple(map(params.Tensor.of, operands.a)),
            tuple(map(params.Tensor.of, operands.b)),
            tuple(targets),
            params.Tensor.of(operands.out),
            params.Tensor.of(call.forward.lse),
            params.Tensor.in_scratch(scratch, shape, shape.heads, shape.queries, _STATISTICS_BYTES),
            params.TileSchedule.of(grid, loaded.resident_blocks, table),
            params.FastDivisor.of(shape.group),
            scale * math.log2(math.e),
            (scale, 1),
        )
        yield from varlen.launches(call.forward, grid, device, table)
        blocks = self.grid_size(problem, loaded.resident_blocks, mirror.schedule.jobs)
        yield KernelLaunch(loaded, blocks, self.params(kernel, shape, operands, mirror))
        for reduction in reductions:
            reduce = load(_reduce_source(problem), device)
            threads = shape.batch * grid.heads * grid.rows * shape.dim // _REDUCED_COLUMNS
            yield KernelLaunch(reduce, ceil_div(threads, reduce.threads), reduction)

    def _main_source(self, kernel: BackwardKernel, problem: Problem) -> Source:
        shape = problem.shape
        traits = template(
            "attention::BackwardTraits",
            *(problem.dtype.name, shape.dim, kernel.transposed),
            *(shape.packed, kernel.rows, kernel.columns),
        )
        name = f"{self.NAME}_dkv" if kernel.transposed else f"{self.NAME}_dq"
        return Source(name, self.HEADER, self.instantiation(kernel, shape.dim, traits))


def _statistics_bytes(shape: Shape) -> int:
    return round_up(shape.rows * _STATISTICS_BYTES, 16)


def _partials(kernel: BackwardKernel, shape: Shape) -> int:
    """The bytes of one gradient's splits."""
    grid = kernel.grid(shape)
    return 4 * grid.head_splits * grid.rows * shape.dim if kernel.splits > 1 else 0


def _reduce_source(problem: Problem) -> Source:
    kernel = template("attention::ReduceSplits", problem.dtype.name, problem.shape.dim)
    return Source("attention_reduce", "attention/backward.cuh", kernel)
