"""Copying an operand that cannot be loaded as it lies into aligned, K-major rows."""

import ctypes
from ctypes import c_int, c_int64, c_uint64

from rankpin.kernels.matmul.params import element_strides
from rankpin.kernels.matmul.problem import ROW_BYTES, Major, ceil_div, round_up
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import Launch, load
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.views import View

_TILE_ROWS, _TILE_BYTES = 64, 256
_MOST_PADDING = 0.1  # of a row, for the sake of starting on a cache line


class _Params(ctypes.Structure):
    _fields_ = (
        ("source", c_uint64),
        ("batch_stride", c_int64),
        ("row_stride", c_int64),
        ("k_stride", c_int64),
        ("target", c_uint64),
        ("target_row_pieces", c_int64),
        ("rows", c_int),
        ("depth", c_int),
    )


def _row_bytes(operand: View) -> int:
    used = operand.shape[2] * operand.dtype.size
    whole_lines = round_up(used, ROW_BYTES)
    return whole_lines if whole_lines <= used * (1 + _MOST_PADDING) else round_up(used, ALIGNMENT)


def _matrices(operand: View) -> int:
    return operand.shape[0] if operand.strides[0] else 1


def copy_bytes(operand: View) -> int:
    return _matrices(operand) * operand.shape[1] * _row_bytes(operand)


def copy_at(operand: View, pointer: int) -> View:
    row_bytes = _row_bytes(operand)
    batch_stride = operand.shape[1] * row_bytes if operand.strides[0] else 0
    return operand._replace(pointer=pointer, strides=(batch_stride, row_bytes, operand.dtype.size))


def source(element_size: int, major: Major) -> Source:
    kernel = template("gemm::Repack", f"u{8 * element_size}", major)
    return Source("rankpin_repack", "gemm/repack.cuh", kernel)


def launch(operand: View, copy: View, device: Device, stream: int) -> Launch:
    _, rows, depth = operand.shape
    _, row_stride, k_stride = map(abs, operand.strides)
    major = Major.MN if rows > 1 and row_stride < k_stride else Major.K
    tiles = ceil_div(rows, _TILE_ROWS) * ceil_div(depth * operand.dtype.size, _TILE_BYTES)
    row_pieces = copy.strides[1] // ALIGNMENT
    strides = element_strides(operand)
    params = _Params(operand.pointer, *strides, copy.pointer, row_pieces, rows, depth)
    kernel = load(source(operand.dtype.size, major), device)
    return Launch(kernel, _matrices(operand) * tiles, stream, params)
