"""Winners that the release tuned stay in use, though every kernel's source has changed since."""

import json

import pytest

from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.fused_attention import plans as attention
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.matmul import call as gemm
from rankpin.kernels.runtime import winners
from rankpin.kernels.runtime.dtypes import BF16
from tests.kernels.machine_code import H100
from tests.kernels.matmul.paper import problem_for

pytestmark = pytest.mark.needs("module:cuda.bindings")

TUNED = {
    "gemm": (gemm.CHOOSER, problem_for(GemmCase(512, 4224, 6656))),
    "attention": (attention.FORWARD, Problem(Shape(4, 16, 16, 4096, 4096, 128, True), BF16)),
}


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("family", TUNED)
def test_the_releases_winner_is_chosen(work, monkeypatch, request, family, portable):
    chooser, problem = TUNED[family]
    monkeypatch.setenv("RANKPIN_CACHE", str(work / "cache"))
    for forget in (winners._entries.cache_clear, chooser.choose.cache_clear):
        forget()
        request.addfinalizer(forget)
    entries = (work / "cache/tuning").iterdir()
    stored = [json.loads(path.read_text())["configuration"] for path in entries]
    chosen = chooser.choose(problem, H100, portable)
    assert any(fields.items() <= vars(chosen).items() for fields in stored)
    assert chosen != chooser.ranked(problem, H100, portable)[0]
