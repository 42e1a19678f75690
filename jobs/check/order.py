"""Whether ranks ran where a rank order put them."""

from collections.abc import Iterator, Sequence

from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.binding.verify import RankFinding
from rankpin.mapper.ordering.rank_order import RankOrder

_FIX = "drop any launcher argument or variable that distributes ranks"


def misplaced(order: RankOrder, ranks: Sequence[Observation]) -> Iterator[RankFinding]:
    first_on: dict[int, Observation] = {}
    for seen in ranks:
        node, local = order.places[seen.rank]
        first = first_on.setdefault(node, seen)
        if seen.host != first.host:
            message = f"should share a node with rank {first.rank}, which is on {first.host}"
            yield RankFinding("order", seen.host, seen.rank, message, _FIX)
        elif seen.local_rank != local:
            message = f"is local rank {seen.local_rank}, but the order has {local}"
            yield RankFinding("order", seen.host, seen.rank, message)
