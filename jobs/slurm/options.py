"""sbatch's options, and those that ask Slurm for GPUs."""

import re
from collections.abc import Mapping
from dataclasses import replace

from rankpin.common.getopt import count
from rankpin.jobs.launchers.srun import SrunDialect

# With any of these, Slurm gives each task GPUs of its own, and cgroups hide the others from it.
PER_TASK_GPUS = ("gpus-per-task", "ntasks-per-gpu", "tres-per-task")
GPU_BINDINGS = ("gpu-bind", "tres-bind")


def gpu_count(text: str | None) -> int | None:
    """From 4, a100:4, gpu:a100:4 or gres/gpu=4."""
    return count(re.split("[:=]", text)[-1]) if text and "," not in text else None


def gpus_on_node(options: Mapping[str, str], nodes: int | None, tasks: int) -> int | None:
    """How many GPUs these options ask for on a node that has `tasks` tasks."""
    gres = next((each for each in options.get("gres", "").split(",") if "gpu" in each), "")
    if gres or options.get("gpus-per-node"):
        written = options.get("gpus-per-node") or gres
        return gpu_count(written) or (1 if re.fullmatch(r"gpu(:\w+)?", written) else None)
    if total := gpu_count(options.get("gpus")):
        return -(-total // nodes) if nodes else None
    if per_gpu := count(options.get("ntasks-per-gpu")):
        return -(-tasks // per_gpu)
    per_task = gpu_count(options.get("gpus-per-task"))
    return per_task * tasks if per_task else None


SBATCH = replace(SrunDialect.grammar, switches=SrunDialect.grammar.switches | {"W", "wait"})
