"""Error and speed beside cuDNN as the scores grow, which makes the softmax redo more blocks.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.attention_scores
"""

import functools
from collections.abc import Callable
from typing import Any

from rankpin.cli.output import print_table
from rankpin.kernels import attention, attention_backward
from rankpin.kernels.bench.reference import normal, relative_error
from rankpin.kernels.bench.timing import Ratio, interleave
from rankpin.kernels.bench.trial import Contender
from rankpin.kernels.fused_attention.peers import CUDNN, TorchAttention
from rankpin.kernels.fused_attention.reference import exact_attention, exact_gradients
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16, FP16, DType
from rankpin.kernels.runtime.packages import cupy

SHAPE = (4, 16, 4096, 128)
STEP = 17  # between the queries that are checked
CHECKED_HEADS = slice(1), slice(2)  # of the gradients


def row(dtype: DType, deviation: float) -> tuple[str, ...]:
    generator = cupy.random.default_rng(0)
    q, k, v, out = (normal(generator, SHAPE, dtype) for _ in range(4))
    scale = deviation * SHAPE[3] ** -0.5
    calls: dict[str, Callable[[], Any]] = {
        "rankpin": functools.partial(attention, q, k, v, out=out, scale=scale),
        CUDNN: TorchAttention(CUDNN, q, k, v, causal=False, scale=scale),
    }
    expected, _ = exact_attention(q, k, v, scale=scale, step=STEP)
    ours, theirs = (relative_error(call()[:, :, ::STEP], expected) for call in calls.values())
    speed = Ratio.of(*interleave([Contender(name, [call]) for name, call in calls.items()]))
    ratios = ours / theirs, speed.median, *gradient_errors(q, k, v, dtype, scale)
    return dtype.name, f"{deviation:g}", f"{ours:.1e}", *(f"{ratio:.2f}" for ratio in ratios)


def gradient_errors(q: Any, k: Any, v: Any, dtype: DType, scale: float) -> list[float]:
    """Each over cuDNN's."""
    d_out, lse = normal(cupy.random.default_rng(1), q.shape, dtype), cupy.empty(q.shape[:3], "f4")
    out = attention(q, k, v, scale=scale, lse=lse)
    ours = attention_backward(d_out, q, k, v, out, lse, scale=scale)
    peer = TorchAttention(CUDNN, q, k, v, causal=False, scale=scale, d_out=d_out)
    exact = exact_gradients(*(each[CHECKED_HEADS] for each in (d_out, q, k, v)), scale=scale)
    return [
        relative_error(one[CHECKED_HEADS], expected)
        / relative_error(other[CHECKED_HEADS], expected)
        for one, other, expected in zip(ours, peer(), exact, strict=True)
    ]


def main() -> None:
    print(current_device().name)
    columns = ("Scores' deviation", "Error", "Over cuDNN's", "Speed over cuDNN's", "dQ", "dK", "dV")
    rows = [row(dtype, each) for dtype in (BF16, FP16) for each in (1, 3, 10, 30, 100, 1000)]
    print_table(("Type", *columns), rows, right=columns)


if __name__ == "__main__":
    main()
