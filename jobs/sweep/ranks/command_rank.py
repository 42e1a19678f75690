"""A rank of the user's own command: python -m THIS LAUNCH_FOLDER.

It binds itself, runs the command as its child, and watches the child's binding and output. MPI is
left alone, for the command to start.
"""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import IO

from rankpin.common.errors import RankpinError
from rankpin.jobs.check.sampler import RankSampler
from rankpin.jobs.exec.execute import bind_rank, locate
from rankpin.jobs.sweep.file.command import program
from rankpin.jobs.sweep.points import Point
from rankpin.jobs.sweep.ranks import rank_info
from rankpin.jobs.sweep.ranks.abort import guarded
from rankpin.jobs.sweep.ranks.launch_folder import LaunchFolder
from rankpin.jobs.sweep.ranks.rank_result import RankResult
from rankpin.kernels.bench import telemetry
from rankpin.kernels.workloads.metric import Metric
from rankpin.mapper.binding.observe import Observation, observe
from rankpin.mapper.node import Node
from rankpin.mapper.topology.live import live_node

_SEARCHED_BYTES = 4 << 20  # at a time, so no match is longer
_STRAGGLING_OUTPUT_SECONDS = 5.0  # something that the command left running may hold its pipe
_TELEMETRY_SECONDS = 0.5


class OutputScanner(threading.Thread):
    """Passes a command's output on, keeping the text of the pattern's last match."""

    def __init__(self, source: IO[bytes], pattern: str | None) -> None:
        super().__init__(daemon=True)
        self._source, self._pattern = source, pattern
        self._unsearched = b""
        self._found: str | None = None

    def run(self) -> None:
        while chunk := os.read(self._source.fileno(), 1 << 16):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
            self._unsearched += chunk
            if len(self._unsearched) > _SEARCHED_BYTES:
                lines, newline, rest = self._unsearched.rpartition(b"\n")
                self._search(lines if newline else rest)
                self._unsearched = rest[-_SEARCHED_BYTES // 2 :]

    def figures(self) -> list[float]:
        """One, or none if this rank printed none."""
        self._search(self._unsearched)
        return [] if self._found is None else [number(self._found)]

    def _search(self, data: bytes) -> None:
        text = data.decode(errors="replace").replace("\r\n", "\n")
        for found in re.finditer(self._pattern, text, re.MULTILINE) if self._pattern else ():
            self._found = found[1] or self._found


def number(text: str) -> float:
    """As programs print them: 1.5e3, Fortran's 1.5D+03, 1,500.0, or ending a sentence."""
    plain = text.strip().rstrip(".,;").lower().replace("d", "e")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", plain):
        plain = plain.replace(",", "")
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(plain)):
            return value
    raise RankpinError(f"the pattern's group took {text[:80]!r}, which is not a finite number")


def _bind(point: Point) -> tuple[str, list[str]]:
    """The command's file and words. This process then has the binding that the command needs."""
    words, options = program(point), point.config.planner_arguments
    if options is None:
        return locate(words[0], dict(os.environ)), words
    bound = bind_rank([*options, "--", *words], lambda text: print("rankpin:", text, flush=True))
    assert bound is not None
    path, _, environ = bound
    os.environ.clear()
    os.environ.update(environ)
    return path, words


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


def _require_success(status: int, name: str, seen: Observation) -> None:
    if status:
        killed = (
            f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else ""
        )
        ending = killed or f"exited with status {status}"
        raise RankpinError(f"{name} {ending} in rank {seen.rank} on {seen.host}")


def _main(launch_folder: LaunchFolder) -> None:
    (point,) = launch_folder.read_spec().points
    options = dict(point.workload.options)
    pattern = None if options["pattern"] is None else str(options["pattern"])
    path, words = _bind(point)
    node, name = live_node(), os.path.basename(path)
    own = observe(node)
    os.environ.setdefault("OMP_NUM_THREADS", str(rank_info.thread_count(own, node, os.environ)))
    pci = own.gpus[own.local_rank % len(own.gpus)].pci if own.gpus else None
    if own.rank == 0:
        launch_folder.mark_started()

    with contextlib.ExitStack() as running:
        readings = running.enter_context(telemetry.watch(pci, _TELEMETRY_SECONDS)) if pci else []
        started = time.perf_counter()
        child = _start(path, words)
        assert child.stdout is not None
        output = OutputScanner(child.stdout, pattern)
        output.start()
        sampler = _sample(own, child.pid, node)
        status = child.wait()
        seconds = time.perf_counter() - started
    output.join(_STRAGGLING_OUTPUT_SECONDS)
    _require_success(status, name, own)

    names = {gpu.pci: gpu.model for gpu in node.gpus}
    result = RankResult(
        sampler.summary(),
        Metric(str(options["unit"]), options["better"] == "higher"),
        name,
        output.figures() if pattern else [seconds],
        rank_info.gpu_state(names.get(pci, ""), pci, readings) if pci else None,
        node=node,
        versions=rank_info.versions() if own.rank == 0 else {},
    )
    launch_folder.write_results(0, [result])


if __name__ == "__main__":
    with guarded():
        _main(LaunchFolder(Path(sys.argv[1])))
