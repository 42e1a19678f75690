"""Attention's back ends for any GPU from sm_80 on: `cp.async` and `mma.sync`.

Every head dim has tilings that fit the 99 KB of shared memory that the smallest GPUs allow a block.
The shares of the tensor cores' rate are rough.
"""

import functools
from typing import Any

from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.backward import BackwardBackend, Operands
from rankpin.kernels.fused_attention.configuration import BackwardKernel, Configuration
from rankpin.kernels.fused_attention.cost import BackwardTilings
from rankpin.kernels.fused_attention.forward import ForwardBackend, Strides
from rankpin.kernels.fused_attention.params import BackwardProblem, ForwardProblem
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.compiler import template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.rounding import round_up

_portable = functools.partial(Configuration, portable=True)

_FORWARD_TILINGS = {
    64: {_portable(128, 64, 2): 0.35, _portable(64, 64, 3): 0.3, _portable(16, 64, 6): 0.1},
    128: {_portable(128, 48, 2): 0.39, _portable(64, 64, 3): 0.33, _portable(16, 64, 4): 0.1},
    256: {_portable(64, 64, 2): 0.33, _portable(16, 32, 4): 0.1},
}

_BACKWARD_TILINGS = {
    64: BackwardTilings(dq={(128, 48): 0.35}, dkv={(64, 64): 0.35}),
    128: BackwardTilings(dq={(128, 32): 0.4}, dkv={(64, 64): 0.4, (64, 48): 0.38}),
    256: BackwardTilings(dq={(64, 16): 0.25}, dkv={(32, 16): 0.25}),
}


class Forward(ForwardBackend):
    NAME, HEADER, KERNEL = "attention_sm80", "attention/sm80_forward.cuh", "attention::Sm80Forward"
    TILINGS = _FORWARD_TILINGS

    def serves(self, problem: Problem, device: Device) -> bool:
        return device.capability >= 80

    def params(
        self, config: Configuration, call: Arguments, problem: ForwardProblem
    ) -> ForwardProblem:
        return problem

    def schedule_of(self, launch: KernelLaunch) -> Any:
        return launch.params.schedule

    def replace_kv(self, launch: KernelLaunch, k: Strides, v: Strides, extent: int) -> None:
        launch.params.k.strides, launch.params.v.strides = k, v

    def grid_size(self, problem: Problem, resident_blocks: int, jobs: int) -> int:
        return _grid_size(problem, resident_blocks, jobs)


class Backward(BackwardBackend):
    NAME, HEADER, PORTABLE = "attention_sm80", "attention/sm80_backward.cuh", True
    TILINGS = _BACKWARD_TILINGS

    def serves(self, problem: Problem, device: Device) -> bool:
        return device.capability >= 80

    def tilings(self, dim: int, device: Device) -> BackwardTilings:
        tilings = super().tilings(dim, device)
        fitting = {
            tile: share
            for tile, share in tilings.dkv.items()
            if shared_bytes(BackwardKernel(True, *tile), dim) <= device.shared_bytes
        }
        return tilings._replace(dkv=fitting)

    def instantiation(self, kernel: BackwardKernel, dim: int, traits: str) -> str:
        return template("attention::Sm80Backward", traits)

    def params(
        self, kernel: BackwardKernel, shape: Shape, operands: Operands, problem: BackwardProblem
    ) -> BackwardProblem:
        return problem

    def grid_size(self, problem: Problem, resident_blocks: int, jobs: int) -> int:
        return _grid_size(problem, resident_blocks, jobs)


def shared_bytes(kernel: BackwardKernel, dim: int) -> int:
    """At most, in `Sm80Backward::SharedStorage`."""
    tiles = (2 * kernel.rows + 4 * kernel.columns) * 2 * round_up(dim, 64)
    probs_and_statistics = 4 * (kernel.rows + 4) * kernel.columns if kernel.transposed else 0
    return tiles + (probs_and_statistics or 1024)


def _grid_size(problem: Problem, resident_blocks: int, jobs: int) -> int:
    """Packed sequences get a block for each tile, so that the hardware balances them."""
    return jobs if problem.shape.packed else min(resident_blocks, jobs)
