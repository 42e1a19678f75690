"""What sbatch or srun asks of one node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from rankpin.common.getopt import count
from rankpin.jobs.slurm.options import gpu_count

_ALL_THREADS = 1 << 16
# A hint's threads per core, and the binding that it implies.
_HINTS = {
    "nomultithread": (1, "threads"),
    "multithread": (_ALL_THREADS, "threads"),
    "compute_bound": (1, "cores"),
    "memory_bound": (1, "cores"),
}
_BINDINGS = {"no": "none", "none": "none", "rank": "rank", "rank_ldom": "rank_ldom"} | {
    spelling: f"{unit}s"
    for unit in ("thread", "core", "socket", "ldom")
    for spelling in (unit, f"{unit}s")
}
HINT_RIVALS = ("cpu-bind", "threads-per-core", "ntasks-per-core")  # any of these cancels --hint


@dataclass(frozen=True)
class TaskRequest:
    tasks: int
    cpus_per_task: int | None = None
    threads_per_core: int | None = None
    tasks_per_core: int | None = None
    tasks_per_socket: int | None = None
    distribution: str = ""  # over sockets: block, cyclic or fcyclic
    binding: str = ""  # a value of _BINDINGS
    hints_cores: bool = False  # which shapes the layout even where `binding` is another
    gpus: int | None = None
    gpus_per_task: int | None = None
    cpus_per_gpu: int | None = None
    exact: bool = False  # a step that takes only what its tasks ask for

    @classmethod
    def of(cls, options: Mapping[str, str], tasks: int, gpus: int | None) -> Self:
        """`options` are by long name, and hold a hint only where it counts."""
        hinted_threads, hinted = _HINTS.get(options.get("hint", ""), (None, ""))
        binding = hinted
        threads = count(options.get("threads-per-core"))
        if threads:
            binding = "threads"
        if not binding and "ntasks-per-core" in options:
            binding = "cores"
        if not binding and "ntasks-per-socket" in options:
            binding = "sockets"
        for word in options.get("cpu-bind", "").lower().split(","):
            binding = _BINDINGS.get(word, binding)
        levels = re.split("[:,]", options.get("distribution", ""))
        over_sockets = "block" if levels[0].startswith("plane") else "".join(levels[1:2])
        cpus = count(options.get("cpus-per-task"))
        return cls(
            tasks=tasks,
            cpus_per_task=cpus,
            threads_per_core=hinted_threads or threads,
            tasks_per_core=count(options.get("ntasks-per-core")),
            tasks_per_socket=count(options.get("ntasks-per-socket")),
            distribution=over_sockets if over_sockets in ("block", "cyclic", "fcyclic") else "",
            binding=binding,
            hints_cores=hinted == "cores",
            gpus=gpus,
            gpus_per_task=gpu_count(options.get("gpus-per-task")),
            cpus_per_gpu=count(options.get("cpus-per-gpu")),
            exact="overcommit" not in options
            and (bool(cpus) or "exact" in options or "exclusive" in options),
        )
