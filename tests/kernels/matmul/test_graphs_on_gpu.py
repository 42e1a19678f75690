"""Calls that copy an operand become CUDA graphs when they repeat."""

import collections
import functools

import pytest

from rankpin.kernels import gemm
from rankpin.kernels.bench.reference import normal
from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.matmul.hopper_config import HopperConfig
from rankpin.kernels.runtime import launch_plan, memory
from rankpin.kernels.runtime.device import checked, current_device
from rankpin.kernels.runtime.dtypes import BF16, FP8, FP16, FP64
from rankpin.kernels.runtime.launch import Kernel
from rankpin.kernels.runtime.launch_plan import GRAPHS, RUNS_BEFORE_GRAPH
from rankpin.kernels.runtime.packages import cupy, driver
from tests.kernels.matmul.arrays import arguments_of, assert_is_product, operands

pytestmark = [pytest.mark.needs("gpu"), pytest.mark.filterwarnings("error:rankpin")]
hopper = pytest.mark.needs("hopper")

WORKSPACE_BYTES = 64 << 20


@pytest.fixture
def driver_calls(monkeypatch):
    """Counts the real calls that succeed, starting with no graphs."""
    counts = collections.Counter()

    def count(name, real):
        def counted(*arguments):
            result = real(*arguments)
            counts[name] += not result[0]
            return result

        monkeypatch.setattr(driver, name, counted)

    # Under memcheck there is none by default, and no scratch address would ever repeat.
    monkeypatch.setattr(memory, "WORKSPACE_BYTES", WORKSPACE_BYTES)
    launch_plan._graphs.clear()
    for name in ("cuGraphLaunch", "cuGraphInstantiate", "cuGraphExecDestroy"):
        count(name, getattr(driver, name))
    return counts


def new_call(a, b, out, stream=0, **options):
    plan = prepare(arguments_of(a, b, out), current_device(), **options)
    return functools.partial(plan.run, stream)


def poison(out):
    """Scratch too, where earlier runs left the right copies and partial sums."""
    out.view("uint8").fill(0xFF)
    memory.scratch(WORKSPACE_BYTES, 0).memset(0xFF, WORKSPACE_BYTES)


def new_result(a, b):
    poison(out := cupy.empty((len(a), b.shape[1]), "float64" if a.itemsize == 8 else "float32"))
    return out


def repeat(call):
    for _ in range(RUNS_BEFORE_GRAPH + 1):
        call()


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((257, 255, 259), BF16, {}),
        ((63, 65, 20001), FP16, {}),  # split-K
        ((3_000_000, 1, 3), FP16, {}),  # in parts
        ((257, 255, 259), FP64, {}),
        ((257, 255, 259), BF16, {"portable": True}),
        pytest.param((257, 255, 259), FP8, {}, marks=hopper),
        pytest.param((700, 900, 259), BF16, {"config": HopperConfig(128, 128, 2, 2)}, marks=hopper),
    ],
)
def test_a_graph_gives_the_bits_of_plain_launches(driver_calls, shape, dtype, options):
    a, b = operands(*shape, dtype)
    out = new_result(a, b)
    call, results = new_call(a, b, out, **options), []
    for _ in range(3 * RUNS_BEFORE_GRAPH):
        poison(out)
        call()
        results.append(out.view("uint8").get())
    assert driver_calls["cuGraphLaunch"] > 0
    assert all((each == results[0]).all() for each in results)
    assert_is_product(out, a, b)


def test_graphs_and_plain_launches_see_each_others_results(driver_calls):
    shift = cupy.roll(cupy.eye(2048, dtype="float16"), 1, axis=0)
    start = normal(cupy.random.default_rng(0), (2048, 2048), FP16)
    aligned = start.copy()
    copied, also_copied = cupy.empty((2, 2048, 2049), "float16")[..., 1:]
    for _ in range(50):
        gemm(shift, aligned, copied)
        gemm(shift, copied, also_copied)
        gemm(shift, also_copied, aligned)
    assert driver_calls["cuGraphLaunch"] > 80
    assert (aligned == cupy.roll(start, 150, axis=0)).all()


def test_only_the_latest_graphs_are_kept(driver_calls):
    a, b = operands(129, 131, 133, FP16)
    out = new_result(a, b)
    for call in [new_call(a, b, out) for _ in range(3 * GRAPHS)]:
        repeat(call)
    assert driver_calls["cuGraphInstantiate"] == 3 * GRAPHS
    assert driver_calls["cuGraphExecDestroy"] == 2 * GRAPHS


def test_a_graph_may_be_dropped_while_it_is_queued(driver_calls):
    a, b = operands(129, 131, 133, FP16)
    out = new_result(a, b)
    repeat(call := new_call(a, b, out))
    poison(out)
    body = "for (auto start = clock64(); clock64() - start < 2e9;);"
    cupy.RawKernel(f'extern "C" __global__ void delay() {{ {body} }}', "delay")((1,), (1,), ())
    call()
    launch_plan._graphs.clear()
    assert not cupy.cuda.Stream.null.done
    assert (driver_calls["cuGraphLaunch"], driver_calls["cuGraphExecDestroy"]) == (2, 1)
    assert_is_product(out, a, b)


def test_a_stream_with_a_share_of_the_sms_gets_no_graph(driver_calls):
    a, b = operands(129, 131, 133, FP16)
    out = new_result(a, b)
    cupy.cuda.Device().synchronize()
    device = checked(driver.cuDeviceGet(current_device().index))
    sms = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    whole = checked(driver.cuDeviceGetDevResource(device, sms))
    shares, _, _ = checked(driver.cuDevSmResourceSplitByCount(1, whole, 0, 16))
    share = checked(driver.cuDevResourceGenerateDesc(shares, 1))
    context = checked(driver.cuGreenCtxCreate(share, device, 1))
    stream = checked(driver.cuGreenCtxStreamCreate(context, 1, 0))
    with pytest.warns(RuntimeWarning, match="a context of its own"):
        repeat(new_call(a, b, out, int(stream), portable=True))
    checked(driver.cuStreamSynchronize(stream))
    assert not driver_calls["cuGraphLaunch"]
    assert_is_product(out, a, b)


def test_a_graph_for_a_gpu_without_early_starts(driver_calls, monkeypatch):
    monkeypatch.setattr(Kernel, "dependent_launch", False)
    a, b = operands(63, 65, 20001, FP16)
    out = new_result(a, b)
    repeat(call := new_call(a, b, out, portable=True))
    poison(out)
    call()
    assert driver_calls["cuGraphLaunch"] == 2
    assert_is_product(out, a, b)


@pytest.mark.needs("module:torch")
def test_graphs_come_and_go_beside_a_callers_capture(driver_calls):
    import torch

    a, b = operands(129, 131, 133, FP16)
    captured, beside = new_result(a, b), new_result(a, b)
    stream, other = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    call = new_call(a, b, captured, stream.cuda_stream)
    later = new_call(a, b, beside, other.ptr)
    cupy.cuda.Device().synchronize()
    repeat(call)
    later()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        repeat(call)
        repeat(later)
        launch_plan._graphs.clear()
    assert driver_calls["cuGraphInstantiate"] == driver_calls["cuGraphExecDestroy"] == 2
    captured.fill(cupy.nan)
    cupy.cuda.Device().synchronize()
    graph.replay()
    assert_is_product(captured, a, b)
