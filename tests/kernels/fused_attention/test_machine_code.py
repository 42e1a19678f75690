"""Without a GPU: the kernels compile cleanly, to the instructions that make them fast."""

import dataclasses
import itertools

import pytest

from rankpin.kernels.fused_attention import plans, portable
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Problem, Shape
from rankpin.kernels.runtime.dtypes import BF16, FP16
from tests.kernels.fused_attention.arrays import BACKWARD_TILINGS, FORWARD_TILINGS, USUAL_DIMS
from tests.kernels.machine_code import H100, PORTABLE_DEVICES, clean_opcodes

pytestmark = pytest.mark.needs("module:cuda.bindings")

TILINGS = FORWARD_TILINGS + BACKWARD_TILINGS
PORTABLE = [(dim, tiling) for dim, tiling in TILINGS if tiling.portable]


def opcodes_of(dim, tiling, device=H100, dtype=BF16, negative_scale=False, **options):
    """For each of the configuration's kernels."""
    backward = not isinstance(tiling, Configuration)
    problem = Problem(Shape(1, 4, 1, 99, 99, dim, **options), dtype, backward, negative_scale)
    backend = plans.chooser_of(problem).backend(problem, device, tiling.portable)
    sources = backend.sources(tiling, problem, device)
    return [clean_opcodes(source, device.architecture) for source in sources]


def case(dim, tiling, *others):
    """The backward kernels are left out of the quick tests."""
    marks = () if isinstance(tiling, Configuration) else pytest.mark.system
    return pytest.param(dim, tiling, *others, marks=marks)


@pytest.mark.parametrize(
    ("dim", "tiling"), [case(*each) for each in TILINGS if each not in PORTABLE]
)
def test_the_hopper_kernels_are_warp_specialised_and_fed_by_tma(dim, tiling):
    kernels = opcodes_of(dim, tiling)
    if fused := getattr(tiling, "fused", False):
        *kernels, clear, convert = kernels
        assert {"LDG", "STG"} <= clear & convert
    for opcodes in kernels:
        assert {"HGMMA", "UTMALDG"} <= opcodes
        assert ("REDG" in opcodes) == fused
        assert ("USETMAXREG" in opcodes) == (getattr(tiling, "rows", 128) > 64)


@pytest.mark.parametrize(
    ("dim", "tiling", "device"),
    [
        case(*kernel, device)
        for kernel, device in zip(PORTABLE, itertools.cycle([H100, *PORTABLE_DEVICES]))
    ],
)
def test_the_portable_kernels_use_tensor_cores(dim, tiling, device):
    for opcodes in opcodes_of(dim, tiling, device):
        assert {"HMMA", "LDGSTS", "LDSM"} <= opcodes


def test_a_negative_scale_does_not_serialise_wgmma():
    (opcodes,) = opcodes_of(128, Configuration(128, 128, 4), dtype=FP16, negative_scale=True)
    assert "HGMMA" in opcodes


@pytest.mark.parametrize(
    "tiling", [Configuration(64, 128, 4, pack=4, splits=16), Configuration(16, 64, 4, True, 4, 2)]
)
def test_decode_with_its_combine_kernel(tiling):
    main, combine = opcodes_of(72, tiling, dtype=FP16)
    assert main & {"HGMMA", "HMMA"}
    assert {"LDG", "STG"} <= combine


@pytest.mark.parametrize("backward", [False, True])
def test_packed_sequences_are_claimed_from_a_counter(backward):
    shape = Shape(1, 16, 16, 16384, 16384, 128, True, (1024, 0), sequences=4)
    tiling = plans.choose(Problem(shape, BF16, backward), H100)
    if backward:
        tiling = dataclasses.replace(tiling, kv_splits=2)
    main, *_ = opcodes_of(128, tiling, window=shape.window, sequences=4)
    assert {"HGMMA", "ATOMG"} <= main


@pytest.mark.parametrize("dim", USUAL_DIMS)
def test_the_portable_kernels_fit_every_gpus_shared_memory(dim):
    device = min(PORTABLE_DEVICES, key=lambda device: device.shared_bytes)
    for tiling in portable.Forward.TILINGS[dim]:
        assert (tiling.rows + tiling.stages * tiling.keys) * dim * BF16.size <= device.shared_bytes
    problem = Problem(Shape(1, 4, 1, 99, 99, dim), BF16, backward=True)
    needs = [
        portable.shared_bytes(kernel, dim)
        for configuration in plans.BACKWARD.ranked(problem, device)
        for kernel in configuration.kernels
    ]
    assert max(needs) <= device.shared_bytes
