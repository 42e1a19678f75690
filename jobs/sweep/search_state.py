"""What a search adds to its folder's list of points: how far its race has come."""

from dataclasses import dataclass

from rankpin.jobs.sweep.records import Record

MOST_ROUNDS = 10  # of the race, whose runs are repeats 0 to 9
MOST_FINAL_ROUNDS = 8

CUT_OFF = "cut off"  # starts the error of a run that was stopped for being far too slow


@dataclass(frozen=True)
class SearchState:
    """Points are named by their ids."""

    baselines: tuple[str, ...]  # the default plan, then unbound ranks
    winner: str | None = None  # of the race, once that is over
    tied: tuple[str, ...] = ()  # those that the race could not show to be slower
    final: tuple[int, ...] = ()  # the repeats that measure the winner and the baselines afresh
    tried: tuple[str, ...] = ()  # every winner so far: one may fail, or lose to a larger budget
    ended: str | None = None  # "finished" or "out-of-time"

    def final_repeats_of(self, point: str) -> tuple[int, ...]:
        return self.final if point == self.winner or point in self.baselines else ()

    @property
    def repeats(self) -> int:
        """Each winner has final repeats of its own, so that the baselines run again beside it."""
        return MOST_ROUNDS + MOST_FINAL_ROUNDS * len(self.tried)


def is_cut_off(record: Record) -> bool:
    return record.status == "timeout" and (record.error or "").startswith(CUT_OFF)
