"""Job scripts to lint, and a way to apply what lint suggests."""

import functools
from pathlib import Path

from rankpin.jobs.lint.linter import lint
from rankpin.jobs.lint.prediction.machine import machine_of
from rankpin.mapper import load_node

LUMI_MASKS = "fe000000000000,fe00000000000000,fe0000,fe000000,fe,fe00,fe00000000,fe0000000000"
MASKS_IN_CPU_ORDER = ",".join(f"{0xFE << 8 * rank:x}" for rank in range(8))
LUMI_JOB = "--nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --exclusive"
OWN_GPU = """bash -c 'ROCR_VISIBLE_DEVICES=$SLURM_LOCALID exec "$0"' ./app"""


def job(options, *lines):
    header = [f"#SBATCH {option}" for option in options.split()]
    return "\n".join(["#!/bin/bash", *header, *lines, ""])


@functools.cache
def machine(site):
    return machine_of(load_node(site=site) if site else None, site)


def linted(text, site="lumi-g", folder=Path("/nonexistent")):
    return lint(text, machine(site), folder)


def corrected(text, finding):
    """The script after the correction, whose parts for other files are applied to those."""
    for each in reversed(finding.corrections):
        if each.file:
            Path(each.file).write_text(_applied(Path(each.file).read_text(), each))
        else:
            text = _applied(text, each)
    return text


def _applied(text, correction):
    lines = text.split("\n")
    span = slice(correction.line - 1, correction.line + correction.old.count("\n"))
    assert "\n".join(lines[span]) == correction.old
    lines[span] = correction.new.split("\n") if correction.new else []
    return "\n".join(lines)
