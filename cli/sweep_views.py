"""What `rankpin sweep` and `rankpin search` show: live progress, a status view and a dry run."""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Self

from rich import progress as bars

from rankpin.cli import report, stopping
from rankpin.cli.output import console, print_json, warn
from rankpin.common import formats
from rankpin.common.formatting import counted, printable, quantity
from rankpin.jobs.report.labels import Labels, configuration
from rankpin.jobs.report.tables import Table
from rankpin.jobs.search.race import most_runs
from rankpin.jobs.search.spec import Candidates
from rankpin.jobs.sweep.folder import Sweep
from rankpin.jobs.sweep.points import Point, RunConfig
from rankpin.jobs.sweep.records import Record
from rankpin.jobs.sweep.running import lease
from rankpin.jobs.sweep.running.runner import RunCount
from rankpin.jobs.sweep.running.submission import Submission, queued
from rankpin.jobs.sweep.running.tracker import RunTracker

_MOST_ROWS = 200
_ENDINGS = {None: "is unfinished", "out-of-time": "ran out of budget", "finished": "has finished"}

RESUMES = "finished runs are kept, and the same command resumes"


def stoppable(submitted: bool = False) -> AbstractContextManager[None]:
    jobs = "the jobs go on, and `rankpin sweep DIR --cancel` ends them"
    return stopping.stoppable(jobs if submitted else RESUMES)


class Progress:
    """A bar at a terminal. Anywhere else, such as a job's output, a line for each step too."""

    def __init__(self, points: Sequence[Point] = ()) -> None:
        self._labels = Labels(point.parameters for point in points) if points else None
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

    def running(self, count: RunCount, what: str) -> None:
        self._bar.update(
            self._task, total=count.total, completed=count.done, description=what, visible=True
        )
        self._bar.start()

    def waiting(self, count: RunCount, what: str) -> None:
        self.running(count, what)
        if what and not self._console.is_terminal:
            self._say(count, what)

    def recorded(self, count: RunCount, record: Record) -> None:
        self._bar.update(self._task, completed=count.done)
        point = configuration(record.point)
        if self._labels:
            point = f"{self._labels.problem(record.point)}, {point}"
        if record.metric is None:
            self._say(count, f"{point}: {record.status}: {record.error}")
        elif not self._console.is_terminal:
            self._say(count, f"{point}: {quantity(record.figure, record.metric.unit)}")

    def _say(self, count: RunCount, text: str) -> None:
        if (line := f"[{count.done}/{count.total}] {printable(text)}") != self._said:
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
        summary |= {"ended": sweep.search.ended} if sweep.search else {}
        return print_json(formats.OUTPUT.stamp(summary | {"jobs": jobs, "failures": failures}))
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    print(f"{printable(sweep.name)}: {counted(len(sweep.results), 'point')}: {tally}.")
    if sweep.search:
        print(f"After {counted(sweep.runs, 'run')}, the search {_ENDINGS[sweep.search.ended]}.")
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


def show_dry_run(
    tracker: RunTracker, planned: Sequence[Submission], crowded: Container[RunConfig], as_json: bool
) -> None:
    extras = [
        {"repeats_left": tracker.left(point.id), "oversubscribed": point.config in crowded}
        for point in tracker.points
    ]
    if as_json:
        _print_plan(tracker.points, extras, planned, {})
        return
    rows = [
        [*names, str(extra["repeats_left"]), "oversubscribed" if extra["oversubscribed"] else ""]
        for names, extra in zip(_named(tracker.points), extras, strict=False)
    ]
    headers = ("problem", "configuration", "repeats left", "note")
    _print_points(Table(headers, rows, left_out=len(extras) - len(rows)), planned)
    print(
        f"\n{counted(len(tracker.points), 'point')}, {counted(tracker.repeats, 'repeat')} each:"
        f" {counted(tracker.total - tracker.done, 'run')} to do, {_cost(planned)}."
    )


def show_search_dry_run(
    candidates: Candidates, budget: float, job: Submission, as_json: bool
) -> None:
    points, runs = candidates.points, most_runs(len(candidates.points))
    extras = [{"baseline": point in candidates.baselines} for point in points]
    if as_json:
        seconds = budget if budget < math.inf else None
        _print_plan(
            points, extras, [job], {"candidates": len(points), "runs": runs, "budget": seconds}
        )
        return
    rows = [
        [configuration, "baseline" if extra["baseline"] else ""]
        for (_, configuration), extra in zip(_named(points), extras, strict=False)
    ]
    _print_points(Table(("candidate", "note"), rows, left_out=len(points) - len(rows)), [job])
    within = f" within {budget:,g} s" if budget < math.inf else ""
    print(f"\n{counted(len(points), 'candidate')}: at most {runs:,} runs{within}, {_cost([job])}.")


def _named(points: Sequence[Point]) -> list[tuple[str, str]]:
    labels = Labels(point.parameters for point in points)
    return [(labels.problem(point), labels.configuration(point)) for point in points[:_MOST_ROWS]]


def _print_plan(
    points: Sequence[Point],
    extras: Sequence[Mapping[str, object]],
    planned: Sequence[Submission],
    more: Mapping[str, object],
) -> None:
    entries = [
        {"id": point.id, "parameters": point.parameters, **extra}
        for point, extra in zip(points, extras, strict=True)
    ]
    jobs = {"scripts": [each.script for each in planned], "node_hours": _node_hours(planned)}
    print(report.json_by_lines(formats.OUTPUT.stamp({**more, "points": entries, **jobs})), end="")


def _print_points(table: Table, planned: Sequence[Submission]) -> None:
    report.show_table(table.without_empty_columns())
    for submission in planned:
        print(f"\n# With --submit, {submission.summary}:\n{submission.script}", end="")


def _node_hours(planned: Sequence[Submission]) -> float | None:
    bounds = [submission.node_hours for submission in planned]
    return None if None in bounds else sum(filter(None, bounds))


def _cost(planned: Sequence[Submission]) -> str:
    hours = _node_hours(planned)
    return f"{'no bound on' if hours is None else f'at most {hours:,.2f}'} node-hours if submitted"
