"""How often a slow node is caught among 1,000 simulated ones, and how long their report takes.

Run from the checkout: python -m benchmarks.accept_fleet [SEEDS]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.jobs.accept.fleets import save, simulate

NODES, SLOW = 1000, 50
SLOWED = {
    "whole node": lambda figure: True,
    "one GPU": lambda figure: figure.part == "GPU 0",
    "one figure": lambda figure: figure.test == "bandwidth",
}
CASES = [(0, "whole node"), (0, "one figure"), (8, "whole node"), (8, "one GPU"), (8, "one figure")]
SCATTERS = {"each run": {"noise": 0.02}, "lasting": {"noise": 0, "lasting": 0.02}}


def rates(seeds: int) -> None:
    print("GPUs  10% slow    2% noise  caught         sound nodes failed")
    for gpus, slowed in CASES:
        for name, scatter in SCATTERS.items():
            fleets = seeds if gpus else 10 * seeds  # which cost a fiftieth as much
            caught = failed = 0
            for seed in range(fleets):
                nodes = simulate(seed, NODES, SLOW, gpus, SLOWED[slowed], **scatter).nodes
                caught += sum(node.verdict == "fail" for node in nodes[:SLOW])
                failed += sum(node.verdict != "pass" for node in nodes[SLOW:])
            slow, sound = fleets * SLOW, fleets * (NODES - SLOW)
            print(f"{gpus:4}  {slowed:10}  {name:8}  {caught:4} of {slow:4}   {failed} of {sound}")


def report_time() -> None:
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder), [node.result for node in simulate(0, NODES, SLOW, gpus=8).nodes])
        start = time.perf_counter()
        done = subprocess.run(
            ["rankpin", "accept", "--out", folder], capture_output=True, text=True
        )
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        page = os.path.getsize(f"{folder}/report.html") / 1e6
    print(done.stdout.partition("\n")[0])
    print(f"report: {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {page:.1f} MB")


if __name__ == "__main__":
    report_time()
    rates(int(sys.argv[1]) if sys.argv[1:] else 2)
