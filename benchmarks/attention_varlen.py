"""Packed sequences and a sliding window, beside the kernel of PyTorch's `varlen_attn`.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.attention_varlen
"""

import functools
import itertools
import random
import statistics
from collections.abc import Callable
from typing import Any

from rankpin.cli.output import print_table
from rankpin.kernels import attention, attention_backward
from rankpin.kernels.bench.reference import normal, relative_error, require_close
from rankpin.kernels.bench.timing import Ratio, interleave
from rankpin.kernels.bench.trial import Contender
from rankpin.kernels.fused_attention.peers import FLASH, TorchAttention
from rankpin.kernels.fused_attention.reference import GRADIENT_TOLERANCES
from rankpin.kernels.fused_attention.shape import Shape, Window
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.packages import cupy

TOKENS, HEADS, DIM = 16384, 16, 128


def random_offsets(shortest: int, longest: int) -> list[int]:
    draw, offsets = random.Random(0), [0]
    while offsets[-1] < TOKENS:
        offsets.append(min(TOKENS, offsets[-1] + draw.randint(shortest, longest)))
    return offsets


CASES = {
    "256 to 4,096 tokens": (random_offsets(256, 4096), False, None),
    "256 to 4,096 tokens, causal": (random_offsets(256, 4096), True, None),
    "32 to 1,024 tokens, causal": (random_offsets(32, 1024), True, None),
    "a causal window of 1,024 in 16,384": ([0, TOKENS], True, (1023, 0)),
}


def compare(ours: Callable[[], Any], peer: Callable[[], Any], flops: int) -> list[str]:
    seconds = interleave([Contender("rankpin", [ours]), Contender(FLASH, [peer])])
    rates = (f"{flops / statistics.median(each) / 1e12:.0f}" for each in seconds)
    return [*rates, f"{Ratio.of(*seconds).median:.2f}"]


def row(label: str, offsets: list[int], causal: bool, window: Window | None) -> list[str]:
    generator = cupy.random.default_rng(0)
    q, k, v, d_out = (normal(generator, (TOKENS, HEADS, DIM), BF16) for _ in range(4))
    out, dq, dk, dv = (cupy.empty_like(q) for _ in range(4))
    lse = cupy.empty((HEADS, TOKENS), "float32")
    options: Any = {"window": window, "cu_seqlens_q": cupy.asarray(offsets, "int32")}
    forward = functools.partial(attention, q, k, v, causal, out, lse=lse, **options)
    options |= {"dq": dq, "dk": dk, "dv": dv}
    backward = functools.partial(attention_backward, d_out, q, k, v, out, lse, causal, **options)
    peer = functools.partial(
        TorchAttention, FLASH, q, k, v, causal, window=window, cu_seqlens=offsets
    )
    peer_forward, peer_backward = peer(), peer(d_out=d_out)
    pairs = zip((forward(), *backward()), (peer_forward(), *peer_backward()), strict=True)
    for ours, theirs in pairs:
        error = relative_error(ours, theirs.astype("float64"))
        require_close(error, GRADIENT_TOLERANCES[BF16], ours, "rankpin", label)

    lengths = [stop - start for start, stop in itertools.pairwise(offsets)]
    shapes = [Shape(1, HEADS, HEADS, length, length, DIM, causal, window) for length in lengths]
    return [
        label,
        *compare(forward, peer_forward, sum(shape.flops for shape in shapes)),
        *compare(backward, peer_backward, sum(shape.backward_flops for shape in shapes)),
    ]


def main() -> None:
    print(current_device().name)
    numbers = ("Forward TFLOP/s", "Peer", "Ratio", "Backward TFLOP/s", "Peer", "Ratio")
    rows = [row(label, *case) for label, case in CASES.items()]
    print_table(("Sequences", *numbers), rows, right=numbers)


if __name__ == "__main__":
    main()
