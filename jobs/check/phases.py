"""Choosing the one sample that stands for a rank's whole run."""

from dataclasses import dataclass

from rankpin.jobs.check.run_queue import overloads
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import differences

_LASTING = 0.2  # a fault counts if it holds for this share of the time
_START_UP_SECONDS = 10.0


@dataclass
class _Phase:
    fullest: Observation
    overloaded: bool
    seconds: float = 0.0
    samples: int = 0
    end: float = 0.0  # the time of its last sample, from the first of all

    @property
    def faulty(self) -> bool:
        """One sample may catch a passing mask, but an overload is already an average."""
        return self.overloaded or (self.samples > 1 and bool(differences(self.fullest)))


class Phases:
    """Samples, grouped by their program and by whether it had left its CPUs or overloaded them.

    A script's set-up then does not stand for its application, nor a good start for a bad middle.
    """

    def __init__(self) -> None:
        self._phases: dict[tuple[str, bool, bool], _Phase] = {}
        self._elapsed = 0.0

    def add(self, seen: Observation, seconds: float) -> None:
        """`seconds` have passed since the previous sample."""
        astray = seen.planned is not None and not set(seen.cpus) <= set(seen.planned.rank.cpus)
        overloaded = any(overloads(seen.threads))
        phase = self._phases.setdefault(
            (seen.command, astray, overloaded), _Phase(seen, overloaded)
        )
        self._elapsed += seconds
        phase.end = self._elapsed
        phase.seconds += seconds
        phase.samples += 1
        if _is_as_full(seen, phase.fullest):
            phase.fullest = seen

    def representative(self) -> Observation | None:
        """The fullest sample of the longest phase; a lasting fault goes before all others."""
        everything = list(self._phases.values())
        phases = [p for p in everything if not any(_is_start_up(p, later) for later in everything)]
        least = _LASTING * sum(phase.seconds for phase in phases)
        faulty = [p for p in phases if p.seconds >= least and p.faulty]
        longest = max(faulty or phases, key=lambda phase: phase.seconds, default=None)
        return longest.fullest if longest else None


def _is_start_up(phase: _Phase, later: _Phase) -> bool:
    """A library may borrow a CPU as it starts, as CUDA's driver does for seconds under MPS."""
    early, grown = phase.fullest, later.fullest
    return (
        phase.end < min(later.end, _START_UP_SECONDS)
        and not phase.overloaded
        and early.command == grown.command
        and len(early.threads) < len(grown.threads)
    )


def _is_as_full(later: Observation, earlier: Observation) -> bool:
    """A later sample wins, unless it shows the program winding down."""

    def fullness(seen: Observation) -> tuple[int, ...]:
        contexts = sum(use.has_context for use in seen.gpu_use)
        working = sum(bool(use.utilization) for use in seen.gpu_use if use.has_context)
        return contexts, working, len(seen.threads), round(sum(t.runnable for t in seen.threads))

    grown = sum(later.pages_kib) > 1.1 * sum(earlier.pages_kib)
    return grown or fullness(later) >= fullness(earlier)
