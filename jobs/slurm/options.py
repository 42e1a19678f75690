"""sbatch's options, and those that ask Slurm for GPUs."""

import re
from dataclasses import replace

from rankpin.common.getopt import count
from rankpin.jobs.launchers.srun import SrunDialect

# With any of these, Slurm gives each task GPUs of its own, and cgroups hide the others from it.
PER_TASK_GPUS = ("gpus-per-task", "ntasks-per-gpu", "tres-per-task")
GPU_BINDINGS = ("gpu-bind", "tres-bind")


def gpu_count(text: str | None) -> int | None:
    """From 4, a100:4, gpu:a100:4 or gres/gpu=4."""
    return count(re.split("[:=]", text)[-1]) if text and "," not in text else None


SBATCH = replace(SrunDialect.grammar, switches=SrunDialect.grammar.switches | {"W", "wait"})
