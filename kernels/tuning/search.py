"""Searching the model's best configurations of a case for the quickest on this GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.kernels.bench.trial import Case
from rankpin.kernels.runtime.winners import TuningKey
from rankpin.kernels.tuning.timer import Timer
from rankpin.kernels.tuning.worker import Worker, WorkerError

DEFAULT_CANDIDATES = 8
_FINALISTS = 4
_SLOWEST_FLOPS = 1e11  # screening may take as long as one call at this rate, beyond the fixed time
_GRACE_SECONDS = 20.0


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
    timer: type[Timer] = Timer,
    grace_seconds: float = _GRACE_SECONDS,
) -> Search:
    """Try the model's best `limit` configurations, or with None all of them."""
    timeout = grace_seconds + case.flops / _SLOWEST_FLOPS
    with Worker(functools.partial(timer, case)) as worker:
        legal = worker.call(timer.candidates)
        tried = legal.configurations[:limit]
        worker.call(timer.compile, tried)

        relative: dict[int, float] = {}  # by place in `tried`, relative to the first to finish
        dropped: dict[int, str] = {}
        for place, configuration in enumerate(progress(tried)):
            baseline = tried[min(relative, default=place)]
            try:
                own_seconds, baseline_seconds = worker.call(
                    timer.screen, configuration, baseline, timeout=timeout
                )
                relative[place] = own_seconds / baseline_seconds
            except WorkerError as error:
                dropped[place] = str(error)

        def compare(places: Sequence[int]) -> dict[int, float]:
            finalists = [tried[place] for place in places]
            times = worker.call(timer.compare, finalists, timeout=_FINALISTS * timeout)
            return dict(zip(places, times, strict=True))

        order, final = sorted(relative, key=relative.__getitem__), dict[int, float]()
        while order and not final:
            final = _final(compare, order[:_FINALISTS], dropped)
            order = [place for place in order if place not in dropped]
    if not final:
        raise RankpinError(f"no configuration ran on {case.label}: {dropped[0]}")

    scale = min(final.values()) / relative[order[0]]
    seconds = {place: scale * relative[place] for place in order} | final
    timed = [
        Candidate(place + 1, tried[place], seconds[place])
        for place in sorted(order, key=seconds.__getitem__)
    ]
    failed = [Candidate(place + 1, tried[place], dropped=why) for place, why in dropped.items()]
    return Search(legal.key, len(legal.configurations), timed + failed)


def _final(
    compare: Callable[[Sequence[int]], dict[int, float]], places: list[int], dropped: dict[int, str]
) -> dict[int, float]:
    """A rare fault can pass the screening. Timing each finalist alone shows whose it is."""
    with contextlib.suppress(WorkerError):
        return compare(places)
    seconds: dict[int, float] = {}
    for place in places:
        try:
            seconds |= compare([place])
        except WorkerError as error:
            dropped[place] = str(error)
    return seconds
