"""`rankpin env`: write a Spack environment for a node, and check a solved one against a node."""

import dataclasses
import re
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from rankpin.cli.options import SiteFlag, TopologyFlag
from rankpin.cli.output import JsonFlag, print_json, print_table, warn
from rankpin.common import formats
from rankpin.common.errors import RankpinError, unknown, without_controls
from rankpin.envs import active, gpus, lock, manifest, stack, toolchains
from rankpin.envs.checks.judge import judge
from rankpin.envs.compatibility import FACTS, Software
from rankpin.envs.host import Host, this_host
from rankpin.envs.site import find_driver, nvidia_architectures
from rankpin.jobs.config.settings import load_config
from rankpin.mapper import load_node
from rankpin.mapper.topology.live import live_node

command = typer.Typer(help="Write and check Spack environments.", no_args_is_help=True)

GpuFlag = Annotated[
    str | None,
    typer.Option(
        "--gpu",
        metavar="LIST",
        help="Such as sm_90, h100, gfx90a, intel or none (default: the node's GPUs).",
    ),
]
DriverFlag = Annotated[
    str | None,
    typer.Option(
        "--driver",
        metavar="X.Y",
        help="The CUDA version that nvidia-smi shows on the node (default: this machine's).",
    ),
]
FabricFlag = Annotated[
    str | None,
    typer.Option(
        "--fabric",
        metavar="NAME",
        help=f"One of {', '.join(FACTS['fabrics'])} (default: that of the node's NICs).",
    ),
]


@command.command("init")
def init(
    directory: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(),
    topology: TopologyFlag = None,
    site: SiteFlag = None,
    gpu: GpuFlag = None,
    driver: DriverFlag = None,
    fabric: FabricFlag = None,
    compiler: Annotated[
        str | None,
        typer.Option(metavar="NAME@X", help="Such as gcc@14 or clang (default: the one on PATH)."),
    ] = None,
    cuda: Annotated[
        str | None, typer.Option(metavar="X.Y", help="Default: the working one nearest 12.9.")
    ] = None,
    build_mpi: Annotated[
        bool, typer.Option("--build-mpi", help="Build Open MPI instead of using the site's MPI.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an environment.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write an environment for this machine, with the site's compiler, Slurm and MPI.

    Example: rankpin env init stack --gpu h100 --compiler gcc@13
    """
    host = _host(*load_config().node(topology, site), gpu, driver, fabric)
    chosen = stack.decide(
        host.gpus,
        compiler=compiler,
        cuda_pin=cuda,
        driver=host.driver,
        build_mpi=build_mpi,
        fabric=host.fabric,
    )
    path = manifest.write(chosen, directory, overwrite=force)
    notes = list(stack.caveats(chosen))
    if host.gpus is None and host.cpu and gpu is None:
        notes.append("found no GPU here; for other nodes, give --site, --topology or --gpu")
    if not active.can_activate(directory.absolute()):
        notes.append("Spack cannot activate a path with spaces or punctuation; move the directory")
    if as_json:
        print_json(
            {
                "format": formats.OUTPUT.version,
                "manifest": str(path),
                **_stack_json(chosen),
                "notes": notes,
            }
        )
        return
    print_table(["part", "choice", "from"], _stack_rows(chosen))
    for note in notes:
        warn(note)
    solve = " && spack concretize --force" if path.with_name("spack.lock").exists() else ""
    place = shlex.quote(str(directory))
    print(f"\nWrote {path}. Next: spack env activate -d {place}{solve} && spack install")


@command.command("check")
def check_lock(
    environment: Annotated[
        Path | None,
        typer.Argument(help="A directory or a spack.lock (default: the active one, else here)."),
    ] = None,
    topology: TopologyFlag = None,
    site: SiteFlag = None,
    gpu: GpuFlag = None,
    driver: DriverFlag = None,
    fabric: FabricFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the toolchain behind each package, and what would fail on this node.

    Example: rankpin env check stack
    """
    solved = lock.load(lock.locate(environment or active.active_directory() or Path()))
    host = _host(topology, site, gpu, driver, fabric)
    findings, notes = judge(solved, host)
    if as_json:
        print_json(
            {
                "format": formats.OUTPUT.version,
                "lock_hash": solved.digest,
                "packages": [dataclasses.asdict(entry) for entry in toolchains.entries(solved)],
                "findings": [dataclasses.asdict(finding) for finding in findings],
                "notes": notes,
            }
        )
    else:
        groups = toolchains.grouped(solved).items()
        rows = [(toolchain, len(names), " ".join(names)) for toolchain, names in groups]
        print_table(["toolchain", "count", "packages"], rows, right=["count"])
        for note in notes:
            warn(note)
        lines = [f"{found.check}: {found.problem}\n  fix: {found.fix}" for found in findings]
        print("", *map(without_controls, lines or ["No problems found."]), sep="\n")
    raise typer.Exit(1 if findings else 0)


def _host(
    topology: str | None, site: str | None, gpu: str | None, driver: str | None, fabric: str | None
) -> Host:
    """The node that the flags describe. Of another machine, only the GPUs and NICs are known."""
    if driver is not None and not re.fullmatch(r"1[0-9]\.[0-9]", driver):
        raise RankpinError(f"--driver takes nvidia-smi's CUDA version, like 12.4, not {driver!r}")
    if fabric is not None and fabric not in FACTS["fabrics"]:
        raise RankpinError(unknown("fabric", fabric, FACTS["fabrics"]))
    here = topology is None and site is None
    node = live_node() if here else load_node(topology, site=site)
    if gpu is not None:
        found = gpus.parse(gpu)
    elif here and (architectures := nvidia_architectures()):
        found = gpus.Gpus("nvidia", architectures)
    else:
        devices = [gpus.Device(each.vendor, each.model, each.device_id) for each in node.gpus]
        found = gpus.identify(devices)
    if fabric is None and node.nics:
        [(fabric, _)] = Counter(nic.fabric for nic in node.nics).most_common(1)
    if here:
        return this_host(found, driver or find_driver(), fabric)
    return Host(found, driver, fabric)


def _stack_json(chosen: stack.Stack) -> dict[str, object]:
    def located(software: Software | None) -> dict[str, str | None] | None:
        if software is None:
            return None
        prefix = str(software.prefix) if software.prefix else None
        return {"name": software.name, "version": software.version, "prefix": prefix}

    return {
        "compiler": located(chosen.compiler.software),
        "gpus": dataclasses.asdict(chosen.gpus) if chosen.gpus else None,
        "cuda": chosen.cuda,
        "slurm": located(chosen.slurm),
        "mpi": located(chosen.mpi),
        "fabric": chosen.fabric,
    }


def _stack_rows(chosen: stack.Stack) -> list[tuple[str, object, object]]:
    def row(part: str, software: Software | None) -> tuple[str, object, object]:
        return (part, software, software.prefix or "Spack") if software else (part, "none", "")

    return [
        row("compiler", chosen.compiler.software),
        ("GPU", chosen.gpus or "none", ""),
        row("CUDA", Software("cuda", chosen.cuda) if chosen.cuda else None),
        row("Slurm", chosen.slurm),
        row("MPI", chosen.mpi or Software("openmpi", "")),
        ("fabric", "as in the MPI" if chosen.mpi else chosen.fabric, ""),
    ]
