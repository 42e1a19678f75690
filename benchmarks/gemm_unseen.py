"""The untuned GEMM beside cuBLAS, on seeded shapes that are not in the suite.

Run from the checkout, on a GPU: python -m benchmarks.gemm_unseen [SEED [COUNT]]
COUNT is for each layout. The cost model was fitted to seeds below 10, which are not unseen.
"""

import sys

from benchmarks.gemm_shapes import random_cases
from rankpin.cli.bench import show
from rankpin.kernels.bench.bench import bench
from rankpin.kernels.bench.gemm import LAYOUTS
from rankpin.kernels.bench.summary import document
from rankpin.kernels.runtime.device import current_device


def main(seed: int = 100, count: int = 36) -> None:
    groups = {
        f"unseen {layout}": [bench(case) for case in random_cases(seed + number, count, layout)]
        for number, layout in enumerate(LAYOUTS)
    }
    show(document(groups, current_device(), "burst"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
