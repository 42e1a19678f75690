"""When a routine turns to a graph. The launches are stand-ins, so this needs no GPU."""

import collections

import pytest

from rankpin.kernels.errors import DeviceFault
from rankpin.kernels.runtime import routine
from rankpin.kernels.runtime.routine import GRAPHS, RUNS_BEFORE_GRAPH, Routine

SUCCESS = (0,)


@pytest.fixture
def events(monkeypatch):
    counts = collections.Counter()

    class Graph:
        def __init__(self, launches, stream):
            counts["built"] += 1

        def launch(self):
            counts["graph"] += 1
            return SUCCESS

    monkeypatch.setattr(routine, "Graph", Graph)
    monkeypatch.setattr(routine, "_graphs", collections.OrderedDict())
    return counts


def new_routine(events, as_graph=True):
    class Launch:
        def on(self, stream):
            return lambda: events.update(["plain"]) or SUCCESS

    return Routine(lambda _: [Launch()], 0, 0, as_graph)


def run(events, routines, rounds, as_graph=True):
    for each in [new_routine(events, as_graph) for _ in range(routines)] * rounds:
        each.run()


def test_only_a_call_that_repeats_gets_a_graph(events):
    run(events, 1000, rounds=RUNS_BEFORE_GRAPH)
    run(events, 1, rounds=100, as_graph=False)
    assert events.keys() == {"plain"}


def test_a_graph_is_built_once_and_takes_over(events):
    run(events, GRAPHS, rounds=100)
    plain = GRAPHS * RUNS_BEFORE_GRAPH
    assert events == {"built": GRAPHS, "plain": plain, "graph": GRAPHS * 100 - plain}


def test_a_busy_call_keeps_its_graph_while_others_come_and_go(events):
    busy, others = new_routine(events), 10 * GRAPHS
    for _ in range(others):
        busy.run()
        run(events, 1, rounds=RUNS_BEFORE_GRAPH + 1)
    assert events["built"] == 1 + others
    assert events["plain"] == (1 + others) * RUNS_BEFORE_GRAPH


def test_more_busy_calls_than_graphs_soon_stop_rebuilding(events):
    run(events, 3 * GRAPHS, rounds=500)
    assert events["plain"] + events["graph"] == 3 * GRAPHS * 500
    assert events["built"] <= 3 * GRAPHS * 3
    assert events["graph"] > GRAPHS * 450


@pytest.mark.parametrize("error", [DeviceFault("out of memory"), RuntimeError("not found")])
def test_without_graphs_every_call_still_runs(events, monkeypatch, error):
    def refuse(launches, stream):
        raise error

    monkeypatch.setattr(routine, "Graph", refuse)
    with pytest.warns(RuntimeWarning, match=f"one by one.*{error}"):
        run(events, 1, rounds=10)
    assert events == {"plain": 10}
