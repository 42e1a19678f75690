"""Writing a stack as a Spack environment that stands alone, from the same parts as the others."""

import shutil
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.envs import source
from rankpin.envs.compatibility import FACTS, Software
from rankpin.envs.site import Compiler
from rankpin.envs.stack import Stack

SOURCE = "py-rankpin"  # the folder, beside spack.yaml, that Spack builds rankpin from

_HEADER = "# Written by `rankpin env init`. Build it: spack env activate . && spack install\n"
_GCC_LANGUAGES = {"c": "c", "cxx": "c++", "fortran": "fortran"}


def write(stack: Stack, directory: Path, *, overwrite: bool = False) -> Path:
    """Write spack.yaml, with rankpin's source and recipe beside it."""
    path, copy = directory / "spack.yaml", directory / SOURCE
    try:
        for taken in (path, copy):
            if taken.exists() and not overwrite:
                raise RankpinError(f"{taken} exists; name another directory, or give --force")
        if copy.exists() and not source.is_copy(copy):
            raise RankpinError(f"{copy} was not written by rankpin; move it away first")
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=directory) as scratch:
            source.copy_to(draft := Path(scratch, SOURCE))
            write_atomically(path, render(stack))
            shutil.rmtree(copy, ignore_errors=True)
            draft.rename(copy)
    except OSError as error:
        raise RankpinError(f"cannot write in {directory}: {error.strerror or error}") from error
    return path


def render(stack: Stack) -> str:
    shared = _part("base")
    manifest = {
        "specs": _specs(stack),
        "packages": _packages(stack, shared.pop("packages")),
        **shared,
        "repos": {"rankpin": f"{SOURCE}/{source.RECIPES}"},
        "develop": {"py-rankpin": {"spec": f"py-rankpin@={source.version()}", "path": SOURCE}},
    }
    text = yaml.safe_dump({"spack": manifest}, sort_keys=False, default_flow_style=None, width=100)
    return _HEADER + text


def _part(name: str) -> dict[str, Any]:
    text = resources.files("rankpin.envs").joinpath(f"parts/{name}.yaml").read_text()
    return dict(yaml.safe_load(text))


def _specs(stack: Stack) -> list[str]:
    kernels = f"+cuda {_architectures(stack)}" if stack.has_kernels else "~cuda"
    return [f"py-rankpin +mpi {kernels}", *([f"cuda@{stack.cuda}"] if stack.cuda else [])]


def _architectures(stack: Stack) -> str | None:
    if stack.gpus is None or not stack.gpus.architectures:
        return None
    return f"{FACTS['vendors'][stack.gpus.vendor]['variant']}={','.join(stack.gpus.architectures)}"


def _packages(stack: Stack, shared: dict[str, Any]) -> dict[str, Any]:
    packages = _toolchain(stack.compiler) | shared
    parts = [FACTS["fabrics"][stack.fabric]["part"]]
    if stack.gpus:
        parts.append(FACTS["vendors"][stack.gpus.vendor]["part"])
    for part in parts:
        for name, extra in _part(part)["packages"].items():
            packages.setdefault(name, {"require": []})["require"] += extra["require"]
    if variants := _architectures(stack):
        packages["all"] = {"variants": variants}
    if stack.slurm:
        packages["slurm"] = _external(stack.slurm)
    else:
        packages["openmpi"]["require"].remove("schedulers=slurm")
        packages["openmpi"]["require"].append("schedulers=none")
    if stack.mpi:
        for name in ("openmpi", "ucx", "libfabric"):
            packages.pop(name, None)
        packages |= {"mpi": {"require": [stack.mpi.name]}, stack.mpi.name: _external(stack.mpi)}
    return packages


def _toolchain(compiler: Compiler) -> dict[str, Any]:
    software, programs = compiler.software, compiler.programs
    providers = {language: {"require": [software.name]} for language in ("c", "cxx")}
    pin = {"require": [f"@{software.version}"]}
    if not programs:
        return providers | {software.name: pin}
    languages = ",".join(_GCC_LANGUAGES[language] for language in programs)
    variants = {"gcc": f"languages:={languages}", "llvm": "+clang~flang"}[software.name]
    paths = {language: str(path) for language, path in programs.items()}
    external = _external(software, variants, extra_attributes={"compilers": paths})
    return providers | {software.name: pin | external}


def _external(software: Software, variants: str = "", **more: object) -> dict[str, Any]:
    entry = {"spec": f"{software} {variants}".strip(), "prefix": str(software.prefix), **more}
    return {"buildable": False, "externals": [entry]}
