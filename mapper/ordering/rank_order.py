"""A rank order: which world ranks each node runs, and as which of its local ranks."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text
from rankpin.common.formats import Json
from rankpin.common.grouping import flat

_MAX_BYTES = 32 << 20


@dataclass(frozen=True)
class RankOrder:
    nodes: tuple[tuple[int, ...], ...]  # for each node its world ranks, by local rank

    @property
    def ranks(self) -> int:
        return sum(map(len, self.nodes))

    @property
    def is_block(self) -> bool:
        """Whether it is the order that launchers use by themselves."""
        return flat(self.nodes) == list(range(self.ranks))

    @functools.cached_property
    def places(self) -> list[tuple[int, int]]:
        """Each world rank's node and local rank."""
        found = {
            rank: (node, local)
            for node, ranks in enumerate(self.nodes)
            for local, rank in enumerate(ranks)
        }
        return [found[rank] for rank in range(len(found))]

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.nodes).encode()).hexdigest()[:16]

    def for_cray(self) -> str:
        """The text of the file MPICH_RANK_ORDER."""
        lines = [",".join(map(str, ranks)) for ranks in self.nodes]
        return "\n".join(
            ["# Read under MPICH_RANK_REORDER_METHOD=3. A line is a node.", *lines, ""]
        )

    def to_json(self) -> Json:
        return formats.RANK_ORDER.stamp({"nodes": list(map(list, self.nodes))})

    @classmethod
    def from_json(cls, document: Json) -> Self:
        with formats.RANK_ORDER.reading(document):
            order = cls(tuple(map(tuple, document["nodes"])))
            ranks = flat(order.nodes)
            if not order.nodes or not all(order.nodes) or {*map(type, ranks)} != {int}:
                raise ValueError("`nodes` must be a list of whole numbers for each node")
            if absent := set(range(len(ranks))).difference(ranks):
                raise ValueError(f"it lists {len(ranks)} ranks, but not rank {min(absent)}")
        return order

    @classmethod
    def load(cls, path: Path) -> Self:
        text = read_text(path, _MAX_BYTES)
        try:
            return cls.from_json(json.loads(text))
        except (ValueError, RecursionError) as error:
            problem = f"not JSON ({error}); write it with rankpin order --json"
            raise RankpinError(f"{path}: {problem}") from error
        except RankpinError as error:
            raise RankpinError(f"{path}: {error}") from error
