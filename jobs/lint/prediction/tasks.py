"""What the launcher itself gives each task of a node, before any wrapper runs."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.lint.bash.variables import Variables
from rankpin.jobs.lint.prediction.gpus import GPU_VARIABLES
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.slurm.model.binding import task_cpus, task_gpus
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.topology.narrowing import keep_cpus

MAX_RANKS = 1024  # on one node
_NOT_UNDER_SRUN = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")

_T = TypeVar("_T")


@dataclass(frozen=True)
class LaunchedTask:
    """None is unknown."""

    index: int
    environment: Variables
    cpus: Ids | None
    memory: Ids | None
    gpus: tuple[Gpu, ...] | None  # those that it sees
    gpu_choice: str | None  # the option that picks them


def launched_tasks(step: JobStep, size: int) -> list[LaunchedTask]:
    cpus = _cpus(step, size)
    memory = step.dialect.rank_list(step.value("mem-bind"))[1]
    return [
        LaunchedTask(i, _environment(step, i, size), _entry(cpus, i), _entry(memory, i), *gpus)
        for i, gpus in enumerate(_gpus(step, size, cpus))
    ]


def slurm_outcome(step: JobStep) -> Hashable:
    """All that Slurm's settings decide of a step. Where this is equal, so are the verdicts."""
    size = min(step.ranks or 0, MAX_RANKS)
    cpus = _cpus(step, size) if size else None
    is_part = step.picks_gpus or (step.machine.node and step.gpus != step.machine.node.gpus)
    return (
        tuple(step.options.items()),
        step.allocation and (step.allocation.cores, step.gpus),
        cpus and tuple(cpus),
        tuple(_gpus(step, size, cpus)),
        bool(is_part) and step.machine.slurm.confines_gpus is False,
    )


def cpus_of(node: Node, domains: Ids) -> Ids:
    return frozenset(cpu for core in node.cores if core.numa in domains for cpu in core.cpus)


def _entry(entries: Sequence[_T] | None, index: int) -> _T | None:
    return entries[index % len(entries)] if entries else None  # short lists wrap


def _cpus(step: JobStep, size: int) -> Sequence[Ids] | None:
    kind, entries = step.cpu_list
    node, held = step.machine.node, step.allocation
    if step.names_cpus:
        return entries
    if not node or step.hides_options:
        return None
    if kind:
        return [cpus_of(node, domains) for domains in entries] if entries else None
    if not held or step.unknown_options:
        return None
    if step.is_srun:
        return None if step.machine.foreign_pinning else task_cpus(held)
    return step.dialect.bind(step.options, keep_cpus(node, held.cpus), size, step.total or size)


def _gpus(
    step: JobStep, size: int, cpus: Sequence[Ids] | None
) -> list[tuple[tuple[Gpu, ...] | None, str | None]]:
    binding = step.gpu_binding
    entries = step.dialect.rank_list(binding)[1]
    if entries:
        lists = [entries[index % len(entries)] for index in range(size)]
        return [(_listed(step, each), f"--gpu-bind entry {min(each)}") for each in lists]
    if not binding:
        return [(step.gpus if step.asks_for_gpus else None, None)] * size
    modelled = step.is_srun and re.fullmatch(r"closest|(single|per_task):\d+", binding)
    if not modelled or not cpus or not step.allocation or not step.allocation.gpus:
        return [(None, None)] * size
    masks = [cpus[index % len(cpus)] for index in range(size)]
    return [(gpus, None) for gpus in task_gpus(step.allocation, binding, masks)]


def _listed(step: JobStep, positions: Ids) -> tuple[Gpu, ...] | None:
    if step.gpus is None:
        return None
    return tuple(gpu for position, gpu in enumerate(step.gpus) if position in positions)


def _environment(step: JobStep, index: int, size: int) -> Variables:
    environment = Variables(step.call.environment)
    for name in step.rank_variables:
        environment.export(name, str(index))
    for launcher in step.launchers:
        environment.export(launcher.env.world_rank, str(step.first_rank + index))
        for name in (launcher.env.size, *(launcher.dialect or step.dialect).size_variables):
            environment.export(name, str(size))
    if step.is_srun:
        environment.export("SLURM_NODEID", str(step.first_rank // size))
        for name in _NOT_UNDER_SRUN:
            environment.unset(name)
        for name in GPU_VARIABLES:  # srun overwrites them
            environment.pop(name, None)
        if step.cpus_per_rank:
            environment.export("SLURM_CPUS_PER_TASK", str(step.cpus_per_rank))
    for setting in step.line.variables:
        name, joined, value = setting.partition("=")
        if joined:
            environment.export(name, value)
    return environment
