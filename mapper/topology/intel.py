"""Intel GPUs as cards or as tiles.

Level Zero's COMPOSITE hierarchy calls a card `1` and its tiles `1.0` and `1.1`; FLAT calls the
same tiles `2` and `3`, and has no name for the card.
"""

from collections.abc import Sequence
from dataclasses import replace

from rankpin.common.grouping import grouped
from rankpin.mapper.node import Gpu


def as_tiles(gpus: Sequence[Gpu], *, flat: bool = False) -> tuple[Gpu, ...]:
    def tile(card: Gpu, part: int) -> Gpu:
        index = card.index * card.tiles + part
        selector = str(index) if flat else f"{card.selector}.{part}"
        return replace(card, index=index, selector=selector, part=part, uuid="")

    return tuple(
        each
        for gpu in gpus
        for each in ([tile(gpu, p) for p in range(gpu.tiles)] if _is_divisible(gpu) else [gpu])
    )


def as_cards(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """Tiles stay tiles where the job does not hold their whole card."""
    cards = []
    for tiles in grouped(gpus, lambda gpu: gpu.pci if _is_tile(gpu) else gpu).values():
        first = tiles[0]
        if _is_tile(first) and len(tiles) == first.tiles:
            index = first.index // first.tiles
            tiles = [replace(first, index=index, selector=str(index), part=None, uuid="")]
        cards += tiles
    return tuple(cards)


def hierarchy(gpu: Gpu) -> str:
    """The ZE_FLAT_DEVICE_HIERARCHY under which this GPU's selector means it."""
    return "FLAT" if _is_tile(gpu) and "." not in gpu.selector else "COMPOSITE"


def _is_divisible(gpu: Gpu) -> bool:
    return gpu.tiles > 1 and gpu.part is None


def _is_tile(gpu: Gpu) -> bool:
    return gpu.vendor == "intel" and gpu.part is not None
