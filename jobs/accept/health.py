"""Judging what is no rate: a node's parts, its GPUs' counters, and the tests that failed."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rankpin.common.formatting import counted, listed, percent
from rankpin.jobs.accept.inventory import GpuInventory, Inventory
from rankpin.jobs.accept.reasons import Reason
from rankpin.jobs.accept.results import FailedTest, NodeResult
from rankpin.kernels.workloads.gpu_health import GpuHealth

MOST_PCIE_REPLAYS = 80  # during the tests, as in DCGM

# Those that point at the hardware. The others are mostly an application's own faults.
HARDWARE_XIDS = frozenset({48, 56, 57, 58, 62, 63, 64, 65, 68, 69, 73, 74, 79, 80, 81, 92, 95})
HARDWARE_XIDS |= {119, 120}

_THROTTLED_SHARE = 0.1  # of the readings, since NVML also flags a slowdown while a clock changes
_HARDWARE_FAULT = re.compile(
    r"wrong|CUDA_ERROR_(?!NO_|OUT_OF|SYSTEM)|cudaError(Launch|ECC|Illegal)"
)
_OBSERVED = {
    "ecc_uncorrected": "ECC errors",
    "remapped_rows": "remapped rows",
    "pcie_lanes": "the PCIe link",
    "pcie_replays": "PCIe replays",
    "nvlink_recoveries": "NVLink errors",
    "pids": "other processes",
}


def failure_reason(failure: FailedTest) -> Reason:
    """A wrong result or a hang is the node's fault. A missing library is not."""
    if failure.status == "timeout" and "not started" not in failure.error:
        return Reason("fail", f"{failure.test} hung: {failure.error}")
    if failure.status == "failed" and _HARDWARE_FAULT.search(failure.error):
        return Reason("fail", f"{failure.test}: {failure.error}")
    return Reason("untested", f"{failure.test} could not run: {failure.error}")


def gpu_count_reasons(inventory: Inventory, expected: int | None) -> Iterator[Reason]:
    usable, on_bus = len(inventory.gpus), inventory.gpus_on_bus
    if expected == 0:
        if usable or on_bus:
            yield Reason("note", "its GPUs were left out, as asked")
    elif not usable and (expected or on_bus):
        why = (
            f"{on_bus} on the PCI bus, but none is offered to this job" if on_bus else "none found"
        )
        yield Reason("untested", f"{counted(expected or on_bus, 'GPU')} could not be tested: {why}")
    elif expected and usable < expected:
        yield Reason("fail", f"{counted(usable, 'usable GPU')}, where {expected} are expected")
    elif usable < on_bus:
        text = f"this job is offered {usable} of its {on_bus} GPUs"
        if expected or inventory.gpus_are_limited:
            yield Reason("note", text)
        else:
            yield Reason("untested", f"{text}; if that is meant, give --gpus-per-node {usable}")
    if usable and expected != 0 and not inventory.has_cupy:
        fix = "it comes with rankpin's cuda12 or cuda13 extra"
        yield Reason("untested", f"its GPUs could not be tested: CuPy is missing ({fix})")


def gpu_reasons(result: NodeResult, checksums: Mapping[str, str | None]) -> Iterator[Reason]:
    """`checksums` has, for each model, the one that most GPUs gave."""
    assert result.before
    later = {gpu.health.pci: gpu.health for gpu in result.after.gpus} if result.after else {}
    for gpu in result.before.gpus:
        burn, after = result.burns.get(gpu.health.pci), later.get(gpu.health.pci)
        reasons = [*_before_load(gpu), *_counters(gpu.health, after or gpu.health)]
        if burn:
            reasons += _under_load(burn, checksums[gpu.model])
        elif result.before.has_cupy and not (result.error or result.failures):
            reasons.append(Reason("untested", "no rank ran on it"))
        yield from (Reason(reason.kind, f"{gpu.label}: {reason.text}") for reason in reasons)
    yield from _logged(result.after or result.before)


def usual_checksums(results: Sequence[NodeResult]) -> dict[str, str | None]:
    """None for a model whose GPUs are evenly split, so that all of them fail."""
    votes: dict[str, Counter[str]] = {}
    for result in results:
        for gpu in result.before.gpus if result.before else ():
            if burn := result.burns.get(gpu.health.pci):
                votes.setdefault(gpu.model, Counter())[burn["checksum"]] += 1
    return {
        model: next((each for each, count in tally.items() if 2 * count > tally.total()), None)
        for model, tally in votes.items()
    }


def _before_load(gpu: GpuInventory) -> Iterator[Reason]:
    health = gpu.health
    if health.error:
        text = f"its health could not be read: {health.error}"
        yield Reason("fail" if "lost" in health.error else "untested", text)
        return
    if gpu.other_processes:
        yield Reason("fail", f"already in use by process {listed(gpu.other_processes)}")
    if causes := [
        each for each in gpu.throttling if each not in ("power cap", "hardware slowdown")
    ]:
        yield Reason("fail", f"throttled while idle ({listed(causes)})")
    if unseen := [name for key, name in _OBSERVED.items() if getattr(health, key) is None]:
        yield Reason("note", f"not observed, since NVML does not tell: {listed(unseen, 6)}")


def _counters(before: GpuHealth, after: GpuHealth) -> Iterator[Reason]:
    def rise(name: str) -> int:
        counts = getattr(before, name), getattr(after, name)
        return 0 if None in counts else int(counts[1] - counts[0])

    if after.error and not before.error:
        yield Reason("fail", f"lost during the tests: {after.error}")
    if after.ecc_uncorrected:
        errors = counted(after.ecc_uncorrected, "uncorrected ECC error")
        yield Reason("fail", f"{errors} since the driver was loaded")
    if corrected := rise("ecc_corrected"):
        yield Reason("note", f"{counted(corrected, 'corrected ECC error')} during the tests")
    if after.remap_failed:
        yield Reason("fail", "a row of its memory could not be remapped")
    if after.remap_pending:
        yield Reason("fail", "a row remap is pending, and needs a reset of the GPU")
    elif after.remapped_rows:
        yield Reason("note", counted(after.remapped_rows, "remapped row"))
    if (replays := rise("pcie_replays")) > MOST_PCIE_REPLAYS:
        yield Reason("fail", f"{counted(replays, 'PCIe replay')} during the tests")
    if (recoveries := rise("nvlink_recoveries")) > 0:
        yield Reason("fail", f"{counted(recoveries, 'NVLink recovery error')} during the tests")
    if (links := -rise("nvlinks")) > 0:
        yield Reason("fail", f"{counted(links, 'NVLink')} went down during the tests")


def _under_load(burn: Mapping[str, Any], usual_checksum: str | None) -> Iterator[Reason]:
    health = GpuHealth(**burn["health"])
    if burn["checksum"] != usual_checksum:
        others = f"most give {usual_checksum}" if usual_checksum else "others give another"
        yield Reason("fail", f"its checksum is {burn['checksum']}, but of like GPUs {others}")
    for cause, share in burn["throttled"].items():
        if cause != "power cap" and share >= _THROTTLED_SHARE:
            heat = f"at up to {burn['hottest_celsius']:g} °C"
            yield Reason("fail", f"throttled ({cause}) for {percent(share)} of the burn, {heat}")
    if (health.pcie_lanes or 0) < (health.pcie_max_lanes or 0) and health.pcie_lanes:
        yield Reason("fail", f"PCIe x{health.pcie_lanes} under load, not x{health.pcie_max_lanes}")
    now, most = health.pcie_generation, health.pcie_max_generation
    if now and most and now < most:
        yield Reason("fail", f"PCIe generation {now} under load, not {most}")
    if others := burn["other_processes"]:
        processes = counted(others, "other process", "other processes")
        yield Reason("fail", f"{processes} used it during the burn")
    if burn["xids"]:
        yield Reason("fail", f"Xid {listed(sorted({*map(str, burn['xids'])}))} during the burn")
    elif burn["xids"] is None:
        yield Reason("note", "Xid events were not observed, since NVML does not tell")
    if burn["sms_tested"] < burn["sms"]:
        yield Reason("note", f"only {burn['sms_tested']} of {burn['sms']} SMs were tested singly")


def _logged(inventory: Inventory) -> Iterator[Reason]:
    if inventory.logged_xids is None:
        yield Reason("note", "earlier Xids were not observed, since the kernel's log is closed")
    for pci, xid in inventory.logged_xids or ():
        text = f"Xid {xid} on {pci} in the last two hours"
        yield Reason("fail" if xid in HARDWARE_XIDS else "note", text)
