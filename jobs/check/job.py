"""Checking a running Slurm job, through one more step that observes the ranks of each node."""

import collections
import contextlib
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted, printable
from rankpin.common.grouping import flat
from rankpin.common.hostlist import format_hosts
from rankpin.jobs.check import job_step
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.verdict import Verdict, judge
from rankpin.jobs.check.watch import SAMPLE_SECONDS, Progress
from rankpin.jobs.launchers.launcher import Command
from rankpin.jobs.launchers.supervise import launched
from rankpin.jobs.slurm.queue import ANSWER_SECONDS, foreign_variables, slurm
from rankpin.mapper.binding.local_rank import SLOTS
from rankpin.mapper.binding.verify import RankFinding
from rankpin.mapper.placement import Plan

_REPORTS_PER_SECOND = 100  # from all nodes together, which one process must decode
_KEPT_MESSAGES = 8


@dataclass(frozen=True)
class RunningJob:
    number: str  # each task of an array has its own
    hosts: tuple[str, ...]
    tasks: int  # that it asked for


def check_job(
    name: str, topology: str | None, seconds: float, plan: Plan | None, progress: Progress | None
) -> Verdict:
    """Ctrl-C ends the watch early, with the verdict so far."""
    job = _running_job(name)
    interval = max(SAMPLE_SECONDS, len(job.hosts) / _REPORTS_PER_SECOND)
    latest: dict[str, NodeReport] = {}
    messages = collections.deque[str](maxlen=_KEPT_MESSAGES)
    due = 0.0
    try:
        with _step(job, topology, seconds, interval) as lines:
            for report in read_reports(lines, messages):
                latest[report.host] = report
                if progress and len(latest) == len(job.hosts) and time.monotonic() >= due:
                    progress(judge_job(job, latest, plan))
                    due = time.monotonic() + interval / 2
    except KeyboardInterrupt:
        if not any(report.ranks for report in latest.values()):
            raise
    if not any(report.ranks for report in latest.values()):
        if len(latest) < len(job.hosts):
            said = "".join(f"\n{printable(line)}" for line in messages) or " no answer"
            raise RankpinError(
                f"the step that checks job {name} failed, or was {ANSWER_SECONDS} s overdue:{said}"
            )
        raise RankpinError(f"job {name} runs no ranks now; try again once a step has started")
    return judge_job(job, latest, plan)


def judge_job(job: RunningJob, reports: Mapping[str, NodeReport], plan: Plan | None) -> Verdict:
    ranks = flat(report.ranks for report in reports.values())
    expected = max((seen.ranks or 0 for seen in ranks), default=0)
    verdict = judge(reports.values(), expected, plan)
    advice = (*_no_launcher(job, reports), *_idle_nodes(job, reports), *verdict.advice)
    findings = (*verdict.findings, *_silent_nodes(job, reports))
    return replace(verdict, findings=findings, advice=advice)


def _no_launcher(job: RunningJob, reports: Mapping[str, NodeReport]) -> Iterator[RankFinding]:
    ranks = flat(report.ranks for report in reports.values())
    if len(ranks) != 1 or ranks[0].step not in job_step.SCRIPT_STEPS:
        return
    if ranks[0].launcher == SLOTS.name:  # the last of many tasks, which need no srun
        return
    [script], tasks = ranks, max(job.tasks, len(job.hosts))
    if tasks > 1 and (len(job.hosts) > 1 or len(script.processes) < tasks):
        message = (
            f"asked for {counted(tasks, 'task')}, but its script runs {script.command} by"
            f" itself, on {script.host} alone"
        )
        fix = f"start it with `srun {script.command} …`, or ask for -N 1 -n 1"
        yield RankFinding("no-launcher", None, None, message, fix, 1 - 1 / tasks)


def _idle_nodes(job: RunningJob, reports: Mapping[str, NodeReport]) -> Iterator[RankFinding]:
    if idle := [host for host, report in reports.items() if not report.ranks]:
        loss = len(idle) / len(job.hosts)
        message = (
            f"leaves {len(idle):,} of its {len(job.hosts):,} nodes idle ({loss:.0%}):"
            f" no rank runs on {format_hosts(idle)}"
        )
        fix = f"start the program with `srun -N {len(job.hosts)}`, or ask for fewer nodes"
        yield RankFinding("idle-nodes", None, None, message, fix, loss)


def _silent_nodes(job: RunningJob, reports: Mapping[str, NodeReport]) -> Iterator[RankFinding]:
    if silent := set(job.hosts) - reports.keys():
        message = f"was not observed on {format_hosts(silent)}, which gave no report"
        fix = "see whether rankpin runs there, at the same path as here"
        yield RankFinding("unobserved", None, None, message, fix)


def _running_job(name: str) -> RunningJob:
    if not re.fullmatch(r"\d+([_+]\d+)?", name):
        raise RankpinError(f"--job takes a Slurm job id such as 1234 or 1234_7, not {name!r}")
    columns = "--Format=JobID:|,State:|,NumTasks:|,NodeList:|"
    rows = slurm("squeue", "--noheader", f"--jobs={name}", columns).splitlines()
    if len(rows) > 1:
        raise RankpinError(f"job {name} has several parts; name one, as in {name}_0 or {name}+0")
    number, state, tasks, nodes = rows[0].split("|")[:4] if rows else ("", "over", "", "")
    if state != "RUNNING":
        raise RankpinError(f"job {name} is {state.lower()}; only a running job can be checked")
    hosts = slurm("scontrol", "show", "hostnames", nodes).split()
    return RunningJob(number, tuple(hosts), int(tasks) if tasks.isdecimal() else 1)


@contextlib.contextmanager
def _step(
    job: RunningJob, topology: str | None, seconds: float, interval: float
) -> Iterator[Iterable[bytes]]:
    """The lines that the step prints. A node that hangs is given up on."""
    nodes = len(job.hosts)
    flags = f"--jobid={job.number} --overlap --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1"
    flags += f" --whole --cpu-bind=none --mpi=none --label --job-name={job_step.STEP_NAME}"
    flags += " --kill-on-bad-exit=0 --wait=0"  # a node without ranks finishes long before the rest
    observer = [sys.executable, "-P", "-m", job_step.__name__, str(seconds), str(interval)]
    argv = ("srun", *flags.split(), *observer, *filter(None, [topology]))
    command = Command(argv, dict.fromkeys(foreign_variables()))
    pipe = subprocess.PIPE
    with launched(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=subprocess.STDOUT) as srun:
        assert srun.stdout is not None
        patience = threading.Timer(seconds + ANSWER_SECONDS, srun.terminate)
        patience.start()
        try:
            yield srun.stdout
        finally:
            patience.cancel()


def read_reports(lines: Iterable[bytes], messages: collections.deque[str]) -> Iterator[NodeReport]:
    """From the labelled output of the step. All else that it holds goes to `messages`."""
    pieces = collections.defaultdict[str, list[str]](list)
    for raw in lines:
        line = raw.decode(errors="replace").strip()
        task, _, text = line.partition(": ")
        if text.startswith(job_step.PIECE):
            pieces[task].append(text.removeprefix(job_step.PIECE))
        elif text == job_step.END:
            yield NodeReport.decode("".join(pieces.pop(task)))
        else:
            messages.append(line)
