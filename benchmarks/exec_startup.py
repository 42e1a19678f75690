"""What `rankpin exec true` costs beside a bare `python -c pass`. Exits 1 if warm is past twice.

Run from the checkout: python -m benchmarks.exec_startup
"""

import os
import shutil
import statistics
import sys
import sysconfig
import tempfile
import time

from rankpin.cli.output import print_table

LIMIT = 2.0
ROUNDS = 40
BARE = "python -c pass"
# Older releases of pip write a `rankpin` that imports `re` first.
_OLDER_PIP = "import re; from rankpin.cli.main import main; main()"
_AS_RANK = {
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
    "OMPI_MCA_orte_bound_at_launch": "1",
}


def seconds(argv: list[str], environ: dict[str, str]) -> float:
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, environ), 0)
    if status:
        sys.exit(f"{argv} failed")
    return time.perf_counter() - start


def measure(folder: str) -> dict[str, list[float]]:
    """Interleaved, so that every command meets the same noise."""
    rankpin = shutil.which("rankpin", path=sysconfig.get_path("scripts"))
    if rankpin is None:
        sys.exit("rankpin is not installed for this Python")
    # An installed package has its bytecode, whatever this checkout has.
    settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    alone = os.environ | settings | {"RANKPIN_CACHE": folder}
    rank = alone | _AS_RANK
    samples: dict[str, list[float]] = {}
    for number in range(1 + ROUNDS):
        commands = {
            BARE: ([sys.executable, "-c", "pass"], alone),
            "warm, alone": ([rankpin, "exec", "true"], alone),
            "warm, as a rank": ([rankpin, "exec", "--memory=bind", "--", "true"], rank),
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
    with tempfile.TemporaryDirectory() as folder:
        samples = measure(folder)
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
