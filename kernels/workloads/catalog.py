"""From a sweep's words for a workload to the function that prepares it."""

import importlib
from collections.abc import Mapping
from typing import Any

from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.workloads.exercise import Exercise, Team

# By name, so that a rank imports only what it runs. The others live in the module of their device.
_MODULES = {
    "bandwidth": "cpu",
    "copy": "host_link",
    "fed-gemm": "host_link",
    "launch": "host_link",
    "pingpong": "messages",
    "allreduce": "messages",
}


def prepare(team: Team, kind: str, options: Mapping[str, Any]) -> Exercise:
    arguments = dict(options)
    module = _MODULES.get(kind) or arguments.pop("device")
    if "shape" in arguments:
        arguments |= zip("mnk", map(int, arguments.pop("shape").split("x")), strict=True)
    if kind == "attention":
        dtype, length = arguments.pop("dtype"), arguments.pop("length")
        arguments = {"dtype": dtype, "shape": Shape(queries=length, keys=length, **arguments)}
    functions = importlib.import_module(f"rankpin.kernels.workloads.{module}")
    exercise: Exercise = getattr(functions, kind.replace("-", "_"))(team, **arguments)
    return exercise
