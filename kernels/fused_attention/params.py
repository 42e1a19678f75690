"""The kernels' parameters, mirrored field for field from cuda/attention."""

import ctypes
from ctypes import c_float, c_int, c_int64, c_uint32

from rankpin.kernels.fused_attention.grid import TileGrid
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.addresses import Address
from rankpin.kernels.runtime.views import View

_TABLE_HEADER_BYTES, _SLOT_BYTES = 16, 32


def _ints(names: str) -> list[tuple[str, type]]:
    return [(name, c_int) for name in names.split()]


class Tensor(ctypes.Structure):
    _fields_ = (("data", Address), ("strides", c_int64 * 3))

    @classmethod
    def of(cls, view: View | None) -> "Tensor":
        return cls(view.pointer, view.strides[:3]) if view else cls()

    @classmethod
    def in_scratch(
        cls, address: int, shape: Shape, heads: int, rows: int, row_bytes: int
    ) -> "Tensor":
        head_bytes = rows * row_bytes
        batch_bytes = row_bytes if shape.packed else heads * head_bytes
        return cls(address, (batch_bytes, head_bytes, row_bytes))


class FastDivisor(ctypes.Structure):
    _fields_ = (("value", c_uint32), ("multiplier", c_uint32), ("shift", c_uint32))

    @classmethod
    def of(cls, divisor: int) -> "FastDivisor":
        """Granlund and Montgomery's method."""
        shift = (divisor - 1).bit_length()
        return cls(divisor, (((1 << shift) - divisor) << 32) // divisor + 1, shift)


class TileSchedule(ctypes.Structure):
    _fields_ = (
        ("varlen", Address),
        *_ints("batch rows columns left right"),
        *((name, FastDivisor) for name in ("head_splits", "splits", "m_blocks", "lpt_section")),
        *_ints("paired_jobs jobs"),
    )

    @classmethod
    def of(cls, grid: TileGrid, workers: int, table: int) -> "TileSchedule":
        sizes = grid.shape.batch, grid.rows, grid.columns
        paired_jobs, lpt_section, jobs = grid.jobs(workers)
        divisors = grid.heads * grid.splits, grid.splits, grid.m_blocks, lpt_section
        return cls(table, *sizes, *grid.band, *map(FastDivisor.of, divisors), paired_jobs, jobs)


class ForwardProblem(ctypes.Structure):
    _fields_ = (
        *((name, Tensor) for name in ("q", "k", "v", "out", "lse", "partials")),
        ("schedule", TileSchedule),
        *_ints("heads group"),
        ("packs", FastDivisor),
        ("scale", c_float),
    )


class BackwardProblem(ctypes.Structure):
    _fields_ = (
        *((name, Tensor * 2) for name in ("a", "b", "gradients")),
        *((name, Tensor) for name in ("out", "lse", "statistics", "dq_sums")),
        ("schedule", TileSchedule),
        ("group", FastDivisor),
        ("scale", c_float),
        ("factors", c_float * 2),
    )


class ReduceSplits(ctypes.Structure):
    _fields_ = (
        ("partials", Tensor * 2),
        ("gradients", Tensor * 2),
        *_ints("count batch heads rows splits"),
    )


class Offsets(ctypes.Structure):
    _fields_ = (("values", Address), *_ints("sequences tokens"))


class PrepareVarlen(ctypes.Structure):
    _fields_ = (
        ("rows", Offsets),
        ("columns", Offsets),
        ("table", Address),
        *_ints("capacity tile_rows"),
    )

    @classmethod
    def of(cls, grid: TileGrid, cu_seqlens: tuple[View, View], table: int) -> "PrepareVarlen":
        rows, columns = reversed(cu_seqlens) if grid.transposed else cu_seqlens
        return cls(
            Offsets(rows.pointer, grid.shape.sequences, grid.rows),
            Offsets(columns.pointer, grid.shape.sequences, grid.columns),
            table,
            grid.m_blocks,
            grid.tile_rows,
        )


def table_bytes(grid: TileGrid) -> int:
    """Of a `VarlenTable`."""
    return _TABLE_HEADER_BYTES + grid.m_blocks * _SLOT_BYTES if grid.shape.packed else 0
