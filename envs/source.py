"""A source tree of the running rankpin, for Spack to build.

An installed rankpin has no checkout and may have no network, but its files are its source. Only
pyproject.toml is missing, and the package's metadata says all that a build needs of it.
"""

import json
import shutil
from importlib import metadata, resources
from pathlib import Path

RECIPES = "src/rankpin/envs/recipes/spack_repo/rankpin"
# By name, since after `pip install -e` no one folder holds them.
PARTS = ("cli", "common", "envs", "examples", "jobs", "kernels", "mapper")

_MARK = "# A copy of rankpin, written by `rankpin env init`.\n"
_PYPROJECT = """\
[build-system]
requires = ["setuptools>=77"]
build-backend = "setuptools.build_meta"

[project]
name = "rankpin"
version = "{version}"
requires-python = "{python}"
dependencies = {dependencies}

[project.scripts]
{scripts}

[tool.setuptools.package-data]
"*" = ["**/*"]
"""


def version() -> str:
    return metadata.version("rankpin")


def is_copy(directory: Path) -> bool:
    project = directory / "pyproject.toml"
    return project.is_file() and project.read_bytes().startswith(_MARK.encode())


def copy_to(directory: Path) -> None:
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "spack.lock")
    for part in PARTS:
        folder = str(resources.files(f"rankpin.{part}"))
        shutil.copytree(folder, directory / "src/rankpin" / part, ignore=leftovers)
    (directory / "pyproject.toml").write_text(_MARK + _pyproject())


def _pyproject() -> str:
    installed = metadata.distribution("rankpin")
    scripts = installed.entry_points.select(group="console_scripts")
    return _PYPROJECT.format(
        version=installed.version,
        python=installed.metadata["Requires-Python"],
        dependencies=json.dumps([r for r in installed.requires or () if "extra ==" not in r]),
        scripts="\n".join(f'{script.name} = "{script.value}"' for script in scripts),
    )
