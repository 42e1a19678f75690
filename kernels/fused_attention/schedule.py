"""The numbers from which `Schedule` in cuda/attention/problem.cuh deals tiles to workers."""

from typing import NamedTuple

from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.rounding import ceil_div


class Schedule(NamedTuple):
    splits: int
    blocks_per_split: int
    packs: int
    spare_keys: int
    spare_rows: int
    row_tiles: int
    pairs: int
    section: int
    jobs: int

    @classmethod
    def of(cls, shape: Shape, configuration: Configuration, workers: int) -> "Schedule":
        blocks = max(1, ceil_div(shape.keys, configuration.keys))
        blocks_per_split = ceil_div(blocks, configuration.splits)
        splits = ceil_div(blocks, blocks_per_split)
        packs = ceil_div(shape.group, configuration.pack)
        columns = shape.batch * shape.kv_heads * splits * packs

        rows = shape.queries * configuration.pack
        row_tiles = ceil_div(rows, configuration.rows)
        spares = -shape.keys % configuration.keys, -rows % configuration.rows

        paired, section = 0, 1
        if shape.causal and shape.keys < 2 * shape.queries:
            # The unpaired tiles make two rounds, in which long and short ones even out.
            paired = max(0, 2 * round((columns - 2 * workers / row_tiles) / 2))
            section = max(1, columns - paired)
        pairs = paired // 2 * row_tiles
        jobs = columns * row_tiles - pairs
        return cls(splits, blocks_per_split, packs, *spares, row_tiles, pairs, section, jobs)
