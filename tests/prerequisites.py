"""What a test may name in `@pytest.mark.needs(...)`, and how to tell that it is missing."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def _succeeds(*argv):
    return subprocess.run(argv, capture_output=True, check=False).returncode == 0


def _gpu_check(condition):
    # In a child, so that collecting tests never opens a CUDA context.
    return lambda: _succeeds(sys.executable, "-c", f"import cupy; assert {condition}")


def _mpi4py_is_a_wheel():
    """A wheel has a module for each MPI; a build from source has one."""
    spec = importlib.util.find_spec("mpi4py")
    return spec is not None and any(Path(spec.origin).parent.glob("MPI.mpich.*"))


_CHECKS = {
    "shared": (lambda: (SHARED / "topologies").is_dir(), "the node exports in ../shared"),
    "root": (lambda: os.geteuid() == 0, "root"),
    "linux": (lambda: sys.platform == "linux", "Linux"),
    "mpi4py-wheel": (_mpi4py_is_a_wheel, "an mpi4py that can load any MPI"),
    "gpu": (_gpu_check("cupy.cuda.runtime.getDeviceCount()"), "CuPy and a GPU"),
    "hopper": (_gpu_check("cupy.cuda.Device().compute_capability == '90'"), "a Hopper GPU"),
}


def _importable(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


@functools.cache
def missing(name):
    """What is lacking, or None. `name` is a key above, `module:NAME`, or a program on PATH."""
    if name in _CHECKS:
        check, description = _CHECKS[name]
        return None if check() else description
    if module := name.partition("module:")[2]:
        return None if _importable(module) else f"the Python module {module}"
    return None if shutil.which(name) else f"{name} on PATH"
