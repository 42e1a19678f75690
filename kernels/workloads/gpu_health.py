"""A GPU's identity, error counters and links, from NVML. None stands for what it does not tell."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rankpin.common import nvml

_MOST_EVENTS = 100


@dataclass(frozen=True)
class GpuHealth:
    pci: str
    error: str | None = None  # why NVML cannot reach it at all
    model: str | None = None
    serial: str | None = None
    uuid: str | None = None
    vbios: str | None = None
    memory_bytes: int | None = None
    power_limit_watts: float | None = None
    pcie_lanes: int | None = None
    pcie_max_lanes: int | None = None  # that the card and its slot both have
    pcie_generation: int | None = None  # lower while the GPU is idle
    pcie_max_generation: int | None = None
    pcie_replays: int | None = None
    ecc_corrected: int | None = None  # since the driver was loaded
    ecc_uncorrected: int | None = None
    remapped_rows: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    nvlinks: int | None = None  # that are active
    nvlink_recoveries: int | None = None
    pids: list[int] | None = None  # of the processes that compute on it


def read(pci: str) -> GpuHealth:
    if (library := nvml.library()) is None:
        return GpuHealth(pci, "NVML is missing (it comes with rankpin's cuda12 or cuda13 extra)")
    try:
        gpu = library.nvmlDeviceGetHandleByPciBusId(pci)
    except library.NVMLError as error:
        return GpuHealth(pci, f"NVML says: {error}")

    def ask(query: str, *arguments: int) -> Any:
        try:
            return getattr(library, f"nvmlDeviceGet{query}")(gpu, *arguments)
        except (library.NVMLError, AttributeError):  # not for this card, or newer than pynvml
            return None

    def ecc_errors(kind: int) -> Any:
        return ask("TotalEccErrors", kind, library.NVML_VOLATILE_ECC)

    memory, milliwatts, rows = ask("MemoryInfo"), ask("EnforcedPowerLimit"), ask("RemappedRows")
    states = [ask("NvLinkState", link) for link in range(library.NVML_NVLINK_MAX_LINKS)]
    active = [link for link, state in enumerate(states) if state]
    recovery = library.NVML_NVLINK_ERROR_DL_RECOVERY
    recoveries = [ask("NvLinkErrorCounter", link, recovery) for link in active]
    # A Grace CPU reaches its GPU over NVLink-C2C, beside a PCIe link that carries no data.
    chip_to_chip = ask("C2cModeInfoV")
    on_pcie = not (chip_to_chip and chip_to_chip.isC2cEnabled)
    processes = ask("ComputeRunningProcesses")
    return GpuHealth(
        pci,
        model=ask("Name"),
        serial=ask("Serial"),
        uuid=ask("UUID"),
        vbios=ask("VbiosVersion"),
        memory_bytes=memory.total if memory else None,
        power_limit_watts=milliwatts and milliwatts / 1e3,
        pcie_lanes=ask("CurrPcieLinkWidth") if on_pcie else None,
        pcie_max_lanes=ask("MaxPcieLinkWidth"),
        pcie_generation=ask("CurrPcieLinkGeneration") if on_pcie else None,
        pcie_max_generation=ask("MaxPcieLinkGeneration"),
        pcie_replays=ask("PcieReplayCounter"),
        ecc_corrected=ecc_errors(library.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        ecc_uncorrected=ecc_errors(library.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        remapped_rows=rows[0] + rows[1] if rows else None,
        remap_pending=bool(rows[2]) if rows else None,
        remap_failed=bool(rows[3]) if rows else None,
        nvlinks=len(active),
        nvlink_recoveries=None if None in recoveries else sum(recoveries),
        pids=None if processes is None else [process.pid for process in processes],
    )


@dataclass
class XidEvents:
    numbers: list[int] | None = None  # None if they could not be watched


@contextlib.contextmanager
def watching_xids(pci: str) -> Iterator[XidEvents]:
    """The driver's Xid errors on this GPU during the block. Unlike dmesg, this needs no root."""
    seen = XidEvents()
    if (library := nvml.library()) is None:
        yield seen
        return
    with contextlib.suppress(library.NVMLError):
        events = library.nvmlEventSetCreate()
        gpu = library.nvmlDeviceGetHandleByPciBusId(pci)
        library.nvmlDeviceRegisterEvents(gpu, library.nvmlEventTypeXidCriticalError, events)
        seen.numbers = []
    yield seen
    if seen.numbers is not None:
        with contextlib.suppress(library.NVMLError):  # a timeout: there are no more
            while len(seen.numbers) < _MOST_EVENTS:
                seen.numbers.append(library.nvmlEventSetWait(events, 0).eventData)
        library.nvmlEventSetFree(events)
