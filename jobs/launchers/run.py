"""`rankpin run`: bound ranks from one command."""

import os
import signal
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.exec.execute import locate
from rankpin.jobs.launchers.launcher import Command, Launcher
from rankpin.jobs.launchers.registry import reachable_nodes
from rankpin.jobs.launchers.supervise import exit_status, forwarding_signals, launched, wait
from rankpin.jobs.shape import JobShape, plan_here


@dataclass(frozen=True)
class Run:
    launcher: Launcher
    shape: JobShape
    args: ExecArgs

    def command(self) -> Command:
        return self.launcher.command(self.shape, self.args.program, self.args.options)

    @property
    def stays_here(self) -> bool:
        """Whether every rank is sure to run on this machine."""
        alone = reachable_nodes(self.launcher) == 1 and not self.launcher.job_variable
        return alone and self.shape.nodes == 1

    def refuse_early(self) -> None:
        """Say once, here, what every rank would otherwise say."""
        reach = reachable_nodes(self.launcher)
        if reach is not None and reach < self.shape.nodes and not self.launcher.extra:
            raise RankpinError(
                f"{self.shape.nodes} nodes were asked for, but {self.launcher.path} has {reach};"
                " start inside a larger allocation, or pass a host file with --launcher-arg"
            )
        if self.shape.nodes == 1 and not self.launcher.job_variable:
            for program in self.args.programs:
                locate(program[0], dict(os.environ))
            plan_here(self.args.request, self.shape.ranks, self.args.topology)

    def start(self) -> int:
        """The exit status, once the launcher and all its processes have ended."""
        return wait_for(self.command())


def wait_for(command: Command, stdout: int | None = None) -> int:
    with launched(command, stdout=stdout) as process, forwarding_signals(process) as received:
        returncode = wait(process)
    # Hydra may exit with 0 after it has terminated its ranks.
    terminated = returncode == 0 and signal.SIGTERM in received
    return exit_status(-signal.SIGTERM if terminated else returncode)
