import os
import subprocess

import pytest

from rankpin.cli.app import COMMANDS

PLAN = ["rankpin", "plan", "--site", "lumi-g", "-n", "8"]


@pytest.mark.parametrize("name", [name for names in COMMANDS.values() for name in names])
def test_every_command_has_help(rankpin, name):
    done = rankpin(name, "--help")
    assert done.returncode == 0
    assert f"rankpin {name}" in done.stdout


@pytest.mark.needs("linux")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_disk_is_an_error_message(flags):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PLAN, *flags], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.endswith("cannot write the output: No space left on device\n")
    assert "Traceback" not in done.stderr


def test_a_reader_that_leaves_early_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PLAN, "--json"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert "Error" not in done.stderr


def test_a_terminal_without_unicode_still_gets_the_table():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"49-55" in subprocess.check_output([*PLAN, "--explain"], env=environment)
