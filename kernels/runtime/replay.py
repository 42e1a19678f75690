"""A kernel's tile schedule, as worked out on the CPU."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rankpin.common.errors import RankpinError

MAX_TILES = 500_000

Tile = tuple[int, int, int]  # its matrix, row and column


class Piece(NamedTuple):
    """A block's work on one tile: `steps` along K, or along the keys, from `first` on."""

    block: int
    matrix: int
    row: int
    column: int
    first: int
    steps: int


@dataclass(frozen=True)
class ScheduleReplay:
    configuration: str
    required: Mapping[Tile, range]  # from the problem alone: the steps that each tile needs
    pieces: Sequence[Piece]  # from the scheduler, in each block's order

    def placed(self, sms: int) -> Iterator[tuple[int, int, Piece]]:
        """Each piece's SM and starting step, if every block goes to the SM that is free first."""
        busy_until = [0] * sms
        sm_of: dict[int, int] = {}
        for piece in sorted(self.pieces, key=lambda each: each.block):
            if piece.block not in sm_of:
                sm_of[piece.block] = busy_until.index(min(busy_until))
            sm = sm_of[piece.block]
            yield sm, busy_until[sm], piece
            busy_until[sm] += piece.steps

    def faults(self) -> list[str]:
        """For each tile whose steps are not all done exactly once."""
        done: dict[Tile, list[range]] = collections.defaultdict(list)
        for piece in self.pieces:
            if piece.steps > 0:
                steps = range(piece.first, piece.first + piece.steps)
                done[piece.matrix, piece.row, piece.column].append(steps)
        faults = []
        for tile in {**self.required, **done}:
            needed = self.required.get(tile, range(0))
            parts = sorted(done.get(tile, []), key=lambda steps: steps.start)
            stops = [needed.start, *(steps.stop for steps in parts)]
            if stops != [*(steps.start for steps in parts), max(needed.start, needed.stop)]:
                given = ", ".join(f"{steps.start}-{steps.stop - 1}" for steps in parts) or "none"
                faults.append(f"tile {tile} needs {len(needed)} steps from {needed.start}: {given}")
        return faults


def check_size(tiles: int) -> None:
    if tiles > MAX_TILES:
        raise RankpinError(f"this case has {tiles:,} tiles; a replay takes at most {MAX_TILES:,}")
