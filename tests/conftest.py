import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.prerequisites import missing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The environment need not be activated: its rankpin and mpiexec come first all the same.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# A test that has not started a Slurm of its own must not find the site's.
os.environ["SLURM_CONF"] = os.devnull
# Nor may the configuration of whoever runs the tests reach them.
os.environ["RANKPIN_NO_CONFIG"] = "1"
# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--may-lack",
        metavar="A,B",
        help="fail, instead of skipping, a test that lacks any prerequisite but these",
    )


def pytest_runtest_setup(item):
    names = [name for mark in item.iter_markers("needs") for name in mark.args]
    lacking = [name for name in names if missing(name)]
    if not lacking:
        return
    reason = f"needs {', '.join(map(missing, lacking))}"
    excused = item.config.getoption("--may-lack")
    if excused is not None and set(lacking).isdisjoint(excused.split(",")):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Set RANKPIN_TEST_CACHE to keep compiled kernels from one run to the next."""
    kept = os.environ.get("RANKPIN_TEST_CACHE")
    os.environ["RANKPIN_CACHE"] = kept or str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def rankpin(capsys):
    """Run a command in this process, which is far quicker than starting one."""
    from rankpin.cli.app import main

    def run(*arguments):
        arguments = [str(argument) for argument in arguments]
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return subprocess.CompletedProcess(arguments, stop.value.code or 0, *capsys.readouterr())

    return run
