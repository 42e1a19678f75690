"""Without a GPU: the kernels compile cleanly, to the instructions that make them fast."""

import dataclasses
import itertools

import pytest

from rankpin.kernels.fused_attention.arguments import DIMS
from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.hopper import TILINGS as HOPPER
from rankpin.kernels.fused_attention.portable import TILINGS as PORTABLE
from rankpin.kernels.runtime.dtypes import BF16, FP16
from tests.kernels.machine_code import H100, PORTABLE_DEVICES, clean_opcodes

pytestmark = pytest.mark.needs("module:cuda.bindings")


def every(tilings):
    return [(dim, tiling) for dim in DIMS for tiling in tilings[dim]]


def source_of(dim, tiling):
    """Tiles of few rows as decode has them, the others plain."""
    if tiling.rows == min(each.rows for each in (PORTABLE if tiling.portable else HOPPER)[dim]):
        return dataclasses.replace(tiling, pack=4, splits=16).sources(FP16, dim)[0]
    return tiling.sources(BF16, dim)[0]


@pytest.mark.parametrize(("dim", "tiling"), every(HOPPER))
def test_the_hopper_kernel_is_warp_specialised_and_fed_by_tma(dim, tiling):
    opcodes = clean_opcodes(source_of(dim, tiling), H100.architecture)
    assert {"HGMMA", "UTMALDG"} <= opcodes
    assert ("USETMAXREG" in opcodes) == (tiling.rows > 64)


def test_a_negative_scale_does_not_serialise_wgmma():
    source, *_ = Configuration(128, 128, 4).sources(FP16, 128, negative_scale=True)
    assert "HGMMA" in clean_opcodes(source, H100.architecture)


@pytest.mark.parametrize(
    ("dim", "tiling", "architecture"),
    [
        (*kernel, device.architecture)
        for kernel, device in zip(every(PORTABLE), itertools.cycle([H100, *PORTABLE_DEVICES]))
    ],
)
def test_the_portable_kernel_uses_tensor_cores(dim, tiling, architecture):
    assert {"HMMA", "LDGSTS", "LDSM"} <= clean_opcodes(source_of(dim, tiling), architecture)


@pytest.mark.parametrize(("dim", "tiling"), every(PORTABLE))
def test_the_portable_kernel_fits_every_gpus_shared_memory(dim, tiling):
    shared_bytes = (tiling.rows + tiling.stages * tiling.keys) * dim * BF16.size
    assert shared_bytes <= min(device.shared_bytes for device in PORTABLE_DEVICES)


@pytest.mark.parametrize(("splits", "architecture"), [(2, "sm_80"), (16, "sm_90a")])
def test_the_combine_kernel(splits, architecture):
    configuration = dataclasses.replace(next(iter(PORTABLE[128])), splits=splits)
    assert {"LDG", "STG"} <= clean_opcodes(configuration.sources(BF16, 128)[1], architecture)
