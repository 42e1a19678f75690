"""From a request and an allocation to the binding of one rank."""

import json
import os
from dataclasses import replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import parse_ids
from rankpin.mapper.binding.allocation import Allocation, gpu_devices
from rankpin.mapper.binding.apply import PLAN_VARIABLE, Binding
from rankpin.mapper.binding.assignment import Assignment, assignment, kernel_policy
from rankpin.mapper.binding.local_rank import SLURM, TORCHRUN, LocalRank
from rankpin.mapper.locality import gpu_distance, is_far
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request
from rankpin.mapper.topology.assembly import assemble
from rankpin.mapper.topology.drivers import identify
from rankpin.mapper.topology.live import live_node
from rankpin.mapper.topology.loading import load_node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.topology.sysfs import read_sysfs
from rankpin.mapper.variables import NODE_WIDE, YIELDS_TO

_ROOT = Path("/")


def whole_node(topology: str | None) -> Node:
    """This node before this job's limits on CPUs and memory, from a file or from itself."""
    if topology == "-":
        raise RankpinError("ranks cannot share standard input; give --topology a file")
    if not topology:
        return live_node()
    node, (_, confined) = load_node(topology), gpu_devices()
    # A file has every GPU, but this job's indices count only those that its cgroup allows.
    return identify(node, _ROOT, os.environ) if confined else node


def decide(
    node: Node,
    request: Request,
    local: LocalRank,
    allocation: Allocation,
    environ: dict[str, str],
    *,
    strict: bool,
) -> Binding:
    outer = [*_outer_settings(environ), *allocation.defaults]
    users = {name: value for name, value in environ.items() if name not in outer}
    request = replace(request.inheriting(users), ranks=local.size)
    if local.launcher is TORCHRUN:  # its programs select device LOCAL_RANK
        request = replace(request, all_gpus_visible=True)
    mems = parse_ids(allocation.mems) or None
    node = narrow(node, cpus=allocation.cpus or None, mems=mems)

    if allocation.gpu_binding:
        rank = _around_own_gpus(node, request, local, allocation, users)
        # These must be the same on all of a node's ranks, which were not planned together.
        rank = replace(rank, env={k: v for k, v in rank.env.items() if k not in NODE_WIDE})
        reporter = 0
        warnings = _far_gpus(node, rank, local, strict)
    else:
        ranks = plan(narrow(node, environ=users), request).ranks
        rank, warnings = ranks[local.index], []
        reporter = next((each.rank for each in ranks if kernel_policy(each.memory)), 0)

    changes = dict.fromkeys(outer) | rank.environment(users)
    rank = replace(
        rank,
        rank=local.index,
        env={name: value for name, value in changes.items() if value is not None},
        unset=tuple(name for name, value in changes.items() if value is None),
    )
    planned = Assignment(rank, local.launcher.name, local.size).to_json()
    return Binding(
        cpus=list(rank.cpus),
        policy=kernel_policy(rank.memory) or _undoing_srun(rank, environ),
        nodes=list(rank.memory.nodes),
        changes=changes | {PLAN_VARIABLE: json.dumps(planned, separators=(",", ":"))},
        strict=strict,
        reports=local.index == reporter,
        warnings=warnings,
    )


def _outer_settings(environ: dict[str, str]) -> list[str]:
    """Variables that an enclosing `rankpin exec` set, which must not pass for the user's own."""
    outer = assignment(environ)
    settings = outer.rank.env.items() if outer else ()
    return [name for name, value in settings if name in YIELDS_TO and environ.get(name) == value]


def _undoing_srun(rank: Rank, environ: dict[str, str]) -> str | None:
    """First touch needs no policy, unless `--mem-bind` left one that suited other CPUs."""
    bound = environ.get("SLURM_MEM_BIND_TYPE", "none") != "none"
    return "default" if bound and rank.memory.policy == "first-touch" else None


def _around_own_gpus(
    node: Node, request: Request, local: LocalRank, allocation: Allocation, environ: dict[str, str]
) -> Rank:
    """Keep the GPUs that this rank was assigned, on cores that no other rank will take."""
    mine = narrow(node, environ=environ)
    request = replace(request, all_gpus_visible=False, gpus=None)
    if place := _place_of_own_gpu(node, mine, request, allocation):
        cpus = place.cpus
    elif allocation.own_cpus:
        return plan(narrow(mine, cpus=allocation.own_cpus), replace(request, ranks=1)).ranks[0]
    elif allocation.gpu_binding == "wrapper" and len(node.gpus) > 1:
        # Most wrappers assign GPUs in order, as a plan does.
        cpus = plan(node, request).ranks[local.index].cpus
    else:  # a cgroup may show each rank other GPUs, so the common plan does without
        no_gpus = replace(request, gpus_per_rank=None, gpu_local=False)
        cpus = plan(replace(node, gpus=()), no_gpus).ranks[local.index].cpus
    alone = replace(request, ranks=1, reserve_per_l3=0, reserve_per_domain=0, gpu_local=False)
    return plan(mine, replace(alone, cpus=cpus, cores_per_rank=None)).ranks[0]


def _place_of_own_gpu(
    node: Node, mine: Node, request: Request, allocation: Allocation
) -> Rank | None:
    """Where each of the node's GPUs has one rank, that GPU names its place in a common plan."""
    if allocation.gpu_binding != "distinct" or len(mine.gpus) != 1:
        return None
    all_gpus = node.gpus
    if allocation.confined:  # the driver shows this rank its own GPU, but the PCI bus shows all
        all_gpus = _gpus_on_bus() if len(node.gpus) == 1 else ()
    if len(all_gpus) != request.ranks:
        return None
    [own] = mine.gpus
    for place in plan(replace(node, gpus=all_gpus), request).ranks:
        if any(
            g.pci == own.pci and (allocation.confined or g.index == own.index) for g in place.gpus
        ):
            return place
    return None


def _gpus_on_bus() -> tuple[Gpu, ...]:
    return assemble(read_sysfs(_ROOT), "sysfs").gpus


def _far_gpus(node: Node, rank: Rank, local: LocalRank, strict: bool) -> list[str]:
    given = [gpu for gpu in node.gpus if gpu.index in (own.index for own in rank.gpus)]
    if not is_far([gpu_distance(node, gpu, rank.cpus) for gpu in given], local_domain_full=True):
        return []
    fix = "leave the GPU variables as the job has them"
    if local.launcher is SLURM:
        fix = "use --gpus-per-node in place of --gpus-per-task or --gpu-bind"
    problem = f"local rank {local.index} is far from GPU {given[0].pci}, which it was handed; {fix}"
    if strict:
        raise RankpinError(problem)
    return [problem]
