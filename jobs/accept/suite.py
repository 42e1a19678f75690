"""The tests that a node gets, as a sweep's points, and the figures that their records give."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from rankpin.common.formatting import counted
from rankpin.jobs.accept.inventory import GpuInventory, Inventory
from rankpin.jobs.accept.results import Rate
from rankpin.jobs.accept.settings import AcceptSettings
from rankpin.jobs.sweep.points import Placement, Point, RunConfig, Workload
from rankpin.jobs.sweep.records import Record
from rankpin.kernels.workloads.catalog import WORKLOADS

# Each is a workload of that name, but for `link`, which is a ping-pong between two nodes.
UNITS = {
    "burn": "flop/s",
    "gemm": "flop/s",
    "attention": "flop/s",
    "gpu-bandwidth": "B/s",
    "copy": "B/s",
    "peer-copy": "B/s",
    "nccl-allreduce": "B/s",
    "bandwidth": "B/s",
    "link": "B/s",
}
STEADY_SECONDS = 60  # a shorter burn has not reached its temperature, and gives no figure

_BESIDE_GPUS = Placement("auto", ("--all-gpus-visible",))
_WITHOUT_GPUS = Placement("auto", ("--gpus-per-rank", "none"))
_STREAM_BYTES_PER_CORE = 32 << 20  # several times any L3's share
_MESSAGE_BYTES = 4 << 20


def tested_gpus(inventory: Inventory, settings: AcceptSettings) -> list[GpuInventory]:
    return inventory.gpus if inventory.has_cupy and settings.gpus_per_node != 0 else []


def node_points(inventory: Inventory, settings: AcceptSettings) -> list[Point]:
    """The burn comes first, so that speeds are those of a warm node."""
    gpus, domains = len(tested_gpus(inventory, settings)), inventory.job_domains
    on_host = RunConfig(1, domains, None, (), _WITHOUT_GPUS)
    burn = _workload("burn", bool(gpus), duration=settings.burn_seconds)
    if gpus:
        on_gpus = RunConfig(1, gpus, None, (), _BESIDE_GPUS)
        points = [Point.of(on_gpus, each) for each in (burn, *_gpu_workloads(gpus))]
        if inventory.gpus_span_domains:  # these ranks reach all memory, which spares a launch
            on_host = on_gpus
    elif settings.gpus_per_node != 0 and (settings.gpus_per_node or inventory.gpus_on_bus):
        points = []  # a CPU's figure must not be taken for that of GPUs which cannot be tested
    else:
        side = 1024 * min(4, max(1, inventory.job_cores // domains // 4))
        gemm = _workload("gemm", False, shape=f"{side}x{side}x{side}")
        points = [Point.of(on_host, burn), Point.of(on_host, gemm)]
    cores = max(8, inventory.job_cores // on_host.ranks)
    stream = _workload("bandwidth", False, size=cores * _STREAM_BYTES_PER_CORE)
    return [*points, Point.of(on_host, stream)]


def link_point(inventories: Sequence[Inventory]) -> Point:
    """With a pair of ranks for each NIC."""
    nics = (min(sum(nic.up for nic in each.nics), each.job_cores) for each in inventories)
    config = RunConfig(2, min(nics, default=0) or 1, None, (), _WITHOUT_GPUS)
    return Point.of(config, _workload("pingpong", False, size=_MESSAGE_BYTES))


def link_rate(record: Record) -> float:
    return _MESSAGE_BYTES / max(statistics.median(rank.samples) for rank in record.ranks)


def figures_of(records: Sequence[Record], inventory: Inventory) -> Iterator[Rate]:
    """From the repeats of one point."""
    workload, ranks = records[0].point.workload, records[0].ranks
    test, options = workload.kind, dict(workload.options)
    rates = [_rates(record) for record in records]
    totals = [sum(repeat) for repeat in rates]
    if test == "burn" and float(str(options["duration"])) < STEADY_SECONDS:
        return
    if not ranks[0].gpu:
        group = f"{counted(inventory.job_cores, 'core')} of {inventory.cpu_model or 'a CPU'}"
        yield Rate(test, "", inventory.cpu_model, group, totals)
        return
    names = {gpu.health.pci: f"GPU {gpu.index}" for gpu in inventory.gpus}
    if test == "nccl-allreduce":
        yield Rate(test, "", ranks[0].gpu.name, f"{len(ranks)} × {ranks[0].gpu.name}", totals)
        return
    for rank, values in zip(ranks, zip(*rates, strict=True), strict=True):
        assert rank.gpu
        part, model = names.get(rank.gpu.pci, rank.gpu.pci), rank.gpu.name
        if test == "copy":
            part = f"host to {part}" if options["direction"] == "to-gpu" else f"{part} to host"
        elif rank.evidence and (peer := rank.evidence.get("peer")):
            part = f"{part} to {names.get(peer, peer)}"
        # A copy's rate depends on the slots, so it is compared with the same one on other nodes.
        group = f"{part}, {len(ranks)} × {model}" if test in ("copy", "peer-copy") else model
        yield Rate(test, part, model, group, list(values))


def _gpu_workloads(gpus: int) -> Iterator[Workload]:
    yield _workload("gemm", True, shape="8192x8192x8192")
    yield _workload("attention", True)
    yield _workload("gpu-bandwidth", True)
    for direction in ("to-gpu", "from-gpu"):
        yield _workload("copy", True, direction=direction, size=64 << 20)
    for offset in range(1, gpus):
        yield _workload("peer-copy", True, offset=offset)
    if gpus > 1:
        yield _workload("nccl-allreduce", True)


def _workload(kind: str, on_gpu: bool, **given: Any) -> Workload:
    return Workload(kind, tuple(WORKLOADS[kind].completed(given, on_gpu).items()))


def _rates(record: Record) -> list[float]:
    assert record.metric
    return [record.metric.figure(statistics.median(rank.samples)) for rank in record.ranks]
