"""What the backward pass's back ends share: ranking, sources, scratch memory and launches."""

import abc
import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rankpin.kernels.fused_attention import cost, params, varlen
from rankpin.kernels.fused_attention.arguments import BackwardArguments
from rankpin.kernels.fused_attention.configuration import (
    BackwardConfiguration,
    BackwardKernel,
)
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.addresses import LINE_BYTES
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div, round_up
from rankpin.kernels.runtime.views import View

_STATISTICS_BYTES = 8  # of a query: its lse and delta
_REDUCED_COLUMNS = 4  # by one thread
_DQ_FRAGMENT_ROWS = 16
_DQ_SUMS_KERNEL = BackwardKernel(transposed=False, rows=128, columns=16)  # it reads no columns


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


class _Workspace(NamedTuple):
    """The scratch memory that passes from one kernel of a call to the next."""

    statistics: params.Tensor
    dq_sums: params.Tensor
    end: int

    @classmethod
    def at(cls, address: int, shape: Shape, fused: bool) -> "_Workspace":
        heads, queries = shape.heads, shape.queries
        statistics = params.Tensor.in_scratch(address, shape, heads, queries, _STATISTICS_BYTES)
        address += round_up(shape.rows * _STATISTICS_BYTES, LINE_BYTES)
        if not fused:
            return cls(statistics, params.Tensor(), address)
        rows = round_up(queries, _DQ_FRAGMENT_ROWS)
        row_bytes = 4 * shape.dq_sums_dim
        first_query = address + (rows - queries) * row_bytes
        dq_sums = params.Tensor.in_scratch(first_query, shape, heads, rows, row_bytes)
        return cls(statistics, dq_sums, address + shape.batch * heads * rows * row_bytes)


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
        # Packed sequences would each need their own padding in the sums of dQ.
        if problem.deterministic or problem.shape.packed:
            tilings = tilings._replace(fused={})
        return cost.ranked_backward(problem.shape, tilings, device, self.PORTABLE)

    def sources(
        self, config: BackwardConfiguration, problem: Problem, device: Device
    ) -> list[Source]:
        main = [self._main_source(each, problem) for each in config.kernels]
        reduce = [_reduce_source(problem)] if max(config.q_splits, config.kv_splits) > 1 else []
        dq_sums = _dq_sums_sources(problem) if config.fused else []
        return [*main, *reduce, *dq_sums, *varlen.sources(problem.shape)]

    def scratch_bytes(self, config: BackwardConfiguration, problem: Problem, device: Device) -> int:
        """What the kernels share, and then what one at a time needs."""
        shape = problem.shape
        needs = (
            params.table_bytes(each.grid(shape)) + each.gradients * _partial_bytes(each, shape)
            for each in config.kernels
        )
        return _Workspace.at(0, shape, config.fused).end + max(needs)

    def launches(
        self,
        config: BackwardConfiguration,
        problem: Problem,
        call: BackwardArguments,
        device: Device,
        scratch: int,
    ) -> list[KernelLaunch]:
        workspace = _Workspace.at(scratch, problem.shape, config.fused)
        launches = [
            launch
            for kernel in config.kernels
            if kernel.grid(problem.shape).tiles
            for launch in self._launches_of(kernel, problem, call, device, workspace)
        ]
        if not config.fused:
            return launches
        clear, convert = _dq_sums_launches(problem, call, device, workspace)
        return [clear, *launches, convert]

    def _launches_of(
        self,
        kernel: BackwardKernel,
        problem: Problem,
        call: BackwardArguments,
        device: Device,
        workspace: _Workspace,
    ) -> list[KernelLaunch]:
        shape, grid = problem.shape, kernel.grid(problem.shape)
        operands = Operands.of(call, kernel.transposed)
        loaded = load(self._main_source(kernel, problem), device)
        table = workspace.end
        schedule = params.TileSchedule.of(grid, loaded.resident_blocks, table)
        mirror = _mirror(call, operands, schedule, workspace)

        reduction = []
        if kernel.splits > 1:
            partials = _partials(kernel, shape, table + params.table_bytes(grid))
            reduction = [_reduce_launch(kernel, problem, device, partials, operands.gradients)]
            mirror.gradients = partials

        blocks = self.grid_size(problem, loaded.resident_blocks, schedule.jobs)
        main = KernelLaunch(loaded, blocks, self.params(kernel, shape, operands, mirror))
        return [*varlen.launches(call.forward, grid, device, table), main, *reduction]

    def _main_source(self, kernel: BackwardKernel, problem: Problem) -> Source:
        gradients = "dqkv" if kernel.fused else "dkv" if kernel.transposed else "dq"
        instantiation = self.instantiation(kernel, problem.shape.dim, _traits(kernel, problem))
        return Source(f"{self.NAME}_{gradients}", self.HEADER, instantiation)


def _traits(kernel: BackwardKernel, problem: Problem) -> str:
    shape = problem.shape
    return template(
        "attention::BackwardTraits",
        *(problem.dtype.name, shape.dim, kernel.transposed),
        *(shape.packed, kernel.rows, kernel.columns),
    )


def _mirror(
    call: BackwardArguments,
    operands: Operands,
    schedule: params.TileSchedule,
    workspace: _Workspace,
) -> params.BackwardProblem:
    scale = call.forward.scale
    return params.BackwardProblem(
        tuple(map(params.Tensor.of, operands.a)),
        tuple(map(params.Tensor.of, operands.b)),
        tuple(map(params.Tensor.of, operands.gradients)),
        params.Tensor.of(operands.out),
        params.Tensor.of(call.forward.lse),
        workspace.statistics,
        workspace.dq_sums,
        schedule,
        params.FastDivisor.of(call.forward.shape.group),
        scale * math.log2(math.e),
        (scale, 1),
    )


def _dq_sums_sources(problem: Problem) -> list[Source]:
    traits = _traits(_DQ_SUMS_KERNEL, problem)
    kernels = {"attention_clear_dq": "ClearDqSums", "attention_convert_dq": "ConvertDqSums"}
    return [
        Source(name, "attention/dq_sums.cuh", template(f"attention::{kernel}", traits))
        for name, kernel in kernels.items()
    ]


def _dq_sums_launches(
    problem: Problem, call: BackwardArguments, device: Device, workspace: _Workspace
) -> list[KernelLaunch]:
    """With a block for each tile."""
    grid = _DQ_SUMS_KERNEL.grid(problem.shape)
    schedule = params.TileSchedule.of(grid, grid.tiles, 0)
    mirror = _mirror(call, Operands.of(call, transposed=False), schedule, workspace)
    sources = _dq_sums_sources(problem)
    return [KernelLaunch(load(source, device), schedule.jobs, mirror) for source in sources]


def _partial_bytes(kernel: BackwardKernel, shape: Shape) -> int:
    """The bytes of one gradient's splits."""
    grid = kernel.grid(shape)
    return 4 * grid.head_splits * grid.rows * shape.dim if kernel.splits > 1 else 0


def _partials(kernel: BackwardKernel, shape: Shape, address: int) -> tuple[params.Tensor, ...]:
    grid, size = kernel.grid(shape), _partial_bytes(kernel, shape)
    layout = shape, grid.heads, grid.rows, 4 * shape.dim * kernel.splits
    starts = range(address, address + kernel.gradients * size, size)
    return tuple(params.Tensor.in_scratch(start, *layout) for start in starts)


def _reduce_source(problem: Problem) -> Source:
    kernel = template("attention::ReduceSplits", problem.dtype.name, problem.shape.dim)
    return Source("attention_reduce", "attention/backward.cuh", kernel)


def _reduce_launch(
    kernel: BackwardKernel,
    problem: Problem,
    device: Device,
    partials: tuple[params.Tensor, ...],
    gradients: Sequence[View],
) -> KernelLaunch:
    shape, grid = problem.shape, kernel.grid(problem.shape)
    reduce = load(_reduce_source(problem), device)
    sizes = kernel.gradients, shape.batch, grid.heads, grid.rows, kernel.splits
    mirror = params.ReduceSplits(partials, tuple(map(params.Tensor.of, gradients)), *sizes)
    threads = shape.batch * grid.heads * grid.rows * shape.dim // _REDUCED_COLUMNS
    return KernelLaunch(reduce, kernel.gradients * ceil_div(threads, reduce.threads), mirror)
