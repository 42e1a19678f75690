"""The two ceilings of the current GPU's roofline, as measured here and now."""

import functools
import statistics

from rankpin.kernels.bench.gemm import GemmCase
from rankpin.kernels.bench.timing import BURST, Regime, interleave
from rankpin.kernels.bench.trial import Contender
from rankpin.kernels.runtime.errors import NoKernel
from rankpin.kernels.runtime.packages import cupy

_STREAM_BYTES = 1 << 30
_BRIEF = Regime(BURST.span_seconds, rounds=7, warm_up_rounds=1)

# Reads only: kernels that are bound by memory mostly read, which is faster than copying.
_READ = """
extern "C" __global__ void read_all(const uint4* data, unsigned* sink) {
  const uint4* mine = data + blockIdx.x * 8 * blockDim.x + threadIdx.x;
  unsigned sum = 0;
  for (int i = 0; i < 8; ++i) {
    const uint4 value = mine[i * blockDim.x];
    sum += value.x + value.y + value.z + value.w;
  }
  if (sum == 1) *sink = sum;
}
"""
_READ_THREADS, _BYTES_PER_THREAD = 256, 8 * 16


def _quickest(contenders: list[Contender]) -> float:
    return min(map(statistics.median, interleave(contenders, _BRIEF)))


@functools.cache
def memory_ceiling() -> float:
    """Bytes a second, reading a buffer far larger than L2."""
    data = cupy.random.default_rng(0).random(_STREAM_BYTES // 4, dtype="float32")
    blocks = _STREAM_BYTES // (_READ_THREADS * _BYTES_PER_THREAD)
    read = functools.partial(cupy.RawKernel(_READ, "read_all"), (blocks,), (_READ_THREADS,))
    return _STREAM_BYTES / _quickest([Contender("read", [lambda: read((data, data))])])


@functools.cache
def compute_ceiling(dtype: str) -> float:
    """FLOP/s of the quicker of our GEMM and the vendor's, on a size that fills whole waves."""
    side = 4096 if dtype == "fp64" else 8192
    case = GemmCase(side, side, side, dtype)
    trial = case.prepare()
    contenders = [peer] if (peer := trial.peer()) else []
    try:
        contenders.append(trial.ours())
    except NoKernel:
        if not contenders:
            raise
    return case.flops / _quickest(contenders)
