"""Which pairs of nodes to test next, and what their rates say of each node.

A slow node makes every pair that it is in slow, so a node's rate is that of its best pair. The
first round pairs neighbours. The second gives each node of the slower half one of the faster half.
"""

from collections.abc import Iterator, Sequence

from rankpin.common.formatting import quantity
from rankpin.jobs.accept.reasons import Reason
from rankpin.jobs.accept.results import Pair, PairResult

ALONE = "alone"
MOST_RETESTS = 64  # since they run one after another
MOST_FOR_ALL_PAIRS = 256


def best_rates(results: Sequence[PairResult]) -> dict[str, float]:
    best: dict[str, float] = {}
    for result in results:
        for host in result.pair.hosts if result.rate else ():
            best[host] = max(best.get(host, 0), result.rate or 0)
    return best


def tournament(hosts: Sequence[str]) -> Iterator[list[tuple[str, str]]]:
    """Every pair once, in n − 1 rounds, or n if that is odd, by the circle method."""
    seats: list[str | None] = [*hosts, None] if len(hosts) % 2 else [*hosts]
    for _ in range(len(seats) - 1):
        facing = ((seats[i], seats[-1 - i]) for i in range(len(seats) // 2))
        yield [(first, second) for first, second in facing if first and second]
        seats.insert(1, seats.pop())


def next_round(hosts: Sequence[str], results: Sequence[PairResult], all_pairs: bool) -> list[Pair]:
    """Pairs that can run at once. Empty when the rounds are over."""
    if all_pairs or len(hosts) <= 3:  # two rounds might never pair the two sound nodes of three
        tried = {frozenset(result.pair.hosts) for result in results}
        for number, pairs in enumerate(tournament(hosts), 1):
            if left := [Pair(str(number), pair) for pair in pairs if frozenset(pair) not in tried]:
                return left
        return []
    if len(waiting := _not_in("1", hosts, results)) > 1:
        return [Pair("1", pair) for pair in zip(waiting[::2], waiting[1::2], strict=False)]
    best = best_rates(results)
    waiting = sorted(_not_in("2", hosts, results), key=lambda host: best.get(host, 0))
    half = len(waiting) // 2
    return [Pair("2", pair) for pair in zip(waiting[:half], waiting[half:], strict=False)]


def next_retest(hosts: Sequence[str], results: Sequence[PairResult], least: float) -> Pair | None:
    """Concurrent pairs share uplinks, so whatever was slow gets a turn with the network to itself.

    A suspect node is the second of its pair, and the first is the fastest node.
    """
    alone = [result.pair.hosts for result in results if result.pair.stage == ALONE]
    best = best_rates(results)
    stalled = {host for result in results if not result.rate for host in result.pair.hosts}
    fast = [host for host in hosts if host in best and best[host] >= least]
    if not fast or len(alone) >= MOST_RETESTS:
        return None
    retested = {second for _, second in alone}
    for host in hosts:
        if host not in retested and (host in stalled or best.get(host, -1) < least):
            partners = [other for other in fast if other != host]
            if partners:
                return Pair(ALONE, (max(partners, key=lambda h: (h not in stalled, best[h])), host))
    for result in _slow_pairs_of_sound_nodes(results, least):
        if result.pair.hosts not in alone and result.pair.hosts[::-1] not in alone:
            return Pair(ALONE, result.pair.hosts)
    return None


def link_reasons(
    hosts: Sequence[str], results: Sequence[PairResult], least: float
) -> Iterator[tuple[str, Reason]]:
    """All but a slow node's, which is judged like any other figure."""
    best, unreachable = best_rates(results), _unreachable(results)
    errors = {host: each for each in results if each.error for host in each.pair.hosts}
    for host in hosts:
        if host in errors and (host not in best or host in unreachable):
            pair = " and ".join(errors[host].pair.hosts)
            yield host, Reason("untested", f"link: no result between {pair}: {errors[host].error}")
        elif host not in best:
            yield host, Reason("untested", "link: it was in no pair; the same command resumes")
    retested = {frozenset(each.pair.hosts) for each in results if each.pair.stage == ALONE}
    for result in _slow_pairs_of_sound_nodes(results, least):
        outcome = quantity(result.rate, "B/s") if result.rate else f"no result ({result.error})"
        for host, other in (result.pair.hosts, result.pair.hosts[::-1]):
            text = f"link: {outcome} with {other}, though each is fast with another node"
            if result.pair.stage == ALONE:
                yield host, Reason("fail", text)
            elif frozenset(result.pair.hosts) not in retested:
                yield host, Reason("untested", f"{text}; the pair was not retested alone")


def _not_in(stage: str, hosts: Sequence[str], results: Sequence[PairResult]) -> list[str]:
    done = {host for each in results if each.pair.stage == stage for host in each.pair.hosts}
    return [host for host in hosts if host not in done]


def _unreachable(results: Sequence[PairResult]) -> set[str]:
    """Suspects that were given a turn alone, and answered in none."""
    alone = [result for result in results if result.pair.stage == ALONE]
    return {result.pair.hosts[1] for result in alone} - best_rates(alone).keys()


def _slow_pairs_of_sound_nodes(results: Sequence[PairResult], least: float) -> list[PairResult]:
    fast = {host for host, rate in best_rates(results).items() if rate >= least}
    sound = fast - _unreachable(results)
    slow = (result for result in results if not result.rate or result.rate < least)
    return [result for result in slow if sound.issuperset(result.pair.hosts)]
