"""Every format that rankpin writes, each with a version of its own."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError

Json = dict[str, Any]


@dataclass(frozen=True)
class Format:
    name: str
    version: int

    def stamp(self, document: Mapping[str, Any]) -> Json:
        return {"format": self.version, **document}

    def reads(self, version: object) -> bool:
        return version in range(1, self.version + 1)

    def refusal(self, version: object) -> str:
        return (
            f"this {self.name} has format {version!r}, but this rankpin reads "
            f"format {self.version}; upgrade rankpin"
        )

    @contextlib.contextmanager
    def reading(self, document: Json) -> Iterator[None]:
        """Refuse a newer version, and report any missing or mistyped entry as bad input."""
        problem = f"not a {self.name} saved by rankpin"
        try:
            if not self.reads(document["format"]):
                raise RankpinError(self.refusal(document["format"]))
            yield
        except KeyError as error:
            raise RankpinError(f"{problem}: it has no entry {error}") from error
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise RankpinError(f"{problem}: {error}") from error


# What users keep.
NODE = Format("node", 1)
DESCRIPTION = Format("node description", 1)
PLAN = Format("plan", 1)
SWEEP_FILE = Format("sweep file", 1)
CONFIG = Format("configuration file", 1)
RANK_ORDER = Format("rank order", 1)
RESULTS = Format("results file", 1)
TUNING_ENTRY = Format("tuning entry", 1)

# What a command prints under --json, where that is none of the above.
OUTPUT = Format("command's output", 1)

# What rankpin's processes tell each other.
RANK_PLAN = Format("rank's plan", 1)
RANK_REPORT = Format("rank's report", 1)
