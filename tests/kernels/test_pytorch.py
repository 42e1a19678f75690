"""`rankpin.kernels.pytorch.matmul`. Fake tensors need no GPU."""

import pytest

from rankpin.kernels import attention, gemm
from rankpin.kernels.runtime.packages import cupy

pytestmark = pytest.mark.needs("module:torch")
gpu = pytest.mark.needs("gpu")

SHAPES = [
    ((70, 40), (40, 24)),
    ((3, 70, 40), (40, 24)),
    ((70, 40), (3, 40, 24)),
    ((2, 1, 7, 40), (3, 40, 5)),
    ((40,), (40, 24)),
    ((3, 70, 40), (40,)),
    ((40,), (40,)),
    ((0, 40), (40, 24)),
    ((3, 5, 0), (3, 0, 24)),
]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def matmul():
    from rankpin.kernels import pytorch

    return pytorch.matmul


def error(result, expected):
    return float((result.detach() - expected.detach()).norm() / (expected.detach().norm() + 1e-30))


@pytest.mark.parametrize("shapes", SHAPES)
def test_results_and_gradients_have_the_shapes_of_torch_matmul(torch, matmul, shapes):
    a, b = (torch.empty(s, dtype=torch.float16, device="meta", requires_grad=True) for s in shapes)
    out = matmul(a, b)
    assert (out.shape, out.dtype) == ((a @ b).shape, a.dtype)
    assert [each.shape for each in torch.autograd.grad(out.sum(), (a, b))] == [a.shape, b.shape]


def test_bad_tensors_are_named(torch, matmul):
    a = torch.empty(4, 5, device="meta")
    with pytest.raises(ValueError, match="inner sizes differ"):
        matmul(a, a)
    with pytest.raises(TypeError, match="a is float32 but b is float16"):
        matmul(a, a.T.half())
    with pytest.raises(TypeError, match="int64"):
        matmul(a.long(), a.T.long())
    with pytest.raises(ValueError, match="NVIDIA GPU, not on cpu"):
        matmul(torch.ones(4, 4), torch.ones(4, 4))


@gpu
@pytest.mark.parametrize("shapes", SHAPES)
def test_values_and_gradients(torch, matmul, shapes):
    ours = [torch.randn(s, dtype=torch.float16, device="cuda", requires_grad=True) for s in shapes]
    exact = [each.detach().double().requires_grad_() for each in ours]
    out, expected = matmul(*ours), torch.matmul(*exact)
    grad = torch.randn_like(out)
    results = out, *torch.autograd.grad(out, ours, grad)
    references = expected, *torch.autograd.grad(expected, exact, grad.double())
    assert max(map(error, results, references)) < 3e-3


@gpu
@pytest.mark.parametrize("shapes", [((64, 72), (72, 40)), ((1, 33, 65), (3, 65, 17))])
def test_opcheck(torch, matmul, shapes):
    tensors = [torch.randn(s, device="cuda").half().requires_grad_() for s in shapes]
    torch.library.opcheck(torch.ops.rankpin.matmul.default, tensors)


@gpu
def test_a_compiled_layer_trains_on_changing_sizes(torch, matmul):
    weight = torch.randn(96, 64, device="cuda", requires_grad=True)

    def layer(x, multiply):
        with torch.autocast("cuda", torch.bfloat16):
            return multiply(x, weight.T).float().square().sum()

    compiled = torch.compile(lambda x: layer(x, matmul), fullgraph=True, dynamic=True)
    for tokens in (50, 77):
        x = torch.randn(2, tokens, 64, device="cuda")
        losses = compiled(x), layer(x, torch.matmul)
        assert error(*(torch.autograd.grad(loss, weight)[0] for loss in losses)) < 2e-2


@gpu
@pytest.mark.parametrize("shape", [(256, 256, 256), (67, 65, 9001)], ids=["plain", "with scratch"])
def test_a_cuda_graph_replays_on_new_values_without_cupys_memory(torch, matmul, shape):
    m, n, k = shape
    a, b = (torch.randn(size, device="cuda", dtype=torch.float16) for size in ((m, k), (k, n)))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = matmul(a, b)  # the first call, which also loads its kernels
    a.normal_()
    graph.replay()
    assert error(out, a.double() @ b.double()) < 1e-3
    assert pool.total_bytes() == 0


@gpu
@pytest.mark.parametrize("slow", ["first", "last"])
@pytest.mark.parametrize("kernel", ["gemm", "attention"])
def test_another_stream_waits_for_a_slow_producer(torch, kernel, slow):
    shape, count = ((64, 64), 2) if kernel == "gemm" else ((1, 1, 64, 64), 3)
    function = gemm if kernel == "gemm" else attention
    operands = [torch.ones(shape, device="cuda", dtype=torch.float16) for _ in range(count)]
    stream = cupy.cuda.Stream(non_blocking=True)
    late = operands[0 if slow == "first" else -1]
    late.fill_(1)  # loading a kernel, ours or this one, would wait for the producer by itself
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    expected = function(*operands, stream=stream)
    out = cupy.zeros_like(expected)
    stream.synchronize()
    late.fill_(torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(300_000_000)
        late.fill_(1)
        function(*operands, out=out, stream=stream)
    torch.cuda.synchronize()
    assert (out == expected).all()
