"""From a request and an allocation to the binding of one rank."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.idlist import parse_ids
from rankpin.mapper.binding import gpu_lists
from rankpin.mapper.binding.allocation import Allocation, gpu_devices
from rankpin.mapper.binding.apply import PLAN_VARIABLE, Binding
from rankpin.mapper.binding.assigned_gpus import around_own_gpus, far_gpus
from rankpin.mapper.binding.assignment import Assignment, assignment, kernel_policy
from rankpin.mapper.binding.library_config import library_settings
from rankpin.mapper.binding.local_rank import LocalRank
from rankpin.mapper.binding.program import for_program, starts_container
from rankpin.mapper.binding.quota import within_quota
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan, Rank
from rankpin.mapper.planner.planning import plan
from rankpin.mapper.planner.resources import with_gpus
from rankpin.mapper.request import Request
from rankpin.mapper.topology.drivers import identify
from rankpin.mapper.topology.live import live_node
from rankpin.mapper.topology.loading import load_node
from rankpin.mapper.topology.narrowing import narrow
from rankpin.mapper.variables import YIELDS_TO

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
    program: Sequence[str] = (),
) -> Binding:
    planned = NodeBindings(node, request, local, allocation, environ, strict, program)
    return planned.binding(local.index)


class NodeBindings:
    """The plan that a node's ranks share, as rank `local` works it out."""

    def __init__(
        self,
        node: Node,
        request: Request,
        local: LocalRank,
        allocation: Allocation,
        environ: dict[str, str],
        strict: bool,
        program: Sequence[str],
    ) -> None:
        self.local, self.allocation, self.environ = local, allocation, environ
        self.strict, self.program, self.options = strict, program, request.to_arguments()
        self.not_users = [*_outer_settings(environ), *allocation.defaults]
        self.users = {name: value for name, value in environ.items() if name not in self.not_users}
        self.settings = library_settings(self.users) | self.users
        request = replace(request.inheriting(self.users), ranks=local.size)
        if allocation.opens_local_rank:
            request = replace(request, all_gpus_visible=True)
        node = narrow(node, cpus=allocation.cpus or None, mems=parse_ids(allocation.mems) or None)
        self.request, self.visible = request, narrow(node, environ=self.users)

        if allocation.gpu_binding:
            own, common = around_own_gpus(node, request, local, allocation, self.users)
            ranks = (own,) * local.size  # all that is known of the others
            self.warnings = far_gpus(node, own, local, strict)
        else:
            ranks = common = plan(self.visible, request).ranks
            self.warnings = []
        limited = within_quota(Plan(ranks), request, allocation.quota)
        self.ranks, self.notes = limited.ranks, limited.notes
        self.reporter = next((at for at, r in enumerate(ranks) if kernel_policy(r.memory)), 0)
        places = ascii((local.size, [(rank.cpus, rank.gpus) for rank in common]))
        self.digest = hashlib.sha256(places.encode()).hexdigest()[:12]

    def binding(self, index: int) -> Binding:
        rank, request = self.ranks[index], self.request.of_rank(index)
        gpus = gpu_lists.gpus_of(rank, with_gpus(self.visible, replace(request, gpus=None)))
        rank = for_program(rank, request, self.program, self.local.launcher)
        mps = gpu_lists.mps_devices(rank, self.ranks, self.visible) if request.mps else []
        if mps and not self.environ.get("CUDA_MPS_PIPE_DIRECTORY"):
            rank = gpu_lists.as_mps_client(rank, mps)
        else:
            rank, mps = gpu_lists.unchanged_if_all(rank, self.visible, self.users), []

        changes = dict.fromkeys(self.not_users) | rank.environment(self.settings)
        rank = replace(
            rank,
            env={name: value for name, value in changes.items() if value is not None},
            unset=tuple(name for name, value in changes.items() if value is None),
        )
        outer = assignment(self.environ)
        lineage = (*(outer.lineage if outer else ()), f"{self.digest}:{index}")
        planned = Assignment(rank, self.local.launcher.name, self.local.size, lineage, self.options)
        reports = index == self.reporter
        return Binding(
            cpus=list(rank.cpus),
            policy=kernel_policy(rank.memory) or _undoing_srun(rank, self.environ),
            nodes=list(rank.memory.nodes),
            gpus=[gpu_lists.physical_name(gpu) for gpu in gpus],
            lineage=list(lineage),
            mps={gpu_lists.physical_name(gpu): gpu_lists.mps_name(gpu) for gpu in mps},
            changes=changes | {PLAN_VARIABLE: json.dumps(planned.to_json(), separators=(",", ":"))},
            in_container=starts_container(self.program),
            strict=self.strict,
            reports=reports,
            warnings=[*self.warnings, *(self.notes if reports else ())],
        )


def keep(earlier: Assignment, *, strict: bool, program: Sequence[str]) -> Binding:
    """For a rank that is bound already, and asks for the same again."""
    return Binding(
        cpus=list(earlier.rank.cpus),
        policy=None,
        nodes=[],
        gpus=[gpu.pci for gpu in earlier.rank.gpus if gpu.pci],
        lineage=[*earlier.lineage, f"kept:{earlier.rank.rank}"],
        mps={},
        changes={},
        in_container=starts_container(program),
        strict=strict,
        reports=False,
        warnings=[],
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
