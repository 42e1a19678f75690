"""Time LAMMPS with and without `rankpin run --record-traffic`, in alternating pairs.

    python benchmarks/recording_overhead.py [PAIRS]

Needs `lmp`. The melt is small, so that ranks send often. Exits 1 if recording costs 3% or more.
"""

import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MELT = Path(__file__).resolve().parents[1] / "tests/jobs/traffic/melt.in"
RUN = [sys.executable, "-m", "rankpin.cli", "run", "-n", "2"]
LAMMPS = ["lmp", "-in", MELT, "-log", "none", "-var", "steps", "1000"]


def loop_seconds(*flags):
    done = subprocess.run([*RUN, *flags, "--", *LAMMPS], capture_output=True, text=True, check=True)
    return float(re.search(r"Loop time of (\S+)", done.stdout)[1])


def main(pairs):
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        recording = ("--record-traffic", f"{folder}/melt.mtx")
        for pair in range(pairs):
            turns = [(), recording] if pair % 2 else [recording, ()]
            seconds = {flags: loop_seconds(*flags) for flags in turns}
            ratios.append(seconds[recording] / seconds[()])
    low, median, high = statistics.quantiles(ratios)
    print(f"Loop time, recorded over not: {median:.3f} (quartiles {low:.3f} to {high:.3f})")
    return median < 1.03


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 30))
