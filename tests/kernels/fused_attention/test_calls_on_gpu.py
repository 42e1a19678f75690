"""Attention among streams, graphs and other libraries."""

import functools
import itertools

import pytest

from rankpin.kernels.bench.reference import relative_error
from rankpin.kernels.fused_attention.api import attention
from rankpin.kernels.fused_attention.peers import CUDNN, TorchAttention
from rankpin.kernels.fused_attention.reference import TOLERANCES, exact_attention
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.dtypes import BF16, FP16
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.fused_attention.arrays import USUAL_DIMS, inputs

pytestmark = pytest.mark.needs("gpu")
torch_installed = pytest.mark.needs("module:torch")

FORWARD, DECODE = Shape(8, 16, 16, 500, 500, 128), Shape(1, 8, 2, 1, 20000, 128)


@pytest.mark.parametrize("shape", [FORWARD, DECODE])
def test_a_captured_call_repeats_bit_for_bit(shape):
    q, k, v = inputs(shape)
    first = attention(q, k, v, causal=True)
    out, stream = cupy.empty_like(first), cupy.cuda.Stream()
    stream.begin_capture()
    attention(q, k, v, True, out, stream.ptr)
    graph = stream.end_capture()
    for _ in range(20):
        out.view("uint16").fill(0xFFFF)
        graph.launch(stream)
        assert (out.view("uint16") == first.view("uint16")).all()


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("shape", [FORWARD, DECODE])
def test_each_call_sees_the_result_of_the_one_before(shape, portable):
    """Kernels start early, so one that did not wait would read stale queries."""
    q, k, v = inputs(shape)
    attend = functools.partial(attention, k=k, v=v, scale=1.0, portable=portable)
    expected, chain = q, [q, *(cupy.zeros_like(q) for _ in range(6))]
    for _ in chain[1:]:
        expected = attend(expected)
        cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for source, out in itertools.pairwise(chain):
            attend(source, out=out)
        stream.end_capture().launch()
    assert (chain[-1].view("uint16") == expected.view("uint16")).all()


def test_memory_is_linear_in_length():
    q, k, v = inputs(Shape(1, 1, 1, 100_000, 100_000, 64))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        out = attention(q, k, v, causal=True)
    assert pool.total_bytes() < 10 * q.nbytes  # the scores would take 1,500 times
    expected, _ = exact_attention(q, k, v, True, step=999)
    assert relative_error(out[:, :, ::999], expected) <= TOLERANCES[BF16]


@pytest.mark.parametrize("portable", [False, True])
def test_arrays_beyond_4_gib(portable):
    q, k, v = inputs(Shape(2, 2, 2, 200, 200, 128))
    far = cupy.empty((2, (1 << 31) + q[0].size), q.dtype)[:, -q[0].size :].reshape(q.shape)
    expected = attention(q, k, v, portable=portable).view("uint16")
    for moved in range(3):
        arrays = [q, k, v]
        far[...], arrays[moved] = arrays[moved], far
        assert (attention(*arrays, portable=portable).view("uint16") == expected).all()
    assert (attention(q, k, v, out=far, portable=portable).view("uint16") == expected).all()


@torch_installed
def test_token_major_torch_tensors():
    import torch

    qkv = torch.randn(2, 300, 3, 4, 64, device="cuda", dtype=torch.bfloat16)
    q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
    out = attention(q, k, v, causal=True, out=torch.empty_like(q))
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(q.double(), k.double(), v.double(), is_causal=True)
    assert (out - expected).norm() / expected.norm() <= TOLERANCES[BF16]


@torch_installed
@pytest.mark.parametrize("dtype", [BF16, FP16], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("dim", USUAL_DIMS)
def test_the_error_is_at_most_twice_cudnns(dim, dtype):
    for queries, keys, causal in [(1000, 1000, True), (1, 4000, False), (64, 2, False)]:
        q, k, v = inputs(Shape(2, 8, 2, queries, keys, dim), dtype)
        for magnitude in (1, 3, 10, 30, 100, 1000):
            scaled = (magnitude * q.astype("float32")).astype(q.dtype)
            expected, _ = exact_attention(scaled, k, v, causal)
            theirs = relative_error(TorchAttention(CUDNN, scaled, k, v, causal)(), expected)
            for portable in (False, True):
                ours = attention(scaled, k, v, causal, portable=portable)
                assert relative_error(ours, expected) <= 2 * theirs


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("scale", [None, 30.0, 1e6])
def test_a_single_key_gives_its_value_exactly(scale, portable):
    q, k, v = inputs(Shape(4, 8, 8, 1, 1, 128), FP16)
    assert (attention(q, k, v, scale=scale, portable=portable) == v).all()
