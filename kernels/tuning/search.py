"""Searching the model's best configurations of a case for the quickest on this GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.tuning.sandbox import Casualty, Sandbox
from rankpin.kernels.tuning.store import TuningKey
from rankpin.kernels.tuning.track import Track

DEFAULT_CANDIDATES = 8
_FINALISTS = 4
_SLOWEST_FLOPS = 1e11  # a heat may take as long as one call at this rate, beyond the fixed time
_PATIENCE_SECONDS = 20.0


@dataclass(frozen=True)
class Candidate:
    rank: int  # by the cost model, from 1
    configuration: Any
    seconds: float | None = None
    dropped: str | None = None  # why


@dataclass(frozen=True)
class Search:
    key: TuningKey
    legal: int
    candidates: list[Candidate]  # the winner first, the dropped last

    @property
    def winner(self) -> Candidate:
        return self.candidates[0]


def search(
    case: Case,
    limit: int | None = DEFAULT_CANDIDATES,
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
    *,
    track: type[Track] = Track,
    patience: float = _PATIENCE_SECONDS,
) -> Search:
    """Try the model's best `limit` configurations, or with None all of them."""
    timeout = patience + case.flops / _SLOWEST_FLOPS
    with Sandbox(functools.partial(track, case)) as sandbox:
        field = sandbox.call(track.field)
        entrants = field.configurations[:limit]
        sandbox.call(track.compile, entrants)

        pace: dict[int, float] = {}  # by place in `entrants`, relative to the first to finish
        dropped: dict[int, str] = {}
        for place, entrant in enumerate(progress(entrants)):
            pacer = entrants[min(pace, default=place)]
            try:
                own, paced = sandbox.call(track.heat, entrant, pacer, timeout=timeout)
                pace[place] = own / paced
            except Casualty as casualty:
                dropped[place] = str(casualty)

        def race(places: Sequence[int]) -> dict[int, float]:
            lineup = [entrants[place] for place in places]
            times = sandbox.call(track.final, lineup, timeout=_FINALISTS * timeout)
            return dict(zip(places, times, strict=True))

        order, final = sorted(pace, key=pace.__getitem__), dict[int, float]()
        while order and not final:
            final = _final(race, order[:_FINALISTS], dropped)
            order = [place for place in order if place not in dropped]
    if not final:
        raise RankpinError(f"no configuration ran on {case.label}: {dropped[0]}")

    scale = min(final.values()) / pace[order[0]]
    seconds = {place: scale * pace[place] for place in order} | final
    timed = [
        Candidate(place + 1, entrants[place], seconds[place])
        for place in sorted(order, key=seconds.__getitem__)
    ]
    failed = [Candidate(place + 1, entrants[place], dropped=why) for place, why in dropped.items()]
    return Search(field.key, len(field.configurations), timed + failed)


def _final(
    race: Callable[[Sequence[int]], dict[int, float]], places: list[int], dropped: dict[int, str]
) -> dict[int, float]:
    """A fault that is rare can pass a heat. Racing each finalist alone then shows whose it is."""
    with contextlib.suppress(Casualty):
        return race(places)
    seconds: dict[int, float] = {}
    for place in places:
        try:
            seconds |= race([place])
        except Casualty as casualty:
            dropped[place] = str(casualty)
    return seconds
