"""What is refused before any launch, and how awkward layouts are taken."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.matmul import repack
from rankpin.kernels.matmul.call import parts_of, problem_of
from rankpin.kernels.matmul.problem import Major, OperandLayout, layout_of
from rankpin.kernels.runtime.dtypes import BF16, FP8, FP16, FP32, FP64
from tests.kernels.matmul.paper import array, product, product_for

A, B, OUT = array((64, 32), BF16), array((32, 48), BF16), array((64, 48), BF16)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": array((32, 48), FP16)}, TypeError, "a is bfloat16 but b is float16"),
        ({"b": array((33, 48), BF16)}, ValueError, "inner sizes differ"),
        ({"a": A._replace(shape=(32,))}, ValueError, "two axes"),
        ({"a": array((2, 64, 32), BF16), "b": array((3, 32, 48), BF16)}, ValueError, "batch sizes"),
        ({"out": array((48, 64), BF16)}, ValueError, r"the product's is \(64, 48\)"),
        ({"out": array((64, 48), FP64)}, TypeError, "use bfloat16 or float32"),
        ({"b": B._replace(device=1)}, ValueError, "b is on GPU 1"),
        ({"a": A._replace(pointer=A.pointer + 1)}, ValueError, "not aligned"),
        ({"out": OUT._replace(pointer=A.pointer + 4094)}, ValueError, "out overlaps a"),
        ({"out": OUT._replace(strides=(0, 2))}, ValueError, "share memory"),
        ({"scale_a": array((1, 1), FP32)}, TypeError, "only for float8"),
    ],
)
def test_a_bad_call_names_its_fault(changes, error, message):
    with pytest.raises(error, match=message):
        product(**{"a": A, "b": B, "out": OUT} | changes)


def test_scales_must_match_the_rows():
    a, b = array((64, 32), FP8), array((32, 48), FP8)
    assert product(a, b, OUT, scale_a=array((64, 1), FP32)).row_scales.shape == (64,)
    with pytest.raises(ValueError, match=r"\(64,\) or \(64, 1\)"):
        product(a, b, OUT, scale_a=array((1, 64), FP32))


def test_two_column_blocks_of_one_matrix_do_not_overlap():
    left = A._replace(strides=(160, 2))
    right = OUT._replace(pointer=A.pointer + 64, strides=(160, 2))
    assert product(left, B, right).out.pointer == right.pointer


def test_a_column_major_result_is_computed_as_the_transposed_product():
    swapped = product(A, B, array((64, 48), BF16, transposed=True))
    assert (swapped.a.pointer, swapped.out.shape) == (B.pointer, (1, 48, 64))


@pytest.mark.parametrize(
    ("operand", "layout"),
    [
        (array((1, 64, 7000), BF16), OperandLayout(Major.K, 16)),
        (array((1, 64, 4099), BF16), None),
        (array((1, 64, 4099), BF16, transposed=True), OperandLayout(Major.MN, 128)),
        (array((1, 1, 1), BF16), None),
        (array((1, 1, 13), BF16), None),
        (array((1, 1, 13), BF16)._replace(strides=(0, 32, 2)), OperandLayout(Major.K, 128)),
        (array((1, 128, 128), FP8, transposed=True), None),
    ],
)
def test_what_can_be_loaded_without_a_copy(operand, layout):
    assert layout_of(operand) == layout


def test_tma_never_stores_rows_that_end_inside_a_16_byte_piece():
    """It would write the rest of the piece, which belongs to someone else."""
    padded = array((64, 64), BF16)
    for n, by_tma in [(48, True), (47, False)]:
        out = padded._replace(shape=(64, n))
        assert problem_of(product(A, array((32, n), BF16), out)).aligned_result == by_tma


sides = st.integers(1, 9) | st.integers(1, 10**7)


@given(sides, sides, st.integers(1, 9000), st.sampled_from(["bf16", "fp8"]))
def test_copies_stay_within_a_tenth_more_than_the_matrices(m, n, k, dtype):
    case = GemmCase(m, min(n, 10**9 // m), k, dtype, "tn")
    parts = list(parts_of(product_for(case)))
    assert sum(math.prod(part.out.shape) for part in parts) == case.m * case.n
    for part in parts:
        copied = sum(repack.copy_bytes(each) for each in (part.a, part.b) if not layout_of(each))
        assert copied <= 1.1 * case.bytes + (1 << 20)


def test_a_matrix_that_serves_a_whole_batch_counts_once_towards_that_bound():
    batch = 10**8
    whole = product(array((batch, 1, 5), FP16), array((5, 1), FP16), array((batch, 1, 1), FP16))
    assert all(repack.copy_bytes(part.a) <= 1.1 * 12 * batch for part in parts_of(whole))
