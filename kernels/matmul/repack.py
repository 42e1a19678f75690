"""Copying operands that cannot be loaded as they lie into aligned, K-major rows."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_uint32

from rankpin.kernels.matmul.params import element_strides
from rankpin.kernels.matmul.problem import ROW_BYTES, Major
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.compiler import Source, template
from rankpin.kernels.runtime.device import Device
from rankpin.kernels.runtime.launch import KernelLaunch, load
from rankpin.kernels.runtime.rounding import ceil_div, round_up
from rankpin.kernels.runtime.tensor_map import ALIGNMENT
from rankpin.kernels.runtime.views import View

_TILE_ROWS, _TILE_BYTES = 64, 256
_MOST_PADDING = 0.1  # of a row, for the sake of starting on a cache line


class _Copy(ctypes.Structure):
    _fields_ = (
        ("source", Address),
        ("batch_stride", c_int64),
        ("row_stride", c_int64),
        ("k_stride", c_int64),
        ("target", Address),
        ("target_row_pieces", c_int64),
        ("rows", c_int),
        ("depth", c_int),
    )


class _Params(ctypes.Structure):
    _fields_ = (("first", _Copy), ("second", _Copy), ("first_blocks", c_uint32))


def _row_bytes(operand: View) -> int:
    used = operand.shape[2] * operand.dtype.size
    whole_lines = round_up(used, ROW_BYTES)
    return whole_lines if whole_lines <= used * (1 + _MOST_PADDING) else round_up(used, ALIGNMENT)


def matrices(operand: View) -> int:
    """In memory: one that serves a whole batch counts once."""
    return operand.shape[0] if operand.strides[0] else 1


def copy_bytes(operand: View) -> int:
    return matrices(operand) * operand.shape[1] * _row_bytes(operand)


def copy_at(operand: View, pointer: int) -> View:
    row_bytes = _row_bytes(operand)
    batch_stride = operand.shape[1] * row_bytes if operand.strides[0] else 0
    return operand._replace(pointer=pointer, strides=(batch_stride, row_bytes, operand.dtype.size))


def source(element_size: int, first: Major, second: Major) -> Source:
    kernel = template("gemm::Repack", f"u{8 * element_size}", first, second)
    return Source("rankpin_repack", "gemm/repack.cuh", kernel)


def launch(pairs: Sequence[tuple[View, View]], device: Device) -> KernelLaunch:
    """For one or two operands, each with the place of its copy."""
    copies = [_copy(operand, target) for operand, target in pairs]
    blocks = [_tiles(operand) for operand, _ in pairs]
    (first, _), (last, _) = pairs[0], pairs[-1]
    kernel = load(source(first.dtype.size, _faster_index(first), _faster_index(last)), device)
    return KernelLaunch(kernel, sum(blocks), _Params(copies[0], copies[-1], blocks[0]))


def _copy(operand: View, target: View) -> _Copy:
    row_pieces = target.strides[1] // ALIGNMENT
    strides = element_strides(operand)
    return _Copy(operand.pointer, *strides, target.pointer, row_pieces, *operand.shape[1:])


def _tiles(operand: View) -> int:
    _, rows, depth = operand.shape
    deep = ceil_div(depth * operand.dtype.size, _TILE_BYTES)
    return matrices(operand) * ceil_div(rows, _TILE_ROWS) * deep


def _faster_index(operand: View) -> Major:
    _, row_stride, k_stride = map(abs, operand.strides)
    return Major.MN if operand.shape[1] > 1 and row_stride < k_stride else Major.K
