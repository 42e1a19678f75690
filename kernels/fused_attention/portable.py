"""Attention's back end for any GPU from sm_80 on: `cp.async` and `mma.sync`."""

import functools

from rankpin.kernels.fused_attention import cost, launching
from rankpin.kernels.fused_attention.arguments import Arguments
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch

HEADER = "attention/sm80_attention.cuh"

_portable = functools.partial(Configuration, portable=True)

# Each fits the 99 KB of shared memory that the smallest GPUs allow a block. These shares are rough.
TILINGS = {
    64: {_portable(128, 64, 2): 0.35, _portable(64, 64, 3): 0.3, _portable(16, 64, 6): 0.1},
    128: {_portable(128, 48, 2): 0.39, _portable(64, 64, 3): 0.33, _portable(16, 64, 4): 0.1},
    256: {_portable(64, 64, 2): 0.33, _portable(16, 32, 4): 0.1},
}

sources, scratch_bytes = launching.sources, launching.scratch_bytes


def serves(problem: Problem, device: Device) -> bool:
    return device.capability >= 80


def best(problem: Problem, device: Device) -> Configuration:
    return ranked(problem, device)[0]


def ranked(problem: Problem, device: Device) -> list[Configuration]:
    return cost.ranked(problem.shape, TILINGS[problem.shape.dim], device)


def launches(
    configuration: Configuration, problem: Problem, call: Arguments, device: Device, scratch: int
) -> list[KernelLaunch]:
    return launching.launches(configuration, call, device, scratch, lambda params: params)
