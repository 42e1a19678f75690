"""Attention in `rankpin.kernels.pytorch`. Meta tensors need no GPU."""

import functools
import itertools

import pytest

from rankpin.kernels.runtime.packages import cupy

pytestmark = pytest.mark.needs("module:torch")
gpu = pytest.mark.needs("gpu")


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def operators():
    from rankpin.kernels import pytorch

    return pytorch


def leaves(torch, *shapes, device="cuda"):
    return [torch.randn(shape, device=device).half().requires_grad_() for shape in shapes]


def exact(torch, q, k, v, causal=False, window=(-1, -1)):
    distance = (torch.arange(k.shape[-2]) - torch.arange(q.shape[-2])[:, None]).to(q.device)
    distance -= k.shape[-2] - q.shape[-2]
    left, right = (side if side >= 0 else k.shape[-2] for side in window)
    mask = (distance >= -left) & (distance <= (0 if causal else right))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q.double(), k.double(), v.double(), mask, enable_gqa=True)


def assert_same_values_and_gradients(torch, out, expected, inputs):
    grad = torch.randn_like(out)
    results = out, *torch.autograd.grad(out, inputs, grad)
    references = expected, *torch.autograd.grad(expected, inputs, grad.to(expected.dtype))
    for result, reference in zip(results, references, strict=True):
        assert (result - reference).float().norm() < 2e-3 * reference.float().norm()


def test_results_and_gradients_are_laid_out_like_the_inputs(torch, operators):
    stored = leaves(torch, (2, 30, 8, 64), (2, 50, 2, 64), (2, 50, 2, 64), device="meta")
    inputs = [each.transpose(1, 2) for each in stored]
    out = operators.attention(*inputs, causal=True)
    results = out, *torch.autograd.grad(out.sum(), inputs)
    for result, like in zip(results, (inputs[0], *inputs), strict=True):
        assert (result.shape, result.stride()) == (like.shape, like.stride())


def test_bad_tensors_are_named(torch, operators):
    q = torch.ones(5, 2, 64, dtype=torch.float16)
    with pytest.raises(ValueError, match=r"must be \(batch, heads, length, dim\) tensors"):
        operators.attention(*[q.to("meta")] * 3)
    with pytest.raises(ValueError, match="NVIDIA GPU, not on cpu"):
        operators.attention(*[q[None]] * 3)


@gpu
@pytest.mark.parametrize("mask", [{}, {"causal": True}, {"window": (40, 9)}], ids=str)
def test_values_and_gradients(torch, operators, mask):
    inputs = leaves(torch, (2, 8, 200, 64), (2, 2, 333, 64), (2, 2, 333, 64))
    out = operators.attention(*inputs, deterministic=True, **mask)
    assert_same_values_and_gradients(torch, out, exact(torch, *inputs, **mask), inputs)


@gpu
@pytest.mark.parametrize("globally", [False, True])
def test_deterministic_gradients_repeat_where_the_default_adds_atomically(
    torch, operators, globally
):
    (q,) = leaves(torch, (1, 16, 8192, 64))
    out = operators.attention(q, q.detach(), q.detach(), deterministic=not globally)
    grad = torch.randn_like(out)
    torch.use_deterministic_algorithms(globally)
    try:
        first, *others = (torch.autograd.grad(out, q, grad, retain_graph=True)[0] for _ in range(5))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(first, other) for other in others)


@gpu
def test_without_gradients_the_result_is_the_same(torch, operators):
    inputs = leaves(torch, (2, 8, 200, 64), (2, 2, 333, 64), (2, 2, 333, 64))
    out = operators.attention(*inputs, causal=True)
    with torch.no_grad():
        assert torch.equal(operators.attention(*inputs, causal=True), out)


@pytest.mark.parametrize("strict", [False, True])
def test_a_graph_that_was_exported_without_gradients_still_has_them(torch, operators, strict):
    class Layer(torch.nn.Module):
        def forward(self, x):
            return operators.matmul(operators.attention(x, x, x), x.mT)

    (x,) = leaves(torch, (1, 2, 30, 64), device="meta")
    with torch.no_grad():
        exported = torch.export.export(Layer(), (x,), strict=strict).module()
        assert not Layer()(x).requires_grad
    assert torch.autograd.grad(exported(x).sum(), x)[0].shape == x.shape


@gpu
def test_packed_sequences(torch, operators):
    offsets = [0, 100, 101, 450]
    inputs = leaves(torch, (450, 4, 64), (450, 2, 64), (450, 2, 64))
    cu_seqlens = torch.tensor(offsets, dtype=torch.int32, device="cuda")
    out = operators.attention_varlen(*inputs, cu_seqlens, causal=True)
    parts = [
        exact(torch, *(each[start:stop].transpose(0, 1) for each in inputs), causal=True)
        for start, stop in itertools.pairwise(offsets)
    ]
    assert_same_values_and_gradients(torch, out, torch.cat(parts, 1).transpose(0, 1), inputs)
    with pytest.raises(TypeError, match=r"cu_seqlens_q has elements of type torch\.int64"):
        operators.attention_varlen(*inputs, cu_seqlens.long())
    with pytest.raises(ValueError, match="cu_seqlens_q is on"):
        operators.attention_varlen(*inputs, cu_seqlens.cpu())


@gpu
def test_a_broadcast_gradient_and_a_strided_head_dim_are_copied(torch, operators):
    (stored,) = leaves(torch, (1, 2, 64, 100))
    q = stored.transpose(2, 3)
    losses = (
        attend(q, q, q).sum() for attend in (operators.attention, functools.partial(exact, torch))
    )
    ours, expected = (torch.autograd.grad(loss, stored)[0] for loss in losses)
    assert (ours - expected).norm() < 2e-3 * expected.norm()


@gpu
@pytest.mark.parametrize("packed", [False, True])
def test_opcheck(torch, operators, packed):
    offsets = torch.tensor([0, 30, 80], dtype=torch.int32, device="cuda") if packed else None
    shapes = [(80, heads, 64) if packed else (2, heads, 80, 64) for heads in (4, 2, 2)]
    inputs, options = leaves(torch, *shapes), (offsets, offsets, True, True, None, [20, 0])
    forward, backward = torch.ops.rankpin.attention, torch.ops.rankpin.attention_backward
    torch.library.opcheck(forward.default, (*inputs, *options))
    inputs = [each.detach() for each in inputs]
    out, lse = forward(*inputs, *options)
    torch.library.opcheck(backward.default, (torch.randn_like(out), *inputs, out, lse, *options))


@gpu
def test_a_compiled_layer_trains_on_changing_lengths(torch, operators):
    def layer(qkv, attend):
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        return attend(q, k, v, causal=True, window=(50, -1)).transpose(1, 2).flatten(2)

    compiled = torch.compile(lambda x: layer(x, operators.attention), fullgraph=True, dynamic=True)
    for length in (90, 133):
        (qkv,) = leaves(torch, (2, length, 3, 4, 64))
        expected = layer(qkv, functools.partial(exact, torch))
        assert_same_values_and_gradients(torch, compiled(qkv), expected, [qkv])


@gpu
def test_a_cuda_graph_replays_both_passes_on_new_offsets(torch, operators):
    (q,) = leaves(torch, (300, 2, 64))
    offsets = torch.tensor([0, 100, 300], dtype=torch.int32, device="cuda")

    def gradient():
        leaf = q.detach().requires_grad_()
        out = operators.attention_varlen(leaf, leaf, leaf, offsets, causal=True)
        return torch.autograd.grad(out, leaf, out)[0]

    gradient()
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = gradient()
    offsets[1] = 222
    graph.replay()
    assert torch.equal(replayed, gradient())
    assert pool.total_bytes() == 0


@gpu
def test_a_small_transformer_follows_pytorchs_loss_curve():
    from benchmarks.attention_training import CONTENDERS, Sizes, train

    theirs, *ours = train([*CONTENDERS.values()], Sizes(2, 4, 64, 4, 256), steps=60)
    assert theirs.losses[-1] < theirs.losses[0] - 2
    for curve in ours:
        assert curve.losses == pytest.approx(theirs.losses, abs=0.02)
