"""How one kernel's scores are cut into tiles: the host's side of cuda/attention/tile_scheduler.cuh.

Rows are queries and columns keys, except in the kernel for dK and dV, which is transposed.
"""

import functools
from dataclasses import dataclass

from rankpin.kernels.fused_attention.shape import UNBOUNDED, Shape, Window
from rankpin.kernels.runtime.rounding import ceil_div

_VARLEN_SECTION = 8  # heads whose tiles run together, at most


@dataclass(frozen=True)
class TileGrid:
    shape: Shape
    heads: int  # or packs of GQA heads, in one sequence
    tile_rows: int  # in tokens
    block_columns: int
    splits: int = 1
    transposed: bool = False

    @property
    def rows(self) -> int:
        return self.shape.keys if self.transposed else self.shape.queries

    @property
    def columns(self) -> int:
        return self.shape.queries if self.transposed else self.shape.keys

    @property
    def band(self) -> Window:
        left, right = self.shape.band
        return (right, left) if self.transposed else (left, right)

    @property
    def m_blocks(self) -> int:
        """In one head. For packed sequences, a bound: each may end in a short block, and so may
        the tokens before the first and after the last."""
        if self.shape.sequences is None:
            return ceil_div(self.rows, self.tile_rows)
        return min(self.rows, self.rows // self.tile_rows + self.shape.sequences + 2)

    @property
    def head_splits(self) -> int:
        return self.shape.batch * self.heads * self.splits

    @property
    def tiles(self) -> int:
        return self.head_splits * self.m_blocks

    @functools.cached_property
    def most_blocks(self) -> int:
        """That one tile sees of one head, before splitting."""
        seen = min(self.columns, sum(self.band) + min(self.tile_rows, self.rows))
        return max(1, ceil_div(seen, self.block_columns))

    @property
    def mean_blocks(self) -> float:
        """Under a mask, whose edges each add half a tile and half a block to what a row sees."""
        edges = sum(side != UNBOUNDED for side in self.band)
        overhang = edges * (min(self.tile_rows, self.rows) + self.block_columns) / 2
        return (self.shape.scores / max(self.rows, 1) + overhang) / self.block_columns

    def jobs(self, workers: int) -> tuple[int, int, int]:
        """The scheduler's `paired_jobs`, `lpt_section` and `jobs`."""
        if self.shape.packed:
            sizes = range(_VARLEN_SECTION, 0, -1)
            return 0, next(size for size in sizes if self.head_splits % size == 0), self.tiles
        left, right = self.shape.band
        queries, keys = self.shape.queries, self.shape.keys
        if right >= queries or keys >= 2 * queries or left < keys // 2:
            return 0, 1, self.tiles  # the tiles cost about the same
        # The unpaired tiles make two waves, in which long and short ones even out.
        paired = max(0, 2 * round((self.head_splits - 2 * workers / self.m_blocks) / 2))
        paired_jobs = paired // 2 * self.m_blocks
        return paired_jobs, max(1, self.head_splits - paired), self.tiles - paired_jobs
