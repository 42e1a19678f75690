"""What a workload declares: its keys in a sweep file, what it needs, and how it is prepared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from rankpin.common import values
from rankpin.common.yamlfile import Value
from rankpin.kernels.workloads.prepared import PreparedWorkload

Options = dict[str, Any]

CPU_DTYPES = ("fp32", "fp64")
GPU_DTYPES = ("bf16", "fp16", "fp8", "tf32", *CPU_DTYPES)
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
    parse: Callable[[Value], Any]
    default: Any = None
    cpu_default: Any = None  # where the default would take a CPU too long
    same_as: str | None = None  # the key whose value is this one's default
    # A report names a key only where it varies, unless it is to be shown always, in this form.
    label: Literal["value", "key=value"] | None = None


@dataclass(frozen=True)
class WorkloadKind:
    # Given a RankContext and each key's value by name. None for what rankpin does not run itself.
    prepare: Callable[..., PreparedWorkload] | None = None
    keys: Mapping[str, Key] = field(default_factory=dict)
    gpu_dtypes: tuple[str, ...] = ()
    needs_gpu: bool = False
    least_ranks: int = 1
    size_axis: str | None = None  # along which `rankpin model` compares the CPU with the GPU
    refusal: Callable[[Options], str | None] = lambda options: None

    def uses_gpu(self, options: Mapping[str, Any]) -> bool:
        return self.needs_gpu or ("device" in self.keys and options["device"] == "gpu")

    def completed(self, given: Options, has_gpu: bool) -> Options:
        """`given` with its device decided and its defaults filled in."""
        asked = given.get("device", "auto")
        on_cpu = asked == "cpu" or (asked == "auto" and not has_gpu and not self.needs_gpu)
        options: Options = {}
        for name, key in self.keys.items():
            if name in given:
                options[name] = given[name]
            elif key.same_as:
                options[name] = options[key.same_as]
            else:
                options[name] = (on_cpu and key.cpu_default) or key.default
        if self.needs_gpu:
            del options["device"]
        elif "device" in options and asked == "auto":
            options["device"] = "cpu" if on_cpu else "gpu"
            if on_cpu and "dtype" in options and options["dtype"] not in CPU_DTYPES:
                options["dtype"] = DTYPE.cpu_default
        return options

    def obstacle(self, options: Options) -> str | None:
        """Why it cannot run with these options, as words that follow its name."""
        on_cpu = options.get("device") == "cpu"
        dtypes = CPU_DTYPES if on_cpu else self.gpu_dtypes
        if "dtype" in options and options["dtype"] not in dtypes:
            device = "CPU" if on_cpu else "GPU"
            return f"on the {device} takes {', '.join(dtypes)}, not {options['dtype']}"
        return self.refusal(options)


DEVICE = Key(values.choice("auto", "cpu", "gpu", cuda="gpu"), "auto", label="value")
# The `device` of what needs a GPU, where `auto` leaves the workload out if there is none.
GPU_ONLY = Key(values.choice("auto", "gpu", cuda="gpu"), "gpu")
DTYPE = Key(values.choice(*GPU_DTYPES, **_DTYPE_ALIASES), "bf16", "fp32", label="value")


def size_key(default: int) -> Key:
    return Key(values.size, default, label="value")
