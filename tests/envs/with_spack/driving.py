"""Running a real Spack. Each solve takes a minute or two."""

import subprocess

import pytest
import yaml

NEEDS_SPACK = [pytest.mark.system, pytest.mark.needs("spack", "gcc", "g++")]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=1800, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
