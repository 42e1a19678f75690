"""slurmd's part: the CPUs and GPUs that each task of a step is bound to."""

import collections
from collections.abc import Iterator, Sequence

from rankpin.common.getopt import count
from rankpin.common.grouping import flat
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.slurm.model.allocation import Allocation
from rankpin.mapper.node import Core, Gpu


def task_cpus(step: Allocation) -> list[Ids] | None:
    """Where --cpu-bind gives no list. None if slurmd would refuse the step."""
    request, node = step.request, step.node
    binding = request.binding or step.config.default_binding or _automatic_binding(step)
    if binding in ("", "none") or not step.config.binds_tasks:
        return [step.cpus] * request.tasks
    if binding == "rank":
        return [frozenset({task}) for task in range(request.tasks)]
    if binding == "rank_ldom":
        domains = node.domains_of(node.cpus)
        turns = (domains[task % len(domains)] for task in range(request.tasks))
        return [step.cpus & node.numa_node(domain).cpus for domain in turns]
    if request.tasks > len(step.cpus):
        return None
    sockets = step.config.sockets(node)
    units: dict[str, Sequence[Sequence[int]]] = {
        "threads": [[cpu] for cpu in step.cpus],
        "cores": [core.cpus for core in step.cores],
        "sockets": [flat(core.cpus for core in socket) for socket in sockets],
        "ldoms": [[cpu for cpu in n.cpus if node.core_of[cpu].numa == n.index] for n in node.numa],
    }
    unit_of = {cpu: unit for unit in units[binding] for cpu in unit}
    return [
        step.cpus.intersection(flat(unit_of[cpu] for cpu in cpus))
        for cpus in _lay_out(step, sockets, binding)
    ]


def _automatic_binding(step: Allocation) -> str:
    """To the unit of which the step holds as many as its tasks ask for CPUs, if there is one."""
    cpus = step.request.tasks * (step.request.cpus_per_task or 1)
    sockets = zip(step.sockets, step.config.sockets(step.node), strict=True)
    used = [len(ours) == len(whole) for ours, whole in sockets if ours]
    if all(used) and cpus == len(used):
        return "sockets"
    if cpus == len(step.cores):
        return "cores"
    return "threads" if cpus == len(step.cpus) else step.config.autobind


def _lay_out(step: Allocation, sockets: list[list[Core]], binding: str) -> Iterator[list[int]]:
    """Each task's hardware threads, from one socket after another, or from the node as a block."""
    request = step.request
    block = request.distribution == "block" or (
        step.config.block_default and not request.distribution
    )
    rows = [flat(sockets)] if block else sockets
    socket_of = {core: index for index, socket in enumerate(sockets) for core in socket}
    size = min(request.cpus_per_task or 1, len(step.cpus) // request.tasks)
    threads = len(step.node.cores[0].cpus)
    # After a task that is bound to cores, slurmd passes over this many hardware threads.
    skipped = threads - size if size < threads else size % threads
    queues: list[collections.deque[tuple[Core, int]]] = [collections.deque() for _ in rows]
    used_threads, core_tasks = collections.Counter[Core](), collections.Counter[Core]()
    socket_tasks = collections.Counter[int]()
    turn = 0
    for _ in range(request.tasks):
        cpus: list[int] = []
        while len(cpus) < size:
            if not any(queues):  # at the start, and when the tasks wrap around
                for queue, row in zip(queues, rows, strict=True):
                    queue.extend((core, cpu) for core in row for cpu in core.cpus)
                for counter in (used_threads, core_tasks, socket_tasks):
                    counter.clear()
            while not queues[turn]:
                turn = (turn + 1) % len(queues)
            core, cpu = queues[turn].popleft()
            if (
                core not in step.cores
                or used_threads[core] >= step.cpus_per_core
                or core_tasks[core] == request.tasks_per_core
                or (block and socket_tasks[socket_of[core]] == request.tasks_per_socket)
            ):
                continue
            cpus.append(cpu)
            used_threads[core] += 1
            if request.distribution == "fcyclic":
                turn = (turn + 1) % len(queues)
        core_tasks[core] += 1
        socket_tasks[socket_of[core]] += 1
        if binding == "cores" or request.hints_cores or request.tasks_per_core == 1:
            for _ in range(min(skipped, len(queues[turn]))):
                queues[turn].popleft()
        if request.distribution != "fcyclic":
            turn = (turn + 1) % len(queues)
        yield cpus


def task_gpus(step: Allocation, binding: str, cpus: Sequence[Ids]) -> list[tuple[Gpu, ...]]:
    """For --gpu-bind=closest, single:N or per_task:N, given each task's CPUs."""
    kind, _, number = binding.partition(":")
    size = count(number) or 1
    near = [tuple(g for g in step.gpus if not g.cpus or g.cpus & each) for each in cpus]
    if kind == "closest":
        chosen = near
    elif not step.config.is_recent and kind == "single":
        chosen = [gpus[task // size % (len(gpus) or 1) :][:1] for task, gpus in enumerate(near)]
    elif not step.config.is_recent:
        chosen = [step.gpus[task * size :][:size] for task in range(len(cpus))]
    else:
        # Tasks in turn take the nearest that are left. With single:N, each GPU is there N times.
        free = [gpu for gpu in step.gpus for _ in range(size if kind == "single" else 1)]
        chosen = []
        for task, gpus in enumerate(near):
            within = [gpu for gpu in gpus if cpus[task] <= gpu.cpus and kind == "single"]
            order = sorted(free, key=lambda gpu: (gpu not in within, gpu not in gpus))
            taken = order[: 1 if kind == "single" else size]
            for gpu in taken:
                free.remove(gpu)
            in_order = tuple(gpu for gpu in step.gpus if gpu in taken)
            chosen.append(in_order or step.gpus[task % len(step.gpus) :][:1])
    return [gpus or step.gpus[:1] for gpus in chosen]
