"""CPU quotas, as containers set them. `rankpin exec` reads them, so this imports nothing new."""

import os

from rankpin.common import procfs

_ROOT = "/sys/fs/cgroup"


def cpu_quota(pid: int | str = "self", root: str = _ROOT) -> tuple[float, str] | None:
    """How many CPUs' worth of time a process may use, and the cgroup folder that says so.

    The tightest quota among its cgroup and that one's ancestors counts, in version 1 or 2.
    """
    quotas = []
    for line in procfs.read(pid, "cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = f"{root}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        names = [name for name in path.split("/") if name not in ("", "..")]
        # A container may have its own cgroup mounted as the root, so missing folders are normal.
        for depth in range(len(names) + 1):
            folder = "/".join([mount, *names[:depth]])
            if cpus := _quota(folder, files):
                quotas.append((cpus, folder))
    return min(quotas, default=None)


def _quota(folder: str, files: list[str]) -> float | None:
    words: list[bytes] = []
    try:
        for name in files:
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                words += file.read().split()
        quota, period = map(int, words)
    except (OSError, ValueError):  # version 2 writes `max` for no quota
        return None
    return quota / period if quota > 0 and period > 0 else None
