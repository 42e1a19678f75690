"""The tuner's default search beside an exhaustive one, on shapes that the model has not seen.

Run from the checkout, on a GPU: python -m benchmarks.gemm_tuner [SEED [COUNT]]
Both use the compile cache as they find it. A warm one flatters the exhaustive search.
"""

import statistics
import sys
import time

from benchmarks.gemm_shapes import random_cases
from rankpin.common.files import cache_directory
from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.bench.timing import Ratio, interleave
from rankpin.kernels.tuning.search import DEFAULT_CANDIDATES, Search, search


def cached_kernels() -> int:
    return len(list(cache_directory("cubins").iterdir()))


def timed_search(case: GemmCase, limit: int | None) -> tuple[Search, float]:
    start, before = time.perf_counter(), cached_kernels()
    found = search(case, limit)
    seconds, compiled = time.perf_counter() - start, cached_kernels() - before
    dropped = sum(bool(each.dropped) for each in found.candidates)
    print(
        f"  {len(found.candidates):4} tried, {compiled} compiled, {dropped} dropped, "
        f"{seconds:.1f} s: {found.winner.configuration} (rank {found.winner.rank})"
    )
    return found, seconds


def compare(case: GemmCase) -> tuple[float, float]:
    """The brief search's speed and time, as shares of the exhaustive one's."""
    print(case.label)
    trial = case.prepare()
    trial.check(trial.ours())  # CuPy compiles the check once, which neither should pay for
    searches, (brief, full) = zip(
        *(timed_search(case, limit) for limit in (DEFAULT_CANDIDATES, None)), strict=True
    )
    winners = [trial.ours(each.winner.configuration) for each in searches]
    speed = Ratio.of(*interleave(winners)).median
    print(f"  {speed:.1%} of the speed in {brief / full:.0%} of the time")
    return speed, brief / full


def main(seed: int = 300, count: int = 10) -> None:
    speeds, times = zip(*map(compare, random_cases(seed, count)), strict=True)
    print(f"speed: geometric mean {statistics.geometric_mean(speeds):.1%}, least {min(speeds):.1%}")
    print(f"time: geometric mean {statistics.geometric_mean(times):.0%}, most {max(times):.0%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
