"""The tile scheduler of cuda/attention, run on the CPU for sequences of one length."""

from collections.abc import Iterator, Sequence

from rankpin.kernels.fused_attention.grid import TileGrid
from rankpin.kernels.runtime.replay import Piece, ScheduleReplay, Tile, check_size
from rankpin.kernels.runtime.rounding import ceil_div


def replay(configuration: object, grids: Sequence[TileGrid], workers: int) -> ScheduleReplay:
    """A matrix is a head, and a step is a block of columns. Each kernel is a column of tiles."""
    check_size(sum(grid.tiles for grid in grids))
    required: dict[Tile, range] = {}
    pieces = []
    for kernel, grid in enumerate(grids):
        steps = [_steps(grid, m_block) for m_block in range(grid.m_blocks)]
        for head in range(grid.shape.batch * grid.heads):
            required |= {(head, m_block, kernel): each for m_block, each in enumerate(steps)}
        for block, head_split, rank in _jobs(grid, workers):
            head, split = divmod(head_split, grid.splits)
            m_block = rank if grid.transposed else grid.m_blocks - 1 - rank
            share = ceil_div(len(steps[m_block]), grid.splits)
            mine = steps[m_block][split * share : (split + 1) * share]
            pieces.append(Piece(block, head, m_block, kernel, mine.start, len(mine)))
    return ScheduleReplay(str(configuration), required, pieces)


def _steps(grid: TileGrid, m_block: int) -> range:
    """The blocks that an M block's rows see; for dK and dV, once for each head of the group."""
    (left, right), diagonal = grid.band, grid.columns - grid.rows
    end_row = grid.rows - (grid.m_blocks - 1 - m_block) * grid.tile_rows
    first = max(max(end_row - grid.tile_rows, 0) + diagonal - left, 0)
    end = min(end_row + diagonal + right, grid.columns)
    if end <= first:
        return range(0)
    size, heads = grid.block_columns, grid.shape.group if grid.transposed else 1
    padding = -grid.columns % size
    return range((first + padding) // size * heads, ceil_div(end + padding, size) * heads)


def _jobs(grid: TileGrid, workers: int) -> Iterator[tuple[int, int, int]]:
    """Each tile's block, head-split and rank, as `TileScheduler::next_dense` finds them."""
    paired, section, jobs = grid.jobs(workers)
    blocks, m_blocks = min(workers, jobs), grid.m_blocks
    for job in range(jobs):
        wave, place = divmod(job, blocks)
        block = blocks - 1 - place if wave % 2 else place
        if job < paired:
            pair, rank = divmod(job, m_blocks)
            yield block, 2 * pair, rank
            yield block, 2 * pair + 1, m_blocks - 1 - rank
        else:
            level, in_section = divmod(job - paired, section)
            first = paired // m_blocks * 2 + level // m_blocks * section
            yield block, first + in_section, level % m_blocks
