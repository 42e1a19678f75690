"""Checking a running Slurm job, through one more step that observes the ranks of each node."""

import re
import sys
from collections import defaultdict

from rankpin.common.errors import RankpinError
from rankpin.jobs.check.verdict import RankReport, Verdict, judge
from rankpin.jobs.slurm.queue import slurm


def check_job(job: str, topology: str | None) -> Verdict:
    number, nodes = _running_job(job)
    flags = f"--jobid={number} --overlap --nodes={nodes} --ntasks={nodes} --ntasks-per-node=1"
    flags += " --whole --cpu-bind=none --mpi=none --label --job-name=rankpin-check"
    observer = (sys.executable, "-P", "-m", "rankpin.jobs.check.running", topology or "")
    reports = _reports(slurm("srun", *flags.split(), *observer))
    if not reports:
        raise RankpinError(f"job {job} has no ranks running now; try again once a step has started")
    return judge(reports, expected=max(report.seen.ranks or 0 for report in reports))


def _running_job(job: str) -> tuple[str, str]:
    """Its number, of which each task of an array has its own, and its node count."""
    if not re.fullmatch(r"\d+([_+]\d+)?", job):
        raise RankpinError(f"--job takes a Slurm job id such as 1234 or 1234_7, not {job!r}")
    rows = slurm("squeue", "--noheader", f"--jobs={job}", "--format=%A %D %T").splitlines()
    if len(rows) > 1:
        raise RankpinError(f"job {job} has several parts; name one, as in {job}_0 or {job}+0")
    number, nodes, state = rows[0].split() if rows else ("", "", "over")
    if state != "RUNNING":
        raise RankpinError(f"job {job} is {state.lower()}; only a running job can be checked")
    return number, nodes


def _reports(labelled: str) -> list[RankReport]:
    """Each node's task wrote its reports in short lines, and a lone semicolon after each."""
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    reports = []
    for task, piece in re.findall(r"^ *(\d+): (\S+)$", labelled, re.MULTILINE):
        if piece == ";":
            reports.append(RankReport.decode("".join(pieces.pop(task))))
        elif task in pieces or piece.startswith("{"):
            pieces[task].append(piece)
    return reports
