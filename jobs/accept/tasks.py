"""Testing one node, or one pair. A submitted job runs its task as `python -m THIS TASK.json`."""

import datetime
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.common.grouping import grouped
from rankpin.jobs.accept import inventory, suite
from rankpin.jobs.accept.inventory import Inventory
from rankpin.jobs.accept.results import (
    UNFINISHED,
    AcceptFolder,
    FailedTest,
    NodeResult,
    Pair,
    PairResult,
    Rate,
)
from rankpin.jobs.accept.settings import RETESTS, AcceptSettings
from rankpin.jobs.launchers.launcher import Command
from rankpin.jobs.launchers.supervise import launched
from rankpin.jobs.shape import JobShape
from rankpin.jobs.sweep.folder import Folder, load
from rankpin.jobs.sweep.points import Method, Point
from rankpin.jobs.sweep.ranks.launch_folder import LaunchSpec
from rankpin.jobs.sweep.running.launch import SweepLaunch
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher
from rankpin.jobs.sweep.running.tracker import RunTracker

STARTED = "started"  # a file that a job leaves in its task's folder


@dataclass(frozen=True)
class NodeTask:
    root: AcceptFolder
    settings: AcceptSettings
    host: str
    retest: tuple[str, ...] = ()  # only these tests, for further repeats

    @property
    def hosts(self) -> tuple[str, ...]:
        return (self.host,)

    @property
    def folder(self) -> Folder:
        return self.root.of_node(self.host)

    @property
    def most_seconds(self) -> float:
        """For a job's time limit: its tests, and one of them hanging."""
        burn = 0 if self.retest else self.settings.burn_seconds
        return burn + 2 * self.settings.method.timeout + 120 * self.settings.method.repeats

    def to_json(self) -> dict[str, Any]:
        return {"host": self.host, "retest": self.retest}

    def run(self) -> None:
        if self.retest:
            self._retest()
            return
        started = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        before = self._inventory()
        result = NodeResult(self.host, UNFINISHED, started, before)
        self.root.write_node(result)
        points = suite.node_points(before, self.settings)
        after, error = None, None
        try:
            _measure(self, points, self.settings.method.repeats)
            after = self._inventory()
        except RankpinError as fault:
            error = str(fault)
        self.root.write_node(self._summary(replace(result, after=after, error=error), points))

    def abandon(self, reason: str) -> None:
        """Record why it did not finish, unless it did, or has said why itself."""
        if (result := self.root.read_node(self.host)).error == UNFINISHED:
            self.root.write_node(replace(result, error=reason))

    def _retest(self) -> None:
        result = self.root.read_node(self.host)
        assert result.before
        points = suite.node_points(result.before, self.settings)
        again = [point for point in points if point.workload.kind in self.retest]
        _measure(self, again, self.settings.method.repeats + RETESTS)
        self.root.write_node(self._summary(result, points))

    def _inventory(self) -> Inventory:
        command = Command((sys.executable, "-P", "-m", inventory.__name__))
        if self.settings.on_slurm:
            command = _launcher(self).launcher().command(JobShape(1, 1), command.argv, None)
        pipe, limit = subprocess.PIPE, self.settings.method.timeout
        with launched(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe) as process:
            try:
                output, errors = (
                    each.decode(errors="replace") for each in process.communicate(None, limit)
                )
            except subprocess.TimeoutExpired as error:
                raise RankpinError(f"it hung: no answer in {limit:g} s") from error
        if inventory.MARK not in output:
            lines = errors.strip().splitlines() or [f"exit status {process.returncode}"]
            last = ([line for line in lines if not line.startswith("srun:")] or lines)[-1]
            raise RankpinError(f"its inventory could not be taken: {last}")
        return Inventory.from_json(json.loads(output.partition(inventory.MARK)[2].splitlines()[0]))

    def _summary(self, result: NodeResult, points: Sequence[Point]) -> NodeResult:
        assert result.before
        repeats = self.settings.method.repeats
        self.folder.write_manifest(f"acceptance of {self.host}", repeats, points)
        figures: list[Rate] = []
        notes: list[str] = []
        failures, burns, ran = [], {}, []
        for each in self.folder.sweep("", points, repeats + RETESTS).results:
            test = each.point.workload.kind
            if failure := each.failure:
                failures.append(FailedTest(test, failure.status, failure.error or "", failure.log))
            if not each.measured:
                continue
            ran.append(test)
            figures += suite.figures_of(each.measured, result.before)
            first = each.measured[0]
            if (elsewhere := first.ranks[0].host) != self.host:
                failures.append(FailedTest(test, "failed", f"the launcher chose {elsewhere}", None))
            notes += (mismatch.message for mismatch in first.mismatches)
            if "fallback" in first.implementation:
                notes.append(f"{test} used {first.implementation}")
            if test == "burn":
                burns = {r.gpu.pci: dict(r.evidence) for r in first.ranks if r.gpu and r.evidence}
        failed = {failure.test for failure in failures}
        return replace(
            result,
            figures=figures,
            failures=failures,
            burns=burns,
            notes=list(dict.fromkeys(notes)),
            verified=[test for test in dict.fromkeys(ran) if test not in failed],
        )


@dataclass(frozen=True)
class PairTask:
    root: AcceptFolder
    settings: AcceptSettings
    pair: Pair

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.pair.hosts

    @property
    def folder(self) -> Folder:
        return self.root.of_pair(self.pair)

    @property
    def most_seconds(self) -> float:
        return 2 * self.settings.method.timeout + 60

    def to_json(self) -> dict[str, Any]:
        return {"stage": self.pair.stage, "hosts": self.hosts}

    def run(self) -> None:
        nodes = map(self.root.read_node, self.hosts)
        point = suite.link_point([node.before for node in nodes if node.before])
        _measure(self, [point], 1)
        (record,) = self.folder.sweep("", [point], 1).results[0].records
        rate = suite.link_rate(record) if record.status == "ok" else None
        self.root.write_pair(PairResult(self.pair, rate, record.error))

    def abandon(self, reason: str) -> None:
        if self.root.read_pair(self.pair) is None:
            self.root.write_pair(PairResult(self.pair, None, reason))


Task = NodeTask | PairTask


def attempt(task: Task) -> None:
    try:
        task.run()
    except RankpinError as error:
        task.abandon(str(error))


def _launcher(task: Task) -> RankLauncher:
    settings = task.settings
    if not settings.on_slurm:
        return RankLauncher(settings.launcher, settings.launcher_arguments)
    return RankLauncher(
        "srun", (f"--nodelist={','.join(task.hosts)}", *settings.launcher_arguments)
    )


def _measure(task: Task, points: Sequence[Point], repeats: int) -> None:
    """Run what has no record yet. After a hang nothing more is tried."""
    task.folder.create()
    tracker = RunTracker(task.folder, points, repeats)
    tracker.refresh()
    for repeat in range(repeats):
        wanted = [point for point in points if repeat == 0 or point.workload.kind != "burn"]
        for (_, method), alike in grouped(wanted, lambda p: (p.config, _method(task, p))).items():
            while left := tuple(point for point in alike if tracker.needs(point, repeat)):
                so_far = task.folder.sweep("", points, repeats).results
                if any(each.status == "timeout" for each in so_far):
                    return
                limit = task.settings.method.timeout
                spec = LaunchSpec(left, repeat, method, ceilings=False, start_seconds=limit)
                SweepLaunch(task.folder, spec, _launcher(task)).run(tracker.add)


def _method(task: Task, point: Point) -> Method:
    """A long burn has a launch to itself, since the points of a launch share a time limit."""
    method, burn = task.settings.method, task.settings.burn_seconds
    if point.workload.kind == "burn" or burn < suite.STEADY_SECONDS:
        return replace(method, timeout=method.timeout + burn)
    return method


def _task_in(path: Path) -> Task:
    root = AcceptFolder(path.parents[2])
    settings = root.read_settings()
    assert settings

    def build(document: Mapping[str, Any]) -> Task:
        if "host" in document:
            return NodeTask(root, settings, document["host"], tuple(document["retest"]))
        first, second = document["hosts"]
        return PairTask(root, settings, Pair(document["stage"], (first, second)))

    return load(path, build)


if __name__ == "__main__":
    submitted = _task_in(Path(sys.argv[1]))
    write_atomically(submitted.folder.path / STARTED, "")
    attempt(submitted)
