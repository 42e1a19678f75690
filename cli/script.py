"""`rankpin script`."""

import os
import sys
from typing import Annotated, Any

import typer

from rankpin.cli.exec import Program, StrictFlag
from rankpin.cli.options import (
    GroupFlag,
    NodesFlag,
    RanksFlag,
    RanksPerNodeFlag,
    SiteFlag,
    with_planner_flags,
)
from rankpin.cli.output import warn
from rankpin.cli.run import LauncherArgFlag
from rankpin.jobs.config.settings import load_config
from rankpin.jobs.exec.arguments import ExecArgs, with_groups
from rankpin.jobs.slurm import compose
from rankpin.jobs.slurm.batch import Job, extra_options, with_defaults
from rankpin.mapper.request import Request
from rankpin.mapper.topology.loading import load_node

ComputeNodeFlag = Annotated[
    str | None,
    typer.Option(
        "--topology", metavar="FILE", help="A compute node, in any form that `rankpin topo` reads."
    ),
]


def _job(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Job")


@with_planner_flags
def command(
    request: Request,
    program: Program = None,
    nodes: NodesFlag = None,
    ranks: RanksFlag = None,
    ranks_per_node: RanksPerNodeFlag = None,
    group: GroupFlag = None,
    gpus_per_node: Annotated[
        str | None, _job("[TYPE:]N", "GPUs to ask for (default: those of a known node).")
    ] = None,
    shared: Annotated[
        bool, _job("", "Ask only for -c cores a rank, not for whole nodes.", "--shared")
    ] = False,
    account: Annotated[str | None, _job("NAME", "Account to charge.", "-A", "--account")] = None,
    partition: Annotated[str | None, _job("NAME", "Partition.", "-p", "--partition")] = None,
    time: Annotated[str | None, _job("TIME", "Limit, such as 1:30:00.", "-t", "--time")] = None,
    name: Annotated[str | None, _job("NAME", "Default: the program's.", "-J", "--job-name")] = None,
    output: Annotated[
        str | None, _job("PATTERN", "The job's log, such as logs/%j.out.", "-o", "--output")
    ] = None,
    array: Annotated[
        str | None, _job("LIST", "A job array, such as 0-9%2; {task} in PROGRAM is the task's id.")
    ] = None,
    directive: Annotated[
        list[str] | None, _job("OPTION", "Another #SBATCH line, such as qos=debug; repeatable.")
    ] = None,
    module: Annotated[list[str] | None, _job("NAME", "A module to load; repeatable.")] = None,
    spack_env: Annotated[str | None, _job("NAME|DIR", "A Spack environment to activate.")] = None,
    mpi: Annotated[
        str | None, _job("PLUGIN", "srun's --mpi (default: what PROGRAM's MPI needs).", "--mpi")
    ] = None,
    launcher_arg: LauncherArgFlag = None,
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
    args = ExecArgs(program or (), with_groups(request, group), None, strict)
    config = load_config()
    job = Job(
        name=name or compose.name_after(args.programs[0][0]),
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
    job = with_defaults(job, config)
    partition = extra_options(job).get("partition") or job.partition
    if site is None:
        topology = topology or request.inherited_topology(os.environ)
    topology, site = config.node(topology, site, partition)
    described = topology is not None or site is not None
    node = load_node(topology, site=site) if described or native else None
    spec = compose.ScriptSpec(
        job, args, node, nodes, ranks, ranks_per_node, mpi, native, tuple(launcher_arg or ())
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
