"""`rankpin check`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.exec import ThisNodeFlag
from rankpin.cli.output import JsonFlag, print_json, print_table
from rankpin.common.errors import RankpinError
from rankpin.common.idlist import format_ids
from rankpin.jobs.check.as_rank import check_as_rank
from rankpin.jobs.check.job import check_job
from rankpin.jobs.check.running import reports_on_processes
from rankpin.jobs.check.saved_plan import load_plan
from rankpin.jobs.check.verdict import Verdict, judge
from rankpin.mapper.binding.decide import whole_node
from rankpin.mapper.binding.observe import Observation


def command(
    job: Annotated[
        str | None, typer.Option(metavar="ID", help="Check this running Slurm job instead.")
    ] = None,
    pid: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Check this process, or the ranks below it; repeatable."),
    ] = None,
    plan: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Hold the ranks to this output of `plan --json`."),
    ] = None,
    no_mpi: Annotated[
        bool, typer.Option("--no-mpi", help="Do not start MPI; each node reports for itself.")
    ] = False,
    topology: ThisNodeFlag = None,
    json: JsonFlag = False,
) -> None:
    """Show where ranks really are; exit 1 if one is off its plan, overlaps or is far from its GPU.

    Run it under a launcher as the ranks' program, or point it at a running job or process.

    Example: rankpin check --job 1234
    """
    if sys.platform != "linux":
        raise RankpinError("check reads the Linux kernel's /proc; run it on the cluster")
    if job is not None and pid:
        raise RankpinError("--job and --pid exclude each other; drop one")
    wanted = load_plan(plan) if plan else None
    verdict: Verdict | None
    if job is not None:
        verdict = check_job(job, topology)
    elif pid:
        verdict = judge(reports_on_processes(pid, whole_node(topology)))
    else:
        verdict = check_as_rank(whole_node(topology), use_mpi=not no_mpi)
    if verdict:
        verdict = verdict.against(wanted) if wanted else verdict
        show(verdict, json)
        raise typer.Exit(int(not verdict.ok))


def show(verdict: Verdict, json: bool) -> None:
    if json:
        print_json(verdict.to_json())
        return
    headers = ("Rank", "Host", "CPUs", "Threads", "Policy", "Pages", "GPUs", "Result")
    print_table(headers, (_row(seen, verdict) for seen in verdict.ranks), right=["Rank"])
    print()
    for finding in verdict.findings:
        print(finding)
    if verdict.unheard:
        print(f"{verdict.unheard} of {len(verdict.ranks) + verdict.unheard} ranks gave no report")
    if any(seen.gpus and seen.gpu_source != "driver" for seen in verdict.ranks):
        print("No GPU driver answered, so GPUs are those that the ranks' variables name.")
    if verdict.ok:
        partial = any((seen.ranks or 0) > len(verdict.ranks) for seen in verdict.ranks)
        rank = "rank shown" if partial else "rank"
        if all(seen.planned for seen in verdict.ranks):
            print(f"Every {rank} is where it was planned.")
        else:
            print(f"No {rank} overlaps another or is far from its GPU.")


def _threads(seen: Observation) -> str:
    """Such as `1 each on 0-6; 2 on 0-7`."""
    masks = Counter(sorted(thread.cpus for thread in seen.threads))
    pinned = [cpus[0] for cpus, count in masks.items() if len(cpus) == count == 1]
    groups = []
    if len(pinned) > 1:
        groups.append(f"1 each on {format_ids(pinned)}")
        masks -= Counter((cpu,) for cpu in pinned)
    return "; ".join(groups + [f"{count} on {format_ids(cpus)}" for cpus, count in masks.items()])


def _row(seen: Observation, verdict: Verdict) -> tuple[object, ...]:
    own = [f.kind for f in verdict.findings if (f.host, f.rank) == (seen.host, seen.rank)]
    pages = [(node, kib / sum(seen.pages_kib)) for node, kib in enumerate(seen.pages_kib) if kib]
    return (
        seen.rank,
        seen.host,
        format_ids(seen.cpus),
        _threads(seen),
        f"{seen.policy or '-'} {format_ids(seen.nodes)}".strip(),
        " ".join(f"N{node} {share:.0%}" for node, share in pages if share >= 0.005) or "-",
        " ".join(gpu.pci.removeprefix("0000:") for gpu in seen.gpus) or "-",
        ", ".join(dict.fromkeys(own)) or ("as planned" if seen.planned else "no plan"),
    )
