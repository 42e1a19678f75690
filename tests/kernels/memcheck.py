"""Running GPU tests under compute-sanitizer."""

import subprocess
import sys

from tests.prerequisites import ROOT

# Without CuPy's pool and our workspaces, each array is an allocation of its own, whose bounds the
# tool can see.
UNPOOLED = """
import sys, cupy, pytest
from rankpin.kernels.runtime import memory
cupy.cuda.set_allocator(None)
memory.WORKSPACE_BYTES = 0
sys.exit(pytest.main())
"""


def assert_memcheck_passes(tests):
    tool = ["compute-sanitizer", "--error-exitcode", "9", "--report-api-errors", "no"]
    argv = [*tool, sys.executable, "-c", UNPOOLED, "-q", *tests]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:3000] + done.stdout[-1000:]
    assert "ERROR SUMMARY: 0 errors" in done.stdout
