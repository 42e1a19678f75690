import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rankpin.jobs.sweep.points import Method, Placement, Point, RunConfig, Workload
from rankpin.jobs.sweep.running.schedule import POINTS_PER_LAUNCH, allocations, launches


def grid(placements, sizes=1, ranks=1, kinds=("bandwidth",)):
    return [
        Point.of(RunConfig(1, rank + 1, None, (), Placement(name, ())), Workload(kind, (("n", n),)))
        for kind, n, rank, name in itertools.product(kinds, range(sizes), range(ranks), placements)
    ]


grids = st.builds(
    grid,
    st.sampled_from(["a", "ab", "abc"]),
    st.integers(1, 20),
    st.integers(1, 2),
    st.sampled_from([("bandwidth",), ("command", "bandwidth")]),
)


def test_placements_take_turns_to_go_first():
    specs = launches(grid("abc"), Method(repeats=3))
    assert "".join(order.config.placement.name for order in specs) == "abc" + "bca" + "cab"


def test_launches_are_short_where_placements_compete():
    def sizes(points):
        return [len(order.points) for order in launches(points, Method(repeats=1))]

    assert sizes(grid("ab", sizes=POINTS_PER_LAUNCH + 1)) == [POINTS_PER_LAUNCH] * 2 + [1, 1]
    assert sizes(grid("a", sizes=POINTS_PER_LAUNCH + 1)) == [POINTS_PER_LAUNCH + 1]


@given(grids, st.integers(1, 3))
def test_each_repeat_runs_once_and_beside_its_rivals(points, repeats):
    specs = list(launches(points, Method(repeats=repeats)))
    runs = Counter((point.id, order.repeat) for order in specs for point in order.points)
    assert runs == Counter(itertools.product((point.id for point in points), range(repeats)))
    turns = {}
    for turn, order in enumerate(specs):
        assert {point.config for point in order.points} == {order.config}
        assert len(order.points) == 1 or not any(p.workload.is_command for p in order.points)
        for point in order.points:
            turns.setdefault((point.workload, point.config.ranks, order.repeat), []).append(turn)
    assert all(rivals[-1] - rivals[0] == len(rivals) - 1 for rivals in turns.values())


@given(grids, st.integers(1, 30), st.integers(1, 12))
def test_allocations_respect_the_array_limit_and_keep_rivals_together(points, size, limit):
    lots = allocations(points, size, limit)
    assert len(lots) <= limit
    assert Counter(itertools.chain(*lots)) == Counter(points)
    cases = [{(point.workload, point.config.ranks) for point in lot} for lot in lots]
    assert sum(map(len, cases)) == len(set().union(*cases))
