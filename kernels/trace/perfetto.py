"""Traces in Chrome's JSON format, which ui.perfetto.dev opens."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from rankpin.common import formats
from rankpin.kernels.runtime.replay import ScheduleReplay
from rankpin.kernels.trace.timeline import Activity, Timeline

Event = dict[str, Any]


def of_timeline(timeline: Timeline, title: str) -> str:
    """Each SM is a process, and each of its warpgroups a thread."""
    names = [activity.name.lower() for activity in Activity]
    events, threads = [], {}
    for track in timeline.tracks:
        threads[track.sm, track.warpgroup] = (
            f"{track.role.name.lower()}, warpgroup {track.warpgroup}"
        )
        edges = track.edges.round().astype(int).tolist()
        for activity, start, stop in zip(track.activities, edges, edges[1:], strict=False):
            events.append(_span(names[activity], track.sm, track.warpgroup, start, stop))
    return _document(title, [*_names(threads), *events])


def of_replay(replay: ScheduleReplay, sms: int, title: str) -> str:
    """A microsecond stands for one step."""
    events = []
    for sm, start, piece in replay.placed(sms):
        name = f"tile {piece.row}, {piece.column}"
        span = _span(name, sm, 0, 1000 * start, 1000 * (start + piece.steps))
        events.append(span | {"args": piece._asdict()})
    threads = {(sm, 0): "tiles" for sm, _, _ in replay.placed(sms)}
    return _document(title, [*_names(threads), *events])


def _span(name: str, sm: int, thread: int, start_ns: int, stop_ns: int) -> Event:
    times = {"ts": start_ns / 1e3, "dur": (stop_ns - start_ns) / 1e3}
    return {"ph": "X", "name": name, **_ids(sm, thread), **times}


def _ids(sm: int, thread: int) -> Event:
    """Perfetto takes 0 for the idle task, and wants threads numbered across processes."""
    return {"pid": sm + 1, "tid": 1000 * (sm + 1) + thread}


def _names(threads: dict[tuple[int, int], str]) -> Iterator[Event]:
    for (sm, thread), name in sorted(threads.items()):
        for kind, label in ("process_name", f"SM {sm:03}"), ("thread_name", name):
            yield {"ph": "M", "name": kind, **_ids(sm, thread), "args": {"name": label}}


def _document(title: str, events: Iterable[Event]) -> str:
    about = formats.OUTPUT.stamp({"title": title})
    document = {"traceEvents": [*events], "displayTimeUnit": "ns", "otherData": about}
    return json.dumps(document, separators=(",", ":"))
