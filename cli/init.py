"""`rankpin init`: learn a cluster's compute node, and keep it as the default."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rankpin.common.errors import RankpinError, unknown
from rankpin.common.formatting import printable
from rankpin.jobs.config import write
from rankpin.jobs.config.paths import SCOPES, config_path
from rankpin.jobs.config.read import key_for
from rankpin.jobs.config.settings import Config, load_config
from rankpin.jobs.slurm.capture import capture, default_partition
from rankpin.mapper.node import summarise
from rankpin.mapper.topology.loading import read_node


def command(
    partition: Annotated[
        str | None, typer.Option("-p", "--partition", metavar="NAME", help="Default: Slurm's.")
    ] = None,
    account: Annotated[
        str | None, typer.Option("-A", "--account", metavar="NAME", help="Account to charge.")
    ] = None,
    directive: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION", help="What every job needs, such as qos=debug; repeatable."),
    ] = None,
    module: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A module for jobs; repeatable.")
    ] = None,
    spack_env: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="A Spack environment for jobs.")
    ] = None,
    scope: Annotated[
        str, typer.Option(metavar="|".join(SCOPES), help="Whose file to write.")
    ] = "user",
    force: Annotated[bool, typer.Option("--force", help="Replace the file.")] = False,
) -> None:
    """On a login node: capture a compute node, and write the configuration file.

    Example: rankpin init --partition gpu --account m1234
    """
    if scope not in SCOPES:
        raise RankpinError(unknown("scope", scope, SCOPES))
    for text in directive or ():
        if key := key_for(text):
            raise RankpinError(f"give the {key} with --{key}, and not as a --directive")
    path = Path(config_path(scope, os.environ)).absolute()
    write.prepare(path, overwrite=force)
    inherited = _inherited(scope)
    partition = inherited.get("partition", partition) or default_partition()
    exported = capture(
        partition, inherited.get("account", account), inherited.get("directives", directive) or ()
    )
    node = read_node(exported, f"partition {partition}")
    if spack_env and os.path.isdir(spack_env):
        spack_env = os.path.abspath(spack_env)
    job = {"partition": partition, "account": account, "directives": directive}
    write.write_config(path, node, job | {"modules": module, "spack_environment": spack_env})
    print(printable(f"Partition {partition}: {summarise(node)}."))
    print(f"Wrote {path}. Next: rankpin script -N 4 -- ./app")


def _inherited(scope: str) -> Config:
    """Only the weaker files, since the one being replaced may be damaged."""
    return load_config(scopes=SCOPES[: SCOPES.index(scope)])
