"""Pick the kernels that an untuned GEMM chooses among, for matmul/hopper_choice.py.

Run from the checkout, with no GPU: python -m benchmarks.gemm_shortlist [COUNT]
It adds, one at a time, the kernel that most lowers the cost model's times over a mix of shapes.
"""

import dataclasses
import math
import random
import sys
import textwrap

import numpy as np

from benchmarks.gemm_shapes import random_cases
from rankpin.kernels.bench.gemm import LAYOUTS, SUITE, GemmCase
from rankpin.kernels.matmul import hopper_choice
from rankpin.kernels.matmul.call import problem_of
from rankpin.kernels.matmul.hopper_config import HopperConfig, every_kernel
from rankpin.kernels.runtime.device import ON_PAPER

KERNELS = {kernel: index for index, kernel in enumerate(every_kernel())}
# The first is legal on any problem, and the next are the usual ones on large products. Those on the
# last line were timed as quicker than the model's choice from the others.
GIVEN = """64x16/1x1 128x256/2x1 128x256/2x1k 256x128/2x1k 256x128/1x2k
128x128/2x1 128x128/1x2 128x128/1x1
128x96/4x1 128x128/4x1 128x176/2x1 128x192/1x2 128x256/2x1s 192x160/1x2 192x192/1x2 256x128/2x1s"""
HANDICAP = 0.03  # for a kernel that is not on the list yet, and so was not timed for the fit
OVERRATED = "256x192"  # with only three stages, it runs 5% slower than the model has it


def cases() -> list[GemmCase]:
    draw, replace = random.Random(0), dataclasses.replace

    def size(least: int, most: int) -> int:
        return 8 * round(math.exp(draw.uniform(math.log(least), math.log(most))) / 8)

    counts = dict(zip(LAYOUTS, (500, 500, 250, 250), strict=True))
    suite = (*SUITE["regular"], *SUITE["odd"], *SUITE["other types"])
    return [
        *(
            case
            for seed, (layout, count) in enumerate(counts.items(), 1000)
            for case in random_cases(seed, count, layout)
        ),
        *(
            replace(case, dtype=each)
            for each in ("fp8", "tf32")
            for case in random_cases(1010, 150)
        ),
        *(replace(case, n=case.n + 1) for case in random_cases(1011, 60)),
        *(replace(case, m=case.n, n=case.m) for case in random_cases(1012, 240)),
        *(
            GemmCase(size(8, 600), size(8, 600), size(16, 3000), batch=draw.choice([1, 1, 8, 64]))
            for _ in range(150)
        ),
        *[case for case in suite if case.dtype != "fp64"] * 10,
    ]


def slowdowns(case: GemmCase) -> np.ndarray:
    """Each kernel's time over the quickest one's, up to 3."""
    problem = problem_of(case.on_paper().product())
    times = np.full(len(KERNELS), np.inf)
    for config, time in reversed(hopper_choice.estimated_times(problem, ON_PAPER["sm_90"]).items()):
        times[KERNELS[config.kernel]] = time
    return np.minimum(times / times.min(), 3)


def name(kernel: HopperConfig) -> str:
    flags = {"t": kernel.swapped, "k": kernel.stream_k, "s": kernel.splits > 1}
    shape = f"{kernel.tile_m}x{kernel.tile_n}/{kernel.cluster_m}x{kernel.cluster_n}"
    return shape + "".join(letter for letter, is_set in flags.items() if is_set)


def main(count: int = 180) -> None:
    ratios = np.array([slowdowns(case) for case in cases()], "float32")
    is_new = [kernel not in hopper_choice.SHORTLIST for kernel in KERNELS]
    shortfalls = ratios - 1 + np.where(is_new, HANDICAP, 0).astype("float32")
    losses = shortfalls + 10 * shortfalls**2  # a few large losses count for more
    chosen = [KERNELS[hopper_choice.parse_kernel(each)] for each in GIVEN.split()]
    while len(chosen) < count:
        so_far = losses[:, chosen].min(axis=1, keepdims=True)
        chosen.append(int(np.minimum(losses, so_far).sum(axis=0).argmin()))
    kernels = list(KERNELS)
    chosen = [index for index in sorted(chosen) if not name(kernels[index]).startswith(OVERRATED)]
    print(textwrap.fill(" ".join(name(kernels[index]) for index in chosen), 100))
    lost = ratios[:, chosen].min(axis=1) - 1
    print(f"Out of {len(KERNELS)}, they lose {lost.mean():.1%} and at most {lost.max():.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
