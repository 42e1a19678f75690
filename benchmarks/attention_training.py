"""A small transformer, trained with PyTorch's operators and with ours: losses and step times.

It learns to predict the next byte of this checkout's docs and Python sources. Every contender
starts from the same weights and sees the same batches.

Run from the checkout, on a GPU with PyTorch: python -m benchmarks.attention_training [STEPS]
"""

import functools
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from rankpin.cli.output import print_table
from rankpin.kernels import pytorch
from rankpin.kernels.runtime.rounding import ceil_div

_BYTE_VALUES = 256
_WARM_UP_STEPS = 50


class Operators(NamedTuple):
    attend: Callable[..., torch.Tensor]
    matmul: Callable[..., torch.Tensor]


class Sizes(NamedTuple):
    layers: int = 4
    heads: int = 8
    dim: int = 128
    batch: int = 2
    length: int = 4096


_CAUSAL = functools.partial(pytorch.attention, causal=True)
CONTENDERS = {
    "PyTorch": Operators(
        functools.partial(functional.scaled_dot_product_attention, is_causal=True), torch.matmul
    ),
    "rankpin's attention": Operators(_CAUSAL, torch.matmul),
    "rankpin's attention and matmul": Operators(_CAUSAL, pytorch.matmul),
}


class Trainer:
    """A pre-norm transformer in bf16 autocast, with AdamW."""

    def __init__(self, operators: Operators, sizes: Sizes) -> None:
        self._operators, self._sizes = operators, sizes
        self._generator = torch.Generator("cuda").manual_seed(0)
        self._weights: list[torch.Tensor] = []
        width = sizes.heads * sizes.dim
        self._embeddings = self._new(_BYTE_VALUES, width), self._new(sizes.length, width)
        shapes = (3 * width, width), (width, width), (4 * width, width), (width, 4 * width)
        self._layers = [[self._new(*shape) for shape in shapes] for _ in range(sizes.layers)]
        self._head = self._new(_BYTE_VALUES, width)
        self._optimiser = torch.optim.AdamW(self._weights, lr=3e-4, fused=True)
        self._schedule = torch.optim.lr_scheduler.LinearLR(
            self._optimiser, 1 / _WARM_UP_STEPS, total_iters=_WARM_UP_STEPS
        )

    def _new(self, *shape: int) -> torch.Tensor:
        weight = 0.02 * torch.randn(shape, generator=self._generator, device="cuda")
        self._weights.append(weight.requires_grad_())
        return weight

    def _logits(self, tokens: torch.Tensor) -> torch.Tensor:
        attend, matmul = self._operators
        by_byte, by_position = self._embeddings
        x = functional.embedding(tokens, by_byte) + by_position
        normed = functools.partial(functional.layer_norm, normalized_shape=x.shape[-1:])
        for qkv, projection, up, down in self._layers:
            fused = matmul(normed(x), qkv.T).unflatten(2, (3, self._sizes.heads, -1))
            mixed = attend(*(each.transpose(1, 2) for each in fused.unbind(2)))
            x = x + matmul(mixed.transpose(1, 2).flatten(2), projection.T)
            x = x + matmul(functional.gelu(matmul(normed(x), up.T)), down.T)
        return matmul(normed(x), self._head.T)

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            logits = self._logits(tokens[:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._schedule.step()
        return loss.detach()


class Curve(NamedTuple):
    losses: list[float]
    step_seconds: float  # the median


def train(contenders: Sequence[Operators], sizes: Sizes, steps: int) -> list[Curve]:
    """The contenders take each step in turn, so that they share the GPU's clock."""
    root = Path(__file__).parent.parent
    files = sorted([*root.glob("docs/*.md"), *root.glob("jobs/**/*.py")])
    text = bytearray(b"".join(path.read_bytes() for path in files))
    corpus = torch.frombuffer(text, dtype=torch.uint8).cuda().long()
    windows = corpus.unfold(0, sizes.length + 1, 1)
    generator = torch.Generator("cuda").manual_seed(0)
    starts = torch.randint(len(windows), (steps, sizes.batch), generator=generator, device="cuda")

    records: dict[Trainer, list[Any]] = {Trainer(each, sizes): [] for each in contenders}
    for batch in starts:
        for trainer, record in records.items():
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            loss = trainer.step(windows[batch])
            stop.record()
            record.append((loss, start, stop))
    torch.cuda.synchronize()
    return [
        Curve(
            [loss.item() for loss, _, _ in record],
            statistics.median(start.elapsed_time(stop) for _, start, stop in record) / 1e3,
        )
        for record in records.values()
    ]


def main(steps: int = 300) -> None:
    print(torch.cuda.get_device_name(), Sizes())
    ends = [ceil_div(steps * sixth, 6) for sixth in range(1, 7)]
    numbers = (*(f"Loss at {end}" for end in ends), "Step ms")
    rows = [
        (
            name,
            *(f"{statistics.fmean(curve.losses[max(0, end - 10) : end]):.3f}" for end in ends),
            f"{curve.step_seconds * 1e3:.1f}",
        )
        for name, curve in zip(
            CONTENDERS, train([*CONTENDERS.values()], Sizes(), steps), strict=True
        )
    ]
    print_table(("Operators", *numbers), rows, right=numbers)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
