"""What was planned for a rank, as it travels in the rank's RANKPIN_PLAN variable."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.apply import PLAN_VARIABLE

FORMAT = 1


@dataclass(frozen=True)
class Assignment:
    launcher: str
    local_rank: int
    local_ranks: int
    cpus: tuple[int, ...]
    threads: int
    policy: str | None  # as the kernel was asked for it; None where it was left as inherited
    nodes: tuple[int, ...]
    gpus: tuple[str, ...]  # PCI addresses
    env: Mapping[str, str | None]  # the variables that were set, or unset

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        if document["format"] > FORMAT:
            raise RankpinError(
                f"the rank was bound by a newer rankpin (format {document['format']});"
                " check it with that version"
            )
        values = [document[field.name] for field in dataclasses.fields(cls)]
        return cls(*(tuple(v) if isinstance(v, list) else v for v in values))  # type: ignore[arg-type]

    def encode(self) -> str:
        return json.dumps(self.to_json(), separators=(",", ":"))


def assignment(environ: Mapping[str, str]) -> Assignment | None:
    """What was planned for the process with these variables; None if rankpin did not bind it."""
    if not environ.get(PLAN_VARIABLE):
        return None
    try:
        return Assignment.from_json(json.loads(environ[PLAN_VARIABLE]))
    except (ValueError, KeyError, TypeError) as error:
        raise RankpinError(f"{PLAN_VARIABLE} was not set by rankpin; unset it") from error
