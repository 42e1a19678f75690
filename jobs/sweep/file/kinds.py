"""The built-in workloads: their keys, their defaults, and what each cannot do."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rankpin.common.yamlfile import Value
from rankpin.jobs.sweep.file import values
from rankpin.jobs.sweep.points import Scalar, Workload
from rankpin.kernels.fused_attention.arguments import DIMS

Options = dict[str, Any]

CPU_DTYPES = ("fp32", "fp64")
_DTYPE_ALIASES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "float32": "fp32",
    "single": "fp32",
    "float64": "fp64",
    "double": "fp64",
}


@dataclass(frozen=True)
class Key:
    parse: Callable[[Value], Scalar]
    default: Scalar = None
    cpu_default: Scalar = None  # where the default would take a CPU too long


@dataclass(frozen=True)
class Kind:
    keys: Mapping[str, Key]
    gpu_dtypes: tuple[str, ...] = ()
    needs_gpu: bool = False
    least_ranks: int = 1


_DEVICE = Key(values.choice("auto", "cpu", "gpu", cuda="gpu"), "auto")
# Where only a GPU will do, `auto` leaves the workload out if there is none.
_GPU = {"device": Key(values.choice("auto", "gpu", cuda="gpu"), "gpu")}
_DTYPES = ("bf16", "fp16", "fp8", "tf32", *CPU_DTYPES)
_DTYPE = Key(values.choice(*_DTYPES, **_DTYPE_ALIASES), "bf16", "fp32")
_SHAPE = Key(values.shape, "4096x4096x4096", "1024x1024x1024")
_DIRECTION = Key(values.choice("to-gpu", "from-gpu", h2d="to-gpu", d2h="from-gpu"), "to-gpu")

KINDS = {
    "gemm": Kind({"device": _DEVICE, "dtype": _DTYPE, "shape": _SHAPE}, _DTYPES),
    "attention": Kind(
        {
            "device": _DEVICE,
            "dtype": _DTYPE,
            "batch": Key(values.count, 4, 1),
            "heads": Key(values.count, 16, 4),
            "kv_heads": Key(values.count),
            "length": Key(values.count, 4096, 1024),
            "dim": Key(values.count, 128),
            "causal": Key(Value.boolean, False),
        },
        ("bf16", "fp16"),
    ),
    "bandwidth": Kind({"size": Key(values.size, 1 << 30)}),
    "copy": Kind(
        _GPU | {"direction": _DIRECTION, "size": Key(values.size, 256 << 20)}, needs_gpu=True
    ),
    "fed-gemm": Kind(
        _GPU | {"dtype": _DTYPE, "shape": _SHAPE},
        ("bf16", "fp16", "tf32", *CPU_DTYPES),
        needs_gpu=True,
    ),
    "launch": Kind(_GPU | {"mode": Key(values.choice("plain", "graph"), "plain")}, needs_gpu=True),
    "pingpong": Kind({"size": Key(values.size, 8)}, least_ranks=2),
    "allreduce": Kind({"size": Key(values.size, 8)}, least_ranks=2),
    "command": Kind({}),
}


def uses_gpu(workload: Workload) -> bool:
    on_gpu = not workload.is_command and ("device", "gpu") in workload.options
    return on_gpu or KINDS[workload.kind].needs_gpu


def completed(kind: str, given: Options, has_gpu: bool) -> Options:
    """`given` with its device decided and its defaults filled in."""
    asked = given.get("device", "auto")
    on_cpu = asked == "cpu" or (asked == "auto" and not has_gpu and not KINDS[kind].needs_gpu)
    defaults = _defaults(kind, on_cpu)
    options = defaults | given
    if KINDS[kind].needs_gpu:
        del options["device"]
    elif "device" in options and asked == "auto":
        options["device"] = "cpu" if on_cpu else "gpu"
        if on_cpu and options["dtype"] not in CPU_DTYPES:
            options["dtype"] = defaults["dtype"]
    if "kv_heads" in options:
        options["kv_heads"] = options["kv_heads"] or options["heads"]
    return options


@functools.cache
def _defaults(kind: str, on_cpu: bool) -> Options:
    keys = KINDS[kind].keys.items()
    return {name: (on_cpu and key.cpu_default) or key.default for name, key in keys}


def obstacle(kind: str, options: Options) -> str | None:
    """Why a built-in workload cannot run with these options, if it cannot."""
    on_cpu = options.get("device") == "cpu"
    dtypes = CPU_DTYPES if on_cpu else KINDS[kind].gpu_dtypes
    if "dtype" in options and options["dtype"] not in dtypes:
        device = "CPU" if on_cpu else "GPU"
        return f"{kind} on the {device} takes {', '.join(dtypes)}, not {options['dtype']}"
    if kind == "attention" and options["heads"] % options["kv_heads"]:
        return "attention needs heads to be a multiple of kv_heads"
    if kind == "attention" and not on_cpu and options["dim"] not in DIMS:
        return f"attention on the GPU takes a dim of {', '.join(map(str, DIMS))}"
    return None
