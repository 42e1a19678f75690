"""The ways to run an attention, as the tuner stores them."""

from dataclasses import dataclass
from typing import NamedTuple

from rankpin.kernels.fused_attention.grid import TileGrid
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.rounding import ceil_div


@dataclass(frozen=True)
class Configuration:
    """Of the forward pass: its kernel, tile, GQA packing and split-KV."""

    rows: int  # of queries in a tile
    keys: int  # in a block
    stages: int  # blocks of keys or of values in shared memory
    portable: bool = False
    pack: int = 1  # heads in a tile
    splits: int = 1  # of the keys

    def __str__(self) -> str:
        words = [f"{self.rows}x{self.keys}", f"{self.stages} stages"]
        if self.pack > 1:
            words.append(f"{self.pack} heads packed")
        if self.splits > 1:
            words.append(f"{self.splits} splits")
        return ", ".join(words)

    def grid(self, shape: Shape) -> TileGrid:
        packs = shape.kv_heads * ceil_div(shape.group, self.pack)
        return TileGrid(shape, packs, self.rows // self.pack, self.keys, self.splits)


class BackwardKernel(NamedTuple):
    transposed: bool  # for dK and dV, whose rows are keys; or else for dQ
    rows: int
    columns: int
    splits: int = 1
    fused: bool = False  # it also adds up dQ, atomically

    @property
    def gradients(self) -> int:
        return 2 if self.transposed else 1

    def grid(self, shape: Shape) -> TileGrid:
        heads = shape.kv_heads if self.transposed else shape.heads
        return TileGrid(shape, heads, self.rows, self.columns, self.splits, self.transposed)


@dataclass(frozen=True)
class BackwardConfiguration:
    """The tile and splits of the kernel for dQ, and of that for dK and dV.

    If `fused`, the second computes dQ too, and the first has no tile.
    """

    q_rows: int
    q_columns: int
    q_splits: int
    kv_rows: int
    kv_columns: int
    kv_splits: int
    portable: bool = False
    fused: bool = False

    @classmethod
    def of_fused(cls, rows: int, columns: int, splits: int = 1) -> "BackwardConfiguration":
        return cls(0, 0, 1, rows, columns, splits, fused=True)

    def __str__(self) -> str:
        def part(rows: int, columns: int, splits: int) -> str:
            return f"{rows}x{columns}" + (f" in {splits} splits" if splits > 1 else "")

        dq = part(self.q_rows, self.q_columns, self.q_splits)
        dkv = part(self.kv_rows, self.kv_columns, self.kv_splits)
        return f"fused {dkv}" if self.fused else f"dQ {dq}, dKV {dkv}"

    @property
    def kernels(self) -> tuple[BackwardKernel, ...]:
        """Those that multiply, in the order of their launch."""
        dq = BackwardKernel(False, self.q_rows, self.q_columns, self.q_splits)
        dkv = BackwardKernel(True, self.kv_rows, self.kv_columns, self.kv_splits, self.fused)
        return (dkv,) if self.fused else (dq, dkv)
