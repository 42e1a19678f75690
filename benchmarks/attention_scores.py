"""Error and speed beside cuDNN as the scores grow, which makes the softmax redo more blocks.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.attention_scores
"""

import functools
from collections.abc import Callable
from typing import Any

from rankpin.cli.output import print_table
from rankpin.kernels import attention
from rankpin.kernels.bench.reference import normal, relative_error
from rankpin.kernels.bench.timing import Ratio, interleave
from rankpin.kernels.bench.trial import Contender
from rankpin.kernels.fused_attention.peers import CUDNN, TorchAttention
from rankpin.kernels.fused_attention.reference import exact_attention
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.packages import cupy

SHAPE = (4, 16, 4096, 128)
STEP = 17  # between the queries that are checked


def row(deviation: float) -> tuple[str, ...]:
    generator = cupy.random.default_rng(0)
    q, k, v, out = (normal(generator, SHAPE, BF16) for _ in range(4))
    scale = deviation * SHAPE[3] ** -0.5
    calls: dict[str, Callable[[], Any]] = {
        "rankpin": functools.partial(attention, q, k, v, out=out, scale=scale),
        CUDNN: TorchAttention(CUDNN, q, k, v, causal=False, scale=scale),
    }
    expected, _ = exact_attention(q, k, v, scale=scale, step=STEP)
    ours, theirs = (relative_error(call()[:, :, ::STEP], expected) for call in calls.values())
    speed = Ratio.of(*interleave([Contender(name, [call]) for name, call in calls.items()]))
    return f"{deviation:g}", f"{ours:.1e}", f"{ours / theirs:.2f}", f"{speed.median:.2f}"


def main() -> None:
    print(current_device().name)
    columns = ("Scores' deviation", "Error", "Over cuDNN's", "Speed over cuDNN's")
    print_table(columns, map(row, (1, 3, 10, 30, 1000)), right=columns)


if __name__ == "__main__":
    main()
