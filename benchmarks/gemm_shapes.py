"""Seeded bf16 GEMMs, in equal numbers from each regime."""

import itertools
import math
import random

from rankpin.kernels.bench.gemm import GemmCase

# Ranges of M, N and K.
_REGIMES = {
    "few rows": ((1, 96), (2000, 30000), (1500, 16000)),
    "short": ((96, 800), (1500, 16000), (1000, 14000)),
    "small": ((400, 2500), (400, 2500), (400, 4000)),
    "large": ((1500, 8000), (1500, 8000), (1000, 8000)),
    "deep": ((64, 1200), (64, 1200), (4000, 60000)),
    "shallow": ((1000, 16000), (200, 8000), (128, 1500)),
}
# Sizes are multiples of 8 at least, below which cuBLAS is several times slower and no contest.
_MULTIPLES = (8, 64, 64, 128, 256, 512)


def random_cases(seed: int, count: int, layout: str = "nt") -> list[GemmCase]:
    draw = random.Random(seed)

    def size(least: int, most: int) -> int:
        rough = math.exp(draw.uniform(math.log(least), math.log(most)))
        multiple = draw.choice([each for each in _MULTIPLES if each <= rough] or [1])
        return round(rough / multiple) * multiple

    regimes = itertools.islice(itertools.cycle(_REGIMES.values()), count)
    return [GemmCase(size(*m), size(*n), size(*k), layout=layout) for m, n, k in regimes]
