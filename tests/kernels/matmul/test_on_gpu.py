import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rankpin.kernels import gemm
from rankpin.kernels.bench.reference import as_float64, normal, relative_error
from rankpin.kernels.matmul import hopper_fp64
from rankpin.kernels.matmul.api import plan_of
from rankpin.kernels.matmul.call import CHOOSER
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.matmul.product import RESULT_TYPES
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16, FP8, FP16, FP32, FP64
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from tests.kernels.matmul.arrays import LAYOUTS, assert_is_product, check_product, operands

pytestmark = pytest.mark.needs("gpu")
hopper = pytest.mark.needs("hopper")

PATHS = [
    *(pytest.param(t, False, marks=hopper, id=t.name) for t in (BF16, FP16, FP8, FP32, FP64)),
    *(pytest.param(t, True, id=f"portable-{t.name}") for t in (BF16, FP16, FP64)),
]
LOADABLE = ["padded", "padded transposed"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("dtype", "portable"), PATHS)
def test_random_shapes_and_layouts(dtype, portable, seed):
    draw = random.Random(f"{dtype.name} {portable} {seed}")
    shape = [draw.choice([1, draw.randint(2, 70), draw.randint(71, 1500)]) for _ in "mnk"]
    check_product(
        shape,
        dtype,
        draw.choice(RESULT_TYPES[dtype]),
        layouts=draw.choices(list(LAYOUTS), k=3),
        batch=draw.choice([(), (), (3,)]),
        factors=draw.choice([(1.0, 0.0), (-0.5, 0.0), (0.25, 2.0)]),
        portable=portable,
    )


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("dtype", "portable"), PATHS)
def test_any_configuration_that_the_tuner_may_pick(dtype, portable, seed):
    draw = random.Random(f"{dtype.name} {portable} {seed}")
    side = draw.choice([400, 2600])
    m, n = (draw.randint(side // 2, side) for _ in "mn")
    check_product(
        [m, n - n % draw.choice([1, 8, 8]), draw.randint(900, 2100)],
        dtype,
        RESULT_TYPES[dtype][0],
        layouts=[*draw.choices(LOADABLE, k=2), "padded"],
        batch=draw.choice([(), (2,)]),
        pick=lambda problem: draw.choice(CHOOSER.ranked(problem, current_device(), portable)),
        factors=draw.choice([(1.0, 0.0), (0.25, 2.0)]),
        portable=portable,
    )


@hopper
@pytest.mark.parametrize("k", [40, 200, 1100])
@pytest.mark.parametrize("tile_n", [208, 224, 256])
@pytest.mark.parametrize(("result", "swapped"), [(BF16, False), (BF16, True), (FP32, False)])
def test_stores_held_over_into_the_next_tile(result, swapped, tile_n, k):
    config = HopperConfig(128, tile_n, 2, 1, swapped)
    check_product((4001, 4504, k), BF16, result, ["padded"] * 3, pick=lambda _: config)


@hopper
@pytest.mark.parametrize("seed", range(8))
def test_each_fp64_kernel(seed):
    draw = random.Random(seed)
    check_product(
        (draw.randint(1500, 2600), draw.randint(900, 1200), draw.choice([9, 300, 1001])),
        FP64,
        FP64,
        layouts=[*draw.choices(LOADABLE, k=2), draw.choice(["padded", "every other"])],
        pick=lambda problem: hopper_fp64.choosable(problem, current_device())[seed],
        factors=draw.choice([(1.0, 0.0), (0.25, 2.0)]),
    )


@pytest.mark.parametrize("shape", [(0, 5, 5), (5, 0, 5), (5, 7, 0), (0, 0, 0)])
def test_empty_axes(shape):
    m, n, k = shape
    a, b = cupy.ones((m, k), "float16"), cupy.ones((k, n), "float16")
    assert gemm(a, b, cupy.full((m, n), np.nan, "float16")).tolist() == np.zeros((m, n)).tolist()
    assert (gemm(a, b, cupy.ones((m, n), "float16"), beta=3) == 3).all()


def test_one_matrix_serves_a_whole_batch():
    generator = cupy.random.default_rng(0)
    stack, lone = normal(generator, (5, 72, 72), FP16), normal(generator, (72, 72), FP16)
    for a, b in [(stack, lone), (lone, stack), (stack[:, 1:, 1:], lone[None, 1:, 1:])]:
        assert relative_error(gemm(a, b), as_float64(a) @ as_float64(b)) < 6e-4


@hopper
@pytest.mark.parametrize("shape", [(300, 520, 400), (40, 24, 20000)], ids=["whole", "split"])
@pytest.mark.parametrize("by_columns", [False, True])
def test_fp8_scales(shape, by_columns):
    m, n, k = shape
    a, b = operands(m, n, k, FP8)
    generator = cupy.random.default_rng(1)
    rows, columns, one = (generator.random(s, dtype="float32") + 0.5 for s in ((m, 1), n, 1))
    product = as_float64(a) @ as_float64(b.T).T
    for scale_a, scale_b in [(rows, columns), (one, 3.0), (0.5, columns)]:
        out = cupy.empty((m, n), "float32", order="F" if by_columns else "C")
        gemm(a, b, out, scale_a=scale_a, scale_b=scale_b)
        assert relative_error(out, product * scale_a * scale_b) < 5e-4


@hopper
def test_fp8_sums_stay_accurate_over_a_long_k():
    a = cupy.asarray(np.full((2048, 16384), 0x39, "uint8")).view(operands(1, 1, 1, FP8)[0].dtype)
    out = gemm(a, a.T, cupy.empty((2048, 2048), "float32"))
    assert float(abs(out / (1.125**2 * 16384) - 1).max()) < 1e-3


@pytest.mark.parametrize("shape", [(256, 256, 30000), (2304, 2304, 4096)])
@pytest.mark.parametrize("dtype", [BF16, FP64], ids=["bf16", "fp64"])
def test_results_repeat_bit_for_bit(shape, dtype):
    a, b = operands(*shape, dtype)
    first = gemm(a, b).view("uint16")
    assert all((gemm(a, b).view("uint16") == first).all() for _ in range(20))


def test_each_call_sees_the_result_of_the_one_before():
    """Kernels start early, so one that did not wait would read stale rows."""
    shift = cupy.roll(cupy.eye(1024, dtype="float16"), 1, axis=0)
    start = normal(cupy.random.default_rng(0), (1024, 1024), FP16)
    one, other = start.copy(), cupy.empty_like(start)
    stream = cupy.cuda.Stream()
    gemm(shift, one, other, stream)
    with stream:
        stream.begin_capture()
        for _ in range(50):
            gemm(shift, one, other)
            gemm(shift, other, one)
        stream.end_capture().launch()
    assert (one == cupy.roll(start, 100, axis=0)).all()


@pytest.mark.parametrize("shape", [(512, 512, 512), (63, 65, 20001), (2304, 2304, 4096)])
def test_a_warm_call_can_be_captured_on_another_stream(shape):
    a, b = operands(*shape)
    out = gemm(a, b)
    stream = cupy.cuda.Stream()
    stream.begin_capture()
    gemm(a, b, out, stream=stream.ptr)
    graph = stream.end_capture()
    cupy.get_default_memory_pool().free_all_blocks()
    for _ in range(2):
        out.view("uint8").fill(0xFF)
        graph.launch(stream)
        assert_is_product(out, a, b)


def test_views_of_one_address_are_not_taken_for_each_other():
    a, b = operands(128, 128, 128, FP16)
    retyped = a.view(numpy_type(BF16)), b.view(numpy_type(BF16))
    for left, right in [(a, b), (a.T, b), (a[:64], b), (a[::2], b), retyped] * 2:
        assert_is_product(gemm(left, right), left, right)


def test_a_new_thread_can_call():
    a, b = operands(128, 128, 128)
    out = gemm(a, b).copy()  # another array, so the thread packs its own arguments
    out.view("uint8").fill(0xFF)
    thread = threading.Thread(target=gemm, args=(a, b, out))
    thread.start()
    thread.join()
    assert_is_product(out, a, b)


@pytest.mark.parametrize("k", [30000, 30001], ids=["in place", "copied"])
@pytest.mark.parametrize("streams", [1, 4])
def test_threads_do_not_share_scratch(streams, k):
    a, b = operands(128, 128, k, FP16)
    lanes = [cupy.cuda.Stream() for _ in range(streams)] * (4 // streams)
    lefts = [a * sign for sign in (1, -1, 0.5, -0.5)]
    outs = cupy.full((4, 50, 128, 128), np.nan, "float16")

    def multiply(left, results, stream):
        for out in results:
            for _ in range(6):
                gemm(left, b, out, stream)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(multiply, lefts, outs, lanes))
    for left, results in zip(lefts, outs, strict=True):
        assert_is_product(results[0], left, b)
        assert (results == results[0]).all()


def test_workspaces_are_kept_for_a_few_streams_only():
    a, b = operands(128, 128, 30000)
    out, pool = gemm(a, b), cupy.cuda.MemoryPool()
    streams, held = [cupy.cuda.Stream() for _ in range(60)], []
    with cupy.cuda.using_allocator(pool.malloc):
        for stream in streams:
            gemm(a, b, out, stream)
            stream.synchronize()
            held.append(pool.used_bytes())
    assert 0 < held[-1] == held[-20] < 20 * max(np.diff(held))


def test_dlpack_arrays_on_a_raw_stream():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    a, b = operands(200, 136, 264, FP16)
    stream = cupy.cuda.Stream(non_blocking=True)
    result = gemm(Foreign(a), Foreign(b), stream=stream.ptr)
    stream.synchronize()
    assert_is_product(result, a, b)


@hopper
@pytest.mark.needs("module:torch")
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_torch_tensors_in_a_torch_graph(dtype):
    import torch

    a, b = (torch.randn(67, 9001, device="cuda").to(getattr(torch, dtype)) for _ in "ab")
    out = gemm(a, b.T, torch.empty(67, 67, device="cuda"))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gemm(weakref.proxy(a), b.T, out)  # which must still count as a tensor
    out.fill_(torch.nan)
    graph.replay()
    expected = a.double() @ b.double().T
    assert (out - expected).norm() / expected.norm() < 5e-4


def test_very_short_rows_are_copied_in_parts():
    check_product((3_000_000, 1, 3), FP16, FP16)


@pytest.mark.parametrize("shape", [(200, 136, 264), (63, 65, 20001), (2304, 2304, 2048)])
def test_one_plan_serves_every_address(shape):
    a, b = operands(*shape, FP16)
    calls = [(a * scale, b.T.copy().T) for scale in (1, -1, 0.5)]
    gemm(a, b)
    plans = plan_of.cache_info().misses
    results = [gemm(*call) for call in calls * 2]
    assert plan_of.cache_info().misses == plans
    for result, call in zip(results, calls * 2, strict=True):
        assert_is_product(result, *call)


def test_overlap_is_refused_in_a_call_of_known_shapes():
    a, b = operands(128, 128, 128)
    gemm(a, b, cupy.empty_like(a))
    with pytest.raises(ValueError, match="out overlaps a"):
        gemm(a, b, a)
