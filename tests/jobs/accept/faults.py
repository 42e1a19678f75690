"""Faults for rankpin's own ranks, planted through Python's `sitecustomize`."""

import os
import textwrap

FLIP_A_BIT_ON_THE_CPU = """
import numpy as np
matmul = np.matmul
def flipping(a, b, out):
    matmul(a, b, out=out).view(np.uint32)[5, 5] ^= 1
np.matmul = flipping
"""
FLIP_A_BIT_ON_THE_GPU = """
import numpy as np
from rankpin.kernels.workloads.gpu_burn import GpuBurn
verify = GpuBurn.verify
def flipping(self, complemented):
    self._stream.synchronize()
    word = self.copies[-1, -1, -1:].view(np.uint32)
    word.set(word.get(self._stream) ^ np.uint32(1), self._stream)
    verify(self, complemented)
GpuBurn.verify = flipping
"""
SLOW_MEMORY = """
import numpy as np
add = np.add
np.add = lambda *arrays, **options: [add(*arrays, **options) for _ in range(20)][0]
"""


def planted(folder, fault, host=None):
    """The variables under which the ranks have `fault`: those on `host`, if one is named."""
    condition = f"'workload_rank' in str(sys.orig_argv) and {host!r} in (None, node)"
    code = f"import os, sys\nnode = os.environ.get('SLURMD_NODENAME')\nif {condition}:"
    (folder / "fault").mkdir()
    (folder / "fault/sitecustomize.py").write_text(code + textwrap.indent(fault, "    "))
    path = [str(folder / "fault"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, path))}
