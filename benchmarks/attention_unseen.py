"""Untuned attention beside cuDNN, on seeded shapes that are not in the suite. All but the
decode cases also run backward.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.attention_unseen [SEED [COUNT]]
The cost model was fitted to seeds below 10, and the fused backward pass's also to the default one.
"""

import dataclasses
import math
import random
import sys

from rankpin.cli.bench import show
from rankpin.kernels.bench.attention import LAYOUTS, TYPES, AttentionCase
from rankpin.kernels.bench.bench import bench
from rankpin.kernels.bench.summary import document
from rankpin.kernels.runtime.device import current_device

DIMS = (64, 128, 256)
KINDS = ("plain", "causal", "unequal", "decode")
MOST_FLOPS, MOST_BYTES = 2e12, 1e9


def random_case(draw: random.Random, kind: str) -> AttentionCase:
    def between(low: int, high: int) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    group = draw.choice([1, 4, 7, 8, 16] if kind == "decode" else [1, 1, 1, 2, 4, 7])
    kv_heads = between(1, 64 // group) if group > 1 else between(5, 48)
    queries = draw.choice([1, 1, 4]) if kind == "decode" else between(150, 12000)
    keys = {"decode": between(500, 60000), "unequal": between(70, 12000)}.get(kind)
    return AttentionCase(
        between(1, 64 if kind == "decode" else 24),
        kv_heads * group,
        queries,
        draw.choice(DIMS),
        kind == "causal",
        kv_heads,
        keys,
        draw.choice(TYPES),
        draw.choice(LAYOUTS),
    )


def random_cases(seed: int, count: int) -> list[AttentionCase]:
    draw = random.Random(seed)
    cases: list[AttentionCase] = []
    while len(cases) < count:
        case = random_case(draw, KINDS[len(cases) % len(KINDS)])
        if case.flops <= MOST_FLOPS and case.bytes <= MOST_BYTES:
            cases.append(case)
    return cases


def main(seed: int = 100, count: int = 32) -> None:
    cases = random_cases(seed, count)
    trained = [dataclasses.replace(case, backward=True) for case in cases if case.queries > 4]
    results = {"forward": [*map(bench, cases)], "backward": [*map(bench, trained)]}
    show(document(results, current_device(), "burst"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
