"""The ways worth trying to lay a program's ranks and threads out on a node."""

import itertools
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.jobs.shape import plan_for
from rankpin.jobs.sweep.points import Placement
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan, Rank
from rankpin.mapper.request import Request

_RANKS_PER_GPU = (1, 2, 4, 8)


@dataclass(frozen=True)
class NodeLayout:
    ranks: int
    threads: int | None  # None where the ranks have unlike counts
    placement: Placement


@dataclass(frozen=True)
class LayoutSpace:
    node: Node
    fixed: Request  # the options that the user chose, which are not searched
    pinned: bool = False  # whether the program's threads are pinned by default
    has_mps: bool = False
    rank_counts: Sequence[int] = ()  # if the user has restricted them
    one_thread_count: bool = False  # the command names it, so it must hold for every rank

    def baselines(self) -> list[NodeLayout]:
        """The default plan, and as many ranks and threads unbound."""
        usual = len(plan_for(self.node, self.fixed, None).ranks)
        counts = sorted(self.rank_counts, key=lambda count: count != usual) or [usual]
        for ranks in counts:
            if found := self._layout(ranks, {}):
                default, plan = found
                threads = min(rank.threads for rank in plan.ranks)
                return [default, NodeLayout(ranks, threads, Placement("none", None))]
        plan_for(self.node, self.fixed, counts[0])  # if the planner has a reason, it is the best
        raise RankpinError(
            f"{counted(counts[0], 'rank')} would oversubscribe this node's"
            f" {counted(len(self.node.cpus), 'CPU')}; ask for fewer ranks or threads"
        )

    def layouts(self) -> list[NodeLayout]:
        """Of those whose plans are equal, the one with the fewest options."""
        distinct: dict[Hashable, NodeLayout] = {}
        for ranks in self.rank_counts or self._sensible_counts():
            for options in sorted(self._option_sets(), key=len):
                for layout, effect in self._with_thread_counts(ranks, options):
                    distinct.setdefault(effect, layout)
        return list(distinct.values())

    def _sensible_counts(self) -> list[int]:
        """Multiples of the GPUs, or else of the NUMA domains, that leave each rank a core."""
        default = plan_for(self.node, self.fixed, None)
        cores = {self.node.core_of[cpu] for rank in default.ranks for cpu in rank.cpus}
        if self.fixed.cores_per_rank is None and not self.fixed.cpus:
            cores = set(self.node.cores)
        domains, usual = len({core.numa for core in cores}), len(default.ranks)
        per_domain = [domains << power for power in range(len(cores).bit_length())]
        if any(rank.gpus for rank in default.ranks):
            counts = [usual * each for each in _RANKS_PER_GPU]
            counts += [count for count in per_domain[:2] if count % usual == 0]
        else:
            packages, caches = ({core.package for core in cores}, {core.l3 for core in cores})
            counts = [1, len(packages), len(caches), len(cores)]
            # A count that leaves over a quarter of the cores idle or uneven is no contender.
            counts += [count for count in per_domain if len(cores) % count <= len(cores) / 4]
        return sorted({usual, *(count for count in counts if count <= len(cores))})

    def _option_sets(self) -> Iterator[dict[str, Any]]:
        """Every combination of departures from the default, among options that are not fixed."""
        has_hbm = any(numa.kind == "hbm" for numa in self.node.numa)
        departures: dict[str, list[Any]] = {
            "smt": [max(len(core.cpus) for core in self.node.cores)],
            "memory": ["interleave", "hbm"] if has_hbm else ["interleave"],
            "gpu_local": [True] if self.node.gpus else [],
            "pin_threads": ["no" if self.pinned else "yes"],
            "mps": [True] if self.has_mps else [],
        }
        chosen = self.fixed.to_options()
        axes = {name: [None, *values] for name, values in departures.items() if name not in chosen}
        for values in itertools.product(*axes.values()):
            yield {name: value for name, value in zip(axes, values, strict=True) if value}

    def _with_thread_counts(
        self, ranks: int, options: dict[str, Any]
    ) -> Iterator[tuple[NodeLayout, Hashable]]:
        """A thread for each CPU, and half as many, which can suit a memory-bound program."""
        if not (found := self._layout(ranks, options)):
            return
        yield found[0], (_effect(found[1]), "mps" in options)
        half = min(rank.threads for rank in found[1].ranks) // 2
        free = self.fixed.threads_per_rank is None and "smt" not in options
        if half and free and (halved := self._layout(ranks, options, half)):
            yield halved[0], (_effect(halved[1]), "mps" in options)

    def _layout(
        self, ranks: int, options: dict[str, Any], threads: int | None = None
    ) -> tuple[NodeLayout, Plan] | None:
        """None if the planner refuses it, or if it would oversubscribe."""
        request = replace(self.fixed, **options)
        threads = threads or request.threads_per_rank
        pin = "yes" if self.pinned and request.pin_threads == "auto" else request.pin_threads
        try:
            plan = plan_for(
                self.node, replace(request, threads_per_rank=threads, pin_threads=pin), ranks
            )
        except RankpinError:
            return None
        if _oversubscribes(plan) or ("mps" in options and not self._shares_nvidia_gpu(plan)):
            return None
        counts = {rank.threads for rank in plan.ranks}
        if threads is None and len(counts) > 1 and self.one_thread_count:
            return self._layout(ranks, options, min(counts))
        if threads is None and len(counts) == 1:
            (threads,) = counts
        # The count goes on the threads axis, which wins over a variable that the user has set.
        arguments = (replace(request, threads_per_rank=None) if threads else request).to_arguments()
        name = " ".join(_flag_text(*option) for option in options.items()) or "auto"
        return NodeLayout(ranks, threads or None, Placement(name, tuple(arguments))), plan

    def _shares_nvidia_gpu(self, plan: Plan) -> bool:
        nvidia = {gpu.index for gpu in self.node.gpus if gpu.vendor == "nvidia"}
        used = [gpu.index for rank in plan.ranks for gpu in rank.gpus if gpu.index in nvidia]
        return len(set(used)) < len(used)


def _flag_text(name: str, value: object) -> str:
    return name.replace("_", "-") + ("" if value is True else f"={value}")


def _oversubscribes(plan: Plan) -> bool:
    cpus = [cpu for rank in plan.ranks for cpu in rank.cpus]
    return len(set(cpus)) < len(cpus) or any(r.threads > len(r.cpus) for r in plan.ranks)


def _effect(plan: Plan) -> Hashable:
    """Equal for plans that a program could not tell apart."""
    return tuple(map(_effect_on_rank, plan.ranks))


def _effect_on_rank(rank: Rank) -> Hashable:
    # Over one NUMA node every policy puts pages there, and on one CPU a thread is pinned already.
    memory = rank.memory if len(rank.memory.nodes) > 1 else rank.memory.nodes
    pinned = len(rank.cpus) > 1 and "OMP_PROC_BIND" in rank.environment(os.environ)
    return rank.cpus, rank.threads, memory, rank.gpus, rank.nics, pinned
