"""The controller's part: the cores and GPUs of a job, and those of a step within it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rankpin.common.grouping import flat
from rankpin.jobs.slurm.model.config import SlurmConfig
from rankpin.jobs.slurm.model.request import TaskRequest
from rankpin.mapper.node import Core, Gpu, Node

Sockets = list[list[Core]]


@dataclass(frozen=True)
class Allocation:
    """What a job or a step holds on one node."""

    node: Node
    config: SlurmConfig
    request: TaskRequest
    cores: frozenset[Core]
    gpus: tuple[Gpu, ...]

    @property
    def cpus(self) -> frozenset[int]:
        return frozenset(cpu for core in self.cores for cpu in core.cpus)

    @property
    def sockets(self) -> Sockets:
        return [[c for c in socket if c in self.cores] for socket in self.config.sockets(self.node)]

    @property
    def cpus_per_core(self) -> int:
        """How many of a core's hardware threads count towards -c."""
        threads = 1 if self.config.cpus_are_cores else len(self.node.cores[0].cpus)
        return min(threads, self.request.threads_per_core or threads)

    @property
    def cpu_count(self) -> int:
        return len(self.cores) * self.cpus_per_core

    @property
    def is_whole_node(self) -> bool:
        return len(self.cores) == len(self.node.cores)


def allocate_job(
    node: Node, config: SlurmConfig, request: TaskRequest, exclusive: bool
) -> Allocation | None:
    """None if the node cannot hold the job."""
    request = replace(request, threads_per_core=request.threads_per_core or config.threads_per_core)
    job = Allocation(node, config, request, frozenset(node.cores), node.gpus)
    wanted_gpus = request.gpus or 0
    cpus = request.tasks * (request.cpus_per_task or 1)
    if not request.cpus_per_task:
        cpus = max(cpus, wanted_gpus * (request.cpus_per_gpu or config.cpus_per_gpu or 0))
    per_core = job.cpus_per_core
    size = math.ceil(cpus / per_core)
    if request.tasks_per_core:
        per_task = math.ceil((request.cpus_per_task or 1) / per_core)
        size = max(size, math.ceil(request.tasks / request.tasks_per_core) * per_task)
    if size > len(node.cores) or wanted_gpus > len(node.gpus):
        return None
    if exclusive:
        return job
    free = _beside_gpus(job, size) if wanted_gpus else job.sockets
    job = replace(job, cores=frozenset(_job_cores(job, free, size)[:size]))
    return replace(job, gpus=_nearest_gpus(job, wanted_gpus))


def allocate_step(job: Allocation, request: TaskRequest) -> Allocation | None:
    """The first step of `job`; None if the job cannot hold it."""
    inherited = job.request
    request = replace(
        request,
        threads_per_core=request.threads_per_core or inherited.threads_per_core,
        tasks_per_core=request.tasks_per_core or inherited.tasks_per_core,
        tasks_per_socket=request.tasks_per_socket or inherited.tasks_per_socket,
    )
    step = replace(job, request=request, gpus=job.gpus[: request.gpus])
    if not request.exact:
        return step
    per_core, cpus = step.cpus_per_core, request.cpus_per_task or 1
    size = math.ceil(request.tasks * cpus / per_core)
    if request.tasks * cpus == job.cpu_count:
        return step
    if cpus > per_core and not job.config.is_recent:
        size = request.tasks * math.ceil(cpus / per_core)
    if size > len(job.cores):
        return None
    if request.tasks == len(job.node.cores + job.node.off_limits):
        return step
    rounded = math.ceil if job.config.is_recent else math.floor
    run = rounded(size / request.tasks) or len(job.cores)
    # Sockets that are near all of the step's GPUs come first, then those near any.
    sockets = job.sockets
    near = [[_is_near(gpu, socket) for gpu in step.gpus] for socket in sockets]
    cores: list[Core] = []
    for test in (all, any, lambda _: True) if request.gpus else (lambda _: True,):
        free = [
            [core for core in socket if core not in cores] if test(nearness) else []
            for socket, nearness in zip(sockets, near, strict=True)
        ]
        if request.distribution == "block":
            cores += flat(free)
        else:
            cores += _cyclic(free, 1 if request.distribution == "fcyclic" else run)
    return replace(step, cores=frozenset(cores[:size]))


def _job_cores(job: Allocation, free: Sockets, size: int) -> list[Core]:
    """In the order in which the job takes them."""
    request, per_core = job.request, job.cpus_per_core
    if request.distribution == "block" or (job.config.block_default and not request.distribution):
        return _best_fit(free, size)
    if (request.cpus_per_task or 1) == 1 or request.tasks_per_socket:
        return _cyclic(free, 1)
    # Each socket in turn takes as many whole tasks as it holds.
    cpus = request.cpus_per_task or 1
    held = [math.ceil(len(socket) * per_core // cpus * cpus / per_core) for socket in free]
    packed = flat(socket[:n] for socket, n in zip(free, held, strict=True))
    return packed + _cyclic([socket[n:] for socket, n in zip(free, held, strict=True)], 1)


def _best_fit(free: Sockets, size: int) -> list[Core]:
    """The smallest socket that holds the whole job, or else the largest ones."""
    if sufficient := [socket for socket in free if len(socket) >= size]:
        return min(sufficient, key=len)
    largest_first = sorted(free, key=len, reverse=True)
    return flat(largest_first)


def _beside_gpus(job: Allocation, size: int) -> Sockets:
    """`size` cores, spread evenly over as few sockets as have the job's GPUs."""
    sockets, required = job.sockets, []
    gpus: set[Gpu] = set()
    for socket in sorted(sockets, key=len, reverse=True):
        more = {gpu for gpu in job.gpus if _is_near(gpu, socket)} - gpus
        if more and len(gpus) < (job.request.gpus or 0):
            required.append(socket)
            gpus |= more
    missing = size - sum(map(len, required))
    free = []
    for socket in reversed(sockets):
        free.append(socket if socket in required else socket[: max(0, missing)])
        if socket not in required:
            missing -= len(socket)
    return _trimmed(free[::-1], size)


def _trimmed(sockets: Sockets, size: int) -> Sockets:
    """Cut to `size` cores, taking each from the end of the fullest socket."""
    kept = [list(socket) for socket in sockets]
    for _ in range(sum(map(len, kept)) - size):
        max(kept, key=len).pop()
    return kept


def _nearest_gpus(job: Allocation, wanted: int) -> tuple[Gpu, ...]:
    """One for each of the job's sockets, or for its tasks there; then others there, then any."""
    near = [[gpu for gpu in job.gpus if _is_near(gpu, socket)] for socket in job.sockets]
    first = [gpus[:1] for gpus in near]
    if per_task := job.request.gpus_per_task:
        cpus = job.request.cpus_per_task or 1
        tasks = [math.ceil(len(socket) * job.cpus_per_core / cpus) for socket in job.sockets]
        first = [gpus[: count * per_task] for gpus, count in zip(near, tasks, strict=True)]
    order = dict.fromkeys([*flat(first), *flat(near), *job.gpus])
    chosen = list(order)[:wanted]
    return tuple(gpu for gpu in job.gpus if gpu in chosen)


def _is_near(gpu: Gpu, cores: Iterable[Core]) -> bool:
    return any(not gpu.cpus or core.cpus[0] in gpu.cpus for core in cores)


def _cyclic(sockets: Sockets, run: int) -> list[Core]:
    """`run` cores from each socket in turn. A run that one cannot finish goes on in the next."""
    left = [list(socket) for socket in sockets]
    cores: list[Core] = []
    while any(left):
        for socket in left:
            missing = run - len(cores) % run
            cores += socket[:missing]
            del socket[:missing]
    return cores
