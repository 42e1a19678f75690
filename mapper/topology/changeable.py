"""What can change the live node without a reboot. Imports nothing new, for `rankpin exec`."""

import os

_FILES = (
    "sys/devices/system/cpu/online",
    "sys/devices/system/node/online",
    "sys/class/infiniband/*/ports/*/state",
    "sys/class/drm/card*/device/current_compute_partition",
    "proc/driver/nvidia/capabilities/gpu*/mig/gi*/ci*/access",
)
# These would make hwloc describe another machine, so discovery runs without them.
HWLOC_OVERRIDES = ("HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_THISSYSTEM")


def changeable_state(environ: dict[str, str], root: str = "") -> list[tuple[str, object]]:
    """Online CPUs, port states, GPU partitions, and hwloc's settings such as HWLOC_COMPONENTS."""
    state: list[tuple[str, object]] = [
        (name, value)
        for name, value in sorted(environ.items())
        if name.startswith("HWLOC_") and name not in HWLOC_OVERRIDES
    ]
    for pattern in _FILES:
        for path in _matching(root, pattern):
            try:
                with open(path, "rb", buffering=0) as file:
                    state.append((path, file.read()))
            except OSError:
                continue
    return state


def _matching(root: str, pattern: str) -> list[str]:
    """As `glob`, which takes too long to import. A `*` may only end a component."""
    paths = [root]
    for component in pattern.split("/"):
        if component.endswith("*"):
            paths = [f"{path}/{name}" for path in paths for name in _entries(path, component[:-1])]
        else:
            paths = [f"{path}/{component}" for path in paths]
    return paths


def _entries(folder: str, prefix: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name.startswith(prefix))
    except OSError:
        return []
