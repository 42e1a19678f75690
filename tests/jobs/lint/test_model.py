"""The predicted masks are those that Slurm and the MPI launchers really give."""

import json
import os
import random
import re
import subprocess

import pytest

from rankpin.common.idlist import format_ids
from rankpin.jobs.lint.linter import Submission, lint
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.mapper import load_node
from tests.jobs.lint.scripts import NOWHERE, cpus
from tests.jobs.lint.slurm_cases import RECORDED, observed, predicted, random_job
from tests.tools.guest import booted


def differences(steps):
    """A null prediction of GPUs is no claim, but the CPUs must always be right."""
    found = []
    for reserved, header, line, real in steps:
        ours = predicted(reserved, header, line)
        if ours and real and len(ours) == len(real):
            ours = [[mask, gpus or r[1]] for (mask, gpus), r in zip(ours, real, strict=True)]
        if ours != real:
            found.append(f"{header}; {line}: Slurm gives {real}, not {ours}")
    return found


def test_every_recorded_step():
    steps = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    assert sum(1 for *_, ranks in steps if ranks) >= 200
    assert differences(steps) == []


@pytest.mark.system
@pytest.mark.needs("root", "slurmctld", "munged", "qemu-system-x86_64", "busybox", "cpio", "depmod")
def test_other_steps_in_the_guest(tmp_path):
    rng = random.Random(3)
    jobs = [random_job(rng, 7, 3) for _ in range(2)]
    with booted(tmp_path) as guest:
        steps = [
            [1, header, *step]
            for header, lines in jobs
            for step in zip(lines, observed(guest, header, lines), strict=True)
        ]
    assert any(ranks for *_, ranks in steps)
    assert differences(steps) == []


SHAPE = "package:2 numa:2 l3:2 core:2 pu:2"
OPEN_MPI = [
    *("-np 2", "-np 6", "-np 5 --bind-to core", "-np 2 --bind-to socket", "-npernode 3"),
    *("-np 4 --bind-to socket", "-np 4 --bind-to hwthread", "-np 4 --map-by socket"),
    *("-np 4 --map-by l3cache --bind-to core", "-np 4 --map-by core", "-np 4 --map-by slot"),
    *("-np 3 --map-by slot:PE=5", "-np 3 --map-by socket:PE=2", "-np 2 --map-by node:PE=4"),
    *("--map-by ppr:2:socket:PE=3", "--map-by ppr:2:socket", "-np 4 --map-by ppr:1:numa"),
    *("--map-by ppr:4:node:PE=4", "-npernode 4 --bind-to core", "-np 2 --use-hwthread-cpus"),
]
HYDRA = ["-n 3 -bind-to core:2", "-n 3 -bind-to socket", "-n 4 -bind-to hwthread"]


def mapped_by(launcher, flags, picture, bound):
    """Both map ranks on the topology that hwloc is told of, and draw each rank's CPUs."""
    described = {"HWLOC_SYNTHETIC": SHAPE, "HWLOC_THISSYSTEM": "1", "HYDRA_TOPO_DEBUG": "1"}
    command = [*launcher.split(), *flags.split(), "true"]
    done = subprocess.run(command, env=os.environ | described, capture_output=True, text=True)
    rows = [re.sub(r"[][/]", "", row) for _, row in sorted(re.findall(picture, done.stdout))]
    return [format_ids(cpu for cpu, mark in enumerate(row) if mark == bound) for row in rows]


def predicted_for(line):
    return cpus(lint(Submission(f"{line} ./app", NOWHERE), Machine(load_node(SHAPE))))


@pytest.mark.system
@pytest.mark.needs("mpirun.openmpi")
@pytest.mark.parametrize("flags", OPEN_MPI)
def test_open_mpis_own_map(flags):
    launcher = "mpirun.openmpi --allow-run-as-root --display-map -H localhost:16"
    real = mapped_by(launcher, flags, r"(?m)rank: (\d+) .*:([][B./]+)$", "B")
    assert predicted_for(f"mpirun.openmpi {flags}") == real


@pytest.mark.system
@pytest.mark.needs("mpiexec.hydra")
@pytest.mark.parametrize("flags", HYDRA)
def test_hydras_own_map(flags):
    real = mapped_by("mpiexec.hydra", flags, r"process (\d+) binding: *([01]+)", "1")
    assert predicted_for(f"mpiexec.hydra {flags}") == real
