"""One pass of the burn on a GPU: fill its memory with copies of a product, and check every bit."""

import ctypes
import zlib
from ctypes import c_uint32, c_uint64
from typing import Any

import numpy as np

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import listed, numbered
from rankpin.kernels import gemm
from rankpin.kernels.bench.timing import timing_stream
from rankpin.kernels.runtime.compiler import Source
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.dtypes import BF16
from rankpin.kernels.runtime.errors import WrongResult
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.memory import numpy_type
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads import exact

VERIFY = Source("rankpin_burn_verify", "burn/verify.cuh", "burn::Verify")
SM_TEST = Source("rankpin_burn_sm_test", "burn/sm_test.cuh", "burn::SmTest")
SM_UNITS = ("integer", "fp32", "fp64", "tensor core")  # as in sm_test.cuh

_SIDE = 4096
_ROTATION_ROWS = 128  # from one copy to the next, which hands each tile to another SM
_COPY_BYTES = 4 * _SIDE**2
_VECTOR_BYTES = 16
_BLOCKS_PER_SM = 8
_SM_IDS = 1024  # they need not be consecutive
_NO_MISMATCHES = (0, 2**64 - 1, 0)


class _VerifyParams(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("copies", "reference", "found")),
        *((name, c_uint32) for name in ("count", "vectors", "rotation", "complemented")),
    )


class _SmTestParams(ctypes.Structure):
    _fields_ = (("seeds", c_uint64), ("results", c_uint64))


class GpuBurn:
    """Each method that checks raises WrongResult, with what is known of the place."""

    def __init__(self, memory_share: float) -> None:
        self._device, self._stream = current_device(), timing_stream()
        a, b = exact.operands(_SIDE)
        a_bits = _as_bf16(a)
        with self._stream:
            self._a = _upload(np.concatenate([a_bits, a_bits]))  # a window of it is A, rotated
            self._b = _upload(_as_bf16(b.T)).T
            self.reference = cupy.empty((_SIDE, _SIDE), np.float32)
            gemm(self._a[:_SIDE], self._b, self.reference, self._stream)
            product = self.reference.get()
            self.seeds = cupy.asarray(np.full(_SM_IDS, 0x5EED, np.uint32))
            free, total = cupy.cuda.runtime.memGetInfo()
            if (count := int(free * memory_share) // _COPY_BYTES) < 1:
                raise RankpinError("out of memory: the GPU has no room for one copy of the product")
            self.copies = cupy.empty((count, _SIDE, _SIDE), np.float32)
        starts = (copy * _ROTATION_ROWS % _SIDE for copy in range(count))
        rotated = (self._a[start : start + _SIDE] for start in starts)
        self._products = list(zip(rotated, self.copies, strict=True))
        self.flops = 2.0 * _SIDE**3 * count
        self.coverage = self.copies.nbytes / total
        self.sms_tested: set[int] = set()
        self._sm_checksums = self.check_sms()  # first, since it can name the SM
        exact.check_product(a, b, product)
        self.checksum = f"{zlib.crc32(self._sm_checksums.tobytes(), zlib.crc32(product)):08x}"

    def run_pass(self) -> float:
        """Returns the seconds that the products took."""
        start = self._stream.record()
        self.multiply()
        stop = self._stream.record()
        if not np.array_equal(self.check_sms(), self._sm_checksums):
            raise WrongResult("most SMs no longer give the results that they gave at first")
        self.verify(complemented=False)
        self.verify(complemented=True)
        return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3

    def multiply(self) -> None:
        for a, out in self._products:
            gemm(a, self._b, out, self._stream)

    def verify(self, complemented: bool) -> None:
        kernel, vectors = load(VERIFY, self._device), _COPY_BYTES // _VECTOR_BYTES
        with self._stream:
            found = cupy.asarray(np.array(_NO_MISMATCHES, np.uint64))
        pointers = (array.data.ptr for array in (self.copies, self.reference, found))
        rotation = vectors // _SIDE * _ROTATION_ROWS
        params = _VerifyParams(*pointers, len(self.copies), vectors, rotation, complemented)
        self._run(KernelLaunch(kernel, vectors // kernel.threads, params))
        words, lowest, bits = map(int, found.get(self._stream))
        if words:
            what = "memory lost what was stored" if complemented else "a repeated product differs"
            where = f"first at byte {4 * lowest:#x} of the buffer"
            raise WrongResult(f"{what}: {exact.describe_mismatch(words, bits)}, {where}")

    def check_sms(self) -> Any:
        """Returns the checksum of each unit, on which all SMs agree."""
        blocks = _BLOCKS_PER_SM * self._device.sms
        with self._stream:
            results = cupy.zeros((blocks, 1 + len(SM_UNITS)), np.uint32)
        params = _SmTestParams(self.seeds.data.ptr, results.data.ptr)
        self._run(KernelLaunch(load(SM_TEST, self._device), blocks, params))
        table = results.get(self._stream)
        self.sms_tested.update(table[:, 0].tolist())
        return agreed_checksums(table[:, 0], table[:, 1:])

    def _run(self, launch: KernelLaunch) -> None:
        launch.enqueue(self._stream.ptr)


def agreed_checksums(sms: Any, checksums: Any) -> Any:
    """From a row for each block. Where most rows are equal, their median is that row."""
    majority = np.sort(checksums, axis=0)[len(checksums) // 2]
    differs = checksums != majority
    if differs.any():
        outvoted = numbered("SM", sms[differs.any(axis=1)].tolist())
        units = [unit for unit, wrong in zip(SM_UNITS, differs.any(axis=0), strict=True) if wrong]
        raise WrongResult(f"{outvoted} disagreed with the others in {listed(units)} arithmetic")
    return majority


def _as_bf16(values: Any) -> Any:
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def _upload(bf16_bits: Any) -> Any:
    return cupy.asarray(bf16_bits).view(numpy_type(BF16))
