"""The parameters of `TileScheduler` in cuda/attention/problem.cuh."""

from typing import NamedTuple

from rankpin.kernels.fused_attention.configuration import Configuration
from rankpin.kernels.fused_attention.shape import Shape
from rankpin.kernels.runtime.rounding import ceil_div


class Schedule(NamedTuple):
    splits: int
    blocks_per_split: int
    packs: int
    key_padding: int
    row_padding: int
    m_blocks: int
    paired_jobs: int
    lpt_section: int
    jobs: int

    @classmethod
    def of(cls, shape: Shape, configuration: Configuration, workers: int) -> "Schedule":
        blocks = max(1, ceil_div(shape.keys, configuration.keys))
        blocks_per_split = ceil_div(blocks, configuration.splits)
        splits = ceil_div(blocks, blocks_per_split)
        packs = ceil_div(shape.group, configuration.pack)
        head_splits = shape.batch * shape.kv_heads * splits * packs

        rows = shape.queries * configuration.pack
        m_blocks = ceil_div(rows, configuration.rows)
        padding = -shape.keys % configuration.keys, -rows % configuration.rows

        paired, lpt_section = 0, 1
        if shape.causal and shape.keys < 2 * shape.queries:
            # The unpaired tiles make two waves, in which long and short ones even out.
            paired = max(0, 2 * round((head_splits - 2 * workers / m_blocks) / 2))
            lpt_section = max(1, head_splits - paired)
        paired_jobs = paired // 2 * m_blocks
        jobs = head_splits * m_blocks - paired_jobs
        return cls(
            splits, blocks_per_split, packs, *padding, m_blocks, paired_jobs, lpt_section, jobs
        )
