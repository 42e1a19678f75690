"""The variables that give a rank its GPUs and its threads."""

from collections.abc import Sequence

from rankpin.mapper.node import Gpu
from rankpin.mapper.request import Request
from rankpin.mapper.topology.intel import hierarchy
from rankpin.mapper.variables import BLAS_THREADS, GPU_FILTERS, PINNING


def gpu_variables(shown: Sequence[Gpu], vendors: set[str]) -> tuple[dict[str, str], list[str]]:
    """What to set and what to unset so that, of these vendors' GPUs, a program sees `shown`."""
    env: dict[str, str] = {}
    theirs = {vendor: [gpu for gpu in shown if gpu.vendor == vendor] for vendor in sorted(vendors)}
    for vendor, gpus in theirs.items():
        if gpus or vendor != "intel":  # an empty ZE_AFFINITY_MASK hides nothing
            env[GPU_FILTERS[vendor][0]] = ",".join(gpu.selector for gpu in gpus)
    if theirs.get("nvidia"):
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if gpus := theirs.get("intel", []):
        env["ZE_FLAT_DEVICE_HIERARCHY"] = hierarchy(gpus[0])
        env["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] = "1"
    if "nvidia" in vendors and theirs.get("amd"):  # or HIP would obey CUDA's variable
        env["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(theirs["amd"]))))
    stacked = GPU_FILTERS["amd"] if "amd" in vendors else ()
    return env, [name for name in stacked if name not in env]


def thread_variables(threads: int, request: Request) -> dict[str, str]:
    names = () if request.threads_per_rank == 0 else ("OMP_NUM_THREADS", *BLAS_THREADS)
    env = dict.fromkeys(names, str(threads))
    return env | PINNING if request.pin_threads == "yes" else env
