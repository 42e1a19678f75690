"""What was planned for a rank, as it travels in the rank's RANKPIN_PLAN variable."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.formats import Json
from rankpin.mapper.binding.apply import PLAN_VARIABLE
from rankpin.mapper.binding.local_rank import LocalRank
from rankpin.mapper.placement import Memory, Rank


@dataclass(frozen=True)
class Assignment:
    rank: Rank  # its `env` and `unset` hold only what was really changed
    launcher: str
    local_ranks: int
    # DIGEST:RANK, its place in the node's plan, after its places in any enclosing plans.
    lineage: Sequence[str] = ()
    options: Sequence[str] = ()  # the planner's flags

    def is_for(self, local: LocalRank) -> bool:
        """False where it was inherited from a rank of an enclosing launcher."""
        place = (self.launcher, self.rank.rank, self.local_ranks)
        return place == (local.launcher.name, local.index, local.size)

    def to_json(self) -> Json:
        place = {"launcher": self.launcher, "local_ranks": self.local_ranks}
        origin = {"lineage": list(self.lineage), "options": list(self.options)}
        return formats.RANK_PLAN.stamp(self.rank.to_json() | place | origin)

    @classmethod
    def from_json(cls, document: Json) -> Self:
        with formats.RANK_PLAN.reading(document):
            place = (Rank.from_json(document), document["launcher"], document["local_ranks"])
            return cls(*place, *(tuple(document.get(key, ())) for key in ("lineage", "options")))


def assignment(environ: Mapping[str, str]) -> Assignment | None:
    """What was planned for the process with these variables; None if rankpin did not bind it."""
    if not environ.get(PLAN_VARIABLE):
        return None
    try:
        return Assignment.from_json(json.loads(environ[PLAN_VARIABLE]))
    except (ValueError, RankpinError) as error:
        raise RankpinError(f"cannot read {PLAN_VARIABLE}, so unset it: {error}") from error


def kernel_policy(memory: Memory) -> str | None:
    """The key of mempolicy.MODES that gives `memory`, or None if it needs no policy."""
    if memory.policy == "preferred" and len(memory.nodes) > 1:
        return "preferred-many"
    return None if memory.policy in ("first-touch", "none") else memory.policy
