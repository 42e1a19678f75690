import subprocess
import sys

import pytest

from tests.prerequisites import ROOT

# Without CuPy's pool each array is an allocation of its own, whose bounds the tool can see.
UNPOOLED = "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main())"


@pytest.mark.system
@pytest.mark.needs("gpu", "compute-sanitizer")
@pytest.mark.parametrize("path", ["bf16", "fp16", "fp8", "fp32", "portable-bf16", "portable-fp64"])
def test_the_gemm_stays_within_its_arrays(path):
    names = ["test_random_shapes_and_layouts", "test_any_configuration_that_the_tuner_may_pick"]
    tests = [
        f"tests/kernels/matmul/test_on_gpu.py::{name}[{path}-{seed}]"
        for name in names
        for seed in range(4)
    ]
    tool = ["compute-sanitizer", "--error-exitcode", "9", "--report-api-errors", "no"]
    argv = [*tool, sys.executable, "-c", UNPOOLED, "-q", *tests]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
    assert "ERROR SUMMARY: 0 errors" in done.stdout
