"""From the arrays of a call to its launches, which are packed once for each set of shapes."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rankpin.common.errors import RankpinError
from rankpin.kernels.fused_attention import hopper, portable
from rankpin.kernels.fused_attention.arguments import (
    Arguments,
    BackwardArguments,
    as_batch,
    check_layout,
    lse_as_batch,
)
from rankpin.kernels.fused_attention.configuration import BackwardConfiguration, Configuration
from rankpin.kernels.fused_attention.forward import ForwardBackend, Strides
from rankpin.kernels.fused_attention.shape import Problem, Window
from rankpin.kernels.runtime.addresses import SCRATCH
from rankpin.kernels.runtime.backend import Chooser
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.dtypes import INT32
from rankpin.kernels.runtime.launch_plan import REMEMBERED_PLANS, Allocator, LaunchPlan
from rankpin.kernels.runtime.memory import scratch
from rankpin.kernels.runtime.rounding import round_up
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.validate import OverlapCheck
from rankpin.kernels.runtime.views import Fingerprint, View
from rankpin.kernels.runtime.winners import has_winners, is_tuned

_REFUSAL = "attention for the {device.name}: it needs an NVIDIA GPU from sm_80 on"
FORWARD: Chooser[Problem, Configuration, Arguments] = Chooser(
    [hopper.Forward(), portable.Forward()], _REFUSAL
)
BACKWARD: Chooser[Problem, BackwardConfiguration, BackwardArguments] = Chooser(
    [hopper.Backward(), portable.Backward()], _REFUSAL
)

# The order of a call's fingerprints and addresses. One that is not given is None, at address 0.
FORWARD_ARRAYS = ("q", "k", "v", "out", "lse", "cu_seqlens_q", "cu_seqlens_k")
BACKWARD_ARRAYS = (*FORWARD_ARRAYS, "d_out", "dq", "dk", "dv")
Arrays = tuple[Any, ...]

_BUCKETS_PER_OCTAVE, _SMALLEST_BUCKET = 4, 128


class Options(NamedTuple):
    causal: bool
    scale: float | None
    window: Window | None
    portable: bool = False


def chooser_of(problem: Problem) -> Chooser[Problem, Any, Any]:
    return BACKWARD if problem.backward else FORWARD


def choose(problem: Problem, device: Device, portable: bool = False) -> Any:
    """The configuration that a user's call gets."""
    shape = problem.shape
    if _is_decode(problem) and not is_tuned(problem):
        problem = problem._replace(shape=dataclasses.replace(shape, keys=_bucket(shape.keys)))
    return chooser_of(problem).choose(problem, device, portable)


def prepare(call: Arguments | BackwardArguments, config: Any, device: Device) -> LaunchPlan:
    problem = call.problem
    backend = chooser_of(problem).backend(problem, device, config.portable)
    launches = backend.launches(config, problem, call, device, SCRATCH)
    return LaunchPlan(launches, backend.scratch_bytes(config, problem, device))


@functools.lru_cache(maxsize=REMEMBERED_PLANS)
def forward_plan(device: Device, arrays: Arrays, options: Options) -> "LaunchPlan | DecodeStep":
    if step := _decode_step(device, arrays, options):
        return step
    call = _arguments(arrays, options)
    check = call.check(device)
    if not call.shape.rows:
        return LaunchPlan([])
    plan = prepare(call, choose(call.problem, device, options.portable), device)
    plan.check = check
    return plan


@functools.lru_cache(maxsize=REMEMBERED_PLANS)
def backward_plan(
    device: Device, arrays: Arrays, options: Options, deterministic: bool
) -> LaunchPlan:
    d_out, dq, dk, dv = _tensors(arrays, BACKWARD_ARRAYS[len(FORWARD_ARRAYS) :])
    call = BackwardArguments(_arguments(arrays, options), d_out, dq, dk, dv, deterministic)
    check = call.check(device)
    plan = prepare(call, choose(call.problem, device, options.portable), device)
    plan.check = check
    return plan


def _view(arrays: Arrays, name: str, **options: Any) -> Any:
    position = BACKWARD_ARRAYS.index(name)
    fingerprint = arrays[position]
    return fingerprint and View.of(fingerprint, name, position, **options)


def _tensors(arrays: Arrays, names: Sequence[str]) -> list[View]:
    if arrays[FORWARD_ARRAYS.index("cu_seqlens_q")]:
        return [as_batch(_view(arrays, name), name) for name in names]
    return [_view(arrays, name) for name in names]


def _arguments(arrays: Arrays, options: Options) -> Arguments:
    q, k, v, out = _tensors(arrays, ("q", "k", "v", "out"))
    lse, cu_seqlens = _view(arrays, "lse"), None
    if of_queries := _view(arrays, "cu_seqlens_q", types=(INT32,)):
        cu_seqlens = of_queries, _view(arrays, "cu_seqlens_k", types=(INT32,))
        lse = lse and lse_as_batch(lse)
    scale = max((1, *q.shape[-1:])) ** -0.5 if options.scale is None else options.scale
    return Arguments(q, k, v, out, lse, options.causal, scale, options.window, cu_seqlens)


# Decode. A KV cache is longer at every step, and may move. So all its lengths within a bucket share
# one configuration and one plan, into which each step writes only its own K and V.


def _is_decode(problem: Problem) -> bool:
    """Then the tile schedule does not depend on the number of keys."""
    shape = problem.shape
    return not problem.backward and not shape.packed and shape.keys >= 2 * shape.queries > 0


def _bucket(keys: int) -> int:
    """The largest length in it."""
    octave = 1 << (keys - 1).bit_length()
    return round_up(keys, max(octave // (2 * _BUCKETS_PER_OCTAVE), _SMALLEST_BUCKET))


class _DecodePlan:
    """Packed for the bucket's longest cache."""

    def __init__(self, device: Device, arrays: Arrays, options: Options) -> None:
        self.call = call = _arguments(arrays, options)
        self.check = call.check(device)  # in which K and V are one row each
        self.problem = call.problem
        self.config = FORWARD.choose(self.problem, device, options.portable)
        backend = FORWARD.backend(self.problem, device, options.portable)
        assert isinstance(backend, ForwardBackend)
        self.backend, self.plan = backend, prepare(call, self.config, device)
        self.schedule = backend.schedule_of(self.plan.launches[0])
        self.layout: object = None  # of K and V, as the launch now has it
        self.output_spans = [
            (FORWARD_ARRAYS.index(name), _span(view.shape, view.strides) + view.dtype.size)
            for name, view in call.outputs.items()
        ]

    def is_tuned_for(self, keys: int) -> bool:
        if not has_winners():
            return False
        shape = dataclasses.replace(self.problem.shape, keys=keys)
        return is_tuned(self.problem._replace(shape=shape))


_decode_plan = functools.lru_cache(maxsize=REMEMBERED_PLANS)(_DecodePlan)


class DecodeStep:
    """Runs as a `LaunchPlan` does. Every step makes one, so it does as little as it can."""

    def __init__(self, shared: _DecodePlan, k: Fingerprint, v: Fingerprint) -> None:
        self._shared, self._k, self._v = shared, k, v
        batch, heads, keys, dim = k[2]
        size = shared.problem.dtype.size
        self._keys, strides = keys, (_outer_strides(k, size), _outer_strides(v, size))
        # The kernels read nothing beyond the last key, once there is a whole block of keys.
        extent = shared.problem.shape.keys if keys >= shared.config.keys else keys
        self._layout = *strides, extent
        of_batch, of_head, of_key = map(max, *strides)
        self._span = (batch - 1) * of_batch + (heads - 1) * of_head + keys * of_key + dim * size

    def run(self, stream: int, addresses: tuple[int, ...], allocate: Allocator = scratch) -> None:
        shared = self._shared
        shared.check(addresses)
        for position, span in shared.output_spans:
            for cache in addresses[1:3]:
                if -span < addresses[position] - cache < self._span:
                    self._check_exactly(addresses)
        with shared.plan.lock:
            if shared.layout != self._layout:
                self._write_layout()
            shared.schedule.columns = self._keys
            shared.plan.run(stream, addresses, allocate)

    def _views(self) -> tuple[View, View]:
        return View.of(self._k, "k", 1), View.of(self._v, "v", 2)

    def _check_exactly(self, addresses: tuple[int, ...]) -> None:
        k, v = self._views()
        OverlapCheck({"k": k, "v": v}, self._shared.call.outputs)(addresses)

    def _write_layout(self) -> None:
        shared, (k, v, extent) = self._shared, self._layout
        if min(k + v) < 0 or math.gcd(*k, *v) % ALIGNMENT:
            for name, view in zip("kv", self._views(), strict=True):
                check_layout(name, view)
        shared.backend.replace_kv(shared.plan.launches[0], k, v, extent)
        shared.layout = self._layout


def _outer_strides(fingerprint: Fingerprint, element_bytes: int) -> Strides:
    _, _, _, (of_batch, of_head, of_key, _), in_bytes, _ = fingerprint
    unit = 1 if in_bytes else element_bytes
    return unit * of_batch, unit * of_head, unit * of_key


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """From the first element to the last."""
    return sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def _decode_step(device: Device, arrays: Arrays, options: Options) -> DecodeStep | None:
    q, k, v, out, lse, cu_seqlens, _ = arrays
    q_shape, kv_shape = q[2], k[2]
    if cu_seqlens or not len(q_shape) == len(kv_shape) == 4 or kv_shape != v[2]:
        return None
    batch, kv_heads, keys, dim = kv_shape
    if keys < 2 * q_shape[2] or 0 in q_shape:
        return None
    longest = batch, kv_heads, _bucket(keys), dim
    outlines = q, _outline(k, longest), _outline(v, longest), out, lse, None, None
    try:
        shared = _decode_plan(device, outlines, options)
    except RankpinError:
        return None  # the ordinary way raises it too, with the true shapes
    return None if shared.is_tuned_for(keys) else DecodeStep(shared, k, v)


def _outline(fingerprint: Fingerprint, shape: tuple[int, ...]) -> Fingerprint:
    """With another shape, and without the strides that depend on the length."""
    offset, dtype, _, strides, in_bytes, device = fingerprint
    return offset, dtype, shape, (0, 0, 0, strides[3]), in_bytes, device
