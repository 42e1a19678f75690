"""Attention's back ends for sm_90: TMA and wgmma."""

import ctypes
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
from rankpin.kernels.runtime.tensor_map import TensorMap, tensor_map
from rankpin.kernels.runtime.views import View

_PANEL_COLUMNS = 64
_CONSUMER_ROWS = 64
_TILE_BYTES = 224 << 10  # of shared memory; the rest is for barriers
_STAGED_STATISTICS_BYTES = 4 << 10  # at most, in the backward pass
_MAX_BACKWARD_BUFFERS = 8

_FORWARD_TILINGS = {
    64: {
        Configuration(256, 64, 8): 0.62,
        Configuration(192, 128, 6): 0.63,
        Configuration(128, 128, 6): 0.55,
        Configuration(64, 128, 8): 0.39,
    },
    96: {
        Configuration(192, 96, 6): 0.73,
        Configuration(192, 64, 8): 0.69,
        Configuration(128, 128, 4): 0.65,
        Configuration(64, 128, 4): 0.42,
    },
    128: {
        Configuration(192, 64, 8): 0.77,
        Configuration(128, 128, 4): 0.73,
        Configuration(64, 128, 4): 0.48,
    },
    192: {Configuration(128, 64, 6): 0.78, Configuration(64, 64, 6): 0.5},
    256: {Configuration(128, 64, 5): 0.78, Configuration(64, 64, 4): 0.55},
}

_BACKWARD_TILINGS = {
    64: BackwardTilings(
        dq={(128, 128): 0.66, (192, 64): 0.63}, dkv={(128, 128): 0.66}, fused={(128, 128): 0.567}
    ),
    128: BackwardTilings(dq={(128, 64): 0.8}, dkv={(128, 64): 0.74}, fused={(128, 64): 0.605}),
    192: BackwardTilings(dq={(128, 64): 0.78}, dkv={(64, 64): 0.7}),
    256: BackwardTilings(dq={(128, 64): 0.76}, dkv={(64, 48): 0.72}),
}


class _ForwardParams(ctypes.Structure):
    _fields_ = (("q", TensorMap), ("k", TensorMap), ("v", TensorMap), ("problem", ForwardProblem))


class _BackwardParams(ctypes.Structure):
    _fields_ = (
        ("a", TensorMap * 2),
        ("b", TensorMap * 2),
        ("out", TensorMap),
        ("problem", BackwardProblem),
    )


class Forward(ForwardBackend):
    NAME, HEADER, KERNEL = "attention_sm90", "attention/sm90_forward.cuh", "attention::Sm90Forward"
    TILINGS = _FORWARD_TILINGS

    def serves(self, problem: Problem, device: Device) -> bool:
        return _serves(problem.shape, device)

    def params(
        self, config: Configuration, call: Arguments, problem: ForwardProblem
    ) -> _ForwardParams:
        packed = call.cu_seqlens is not None
        return _ForwardParams(
            _map(call.q, packed, (config.pack, _CONSUMER_ROWS // config.pack), axes=(1, 2)),
            _map(call.k, packed, (config.keys,)),
            _map(call.v, packed, (config.keys,)),
            problem,
        )

    def schedule_of(self, launch: KernelLaunch) -> Any:
        return launch.params.problem.schedule

    def replace_kv(self, launch: KernelLaunch, k: Strides, v: Strides, extent: int) -> None:
        launch.edit_map(_ForwardParams.k.offset).restride(extent, k[::-1])
        launch.edit_map(_ForwardParams.v.offset).restride(extent, v[::-1])


class Backward(BackwardBackend):
    NAME, HEADER, PORTABLE = "attention_sm90", "attention/sm90_backward.cuh", False
    TILINGS = _BACKWARD_TILINGS

    def serves(self, problem: Problem, device: Device) -> bool:
        return _serves(problem.shape, device)

    def instantiation(self, kernel: BackwardKernel, dim: int, traits: str) -> str:
        row_bytes = 2 * round_up(dim, _PANEL_COLUMNS)
        free_bytes = _TILE_BYTES - 2 * kernel.rows * row_bytes
        if kernel.fused:
            ds_bytes = 2 * kernel.rows * kernel.columns
            free_bytes -= 2 * ds_bytes + _STAGED_STATISTICS_BYTES
        elif kernel.transposed:
            free_bytes -= 4 * _CONSUMER_ROWS * kernel.columns  # to exchange P, and for statistics
        buffers = min(free_bytes // (kernel.columns * row_bytes), _MAX_BACKWARD_BUFFERS)
        # As measured. Ping-pong also needs a spare buffer, since it delays the release of one.
        pingpong = kernel.fused or (kernel.rows <= 128 and kernel.columns <= 96 and buffers > 3)
        stages = buffers - buffers // 2, buffers // 2
        return template("attention::Sm90Backward", traits, *stages, pingpong, kernel.fused)

    def params(
        self, kernel: BackwardKernel, shape: Shape, operands: Operands, problem: BackwardProblem
    ) -> _BackwardParams:
        return _BackwardParams(
            tuple(_map(view, shape.packed, (_CONSUMER_ROWS,)) for view in operands.a),
            tuple(_map(view, shape.packed, (kernel.columns,)) for view in operands.b),
            _map(operands.out, shape.packed, (_CONSUMER_ROWS,)),
            problem,
        )


def _serves(shape: Shape, device: Device) -> bool:
    return device.capability == 90 and shape.rows > 0 and shape.keys > 0  # TMA needs some of each


def _map(
    view: View, packed: bool, box: tuple[int, ...], axes: tuple[int, int] = (2, 1)
) -> TensorMap:
    """`axes` are those between the head dim and the batch."""
    batch = view.shape[2] if packed else view.shape[0]  # a sequence may begin at any token
    extents = [*(view.shape[axis] for axis in (3, *axes)), batch]
    strides = [view.strides[axis] // view.dtype.size for axis in (*axes, 0)]
    return tensor_map(view.dtype, view.pointer, extents, strides, (_PANEL_COLUMNS, *box))
