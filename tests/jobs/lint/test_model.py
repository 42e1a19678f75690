"""The predicted masks are those that Slurm and the MPI launchers really give."""

import json
import random

import pytest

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
    assert sum(1 for *_, ranks in steps if ranks) >= 160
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
