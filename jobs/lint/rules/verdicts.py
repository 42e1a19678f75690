"""What a rule can say about a place in the script."""

from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.common.formatting import numbered
from rankpin.jobs.lint.bash.sources import Edit

RULES = (
    "far-gpu",
    "far-memory",
    "overlap",
    "unusable-cpus",
    "split-rank",
    "shared-node",
    "small-step",
    "cpus-per-task",
    "threads",
    "gpu-isolation",
    "gpu-choice",
    "late-directive",
    "one-cpu",
    "no-launcher",
    "idle-nodes",
    "idle-gpus",
    "idle-cores",
)

Faults = dict[int, str]  # what is wrong with each local rank


@dataclass(frozen=True)
class Advice:
    """What may be intended, or is wrong only at some sites."""

    rule: str
    position: int
    message: str
    edits: Sequence[Edit] = ()


@dataclass(frozen=True)
class Mistake:
    rule: str
    position: int
    message: str
    edits: Sequence[Edit] = ()

    def unless(self, condition: str) -> Advice:
        return Advice(self.rule, self.position, f"{self.message} (unless {condition})", self.edits)


@dataclass(frozen=True)
class Assumption:
    position: int
    message: str


@dataclass(frozen=True)
class Unevaluated:
    position: int
    message: str


Verdict = Mistake | Advice | Assumption | Unevaluated


def summary(faults: Faults) -> str:
    first, *others = faults
    likewise = f" (likewise {numbered('rank', others)})" if others else ""
    return f"local rank {first} {faults[first]}{likewise}"
