"""Which configuration a problem gets: the tuner's winner if there is one, else the model's."""

import functools

from rankpin.kernels.dtypes import FP64
from rankpin.kernels.errors import NoKernel
from rankpin.kernels.matmul import cost, hopper, portable
from rankpin.kernels.matmul.problem import Problem
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.tuning.store import TuningKey, stored_winner

Config = hopper.HopperConfig | portable.PortableConfig


def _on_hopper_path(problem: Problem, device: Device, force_portable: bool) -> bool:
    return device.is_hopper and problem.dtype is not FP64 and not force_portable


def ranked(problem: Problem, device: Device, force_portable: bool = False) -> list[Config]:
    """Every legal configuration, the quickest by the cost model first."""
    if _on_hopper_path(problem, device, force_portable):
        tilings = hopper.configurations(problem, device)
        return [*sorted(tilings, key=lambda each: cost.hopper_cost(each, problem, device))]
    legal = [*portable.configurations(problem, device)] if device.capability >= 80 else []
    if not legal:
        raise NoKernel(
            f"no {'portable ' * force_portable}{problem.dtype.name} GEMM for the {device.name}: "
            "bf16, fp16 and fp64 need an NVIDIA GPU from sm_80 on, and fp8 and tf32 need Hopper"
        )
    return [*sorted(legal, key=lambda each: cost.portable_cost(each, problem, device))]


def tuning_key(problem: Problem, device: Device, force_portable: bool) -> TuningKey:
    path = hopper if _on_hopper_path(problem, device, force_portable) else portable
    return TuningKey.of(str(problem), device, path.HEADER)


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, device: Device, force_portable: bool) -> Config:
    legal = ranked(problem, device, force_portable)
    return stored_winner(tuning_key(problem, device, force_portable), legal) or legal[0]
