"""The GPUs that the vendor's driver shows to a process. Run as a module, prints their addresses."""

import ctypes
import functools
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Driver:
    device_file: str
    libraries: tuple[str, ...]
    prefix: str  # CUDA and HIP spell these calls alike
    count: str


DRIVERS = (
    Driver("/dev/nvidiactl", ("libcuda.so.1",), "cu", "cuDeviceGetCount"),
    Driver(
        "/dev/kfd",
        ("libamdhip64.so", *(f"libamdhip64.so.{major}" for major in (7, 6, 5))),
        "hip",
        "hipGetDeviceCount",
    ),
)
_NO_DEVICE = 100  # in both
_STEERING = ("CUDA_", "ROCR_", "HIP_", "GPU_", "HSA_")


def visible_gpus(environ: Mapping[str, str]) -> list[str] | None:
    """PCI addresses, in device order, for a process with these variables; None if no driver says.

    Asked of a child: a driver reads its variables once, and does not survive a fork.
    """
    if not any(os.path.exists(driver.device_file) for driver in DRIVERS):
        return None
    # Only what steers the driver is taken: the rest may be meant for another Python.
    return _ask_child(frozenset(item for item in environ.items() if item[0].startswith(_STEERING)))


@functools.cache
def _ask_child(variables: frozenset[tuple[str, str]]) -> list[str] | None:
    ours = {name: value for name, value in os.environ.items() if not name.startswith(_STEERING)}
    try:
        return subprocess.check_output(
            [sys.executable, "-I", "-S", __file__],
            env=ours | dict(variables),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=60,
        ).split()
    except (OSError, subprocess.SubprocessError):
        return None


def opened_gpus(files: Collection[str]) -> list[str]:
    """PCI addresses of the NVIDIA GPUs whose device files are among `files`."""
    return [
        entry.parent.name.lower()
        for entry in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
        for minor in re.findall(r"Device Minor:\s*(\d+)", entry.read_text())
        if f"/dev/nvidia{minor}" in files
    ]


def _ask(driver: Driver, library: ctypes.CDLL) -> list[str]:
    def call(name: str, *arguments: object) -> int:
        status: int = library[name](*arguments)
        if status not in (0, _NO_DEVICE):
            raise OSError(f"{name} returned {status}")
        return status

    count, device, address = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(32)
    if call(f"{driver.prefix}Init", 0) != _NO_DEVICE:
        call(driver.count, ctypes.byref(count))
    addresses = []
    for ordinal in range(count.value):
        call(f"{driver.prefix}DeviceGet", ctypes.byref(device), ordinal)
        call(f"{driver.prefix}DeviceGetPCIBusId", address, len(address), device)
        addresses.append(address.value.decode().lower())
    return addresses


def _main() -> int:
    for driver in DRIVERS:
        for name in driver.libraries if os.path.exists(driver.device_file) else ():
            try:
                print(*_ask(driver, ctypes.CDLL(name)))
            except OSError:
                continue
            return 0
    return 1


if __name__ == "__main__":
    sys.exit(_main())
