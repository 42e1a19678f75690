"""From the words that a kernel recorded to where its time went."""

import json

import numpy as np
import pytest

from rankpin.kernels.trace import perfetto, picture
from rankpin.kernels.trace.timeline import HEADER, HEADER_WORDS, Activity, Phase, Role, Timeline

LOAD, WAIT, MULTIPLY, _, REDUCE, STORE = Activity
TRACK_WORDS = 32


def track(sm, changes, stop, role=Role.CONSUMER, hidden=0, clock=0):
    """At 2 GHz, on an SM whose clock read `clock` at the start. Times are in cycles."""
    stamps = 10**18, 10**18 + stop // 2, clock % 2**32, (clock + stop) % 2**32
    header = np.array([(*stamps, HEADER_WORDS + len(changes), sm, role, hidden)], HEADER)
    records = [((clock + cycle) * 16 + activity) % 2**32 for cycle, activity in changes]
    row = np.r_[header.view("u4"), np.array(records, "u4")]
    return np.pad(row, (0, TRACK_WORDS - len(row)))


def decode(*tracks, warpgroups=1, sms=1):
    return Timeline.decode(np.array(tracks), warpgroups, sms)


def percentages(timeline):
    return {
        phase.name: round(100 * share, 3) for phase, share in timeline.shares().items() if share
    }


TILE = [(0, MULTIPLY), (10, WAIT), (1000, MULTIPLY), (5000, WAIT), (6000, MULTIPLY), (9000, STORE)]


@pytest.mark.parametrize("clock", [0, 2**28 - 3000, 2**32 - 3000])
def test_a_tiles_time_is_told_apart_though_the_clock_wraps(clock):
    timeline = decode(track(0, TILE, 10_000, hidden=400, clock=clock))
    assert (timeline.gigahertz, timeline.nanoseconds) == (2, 5000)
    assert percentages(timeline) == {"RAMP": 10, "MULTIPLY": 74, "STALLS": 6, "EPILOGUE": 10}


def test_an_sm_that_ends_early_or_has_no_block_is_in_the_tail():
    early, late = (track(sm, [(0, MULTIPLY)], stop) for sm, stop in ((0, 2000), (2, 10_000)))
    assert percentages(decode(early, late, sms=4)) == {"MULTIPLY": 30, "TAIL": 70}


def test_an_epilogue_under_the_other_consumers_product_costs_nothing():
    producer = track(0, [(0, LOAD), (100, WAIT)], 9000, Role.PRODUCER)
    first = track(0, [(0, MULTIPLY), (5000, STORE), (7000, MULTIPLY)], 10_000)
    second = track(0, [(0, MULTIPLY), (6000, REDUCE), (8000, MULTIPLY)], 10_000)
    unused = np.zeros(TRACK_WORDS, "u4")
    timeline = decode(producer, first, second, unused, warpgroups=4)
    assert percentages(timeline) == {"MULTIPLY": 90, "EPILOGUE": 10}


def test_events_that_were_recorded_late_take_their_place_in_time():
    late = [TILE[0], TILE[2], TILE[1], *TILE[3:]]
    assert percentages(decode(track(0, late, 10_000))) == percentages(
        decode(track(0, TILE, 10_000))
    )


def test_a_producer_takes_its_start_from_its_consumer_though_it_began_first():
    producer = track(0, [(-200, LOAD), (100, WAIT)], 9000, Role.PRODUCER, clock=100)
    consumer = track(0, [(0, MULTIPLY)], 10_000, clock=100)
    for row, unread in (producer, ["start_ns", "start_clock"]), (consumer, ["stop_ns"]):
        row[:HEADER_WORDS].view(HEADER)[unread] = 0
    timeline = decode(producer, consumer, warpgroups=2)
    assert timeline.gigahertz == 2
    assert [each.edges.tolist() for each in timeline.tracks] == [[0, 150, 4600], [100, 5100]]


def test_a_full_track_is_marked():
    changes = [(10 * at, MULTIPLY) for at in range(TRACK_WORDS - HEADER_WORDS - 1)]
    tracks = decode(track(0, changes, 1000), track(1, changes[:-1], 1000), sms=2).tracks
    assert [each.is_truncated for each in tracks] == [True, False]


def test_the_trace_and_the_picture_show_every_activity():
    producer = track(7, [(0, LOAD), (100, WAIT)], 9000, Role.PRODUCER)
    timeline = decode(producer, track(7, TILE, 10_000), warpgroups=2, sms=8)
    events = json.loads(perfetto.of_timeline(timeline, "a title"))["traceEvents"]
    names = {event["args"]["name"] for event in events if event["ph"] == "M"}
    assert names == {"SM 007", "producer, warpgroup 0", "consumer, warpgroup 1"}
    spans = [(event["name"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"]
    assert (len(spans), spans[0], spans[-1]) == (8, ("load", 0, 0.05), ("store", 4.5, 0.5))
    assert picture.of_timeline(timeline, "a title").startswith(b"\x89PNG")
    assert timeline.shares()[Phase.TAIL] == 7 / 8
