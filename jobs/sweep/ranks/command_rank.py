"""A rank of the user's own command: python -m THIS LAUNCH_FOLDER.

It binds itself, runs the command as its child, and watches the child's binding and output. MPI is
left alone, for the command to start.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

from rankpin.common.errors import RankpinError
from rankpin.common.programs import ending
from rankpin.jobs.check.sampler import RankSampler
from rankpin.jobs.exec.execute import bind_rank, locate
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.ranks import rank_info
from rankpin.jobs.sweep.ranks.abort import guarded
from rankpin.jobs.sweep.ranks.launch_folder import LaunchFolder
from rankpin.jobs.sweep.ranks.rank_result import RankResult
from rankpin.jobs.sweep.scanning import Scanner
from rankpin.jobs.sweep.user_command import UserCommand, from_anywhere
from rankpin.kernels.bench import telemetry
from rankpin.mapper.binding.observe import Observation, observe
from rankpin.mapper.binding.thread_flags import own_threads, words_of
from rankpin.mapper.node import Node
from rankpin.mapper.topology.live import live_node
from rankpin.mapper.variables import PINNING

_STRAGGLING_OUTPUT_SECONDS = 5.0  # something that the command left running may hold its pipe
_TELEMETRY_SECONDS = 0.5


def _relay(source: IO[bytes], scanner: Scanner) -> None:
    while chunk := os.read(source.fileno(), 1 << 16):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
        scanner.feed(chunk)


def _enter(directory: str, program: str) -> str:
    """Move to the run's own directory, and return the program's name from there."""
    program = from_anywhere(program, os.getcwd())
    os.chdir(directory)
    return program


def _bind(point: Point, words: list[str]) -> str:
    """The program's file. This process then has the binding that the command needs."""
    options = point.config.planner_arguments
    if options is None:
        return locate(words[0], dict(os.environ))
    bound = bind_rank(
        ["--no-defaults", *options, "--", *words], lambda text: print("rankpin:", text, flush=True)
    )
    assert bound is not None
    path, _, environ = bound
    os.environ.clear()
    os.environ.update(environ)
    return path


def _sample(own: Observation, pid: int, node: Node) -> RankSampler:
    """If the command ends unobserved, its record shows the binding that it inherited."""
    main_thread = [thread for thread in own.threads if thread.id == own.pid]
    inherited = replace(own.with_threads(main_thread, node), pid=pid, pages_kib=(), observed=False)
    sampler = RankSampler(inherited, node, bound=own.planned is not None)
    threading.Thread(target=sampler.follow, daemon=True).start()
    return sampler


def _start(path: str, words: list[str]) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            words,
            executable=path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            close_fds=False,  # one of them is the launcher's PMI socket
        )
    except OSError as error:
        raise RankpinError(f"cannot run {words[0]!r}: {error.strerror}") from error


def _wait(child: "subprocess.Popen[bytes]", launch_folder: LaunchFolder) -> int:
    _, status = os.waitpid(child.pid, os.WUNTRACED | os.WCONTINUED)  # a stop may be over already
    if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
        launch_folder.mark_suspended()
        return child.wait()
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _require_success(status: int, name: str, seen: Observation) -> None:
    if status:
        raise RankpinError(f"{name} {ending(status)} in rank {seen.rank} on {seen.host}")


def _main(launch_folder: LaunchFolder) -> None:
    spec = launch_folder.read_spec()
    (point,) = spec.points
    command, inherited = UserCommand.of(point), set(os.environ)
    program = _enter(spec.directory, command.words[0]) if spec.directory else command.words[0]
    path = _bind(point, [program, *command.words[1:]])
    node, name = live_node(), os.path.basename(path)
    own = observe(node)
    threads = rank_info.thread_count(own, node, os.environ)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    if spec.directory:
        os.environ["PWD"] = spec.directory
    words = [program, *UserCommand.of(point, threads).words[1:]]
    asked_to_pin = "--pin-threads" in (point.config.placement.arguments or ())
    if own_threads(words_of(words)) and not asked_to_pin:
        for variable in PINNING.keys() - inherited:  # as exec would have, had it seen the count
            os.environ.pop(variable, None)
    pci = own.gpus[own.local_rank % len(own.gpus)].pci if own.gpus else None
    launch_folder.watch_for_suspension()
    if own.rank == 0:
        launch_folder.mark_started()

    with contextlib.ExitStack() as running:
        readings = running.enter_context(telemetry.watch(pci, _TELEMETRY_SECONDS)) if pci else []
        started = time.perf_counter()
        child = _start(path, words)
        assert child.stdout is not None
        scanner = Scanner(command)
        output = threading.Thread(target=_relay, args=(child.stdout, scanner), daemon=True)
        output.start()
        sampler = _sample(own, child.pid, node)
        status = _wait(child, launch_folder)
        seconds = time.perf_counter() - started
    output.join(_STRAGGLING_OUTPUT_SECONDS)
    _require_success(status, name, own)

    names = {gpu.pci: gpu.model for gpu in node.gpus}
    result = RankResult(
        sampler.summary(),
        command.figures[""].metric,
        name,
        [seconds],
        rank_info.gpu_state(names.get(pci, ""), pci, readings) if pci else None,
        node=node,
        versions=rank_info.versions() if own.rank == 0 else {},
        threads=threads,
        matches=scanner.matches(),
    )
    launch_folder.write_results(0, [result])


if __name__ == "__main__":
    with guarded():
        _main(LaunchFolder(Path(sys.argv[1])))
