"""Running tasks side by side: here, as steps of this allocation, or each as a Slurm job.

Whatever becomes of one task, it ends with a result or a reason, and the others go on.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.hostlist import parse_hosts
from rankpin.common.shell import shell_words
from rankpin.envs.active import lasting_path
from rankpin.jobs.accept import tasks as task_module
from rankpin.jobs.accept.settings import AcceptSettings
from rankpin.jobs.accept.tasks import STARTED, Task, attempt
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.slurm import batch, queue
from rankpin.jobs.slurm.nodes import SlurmNode, slurm_nodes
from rankpin.jobs.sweep.folder import load, store

JOB_NAME = "rankpin-accept"
MOST_STEPS = 256  # at once: each is an srun and a thread on the allocation's first node

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0  # between questions to Slurm's controller


def allocation() -> list[str]:
    """The nodes of the Slurm job that we run in, if any."""
    listed = os.environ.get("SLURM_JOB_NODELIST") if "SLURM_JOB_ID" in os.environ else None
    return parse_hosts(listed) if listed else []


def job_template(settings: AcceptSettings) -> batch.Job:
    given = batch.Job(
        JOB_NAME,
        account=settings.account,
        partition=settings.partition,
        directives=settings.directives,
        modules=settings.modules,
    )
    return batch.with_defaults(given, load_config())


def run_tasks(tasks: Sequence[Task], note: Callable[[str], None]) -> None:
    if not tasks:
        return
    settings = tasks[0].settings
    if not settings.on_slurm:
        _run_here(tasks)
    elif set(settings.hosts) <= set(allocation()):
        _run_here(_possible(tasks, slurm_nodes(), lambda node: not node.is_down))
    else:
        nodes = slurm_nodes()
        jobs = _submit_all(_possible(tasks, nodes, lambda node: node.takes_jobs), nodes)
        if jobs:
            note(f"waiting for {counted(len(jobs), 'job')} named {JOB_NAME}")
        _follow(jobs)


def _run_here(tasks: Sequence[Task]) -> None:
    if len(tasks) == 1:
        attempt(tasks[0])
    elif tasks:
        # Its threads are daemons, so a signal ends this process, and with it every launcher.
        with ThreadPool(min(len(tasks), MOST_STEPS)) as pool:
            pool.map(attempt, tasks, chunksize=1)


def _obstacle(
    task: Task, nodes: Mapping[str, SlurmNode], usable: Callable[[SlurmNode], bool]
) -> str | None:
    for host in task.hosts:
        if host not in nodes:
            return f"{host} is in no Slurm partition"
        if not usable(nodes[host]):
            return f"Slurm has {host} as {nodes[host].condition}"
    return None


def _possible(
    tasks: Sequence[Task], nodes: Mapping[str, SlurmNode], usable: Callable[[SlurmNode], bool]
) -> list[Task]:
    possible = []
    for task in tasks:
        if reason := _obstacle(task, nodes, usable):
            task.abandon(reason)
        else:
            possible.append(task)
    return possible


@dataclass
class _Job:
    task: Task
    id: str
    submitted: float
    running_since: float | None = None
    responded: bool = False

    def reason_to_cancel(self, status: queue.Status, nodes: Mapping[str, SlurmNode]) -> str | None:
        settings, now = self.task.settings, time.monotonic()
        if status.state in ("PENDING", "CONFIGURING"):
            if now - self.submitted > settings.queue_timeout:
                why = status.reason or status.state.lower()
                return f"its job had not started after {settings.queue_timeout:g} s ({why})"
            return _obstacle(self.task, nodes, lambda node: node.takes_jobs)
        self.running_since = self.running_since or now
        self.responded = self.responded or STARTED in self.task.folder.names_in(".")
        if not self.responded and now - self.running_since > settings.method.timeout:
            return f"it hung: its job gave no sign of life in {settings.method.timeout:g} s"
        return _obstacle(self.task, nodes, lambda node: not node.is_down)


def _submit_all(tasks: Sequence[Task], nodes: Mapping[str, SlurmNode]) -> list[_Job]:
    """Jobs that an interrupted run left in the queue are taken over."""
    earlier = [_earlier_job(task) for task in tasks]
    alive = {each.job for each in queue.statuses(set(filter(None, earlier))) if not _ended(each)}
    jobs, refused = [], []
    for task, old in zip(tasks, earlier, strict=True):
        try:
            job = old if old and old in alive else _submit(task, nodes)
            jobs.append(_Job(task, job, time.monotonic()))
        except RankpinError as error:
            refused.append((task, error))
    if refused and len(refused) == len(refused[0][0].settings.hosts):
        raise refused[0][1]  # the account or a directive is at fault, and no node
    for task, refusal in refused:
        task.abandon(" ".join(str(refusal).split()))
    return jobs


def _earlier_job(task: Task) -> str | None:
    if "job.json" not in task.folder.names_in("."):
        return None
    return load(task.folder.path / "job.json", lambda document: str(document["id"]))


def _submit(task: Task, nodes: Mapping[str, SlurmNode]) -> str:
    settings, path = task.settings, task.folder.path.absolute()
    own = [nodes[host] for host in task.hosts]
    gpus = (
        min(node.gpus for node in own) if settings.gpus_per_node is None else settings.gpus_per_node
    )
    asked = job_template(settings)
    job = replace(
        asked,
        nodes=len(own),
        gpus_per_node=str(gpus) if gpus else None,
        partition=settings.partition or _partition_of(own, asked.partition),
        time=str(math.ceil(task.most_seconds / 60)),
        output=batch.output_in(path / "logs", "%j.out"),
        directives=(f"--nodelist={','.join(task.hosts)}", "--no-requeue", *asked.directives),
    )
    task.folder.create()
    (path / STARTED).unlink(missing_ok=True)
    store(path / "task.json", task.to_json())
    python = [lasting_path(sys.executable), "-P", "-m", task_module.__name__]
    submitted = queue.submit(
        batch.render(job, [f"exec {shell_words([*python, str(path / 'task.json')])}"])
    )
    store(path / "job.json", {"id": submitted})
    return submitted


def _partition_of(nodes: Sequence[SlurmNode], configured: str | None) -> str | None:
    """One that holds these nodes: the configured one, or else the default one, or else any."""
    shared = [name for name in nodes[0].partitions if name in nodes[-1].partitions]
    if configured in shared:
        return configured
    if all(node.in_default_partition for node in nodes):
        return None
    return shared[0] if shared else None


def _follow(jobs: Sequence[_Job]) -> None:
    waiting, pause = {job.id: job for job in jobs}, _FIRST_PAUSE
    while waiting:
        time.sleep(pause)
        pause = min(1.1 * pause, _LONGEST_PAUSE)
        statuses = {status.job: status for status in queue.statuses(waiting)}
        nodes = slurm_nodes()
        for job in list(waiting.values()):
            status = statuses.get(job.id)
            if status is None or _ended(status):
                state = f" as {status.state}" if status else ""
                log = job.task.folder.path / "logs" / f"{job.id}.out"
                reason = f"job {job.id} ended{state} before its tests did; see {log}"
            elif cause := job.reason_to_cancel(status, nodes):
                queue.cancel([job.id])
                reason = cause
            else:
                continue
            job.task.abandon(reason)
            del waiting[job.id]


def _ended(status: queue.Status) -> bool:
    """A job on a node that hangs may be completing for ever."""
    return status.ended or status.state == "COMPLETING"
