"""`rankpin run --check`: start the ranks with a sampler beside each, then judge the samples."""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.jobs.check.order import misplaced
from rankpin.jobs.check.sampled_exec import read_reports
from rankpin.jobs.check.verdict import Verdict, judge
from rankpin.jobs.launchers.run import Run, wait_for

_STDERR = 2


def run_checked(run: Run, *, keep_stdout_clear: bool) -> tuple[int, Verdict]:
    """The exit status and the verdict. To keep stdout clear, the program's goes to stderr."""
    # Ranks on other nodes share the working directory, but not /tmp.
    with _scratch(None if run.stays_here else os.getcwd()) as folder:
        sampler = (sys.executable, "-P", "-m", "rankpin.jobs.check.sampled_exec", folder)
        program = (*sampler, *run.args.options, "--", *run.args.program)
        command = run.launcher.command(run.shape, program, placement=None)
        status = wait_for(command, stdout=_STDERR if keep_stdout_clear else None)
        verdict = judge(read_reports(Path(folder)), expected=run.shape.ranks)
    found = misplaced(run.shape.order, verdict.ranks) if run.shape.order else ()
    return status, replace(verdict, findings=(*verdict.findings, *found))


def _scratch(parent: str | None) -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(
            ".check", ".rankpin-", parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise RankpinError(
            f"--check collects the ranks' reports in {parent or 'a temporary folder'}, which cannot"
            f" be written ({error.strerror}); run from a folder that all nodes can write"
        ) from error
