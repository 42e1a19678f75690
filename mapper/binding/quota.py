"""Thread counts under a cgroup's CPU quota, where more threads than that are only throttled."""

from dataclasses import replace

from rankpin.common.formatting import counted
from rankpin.mapper.placement import Plan, Rank
from rankpin.mapper.request import Request


def within_quota(plan: Plan, request: Request, quota: float | None) -> Plan:
    """`plan` with the CPUs that it had, but default thread counts that add up to `quota`."""
    total = sum(rank.threads for rank in plan.ranks)
    if quota is None or quota >= total:
        return plan

    def limited(rank: Rank) -> Rank:
        if request.of_rank(rank.rank).threads_per_rank is not None:
            return rank
        threads = max(1, int(rank.threads * quota / total))
        counts = {name: str(threads) for name in rank.env if name.endswith("_NUM_THREADS")}
        return replace(rank, threads=threads, env={**rank.env, **counts})

    ranks = tuple(map(limited, plan.ranks))
    if ranks == plan.ranks:
        return plan
    note = (
        f"a cgroup's quota allows the time of {quota:g} CPU{'' if quota == 1 else 's'}, so the plan"
        f" has {counted(sum(rank.threads for rank in ranks), 'thread')} in all, not {total};"
        " --threads-per-rank overrides that"
    )
    return Plan(ranks, (*plan.notes, note))
