"""What `rankpin sweep` shows: live progress, a status view and a dry run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

from rich import progress as bars

from rankpin.cli import report
from rankpin.cli.output import console, print_json, print_table, warn
from rankpin.common import formats
from rankpin.common.formatting import byte_size, counted, printable, quantity
from rankpin.jobs.report.tables import Table
from rankpin.jobs.sweep.folder import Sweep
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.running import lease
from rankpin.jobs.sweep.running.submission import Submission, queued
from rankpin.jobs.sweep.running.tracker import RunTracker

_MOST_ROWS = 200
_SHOWN_BY_VALUE = ("kind", "device", "dtype", "shape", "direction", "mode", "command")
_NOT_SHOWN = ("pattern", "unit", "better")


class Progress:
    """A bar at a terminal. Anywhere else, such as a job's output, a line for each step too."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bar = bars.Progress(
            bars.BarColumn(30),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=2,  # ranks may be timing on this very core
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", visible=False)
        self._said = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.update(self._task, description="")
        if self._bar.live.is_started:
            self._bar.stop()

    def note(self, message: str) -> None:
        self._console.print(f"rankpin: {printable(message)}", soft_wrap=True)

    def running(self, tracker: RunTracker, what: str) -> None:
        self._bar.update(
            self._task, total=tracker.total, completed=tracker.done, description=what, visible=True
        )
        self._bar.start()

    def waiting(self, tracker: RunTracker, what: str) -> None:
        self.running(tracker, what)
        if what and not self._console.is_terminal:
            self._say(tracker, what)

    def recorded(self, tracker: RunTracker, record: Record) -> None:
        self._bar.update(self._task, completed=tracker.done)
        point = f"{_workload(record.point)}, {_config(record.point)}"
        if record.metric is None:
            self._say(tracker, f"{point}: {record.status}: {record.error}")
        elif not self._console.is_terminal:
            self._say(tracker, f"{point}: {quantity(record.figure, record.metric.unit)}")

    def _say(self, tracker: RunTracker, text: str) -> None:
        if (line := f"[{tracker.done}/{tracker.total}] {printable(text)}") != self._said:
            self._console.print(line, soft_wrap=True)
        self._said = line


def show_status(sweep: Sweep, as_json: bool) -> None:
    counts = Counter[str](result.status for result in sweep.results)
    holder = lease.holder(sweep.folder.path / "locks")
    jobs = [
        {"job": task.label, "nodes": task.nodes, "state": status.state, "reason": status.reason}
        for task in queued(sweep.folder)
        if (status := task.status)
    ]
    failures = [
        {"id": failure.point.id, "status": failure.status, "error": failure.error, "log": log}
        for result in sweep.results
        if (failure := result.failure) and (log := f"{sweep.folder.path}/{failure.log}")
    ]
    if as_json:
        summary = {"name": sweep.name, "counts": counts, "running_in": holder}
        return print_json(formats.OUTPUT.stamp(summary | {"jobs": jobs, "failures": failures}))
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    print(f"{printable(sweep.name)}: {counted(len(sweep.results), 'point')}: {tally}.")
    if holder:
        print(f"Running in {holder}.")
    _print_entries(jobs)
    _print_entries(failures)
    return None


def _print_entries(entries: Sequence[Mapping[str, object]]) -> None:
    rows = [[printable(str(value)) for value in entry.values()] for entry in entries]
    if rows:
        report.show_table(Table(list(entries[0]), rows).first(_MOST_ROWS))


def show_cancelled(holder: str | None, jobs: Sequence[str]) -> None:
    stopped = [*filter(None, [holder]), *(f"job {job}" for job in jobs)]
    warn(f"stopped {', '.join(stopped)}" if stopped else "nothing of this sweep is running")


def show_dry_run(tracker: RunTracker, planned: Sequence[Submission], as_json: bool) -> None:
    bounds = [submission.node_hours for submission in planned]
    node_hours = None if None in bounds else sum(filter(None, bounds))
    if as_json:
        points = [
            {"id": point.id, "parameters": point.parameters, "repeats_left": tracker.left(point.id)}
            for point in tracker.points
        ]
        scripts = [submission.script for submission in planned]
        document = {"points": points, "scripts": scripts, "node_hours": node_hours}
        return print(report.json_by_lines(formats.OUTPUT.stamp(document)), end="")
    shown = tracker.points[:_MOST_ROWS]
    print_table(
        ("workload", "setting", "repeats left"),
        [(_workload(point), _config(point), tracker.left(point.id)) for point in shown],
    )
    if more := len(tracker.points) - len(shown):
        print(f"... and {more:,} more, which --json lists")
    for submission in planned:
        print(f"\n# With --submit, {submission.summary}:\n{submission.script}", end="")
    bound = "no bound on" if node_hours is None else f"at most {node_hours:,.2f}"
    print(
        f"\n{counted(len(tracker.points), 'point')}, {counted(tracker.repeats, 'repeat')} each:"
        f" {counted(tracker.total - tracker.done, 'run')} to do, {bound} node-hours if submitted."
    )
    return None


def _workload(point: Point) -> str:
    options = {k: v for k, v in point.workload.to_json().items() if k not in _NOT_SHOWN}
    if point.workload.is_command:
        del options["kind"]
    elif isinstance(size := options.get("size"), int):
        options["size"] = byte_size(size)
    return printable(
        " ".join(f"{v}" if k in _SHOWN_BY_VALUE else f"{k}={v}" for k, v in options.items())
    )


def _config(point: Point) -> str:
    config = point.config
    words = [f"{counted(config.nodes, 'node')} × {counted(config.ranks_per_node, 'rank')}"]
    words += [counted(config.threads, "thread")] if config.threads else []
    words += [f"{name}={value}" for name, value in config.env]
    return printable(", ".join([*words, config.placement.name]))
