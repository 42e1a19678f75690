"""Placing a rank whose GPUs srun or a wrapper has chosen already."""

from dataclasses import replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.allocation import Allocation
from rankpin.mapper.binding.local_rank import SLURM, LocalRank
from rankpin.mapper.locality import gpu_distance, is_far
from rankpin.mapper.node import Gpu, Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.request import Request
from rankpin.mapper.topology.assembly import assemble
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.topology.sysfs import read_sysfs
from rankpin.mapper.variables import NODE_WIDE


def around_own_gpus(
    node: Node, request: Request, local: LocalRank, allocation: Allocation, environ: dict[str, str]
) -> tuple[Rank, tuple[Rank, ...]]:
    """The rank, with its GPUs, on cores that no other will take; and the plan that says so.

    That plan is empty where the launcher has divided the cores too.
    """
    mine = narrow(node, environ=environ)
    if request.groups:
        raise RankpinError(
            "--group must choose the GPUs, but each rank was given its own; leave the GPU variables"
            " as the job has them, and under Slurm use --gpus-per-node"
        )
    in_order = replace(request, gpus=None)
    request = replace(in_order, all_gpus_visible=False)
    if found := _place_of_own_gpu(node, mine, request, allocation):
        common, index = found
    elif allocation.own_cpus:
        common, index = (), 0
    elif allocation.gpu_binding == "wrapper" and len(node.gpus) > 1:
        # Most wrappers assign the job's GPUs in order, as a plan does.
        common = plan(narrow(node, environ=allocation.job_gpus), in_order).ranks
        index = local.index
    else:  # a cgroup may show each rank other GPUs, so the common plan does without
        no_gpus = replace(request, gpus_per_rank=None, gpu_local=False)
        common, index = plan(replace(node, gpus=()), no_gpus).ranks, local.index

    if common:
        alone = replace(request, reserve_per_l3=0, reserve_per_domain=0, gpu_local=False)
        alone = replace(alone, cpus=common[index].cpus, cores_per_rank=None)
    else:
        mine, alone = narrow(mine, cpus=allocation.own_cpus), request
    [rank] = plan(mine, replace(alone, ranks=1)).ranks
    # These must be the same on all of a node's ranks, which were not planned together.
    env = {name: value for name, value in rank.env.items() if name not in NODE_WIDE}
    return replace(rank, rank=local.index, env=env), common


def _place_of_own_gpu(
    node: Node, mine: Node, request: Request, allocation: Allocation
) -> tuple[tuple[Rank, ...], int] | None:
    """Where each of the node's GPUs has one rank, that GPU names its place in a common plan."""
    if allocation.gpu_binding != "distinct" or len(mine.gpus) != 1:
        return None
    all_gpus = node.gpus
    if allocation.confined:  # the driver shows this rank its own GPU, but the PCI bus shows all
        all_gpus = _gpus_on_bus() if len(node.gpus) == 1 else ()
    if len(all_gpus) != request.ranks:
        return None
    [own] = mine.gpus
    common = plan(replace(node, gpus=all_gpus), request).ranks
    for place in common:
        for gpu in place.gpus:
            if gpu.pci == own.pci and (allocation.confined or gpu.index == own.index):
                return common, place.rank
    return None


def _gpus_on_bus() -> tuple[Gpu, ...]:
    return assemble(read_sysfs(Path("/")), "sysfs").gpus


def far_gpus(node: Node, rank: Rank, local: LocalRank, strict: bool) -> list[str]:
    given = [gpu for gpu in node.gpus if gpu.index in (own.index for own in rank.gpus)]
    if not is_far([gpu_distance(node, gpu, rank.cpus) for gpu in given], local_domain_full=True):
        return []
    fix = "leave the GPU variables as the job has them"
    if local.launcher is SLURM:
        fix = "use --gpus-per-node in place of --gpus-per-task or --gpu-bind"
    problem = (
        f"local rank {local.index} is far from GPU {given[0].pci}, which it was assigned; {fix}"
    )
    if strict:
        raise RankpinError(problem)
    return [problem]
