"""The peer: cuBLAS's own first choice of kernel for a product. Only benchmarks use it.

It is called through cuBLASLt, because CuPy's binding has no fp8 and cannot be captured in a graph.
"""

import ctypes
import functools
from ctypes import byref, c_double, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p

from rankpin.kernels.matmul.params import element_strides
from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.dtypes import BF16, FP8, FP16, FP32, FP64
from rankpin.kernels.runtime.errors import DeviceFault
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.runtime.views import View

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper

# Values from library_types.h and cublasLt.h.
_DATA_TYPES = {FP32: 0, FP64: 1, FP16: 2, BF16: 14, FP8: 28}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_TRANSPOSE_A, _TRANSPOSE_B = 3, 4
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE = 1
_HEURISTIC_WORDS = 12


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cublasLt{function}")(*arguments):
        raise DeviceFault(f"cublasLt{function} failed with status {status}")


def _create(kind: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    _call(f"{kind}Create", byref(handle), *arguments)
    return handle


def _set(kind: str, handle: c_void_p, attribute: int, value: c_int32 | c_int64) -> None:
    _call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


@functools.cache
def _context(device: int) -> tuple[c_void_p, "cupy.ndarray"]:
    return _create(""), cupy.empty(_WORKSPACE_BYTES, "uint8")


def _layout(view: View) -> tuple[c_void_p, bool]:
    """A dense view as a column-major matrix, and whether that is the view's transpose."""
    batch, rows, columns = view.shape
    batch_stride, row_stride, column_stride = element_strides(view)
    transposed = column_stride == 1 and row_stride >= columns
    stored = (columns, rows, row_stride) if transposed else (rows, columns, column_stride)
    layout = _create("MatrixLayout", _DATA_TYPES[view.dtype], *map(c_int64, stored))
    _set("MatrixLayout", layout, _BATCH_COUNT, c_int32(batch))
    _set("MatrixLayout", layout, _BATCH_STRIDE, c_int64(batch_stride))
    return layout, transposed


class Matmul:
    """For products laid out like `example`, whose result is row-major. Column-major, that is
    out.T = b @ a.T. fp8 sums keep cuBLASLt's default, full precision, as ours do."""

    def __init__(self, example: Product) -> None:
        dtype = example.a.dtype
        compute = {FP32: _COMPUTE_TF32, FP64: _COMPUTE_64F}.get(dtype, _COMPUTE_32F)
        scalar, scalar_type = (c_double, FP64) if dtype is FP64 else (c_float, FP32)
        self._one, self._zero = byref(scalar(1)), byref(scalar(0))
        self._handle, self._workspace = _context(example.a.device)
        self._operation = _create("MatmulDesc", compute, _DATA_TYPES[scalar_type])
        self._b, b_transposed = _layout(example.b)
        self._a, a_transposed = _layout(example.a)
        self._out, _ = _layout(example.out)
        _set("MatmulDesc", self._operation, _TRANSPOSE_A, c_int32(b_transposed))
        _set("MatmulDesc", self._operation, _TRANSPOSE_B, c_int32(not a_transposed))
        self._algorithm = self._first_choice()

    def _first_choice(self) -> ctypes.Array[c_uint64]:
        preference = _create("MatmulPreference")
        _set("MatmulPreference", preference, _MAX_WORKSPACE, c_int64(_WORKSPACE_BYTES))
        result, found = (c_uint64 * _HEURISTIC_WORDS)(), c_int32()
        problem = (self._handle, self._operation, self._b, self._a, self._out, self._out)
        _call("MatmulAlgoGetHeuristic", *problem, preference, 1, result, byref(found))
        if not found.value:
            raise DeviceFault("cuBLASLt has no kernel for this product")
        return result

    def __call__(self, product: Product) -> None:
        a, b, out = (c_void_p(view.pointer) for view in (product.a, product.b, product.out))
        _call(
            "Matmul",
            *(self._handle, self._operation, self._one, b, self._b, a, self._a),
            *(self._zero, out, self._out, out, self._out, self._algorithm),
            *(c_void_p(self._workspace.data.ptr), c_size_t(_WORKSPACE_BYTES)),
            c_void_p(cupy.cuda.get_current_stream().ptr),
        )
