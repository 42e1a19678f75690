"""The command that starts a point's ranks with the launcher at hand."""

import contextlib
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.launchers.launcher import RANKPIN, Command, Launcher
from rankpin.jobs.launchers.mpi import mpi4py_banner, mpi_of_mpi4py, mpi_of_program
from rankpin.jobs.launchers.registry import find_launcher, reachable_nodes
from rankpin.jobs.launchers.supervise import launched
from rankpin.jobs.shape import JobShape, plan_here
from rankpin.jobs.sweep.points import Point, RunConfig
from rankpin.jobs.sweep.user_command import UserCommand, input_links
from rankpin.mapper.node import Node
from rankpin.mapper.topology.loading import load_node, read_node

_PROBE_SECONDS = 120
_PROBE = "from rankpin.kernels.runtime.device import has_gpu; print('gpu:', has_gpu())"


@dataclass(frozen=True)
class RankLauncher:
    kind: str | None = None  # of launcher, if the user chose one
    extra: Sequence[str] = ()  # the user's own arguments for it

    def launcher(self, point: Point | None = None) -> Launcher:
        """A command's own MPI decides, if it has one; otherwise mpi4py's."""
        is_command = point and point.workload.is_command
        mpi = mpi_of_program(UserCommand.of(point).words[0]) if point and is_command else None
        return replace(find_launcher(mpi or mpi_of_mpi4py(), self.kind), extra=tuple(self.extra))

    def command(self, point: Point, launch_folder: Path) -> tuple[Command, tuple[str, ...]]:
        """The whole command, and the part of it that is the launcher and its flags."""
        config = point.config
        module = "command_rank" if point.workload.is_command else "workload_rank"
        rank = [
            sys.executable,
            "-P",
            "-m",
            f"rankpin.jobs.sweep.ranks.{module}",
            str(launch_folder),
        ]
        if config.planner_arguments is not None and not point.workload.is_command:
            rank = [*RANKPIN, "exec", "--no-defaults", *config.planner_arguments, "--", *rank]
        # Both ways: Open MPI forwards few variables, and some are meant for the launcher itself.
        if variables := config.variables:
            rank = ["env", *(f"{name}={value}" for name, value in variables.items()), *rank]
        command = self.launcher(point).command(config.shape(), rank, None)
        changes = {**command.changes, **variables}
        return replace(command, changes=changes), command.argv[: -len(rank)]

    def run_options(self) -> tuple[str, ...]:
        """Those with which `rankpin run` starts ranks as this does."""
        options = [f"--launcher={self.kind}"] if self.kind else []
        options += [f"--launcher-arg={argument}" for argument in self.extra]
        return (*options, "--no-defaults") if load_config().placement else tuple(options)

    def finds_gpu(self) -> bool:
        probe = (sys.executable, "-P", "-c", _PROBE)
        hint = "looking for a GPU hangs; see whether nvidia-smi does"
        return has_gpu_packages() and b"gpu: True" in self._ask(probe, hint)

    def finds(self, program: str) -> bool:
        probe = ("/bin/sh", "-c", 'command -v "$0" >/dev/null && echo "found: $0"', program)
        return b"found: " in self._ask(probe, f"looking for {program} hangs")

    def compute_node(self) -> Node:
        """As the ranks will find it."""
        if not self._scheduler():
            return load_node()
        printed = self._ask((*RANKPIN, "topo", "--json"), "`rankpin topo` hangs in this allocation")
        # A site's task prolog may print before and after it.
        found = re.search(rb"^\{$.*^\}$", printed, re.MULTILINE | re.DOTALL)
        if not found:
            raise RankpinError(
                "cannot start `rankpin topo` on this allocation's first node; try it"
            )
        return read_node(found[0], "this allocation's first node")

    def _scheduler(self) -> Launcher | None:
        with contextlib.suppress(RankpinError):
            if (launcher := self.launcher()).job_variable:
                return launcher
        return None

    def _ask(self, argv: Sequence[str], if_it_hangs: str) -> bytes:
        """What `argv` prints. Under a scheduler it is a rank, since we may be on a login node."""
        scheduler, silent = self._scheduler(), subprocess.DEVNULL
        command = scheduler.command(JobShape(1, 1), argv, None) if scheduler else Command((*argv,))
        with launched(command, stdin=silent, stdout=subprocess.PIPE, stderr=silent) as probe:
            try:
                return probe.communicate(timeout=_PROBE_SECONDS)[0]
            except subprocess.TimeoutExpired as error:
                raise RankpinError(if_it_hangs) from error

    def refuse_early(self, points: Sequence[Point]) -> None:
        """Say once, before anything runs, what launch after launch would otherwise say."""
        require_mpi4py(points, loadable=True)
        require_inputs(points)
        launcher = self.launcher(points[0])
        reach, most = reachable_nodes(launcher), max(point.config.nodes for point in points)
        if reach is not None and reach < most and not self.extra:
            raise RankpinError(
                f"the sweep needs {most} nodes, but there {'is' if reach == 1 else 'are'} {reach}"
                " here; add --submit, start inside a larger allocation, or ask for fewer"
            )
        if most == 1 and not launcher.job_variable:
            _require_a_plan([point.config for point in points])


def require_inputs(points: Sequence[Point]) -> None:
    for point in points:
        if any(name.startswith("input.") for name, _ in point.workload.options):
            input_links(UserCommand.of(point), os.getcwd())


def has_gpu_packages() -> bool:
    return importlib.util.find_spec("cupy") is not None


def require_mpi4py(points: Sequence[Point], loadable: bool) -> None:
    """A job may load its MPI from a module that the login node has not loaded."""
    if all(point.workload.is_command for point in points):
        return
    if importlib.util.find_spec("mpi4py") is None:
        raise RankpinError("built-in workloads need mpi4py; install rankpin with its mpi extra")
    if loadable and not mpi4py_banner():
        raise RankpinError("mpi4py finds no MPI; load an MPI module, or `pip install mpich`")


def _require_a_plan(configs: Sequence[RunConfig]) -> None:
    """Configurations that do not fit become failed points, unless none fits."""
    refusals = []
    for ranks, options in dict.fromkeys((s.ranks, s.planner_arguments) for s in configs):
        if options is None or (args := ExecArgs.parse([*options, "--", "true"])) is None:
            return
        try:
            plan_here(args.request, ranks, args.topology)
            return
        except RankpinError as refusal:
            refusals.append(refusal)
    raise RankpinError(f"no point of the sweep fits this node: {refusals[0]}")
