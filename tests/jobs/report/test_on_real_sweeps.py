"""From a sweep file to a verdict, through real ranks."""

import json
import subprocess

import pytest

pytestmark = [pytest.mark.system, pytest.mark.needs("linux", "mpiexec")]

# A program that is twice as fast when bound, and reads its speed from a file.
PROGRAM = """\
speed=$(cat "$(dirname "$0")/speed")
[ -n "$RANKPIN_PLAN" ] && speed=$((2 * speed))
echo "FOM $speed"
"""
SWEEP = r"""
placement: [auto, none]
repeats: 2
workloads:
  - {kind: command, command: [sh, 'PATH'], pattern: 'FOM (\d+)', unit: zones/s, better: higher}
"""


def test_the_advice_reproduces_the_gain_and_a_slowdown_is_caught(rankpin, tmp_path):
    program, file = tmp_path / "my app.sh", tmp_path / "sweep.yaml"
    program.write_text(PROGRAM)
    file.write_text(SWEEP.replace("PATH", str(program)))
    for name, speed in (("before", 100), ("after", 95)):
        (tmp_path / "speed").write_text(str(speed))
        argv = ["rankpin", "sweep", file, "--out", tmp_path / name]
        subprocess.run(argv, check=True, capture_output=True)

    finding = json.loads(rankpin("report", tmp_path / "after", "--json").stdout)["finding"]
    assert finding["headline"].startswith("auto is the best placement: 100% faster than none")
    assert subprocess.check_output(finding["command"], shell=True, text=True) == "FOM 190\n"
    assert rankpin("compare", tmp_path / "before", tmp_path / "after").returncode == 1
    assert rankpin("compare", tmp_path / "after", tmp_path / "before").returncode == 0
