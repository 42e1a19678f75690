import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.jobs.ranks import AS_ROOT


@pytest.fixture(scope="session")
def spin(tmp_path_factory):
    program = tmp_path_factory.mktemp("spin") / "spin"
    source = Path(__file__).with_name("spin.c")
    subprocess.run(["gcc", "-O1", "-pthread", source, "-o", program], check=True)
    return program


@pytest.fixture
def start():
    """Start a command, and return its process id once it has printed so many lines."""
    started = []

    def command(*argv, lines=1):
        options = {"stdout": subprocess.PIPE, "env": os.environ | AS_ROOT, "process_group": 0}
        started.append(subprocess.Popen([*map(str, argv)], stdin=subprocess.DEVNULL, **options))
        for _ in range(lines):
            assert started[-1].stdout.readline()
        return started[-1].pid

    yield command
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.communicate()
