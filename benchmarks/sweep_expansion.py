"""Time reading and expanding sweep files of 100,000 points. Exits 1 if one takes 2 s or more.

python benchmarks/sweep_expansion.py
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from rankpin.jobs.sweep.file.expand import expand
from rankpin.jobs.sweep.file.read import read

POINTS = 100_000
TARGET_SECONDS = 2.0


def upto(count: int) -> list[int]:
    return list(range(1, count + 1))


FILES = {
    "mixed axes": {
        "nodes": upto(10),
        "ranks_per_node": upto(5),
        "placement": ["auto", "none", "mpibind", "remote"],
        "workloads": {"kind": "gemm", "dtype": ["bf16", "fp16"], "shape": upto(250)},
    },
    "all configs": {
        "nodes": upto(100),
        "threads": upto(100),
        "env": {"A": upto(10)},
        "workloads": "gemm",
    },
    "all workloads": {
        "workloads": {
            "kind": "attention",
            "batch": upto(10),
            "heads": upto(100),
            "length": upto(100),
        }
    },
}


def seconds_for(path: Path) -> float:
    start = time.process_time()
    points = expand(read(path), has_gpu=True).points
    assert len(points) == POINTS
    return time.process_time() - start


def main() -> int:
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sweep.yaml")
        for name, document in FILES.items():
            path.write_text(json.dumps(document))
            seconds = min(seconds_for(path) for _ in range(3))
            print(
                f"{name:14} {seconds:5.2f} s of CPU, {seconds / TARGET_SECONDS:4.0%} of the target"
            )
            slowest = max(slowest, seconds)
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
