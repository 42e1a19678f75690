"""An attention as something to check, time and tune."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError, unknown
from rankpin.kernels.bench.reference import normal, relative_error, require_close
from rankpin.kernels.bench.shapes import axes_of
from rankpin.kernels.bench.trial import Contender, Groups, Variant, buffer_sets
from rankpin.kernels.fused_attention import peers, plans
from rankpin.kernels.fused_attention.api import attention
from rankpin.kernels.fused_attention.arguments import Arguments, BackwardArguments, check_shape
from rankpin.kernels.fused_attention.reference import (
    GRADIENT_TOLERANCES,
    TOLERANCES,
    exact_attention,
    exact_gradients,
)
from rankpin.kernels.fused_attention.replay import replay
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import Device, current_device
from rankpin.kernels.runtime.dtypes import DTYPES
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.launch_plan import LaunchPlan
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.replay import ScheduleReplay
from rankpin.kernels.runtime.views import View, view_of
from rankpin.kernels.runtime.winners import TuningKey

TYPES = ("bf16", "fp16")
LAYOUTS = ("head-major", "token-major")

_GRADIENTS = ("dq", "dk", "dv")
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
    backward: bool = False
    deterministic: bool = False

    def __post_init__(self) -> None:
        for what, given, valid in (("type", self.dtype, TYPES), ("layout", self.layout, LAYOUTS)):
            if given not in valid:
                raise RankpinError(unknown(f"attention {what}", given, valid))
        for name in ("batch", "heads", "queries", "kv_heads", "keys"):
            if (size := getattr(self, name)) is not None and size < 1:
                raise RankpinError(f"there is nothing to time with {name} {size}; sizes start at 1")
        if self.deterministic and not self.backward:
            raise RankpinError("the forward pass is always deterministic; add --backward")
        check_shape(self.shape)

    @property
    def shape(self) -> Shape:
        kv_heads, keys = self.kv_heads or self.heads, self.keys or self.queries
        return Shape(self.batch, self.heads, kv_heads, self.queries, keys, self.dim, self.causal)

    @property
    def problem(self) -> Problem:
        dtype = DTYPES[self.dtype]
        return Problem(self.shape, dtype, self.backward, deterministic=self.deterministic)

    @property
    def label(self) -> str:
        shape = self.shape
        heads = f"{shape.heads}/{shape.kv_heads}" if shape.group > 1 else shape.heads
        length = f"{shape.queries}/{shape.keys}" if shape.keys != shape.queries else shape.keys
        flags = {
            "causal": self.causal,
            self.layout: self.layout != LAYOUTS[0],
            "portable": self.portable,
            "backward": self.backward,
            "deterministic": self.deterministic,
        }
        words = [word for word, applies in flags.items() if applies]
        return " ".join([f"{shape.batch}x{heads}x{length}x{shape.dim}", self.dtype, *words])

    @property
    def flops(self) -> float:
        return float(self.shape.backward_flops if self.backward else self.shape.flops)

    @property
    def bytes(self) -> float:
        arrays = self.shape.elements * DTYPES[self.dtype].size
        return float(2 * arrays if self.backward else arrays)

    def replay(self, device: Device) -> ScheduleReplay:
        chosen = plans.choose(self.problem, device, self.portable)
        kernels = chosen.kernels if self.backward else [chosen]
        return replay(chosen, [kernel.grid(self.shape) for kernel in kernels], device.sms)

    def prepare(self) -> "ForwardTrial | BackwardTrial":
        return BackwardTrial(self) if self.backward else ForwardTrial(self)


class _Trial:
    """A contender's call returns its results, since PyTorch cannot be given arrays to fill."""

    def __init__(self, case: AttentionCase) -> None:
        self._case, self._device = case, current_device()
        self._shape, self._dtype = case.shape, DTYPES[case.dtype]
        self._problem = case.problem
        self._chooser = plans.chooser_of(self._problem)
        self._generator = cupy.random.default_rng(0)
        self._sets = [self._new_set() for _ in range(buffer_sets(case.bytes, self._device))]

    def _new_set(self) -> dict[str, Any]:
        q, kv = self._shape.q_shape, self._shape.kv_shape
        return {"q": self._draw(q), "k": self._draw(kv), "v": self._draw(kv), "out": self._draw(q)}

    def _draw(self, shape: tuple[int, ...]) -> Any:
        if self._case.layout == "head-major":
            return normal(self._generator, shape, self._dtype)
        batch, heads, length, dim = shape
        return normal(self._generator, (batch, length, heads, dim), self._dtype).swapaxes(1, 2)

    def _arguments(self, views: dict[str, View]) -> Any:
        q, k, v, out = (views[name] for name in ("q", "k", "v", "out"))
        return Arguments(q, k, v, out, views.get("lse"), self._case.causal, self._case.dim**-0.5)

    def _results(self, arrays: dict[str, Any]) -> Any:
        return arrays["out"]

    @property
    def tuning_key(self) -> TuningKey:
        return self._chooser.tuning_key(self._problem, self._device, self._case.portable)

    def configurations(self) -> Sequence[Any]:
        return self._chooser.ranked(self._problem, self._device, self._case.portable)

    def sources(self, configuration: Any) -> Sequence[Source]:
        backend = self._chooser.backend(self._problem, self._device, self._case.portable)
        return backend.sources(configuration, self._problem, self._device)

    def ours(self, configuration: Any = None) -> Contender:
        chosen = configuration or plans.choose(self._problem, self._device, self._case.portable)

        @functools.cache
        def prepared(number: int) -> LaunchPlan:
            views = {name: view_of(array, name, 0) for name, array in self._sets[number].items()}
            return plans.prepare(self._arguments(views), chosen, self._device)

        def run(number: int) -> Any:
            prepared(number).run(cupy.cuda.get_current_stream().ptr)
            return self._results(self._sets[number])

        return Contender("rankpin", [functools.partial(run, n) for n in range(len(self._sets))])

    def peer(self) -> Contender | None:
        """cuDNN; or FlashAttention-2, for the portable kernel and for what cuDNN does not take."""
        if not peers.has_torch():
            return None
        for backend in (peers.FLASH,) if self._case.portable else (peers.CUDNN, peers.FLASH):
            with contextlib.suppress(NoKernel):
                attend = functools.partial(peers.TorchAttention, backend, causal=self._case.causal)
                calls = [
                    attend(each["q"], each["k"], each["v"], d_out=each.get("d_out"))
                    for each in self._sets
                ]
                return Contender(backend, calls)
        return None

    def _run_over_nan(self, contender: Contender, outputs: Sequence[str]) -> Any:
        cupy.cuda.Device().synchronize()
        for name in outputs:
            self._sets[0][name].view("uint16").fill(0xFFFF)  # NaN in both types
        return contender.calls[0]()


class ForwardTrial(_Trial):
    @functools.cached_property
    def _expected(self) -> tuple[int, Any]:
        shape, arrays = self._shape, self._sets[0]
        # An odd step meets every row position of a tile.
        step = math.ceil(shape.rows * shape.keys / _CHECKED_SCORES) | 1
        q, k, v = (arrays[name] for name in "qkv")
        return step, exact_attention(q, k, v, shape.causal, step=step)[0]

    def check(self, contender: Contender) -> float:
        step, expected = self._expected
        out = self._run_over_nan(contender, ["out"])
        error, limit = relative_error(out[:, :, ::step], expected), TOLERANCES[self._dtype]
        return require_close(error, limit, out, contender.name, self._case.label)


class BackwardTrial(_Trial):
    """The forward pass runs beforehand, and is not timed."""

    def _new_set(self) -> dict[str, Any]:
        arrays = super()._new_set() | {"lse": cupy.empty(self._shape.q_shape[:3], "float32")}
        attention(**arrays, causal=self._case.causal, portable=self._case.portable)
        gradients = {f"d{name}": cupy.empty_like(arrays[name]) for name in "qkv"}
        return arrays | gradients | {"d_out": self._draw(self._shape.q_shape)}

    def _arguments(self, views: dict[str, View]) -> BackwardArguments:
        d_out, dq, dk, dv = (views[name] for name in ("d_out", *_GRADIENTS))
        forward = super()._arguments(views)
        return BackwardArguments(forward, d_out, dq, dk, dv, self._case.deterministic)

    def _results(self, arrays: dict[str, Any]) -> Any:
        return [arrays[name] for name in _GRADIENTS]

    @functools.cached_property
    def _expected(self) -> tuple[Any, ...]:
        d_out, q, k, v = (self._shape.last_group(self._sets[0][n]) for n in ("d_out", *"qkv"))
        return exact_gradients(d_out, q, k, v, self._shape.causal)

    def check(self, contender: Contender) -> float:
        """The worst of the three gradients."""
        limit, label = GRADIENT_TOLERANCES[self._dtype], self._case.label
        gradients = self._run_over_nan(contender, _GRADIENTS)
        # Measured against the largest, since with one key the others are zero but for rounding.
        floor = 1e-3 * max(float(cupy.linalg.norm(each)) for each in self._expected)
        errors = []
        for gradient, expected in zip(gradients, self._expected, strict=True):
            difference = self._shape.last_group(gradient).astype("float64") - expected
            error = float(cupy.linalg.norm(difference) / max(cupy.linalg.norm(expected), floor))
            errors.append(require_close(error, limit, gradient, contender.name, label))
        return max(errors)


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
        variant.backward,
        variant.deterministic,
    )


def choosable(variant: Variant, device: Device) -> Iterator[Source]:
    """At the usual head dims and GQA groups, without a window or packed sequences."""
    if variant.dtype not in TYPES:
        return
    for dim, group, backward in itertools.product(_USUAL_DIMS, _USUAL_GROUPS, (False, True)):
        # So few tiles make every number of splits legal.
        problem = Problem(Shape(1, group, 1, 1, 1 << 16, dim), DTYPES[variant.dtype], backward)
        few_splits = problem._replace(shape=Shape(1, group, 1, 1, 256, dim))
        backend = plans.chooser_of(problem).backend(problem, device, variant.portable)
        for configuration in *backend.ranked(problem, device), *backend.ranked(few_splits, device):
            yield from backend.sources(configuration, problem, device)


USUAL_SHAPES: Sequence[str] = ("4x16x4096x128",)
_USUAL_DIMS, _USUAL_GROUPS = (64, 128, 256), (1, 2, 4, 8, 16)
_TOKENS, _WIDTH = 16384, 2048  # batch × length, and heads × dim


def _cases(
    dims: Sequence[int], lengths: Sequence[int] = (1024, 4096, 16384), **options: Any
) -> list[AttentionCase]:
    return [
        AttentionCase(_TOKENS // length, _WIDTH // dim, length, dim, causal, **options)
        for dim, length, causal in itertools.product(dims, lengths, (False, True))
    ]


SUITE: Groups = {
    "forward": (*_cases(_USUAL_DIMS), AttentionCase(2, 32, 8192, 128, causal=True, kv_heads=8)),
    "decode": (
        AttentionCase(32, 32, 1, 128, kv_heads=8, keys=8192),
        AttentionCase(1, 32, 1, 128, kv_heads=8, keys=131072),
    ),
    "portable": _cases([128], [4096], portable=True),
    "head dims": _cases([80, 96, 192], [4096]),
    "backward": _cases(_USUAL_DIMS, backward=True),
    "deterministic backward": _cases([64, 128], [4096, 16384], backward=True, deterministic=True),
    "portable backward": _cases([128], [4096], portable=True, backward=True),
}
