"""When a launch plan turns to a graph. The launches are stand-ins, so this needs no GPU."""

import collections

import pytest

from rankpin.kernels.runtime import launch_plan
from rankpin.kernels.runtime.errors import DeviceFault
from rankpin.kernels.runtime.launch_plan import GRAPHS, LaunchPlan


@pytest.fixture
def events(monkeypatch):
    counts = collections.Counter()

    class Graph:
        def __init__(self, launches, stream):
            counts["built"] += 1

        def launch(self):
            counts["graph"] += 1

    monkeypatch.setattr(launch_plan, "Graph", Graph)
    monkeypatch.setattr(launch_plan, "_graphs", collections.OrderedDict())
    return counts


def new_plan(events):
    class KernelLaunch:
        def bind(self, bases):
            pass

        def enqueue(self, stream):
            events["plain"] += 1

    return LaunchPlan([KernelLaunch()], as_graph=True)


def run(events, plans, rounds):
    for each in [new_plan(events) for _ in range(plans)] * rounds:
        each.run(0)


@pytest.mark.parametrize(("plans", "rounds"), [(1000, 1), (1, 100), (3 * GRAPHS, 200)])
def test_every_run_launches_once_and_few_graphs_are_built_or_kept(events, plans, rounds):
    run(events, plans, rounds)
    assert events["plain"] + events["graph"] == plans * rounds
    assert events["built"] <= plans * rounds / 50
    assert len(launch_plan._graphs) <= GRAPHS


def test_a_busy_call_keeps_its_graph_while_others_come_and_go(events):
    busy = new_plan(events)
    for _ in range(20):
        busy.run(0)
    for _ in range(3 * GRAPHS):
        run(events, 1, rounds=20)
        before = events["graph"], events["built"]
        busy.run(0)
        assert (events["graph"], events["built"]) == (before[0] + 1, before[1])


@pytest.mark.parametrize("error", [DeviceFault("out of memory"), RuntimeError("not found")])
def test_without_graphs_every_call_still_runs(events, monkeypatch, error):
    def refuse(launches, stream):
        raise error

    monkeypatch.setattr(launch_plan, "Graph", refuse)
    with pytest.warns(RuntimeWarning, match=f"one by one.*{error}"):
        run(events, 1, rounds=10)
    assert events == {"plain": 10}
