import pytest

from tests.kernels.memcheck import assert_memcheck_passes


@pytest.mark.system
@pytest.mark.needs("gpu", "compute-sanitizer")
@pytest.mark.parametrize("path", ["bf16", "fp16", "fp8", "fp32", "portable-bf16", "portable-fp64"])
def test_the_gemm_stays_within_its_arrays(path):
    names = ["test_random_shapes_and_layouts", "test_any_configuration_that_the_tuner_may_pick"]
    assert_memcheck_passes(
        [
            f"tests/kernels/matmul/test_on_gpu.py::{name}[{path}-{seed}]"
            for name in names
            for seed in range(4)
        ]
    )


@pytest.mark.system
@pytest.mark.needs("hopper", "compute-sanitizer")
def test_the_hopper_fp64_kernel_does_too():
    name = "tests/kernels/matmul/test_on_gpu.py::test_each_fp64_kernel"
    assert_memcheck_passes([f"{name}[{seed}]" for seed in (0, 4, 7)])


@pytest.mark.system
@pytest.mark.needs("gpu", "compute-sanitizer")
def test_its_graphs_do_too():
    name = "test_a_graph_gives_the_bits_of_plain_launches"
    assert_memcheck_passes([f"tests/kernels/matmul/test_graphs_on_gpu.py::{name}"])
