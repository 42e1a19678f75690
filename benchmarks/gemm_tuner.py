"""The tuner's default search beside an exhaustive one, on shapes that the model has not seen.

Run from the checkout, on a GPU: python -m benchmarks.gemm_tuner [SEED [COUNT]]
Each kind of search has its own compile cache, which starts empty and lasts across the shapes.
"""

import os
import statistics
import sys
import tempfile
import time

from benchmarks.gemm_shapes import random_cases
from rankpin.cli.output import print_table
from rankpin.kernels.matmul.trial import GemmCase
from rankpin.kernels.measure.timing import Ratio, interleave
from rankpin.kernels.tuning.search import DEFAULT_CANDIDATES, Search, search


def timed_search(case: GemmCase, limit: int | None, cache: str) -> tuple[Search, float]:
    os.environ["RANKPIN_CACHE"] = f"{cache}/{limit}"
    start = time.perf_counter()
    return search(case, limit), time.perf_counter() - start


def compare(case: GemmCase, cache: str) -> tuple[float, float, list[object]]:
    brief, brief_seconds = timed_search(case, DEFAULT_CANDIDATES, cache)
    full, full_seconds = timed_search(case, None, cache)
    trial = case.prepare()
    winners = [trial.ours(each.winner.configuration) for each in (brief, full)]
    speed, cost = Ratio.of(*interleave(winners)).median, brief_seconds / full_seconds
    times = f"{brief_seconds:.1f}", f"{full_seconds:.1f}"
    return speed, cost, [case.label, full.legal, full.winner.rank, f"{speed:.1%}", *times]


def main(seed: int = 200, count: int = 6) -> None:
    with tempfile.TemporaryDirectory() as cache:
        compared = [compare(case, cache) for case in random_cases(seed, count)]
    speeds, costs, rows = zip(*compared, strict=True)
    numbers = ("Legal", "Best's rank", "Top 8's speed", "Top 8, s", "Exhaustive, s")
    print_table(("Case", *numbers), rows, right=numbers)
    print(f"speed: geometric mean {statistics.geometric_mean(speeds):.1%}, least {min(speeds):.1%}")
    print(f"time: geometric mean {statistics.geometric_mean(costs):.0%}, most {max(costs):.0%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
