"""`rankpin examples`: write out the example files of an installed rankpin."""

import stat
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically


def command(
    directory: Annotated[Path, typer.Argument(help="Where to write them.")] = Path("examples"),
    force: Annotated[bool, typer.Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Write the example sweep files, and their inputs, into a folder.

    Example: rankpin examples my-sweeps
    """
    shipped = Path(str(resources.files("rankpin.examples")))
    files = [path for path in sorted(shipped.rglob("*")) if _is_example(path)]
    contents = {directory / path.relative_to(shipped): path.read_bytes() for path in files}
    try:
        for path, content in contents.items():
            if path.exists() and not force and path.read_bytes() != content:
                raise RankpinError(f"{path} differs; name another folder, or give --force")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
            if content.startswith(b"#!"):
                path.chmod(path.stat().st_mode | stat.S_IXUSR)
            print(path)
    except OSError as error:
        raise RankpinError(f"cannot write {error.filename}: {error.strerror}") from error


def _is_example(path: Path) -> bool:
    return path.is_file() and not path.name.startswith("__init__")
