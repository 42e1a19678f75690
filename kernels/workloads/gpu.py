"""Kernels that stay on the GPU, timed on its own clock."""

import functools
import gc
from dataclasses import asdict

from rankpin.kernels.bench.bench import ours_or_vendor
from rankpin.kernels.bench.ceilings import compute_ceiling, memory_ceiling
from rankpin.kernels.bench.timing import Replay, timing_stream
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.fused_attention.trial import AttentionCase
from rankpin.kernels.matmul.trial import GemmCase
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.exercise import Exercise, Team
from rankpin.kernels.workloads.metric import Ceilings, Metric

_WARM_UP_SAMPLES = 2  # an idle GPU starts at a clock that its power limit will not sustain


def select(local_rank: int) -> None:
    """Use one of the visible GPUs as applications do, and give back what earlier workloads held."""
    current_device()
    cupy.cuda.Device(local_rank % cupy.cuda.runtime.getDeviceCount()).use()
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def versions() -> dict[str, str]:
    runtime = cupy.cuda.runtime
    numbers = {"cuda_driver": runtime.driverGetVersion(), "cuda": runtime.runtimeGetVersion()}
    return {
        **{name: f"{number // 1000}.{number % 1000 // 10}" for name, number in numbers.items()},
        "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
        "cupy": cupy.__version__,
    }


def gemm(team: Team, m: int, n: int, k: int, dtype: str) -> Exercise:
    return _exercise(team, GemmCase(m, n, k, dtype=computed_in(dtype)), dtype)


def attention(team: Team, shape: Shape, dtype: str) -> Exercise:
    return _exercise(team, AttentionCase(**asdict(shape), dtype=dtype), dtype)


def computed_in(dtype: str) -> str:
    """Tensor cores take fp32 data as tf32."""
    return "tf32" if dtype == "fp32" else dtype


def labelled(implementation: str, dtype: str) -> str:
    computed = computed_in(dtype)
    return implementation if computed == dtype else f"{implementation}, {dtype} as {computed}"


def ceilings(team: Team, dtype: str) -> Ceilings:
    team.world.Barrier()
    flops = compute_ceiling(computed_in(dtype))
    team.world.Barrier()
    return Ceilings(flops, memory_ceiling())


def _exercise(team: Team, case: Case, dtype: str) -> Exercise:
    trial = case.prepare()
    contender = ours_or_vendor(trial)
    trial.check(contender)
    replay = Replay(contender, timing_stream(), team.span_seconds)
    for _ in range(_WARM_UP_SAMPLES):
        replay.seconds()
    return Exercise(
        Metric.of_flops(case.flops, case.bytes),
        labelled(contender.name, dtype),
        replay.seconds,
        functools.partial(ceilings, team, dtype),
    )
