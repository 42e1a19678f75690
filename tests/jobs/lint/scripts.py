"""Job scripts to lint, and a way to apply what lint suggests."""

import functools
from pathlib import Path

from rankpin.common.grouping import grouped
from rankpin.common.idlist import format_ids
from rankpin.jobs.lint.fixing import applied, repair
from rankpin.jobs.lint.linter import Submission, lint
from rankpin.jobs.lint.prediction.machine import Machine, site_machine

NOWHERE = Path("/nonexistent")
LUMI_MASKS = "fe000000000000,fe00000000000000,fe0000,fe000000,fe,fe00,fe00000000,fe0000000000"
MASKS_IN_CPU_ORDER = ",".join(f"{0xFE << 8 * rank:x}" for rank in range(8))
LUMI_JOB = "--nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --exclusive"
OWN_GPU = """bash -c 'ROCR_VISIBLE_DEVICES=$SLURM_LOCALID exec "$0"' ./app"""


def job(options, *lines):
    header = [f"#SBATCH {option}" for option in options.split()]
    return "\n".join(["#!/bin/bash", *header, *lines, ""])


@functools.cache
def machine(site):
    return site_machine(site) if site else Machine()


def linted(text, site="lumi-g", folder=NOWHERE, **submitted):
    return lint(Submission(text, folder, **submitted), machine(site))


def repaired(text, site):
    return repair(NOWHERE / "job.sh", Submission(text, NOWHERE), machine(site))


def verdicts(result):
    """The rules of its mistakes, and those of its advice."""
    return [each.rule for each in result.findings], [each.rule for each in result.advice]


def cpus(result):
    """Of each rank of its last launch, as lists such as 0-3,8."""
    return [rank.cpus and format_ids(rank.cpus) for rank in result.placements[-1].ranks]


def corrected(text, finding):
    """The script after the correction, whose parts for other files are applied to those."""
    for file, corrections in grouped(finding.corrections, lambda each: each.file).items():
        if file:
            Path(file).write_text(applied(Path(file).read_text(), corrections))
        else:
            text = applied(text, corrections)
    return text
