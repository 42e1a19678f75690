"""The flags that describe a Slurm job, shared by the commands that write one."""

from typing import Annotated, Any

import typer


def job_flag(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Job")


ComputeNodeFlag = Annotated[
    str | None,
    typer.Option(
        "--topology", metavar="FILE", help="A compute node, in any form that `rankpin topo` reads."
    ),
]
GpusFlag = Annotated[
    str | None, job_flag("[TYPE:]N", "GPUs to ask for (default: those of a known node).")
]
AccountFlag = Annotated[str | None, job_flag("NAME", "Account to charge.", "-A", "--account")]
PartitionFlag = Annotated[str | None, job_flag("NAME", "Partition.", "-p", "--partition")]
TimeFlag = Annotated[str | None, job_flag("TIME", "Limit, such as 1:30:00.", "-t", "--time")]
DirectiveFlag = Annotated[
    list[str] | None, job_flag("OPTION", "Another #SBATCH line, such as qos=debug; repeatable.")
]
ModuleFlag = Annotated[list[str] | None, job_flag("NAME", "A module to load; repeatable.")]
SpackFlag = Annotated[str | None, job_flag("NAME|DIR", "A Spack environment to activate.")]
