"""Time and memory of `rankpin report` on 10,000 points, and on one point of 10,000 ranks.

Run from the checkout: python -m benchmarks.report_scale
Exits 1 past 10 s of CPU or 1 GB. The floor is a process that only parses the same files.
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from rankpin.cli.output import print_table
from rankpin.jobs.sweep.records import RankRecord, Record
from rankpin.kernels.workloads.metric import Ceilings, Metric
from tests.jobs.report.sweeps import noisy, point, record, save

MOST_SECONDS, MOST_BYTES = 10, 1e9
REPEATS, SAMPLES = 3, 5
_CEILINGS = Ceilings(7e14, 3e12)
_CONTEXT = {
    "started": "2025-01-01T00:00:00.000+00:00",
    "launch": ("srun", "--nodes=2", "--ntasks=4", "--cpu-bind=none"),
    "versions": {f"library{number}": "1.23.4" for number in range(10)},
}
_PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("records/*"):
    json.loads(path.read_bytes())
"""


def launches(side: int, placement: str, nodes: int, ranks: int) -> Iterator[Record]:
    rng = random.Random(f"{side} {placement} {nodes} {ranks}")
    shape = f"{side}x{side}x{side}"
    swept = point("gemm", placement, nodes, ranks, device="gpu", dtype="bf16", shape=shape)
    metric = Metric.of_gemm(side, side, side, 2)
    usual = (5e-6 + metric.flops / 6e14) * (1.1 if placement == "none" else 1)

    def samples(rank: int) -> list[float]:
        return noisy(rng, usual * (1.2 if rank % 1000 == 999 else 1), count=SAMPLES)

    for repeat in range(REPEATS):
        plain = record(swept, repeat, samples, metric, gpus=True, ceilings=_CEILINGS, **_CONTEXT)
        yield replace(plain, ranks=tuple(_as_observed(rank, rng) for rank in plain.ranks))


def _as_observed(rank: RankRecord, rng: random.Random) -> RankRecord:
    """With the readings that differ from run to run."""
    observed = replace(rank.observed, pages_kib=(rng.randrange(10**6),))
    return replace(rank, observed=observed, gpu=replace(rank.gpu, power_watts=rng.uniform(1, 700)))


def many_points() -> Iterator[Record]:
    axes = itertools.product(range(8, 10_001, 8), ("auto", "none"), (1, 2), (1, 2))
    return itertools.chain.from_iterable(itertools.starmap(launches, axes))


def many_ranks() -> Iterator[Record]:
    return launches(4096, "auto", 1250, 8)


SWEEPS = {"10,000 points": many_points, "10,000 ranks": many_ranks}


def measure(*arguments: object) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak bytes of a Python process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    rows, within = [], True
    for name in SWEEPS:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, since a child's peak memory starts at its parent's.
            measure("-m", __spec__.name, name, folder)
            _, floor, _ = measure("-c", _PARSE, folder)
            for flags in ([], ["--json"], ["--csv"], ["--html"]):
                wall, cpu, peak = measure("-m", "rankpin.cli", "report", folder, *flags)
                within &= cpu < MOST_SECONDS and peak < MOST_BYTES
                figures = [f"{wall:.1f}", f"{cpu:.1f}", f"{cpu / floor:.1f}×", f"{peak / 1e6:.0f}"]
                rows.append([name, "".join(flags) or "table", *figures])
    headers = ["sweep", "output", "wall s", "CPU s", "of the floor", "MB"]
    print_table(headers, rows, right=headers[2:])
    sys.exit(not within)


if __name__ == "__main__":
    if sys.argv[1:]:
        with mock.patch("os.fsync"):  # 30,000 of them would take minutes
            save(Path(sys.argv[2]), list(SWEEPS[sys.argv[1]]()))
    else:
        main()
