"""`rankpin script`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli import job_options
from rankpin.cli.exec import Program, StrictFlag
from rankpin.cli.job_options import ComputeNodeFlag as ComputeNodeFlag
from rankpin.cli.job_options import job_flag
from rankpin.cli.options import (
    GroupFlag,
    NodesFlag,
    RankOrderFlag,
    RanksFlag,
    RanksPerNodeFlag,
    RecordTrafficFlag,
    SiteFlag,
    with_planner_flags,
)
from rankpin.cli.output import warn
from rankpin.cli.run import LauncherArgFlag
from rankpin.common.errors import RankpinError
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.exec.arguments import ExecArgs, with_groups
from rankpin.jobs.slurm import compose
from rankpin.jobs.slurm.batch import Job, extra_options, with_defaults
from rankpin.jobs.traffic.recording import Recording
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.request import Request
from rankpin.mapper.topology.loading import load_node


@with_planner_flags
def command(
    request: Request,
    program: Program = None,
    results: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Run the best configuration of a search or sweep."
        ),
    ] = None,
    problem: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="Which problem, if that sweep has several.")
    ] = None,
    nodes: NodesFlag = None,
    ranks: RanksFlag = None,
    ranks_per_node: RanksPerNodeFlag = None,
    group: GroupFlag = None,
    gpus_per_node: job_options.GpusFlag = None,
    shared: Annotated[
        bool, job_flag("", "Ask only for -c cores a rank, not for whole nodes.", "--shared")
    ] = False,
    account: job_options.AccountFlag = None,
    partition: job_options.PartitionFlag = None,
    time: job_options.TimeFlag = None,
    name: Annotated[
        str | None, job_flag("NAME", "Default: the program's.", "-J", "--job-name")
    ] = None,
    output: Annotated[
        str | None, job_flag("PATTERN", "The job's log, such as logs/%j.out.", "-o", "--output")
    ] = None,
    array: Annotated[
        str | None,
        job_flag("LIST", "A job array, such as 0-9%2; {task} in PROGRAM is the task's id."),
    ] = None,
    directive: job_options.DirectiveFlag = None,
    module: job_options.ModuleFlag = None,
    spack_env: job_options.SpackFlag = None,
    mpi: Annotated[
        str | None, job_flag("PLUGIN", "srun's --mpi (default: what PROGRAM's MPI needs).", "--mpi")
    ] = None,
    launcher_arg: LauncherArgFlag = None,
    rank_order: RankOrderFlag = None,
    record_traffic: RecordTrafficFlag = None,
    native: Annotated[
        bool, typer.Option("--native", help="Write masks and a table; nodes need no rankpin.")
    ] = False,
    submit: Annotated[
        bool, typer.Option("--submit", help="Send the script to sbatch and print the job's id.")
    ] = False,
    topology: ComputeNodeFlag = None,
    site: SiteFlag = None,
    strict: StrictFlag = False,
) -> None:
    """Print an sbatch script that starts bound ranks of PROGRAM.

    Example: rankpin script -N 2 --gpus-per-node 4 -t 30 -- ./app > job.sh
    """
    config = load_config()
    job = Job(
        gpus_per_node=gpus_per_node,
        exclusive=not shared,
        account=account or None,
        partition=partition or None,
        time=time,
        array=array,
        output=output or None,
        directives=tuple(directive or ()),
        modules=tuple(module or ()),
        spack_environment=spack_env,
    )
    if results:
        placed = request not in (Request(), config.request({}))
        if placed or shared or group or rank_order or {nodes, ranks, ranks_per_node} != {None}:
            raise RankpinError(
                "--from gives the counts and the placement, on whole nodes; drop yours"
            )
        spec = _best_of(results, problem, job, program or ())
    elif problem:
        raise RankpinError("--problem chooses among those of --from; add --from DIR")
    else:
        args = ExecArgs(program or (), with_groups(request, group))
        spec = compose.ScriptSpec(job, args, None, nodes, ranks, ranks_per_node)
        spec = replace(spec, order=RankOrder.load(rank_order) if rank_order else None)
    job = with_defaults(spec.job, config, taken=["job-name"] if name else [])
    job = replace(job, name=name or compose.name_after(spec.args.programs[0][0]))
    partition = extra_options(job).get("partition") or job.partition
    if site is None:
        topology = topology or request.inherited_topology(os.environ)
    if spec.node is None:
        topology, site = config.node(topology, site, partition)
    given = topology is not None or site is not None
    described = given or spec.node is not None
    spec = replace(
        spec,
        job=job,
        args=replace(spec.args, strict=strict),
        node=load_node(topology, site=site) if given or (native and not described) else spec.node,
        mpi=mpi,
        native=native,
        recording=Recording.into(record_traffic) if record_traffic else None,
        launcher_args=(*spec.launcher_args, *(launcher_arg or ())),
    )
    script = compose.compose(spec)
    if native and not described:
        warn("the masks are for this machine; if compute nodes differ, give --topology or --site")
    for note in script.notes:
        warn(note)
    if submit:
        print(compose.submit(spec, script.text))
    else:
        sys.stdout.buffer.write(os.fsencode(script.text))  # a name need not be valid UTF-8


def _best_of(
    results: Path, problem: str | None, job: Job, program: Sequence[str]
) -> compose.ScriptSpec:
    from rankpin.cli.report import read_report  # NumPy is slow to import
    from rankpin.jobs.report import best_job

    report = read_report(results)
    ranking = best_job.choose_problem(report, problem)
    for doubt in best_job.doubts(report, ranking, program):
        warn(doubt)
    return best_job.script_spec(report, ranking.best, job, program)
