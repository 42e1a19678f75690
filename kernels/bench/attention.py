"""An attention as something to check, time and tune."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError, unknown
from rankpin.kernels.bench.reference import normal, relative_error, require_close
from rankpin.kernels.bench.shapes import axes_of
from rankpin.kernels.bench.trial import Contender, Groups, Variant, buffer_sets
from rankpin.kernels.fused_attention import peers
from rankpin.kernels.fused_attention.api import CHOOSER, prepare
from rankpin.kernels.fused_attention.arguments import Arguments, check_shape
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.reference import TOLERANCES, exact_attention
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import DTYPES
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.views import view_of
from rankpin.kernels.runtime.winners import TuningKey

TYPES = ("bf16", "fp16")
LAYOUTS = ("head-major", "token-major")

_CHECKED_SCORES = 1 << 26  # a larger case is checked on queries spread through every head


@dataclass(frozen=True)
class AttentionCase:
    """`kv_heads` and `keys` default to `heads` and `queries`."""

    batch: int
    heads: int
    queries: int
    dim: int
    causal: bool = False
    kv_heads: int | None = None
    keys: int | None = None
    dtype: str = "bf16"
    layout: str = "head-major"
    portable: bool = False

    def __post_init__(self) -> None:
        for what, given, valid in (("type", self.dtype, TYPES), ("layout", self.layout, LAYOUTS)):
            if given not in valid:
                raise RankpinError(unknown(f"attention {what}", given, valid))
        for name in ("batch", "heads", "queries", "kv_heads", "keys"):
            if (size := getattr(self, name)) is not None and size < 1:
                raise RankpinError(f"there is nothing to time with {name} {size}; sizes start at 1")
        check_shape(self.shape)

    @property
    def shape(self) -> Shape:
        kv_heads, keys = self.kv_heads or self.heads, self.keys or self.queries
        return Shape(self.batch, self.heads, kv_heads, self.queries, keys, self.dim, self.causal)

    @property
    def label(self) -> str:
        shape = self.shape
        heads = f"{shape.heads}" + f"/{shape.kv_heads}" * (shape.group > 1)
        length = f"{shape.queries}" + f"/{shape.keys}" * (shape.keys != shape.queries)
        words = [f"{shape.batch}x{heads}x{length}x{shape.dim}", self.dtype]
        words += ["causal"] * self.causal + [self.layout] * (self.layout != LAYOUTS[0])
        return " ".join(words + ["portable"] * self.portable)

    @property
    def flops(self) -> float:
        return float(self.shape.flops)

    @property
    def bytes(self) -> float:
        return float(self.shape.elements * DTYPES[self.dtype].size)

    def prepare(self) -> "AttentionTrial":
        return AttentionTrial(self)


class AttentionTrial:
    """Each call of a contender returns its output, since PyTorch cannot be given one to fill."""

    def __init__(self, case: AttentionCase) -> None:
        self._case, self._device = case, current_device()
        self._shape, self._dtype = case.shape, DTYPES[case.dtype]
        self._problem = Problem(self._shape, self._dtype)
        generator = cupy.random.default_rng(0)
        q, kv = self._shape.q_shape, self._shape.kv_shape
        self._sets = [
            [self._draw(generator, shape) for shape in (q, kv, kv, q)]
            for _ in range(buffer_sets(case.bytes, self._device))
        ]

    def _draw(self, generator: Any, shape: tuple[int, ...]) -> Any:
        if self._case.layout == "head-major":
            return normal(generator, shape, self._dtype)
        batch, heads, length, dim = shape
        return normal(generator, (batch, length, heads, dim), self._dtype).swapaxes(1, 2)

    @property
    def tuning_key(self) -> TuningKey:
        return CHOOSER.tuning_key(self._problem, self._device, self._case.portable)

    def configurations(self) -> Sequence[Configuration]:
        return CHOOSER.ranked(self._problem, self._device, self._case.portable)

    def sources(self, configuration: Configuration) -> Sequence[Source]:
        return configuration.sources(self._dtype, self._shape.dim)

    def ours(self, configuration: Configuration | None = None) -> Contender:
        case, device = self._case, self._device
        chosen = configuration or CHOOSER.choose(self._problem, device, case.portable)

        @functools.cache
        def prepared(number: int) -> LaunchPlan:
            q, k, v, out = (view_of(array, "array", 0) for array in self._sets[number])
            arguments = Arguments(q, k, v, out, None, case.causal, case.dim**-0.5)
            return prepare(arguments, chosen, device)

        def run(number: int) -> Any:
            prepared(number).run(cupy.cuda.get_current_stream().ptr)
            return self._sets[number][3]

        return Contender("rankpin", [functools.partial(run, n) for n in range(len(self._sets))])

    def peer(self) -> Contender | None:
        """cuDNN; or FlashAttention-2, for the portable kernel and for what cuDNN does not take."""
        if not peers.has_torch():
            return None
        for backend in (peers.FLASH,) if self._case.portable else (peers.CUDNN, peers.FLASH):
            with contextlib.suppress(NoKernel):
                attend = functools.partial(peers.TorchAttention, backend)
                calls = [attend(q, k, v, self._case.causal) for q, k, v, _ in self._sets]
                return Contender(backend, calls)
        return None

    @functools.cached_property
    def _expected(self) -> tuple[int, Any]:
        shape = self._shape
        # An odd step meets every row position of a tile.
        step = math.ceil(shape.rows * shape.keys / _CHECKED_SCORES) | 1
        q, k, v, _ = self._sets[0]
        return step, exact_attention(q, k, v, shape.causal, step=step)[0]

    def check(self, contender: Contender) -> float:
        step, expected = self._expected
        cupy.cuda.Device().synchronize()
        self._sets[0][3].view("uint16").fill(0xFFFF)  # NaN in both types
        out: Any = contender.calls[0]()
        error, limit = relative_error(out[:, :, ::step], expected), TOLERANCES[self._dtype]
        return require_close(error, limit, out, contender.name, self._case.label)


def case_of(shape: str, variant: Variant) -> AttentionCase:
    axes = axes_of(shape)
    if [len(axis) for axis in axes] not in ([1, h, n, 1] for h in (1, 2) for n in (1, 2)):
        raise RankpinError(
            f"{shape!r} is not an attention's shape; write BATCHxHEADSxLENGTHxDIM, with "
            "HEADS/KV_HEADS or QUERIES/KEYS where they differ, as in 32x32/8x1/8192x128"
        )
    (batch,), (heads, *kv_heads), (queries, *keys), (dim,) = axes
    return AttentionCase(
        batch,
        heads,
        queries,
        dim,
        variant.causal,
        kv_heads[0] if kv_heads else None,
        keys[0] if keys else None,
        variant.dtype.lower(),
        (variant.layout or AttentionCase.layout).lower(),
        variant.portable,
    )


USUAL_SHAPES: Sequence[str] = ("4x16x4096x128",)
_TOKENS, _WIDTH = 16384, 2048  # batch × length, and heads × dim


def _forward(dim: int, length: int, causal: bool, portable: bool = False) -> AttentionCase:
    return AttentionCase(_TOKENS // length, _WIDTH // dim, length, dim, causal, portable=portable)


SUITE: Groups = {
    "forward": (
        *(
            _forward(dim, length, causal)
            for dim in (64, 128, 256)
            for length in (1024, 4096, 16384)
            for causal in (False, True)
        ),
        AttentionCase(2, 32, 8192, 128, causal=True, kv_heads=8),
    ),
    "decode": (
        AttentionCase(32, 32, 1, 128, kv_heads=8, keys=8192),
        AttentionCase(1, 32, 1, 128, kv_heads=8, keys=131072),
    ),
    "portable": tuple(_forward(128, 4096, causal, portable=True) for causal in (False, True)),
}
