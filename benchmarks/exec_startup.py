"""What `rankpin exec true` costs beside a bare `python -c pass`. Exits 1 if warm is past twice.

Run from the checkout: python -m benchmarks.exec_startup [--cpu-time]
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time

from rankpin.cli.output import print_table

LIMIT = 2.0
ROUNDS = 40
RANKS = 256
BARE = "python -c pass"
# Older releases of pip write a `rankpin` that imports `re` first.
_NEWER_PIP = "from rankpin.cli.main import main; main()"
_OLDER_PIP = f"import re; {_NEWER_PIP}"


def as_rank(index: int, size: int) -> dict[str, str]:
    place = {"OMPI_COMM_WORLD_LOCAL_RANK": str(index), "OMPI_COMM_WORLD_LOCAL_SIZE": str(size)}
    return place | {"OMPI_MCA_orte_bound_at_launch": "1"}


def crowd(stack: contextlib.ExitStack, rankpin: str, environ: dict[str, str]) -> dict[str, str]:
    """Start all but the last of RANKS ranks, and return that one's variables."""
    environ = environ | {"RANKPIN_CACHE": environ["RANKPIN_CACHE"] + "/crowd"}
    ranks = [environ | as_rank(index, RANKS) for index in range(RANKS)]
    for rank in ranks[:-1]:
        argv = [rankpin, "exec", "sh", "-c", "echo; exec cat"]
        process = subprocess.Popen(argv, env=rank, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(process).stdout.readline()
    return ranks[-1]


def seconds(argv: list[str], environ: dict[str, str]) -> float:
    """Of CPU time under --cpu-time, which a busy machine disturbs less."""
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, environ), 0)
    if status:
        sys.exit(f"{argv} failed")
    if "--cpu-time" in sys.argv:
        return usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start


def measure(stack: contextlib.ExitStack, folder: str) -> dict[str, list[float]]:
    """Interleaved, so that every command meets the same noise."""
    rankpin = shutil.which("rankpin", path=sysconfig.get_path("scripts"))
    if rankpin is None:
        sys.exit("rankpin is not installed for this Python")
    # An installed package has its bytecode, whatever this checkout has.
    settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    alone = os.environ | settings | {"RANKPIN_CACHE": folder}
    rank, last = alone | as_rank(1, 2), crowd(stack, rankpin, alone)
    samples: dict[str, list[float]] = {}
    for number in range(1 + ROUNDS):
        commands = {
            BARE: ([sys.executable, "-c", "pass"], alone),
            "warm, alone": ([rankpin, "exec", "true"], alone),
            "warm, as a rank": ([rankpin, "exec", "--memory=bind", "--", "true"], rank),
            f"warm, last of {RANKS}": ([rankpin, "exec", "--strict", "true"], last),
            "warm, newer pip": ([sys.executable, "-c", _NEWER_PIP, "exec", "true"], rank),
            "warm, older pip": ([sys.executable, "-c", _OLDER_PIP, "exec", "true"], rank),
            "cold, node cached": (
                [rankpin, "exec", f"--threads-per-rank={number + 1}", "true"],
                rank,
            ),
        }
        for name, (argv, environ) in commands.items():
            samples.setdefault(name, []).append(seconds(argv, environ))
    return {name: times[1:] for name, times in samples.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        samples = measure(stack, folder)
    ratios = {
        name: statistics.median(
            ours / bare for ours, bare in zip(times, samples[BARE], strict=True)
        )
        for name, times in samples.items()
    }
    rows = [
        (name, f"{statistics.median(times) * 1e3:.1f}", f"{ratios[name]:.2f}")
        for name, times in samples.items()
    ]
    print_table(("Command", "Median ms", "Ratio"), rows, right=("Median ms", "Ratio"))
    return int(any(ratio > LIMIT for name, ratio in ratios.items() if name.startswith("warm")))


if __name__ == "__main__":
    sys.exit(main())
