"""What a check has to say of a node."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Reason:
    kind: Literal["fail", "untested", "note"]  # a note leaves the verdict as it is
    text: str
