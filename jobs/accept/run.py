"""An acceptance run: choose the nodes, test each and their links, and repeat what looks slow."""

import functools
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.common.formatting import counted
from rankpin.common.grouping import grouped
from rankpin.common.hostlist import format_hosts, parse_hosts
from rankpin.jobs.accept import dispatch, links, suite, verdicts
from rankpin.jobs.accept.results import UNFINISHED, AcceptFolder, NodeResult, Pair, PairResult
from rankpin.jobs.accept.settings import AcceptSettings
from rankpin.jobs.accept.tasks import NodeTask, PairTask
from rankpin.jobs.accept.verdicts import Acceptance, Criteria
from rankpin.jobs.slurm.nodes import slurm_nodes
from rankpin.jobs.sweep.running import lease
from rankpin.jobs.sweep.running.rank_launcher import require_mpi4py


def settings_for(
    folder: AcceptFolder, given: Mapping[str, Any], count: int | None, nodelist: str | None
) -> AcceptSettings:
    """What is not `given` stays as the folder has it."""
    stored = folder.read_settings()
    settings = replace(
        stored or AcceptSettings(level="burn" if "duration" in given else "quick"), **given
    )
    if stored and (stored.level, stored.burn_seconds) != (settings.level, settings.burn_seconds):
        raise RankpinError(
            f"{folder.path} holds a {stored.level} run with a burn of {stored.burn_seconds:g} s;"
            " choose another --out"
        )
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        raise RankpinError("accept starts its own ranks; run it once, without srun")
    if count and nodelist is not None:
        raise RankpinError("-N and --nodelist each choose the nodes; give only one")
    hosts = _slurm_hosts(settings, count, nodelist)
    if settings.links == "pairs" and len(hosts) > links.MOST_FOR_ALL_PAIRS:
        most = links.MOST_FOR_ALL_PAIRS
        raise RankpinError(f"--links pairs takes at most {most} nodes; split the list")
    return replace(settings, hosts=tuple(hosts or [socket.gethostname()]), on_slurm=bool(hosts))


def _slurm_hosts(
    settings: AcceptSettings, count: int | None, nodelist: str | None
) -> Sequence[str]:
    """None stands for this machine."""
    ours, earlier = dispatch.allocation(), settings.hosts if settings.on_slurm else ()
    if nodelist is not None:
        hosts = parse_hosts(nodelist)
        new = set(hosts) - {*ours, *earlier}
        if new and (unknown := new - slurm_nodes().keys()):
            raise RankpinError(f"Slurm has no node {format_hosts(unknown)}")
        return hosts
    if ours:
        if count and count > len(ours):
            raise RankpinError(f"-N {count} is more than this allocation's {len(ours)}")
        return ours[:count]
    if earlier and count in (None, len(earlier)):
        return earlier
    if count is None and settings.partition:
        raise RankpinError("say which of the partition's nodes to test, with -N or --nodelist")
    if count is None or (count == 1 and not settings.partition):
        return []
    return _pick(settings, count)


def _pick(settings: AcceptSettings, count: int) -> list[str]:
    """Idle nodes first."""
    nodes, partition = slurm_nodes(), dispatch.job_template(settings).partition
    hosts = [
        host
        for host, node in nodes.items()
        if (partition in node.partitions if partition else node.in_default_partition)
        and node.gpus >= (settings.gpus_per_node or 0)
    ]
    if len(hosts) < count:
        where = f"partition {partition}" if partition else "the default partition"
        suitable = counted(len(hosts), "suitable node")
        raise RankpinError(f"{where} has {suitable}, not {count}; see -p and --nodelist")
    best = sorted(hosts, key=lambda host: (not nodes[host].takes_jobs, nodes[host].state != "idle"))
    chosen = set(best[:count])
    return [host for host in hosts if host in chosen]


class AcceptanceRun:
    def __init__(self, folder: AcceptFolder, criteria: Criteria, note: Callable[[str], None]):
        self._folder, self._criteria, self._note = folder, criteria, note
        self._settings = criteria.settings
        self._results: dict[str, NodeResult] = {}

    def run(self, retry: bool) -> Acceptance:
        folder = self._folder

        @functools.cache
        def waiting(holder: str) -> None:
            self._note(f"waiting for {holder}, which uses {folder.path}")

        folder.create()
        with lease.held(folder.path / "locks", waiting):
            folder.write_settings(self._settings)
            self._read(self._settings.hosts)
            if retry:
                self._set_aside_rejected()
            self._test_nodes()
            self._test_links()
            return self._retest_slow_figures()

    def _read(self, hosts: Iterable[str]) -> None:
        self._results |= {host: self._folder.read_node(host) for host in hosts}

    def _judge(self) -> Acceptance:
        return verdicts.judge(self._criteria, [*self._results.values()], self._folder.read_pairs())

    def _set_aside_rejected(self) -> None:
        """Unfinished nodes resume in any case, and may still have a job."""
        folder = self._folder
        rejected = {node.host for node in self._judge().rejected if not node.result.error}
        for host in rejected:
            folder.set_aside(folder.of_node(host))
        for result in folder.read_pairs():
            if rejected.intersection(result.pair.hosts):
                folder.set_aside(folder.of_pair(result.pair))
        self._read(rejected)

    def _test_nodes(self) -> None:
        left = [host for host, result in self._results.items() if result.error]
        if kept := len(self._results) - len(left):
            self._note(f"keeping the earlier results of {counted(kept, 'node')}")
        if not left:
            return
        require_mpi4py([suite.link_point(())], loadable=not self._settings.on_slurm)
        for host in left:
            if self._results[host].error != UNFINISHED:
                self._folder.write_node(NodeResult(host, UNFINISHED))
        self._note(f"testing {format_hosts(left)}, level {self._settings.level}")
        self._run_on(dict.fromkeys(left, ()))

    def _retest_slow_figures(self) -> Acceptance:
        """New figures move the fleet's median a little, which can make further suspects."""
        tried: set[tuple[str, str]] = set()
        while suspects := (acceptance := self._judge()).suspects - tried:
            tried |= suspects
            by_host = grouped(sorted(suspects), lambda suspect: suspect[0])
            self._note(f"repeating what looks slow on {format_hosts(by_host)}")
            self._run_on({host: tuple(test for _, test in own) for host, own in by_host.items()})
        return acceptance

    def _run_on(self, retests: Mapping[str, tuple[str, ...]]) -> None:
        tasks = [NodeTask(self._folder, self._settings, *each) for each in retests.items()]
        dispatch.run_tasks(tasks, self._note)
        self._read(retests)

    def _test_links(self) -> None:
        mode, hosts = self._settings.links, verdicts.linkable([*self._results.values()])
        if mode == "none":
            return
        results = verdicts.among(hosts, self._folder.read_pairs())
        while pairs := links.next_round(hosts, results, all_pairs=mode == "pairs"):
            self._note(f"links, round {pairs[0].stage}: {counted(len(pairs), 'pair')}")
            results += self._test_pairs(pairs)
        while pair := links.next_retest(hosts, results, self._criteria.least_link_rate(results)):
            self._note(f"links: {' and '.join(pair.hosts)} alone")
            results += self._test_pairs([pair])

    def _test_pairs(self, pairs: Sequence[Pair]) -> list[PairResult]:
        dispatch.run_tasks([PairTask(self._folder, self._settings, p) for p in pairs], self._note)
        return [self._folder.read_pair(p) or PairResult(p, None, "no result") for p in pairs]
