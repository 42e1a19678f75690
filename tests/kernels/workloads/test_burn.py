"""One flipped bit must fail the burn, wherever it is."""

import numpy as np
import pytest

from rankpin.kernels.runtime.errors import WrongResult
from rankpin.kernels.workloads import exact, gpu_burn
from rankpin.kernels.workloads.burn import CpuBurn
from tests.kernels.machine_code import clean_opcodes

NAN = 0x7FC00000


@pytest.mark.parametrize("bit", range(32))
def test_a_flipped_bit_in_the_first_product_is_found_by_exact_arithmetic(bit):
    a, b = exact.operands(64)
    c = a @ b
    exact.check_product(a, b, c)
    c.view(np.uint32)[3, 5] ^= 1 << bit
    with pytest.raises(WrongResult, match=r"in 1 row$"):
        exact.check_product(a, b, c)


def test_no_order_of_summation_can_round():
    a, b = exact.operands(4096)
    assert not ((a.view(np.uint32) | b.view(np.uint32)) & 0xFFFF).any()  # bf16 holds them
    assert np.abs(np.cumsum(a[:512] * b.T[:512], axis=1)).max() < 2**23


@pytest.mark.parametrize("bits", [1, 1 << 31, NAN])
def test_a_cpu_that_errs_once_fails(monkeypatch, bits):
    burn, matmul = CpuBurn(threads=1), np.matmul
    burn.run_pass()

    def faulty(a, b, out):
        matmul(a, b, out=out).view(np.uint32)[7, 9] ^= bits

    monkeypatch.setattr(np, "matmul", faulty)
    with pytest.raises(WrongResult, match=f"1 word wrong, in bits {bits:#010x}"):
        burn.run_pass()


def test_the_outvoted_sm_is_named_with_its_unit():
    sms, checksums = np.arange(80) % 10, np.tile(np.array([5, 6, 7, 8], np.uint32), (80, 1))
    assert gpu_burn.agreed_checksums(sms, checksums).tolist() == [5, 6, 7, 8]
    checksums[13, 3] ^= 1
    with pytest.raises(WrongResult, match=r"^SM 3 disagreed with the others in tensor core"):
        gpu_burn.agreed_checksums(sms, checksums)


@pytest.mark.needs("module:cuda.bindings")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_sm_test_keeps_the_arithmetic_that_it_names(architecture):
    assert {"IMAD", "FFMA", "DFMA", "HMMA"} <= clean_opcodes(gpu_burn.SM_TEST, architecture)
    assert {"LDG", "STG"} <= clean_opcodes(gpu_burn.VERIFY, architecture)


@pytest.fixture(scope="module")
def burn():
    return gpu_burn.GpuBurn(memory_share=0.04)


def change(array, index, function):
    """Rewrite one 32-bit word on the GPU, behind the burn's back."""
    import cupy

    cupy.cuda.Device().synchronize()
    word = array.reshape(-1).view(np.uint32)[index : index + 1]
    word.set(function(word.get()))
    cupy.cuda.Device().synchronize()


@pytest.mark.needs("gpu")
def test_a_sound_gpu_passes_on_every_sm(burn):
    assert burn.run_pass() > 0
    assert len(burn.sms_tested) == gpu_burn.current_device().sms


@pytest.mark.needs("gpu")
@pytest.mark.parametrize("complemented", [False, True])
@pytest.mark.parametrize("bit", range(32))
def test_one_flipped_bit_anywhere_in_gpu_memory_fails(burn, bit, complemented):
    index = int(np.random.default_rng(bit).integers(burn.copies.size))
    burn.multiply()
    if complemented:
        burn.verify(complemented=False)
    change(burn.copies, index, lambda word: word ^ np.uint32(1 << bit))
    message = f"1 word wrong, in bits {1 << bit:#010x}, first at byte {4 * index:#x} "
    with pytest.raises(WrongResult, match=message):
        burn.verify(complemented)


@pytest.mark.needs("gpu")
def test_one_nan_fails(burn):
    burn.multiply()
    change(burn.copies, burn.copies.size - 1, lambda word: np.full_like(word, NAN))
    with pytest.raises(WrongResult, match="1 word wrong"):
        burn.verify(complemented=False)


@pytest.mark.needs("gpu")
def test_a_bit_that_only_one_sm_sees_wrong_names_that_sm(burn):
    change(burn.seeds, 17, lambda word: word ^ np.uint32(1))
    with pytest.raises(WrongResult, match=r"^SM 17 disagreed"):
        burn.run_pass()
    change(burn.seeds, 17, lambda word: word ^ np.uint32(1))
