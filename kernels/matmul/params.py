"""The structs that several GEMM kernels take, mirrored field for field from cuda/gemm."""

import ctypes
from ctypes import c_double, c_int, c_int64

from rankpin.kernels.matmul.product import Product
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.views import View


class Scales(ctypes.Structure):
    _fields_ = (("values", Address), ("stride", c_int64))

    @classmethod
    def of(cls, view: View | None) -> "Scales":
        return cls(view.pointer, *element_strides(view)) if view else cls()


class Output(ctypes.Structure):
    _fields_ = (
        ("data", Address),
        ("matrix_stride", c_int64),
        ("row_stride", c_int64),
        ("column_stride", c_int64),
        ("alpha", c_double),
        ("beta", c_double),
        ("row_scales", Scales),
        ("column_scales", Scales),
        ("rows", c_int),
        ("columns", c_int),
        ("pairs_aligned", c_int),
    )

    @classmethod
    def of(cls, product: Product) -> "Output":
        out = product.out
        pair = 2 * out.dtype.size
        *outer, column_stride = out.strides
        paired = column_stride == out.dtype.size and not any(
            n % pair for n in (out.pointer, *outer)
        )
        return cls(
            out.pointer,
            *element_strides(out),
            product.alpha,
            product.beta,
            Scales.of(product.row_scales),
            Scales.of(product.column_scales),
            *out.shape[1:],
            paired,
        )


class TileSchedule(ctypes.Structure):
    _fields_ = (
        ("tiles_m", c_int),
        ("tiles_n", c_int),
        ("group_size", c_int),
        ("raster_along_m", c_int),
        ("splits", c_int),
        ("k_tiles", c_int),
        ("total_k_tiles", c_int),
        ("data_parallel_tiles", c_int),
        ("stream_k_tiles", c_int),
        ("k_tiles_per_cluster", c_int),
    )


def element_strides(view: View) -> list[int]:
    return [stride // view.dtype.size for stride in view.strides]
