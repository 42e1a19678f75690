import math

import pytest

from rankpin.kernels.fused_attention.arguments import (
    Arguments,
    BackwardArguments,
    as_batch,
    window_of,
)
from rankpin.kernels.fused_attention.shape import MAX_LENGTH
from rankpin.kernels.runtime.dtypes import BF16, FP16, FP32, INT32
from rankpin.kernels.runtime.errors import BadArgument, BadType
from rankpin.kernels.runtime.views import View, row_major_strides
from tests.kernels.machine_code import H100

Q, KV = (2, 8, 100, 128), (2, 2, 300, 128)


def view(slot, shape, dtype=BF16, strides=None, offset=0, device=0):
    strides = strides or row_major_strides(shape, dtype.size)
    return View((slot << 44) + offset, dtype, shape, strides, device)


def arguments(q_shape=Q, kv_shape=KV, dtype=BF16, **changes):
    shapes = (q_shape, kv_shape, kv_shape, q_shape)
    views = [view(slot, shape, dtype) for slot, shape in enumerate(shapes, 1)]
    return Arguments(*views, None, False, 0.1)._replace(**changes)


@pytest.mark.parametrize(
    "good",
    [
        arguments(),
        arguments(dtype=FP16, scale=-2.0, lse=view(5, Q[:3], FP32)),
        arguments(q=view(1, Q, strides=(204800, 256, 2048, 2))),
        arguments(k=view(2, KV, strides=(0, 76800, 256, 2))),
        arguments(v=view(2, KV)),
        arguments((1, 1, 1, 64), (1, 1, 1, 64), q=view(1, (1, 1, 1, 64), strides=(2, -6, 2, 2))),
        arguments((2, 8, 0, 128), (2, 2, 0, 128), lse=view(5, (2, 8, 0), FP32, (4, 4, 4))),
    ],
)
def test_accepted(good):
    assert good.check(H100)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (
            arguments((2, 8, 9, 100), (2, 8, 9, 100)),
            BadArgument,
            "multiples of 8 up to 256, not 100",
        ),
        (arguments((2, 8, 9, 264), (2, 8, 9, 264)), BadArgument, "up to 256, not 264"),
        (arguments(dtype=FP32), BadType, "all be bfloat16 or all float16, not float32"),
        (arguments(k=view(2, KV, FP16)), BadType, "not bfloat16, float16, bfloat16"),
        (arguments(Q[1:], KV[1:]), BadArgument, r"\(batch, heads, length, dim\)"),
        (arguments(Q, (2, 3, 9, 128)), BadArgument, "8 query heads cannot share 3"),
        (arguments(v=view(3, (2, 2, 299, 128))), BadArgument, "k and v must have one shape"),
        (arguments(out=view(4, KV)), BadArgument, "out must have the shape of q"),
        (arguments(Q, (2, 2, MAX_LENGTH + 1, 128)), BadArgument, "lengths up to 16,777,216"),
        (arguments(scale=math.nan), BadArgument, "scale must lie between"),
        (arguments(q=view(1, Q, strides=(204800, 25600, 2, 200))), BadArgument, "token-major"),
        (arguments(k=view(2, KV, offset=2)), BadArgument, "k has .* multiples of 16 bytes"),
        (arguments(v=view(3, KV, strides=(153600, 76800, -256, 2))), BadArgument, "not negative"),
        (arguments(out=view(1, Q)), BadArgument, "out overlaps q"),
        (arguments(out=view(4, Q, strides=(0, 25600, 256, 2))), BadArgument, "share memory"),
        (arguments(k=view(2, KV, device=1)), BadArgument, "k is on GPU 1"),
        (arguments(lse=view(5, Q[:3])), BadType, "lse must be float32"),
        (arguments(lse=view(5, (2, 100, 8), FP32)), BadArgument, r"= \(2, 8, 100\)"),
        (arguments(lse=view(5, Q[:3], FP32, (3200, 4, 32))), BadArgument, "must be contiguous"),
        (arguments(lse=view(4, Q[:3], FP32)), BadArgument, "out overlaps lse"),
    ],
)
def test_refused_with_what_is_supported(bad, error, message):
    with pytest.raises(error, match=message):
        bad.check(H100)


def backward(**changes):
    shapes = Q, Q, KV, KV
    gradients = (view(slot, shape) for slot, shape in enumerate(shapes, 6))
    return BackwardArguments(arguments(lse=view(5, Q[:3], FP32)), *gradients)._replace(**changes)


def packed(*offsets):
    shapes = (100, 8, 64), (300, 2, 64), (300, 2, 64), (100, 8, 64)
    views = [as_batch(view(slot, shape), "x") for slot, shape in enumerate(shapes, 1)]
    return Arguments(*views, None, False, 0.1, cu_seqlens=offsets)


def test_gradients_and_offsets_are_accepted():
    backward().check(H100)
    call = packed(view(5, (4,), INT32), view(6, (4,), INT32))
    call.check(H100)
    assert (call.shape.sequences, call.shape.queries, call.shape.keys) == (3, 100, 300)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (backward(d_out=view(6, KV)), BadArgument, "d_out must have the shape of out"),
        (backward(dk=view(8, KV, FP32)), BadType, "dk must be bfloat16 like k, not float32"),
        (backward(dq=view(7, Q, offset=2)), BadArgument, "dq has .* 2 modulo 16"),
        (backward(dv=view(8, KV)), BadArgument, "dk overlaps dv"),
        (backward(dq=view(6, Q)), BadArgument, "dq overlaps d_out"),
        (packed(view(5, (4,), INT32), view(6, (5,), INT32)), BadArgument, r"\(4,\) and \(5,\)"),
        (packed(*[view(5, (0,), INT32)] * 2), BadArgument, "one more element"),
        (packed(*[view(5, (4,), INT32, (8,))] * 2), BadArgument, "contiguous vectors"),
        (packed(*[view(5, (), INT32)] * 2), BadArgument, "contiguous vectors"),
    ],
)
def test_bad_gradients_and_offsets_are_refused(bad, error, message):
    with pytest.raises(error, match=message):
        bad.check(H100)


def test_a_window_is_a_pair_of_integers():
    assert [window_of(each) for each in (None, (-1, -1), [5, 0])] == [None, None, (5, 0)]
    for bad in 1024, (1.5, 0), (1, 2, 3), "ab":
        with pytest.raises(BadType, match=r"pair of integers, \(left, right\)"):
            window_of(bad)
    with pytest.raises(BadArgument, match="-1 for no limit"):
        window_of((-2, 0))
