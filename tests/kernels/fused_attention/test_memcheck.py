import pytest

from tests.kernels.memcheck import assert_memcheck_passes


@pytest.mark.system
@pytest.mark.needs("gpu", "compute-sanitizer")
@pytest.mark.parametrize("first_seed", [0, 4, 8, 12])
@pytest.mark.parametrize("path", ["hopper", "portable"])
def test_attention_stays_within_its_arrays(path, first_seed):
    test = "tests/kernels/fused_attention/test_on_gpu.py::test_random_shapes_and_layouts"
    assert_memcheck_passes(f"{test}[{seed}-{path}]" for seed in range(first_seed, first_seed + 4))
