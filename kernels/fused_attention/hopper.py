"""Attention's back end for sm_90: TMA and wgmma."""

import ctypes
import functools

from rankpin.kernels.fused_attention import cost, launching
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.launching import ProblemParams
from rankpin.kernels.fused_attention.shape import Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch
from rankpin.kernels.runtime.tensor_map import TensorMap, tensor_map
from rankpin.kernels.runtime.views import View

HEADER = "attention/sm90_attention.cuh"

# By head dim: rows, keys and stages, with the share of the tensor cores' rate that they reach on
# long sequences on an H100.
TILINGS = {
    64: {
        Configuration(256, 64, 8): 0.62,
        Configuration(192, 128, 6): 0.63,
        Configuration(128, 128, 6): 0.55,
        Configuration(64, 128, 8): 0.39,
    },
    128: {
        Configuration(192, 64, 8): 0.77,
        Configuration(128, 128, 4): 0.73,
        Configuration(64, 128, 4): 0.48,
    },
    256: {Configuration(128, 64, 5): 0.78, Configuration(64, 64, 4): 0.55},
}

_PANEL_COLUMNS = 64
_CONSUMER_ROWS = 64

sources, scratch_bytes = launching.sources, launching.scratch_bytes


def serves(problem: Problem, device: Device) -> bool:
    return device.capability == 90 and problem.shape.keys > 0  # TMA needs some keys


def best(problem: Problem, device: Device) -> Configuration:
    return ranked(problem, device)[0]


def ranked(problem: Problem, device: Device) -> list[Configuration]:
    return cost.ranked(problem.shape, TILINGS[problem.shape.dim], device)


def launches(
    configuration: Configuration, problem: Problem, call: Arguments, device: Device, scratch: int
) -> list[KernelLaunch]:
    return launching.launches(
        configuration, call, device, scratch, functools.partial(_sm90_params, call, configuration)
    )


class _Sm90Params(ctypes.Structure):
    _fields_ = (("q", TensorMap), ("k", TensorMap), ("v", TensorMap), ("problem", ProblemParams))


def _sm90_params(
    call: Arguments, configuration: Configuration, problem: ProblemParams
) -> _Sm90Params:
    pack, keys = configuration.pack, configuration.keys
    return _Sm90Params(
        _map(call.q, axes=(1, 2, 0), box=(pack, _CONSUMER_ROWS // pack)),
        _map(call.k, axes=(2, 1, 0), box=(keys,)),
        _map(call.v, axes=(2, 1, 0), box=(keys,)),
        problem,
    )


def _map(view: View, axes: tuple[int, ...], box: tuple[int, ...]) -> TensorMap:
    """`axes` are those that follow the head dim."""
    extents = [view.shape[axis] for axis in (3, *axes)]
    strides = [view.strides[axis] // view.dtype.size for axis in axes]
    return tensor_map(view.dtype, view.pointer, extents, strides, (_PANEL_COLUMNS, *box))
