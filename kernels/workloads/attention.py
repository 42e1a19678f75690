"""Attention's forward pass: rankpin's kernel on a GPU, and NumPy on the rank's cores."""

import functools
from dataclasses import asdict
from typing import Any

import numpy as np

from rankpin.common import values
from rankpin.common.yamlfile import Value
from rankpin.kernels.bench.attention import AttentionCase
from rankpin.kernels.fused_attention.arguments import DIMS
from rankpin.kernels.fused_attention.blocked import blocked_attention
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.dtypes import DTYPES
from rankpin.kernels.workloads import gpu
from rankpin.kernels.workloads.checks import check_attention, fill
from rankpin.kernels.workloads.gemm import blas, cpu_ceilings
from rankpin.kernels.workloads.kind import DEVICE, DTYPE, Key, Options, WorkloadKind
from rankpin.kernels.workloads.metric import Metric
from rankpin.kernels.workloads.prepared import PreparedWorkload, RankContext


def prepare(
    context: RankContext, device: str, dtype: str, length: int, **sizes: Any
) -> PreparedWorkload:
    shape = Shape(queries=length, keys=length, **sizes)
    if device == "gpu":
        return gpu.prepare_case(context, AttentionCase(**asdict(shape), dtype=dtype), dtype)
    return _on_cpu(context, shape, dtype)


def _on_cpu(context: RankContext, shape: Shape, dtype: str) -> PreparedWorkload:
    metric = Metric.of_flops(shape.flops, shape.elements * DTYPES[dtype].size)
    context.require_memory(metric.bytes)
    sizes, element = (shape.q_shape, shape.kv_shape, shape.kv_shape), DTYPES[dtype].numpy
    q, k, v = (fill(np.empty(size, element), seed) for seed, size in enumerate(sizes))
    out = np.full_like(q, np.nan)
    call = functools.partial(blocked_attention, q, k, v, shape.causal, out)
    call()
    check_attention(q, k, v, out, shape.causal, dtype)
    ceilings = functools.partial(cpu_ceilings, context, dtype)
    return PreparedWorkload(metric, f"NumPy on {blas()}", context.timed(call), ceilings)


def _refusal(options: Options) -> str | None:
    if options["heads"] % options["kv_heads"]:
        return "needs heads to be a multiple of kv_heads"
    if options["device"] == "gpu" and options["dim"] not in DIMS:
        return f"on the GPU takes a dim of {', '.join(map(str, DIMS))}"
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
KIND = WorkloadKind(prepare, _KEYS, ("bf16", "fp16"), size_axis="length", refusal=_refusal)
