"""Whether the kernel lets this process bind, found by trying."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from rankpin.common import procfs
from rankpin.common.cgroups import cpu_quota
from rankpin.common.formatting import counted
from rankpin.common.idlist import format_ids
from rankpin.jobs.doctor.diagnosis import Diagnosis
from rankpin.mapper.binding import mempolicy
from rankpin.mapper.topology.live import allowed_memories
from rankpin.mapper.variables import YIELDS_TO


def examine() -> Iterator[Diagnosis]:
    if sys.platform != "linux":
        yield Diagnosis(
            "Binding", "absent", f"{sys.platform} cannot bind", "plan here, run on Linux"
        )
        return
    with ThreadPoolExecutor(1) as spare:  # both calls change only the thread that makes them
        yield spare.submit(_cpus).result()
        yield spare.submit(_memory).result()
    if quota := cpu_quota():
        yield _quota(*quota)
    if pinning := [name for name in YIELDS_TO["OMP_PLACES"] if os.environ.get(name)]:
        detail = f"{', '.join(pinning)} is set, which can leave a Python program one CPU"
        yield Diagnosis("OpenMP", "warning", detail, "unset it; rankpin pins where that is safe")


def _cpus() -> Diagnosis:
    allowed = procfs.affinity(0)
    try:
        os.sched_setaffinity(0, [min(allowed)])
    except OSError as error:
        fix = "allow sched_setaffinity in the container's seccomp profile"
        return Diagnosis("CPU binding", "problem", f"denied: {error.strerror}", fix)
    return Diagnosis("CPU binding", "ok", f"permitted on CPUs {format_ids(allowed)}")


def _quota(cpus: float, cgroup: str) -> Diagnosis:
    allowed = len(procfs.affinity(0))
    detail = f"{cgroup} has a quota of {cpus:g} of the {counted(allowed, 'CPU')} that are allowed"
    if cpus >= allowed:
        return Diagnosis("CPU quota", "ok", detail)
    fix = (
        "more threads than that are throttled, so rankpin plans no more; for all CPUs, raise"
        " docker's --cpus or Kubernetes' limits.cpu"
    )
    return Diagnosis("CPU quota", "warning", detail, fix)


def _memory() -> Diagnosis:
    nodes = allowed_memories() or (0,)
    try:
        mempolicy.set_policy("preferred", [nodes[0]])
    except OSError as error:
        fix = "in a container, add the SYS_NICE capability; until then only CPUs are bound"
        return Diagnosis("Memory policy", "warning", f"denied: {error.strerror}", fix)
    return Diagnosis("Memory policy", "ok", f"permitted on NUMA nodes {format_ids(nodes)}")
