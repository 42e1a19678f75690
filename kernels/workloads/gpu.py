"""What the workloads on a GPU share."""

import contextlib
import functools
import gc

from rankpin.kernels.bench.bench import ours_or_vendor
from rankpin.kernels.bench.ceilings import compute_ceiling, memory_ceiling
from rankpin.kernels.bench.timing import Replay, timing_stream
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads.metric import Ceilings, Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_WARM_UP_SAMPLES = 2  # an idle GPU starts at a clock that its power limit will not sustain


def select(local_rank: int) -> None:
    """Use one of the visible GPUs as applications do, and give back what earlier workloads held."""
    # Before anything else, or every rank would hold a context on the first GPU.
    with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.Device(local_rank % cupy.cuda.runtime.getDeviceCount()).use()
    current_device()  # says why, if there is none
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


def computed_in(dtype: str) -> str:
    """Tensor cores take fp32 data as tf32."""
    return "tf32" if dtype == "fp32" else dtype


def labelled(implementation: str, dtype: str) -> str:
    computed = computed_in(dtype)
    return implementation if computed == dtype else f"{implementation}, {dtype} as {computed}"


def ceilings(context: RankContext, dtype: str) -> Ceilings:
    context.world.Barrier()
    flops = compute_ceiling(computed_in(dtype))
    context.world.Barrier()
    return Ceilings(flops, memory_ceiling())


def prepare_case(context: RankContext, case: Case, dtype: str) -> PreparedWorkload:
    """One of the benchmark's kernels, timed on the GPU's own clock."""
    trial = case.prepare()
    contender = ours_or_vendor(trial)
    trial.check(contender)
    replay = Replay(contender, timing_stream(), context.sample_seconds)
    for _ in range(_WARM_UP_SAMPLES):
        replay.seconds()
    return PreparedWorkload(
        Metric.of_flops(case.flops, case.bytes),
        labelled(contender.name, dtype),
        replay.seconds,
        functools.partial(ceilings, context, dtype),
    )
