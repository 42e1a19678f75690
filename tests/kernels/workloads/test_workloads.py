"""Each workload on one rank, in this process. Sweeps' tests run them under a launcher."""

import subprocess
import sys

import numpy as np
import pytest

from rankpin.common.errors import RankpinError
from rankpin.kernels.runtime.errors import WrongResult
from rankpin.kernels.workloads import attention, bandwidth, catalog, checks
from rankpin.kernels.workloads.prepared import RankContext

ATTENTION = {"batch": 1, "heads": 4, "kv_heads": 2, "length": 128, "dim": 64, "causal": True}
ATTENTION_FLOPS = 4 * 4 * 64 * (128 * 129 // 2)
SHAPE, GEMM_FLOPS = {"shape": "128x192x64"}, 2 * 128 * 192 * 64
ON_CPU, ON_GPU = {"device": "cpu", "dtype": "fp32"}, {"device": "gpu", "dtype": "bf16"}


class Alone:
    """A communicator of one rank, since starting MPI here would spoil later launches."""

    def __init__(self):
        self.events = []

    def allgather(self, value):
        return [value]

    def Barrier(self):
        self.events.append("barrier")


def context(memory=None):
    return RankContext(Alone(), threads=2, sample_seconds=1e-3, memory=memory)


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.needs("gpu"))


@pytest.mark.parametrize(
    ("kind", "options", "unit", "work"),
    [
        ("gemm", ON_CPU | SHAPE, "flop/s", GEMM_FLOPS),
        ("gemm", ON_CPU | SHAPE | {"dtype": "fp64"}, "flop/s", GEMM_FLOPS),
        ("attention", ON_CPU | ATTENTION, "flop/s", ATTENTION_FLOPS),
        ("attention-backward", ON_CPU | ATTENTION, "flop/s", 2.5 * ATTENTION_FLOPS),
        on_gpu("attention-backward", ON_GPU | ATTENTION, "flop/s", 2.5 * ATTENTION_FLOPS),
        ("bandwidth", {"size": 4800}, "B/s", 4800),
        on_gpu("gemm", ON_GPU | SHAPE, "flop/s", GEMM_FLOPS),
        on_gpu("gemm", ON_GPU | SHAPE | {"dtype": "fp64"}, "flop/s", GEMM_FLOPS),
        on_gpu("attention", ON_GPU | ATTENTION, "flop/s", ATTENTION_FLOPS),
        on_gpu("copy", {"size": 1001, "direction": "to-gpu"}, "B/s", 1001),
        on_gpu("copy", {"size": 1001, "direction": "from-gpu"}, "B/s", 1001),
        on_gpu("fed-gemm", SHAPE | {"dtype": "bf16"}, "flop/s", GEMM_FLOPS),
        on_gpu("fed-gemm", SHAPE | {"dtype": "fp32"}, "flop/s", GEMM_FLOPS),
        on_gpu("fed-gemm", SHAPE | {"dtype": "fp64"}, "flop/s", GEMM_FLOPS),
        ("burn", {"device": "cpu", "duration": 0.01}, "flop/s", 2 * 1024**3),
        on_gpu("gpu-bandwidth", {"size": 3_000_001}, "B/s", 6_000_002),
        on_gpu("peer-copy", {"size": 1001, "offset": 1}, "B/s", 1001),
        on_gpu("launch", {"mode": "plain"}, "launch/s", 1),
        on_gpu("launch", {"mode": "graph"}, "launch/s", 256),
    ],
)
def test_a_workload_passes_its_check_and_counts_its_work(kind, options, unit, work):
    prepared = catalog.prepare(context(), kind, options)
    assert (prepared.metric.unit, prepared.metric.work) == (unit, work)
    assert prepared.sample() > 0


def test_every_sample_starts_at_a_barrier():
    ranks = context()
    ranks.samples(lambda: ranks.world.events.append("sample"), 2)
    assert ranks.world.events == ["barrier", "sample", "barrier", "sample"]


@pytest.mark.parametrize(
    ("kind", "options", "module", "name"),
    [
        ("gemm", ON_CPU | SHAPE, np, "matmul"),
        ("attention", ON_CPU | ATTENTION, attention, "blocked_attention"),
        ("bandwidth", {"size": 4800}, bandwidth, "_add"),
    ],
)
def test_what_computes_nothing_is_never_timed(monkeypatch, kind, options, module, name):
    monkeypatch.setattr(module, name, lambda *_, **__: None)
    with pytest.raises(WrongResult, match="so it was not timed"):
        catalog.prepare(context(), kind, options)


def test_a_wrong_gradient_is_never_timed(monkeypatch):
    def without_the_mask(*arguments, backward=attention.blocked_attention_backward):
        return backward(*arguments[:-1])

    monkeypatch.setattr(attention, "blocked_attention_backward", without_the_mask)
    with pytest.raises(WrongResult, match="backward pass gave a wrong result"):
        catalog.prepare(context(), "attention-backward", ON_CPU | ATTENTION)


@pytest.mark.parametrize("shape", [(1, 1, 1), (300, 200, 100), (2, 3, 50_000)])
def test_one_wrong_element_fails_a_product(shape):
    m, n, k = shape
    a, b = checks.fill(np.empty((m, k), "f4"), 1), checks.fill(np.empty((k, n), "f4"), 2)
    c = a @ b
    checks.check_product(a, b, c, "fp32")
    c[-1, -1] += k**0.5 / 10
    with pytest.raises(WrongResult):
        checks.check_product(a, b, c, "fp32")


def test_what_does_not_fit_is_refused_before_it_is_touched():
    with pytest.raises(RankpinError, match=r"out of memory: each rank needs 111\.8 GiB"):
        catalog.prepare(context(memory=1 << 30), "gemm", ON_CPU | {"shape": "100000x100000x100000"})


def test_a_rank_that_binds_itself_does_so_before_numpy_counts_its_threads():
    code = "import sys, rankpin.jobs.sweep.ranks.command_rank; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
