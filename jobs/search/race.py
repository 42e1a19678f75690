"""Racing: which candidate runs next, given what the earlier runs measured.

Every survivor runs once in a round. After it, those that trail the leader by more than the noise
are dropped, and so are the slowest of the rest if they would take over half of the runs left. The
winner's own runs flatter it, so it is then measured afresh, in turns with the baselines.

The same measurements give the same decisions, so a search resumes by replaying its records.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rankpin.jobs.report.statistics import ERROR_RATE, moments, t_bound
from rankpin.jobs.sweep.search_state import MOST_FINAL_ROUNDS, MOST_ROUNDS, SearchState

LEAST_FINAL_ROUNDS = 5

_RUNS_PER_CANDIDATE = 2.5  # half of a five-repeat sweep
_SMALL_FIELD = 20  # with fewer candidates, the final rounds alone would take most of those runs
_FINALISTS = 3  # the winner and two baselines
_FIRST_MARGIN = 0.22  # two standard errors at 8% noise, until a second round shows the real noise
_LEAST_NOISE = 0.002
_CUTOFF_SLACK_SECONDS = 2.0  # short runs vary by more than any factor


class Timing(NamedTuple):
    score: float | None  # the logarithm of a run's speed; None if it failed or was cut off
    seconds: float


class OutOfTimeError(Exception):
    """The budget has no room for the next run, or ended during it."""


# Runs a candidate's repeat, given the seconds to its cut-off and those left of the budget.
Measure = Callable[[str, int, float, float], Timing]


@dataclass(frozen=True)
class Limits:
    budget: float = math.inf  # seconds, for all runs together
    cutoff: float = 3  # times the leader's run time


def most_runs(candidates: int) -> int:
    """Of a whole search, with its final rounds."""
    if candidates >= _SMALL_FIELD:
        return int(_RUNS_PER_CANDIDATE * candidates)
    final = min(candidates, _FINALISTS) * LEAST_FINAL_ROUNDS
    return min(final + 4 * candidates, most_runs(_SMALL_FIELD))


class Race:
    """Candidates are the ids of points. `state` is that of an earlier try, or a new one."""

    def __init__(
        self, candidates: Sequence[str], state: SearchState, measure: Measure, limits: Limits
    ) -> None:
        self._state, self._measure, self._limits = state, measure, limits
        self._baselines = list(state.baselines)
        others = [each for each in candidates if each not in self._baselines]
        # Shuffled, so that neither drift nor a short budget favours one kind of candidate.
        random.Random(0).shuffle(others)
        self._field = [*self._baselines, *others]
        self._scores: dict[str, list[float]] = {}  # by round, of those that have not failed
        self._seconds: dict[str, float] = {}  # of each one's latest run
        self._runs_left = most_runs(len(self._field))
        self._time_left = limits.budget

    def run(self, publish: Callable[[SearchState], None]) -> None:
        """Hand `publish` the state whenever it changes."""
        state = replace(self._state, winner=None, tied=(), final=(), ended=None)
        ended = "finished"
        try:
            self._race()
        except OutOfTimeError:
            ended = "out-of-time"
        # Those dropped earlier come last, whatever their luck in the few runs that they had.
        for winner in dict.fromkeys(self._by_speed(self._field) + self._by_speed(self._scores)):
            if winner not in self._scores:
                continue  # a baseline that failed in an earlier winner's final rounds
            state = self._with_winner(state, winner)
            publish(state)
            try:
                self._confirm(winner, state.final)
            except OutOfTimeError:
                ended = "out-of-time"
            if len(state.final) < LEAST_FINAL_ROUNDS:
                ended = "out-of-time"
            if winner in self._scores:
                break
        publish(replace(state, ended=ended))

    def _race(self) -> None:
        reserved = min(len(self._field), _FINALISTS) * LEAST_FINAL_ROUNDS
        for repeat in range(MOST_ROUNDS):
            for candidate in reversed(self._field) if repeat % 2 else self._field:
                self._run_in_race(candidate, repeat)
            room = self._runs_left - reserved
            ranked = self._by_speed(self._field)
            self._field = (
                self._within_noise(ranked, ranked[0])[: max(2, room // 2)] if ranked else []
            )
            if len(self._field) < 2 or room < 2:
                return

    def _run_in_race(self, candidate: str, repeat: int) -> None:
        cutoff = math.inf
        running = (each for each in self._field if each in self._scores)
        if leader := max(running, key=self._mean, default=None):
            # The final rounds are provided for, with up to half of the budget.
            final = min(LEAST_FINAL_ROUNDS * self._final_seconds(leader), self._limits.budget / 2)
            if self._time_left - self._seconds.get(candidate, self._seconds[leader]) < final:
                raise OutOfTimeError
            if candidate not in self._baselines:  # a gain needs their figures, however poor
                cutoff = self._limits.cutoff * self._seconds[leader] + _CUTOFF_SLACK_SECONDS
        if (score := self._run(candidate, repeat, cutoff)) is not None:
            self._scores.setdefault(candidate, []).append(score)

    def _run(self, candidate: str, repeat: int, cutoff: float) -> float | None:
        score, seconds = self._measure(candidate, repeat, cutoff, self._time_left)
        self._runs_left -= 1
        self._time_left -= seconds
        self._seconds[candidate] = seconds
        if score is None:
            self._scores.pop(candidate, None)
        return score

    def _with_winner(self, state: SearchState, winner: str) -> SearchState:
        """The final rounds are fixed before the first: stopping at a good moment would flatter."""
        rounds = self._runs_left // len(self._finalists(winner))
        rounds = min(max(rounds, LEAST_FINAL_ROUNDS), MOST_FINAL_ROUNDS)
        if rounds * self._final_seconds(winner) > self._time_left:
            rounds = int(self._time_left / self._final_seconds(winner))
        tried = tuple(dict.fromkeys([*state.tried, winner]))
        first = MOST_ROUNDS + MOST_FINAL_ROUNDS * tried.index(winner)
        tied = [each for each in self._within_noise(self._scores, winner) if each != winner]
        final = tuple(range(first, first + rounds))
        return replace(state, winner=winner, tried=tried, tied=tuple(tied), final=final)

    def _confirm(self, winner: str, repeats: Sequence[int]) -> None:
        for repeat in repeats:
            finalists = self._finalists(winner)
            first = repeat % len(finalists)
            for candidate in finalists[first:] + finalists[:first]:
                if self._run(candidate, repeat, math.inf) is None and candidate == winner:
                    return

    def _finalists(self, winner: str) -> list[str]:
        return [each for each in dict.fromkeys([winner, *self._baselines]) if each in self._scores]

    def _final_seconds(self, winner: str) -> float:
        return sum(self._seconds[each] for each in self._finalists(winner))

    def _mean(self, candidate: str) -> float:
        return sum(self._scores[candidate]) / len(self._scores[candidate])

    def _by_speed(self, candidates: Iterable[str]) -> list[str]:
        return sorted(filter(self._scores.__contains__, candidates), key=self._mean, reverse=True)

    def _within_noise(self, candidates: Iterable[str], leader: str) -> list[str]:
        """Each is compared with the leader over the rounds that both ran, which cancels drift."""
        margin = self._margin()
        kept = []
        for candidate in candidates:
            pairs = zip(self._scores[leader], self._scores[candidate], strict=False)
            gaps = [ahead - behind for ahead, behind in pairs]
            if sum(gaps) / len(gaps) <= margin / math.sqrt(len(gaps)):
                kept.append(candidate)
        return kept

    def _margin(self) -> float:
        """The gap between two single runs that noise can explain, pooled over all candidates."""
        freedom = sum(len(scores) - 1 for scores in self._scores.values())
        if not freedom:
            return _FIRST_MARGIN
        squares = sum(moments(scores)[1] for scores in self._scores.values())
        noise = max(math.sqrt(squares / freedom), _LEAST_NOISE)
        return t_bound(ERROR_RATE, freedom) * noise * math.sqrt(2)
