"""Without a GPU: the kernels compile cleanly, to the instructions that make them fast."""

import random
from dataclasses import replace

import pytest

from rankpin.kernels.bench.gemm import LAYOUTS, SUITE, GemmCase
from rankpin.kernels.matmul import repack, split_k
from rankpin.kernels.matmul.call import CHOOSER, sources_of
from rankpin.kernels.matmul.problem import Major
from rankpin.kernels.runtime.compiler import compile_source
from rankpin.kernels.runtime.dtypes import BF16, FP32, FP64
from tests.kernels.machine_code import H100, PORTABLE_DEVICES, clean_opcodes, disassemble
from tests.kernels.matmul.paper import problem_for

pytestmark = pytest.mark.needs("module:cuda.bindings")

MATRIX_OPCODES = {"bf16": "HGMMA", "fp16": "HGMMA", "tf32": "HGMMA", "fp8": "QGMMA"}


def opcodes_of(case, device=H100, pick=lambda legal: legal[0], beta=0.0):
    problem = problem_for(case, beta)
    config = pick(CHOOSER.ranked(problem, device, case.portable))
    return clean_opcodes(sources_of(problem, config, device, case.portable)[0], device.architecture)


@pytest.mark.parametrize("dtype", MATRIX_OPCODES)
def test_a_large_product_is_warp_specialised_and_fed_by_tma(dtype):
    expected = {MATRIX_OPCODES[dtype], "UTMALDG", "UTMASTG", "USETMAXREG"}
    assert expected <= opcodes_of(GemmCase(4096, 4096, 4096, dtype))


@pytest.mark.parametrize("case", [*SUITE["regular"][:1], *SUITE["regular"][7:], *SUITE["odd"]])
def test_the_suites_other_kernels(case):
    assert {"HGMMA", "UTMALDG"} <= opcodes_of(case)


@pytest.mark.parametrize("seed", range(8))
def test_any_configuration_that_the_tuner_may_pick(seed):
    draw = random.Random(seed)
    dtype = list(MATRIX_OPCODES)[seed % 4]
    case = GemmCase(*(8 * draw.randint(20, 600) for _ in "mnk"), dtype, draw.choice(LAYOUTS))
    assert MATRIX_OPCODES[dtype] in opcodes_of(case, pick=draw.choice, beta=seed // 4)


@pytest.mark.parametrize("device", [*PORTABLE_DEVICES, H100], ids=lambda each: each.architecture)
@pytest.mark.parametrize(
    ("dtype", "layout", "opcode"), [("bf16", "nt", "HMMA"), ("fp64", "nn", "DMMA")]
)
def test_the_portable_kernel_uses_tensor_cores(device, dtype, layout, opcode):
    case = GemmCase(8192, 8192, 8192, dtype, layout, portable=True)
    assert {opcode, "LDGSTS"} <= opcodes_of(case, device)


@pytest.mark.parametrize(("shape", "layout"), [((8192,) * 3, "nt"), ((1500, 700, 900), "tn")])
def test_large_fp64_products_are_fed_by_tma(shape, layout):
    assert {"DMMA", "UTMALDG"} <= opcodes_of(GemmCase(*shape, "fp64", layout), beta=1.0)


def test_only_the_traced_build_reads_the_clock():
    problem = problem_for(GemmCase(4096, 4096, 4096))
    (source,) = sources_of(problem, CHOOSER.choose(problem, H100), H100, False)
    builds = [compile_source(replace(source, traced=each), "sm_90a") for each in (False, True)]
    assert ["SR_CLOCK" in disassemble(build.cubin) for build in builds] == [False, True]
    assert builds[1].log == ""  # a spill or a serialised wgmma would distort what it records


@pytest.mark.parametrize(
    ("source", "architecture"),
    [
        (repack.source(1, Major.MN, Major.K), "sm_90a"),
        (repack.source(2, Major.K, Major.K), "sm_80"),
        (repack.source(8, Major.K, Major.MN), "sm_120"),
        (split_k.source(FP32, BF16), "sm_89"),
        (split_k.source(FP64, FP64), "sm_100"),
    ],
)
def test_the_helper_kernels(source, architecture):
    assert {"LDG", "STG"} <= clean_opcodes(source, architecture)
