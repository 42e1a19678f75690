"""Attention, forward or backward: rankpin's kernels on a GPU, and NumPy on the rank's cores."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankpin.common import values
from rankpin.common.yamlfile import Value
from rankpin.kernels.bench.attention import AttentionCase
from rankpin.kernels.fused_attention.arguments import DIMS
from rankpin.kernels.fused_attention.blocked import blocked_attention, blocked_attention_backward
from rankpin.kernels.fused_attention.reference import exact_gradients
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.dtypes import DTYPES
from rankpin.kernels.workloads import gpu
from rankpin.kernels.workloads.checks import check_attention, fill, require
from rankpin.kernels.workloads.gemm import blas, cpu_ceilings
from rankpin.kernels.workloads.kind import DEVICE, DTYPE, Key, Options, WorkloadKind
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext

_GRADIENT_ROUNDINGS = 1000


def prepare(
    context: RankContext, device: str, dtype: str, length: int, backward: bool, **sizes: Any
) -> PreparedWorkload:
    if device == "gpu":
        case = AttentionCase(queries=length, dtype=dtype, backward=backward, **sizes)
        return gpu.prepare_case(context, case, dtype)
    return _on_cpu(context, Shape(queries=length, keys=length, **sizes), dtype, backward)


def _on_cpu(context: RankContext, shape: Shape, dtype: str, backward: bool) -> PreparedWorkload:
    size, element = shape.elements * DTYPES[dtype].size, DTYPES[dtype].numpy
    work = (shape.backward_flops, 2 * size) if backward else (shape.flops, size)
    metric = Metric.of_flops(*work)
    context.require_memory(metric.bytes)
    shapes = (shape.q_shape, shape.kv_shape, shape.kv_shape)
    q, k, v = (fill(np.empty(each, element), seed) for seed, each in enumerate(shapes))
    out, lse = np.full_like(q, np.nan), np.empty(q.shape[:3], element)
    call: Any = functools.partial(blocked_attention, q, k, v, shape.causal, out, lse=lse)
    call()
    check_attention(q, k, v, out, shape.causal, dtype)
    if backward:
        d_out = fill(np.empty_like(q), len(shapes))
        call = functools.partial(blocked_attention_backward, d_out, q, k, v, out, lse, shape.causal)
        _check_gradients(shape, (d_out, q, k, v), call())
    ceilings = functools.partial(cpu_ceilings, context, dtype)
    return PreparedWorkload(metric, f"NumPy on {blas()}", context.timed(call), ceilings)


def _check_gradients(shape: Shape, inputs: Sequence[Any], gradients: Sequence[Any]) -> None:
    """All are finite, and those of the last KV head match the definition in fp64."""
    d_out, q, k, v = map(shape.last_group, inputs)
    exact = exact_gradients(d_out, q, k, v, shape.causal)
    largest = max(np.abs(each).max() for each in exact)
    tolerance = _GRADIENT_ROUNDINGS * np.finfo(q.dtype).eps * largest
    for gradient, expected in zip(gradients, exact, strict=True):
        close = np.abs(shape.last_group(gradient) - expected).max() <= tolerance
        require(close and np.isfinite(gradient).all(), "attention's backward pass")


def _refusal(options: Options) -> str | None:
    if options["heads"] % options["kv_heads"]:
        return "needs heads to be a multiple of kv_heads"
    if options["device"] == "gpu" and options["dim"] not in DIMS:
        return f"on the GPU takes a dim that is a multiple of {DIMS.step}, up to {DIMS[-1]}"
    return None


_KEYS = {
    "device": DEVICE,
    "dtype": DTYPE,
    "batch": Key(values.count, 4, 1),
    "heads": Key(values.count, 16, 4),
    "kv_heads": Key(values.count, same_as="heads"),
    "length": Key(values.count, 4096, 1024, label="key=value"),
    "dim": Key(values.count, 128),
    "causal": Key(Value.boolean, False),
}
FORWARD, BACKWARD = (
    WorkloadKind(
        functools.partial(prepare, backward=backward),
        _KEYS,
        ("bf16", "fp16"),
        size_axis="length",
        refusal=_refusal,
    )
    for backward in (False, True)
)
