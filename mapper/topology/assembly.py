"""From a survey to a Node: which domain each core is in, and what each memory is for."""

import re
from collections import Counter
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import numbered
from rankpin.mapper.node import MAX_CPUS, MAX_DEVICES, MAX_NUMA_NODES, Core, Node, Numa
from rankpin.mapper.topology.gpus import find_gpus
from rankpin.mapper.topology.narrowing import keep_cpus
from rankpin.mapper.topology.nics import find_nics
from rankpin.mapper.topology.survey import FoundCore, FoundMemory, Survey

_LABELS = {"hbm": "hbm", "mcdram": "hbm", "gpumemory": "gpu", "nvm": "expansion"}
_CPUS_WITH_HBM = re.compile(r"\bMax\b|\bPhi\b|Genuine Intel|^$")
# Below this share of the best core's speed a core is of another kind, not just of another bin.
_LITTLE = 0.85


def assemble(survey: Survey, source: str) -> Node:
    cpus = [cpu for core in survey.cores for cpu in core.cpus]
    _check(survey, cpus)
    memories = sorted(survey.memories, key=lambda memory: memory.index)
    memories = memories or [FoundMemory(0, frozenset(cpus), 0)]
    domain = _domains(memories, survey.cores)
    gpus, nics = find_gpus(survey.devices), find_nics(survey.devices)
    if max(len(gpus), len(nics)) > MAX_DEVICES:
        raise RankpinError(f"it has more GPUs or NICs than the limit of {MAX_DEVICES}")
    # Only on Power and Grace does an NVIDIA GPU's memory appear as a NUMA node.
    coherent = any(g.vendor == "nvidia" for g in gpus) and "x86" not in survey.architecture
    node = Node(
        cores=_cores(survey, domain),
        numa=_numa(survey, memories, domain, coherent),
        gpus=gpus,
        nics=nics,
        name=survey.name,
        cpu_model=" ".join(survey.cpu_model.split()),
        source=source,
    )
    if survey.allowed_cpus is not None:
        node = keep_cpus(node, survey.allowed_cpus)
    if strays := [cpu for cpu in node.cpus if cpu not in domain[cpu].cpus]:
        node = node.noting(f"no NUMA node holds {numbered('CPU', strays)}, so one is borrowed")
    if not node.cores:
        raise RankpinError("none of its CPUs is allowed; export it again from inside a job")
    return node


def _check(survey: Survey, cpus: list[int]) -> None:
    if not cpus:
        raise RankpinError("it has no cores; export the node again, unfiltered: lstopo node.xml")
    for what, ids, limit in (
        ("CPU", cpus, MAX_CPUS),
        ("NUMA node", [memory.index for memory in survey.memories], MAX_NUMA_NODES),
    ):
        if len(ids) > limit:
            raise RankpinError(f"it has more {what}s than the limit of {limit}")
        if repeated := [number for number, count in Counter(ids).items() if count > 1]:
            raise RankpinError(f"it has {what} {repeated[0]} twice; give one node, as exported")


def _labelled(memory: FoundMemory) -> str | None:
    label = memory.label.lower()
    return "expansion" if label.startswith("cxl") else _LABELS.get(label)


def _domains(memories: list[FoundMemory], cores: list[FoundCore]) -> dict[int, FoundMemory]:
    """Each CPU's own NUMA node. Linux numbers those with CPUs before those without."""
    claims = sorted(memories, key=lambda m: (_labelled(m) is not None, len(m.cpus), m.index))
    own = {cpu: memory for memory in reversed(claims) for cpu in memory.cpus}
    # An export leaves out the NUMA nodes whose memory is disallowed, but not their CPUs.
    spare = {core.package: own[core.cpus[0]] for core in reversed(cores) if core.cpus[0] in own}
    return {
        cpu: own.get(cpu) or spare.get(core.package, memories[0])
        for core in cores
        for cpu in core.cpus
    }


def _cores(survey: Survey, domain: dict[int, FoundMemory]) -> tuple[Core, ...]:
    best = max(survey.speeds.values(), default=0)
    sharers = Counter(core.l2 for core in survey.cores)
    return tuple(
        Core(
            cpus=tuple(sorted(core.cpus)),
            package=core.package,
            numa=domain[core.cpus[0]].index,
            l3=core.l3,
            little=survey.speeds.get(core.cpus[0], best) < _LITTLE * best,
            l2=core.l2 if sharers[core.l2] > 1 else None,
        )
        for core in survey.cores
    )


def _numa(
    survey: Survey, memories: list[FoundMemory], domain: dict[int, FoundMemory], coherent: bool
) -> tuple[Numa, ...]:
    owners = {memory.index for memory in domain.values()}
    least_dram = min(memory.size for memory in domain.values())
    sized = any(memory.size for memory in memories)

    def kind(memory: FoundMemory) -> str:
        if sized and not memory.size:
            return "none"
        if memory.index in owners:
            return "dram"  # even HBM is ordinary memory where there is no other
        if label := _labelled(memory):
            return label
        if coherent:
            return "gpu"
        if beside := next((domain[cpu] for cpu in memory.cpus if cpu in domain), None):
            small = memory.size < beside.size
        else:  # it could also be DRAM whose CPUs were left out, but that is about as large
            small = bool(survey.cpu_model) and 2 * memory.size < least_dram
        return "hbm" if small and _CPUS_WITH_HBM.search(survey.cpu_model) else "expansion"

    allowed = survey.allowed_memories
    nodes = [
        Numa(
            index=memory.index,
            cpus=frozenset(memory.cpus & domain.keys()),
            size=memory.size,
            kind=kind(memory),
            allowed=allowed is None or memory.index in allowed,
        )
        for memory in memories
    ]
    try:
        rows = [tuple(survey.distances[a.index][b.index] for b in nodes) for a in nodes]
    except KeyError:
        return tuple(nodes)
    return tuple(replace(node, distances=row) for node, row in zip(nodes, rows, strict=True))
