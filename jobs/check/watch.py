"""Watching ranks that are already running on this node."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from rankpin.common.grouping import grouped
from rankpin.jobs.check.gpu_monitor import GpuMonitor
from rankpin.jobs.check.node_report import NodeReport
from rankpin.jobs.check.ranks import ranks_of_processes
from rankpin.jobs.check.sampler import SHORTEST_PAUSE, RankSampler
from rankpin.jobs.check.verdict import Verdict, judge
from rankpin.mapper.binding.observe import Observation
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan

GLANCE_SECONDS = 0.5  # without --watch: long enough to see threads queue for a CPU
SAMPLE_SECONDS = 1.0
_SECOND_LOOKS = 10  # at a rank that has given no sample that counts

Progress = Callable[[Verdict], None]


class NodeWatch:
    def __init__(self, ranks: Sequence[Observation], node: Node, ignored: Collection[int]) -> None:
        self.gpus = GpuMonitor(node, len(ranks))
        self._samplers = [RankSampler(rank, node, ignored=ignored) for rank in ranks]

    def run(self, seconds: float) -> Iterator[list[Observation]]:
        """Sample for so long, or until all ranks end. Gives them as they are after each round."""
        self._sample(self._samplers)
        start = time.monotonic()
        while (left := start + seconds - time.monotonic()) > 0:
            if not (running := [sampler for sampler in self._samplers if sampler.running]):
                return
            time.sleep(left if left < 1.5 * SAMPLE_SECONDS else SAMPLE_SECONDS)
            self._sample([s for s in running if not (s.latest.observed and s.budget.delay())])
            for _ in range(_SECOND_LOOKS):
                if unseen := [s for s in running if s.running and not s.latest.observed]:
                    time.sleep(SHORTEST_PAUSE)
                    self._sample(unseen)
            yield [sampler.latest for sampler in self._samplers]

    def summary(self) -> list[Observation]:
        return [sampler.summary() for sampler in self._samplers]

    def _sample(self, samplers: Iterable[RankSampler]) -> None:
        self.gpus.poll()
        for sampler in samplers:
            sampler.sample(self.gpus.loads)


def check_processes(
    pids: Iterable[int], node: Node, seconds: float, plan: Plan | None, progress: Progress | None
) -> Verdict:
    """Ctrl-C ends the watch early, with the verdict so far."""
    ranks = ranks_of_processes(pids)
    jobs = {rank.host: NodeReport.around(rank, node) for rank in ranks}
    watch = NodeWatch(ranks, node, ignored=[os.getpid()])

    def verdict(seen: list[Observation]) -> Verdict:
        by_host = grouped(seen, lambda rank: rank.host).items()
        reports = [jobs[host].having(own, watch.gpus.in_use) for host, own in by_host]
        return judge(reports, plan=plan)

    with contextlib.suppress(KeyboardInterrupt):
        for latest in watch.run(seconds):
            if progress:
                progress(verdict(latest))
    return verdict(watch.summary())
