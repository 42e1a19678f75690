"""Sweeps with seeded figures, whose truth is known."""

import itertools
import math
import random
from dataclasses import replace
from pathlib import Path

from rankpin.jobs.report.report import SweepReport
from rankpin.jobs.sweep.file.read import PLACEMENTS
from rankpin.jobs.sweep.folder import Folder, PointResult, Sweep
from rankpin.jobs.sweep.points import Placement, Point, RunConfig, Workload
from rankpin.jobs.sweep.records import GpuState, RankRecord, Record, RecordedBinding
from rankpin.kernels.workloads.metric import Ceilings, Metric

RATE = Metric("B/s", True, work=1e9)
LATENCY = Metric("s", False)


def point(kind="bandwidth", placement="auto", nodes=1, ranks=1, threads=None, env=(), **options):
    """`ranks` are those of each node."""
    placed = Placement(placement, PLACEMENTS.get(placement, ("--cores-per-rank", "2")))
    config = RunConfig(nodes, ranks, threads, tuple(env), placed)
    return Point.of(config, Workload(kind, tuple(options.items())))


def command(text="./app", pattern=r"FOM (\S+)", unit="", **rest):
    return point("command", command=text, pattern=pattern, unit=unit, better="higher", **rest)


def record(point, repeat, seconds, metric=RATE, gpus=False, **fields):
    """`seconds` is every rank's one sample, or a function from a rank to its samples."""
    config = point.config
    ranks = []
    for rank in range(config.ranks):
        node, local = divmod(rank, config.ranks_per_node)
        gpu = GpuState("H100", f"0000:{local + 1:02x}:00.0", 1755) if gpus else None
        binding = RecordedBinding(
            (2 * local, 2 * local + 1), 2, "preferred", (0,), (gpu.pci,) if gpu else ()
        )
        planned = None if config.planner_arguments is None else binding
        samples = tuple(seconds(rank)) if callable(seconds) else (seconds,)
        ranks.append(RankRecord(rank, f"node{node:02}", local, samples, binding, planned, gpu))
    return Record(point, repeat, "ok", metric=metric, ranks=tuple(ranks), **fields)


def repeated(point, seconds, **fields):
    """A record for each of `seconds`."""
    return [record(point, repeat, each, **fields) for repeat, each in enumerate(seconds)]


def noisy(rng, seconds, noise=0.01, count=3):
    return [seconds * math.exp(rng.gauss(0, noise)) for _ in range(count)]


def study(seconds, seed=0, noise=0.01, repeats=3, cases=1, **fields):
    """`cases` workloads under each placement that `seconds` names."""
    rng = random.Random(seed)
    return [
        each
        for size, (name, usual) in itertools.product(range(1, cases + 1), seconds.items())
        for each in repeated(
            point(placement=name, size=size << 20), noisy(rng, usual, noise, repeats), **fields
        )
    ]


def report_of(records):
    """Without touching the disk, of records that are all ok."""
    by_point = itertools.groupby(records, lambda each: each.point)
    results = tuple(PointResult(point, "ok", tuple(own)) for point, own in by_point)
    return SweepReport(Sweep(Folder(Path("unused")), "seeded", len(results[0].records), results))


def save(path, records, name="seeded", pending=(), repeats=None):
    folder = Folder(path)
    folder.create()
    points = list(dict.fromkeys([*(each.point for each in records), *pending]))
    folder.write_manifest(name, repeats or 1 + max(each.repeat for each in records), points)
    for each in records:
        folder.write_record(each)
    return path


CPU_CEILINGS = Ceilings(1e12, 1e11)
GPU_CEILINGS = Ceilings(4e14, 3e12)
FED_CEILINGS = Ceilings(4e14, 3e12, 5e10)


def gemm_series(where, sides, seconds, noise=0.0, dtype="fp32", **config):
    """Cubes on the "cpu", on the "gpu" or "fed" to it. `seconds` is a function of the side."""
    rng = random.Random(where)
    ceilings = {"cpu": CPU_CEILINGS, "gpu": GPU_CEILINGS, "fed": FED_CEILINGS}[where]
    kind, device = ("fed-gemm", {}) if where == "fed" else ("gemm", {"device": where})
    records = []
    for n in sides:
        metric = Metric.of_gemm(n, n, n, 4)
        metric = replace(metric, link_bytes=metric.bytes * (where == "fed"))
        swept = point(kind, **config, **device, dtype=dtype, shape=f"{n}x{n}x{n}")
        times = noisy(rng, seconds(n), noise)
        records += repeated(swept, times, metric=metric, ceilings=ceilings, gpus=where != "cpu")
    return records
