"""`rankpin compile`, and the site's cache that it fills."""

import json
import random

import pytest

from rankpin.kernels.bench import gemm
from rankpin.kernels.bench.trial import Variant
from rankpin.kernels.matmul.call import prepare
from rankpin.kernels.runtime import compiler
from rankpin.kernels.runtime.device import ON_PAPER
from tests.kernels import paper_driver

pytestmark = pytest.mark.needs("module:cuda.bindings")


@pytest.mark.parametrize(
    ("arch", "dtype"), [("sm_90", "bf16"), ("sm_90", "fp8"), ("sm_90", "fp64"), ("sm_80", "fp16")]
)
def test_every_kernel_that_a_call_launches_is_on_the_list(monkeypatch, arch, dtype):
    paper_driver.install(monkeypatch)
    device, draw = ON_PAPER[arch], random.Random(0)
    listed = {layout: {*gemm.choosable(Variant(dtype, layout), device)} for layout in gemm.LAYOUTS}
    for _ in range(60):
        sizes = (draw.randint(1, draw.choice([9, 99, 999])) * draw.choice([1, 16]) for _ in "mnk")
        case = gemm.GemmCase(*sizes, dtype, draw.choice(gemm.LAYOUTS), draw.choice([1, 1, 5]))
        launched = {each.kernel.source for each in prepare(case.on_paper(), device).launches}
        has_layout = min(case.m, case.n, case.k) > 1  # a vector may be taken either way
        assert launched <= (listed[case.layout] if has_layout else set().union(*listed.values()))


@pytest.mark.system
def test_a_user_compiles_nothing_that_the_site_has(rankpin, tmp_path, monkeypatch):
    monkeypatch.setenv("RANKPIN_CACHE", str(tmp_path / "own"))
    argv = "compile", "gemm", "--arch", "8.9", "--dtype", "fp64", "--layout", "nt", "--json"
    first, again = (json.loads(rankpin(*argv, "--out", tmp_path / "site").stdout) for _ in "12")
    assert first["compiled"] == first["kernels"] == len([*(tmp_path / "site/cubins").iterdir()])
    assert (again["compiled"], again["architecture"]) == (0, "sm_89")

    monkeypatch.setenv(compiler.SITE_CACHE, str(tmp_path / "site"))
    monkeypatch.delattr(compiler, "compile_source")
    for source in gemm.choosable(Variant("fp64", "nt"), ON_PAPER["sm_89"]):
        assert compiler.cubin_of(source, "sm_89").startswith(b"\x7fELF")
    assert not [*(tmp_path / "own").rglob("*.v1")]


def test_a_dry_run_only_counts(rankpin, tmp_path):
    done = rankpin("compile", "--arch", "sm_90a", "--out", tmp_path / "site", "--dry-run")
    assert " kernels for sm_90a, with NVRTC" in done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arch sm_70", "choose from sm_80"),
        ("gemm --arch sm_80 --dtype fp8", "need Hopper"),
        ("gemm --arch sm_90 --layout xx", "choose from nt"),
        ("gemm --arch sm_90 --dtype int8", "choose from bf16"),
        ("attention --arch sm_90 --dtype fp8", "no kernel for the type"),
        ("gemm --arch sm_90 --out /dev/null/site", "cannot create"),
    ],
)
def test_bad_input(rankpin, arguments, message):
    done = rankpin("compile", *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
