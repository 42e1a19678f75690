"""`rankpin run`: bound ranks from one command, checked as they run if that is asked for."""

import os
import signal
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.jobs.check.verdict import Verdict, judge
from rankpin.jobs.check.watch import read_reports
from rankpin.jobs.exec.cold import Call
from rankpin.jobs.exec.execute import locate
from rankpin.jobs.launchers.launchers import KINDS, Command, Launcher, Layout, nodes_at_hand
from rankpin.jobs.launchers.supervise import exit_status, forwarding_signals, launched
from rankpin.mapper.narrowing import narrow
from rankpin.mapper.placement import Plan
from rankpin.mapper.planner.planning import plan

_STDERR = 2


@dataclass(frozen=True)
class Run:
    launcher: Launcher
    layout: Layout
    call: Call

    def command(self) -> Command:
        return self.launcher.command(self.layout, self.call.program, self.call.options)

    def refuse_early(self) -> None:
        """Say once, here, what every rank would otherwise say."""
        reach = nodes_at_hand(self.launcher)
        if reach is not None and reach < self.layout.nodes and not self.launcher.extra:
            raise RankpinError(
                f"{self.layout.nodes} nodes were asked for, but {self.launcher.path} has {reach};"
                " start inside a larger allocation, or pass a host file with --launcher-arg"
            )
        if self.layout.nodes == 1 and not KINDS[self.launcher.kind].inside:
            locate(self.call.program[0], dict(os.environ))
            plan_here(self.call, self.layout.ranks)

    def start(self) -> int:
        """The exit status, once the launcher and all its processes have ended."""
        return _wait_for(self.command())

    def start_checked(self, *, keep_stdout_clear: bool) -> tuple[int, Verdict]:
        """Also the verdict. To keep stdout clear for it, the program's goes to stderr."""
        # Ranks on other nodes share the working directory, but not /tmp.
        local = nodes_at_hand(self.launcher) == 1 and not KINDS[self.launcher.kind].inside
        with _scratch(None if local and self.layout.nodes == 1 else os.getcwd()) as folder:
            witness = (sys.executable, "-P", "-m", "rankpin.jobs.check.watch", folder)
            program = (*witness, *self.call.options, "--", *self.call.program)
            command = self.launcher.command(self.layout, program, placement=None)
            status = _wait_for(command, stdout=_STDERR if keep_stdout_clear else None)
            return status, judge(read_reports(Path(folder)), expected=self.layout.ranks)


def choose_layout(call: Call, nodes: int | None, ranks: int | None, per_node: int | None) -> Layout:
    """From any of the three counts. With none of ranks, as many as the planner gives this node."""
    if ranks is None:
        nodes = nodes or 1
        return Layout(nodes, nodes * (per_node or len(plan_here(call, None).ranks)))
    layout = Layout(nodes or (-(-ranks // per_node) if per_node else 1), ranks)
    if layout.nodes > ranks:
        raise RankpinError(f"{ranks} ranks cannot fill {layout.nodes} nodes; raise -n or lower -N")
    if per_node and per_node != layout.ranks_per_node:
        raise RankpinError(
            f"{ranks} ranks on {layout.nodes} nodes make {layout.ranks_per_node} per node,"
            f" not {per_node}; drop -n or --ranks-per-node"
        )
    return layout


def plan_here(call: Call, ranks: int | None) -> Plan:
    node = narrow(call.node(os.environ), cpus=procfs.affinity(0) or None, environ=os.environ)
    return plan(node, replace(call.request.inheriting(os.environ), ranks=ranks))


def _wait_for(command: Command, stdout: int | None = None) -> int:
    with launched(command, stdout=stdout) as process, forwarding_signals(process) as received:
        returncode = process.wait()
    # Hydra may exit with 0 after it has terminated its ranks.
    terminated = returncode == 0 and signal.SIGTERM in received
    return exit_status(-signal.SIGTERM if terminated else returncode)


def _scratch(parent: str | None) -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(
            ".check", ".rankpin-", parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise RankpinError(
            f"--check collects the ranks' reports in {parent or 'a temporary folder'}, which cannot"
            f" be written ({error.strerror}); run from a folder that all nodes can write"
        ) from error
